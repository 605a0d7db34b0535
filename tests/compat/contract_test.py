"""What jaxact counts on in JAX. It runs on every supported version, where most tests run on the oldest and newest."""

import runpy

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jaxact
from jaxact import dtypes, errors
from jaxact._src.compat import patches, quirks
from jaxact._src.compat.versions import TESTED_JAX_VERSIONS

jax.config.update("jax_num_cpu_devices", 2)

LARGE = np.where(np.arange(1 << 20) == 77777, -1, 2).astype(np.float32).reshape(1024, 1024)


class ContractTest(parameterized.TestCase):
    def test_this_version_is_listed(self):
        self.assertIn(jax.__version__, TESTED_JAX_VERSIONS)

    @parameterized.parameters("dtypes", "errors", "numerics", "shapes", "sharding")
    def test_the_self_test(self, part):
        runpy.run_module(f"jaxact._src.{part}.self_check", run_name="__main__")

    @parameterized.parameters(name for name in patches.PLACES if not name.startswith("transpose"))
    def test_a_place_is_there(self, name):
        self.assertIsNotNone(patches.PLACES[name].stock())

    @parameterized.named_parameters(
        ("max", jnp.max),
        ("min_of_rows", lambda x: x.min(1)),
        ("maximum", lambda x: jnp.maximum(x, 0).sum()),
        ("clip", lambda x: jnp.clip(x, 0, 1).sum(1)),
        ("pooling", lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2), "VALID")),
    )
    def test_a_nan_in_a_large_extremum(self, extremum):
        with self.assertRaisesRegex(jaxact.NaNError, r"log\(-1\)"):
            jaxact.checked(jax.jit(lambda x: extremum(jnp.log(x))))(LARGE)

    def test_a_sharded_call_that_donates(self):
        sharding = jax.NamedSharding(jax.make_mesh((2,), ("i",)), jax.P("i"))
        step = jaxact.checked(jax.jit(lambda x: jnp.sqrt(x), donate_argnums=0))
        step(jax.device_put(abs(LARGE[:, :256]), sharding))
        with self.assertRaisesRegex(jaxact.NaNError, r"element \[1023, 0\]"):
            step(jax.device_put(np.where(np.arange(1024)[:, None] == 1023, -1, LARGE[:, :256]), sharding))

    def test_a_ref_and_an_export(self):
        def update(ref):
            ref[...] = jnp.log(ref[...])

        self.assertRaises(jaxact.NaNError, jaxact.checked(jax.jit(update)), jax.new_ref(-jnp.ones(2)))
        exported = jax.export.export(jax.jit(errors.wrap_for_export(jnp.log)))(-1.0)
        errors.unwrap_from_import(exported.call)(-1.0)
        self.assertRaises(jaxact.NaNError, jaxact.raise_if_error)

    def test_the_line_in_a_custom_vjp(self):
        def backward(x, gradient):
            return (gradient * jnp.sqrt(x),)

        function = jax.custom_vjp(lambda x: x)
        function.defvjp(lambda x: (x, x), backward)
        with self.assertRaisesRegex(jaxact.NaNError, "in backward"):
            jaxact.checked(jax.jit(jax.grad(function)))(-1.0)

    @parameterized.parameters(("f8e5m3fnu", quirks.HAS_FLOAT8_E5M3FNU), ("f6e2m3fn", quirks.COMPILES_6_BIT_FLOATS))
    def test_a_recent_type_works_or_is_refused(self, name, is_there):
        def cast():
            return jax.jit(lambda x: dtypes.cast(x, name))(np.ones(40, np.float32))

        if is_there:
            self.assertEqual(np.asarray(cast())[0], 1)
        else:
            self.assertRaisesRegex(TypeError, f"^jax {jax.__version__} .*NumPy", cast)


if __name__ == "__main__":
    absltest.main()
