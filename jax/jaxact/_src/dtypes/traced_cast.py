"""`cast` in `jax.numpy`, for tracers and devices. It follows the kernels step by step, to give their bits."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxact._src.compat import quirks
from jaxact._src.dtypes import placement
from jaxact._src.dtypes import traced_codec as codec
from jaxact._src.dtypes.placement import Array
from jaxact._src.dtypes.traced_codec import FloatCodec, as_bits, as_float
from jaxact._src.dtypes.type_info import TypeInfo, info, real_info

_F32 = info("f32")
_GOLDEN_RATIO = np.uint32(0x9E3779B9)


def check_traceable(row: TypeInfo) -> None:
    placement.check_jax_holds(row.dtype)
    # XLA takes a 1-bit integer for a bool.
    if row.name in ("s1", "u1") or (row.bits == 6 and not quirks.COMPILES_6_BIT_FLOATS):
        raise TypeError(
            f"jax {jax.__version__} cannot compile {row.dtype}. Use it outside `jit`, on NumPy arrays or on the CPU."
        )


def checked_operand(x: Array) -> Array:
    check_traceable(real_info(x.dtype))
    return x


@functools.partial(jax.jit, static_argnames=("target", "saturate"), inline=True)
def cast(x: jax.Array, seed_words: jax.Array | None, target: TypeInfo, saturate: bool) -> jax.Array:
    check_traceable(target)
    if info(x.dtype).kind == target.kind == "float":
        return _cast_straight_through(x, seed_words, target, saturate)
    return _cast(lax.stop_gradient(x), seed_words, target, saturate)


def _cast(x: jax.Array, seed_words: jax.Array | None, target: TypeInfo, saturate: bool) -> jax.Array:
    source = info(x.dtype)
    if source is target and not saturate:
        return x
    if target.kind == "bool":
        return to_float_bits(x) & codec.MAGNITUDE != 0
    if source.kind != "float" and target.kind != "float":
        return _integer_to_integer(x, target, saturate)
    if target.bits <= 16:
        noise = None if seed_words is None else _noise(seed_words, x.shape)
        if target.kind == "float":
            return codec.from_patterns(FloatCodec(target).encode(to_float_bits(x), saturate, noise), target)
        return _float_to_short_integer(as_float(to_float_bits(x)), target, noise)
    if source.kind != "float":
        return _widened(x).astype(target.dtype)
    wide = x if source.bits == 64 else as_float(to_float_bits(x))
    if target.kind != "float":
        return _float_to_long_integer(wide, target)
    if wide.dtype != target.dtype:
        wide = _float_to_double(wide) if target.bits == 64 else as_float(_double_to_float_bits(wide, to_odd=False))
    return jnp.where(jnp.isinf(wide), jnp.sign(wide) * target.max, wide) if saturate else wide


_cast_straight_through = jax.custom_jvp(_cast, nondiff_argnums=(2, 3))


@_cast_straight_through.defjvp
def _(target: TypeInfo, saturate: bool, primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    return _cast_straight_through(*primals, target, saturate), tangents[0].astype(target.dtype)


def _mix(x: jax.Array) -> jax.Array:
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16


def _noise(seed_words: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    high, low = seed_words
    offset = _mix(low ^ _mix(high + _GOLDEN_RATIO))
    key = _mix(high + offset + _GOLDEN_RATIO)
    index = lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    return _mix(_mix(index + offset) ^ key)


def _widened(x: jax.Array) -> jax.Array:
    """An integer array in a type that `jax.numpy` can compute in."""
    return x.astype(np.int8) if info(x.dtype).bits < 8 else x


def to_float_bits(x: jax.Array) -> jax.Array:
    """The bits of `x` as float32: exact, or else rounded to odd."""
    row = info(x.dtype)
    if row is _F32:
        return as_bits(x)
    if row.kind == "float":
        return FloatCodec(row).decode(codec.to_patterns(x)) if row.bits <= 16 else _double_to_float_bits(x, to_odd=True)
    if row.bits <= 16:
        return as_bits(_widened(x).astype(np.float32))
    magnitude = jnp.abs(x).astype(f"uint{row.bits}")
    excess = jnp.maximum(row.bits - lax.clz(magnitude), _F32.significand_width) - _F32.significand_width
    dropped = (1 << excess) - 1
    odd = (magnitude | ((magnitude & dropped) + dropped)) & ~dropped
    return as_bits(odd.astype(np.float32)) | (x < 0).astype(np.int32) << 31


def _double_to_float_bits(x: jax.Array, to_odd: bool) -> jax.Array:
    double_bits = lax.bitcast_convert_type(x, np.int64)
    magnitude = jnp.abs(x)
    is_subnormal = magnitude < 2.0 ** (_F32.underflow_exponent - 1)
    steps = jnp.where(is_subnormal, magnitude, 0) / _F32.smallest_positive
    if to_odd:
        dropped = (1 << 52 - codec.MANTISSA_BITS) - 1
        odd = (double_bits | ((double_bits & dropped) + dropped)) & ~dropped
        magnitude = jnp.abs(lax.bitcast_convert_type(odd, np.float64))
        magnitude = jnp.where(jnp.isfinite(x), jnp.minimum(magnitude, _F32.max), magnitude)
        subnormal = steps.astype(np.int32) | (steps != jnp.floor(steps)).astype(np.int32)
        # A float64 subnormal reads as zero in arithmetic, and must not become it.
        subnormal = jnp.maximum(subnormal, jnp.minimum(double_bits & (2**63 - 1), 1).astype(np.int32))
    else:
        subnormal = jnp.rint(steps).astype(np.int32)
    bits = jnp.where(is_subnormal, subnormal, as_bits(magnitude.astype(np.float32)))
    return bits | (double_bits >> 32).astype(np.int32) & codec.SIGN


def _float_to_double(x: jax.Array) -> jax.Array:
    magnitude = as_bits(x) & codec.MAGNITUDE
    subnormal = magnitude.astype(np.float64) * _F32.smallest_positive
    subnormal = jnp.where(as_bits(x) < 0, -subnormal, subnormal)
    return jnp.where(magnitude < codec.MIN_NORMAL, subnormal, x.astype(np.float64))


def _integer_to_integer(x: jax.Array, target: TypeInfo, saturate: bool) -> jax.Array:
    source = info(x.dtype)
    x = _widened(x)
    if saturate:
        x = jnp.clip(x, *np.array([max(source.min, target.min), min(source.max, target.max)], x.dtype))
    return x.astype(target.dtype)


def _float_to_short_integer(x: jax.Array, target: TypeInfo, noise: jax.Array | None) -> jax.Array:
    x = jnp.clip(jnp.where(jnp.isnan(x), 0, x), target.min, target.max)
    if noise is None:
        return jnp.rint(x).astype(np.int32).astype(target.dtype)
    whole = jnp.floor(jnp.abs(x))
    threshold = ((jnp.abs(x) - whole) * 2.0**24).astype(np.uint32)
    rounded = whole.astype(np.int32) + (noise >> 8 < threshold).astype(np.int32)
    return jnp.where(x < 0, -rounded, rounded).astype(target.dtype)


def _float_to_long_integer(x: jax.Array, target: TypeInfo) -> jax.Array:
    whole = jnp.maximum(jnp.rint(jnp.where(jnp.isnan(x), 0, x)), float(target.min))
    is_too_large = whole >= float(target.max + 1)
    return jnp.where(is_too_large, target.dtype.type(target.max), whole.astype(target.dtype))
