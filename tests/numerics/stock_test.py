"""Pins the accuracy of JAX's own functions, so that a change in a new version is noticed."""

import functools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import parameterized
from jax import lax

from jaxact import numerics
from tests.numerics.support import DTYPES

bf16, f16, f32, f64 = DTYPES

FUNCTIONS = {
    "exp": (jnp.exp, np.exp, mp.exp),
    "exp_highest": (functools.partial(lax.exp, accuracy=lax.AccuracyMode.HIGHEST), np.exp, mp.exp),
    "exp2": (jnp.exp2, np.exp2, lambda x: 2**x),
    "expm1": (jnp.expm1, np.expm1, mp.expm1),
    "expm1_highest": (functools.partial(lax.expm1, accuracy=lax.AccuracyMode.HIGHEST), np.expm1, mp.expm1),
    "logistic": (lax.logistic, lambda x: 1 / (1 + np.exp(-x)), mp.sigmoid),
}

# On a CPU, by JAX version. The HIGHEST forms have the same bounds.
BOUNDS = {
    "0.12.2": {
        "exp": {f16: 0.5001, f32: 1.1, f64: 1.1},
        "exp2": {f16: 0.5001, f32: 0.9, f64: 0.9},
        "expm1": {f16: 0.5001, f32: 0.8, f64: 1.0},
        "logistic": {bf16: 2.1, f16: 1.8, f32: 2.5, f64: 2.5},
    },
    "0.11.0": {
        "exp": {f16: 0.5001, f32: 5.6, f64: 2.0},
        "exp2": {bf16: 101, f16: 14, f32: 69, f64: 730},
        "expm1": {f16: 2.2, f32: 6.5, f64: 5.0},
        "logistic": {bf16: 2.1, f16: 256, f32: 2.5, f64: 2.5},
    },
}
# exp2(1024) is finite there.
IGNORED = {("0.11.0", "exp2"): {f64: [0x4090000000000000]}}


class StockTest(parameterized.TestCase):
    @parameterized.named_parameters((f"{name}_{dtype.__name__}", name, dtype) for name in FUNCTIONS for dtype in DTYPES)
    def test_accuracy(self, name, dtype):
        bounds = BOUNDS[jax.__version__][name.removesuffix("_highest")]
        ignored = [("cpu", IGNORED.get((jax.__version__, name), {}))]
        numerics.check_unary_precision(self, *FUNCTIONS[name], dtype, bounds=[("cpu", bounds)], ignore_inputs=ignored)


for name, (function, *_) in FUNCTIONS.items():
    numerics.register_benchmark(function, name=name)

if __name__ == "__main__":
    numerics.main()
