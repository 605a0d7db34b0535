"""Training loops that are healthy by default, and have a fault on their marked line when given `--fault`."""

import contextlib
import io
import runpy
import sys
from pathlib import Path
from unittest import mock

import jax
from absl.testing import absltest, parameterized

import jaxact
from tests.errors.support import error_of, marked_fault

ROOT = Path(__file__).parents[2]


def output_of(path, *args):
    with mock.patch.object(sys, "argv", [str(path), *args]), contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(path), run_name="__main__")
    return output.getvalue()


class LibrariesTest(parameterized.TestCase):
    @parameterized.parameters(
        "examples/diffrax_tank.py",
        "examples/flax_classifier.py",
        "tests/programs/diffrax_fit.py",
        "tests/programs/equinox_recurrent.py",
        "tests/programs/nnx_regression.py",
        "tests/programs/optax_accumulation.py",
    )
    def test_program(self, name):
        if "nnx" in name and jax.__version_info__ >= (0, 12, 2):
            self.skipTest("Flax NNX does not import on this JAX.")
        path = ROOT / name
        plain = output_of(path)
        self.assertNotEmpty(plain)
        self.assertNotIn("nan", plain)
        with jaxact.error_checking_behavior(all="raise"):
            self.assertEqual(output_of(path), plain)

        error = error_of(output_of, path, "--fault")
        self.assertIsNotNone(error)
        self.assertEqual((error.origin.file, error.origin.line, error.origin.kind), (str(path), *marked_fault(path)))


if __name__ == "__main__":
    absltest.main()
