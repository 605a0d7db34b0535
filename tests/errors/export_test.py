"""Checks that go through `jax.export`, serialization and another process."""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jaxact
from jaxact.errors import unwrap_from_import, wrap_for_export
from tests import devices
from tests.errors.support import error_of

STORED = Path(__file__).parent / "stored"
HEALTHY = np.array([1.0, 4.0, 9.0], np.float32), np.int32(1), np.int32(2)


def model(x, index, count):
    jaxact.set_error_if(x.sum() > 100, "too large")
    safe = jnp.where(x > 2, jnp.log(x - 2), 0)
    return {"root": jnp.sqrt(x) + safe, "picked": x[index], "share": 7 // count}


# The arguments of a faulty call, and its error, operation and source line.
FAULTS = [
    ((-HEALTHY[0], *HEALTHY[1:]), jaxact.NaNError, "sqrt", "jnp.sqrt(x)"),
    ((HEALTHY[0], np.int32(3), np.int32(2)), jaxact.BoundsError, "dynamic_slice", "x[index]"),
    ((*HEALTHY[:2], np.int32(0)), jaxact.DivideError, "div", "7 // count"),
    ((HEALTHY[0] * 99, *HEALTHY[1:]), jaxact.JaxValueError, "set_error_if", "too large"),
]


def serialized(function=model, shape=(3,)):
    specs = jax.ShapeDtypeStruct(shape, np.float32), *HEALTHY[1:]
    return jax.export.export(jax.jit(wrap_for_export(function)))(*specs).serialize()


def imported(data):
    return unwrap_from_import(jax.export.deserialize(bytearray(data)).call)


class ExportTest(parameterized.TestCase):
    def assertChecks(self, function):
        jax.tree.map(np.testing.assert_array_equal, function(*HEALTHY), jax.jit(model)(*HEALTHY))
        jaxact.raise_if_error()
        for args, kind, operation, source in FAULTS:
            function(*args)
            with self.assertRaises(jaxact.JaxValueError) as caught:
                jaxact.raise_if_error()
            origin = caught.exception.origin
            self.assertEqual((type(caught.exception), origin.operation), (kind, operation))
            self.assertIn(source, origin.location.source)

    @parameterized.parameters(jax.jit, lambda f: f)
    def test_round_trip(self, wrap):
        self.assertChecks(wrap(imported(serialized())))

    def test_symbolic_shapes(self):
        self.assertChecks(imported(serialized(shape=jax.export.symbolic_shape("n"))))

    def test_stored_in_format_1(self):
        """Written by `serialized()` on the oldest supported JAX. This file never changes."""
        devices.require_a_cpu("It was exported for one.")
        self.assertChecks(imported((STORED / "format_1.exported").read_bytes()))

    def test_under_a_scope_the_origin_is_inside_the_imported_function(self):
        self.assertEqual(error_of(jax.jit(imported(serialized())), *FAULTS[0][0]).origin.operation, "sqrt")

    def test_the_enclosing_scope_chooses_the_checks(self):
        with jaxact.error_checking_behavior(oob="raise"):
            function = imported(serialized())
        function(*FAULTS[0][0])
        jaxact.raise_if_error()
        function(*FAULTS[1][0])
        self.assertRaises(jaxact.BoundsError, jaxact.raise_if_error)

    def test_another_process_reports_an_error_that_it_never_collects(self):
        program = (
            "import sys, jax, numpy as np; exported = jax.export.deserialize(bytearray(sys.stdin.buffer.read()));"
            "from jaxact import errors; errors.unwrap_from_import(exported.call)(-np.ones(3, 'f'), 1, 2)"
        )
        run = subprocess.run([sys.executable, "-c", program], input=bytes(serialized()), capture_output=True)
        self.assertEqual(run.returncode, 1, run.stderr)
        self.assertRegex(run.stderr.decode(), r"NaNError: sqrt made a NaN\n.*export_test.py:\d+ in model")

    def test_checks_are_never_dropped_silently(self):
        for function in (model, jaxact.checked(lambda x, *_: jnp.log(x))):
            self.assertRaisesRegex(ValueError, "wrap_for_export", jax.export.export(jax.jit(function)), *HEALTHY)
        self.assertRaisesRegex(ValueError, "has no checks", unwrap_from_import(jnp.sin), 1.0)

    def test_a_later_format_is_refused(self):
        newer = lambda: (0, {'{"format":"jaxact.checks","version":2}': jnp.uint32(0)})  # noqa: E731
        self.assertRaisesRegex(ValueError, "format 2", unwrap_from_import(newer))


if __name__ == "__main__":
    absltest.main()
