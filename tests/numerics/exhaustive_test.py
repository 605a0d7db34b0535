"""Tries every float32 input, and a large sample of float64 ones."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import parameterized

from jaxact import numerics
from tests.numerics import support

CASES = [case for case in support.EACH_FUNCTION_AND_DTYPE if jnp.finfo(case[2]).bits >= 32]


class ExhaustiveTest(parameterized.TestCase):
    def check(self, fn, reference, dtype, bound, where=None):
        report = numerics.measure_ulp(fn, reference, dtype, exhaustive=dtype == jnp.float32, samples=2**17, where=where)
        print(f"{self._testMethodName}: {report.worst[0]}", flush=True)
        self.assertLessEqual(report.max_ulp, bound)

    @parameterized.named_parameters(CASES)
    def test_value(self, function, dtype):
        # Other devices keep subnormal results, which are rounded twice.
        bound = function.bound if jax.default_backend() == "cpu" else 1
        self.check(function.accurate, function.reference, dtype, bound)

    @parameterized.named_parameters(CASES)
    def test_gradient(self, function, dtype):
        gradient = jax.grad(function.accurate)
        self.check(gradient, function.gradient_reference, dtype, support.GRADIENT_BOUND, function.away_from_root)

    @parameterized.named_parameters(support.EACH_WIDENED)
    def test_without_float64(self, function):
        with support.without_float64():
            self.check(function.accurate, function.reference, jnp.float32, function.bound)
            gradient, bound = jax.grad(function.accurate), support.GRADIENT_BOUND
            self.check(gradient, function.gradient_reference, jnp.float32, bound, function.away_from_root)

    def test_finds_one_wrong_result_among_all(self):
        needle = np.float32(1234.567)
        report = numerics.measure_ulp(
            lambda x: jnp.where(x == needle, -needle - 3 * np.spacing(needle), -x), np.negative, "f4", exhaustive=True
        )
        self.assertEqual((report.max_ulp, report.worst_input), (3, needle))
        self.assertEqual({bound: n for bound, n in report.histogram.items() if n}, {0.5: 2**32 - 1, 4: 1})


if __name__ == "__main__":
    numerics.main()
