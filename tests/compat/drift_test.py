"""A JAX that jaxact has never seen is tried, and then used or refused. It is never half patched."""

import os
import re
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax.extend.core import Primitive
from jax.interpreters import mlir

import jaxact
from jaxact._src.compat import patches
from jaxact._src.compat.versions import UnsupportedJaxError
from jaxact._src.errors.hooks import interception
from tests.cli.support import JAX, Case
from tests.errors.support import error_of

X = np.ones(3, np.float32)


def state_of_jax():
    places = (place for name, place in patches.PLACES.items() if not name.startswith("transpose"))
    return [place.stock().__code__ if isinstance(place, patches.Body) else place.stock() for place in places]


class PatchesTest(absltest.TestCase):
    def test_they_are_undone(self):
        interception.uninstall()
        before, function = state_of_jax(), jax.jit(lambda x: jnp.log(x))
        self.assertIsNotNone(error_of(function, -X))
        self.assertNotEqual(state_of_jax(), before)
        interception.uninstall()
        self.assertEqual(state_of_jax(), before)
        self.assertTrue(np.isnan(function(-X)).all())
        self.assertIsNotNone(error_of(function, -X))

    def test_none_is_applied_if_one_cannot_be(self):
        interception.uninstall()
        before = state_of_jax()
        for gone in (patches.Attribute("jax._src.pjit", "absent"), patches.Attribute("jax.numpy", "sin", takes=3)):
            with mock.patch.dict(patches.PLACES, {"trace a rule later": gone}):
                self.assertRaisesRegex(UnsupportedJaxError, f"{gone.name} of {gone.owner}", interception.install)
            self.assertEqual(state_of_jax(), before)

    def test_only_the_compatibility_layer_imports_private_names(self):
        root = Path(jaxact.__file__).parent
        files = [path for path in root.rglob("*.py") if path.parent.name != "compat"]
        self.assertEmpty([path for path in files if re.search(r"\bjax\._src|__version_info__", path.read_text())])


def as_a_new_call(function, *args, extra=()):
    primitive = Primitive("new_call")
    primitive.multiple_results = True
    primitive.def_abstract_eval(lambda *_, body: body.out_avals)

    def lower(context, *operands, body):
        return mlir.lower_fun(lambda *xs: jax.core.eval_jaxpr(body, (), *xs[: len(args)]))(context, *operands)

    mlir.register_lowering(primitive, lower)
    return primitive.bind(*args, *extra, body=jax.make_jaxpr(function)(*args))[0]


class NewPrimitiveTest(absltest.TestCase):
    def test_a_call_is_checked_inside(self):
        function = jax.jit(lambda x, i: as_a_new_call(lambda x, i: x[i], x, i))
        self.assertIsNone(error_of(function, X, 2))
        self.assertIn("index 3 is out of range", str(error_of(function, X, 3)))

    def test_what_is_no_plain_call_is_warned_of(self):
        function = jax.jit(lambda x, i: as_a_new_call(lambda x, i: x[i], x, i, extra=[i]))
        self.assertWarnsRegex(RuntimeWarning, "does not know the primitive 'new_call'", error_of, function, X, 3)


class NewerJaxTest(Case):
    def on_a_newer_jax(self, change, *args):
        """Every Python that is started has the change, as if it were installed."""
        self.write("hook/sitecustomize.py", f"import jax\njax.__version__ = '9.0.0'\n{change}")
        path = os.pathsep.join(["hook", os.environ["PYTHONPATH"]])
        return self.python(*args, PYTHONPATH=path, XDG_CACHE_HOME=str(self.folder / "cache"))

    def test_it_is_tried_once_and_noted(self):
        change = "import sys; print(sys.orig_argv[-1], file=open('started', 'a'))"
        self.write("script.py", JAX + "print(jnp.log(-1.0))")
        for _ in range(2):
            status, _, stderr = self.on_a_newer_jax(change, "-m", "jaxact", "script.py")
            self.assertEqual(status, 1)
            self.assertRegex(stderr, "^jaxact: jax 9.0.0 is not a tested version, but it passed a self-test\n.*NaN")
        self.assertEqual((self.folder / "started").read_text().count("self_check"), 1)

    @parameterized.parameters(
        ("jax.lax.gather_p.name = 'take'", r"self-test of jaxact.errors \(a bad read was missed"),
        ("del jax._src.api._post_hook_state", "_post_hook_state"),
    )
    def test_it_is_refused_with_the_reason(self, change, reason):
        status, stdout, stderr = self.on_a_newer_jax(change, "-m", "jaxact", self.write("script.py", JAX + "print(1)"))
        self.assertEqual((status, stdout), (2, ""))
        self.assertRegex(stderr, f"^jaxact: jaxact does not support jax 9.0.0: .*{reason}")

    def test_a_change_to_shard_map_breaks_only_the_part_that_needs_it(self):
        source = "import jaxact.dtypes, jaxact.shapes; print('imported'); import jaxact.sharding"
        _, stdout, stderr = self.on_a_newer_jax("del jax._src.shard_map._check_mats", "-c", source)
        self.assertEqual(stdout, "imported\n")
        self.assertRegex(stderr, "UnsupportedJaxError: .*_check_mats")


if __name__ == "__main__":
    absltest.main()
