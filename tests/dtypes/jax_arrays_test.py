"""JAX arrays, eager and traced, give the bits that NumPy arrays do."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from jaxact.dtypes import cast, dequantize, info, pack, quantize, unpack
from tests import devices
from tests.dtypes import support
from tests.dtypes.support import FORMATS, TRACEABLE, names

jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")

TRACEABLE_FORMATS = [format for format in FORMATS if "fp6" not in format or info("f6e2m3fn") in TRACEABLE]


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


class TracedTest(support.BitsTestCase):
    @parameterized.parameters(names(TRACEABLE))
    def test_cast_from_each_type(self, source):
        with jax.enable_x64(info(source).bits == 64):
            self.assert_jit_casts_alike(info(source), [info("f32"), info("bf16"), info("s8")], saturate=False)

    @parameterized.parameters(("f32", {}), ("f32", {"saturate": True}), ("f32", {"seed": 2**40 + 3}), ("f64", {}))
    def test_cast_to_each_type(self, source, options):
        targets = [row for row in TRACEABLE if "seed" not in options or (row.bits <= 16 and row.kind != "bool")]
        with jax.enable_x64():
            self.assert_jit_casts_alike(info(source), targets, **options)

    @parameterized.product(source=("s4", "s32", "u64"), saturate=(False, True))
    def test_cast_between_integers(self, source, saturate):
        with jax.enable_x64():
            self.assert_jit_casts_alike(info(source), list(map(info, ["u2", "s4", "u32", "s64"])), saturate=saturate)

    def test_a_round_trip_is_not_optimized_away(self):
        x = normal(100)
        for dtype in ("bf16", "f16", "f8e5m2"):
            round_trip = lambda x, dtype=dtype: cast(cast(x, dtype), "f32")  # noqa: E731
            self.assert_same_bits(jax.jit(round_trip)(x), round_trip(x))

    def test_a_traced_seed(self):
        x = normal(30, 7)
        for seed in (5, jax.random.key(5), jax.random.PRNGKey(5)):
            self.assert_same_bits(jax.jit(lambda seed: cast(x, "s8", seed=seed))(seed), cast(x, "s8", seed=5))

    def test_the_gradient_passes_straight_through(self):
        x = jnp.float32([0.3, 1000])
        gradient = jax.grad(lambda x: 3 * cast(cast(x, "f8e4m3fn", saturate=True, seed=0), "f32").sum())(x)
        self.assertEqual(gradient.tolist(), [3, 3])
        self.assertEqual(jax.grad(lambda x: cast(cast(x, "s8"), "f32").sum())(x).tolist(), [0, 0])

    @parameterized.parameters(names(row for row in TRACEABLE if row.bits < 8))
    def test_packing(self, dtype):
        for shape in ((), (3, 7)):
            x = support.random_values(info(dtype), shape)
            self.assert_same_bits(jax.jit(pack)(x), pack(x))
            self.assert_same_bits(jax.jit(unpack, static_argnums=(1, 2))(pack(x), dtype, shape), x)

    @parameterized.parameters(TRACEABLE_FORMATS)
    def test_block_formats(self, format):
        blocks = support.blocks_of_every_size()
        blocks[1, 5] = np.nan
        traced_quantize = jax.jit(quantize, static_argnames="format")
        for x in (blocks, blocks.clip(-1e-34, 1e-34), np.resize(normal(999), blocks.shape), normal(3, 2, 41)):
            expected = quantize(x, format)
            jax.tree.map(self.assert_same_bits, traced_quantize(x, format), expected)
            self.assert_same_bits(jax.jit(dequantize)(expected), dequantize(expected))

    def test_a_constant_tensor_scale_is_not_folded_into_other_roundings(self):
        x = cast(normal(2000, 64), "f8e5m2").astype(np.float32) * np.float32(0.37)
        expected = quantize(x, "nvfp4", tensor_scale=0.37)
        jax.tree.map(self.assert_same_bits, jax.jit(lambda x: quantize(x, "nvfp4", tensor_scale=0.37))(x), expected)
        round_trip = jax.jit(lambda x: dequantize(quantize(x, "nvfp4", tensor_scale=0.37)))
        self.assert_same_bits(round_trip(x), dequantize(expected))

    def test_a_traced_tensor_scale_that_is_out_of_range_gives_nan(self):
        round_trip = jax.jit(lambda scale: dequantize(quantize(normal(32), "nvfp4", tensor_scale=scale)))
        self.assertEqual([np.isnan(round_trip(scale)).all() for scale in (1.0, 0.0, -1.0)], [False, True, True])

    def test_vmap_gives_each_row_its_own_tensor_scale(self):
        x = normal(3, 32)
        result = jax.vmap(dequantize)(jax.vmap(lambda row: quantize(row, "nvfp4"))(x))
        self.assert_same_bits(result, np.stack([dequantize(quantize(row, "nvfp4")) for row in x]))

    def test_exports_with_a_symbolic_batch(self):
        def f(x):
            return cast(x, "f8e4m3fn", seed=1), pack(cast(x, "s4")), dequantize(quantize(x, "mxfp4"))

        exported = jax.export.export(jax.jit(f))(jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 64"), np.float32))
        self.assertEqual([str(aval.shape) for aval in exported.out_avals], ["(b, 64)", "(32*b,)", "(b, 64)"])

    def test_types_that_jax_would_get_wrong_are_refused(self):
        x = jnp.ones(3)
        for row in set(support.REAL) - set(TRACEABLE):
            with self.assertRaisesRegex(TypeError, "cannot compile|has no"):
                jax.jit(cast, static_argnums=1)(x, row)
        for call in (lambda x: cast(x, "f64"), jax.jit(lambda x: cast(x, "s64"))):
            with self.assertRaisesRegex(TypeError, "jax_enable_x64"):
                call(x)


class EagerTest(support.BitsTestCase):
    def assert_jax_matches(self, f, x, like):
        for actual, expected in zip(jax.tree.leaves(f(like)), jax.tree.leaves(f(x)), strict=True):
            self.assertIsInstance(actual, jax.Array)
            self.assertEqual((actual.devices(), actual.committed), (like.devices(), like.committed))
            self.assert_same_bits(actual, expected)

    @parameterized.parameters(None, 1)
    def test_results_stay_on_the_device_of_the_input(self, device):
        devices.require_a_cpu("Only there does a JAX array take the native kernels.")
        x = normal(4, 64)
        on_device = jax.device_put(x, device and jax.devices()[device])
        for row in [*TRACEABLE, info("s1"), info("u1"), info("f6e2m3fn")]:
            if row.bits < 64:
                self.assert_jax_matches(lambda x, row=row: cast(x, row), x, on_device)
        self.assert_jax_matches(lambda x: unpack(pack(cast(x, "s4", seed=1)), "s4", x.shape), x, on_device)
        self.assert_jax_matches(lambda x: (q := quantize(x, "nvfp4"), dequantize(q, "bf16")), x, on_device)

    @parameterized.parameters(jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit)
    def test_sharded_arrays_stay_sharded(self, axis_type):
        x, mesh = normal(4, 128), devices.make_mesh((2,), ("x",), (axis_type,))
        for spec in (P("x", None), P(None, "x")):
            sharded = jax.device_put(x, NamedSharding(mesh, spec))
            for f in (lambda x: cast(x, "f8e5m2", seed=1), lambda x: dequantize(quantize(x, "nvfp4"))):
                self.assert_jax_matches(f, x, sharded)
                self.assertTrue(f(sharded).sharding.is_equivalent_to(sharded.sharding, 2))

    def test_a_seed_on_a_mesh_does_not_change_the_kind(self):
        with jax.set_mesh(devices.make_mesh((2,), ("x",))):
            self.assertIsInstance(cast(normal(3), "s4", seed=jax.random.key(0)), np.ndarray)

    def test_wrappers_such_as_flax_parameters(self):
        class Parameter:
            def __jax_array__(self):
                return jnp.ones(3)

        self.assertIsInstance(cast(Parameter(), "bf16"), jax.Array)

    def test_the_transfer_guard_is_not_tripped(self):
        x = jnp.ones(3)
        with jax.transfer_guard("disallow"):
            result = cast(x, "s8")
        self.assertEqual(result.tolist(), [1, 1, 1])

    def test_a_jax_array_can_fill_a_numpy_out(self):
        out = np.zeros(3, np.int8)
        self.assertIs(cast(jnp.float32([0.6, 1.5, 300]), "s8", out=out), out)
        self.assertEqual(out.tolist(), [1, 2, 127])


if __name__ == "__main__":
    absltest.main()
