"""`cast`."""

import functools
import operator
from typing import Any

import _jaxact
import jax
import jax.numpy as jnp
import numpy as np
from numpy import ndarray

from jaxact._src.dtypes import placement, traced_cast
from jaxact._src.dtypes.placement import Array
from jaxact._src.dtypes.type_info import TypeInfo, TypeLike, info, real_info


def cast(
    x: Any, dtype: TypeLike, *, saturate: bool = False, out: ndarray | None = None, seed: int | Array | None = None
) -> Array:
    """Rounds each element once, to nearest even. NumPy, JAX and `jit` all give the same bits.

    >>> cast(np.array([0.3, 465.0]), "float8_e4m3fn")
    array([0.3125, nan], dtype='float8_e4m3fn')
    >>> cast(np.array([0.3, 465.0]), "float8_e4m3fn", saturate=True)
    array([0.3125, 448], dtype='float8_e4m3fn')

    Args:
        x: a NumPy or JAX array of a real type, with any strides. The result is of the same kind.
        dtype: the type of the result.
        saturate: clamp to the finite range. Otherwise a float overflows to infinity or NaN, if its type has either,
            and an integer wraps. A float that becomes an integer is always clamped.
        out: a NumPy array to fill and return. It must not overlap `x`.
        seed: round stochastically, with the noise that this integer or `jax.random` key gives.

    Returns:
        `out`, or else a new array of the shape and kind of `x`.

    Raises:
        TypeError: if a type is not real, JAX cannot hold it, or `out` has another.
        ValueError: if `out` has another shape, is read-only or overlaps `x`, or the type is too wide for a `seed`.
    """
    if type(x) is ndarray and seed is None:
        return _jaxact.cast(x, info(dtype).dtype, saturate, None, out)
    return _cast(placement.as_array(x), real_info(dtype), saturate, out, seed)


def _cast(x: Array, target: TypeInfo, saturate: bool, out: ndarray | None, seed: int | Array | None) -> Array:
    if seed is not None and (target.bits > 16 or target.kind == "bool"):
        raise ValueError(f"Stochastic rounding is to a number type of up to 16 bits, not to {target.dtype}.")
    if out is None and placement.needs_xla(x, seed):
        words = None if seed is None else _seed_words(seed)
        return traced_cast.cast(traced_cast.checked_operand(x), words, target, bool(saturate))
    number = None if seed is None else _seed_number(seed)
    kernel = functools.partial(_jaxact.cast, placement.to_numpy(x), target.dtype, saturate, number)
    return placement.run_natively(kernel, x, x.shape, target.dtype, out)


def _is_key(seed: object) -> bool:
    if not isinstance(seed, ndarray | jax.Array):
        return False
    if jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
        return seed.shape == ()
    return seed.shape == (2,) and seed.dtype == np.uint32


def _seed_number(seed: Any) -> int:
    if _is_key(seed):
        high, low = np.asarray(jax.random.key_data(seed))[-2:].tolist()
        return high << 32 | low
    try:
        number = operator.index(seed)
    except TypeError:
        raise TypeError(f"`seed` must be one integer or one `jax.random` key, not {seed!r}.") from None
    if not 0 <= number < 2**64:
        raise ValueError(f"`seed` must be from 0 to 2**64 - 1, not {number}.")
    return number


def _seed_words(seed: Any) -> Array:
    """The high and the low 32 bits."""
    if _is_key(seed):
        return jax.random.key_data(seed)[-2:]
    if isinstance(seed, jax.core.Tracer) and seed.shape == () and jnp.issubdtype(seed.dtype, jnp.integer):
        high = seed >> 32 if seed.dtype.itemsize == 8 else jnp.zeros_like(seed)
        return jnp.stack([high, seed]).astype(np.uint32)
    return np.array(divmod(_seed_number(seed), 2**32), np.uint32)
