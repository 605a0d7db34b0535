"""float32 results from plain formulas in float64, for a CPU.

There that takes less than half the time of carrying extra bits in float32. The approximations are only as close as
float32 needs, and float64's range keeps every step from overflowing. Worst errors are those of the rounded results.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxact._src.numerics.kernels import coefficients, sigmoid
from jaxact._src.numerics.kernels.floats import LN2, at_least, at_most, clamp, nearest_integer, power_of_two

# Past these, a float32 result no longer changes.
_LOGISTIC_END = 200.0
_GAUSSIAN_END = coefficients.WIDENED_NORMAL_TAIL_END

_CUBIC, _RATIO = float(sigmoid.CUBIC), float(sigmoid.RATIO)


def logistic(x: Array) -> Array:
    """Worst error: 0.54 ULP at -0x1.5aa21ep+1."""
    return 1 / (1 + _exp(clamp(x, -_LOGISTIC_END, _LOGISTIC_END), -1))


def logistic_derivative(x: Array) -> Array:
    """Worst error: 0.54 ULP at 0x1.477fcp+6."""
    decay = _exp(at_most(abs(x), _LOGISTIC_END), -1)
    return decay / ((1 + decay) * (1 + decay))


def tanh(x: Array) -> Array:
    """Worst error: 0.54 ULP at 0x1.ff9242p-8."""
    x = clamp(x, -coefficients.WIDENED_TANH_END, coefficients.WIDENED_TANH_END)
    return x * _horner(coefficients.WIDENED_TANH_ABOVE, x * x) / _horner(coefficients.WIDENED_TANH_BELOW, x * x)


def tanh_derivative(x: Array) -> Array:
    """Worst error: 0.54 ULP at -0x1.477fcp+5."""
    return 4 * logistic_derivative(2 * x)


def erf(x: Array) -> Array:
    """Worst error: 0.56 ULP at -0x1.c5bbf2p-22."""
    x = clamp(x, -coefficients.WIDENED_ERF_END, coefficients.WIDENED_ERF_END)
    return x * _horner(coefficients.WIDENED_ERF_ABOVE, x * x) / _horner(coefficients.WIDENED_ERF_BELOW, x * x)


def erf_derivative(x: Array) -> Array:
    """Worst error: 0.53 ULP at 0x1.c82a06p+1."""
    a = at_most(abs(x), _GAUSSIAN_END)
    return float(coefficients.TWO_OVER_SQRT_PI) * _exp(a * a, -1)


def silu(x: Array) -> Array:
    """Worst error: 0.54 ULP at -0x1.d6ac1cp+5."""
    x = at_least(x, -_LOGISTIC_END)
    return x / (1 + _exp(at_most(x, _LOGISTIC_END), -1))


def silu_derivative(x: Array) -> Array:
    """Worst error away from its zero: 0.92 ULP at -0x1.4b72c2p+0."""
    x = clamp(x, -_LOGISTIC_END, _LOGISTIC_END)
    return _gate_derivative(x, _exp(x, -1))


def gelu_tanh(x: Array) -> Array:
    """Worst error: 0.54 ULP at -0x1.cc613ap+2."""
    x = at_least(x, -_GAUSSIAN_END)
    inside = at_most(x, _GAUSSIAN_END)
    return x / (1 + _exp(inside * (inside * inside + _RATIO), -_CUBIC))


def gelu_tanh_derivative(x: Array) -> Array:
    """Worst error away from its zero: 0.66 ULP at -0x1.8aae62p-1."""
    x = clamp(x, -_GAUSSIAN_END, _GAUSSIAN_END)
    return _gate_derivative(x * (3 * _CUBIC * x * x + _CUBIC * _RATIO), _exp(x * (x * x + _RATIO), -_CUBIC))


def gelu(x: Array) -> Array:
    """Worst error: 0.54 ULP at -0x1.5ab976p+0."""
    a = at_most(abs(x), _GAUSSIAN_END)
    tail = _exp(a * a, -0.5) * _scaled_tail(a)
    return at_least(x, -_GAUSSIAN_END) * jnp.where(x > 0, 1 - tail, tail)


def gelu_derivative(x: Array) -> Array:
    """Worst error away from its zero: 0.54 ULP at -0x1.401cf8p+0."""
    a = at_most(abs(x), _GAUSSIAN_END)
    tail = _exp(a * a, -0.5) * (_scaled_tail(a) - a * (2 * math.pi) ** -0.5)
    return jnp.where(x > 0, 1 - tail, tail)


def _exp(x: Array, factor: float) -> Array:
    """e**(factor * x), which must be a normal float64."""
    exponent = x * (factor / LN2)
    whole = nearest_integer(exponent)
    return _horner(coefficients.WIDENED_EXP2, exponent - whole) * power_of_two(whole)


def _gate_derivative(x_times_slope: Array, decay: Array) -> Array:
    """That of x / (1 + e**-u), from x * u' and e**-u."""
    return (1 + decay + x_times_slope * decay) / ((1 + decay) * (1 + decay))


def _scaled_tail(a: Array) -> Array:
    """Phi(-a) * e**(a*a/2)."""
    return _horner(coefficients.WIDENED_NORMAL_TAIL_ABOVE, a) / _horner(coefficients.WIDENED_NORMAL_TAIL_BELOW, a)


def _horner(terms: Sequence[Any], x: Array) -> Array:
    return functools.reduce(lambda total, term: total * x + term, reversed(terms))


# By the name of the formula. The other functions are as fast as JAX's without this.
KERNELS = {
    kernel.__name__: kernel
    for kernel in (
        *(logistic, tanh, erf, silu, gelu, gelu_tanh),
        *(logistic_derivative, tanh_derivative, erf_derivative, silu_derivative, gelu_derivative, gelu_tanh_derivative),
    )
}
