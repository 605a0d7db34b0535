"""log, log1p and softplus."""

import math

import jax.numpy as jnp
from jax import Array

from jaxact._src.numerics.kernels import coefficients
from jaxact._src.numerics.kernels.exponential import exp_parts, saturation, times_ln2
from jaxact._src.numerics.kernels.extended import Sum
from jaxact._src.numerics.kernels.floats import (
    LN2,
    at_least,
    at_most,
    exponent_bias,
    from_bits,
    polynomial,
    power_of_two,
    precision,
    to_bits,
)


def log(x: Array) -> Array:
    """ln(x) as k*ln2 + ln(1 + f), with x = 2**k * (1 + f). Worst float32 error: 0.84 ULP at 0x1.69cf3ep+0."""
    return _log_less(x, 0)


def log_with_subnormals(x: Array) -> Array:
    """For a device that does not read them as zero."""
    is_subnormal = abs(x) < float(jnp.finfo(x.dtype).tiny)
    lift = jnp.where(is_subnormal, jnp.full_like(x, precision(x)), 0)
    return _log_less(jnp.where(is_subnormal, x * 2.0 ** precision(x), x), lift)


def _log_less(x: Array, binades: Array | int) -> Array:
    k, exponent_field = _exponent(x)
    f = from_bits(to_bits(x) - exponent_field) - 1
    return _with_edges(x, _log_reduced(k - binades, f).rounded())


def log1p(x: Array) -> Array:
    """ln(1 + x), carrying the bits of `x` that 1 + x loses. Worst float32 error: 0.84 ULP at 0x1.a73cf8p-2."""
    return _with_edges(1 + x, jnp.where(x == 0, x, _log1p(x).rounded()))


def softplus(x: Array) -> Array:
    """max(x, 0) + ln(1 + e**-|x|). Worst float32 error: 0.87 ULP at -0x1.c6cb9cp-1."""
    k, y = exp_parts(-at_most(abs(x), exponent_bias(x) * LN2))
    value = y.rounded()
    factor = power_of_two(k)
    excess = _log1p(value * factor, ((y.big - value) + y.small) * factor)
    return jnp.where(x > saturation(x), x, excess.plus(at_least(x, 0)).rounded())


def log_sigmoid(x: Array) -> Array:
    """-softplus(-x). Worst float32 error: 0.87 ULP at 0x1.c6cb9cp-1."""
    return -softplus(-x)


def _exponent(x: Array) -> tuple[Array, Array]:
    """The `k` that puts x / 2**k in [sqrt(1/2), sqrt(2)), as a float and shifted into the exponent field."""
    shift = precision(x) - 1
    k = (to_bits(x) - to_bits(jnp.full_like(x, math.sqrt(0.5)))) >> shift
    return k.astype(jnp.int32).astype(x.dtype), k << shift


def _log1p(x: Array, x_error: Array | None = None) -> Sum:
    k, exponent_field = _exponent(1 + x)
    factor = from_bits(jnp.maximum(to_bits(jnp.ones_like(x)) - exponent_field, 0))
    scaled, offset = from_bits(to_bits(x) - exponent_field), factor - 1
    f = offset + scaled
    f_error = (offset - f) + scaled
    return _log_reduced(k, f, f_error if x_error is None else f_error + x_error * factor)


def _log_reduced(k: Array, f: Array, f_error: Array | None = None) -> Sum:
    """k*ln2 + ln(1 + f), from the series of 2*atanh(s) with s = f / (2 + f), arranged around f - f**2/2."""
    s = f / (2 + f)
    half_square = 0.5 * f * f
    whole = times_ln2(k)
    big = whole.big + f
    small = ((whole.big - big) + f) + whole.small
    if f_error is not None:
        small += f_error * (1 - 2 * s)
    series = half_square + s * s * polynomial(coefficients.LOG, s * s)
    return Sum(big, (small + s * series) - half_square)


def _with_edges(argument: Array, logarithm: Array) -> Array:
    smallest = float(jnp.finfo(argument.dtype).tiny)
    edge = jnp.where(abs(argument) < smallest, -jnp.inf, jnp.where(argument < 0, jnp.nan, argument))
    return jnp.where((argument >= smallest) & (argument < jnp.inf), logarithm, edge)
