"""`pack` and `unpack`."""

import math
import operator
import sys
from typing import Any

import _jaxact
import numpy as np
from numpy import ndarray

from jaxact._src.dtypes import placement, traced_cast, traced_packing
from jaxact._src.dtypes.placement import Array
from jaxact._src.dtypes.type_info import TypeInfo, TypeLike, info


def _packable(dtype: TypeLike) -> TypeInfo:
    row = info(dtype)
    if row.bits >= 8:
        raise TypeError(f"Only a type of 1, 2, 4 or 6 bits is packed, and {row.dtype} has {row.bits}. Cast it first.")
    return row


def pack(x: Any, *, out: ndarray | None = None) -> Array:
    """Packs elements of 1, 2, 4 or 6 bits, in row-major order, into a flat `uint8` array of the same kind.

    The first element takes the lowest bits of the first byte, as in XLA and ONNX. Zeros fill the last byte.

    >>> import ml_dtypes
    >>> pack(np.array([1, 2, -1], ml_dtypes.int4)).tobytes().hex()
    '210f'

    Args:
        x: a NumPy or JAX array.
        out: a NumPy array to fill and return.

    Returns:
        The bytes.

    Raises:
        TypeError, ValueError: if the elements have 8 bits or more, or `out` does not fit.
    """
    if type(x) is ndarray:
        _packable(x.dtype)
        return _jaxact.pack(x, out)
    x = placement.as_array(x)
    row = _packable(x.dtype)
    if out is None and placement.needs_xla(x):
        return traced_packing.pack(traced_cast.checked_operand(x))
    shape = (row.packed_bytes(x.size),)
    return placement.run_natively(lambda out: _jaxact.pack(np.asarray(x), out), x, shape, np.dtype(np.uint8), out)


def unpack(
    data: Any, dtype: TypeLike, shape: int | tuple[int, ...] | list[int], *, out: ndarray | None = None
) -> Array:
    """The inverse of `pack`. `data` is a `uint8` array or a bytes-like object, of exactly the length needed.

    >>> unpack(bytes.fromhex("210f"), "int4", 3)
    array([1, 2, -1], dtype=int4)

    Args:
        data: what `pack` returned.
        dtype: the type of the elements.
        shape: the shape of the result.
        out: a NumPy array to fill and return.

    Returns:
        The elements, in an array of the same kind as `data`.

    Raises:
        TypeError, ValueError: if `dtype` is never packed, or `data` or `out` does not fit.
    """
    row = _packable(dtype)
    shape = tuple(map(operator.index, shape)) if isinstance(shape, (tuple, list, ndarray)) else (operator.index(shape),)
    data = placement.as_array(memoryview(data) if isinstance(data, bytes) else data)
    if data.dtype.type is not np.uint8:
        raise TypeError(f"Packed data is uint8, not {data.dtype}.")
    if shape and not 0 <= min(shape) <= max(shape) <= sys.maxsize:
        raise ValueError(f"The shape {shape} has a size that is negative or too big.")
    if data.size != (needed := row.packed_bytes(math.prod(shape))):
        raise ValueError(f"{row.dtype} of shape {shape} packs into {needed} bytes, but `data` has {data.size}.")
    if out is None and placement.needs_xla(data):
        traced_cast.check_traceable(row)
        return traced_packing.unpack(data, row, shape)
    return placement.run_natively(
        lambda out: _jaxact.unpack(np.asarray(data), row.dtype, shape, out), data, shape, row.dtype, out
    )
