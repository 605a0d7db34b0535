"""The checks in a real Jupyter kernel, where code has no file and one cell's error must not reach the next."""

import collections
import sys
import unittest
from pathlib import Path

from absl.testing import absltest, parameterized
from jupyter_client.manager import start_new_kernel

from tests.errors.support import marked_fault

RESEARCH = Path(__file__).parent / "research"

Cell = collections.namedtuple("Cell", "printed error report")


class NotebookTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        manager, cls.client = start_new_kernel()
        unittest.addModuleCleanup(manager.shutdown_kernel, now=True)
        unittest.addModuleCleanup(cls.client.stop_channels)

    def setUp(self):
        super().setUp()
        self.run_healthy(f"import sys; sys.path[:0] = {sys.path}\nimport jax, jax.numpy as jnp, jaxact")

    def run_cell(self, code):
        messages = []
        reply = self.client.execute_interactive(code, output_hook=messages.append, timeout=300)["content"]
        printed = "".join(message["content"].get("text", "") for message in messages)
        return Cell(printed, reply.get("ename"), reply.get("evalue"))

    def run_healthy(self, code):
        cell = self.run_cell(code)
        self.assertIsNone(cell.error, cell.report)
        return cell.printed

    @parameterized.parameters(
        ("cached_decoding", "BoundsError"),
        ("hash_grid", "DivideError"),
        ("kalman_filter", "NaNError"),
        ("kmeans", "NaNError"),
    )
    def test_a_program_pasted_into_a_scope(self, name, error):
        path = RESEARCH / f"{name}.py"
        lines = path.read_text().splitlines()
        scoped = "\n    ".join(['with jaxact.error_checking_behavior(all="raise"):', *lines])

        self.run_healthy("sys.argv = ['--fault']")
        cell, (line, _) = self.run_cell(scoped), marked_fault(path)
        self.assertEqual(cell.error, error)
        place, source = cell.report.splitlines()[1:3]
        self.assertRegex(place, rf"\b{line + 1} in ")
        self.assertEqual(source.strip(), lines[line - 1].strip())

        self.run_healthy("sys.argv = ['']")
        self.assertEqual(self.run_healthy(scoped), self.run_healthy(path.read_text()))

    def test_a_function_from_an_earlier_cell_and_its_correction(self):
        definition = "@jaxact.checked\n@jax.jit\ndef entropy(p):\n    return -jnp.sum({})"
        call = "print(entropy(jnp.array([0.0, 1.0])) == 0)"
        self.run_healthy(definition.format("p * jnp.log(p)"))
        cell = self.run_cell(call)
        self.assertEqual(cell.error, "NaNError")
        self.assertIn("return -jnp.sum(p * jnp.log(p))", cell.report)
        self.assertIn("ZeroDivisionError", self.run_cell("1 / 0").error)
        self.run_healthy(definition.format("jax.scipy.special.xlogy(p, p)"))
        self.assertEqual(self.run_healthy(call), "True\n")

    def test_an_error_that_a_later_cell_collects(self):
        self.run_healthy("jaxact.set_error_if(jnp.arange(3) > 1, 'too large')")
        cell = self.run_cell("jaxact.raise_if_error()")
        self.assertEqual(cell.error, "JaxValueError")
        self.assertIn("jnp.arange(3) > 1", cell.report)
        self.run_healthy("jaxact.raise_if_error()")

    def test_the_extension(self):
        self.run_healthy("%load_ext jaxact\nf = jax.jit(lambda x: jnp.log(x))\ny = f(1.0)")
        self.addCleanup(self.run_healthy, "%unload_ext jaxact\nprint(f(-1.0))")
        for fault in ("y = f(-1.0)", "z = jnp.sqrt(-jnp.ones(2))"):
            cell = self.run_cell(f"{fault}\nprint('went on')")
            self.assertEqual((cell.error, cell.printed[-8:]), ("NaNError", "went on\n"))
            self.assertRegex(cell.report, r"Cell In\[\d+\]:[12] in")
            self.assertEqual(self.run_healthy("print(f(1.0))"), "0.0\n")
        self.assertIn("JaxValueWarning", self.run_healthy("jaxact.enable(nan='warn')\nprint(f(-1.0))"))


if __name__ == "__main__":
    absltest.main()
