"""tanh and erf: an odd polynomial until the function reaches 3/4, then one minus its complement."""

import jax.numpy as jnp
from jax import Array

from jaxact._src.numerics.kernels import coefficients
from jaxact._src.numerics.kernels.exponential import exp_parts, saturation, underflow
from jaxact._src.numerics.kernels.extended import constant, divide, split
from jaxact._src.numerics.kernels.floats import (
    at_most,
    nearest_integer,
    polynomial,
    power_of_two,
    precision,
    scale_down,
    with_sign_of,
)


def tanh(x: Array) -> Array:
    """The complement is 2 / (1 + e**2|x|). Worst float32 error: 0.91 ULP at -0x1.f28546p-1."""
    square = x * x
    # Taking out the exact -1/4 leaves a small polynomial, whose rounding matters less.
    near = x + x * (square * polynomial(coefficients.TANH_NEAR, square) - 0.25 * square)
    k, y = exp_parts(at_most(2 * abs(x), saturation(x)))
    growth = y.times(power_of_two(k))
    below = growth.big + (growth.small + 1)
    # A GPU's float32 division is off by up to 2 ULP.
    far = 1 - (divide(2, split(below)).rounded() if precision(x) < 53 else 2 / below)
    return with_sign_of(x, jnp.where(abs(x) < float(coefficients.TANH_FAR_START), near, far))


def erf(x: Array) -> Array:
    """The complement is 2**polynomial / 4. Worst float32 error: 0.82 ULP at -0x1.a036e2p-1."""
    # Worked at 16 times the size, so that the correction to a tiny `x` is not flushed to zero.
    enlarged = 16 * x
    near = (enlarged + enlarged * polynomial(coefficients.ERF_NEAR, x * x)) / 16
    start, end = coefficients.ERF_FAR_RANGE[x.dtype.name]
    exponent = polynomial(coefficients.ERF_FAR, at_most(abs(x), end) - start)
    k = nearest_integer(exponent)
    fraction, factor = exponent - k, power_of_two(k - 2)
    far = 1 - (factor + factor * fraction * polynomial(coefficients.EXP2_ROUGH, fraction))
    return with_sign_of(x, jnp.where(abs(x) < start, near, far))


def erf_derivative(x: Array) -> Array:
    """2/sqrt(pi) * e**(-x*x), with an exact square. Worst float32 error: 0.72 ULP at 0x1.293eb6p+3."""
    k, y = exp_parts(split(at_most(abs(x), underflow(x) ** 0.5)).squared().times(-1))
    return scale_down((y.split() * constant(coefficients.TWO_OVER_SQRT_PI, x)).rounded(), k)
