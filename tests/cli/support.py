"""Runs Python in real processes, in a folder of the test's own."""

import os
import re
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from absl.testing import parameterized

os.environ.pop("PYTHONSAFEPATH", None)  # Bazel sets it, and users do not.
JAX = "import jax, jax.numpy as jnp\n"


class Case(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return name

    def python(self, *args, **variables):
        options = {"cwd": self.folder, "env": os.environ | variables, "timeout": 200}
        run = subprocess.run([sys.executable, *args], capture_output=True, text=True, **options)
        return run.returncode, run.stdout, run.stderr

    def jaxact(self, *args):
        status, stdout, stderr = self.python("-m", "jaxact", *args)
        return status, stdout, re.sub(r"(?m)^jaxact: (found|\d+ s:) .*\n", "", stderr)  # Progress, on a slow machine.
