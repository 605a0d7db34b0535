"""Programs of many kinds, run with Python, with the command, and with the command and `--fault`."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized

from tests.errors.support import marked_fault

PROGRAMS = sorted((Path(__file__).parent / "research").glob("*.py"))

OPTIONAL_PACKAGES = {"blackjax_nuts": "blackjax", "numpyro_regression": "numpyro"}

# A test can change which multiplications XLA fuses with additions. All the other programs print exactly the same.
DIFFER_IN_THE_LAST_BITS = {"conjugate_gradients", "graph_attention", "molecular_dynamics"}


class ResearchTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        command = [sys.executable, Path(__file__).with_name("fork_server.py")]
        server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        cls.server = cls.enterClassContext(server)

    def python(self, *args):
        outputs = self.create_tempfile(), self.create_tempfile()
        print(json.dumps([args, *outputs], default=os.fspath), file=self.server.stdin, flush=True)
        status = int(self.server.stdout.readline())
        return subprocess.CompletedProcess(args, status, *(output.read_text() for output in outputs))

    @parameterized.named_parameters((path.stem, path) for path in PROGRAMS)
    def test_program(self, path):
        if (package := OPTIONAL_PACKAGES.get(path.stem)) and not importlib.util.find_spec(package):
            self.skipTest(f"{package} is not installed.")
        plain, checked = self.python(path), self.python("-m", "jaxact", path)
        self.assertEqual(plain.returncode, 0, plain.stderr)
        self.assertNotEmpty(plain.stdout)
        self.assertNotIn("nan", plain.stdout)
        self.assertEqual(checked.returncode, 0, checked.stderr)
        if path.stem in DIFFER_IN_THE_LAST_BITS:
            estimates = (np.array(run.stdout.split(), float) for run in (checked, plain))
            np.testing.assert_allclose(*estimates, rtol=1e-6, atol=1e-5)
        else:
            self.assertEqual(checked.stdout, plain.stdout)

        report = Path(self.create_tempfile().full_path)
        faulty = self.python("-m", "jaxact", "--json", report, path, "--fault")
        self.assertEqual(faulty.returncode, 1, faulty.stderr)
        origin = json.loads(report.read_text())
        self.assertIsNotNone(origin["error"], faulty.stderr)
        self.assertTrue(path.samefile(origin["location"]["file"]), faulty.stderr)
        self.assertEqual((origin["location"]["line"], origin["kind"]), marked_fault(path), faulty.stderr)


if __name__ == "__main__":
    absltest.main()
