"""Each function and each derivative, with its kernel and its own derivative."""

import math

from jax import Array

from jaxact._src.numerics.kernels import exponential, gaussian, logarithm, saturating, sigmoid
from jaxact._src.numerics.kernels.floats import LN2, clamp
from jaxact._src.numerics.primitive import Elementwise, Kernel, in_float32_or_wider

exp = Elementwise("exp", exponential.exp, lambda dx, y, x: dx * y)
exp2 = Elementwise("exp2", exponential.exp2, lambda dx, y, x: dx * exp2_derivative(x))
expm1 = Elementwise("expm1", exponential.expm1, lambda dx, y, x: dx * exp(x))
logistic = Elementwise("logistic", sigmoid.logistic, lambda dx, y, x: dx * logistic_derivative(x))
log = Elementwise("log", logarithm.log_with_subnormals, lambda dx, y, x: dx / x, on_cpu=logarithm.log)
log1p = Elementwise("log1p", logarithm.log1p, lambda dx, y, x: dx / (1 + x))
tanh = Elementwise("tanh", saturating.tanh, lambda dx, y, x: dx * tanh_derivative(x))
erf = Elementwise("erf", saturating.erf, lambda dx, y, x: dx * erf_derivative(x))
softplus = Elementwise("softplus", logarithm.softplus, lambda dx, y, x: dx * logistic(x))
log_sigmoid = Elementwise("log_sigmoid", logarithm.log_sigmoid, lambda dx, y, x: dx * logistic(-x))
silu = Elementwise("silu", sigmoid.silu, lambda dx, y, x: dx * silu_derivative(x))
gelu = Elementwise("gelu", gaussian.gelu, lambda dx, y, x: dx * gelu_derivative(x))
gelu_tanh = Elementwise("gelu_tanh", sigmoid.gelu_tanh, lambda dx, y, x: dx * gelu_tanh_derivative(x))


def _derivative(function: str, kernel: Kernel, second_derivative: Kernel) -> Elementwise:
    def bounded(x: Array) -> Array:
        # Nothing changes this far out, and stopping keeps inf * 0 out of the formulas.
        return second_derivative(clamp(x, -2000, 2000))

    return Elementwise(f"{function}_derivative", kernel, lambda dx, y, x: dx * in_float32_or_wider(bounded, x))


def _gelu_second_derivative(x: Array) -> Array:
    return erf_derivative(x * math.sqrt(0.5)) * (2 - x * x) * math.sqrt(0.125)


def _gelu_tanh_second_derivative(x: Array) -> Array:
    cubic, ratio = float(sigmoid.CUBIC), float(sigmoid.RATIO)
    u, slope, curvature = cubic * x * (x * x + ratio), cubic * (3 * x * x + ratio), 6 * cubic * x
    return logistic_derivative(u) * (2 * slope + x * (curvature - slope * slope * tanh(u / 2)))


exp2_derivative: Elementwise = _derivative("exp2", exponential.exp2_derivative, lambda x: exp2_derivative(x) * LN2)
logistic_derivative: Elementwise = _derivative(
    "logistic", sigmoid.logistic_derivative, lambda x: -logistic_derivative(x) * tanh(x / 2)
)
tanh_derivative: Elementwise = _derivative("tanh", sigmoid.tanh_derivative, lambda x: -2 * tanh(x) * tanh_derivative(x))
erf_derivative: Elementwise = _derivative("erf", saturating.erf_derivative, lambda x: -2 * x * erf_derivative(x))
silu_derivative: Elementwise = _derivative(
    "silu", sigmoid.silu_derivative, lambda x: logistic_derivative(x) * (2 - x * tanh(x / 2))
)
gelu_derivative: Elementwise = _derivative("gelu", gaussian.gelu_derivative, _gelu_second_derivative)
gelu_tanh_derivative: Elementwise = _derivative("gelu_tanh", sigmoid.gelu_tanh_derivative, _gelu_tanh_second_derivative)
