"""Elementary and activation functions within 1 ULP, gradients included, and a harness that measures any function."""

from jaxact._src.numerics.accurate import accurate
from jaxact._src.numerics.functions import (
    erf,
    exp,
    exp2,
    expm1,
    gelu,
    log,
    log1p,
    log_sigmoid,
    logistic,
    silu,
    softplus,
    tanh,
)
from jaxact._src.numerics.harness.benchmarking import main, register_benchmark
from jaxact._src.numerics.harness.measure import measure_ulp
from jaxact._src.numerics.harness.report import UlpReport
from jaxact._src.numerics.harness.testing import check_unary_precision
from jaxact._src.rounding.entry import rounding_error
from jaxact._src.rounding.report import RoundingReport

__all__ = [
    "RoundingReport",
    "UlpReport",
    "accurate",
    "check_unary_precision",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "gelu",
    "log",
    "log1p",
    "log_sigmoid",
    "logistic",
    "main",
    "measure_ulp",
    "register_benchmark",
    "rounding_error",
    "silu",
    "softplus",
    "tanh",
]
