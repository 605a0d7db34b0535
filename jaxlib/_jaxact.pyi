import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

def set_pspec_unconstrained(sentinel: object, /) -> None: ...
def canonicalize_partition(partition: object, /) -> Any: ...
def canonicalize_partitions(partitions: tuple[object, ...], /) -> tuple[Any, ...]: ...

class PrimitiveType(enum.IntEnum):
    PRIMITIVE_TYPE_INVALID = 0
    PRED = 1
    S8 = 2
    S16 = 3
    S32 = 4
    S64 = 5
    U8 = 6
    U16 = 7
    U32 = 8
    U64 = 9
    F16 = 10
    F32 = 11
    F64 = 12
    TUPLE = 13
    OPAQUE_TYPE = 14
    C64 = 15
    BF16 = 16
    TOKEN = 17
    BUFFER = 34
    C128 = 18
    F8E5M2 = 19
    F8E4M3FN = 20
    S4 = 21
    U4 = 22
    F8E4M3B11FNUZ = 23
    F8E5M2FNUZ = 24
    F8E4M3FNUZ = 25
    S2 = 26
    U2 = 27
    F8E4M3 = 28
    F8E3M4 = 29
    S1 = 30
    U1 = 31
    F4E2M1FN = 32
    F8E8M0FNU = 33
    F6E3M2FN = 35
    F6E2M3FN = 36
    F8E5M3FNU = 37

def is_array_type(type: PrimitiveType, /) -> bool: ...
def describe_type(type: PrimitiveType, /) -> dict[str, Any]: ...
def cast_preserves_values(source: PrimitiveType, target: PrimitiveType, /) -> bool: ...
def higher_precision_type(a: PrimitiveType, b: PrimitiveType, /) -> PrimitiveType: ...

MIN_INTEGER_SCALE: float
MIN_TENSOR_SCALE: float
MAX_TENSOR_SCALE: float

def cast(x: np.ndarray, dtype: np.dtype, saturate: bool, seed: int | None, out: np.ndarray | None, /) -> np.ndarray: ...
def pack(x: np.ndarray, out: np.ndarray | None, /) -> np.ndarray: ...
def unpack(data: np.ndarray, dtype: np.dtype, shape: Sequence[int], out: np.ndarray | None, /) -> np.ndarray: ...
def checked_or_new(out: np.ndarray | None, dtype: np.dtype, shape: Sequence[int], /) -> np.ndarray: ...
def block_formats() -> list[tuple[str, PrimitiveType, PrimitiveType, int, bool]]: ...
def choose_tensor_scale(x: np.ndarray, format: int, /) -> float: ...
def quantize(x: np.ndarray, format: int, tensor_scale: float, data: np.ndarray, scales: np.ndarray, /) -> None: ...
def dequantize(
    data: np.ndarray,
    scales: np.ndarray,
    format: int,
    tensor_scale: float,
    dtype: np.dtype,
    shape: Sequence[int],
    out: np.ndarray | None,
    /,
) -> np.ndarray: ...
def quantize_integers(
    x: np.ndarray, element: PrimitiveType, block_size: int, data: np.ndarray, scales: np.ndarray, /
) -> None: ...
def dequantize_integers(
    data: np.ndarray, scales: np.ndarray, element: PrimitiveType, block_size: int, out: np.ndarray, /
) -> None: ...
def instruction_sets() -> list[str]: ...
def use_instruction_set(name: str, /) -> None: ...
