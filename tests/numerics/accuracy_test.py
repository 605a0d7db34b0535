"""Holds jaxact's functions and their gradients to the documented bounds."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import parameterized

from jaxact import numerics
from jaxact._src.numerics.kernels import logarithm
from tests.numerics import support


class AccuracyTest(parameterized.TestCase):
    @parameterized.named_parameters(support.EACH_FUNCTION)
    def test_references_match_the_textbook(self, function):
        points = np.geomspace(1e-9, 9, 24)
        points = points if function.name in ("log", "log1p") else [*points, *-points]
        for x in points:
            with mp.workprec(400):
                value, slope = function.textbook(mp.mpf(x)), mp.diff(function.textbook, x)
                for reference, truth in (function.reference, value), (function.gradient_reference, slope):
                    self.assertLess(abs(reference(mp.mpf(x)) / truth - 1), 1e-30)
                    self.assertLess(abs(float(reference(np.array(x))) / truth - 1), 1e-12)

    @parameterized.named_parameters(support.EACH_FUNCTION_AND_DTYPE)
    def test_value(self, function, dtype):
        self.check_value(function, dtype)

    @parameterized.named_parameters(support.EACH_FUNCTION_AND_DTYPE)
    def test_gradient(self, function, dtype):
        self.check_gradient(function, dtype)

    @parameterized.named_parameters(support.EACH_WIDENED)
    def test_float32_without_float64(self, function):
        with support.without_float64():
            self.assertNotIn("f64", jax.jit(function.accurate).lower(1.0).as_text())
            self.check_value(function, jnp.float32)
            self.check_gradient(function, jnp.float32)

    def check_value(self, function, dtype):
        if jnp.finfo(dtype).bits == 16:
            report = numerics.measure_ulp(
                function.accurate, function.reference, dtype, input_ftz=False, output_ftz=False
            )
            self.assertLessEqual(report.max_ulp, 0.5, report.worst[0])
            self.assert_right_side_of_ties(function, dtype, report.trials)
        else:
            trials = numerics.measure_ulp(function.accurate, function.reference, dtype).trials
            is_normal = ~(abs(trials.expected) < float(jnp.finfo(dtype).tiny))
            self.assertLessEqual(trials.errors[is_normal].max(), function.bound)
            # Other devices keep subnormal results, which are rounded twice.
            self.assertLessEqual(trials.errors.max(), function.bound if jax.default_backend() == "cpu" else 1)

    def test_the_log_of_a_subnormal_is_infinite_only_where_jaxs_is(self):
        x = jnp.float32([1e-40, 3e-45])
        np.testing.assert_allclose(numerics.log(x), jnp.log(x), rtol=1e-6)

    def test_the_log_for_other_devices_is_the_same_on_normal_numbers(self):
        x = jnp.float32([0, -1, np.inf, *np.geomspace(2e-38, 3e38, 999)])
        np.testing.assert_array_equal(jax.jit(logarithm.log_with_subnormals)(x), numerics.log(x))

    def assert_right_side_of_ties(self, function, dtype, trials):
        """Where float64 is too coarse to say which neighbour is nearer, mpmath says."""
        close = trials.errors > 0.5 - 1e-9
        for x, got, expected in zip(trials.inputs[close], trials.got[close], trials.expected[close]):
            with mp.workprec(400):
                truth = function.textbook(mp.mpf(float(x)))
                other = np.nextafter(np.array(got, dtype), np.array(np.inf if expected > got else -np.inf, dtype))
                self.assertLessEqual(abs(truth - got), abs(truth - float(other)), x)

    def check_gradient(self, function, dtype):
        report = numerics.measure_ulp(
            jax.grad(function.accurate),
            function.gradient_reference,
            dtype,
            where=function.away_from_root,
            samples=2**11 if dtype == jnp.float64 else 2**18,
        )
        self.assertLessEqual(report.max_ulp, support.GRADIENT_BOUND, report.worst[0])

    @parameterized.named_parameters(case for case in support.EACH_FUNCTION_AND_DTYPE if case[1].gradient_root)
    def test_gradient_near_its_zero(self, function, dtype):
        with jax.enable_x64(), mp.workprec(100):
            x = jnp.linspace(-support.NEAR_ROOT, support.NEAR_ROOT, 200) + function.gradient_root
            x = x.astype(dtype)
            got = jax.jit(jax.vmap(jax.grad(function.accurate)))(x)
            errors = [abs(function.gradient_reference(mp.mpf(a)) - b) for a, b in zip(x.tolist(), got.tolist())]
        self.assertLessEqual(max(errors), float(jnp.finfo(dtype).eps) / 128)

    @parameterized.named_parameters(support.EACH_FUNCTION)
    def test_eight_bits_are_correctly_rounded(self, function):
        for dtype in jnp.float8_e4m3fn, jnp.float8_e5m2:
            numerics.check_unary_precision(self, function.accurate, function.reference, function.reference, dtype)


for function in support.FUNCTIONS:
    numerics.register_benchmark(function.accurate, name=function.name)

if __name__ == "__main__":
    numerics.main()
