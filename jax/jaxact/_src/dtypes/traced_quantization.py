"""xla/kernels/block_scaling.h and integer_scaling.h in `jax.numpy`, for tracers and devices."""

import functools

import _jaxact
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxact._src.compat import quirks
from jaxact._src.dtypes import traced_cast
from jaxact._src.dtypes import traced_codec as codec
from jaxact._src.dtypes.block_format import BlockFormat
from jaxact._src.dtypes.traced_codec import FloatCodec, as_bits, as_float
from jaxact._src.dtypes.traced_packing import in_groups, regroup_bits, ungrouped
from jaxact._src.dtypes.type_info import TypeInfo


def _times_power_of_two(bits: jax.Array, power: jax.Array) -> jax.Array:
    """Keeps the subnormals that a product in XLA would flush. It truncates a result that is not exact."""
    magnitude = bits & codec.MAGNITUDE
    is_subnormal = magnitude < codec.MIN_NORMAL
    normal = jnp.where(is_subnormal, as_bits(magnitude.astype(np.float32)), magnitude)
    power = jnp.where(is_subnormal, power - (codec.BIAS - 1 + codec.MANTISSA_BITS), power)
    exponent = (normal >> codec.MANTISSA_BITS) + power
    significand = normal & (codec.MIN_NORMAL - 1) | codec.MIN_NORMAL
    product = jnp.where(exponent > 0, normal + (power << codec.MANTISSA_BITS), significand >> (1 - exponent))
    product = jnp.where(exponent > 2 * codec.BIAS, codec.INFINITY, product)
    return jnp.where((magnitude == 0) | (magnitude >= codec.INFINITY), bits, product | bits & codec.SIGN)


def _divide(a: jax.Array, b: jax.Array) -> jax.Array:
    # XLA would multiply by the reciprocal of a constant, which rounds twice.
    b = lax.optimization_barrier(jnp.broadcast_to(b, a.shape) if quirks.INVERTS_BROADCAST_DIVISORS else b)
    return lax.platform_dependent(a, b, cpu=jnp.divide, default=lambda a, b: rounded_correctly(a / b, a, b))


def rounded_correctly(rough: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """`a / b` from a quotient within a few ULP, as a GPU gives. Only normal numbers are corrected."""
    fields = [(as_bits(x) & codec.MAGNITUDE) >> codec.MANTISSA_BITS for x in (rough, a, b)]
    top, bottom = (as_bits(x) & (codec.MIN_NORMAL - 1) | codec.MIN_NORMAL for x in (a, b))
    is_below_one = (top < bottom).astype(np.int32)
    exponent = fields[1] - fields[2] + codec.BIAS - is_below_one
    # The estimate of the significand, in units of the true quotient's last place, even if it is in the next binade.
    estimate = as_bits(rough) & (codec.MIN_NORMAL - 1) | codec.MIN_NORMAL
    estimate = jnp.where(fields[0] > exponent, estimate << 1, jnp.where(fields[0] < exponent, estimate >> 1, estimate))
    # The products wrap around, but their difference is small, and so exact. No quotient lies on a tie.
    remainder = (top << (codec.MANTISSA_BITS + is_below_one)) - estimate * bottom
    significand = estimate + (2 * remainder + bottom) // (2 * bottom)
    bits = ((exponent - 1) << codec.MANTISSA_BITS) + significand | as_bits(rough) & codec.SIGN
    is_normal = functools.reduce(jnp.logical_and, [(x > 0) & (x <= 2 * codec.BIAS) for x in (*fields, exponent)])
    return jnp.where(is_normal, as_float(bits), rough)


def _to_integers(bits: jax.Array, maxima: jax.Array, element: TypeInfo) -> tuple[jax.Array, jax.Array]:
    is_finite = maxima < codec.INFINITY
    scales = jnp.maximum(_divide(as_float(maxima), jnp.float32(element.max)), _jaxact.MIN_INTEGER_SCALE)
    scales = as_float(jnp.where(is_finite, as_bits(scales), codec.QUIET_NAN))
    quotients = _divide(as_float(bits), scales)
    patterns = jnp.round(jnp.where(is_finite, quotients, 0)).astype(np.int32) & (1 << element.bits) - 1
    return regroup_bits(ungrouped(patterns), element.bits, 8), scales[..., 0]


def _from_integers(patterns: jax.Array, scales: jax.Array, element: TypeInfo) -> jax.Array:
    sign, largest = 1 << element.bits - 1, np.finfo(np.float32).max
    return jnp.clip(((patterns ^ sign) - sign).astype(np.float32) * scales[..., None], -largest, largest)


@functools.partial(jax.jit, static_argnames="layout", inline=True)
def quantize(
    x: jax.Array, tensor_scale: jax.Array | None, layout: BlockFormat
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    bits = in_groups(traced_cast.to_float_bits(lax.stop_gradient(x)), layout.block_size)
    magnitudes = bits & codec.MAGNITUDE
    maxima = magnitudes.max(-1, keepdims=True)
    if layout.row is None:
        return *_to_integers(bits, maxima, layout.element), None
    element, scale = FloatCodec(layout.element), FloatCodec(layout.scale)
    if layout.has_tensor_scale:
        if tensor_scale is None:
            largest = as_float(jnp.where(magnitudes < codec.INFINITY, magnitudes, 0).max(initial=0))
            full_range = jnp.float32(layout.element.max * layout.scale.max)
            tensor_scale = jnp.maximum(_divide(largest, full_range), _jaxact.MIN_TENSOR_SCALE)
        tensor_scale = jnp.asarray(tensor_scale, np.float32)
        # A traced scale that is out of range cannot raise, so it makes the result NaN.
        is_in_range = (tensor_scale >= _jaxact.MIN_TENSOR_SCALE) & (tensor_scale <= _jaxact.MAX_TENSOR_SCALE)
        is_nan = (maxima >= codec.INFINITY) | ~is_in_range
        wanted = _divide(as_float(maxima), layout.element.max * tensor_scale)
        codes = jnp.maximum(scale.encode(as_bits(wanted), saturate=True), 1)
        scaled = as_bits(_divide(as_float(bits), as_float(scale.decode(codes)) * tensor_scale))
    else:
        is_nan = maxima > codec.INFINITY
        codes = jnp.maximum((maxima >> codec.MANTISSA_BITS) - (layout.element.overflow_exponent - 1), 0)
        codes = jnp.where(maxima == codec.INFINITY, scale.max_code, codes)
        scaled = _times_power_of_two(bits, layout.scale.exponent_bias - codes)
    patterns = ungrouped(element.encode(jnp.where(is_nan, 0, scaled), saturate=True))
    scales = codec.from_patterns(jnp.where(is_nan, scale.nan_code, codes)[..., 0], layout.scale)
    return regroup_bits(patterns, layout.element.bits, 8), scales, tensor_scale


@functools.partial(jax.jit, static_argnames=("layout", "row_length", "target"), inline=True)
def dequantize(
    data: jax.Array,
    scales: jax.Array,
    tensor_scale: jax.Array | None,
    layout: BlockFormat,
    row_length: int,
    target: TypeInfo,
) -> jax.Array:
    patterns = in_groups(regroup_bits(data, 8, layout.element.bits), layout.block_size).astype(np.int32)
    if layout.row is None:
        values = ungrouped(_from_integers(patterns, scales, layout.element))
        return traced_cast.cast(values[..., :row_length], None, target, False)
    element, scale = FloatCodec(layout.element), FloatCodec(layout.scale)
    bits = element.decode(patterns)
    codes = codec.to_patterns(scales)[..., None]
    if layout.has_tensor_scale:
        product = as_float(bits) * as_float(scale.decode(codes))
        if tensor_scale is not None:
            product *= lax.expand_dims(jnp.asarray(tensor_scale, np.float32), range(tensor_scale.ndim, product.ndim))
        bits = as_bits(product)
    else:
        bits = _times_power_of_two(bits, codes - layout.scale.exponent_bias)
    is_nan = (codes == scale.nan_code) | (bits & codec.MAGNITUDE > codec.INFINITY)
    values = as_float(ungrouped(jnp.where(is_nan, codec.QUIET_NAN, bits)))
    return traced_cast.cast(values[..., :row_length], None, target, False)
