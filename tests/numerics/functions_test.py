"""The functions under JAX's transformations, and on every kind of argument."""

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
from absl.testing import parameterized
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from jaxact import numerics
from jaxact._src.numerics import grid
from tests import devices
from tests.numerics import support

jax.config.update("jax_num_cpu_devices", 2)

inf, nan = np.inf, np.nan
SPECIAL_INPUTS = [-inf, -0.0, 0.0, inf, nan]
SPECIAL_VALUES = {
    "exp": [0.0, 1, 1, inf, nan],
    "exp2": [0.0, 1, 1, inf, nan],
    "expm1": [-1, -0.0, 0.0, inf, nan],
    "logistic": [0.0, 0.5, 0.5, 1, nan],
    "log": [nan, -inf, -inf, inf, nan],
    "log1p": [nan, -0.0, 0.0, inf, nan],
    "tanh": [-1, -0.0, 0.0, 1, nan],
    "erf": [-1, -0.0, 0.0, 1, nan],
    "softplus": [0.0, np.log(2), np.log(2), inf, nan],
    "log_sigmoid": [-inf, -np.log(2), -np.log(2), -0.0, nan],
    "silu": [-0.0, -0.0, 0.0, inf, nan],
    "gelu": [-0.0, -0.0, 0.0, inf, nan],
    "gelu_tanh": [-0.0, -0.0, 0.0, inf, nan],
}


def all_functions(x):
    return [function.accurate(x) for function in support.FUNCTIONS]


class FunctionsTest(parameterized.TestCase):
    def assert_within_bounds(self, results, x):
        for function, result in zip(support.FUNCTIONS, results, strict=True):
            truth = function.reference(np.asarray(x, np.float64))
            errors = abs(np.asarray(result, np.float64) - truth) / grid.ulp(truth, x.dtype)
            self.assertLessEqual(np.nanmax(errors), function.bound if x.dtype == np.float32 else 0.5, function.name)
            np.testing.assert_array_equal(np.isnan(result), np.isnan(truth))

    def inputs(self, dtype=np.float32):
        return np.random.default_rng(0).uniform(-8, 8, (8, 128)).astype(dtype)

    @parameterized.parameters(*support.DTYPES)
    def test_special_values(self, dtype):
        with jax.enable_x64():
            results = jax.jit(all_functions)(np.array(SPECIAL_INPUTS, dtype))
        for function, result in zip(support.FUNCTIONS, results):
            self.assertEqual(str(result.tolist()), str(np.array(SPECIAL_VALUES[function.name], dtype).tolist()))

    def test_eagerly(self):
        self.assert_within_bounds(all_functions(self.inputs()), self.inputs())
        with jax.disable_jit():
            self.assertEqual(numerics.exp2(100.0), 2.0**100)

    @parameterized.parameters(jnp.float32, jnp.bfloat16)
    def test_under_vmap(self, dtype):
        x = self.inputs(dtype)
        self.assert_within_bounds(jax.jit(jax.vmap(all_functions, 1, 1))(x), x)

    def test_fused_with_constants_on_both_sides(self):
        x = self.inputs()
        results = jax.jit(lambda x: [y * 2.0**-20 * 2.0**20 for y in all_functions(x + 1)])(x)
        self.assert_within_bounds(results, x + 1)

    def test_fused_into_a_reduction(self):
        x = np.stack([self.inputs(), np.zeros_like(self.inputs())], -1)
        first = np.float32([1, 0])
        results = jax.jit(lambda x: [(y * first).sum(-1) for y in all_functions(abs(x) + 1)])(x)
        self.assert_within_bounds(results, abs(self.inputs()) + 1)

    def test_folded_at_compile_time(self):
        x = self.inputs()[0]
        self.assert_within_bounds(jax.jit(lambda: all_functions(x))(), x)

    @parameterized.parameters(jnp.float32, jnp.float16)
    def test_after_export(self, dtype):
        spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("a, b"), dtype)
        exported = jax.export.export(jax.jit(all_functions), platforms=["cpu", "cuda", "tpu"])(spec)
        x = self.inputs(dtype)
        self.assert_within_bounds(jax.export.deserialize(exported.serialize()).call(x), x)

    @parameterized.product(dtype=[jnp.float32, jnp.bfloat16], axis_type=[AxisType.Explicit, AxisType.Auto])
    def test_keeps_sharding(self, dtype, axis_type):
        mesh, spec = devices.make_mesh((2,), ("rows",), (axis_type,)), PartitionSpec("rows")
        gradient = jax.grad(lambda x: numerics.gelu(x).sum())
        x = jax.device_put(self.inputs(dtype), NamedSharding(mesh, spec))
        expected = jax.jit(gradient)(self.inputs(dtype))
        self.assertTrue(numerics.gelu(x).sharding.is_equivalent_to(x.sharding, 2))
        with jax.set_mesh(mesh):
            for sharded in gradient, jax.shard_map(gradient, in_specs=spec, out_specs=spec):
                result = jax.jit(sharded)(x)
                self.assertTrue(result.sharding.is_equivalent_to(x.sharding, 2))
                np.testing.assert_array_equal(result, expected)

    @parameterized.named_parameters(support.EACH_FUNCTION)
    def test_result_types_are_those_of_jax_numpy(self, function):
        arguments = [
            1,
            1.5,
            True,
            np.int8(3),
            np.uint32(3),
            np.float16(2),
            np.arange(3),
            np.ones((0, 2)),
            jnp.array(2.0),
        ]
        for x64 in False, True:
            for x in arguments:
                with jax.enable_x64(x64):
                    self.assertEqual(jax.eval_shape(function.accurate, x), jax.eval_shape(jnp.exp, x))

    def test_integers_are_promoted(self):
        self.assertEqual(numerics.exp2(jnp.arange(3)).tolist(), [1, 2, 4])

    @parameterized.named_parameters(case for case in support.EACH_FUNCTION if case[0] not in ("erf", "gelu"))
    def test_complex(self, function):
        self.assertAlmostEqual(complex(function.accurate(0.5 + 0.25j)), function.textbook(mp.mpc(0.5, 0.25)), places=5)

    def test_unsupported_arguments(self):
        for x in jnp.zeros(2, jnp.float4_e2m1fn), jnp.ones(2, jnp.float8_e8m0fnu), jax.random.key(0):
            with self.assertRaisesWithPredicateMatch(TypeError, lambda error, x=x: str(x.dtype) in str(error)):
                numerics.tanh(x)
        with self.assertRaisesRegex(TypeError, "complex64"):
            numerics.gelu(1j, approximate=False)
        with self.assertRaisesRegex(TypeError, "list"):
            numerics.exp([1.0])

    @parameterized.named_parameters(support.EACH_FUNCTION)
    def test_second_derivative(self, function):
        x = np.float32([0.3, 2, 7] if function.name in ("log", "log1p") else [-7, -2, -0.3, 0, 0.3, 2, 7])
        with mp.workprec(200):
            expected = [float(mp.diff(function.textbook, point, 2)) for point in x.tolist()]
        got = jax.jit(jax.vmap(jax.hessian(function.accurate)))(x)
        np.testing.assert_allclose(got, expected, rtol=2e-5, atol=1e-30)

    @parameterized.parameters(*support.DTYPES)
    def test_no_nan_at_second_order(self, dtype):
        x = grid.every_value(np.dtype(dtype if jnp.finfo(dtype).bits == 16 else jnp.bfloat16))
        x = np.append(grid.convert(x, dtype), [jnp.finfo(dtype).min, jnp.finfo(dtype).max]).astype(dtype)
        wide = grid.convert(x, np.float64)
        with jax.enable_x64():
            results = jax.jit(jax.vmap(lambda x: [jax.grad(jax.grad(f.accurate))(x) for f in support.FUNCTIONS]))(x)
        for function, result in zip(support.FUNCTIONS, results):
            inside = np.isfinite(wide) & (wide > {"log": 0, "log1p": -1}.get(function.name, -inf))
            self.assertFalse(np.isnan(np.asarray(result)[inside]).any(), function.name)


if __name__ == "__main__":
    numerics.main()
