"""The table of primitive types, and the ways to name one."""

import dataclasses
import difflib
from typing import Literal

import _jaxact
import numpy as np
from _jaxact import PrimitiveType

type TypeLike = PrimitiveType | TypeInfo | str | np.dtype | type


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TypeInfo:
    """What is known of an array element type. A complex type has the limits of its components.

    The widths, bias and exponents are XLA's, and are 0 for a type that is not floating-point.
    """

    type: PrimitiveType
    name: str
    """XLA's lower-case name."""
    dtype: np.dtype
    """The NumPy dtype, from ml_dtypes where NumPy has none."""
    kind: Literal["bool", "int", "uint", "float", "complex"]
    bits: int
    """The bits that hold a value. `bool` has 1, and is stored in a byte."""
    min: float
    max: float
    smallest_positive: float = 1
    exponent_width: int = 0
    significand_width: int = 0
    """Counts the implicit leading bit."""
    exponent_bias: int = 0
    underflow_exponent: int = 0
    """The smallest normal number is `2**(underflow_exponent - 1)`."""
    overflow_exponent: int = 0
    """`2**overflow_exponent` is the first power of two that is too large."""
    has_infinity: bool = False
    has_nan: bool = False
    has_negative_zero: bool = False

    def __reduce__(self) -> tuple:
        return info, (self.name,)

    def packed_bytes(self, count: int) -> int:
        """The bytes that `count` elements fill when they are packed."""
        return (count * self.bits + 7) // 8


ARRAY_TYPES = {
    primitive: TypeInfo(type=primitive, **_jaxact.describe_type(primitive))
    for primitive in PrimitiveType
    if _jaxact.is_array_type(primitive)
}
_BY_NAME = {name: row for row in ARRAY_TYPES.values() for name in (row.name, row.dtype.name)}
_BY_USUAL_SPELLING: dict[object, TypeInfo] = {
    spelling: row for row in ARRAY_TYPES.values() for spelling in (row, row.name, row.dtype.name, row.dtype.type)
}


def _look_up(dtype: object) -> TypeInfo:
    if isinstance(dtype, PrimitiveType):
        if dtype not in ARRAY_TYPES:
            raise TypeError(f"{dtype.name} is not a type of array element.")
        return ARRAY_TYPES[dtype]
    if isinstance(dtype, str):
        # NumPy's byte codes are not read: its "u8" has 64 bits and its "f4" has 32.
        name = dtype.lower()
    elif isinstance(dtype, np.dtype | type):
        name = np.dtype(dtype).name
    else:
        raise TypeError(f"Expected a dtype or the name of one, not a value of type {type(dtype).__name__}.")
    if name not in _BY_NAME:
        hint = "".join(f" Did you mean {near!r}?" for near in difflib.get_close_matches(name, _BY_NAME, n=1))
        raise TypeError(f"{dtype!r} is not one of XLA's element types, which `jaxact dtypes` lists.{hint}")
    return _BY_NAME[name]


def info(dtype: TypeLike) -> TypeInfo:
    """Describes a type, given as XLA's or NumPy's name, a `PrimitiveType`, or a NumPy, JAX or ml_dtypes type.

    >>> fp8 = info("float8_e4m3fn")
    >>> fp8.name, fp8.bits, fp8.max, fp8.has_infinity
    ('f8e4m3fn', 8, 448.0, False)

    Args:
        dtype: a type, in any of these spellings.

    Returns:
        Its row of the table of types.

    Raises:
        TypeError: if XLA has no such type.
    """
    try:
        # Most dtypes of ml_dtypes hash alike, so they are looked up by their scalar type.
        return _BY_USUAL_SPELLING[dtype.type if isinstance(dtype, np.dtype) else dtype]
    except (KeyError, TypeError):
        pass
    return _look_up(dtype)


def real_info(dtype: TypeLike) -> TypeInfo:
    row = info(dtype)
    if row.kind == "complex":
        raise TypeError(f"{row.dtype} is not a real type. Cast the real and the imaginary part, each by itself.")
    return row


def cast_preserves_values(source: TypeLike, target: TypeLike) -> bool:
    """Whether `target` has every value of `source`, counting infinity, NaN and the sign of zero.

    >>> cast_preserves_values("int4", "float8_e4m3fn"), cast_preserves_values("bfloat16", "float16")
    (True, False)

    Args:
        source: a type, as `info` takes it.
        target: another.

    Returns:
        True if a cast from the one to the other is always exact.

    Raises:
        TypeError: if XLA has no such type.
    """
    return _jaxact.cast_preserves_values(info(source).type, info(target).type)


def higher_precision_type(a: TypeLike, b: TypeLike) -> PrimitiveType:
    """The one of two types that XLA prefers: complex, then more range, then more digits, then more bits.

    >>> higher_precision_type("float16", "bfloat16").name
    'BF16'

    Args:
        a: a type, as `info` takes it.
        b: another.

    Returns:
        One of the two.

    Raises:
        TypeError: if XLA has no such type.
    """
    return _jaxact.higher_precision_type(info(a).type, info(b).type)
