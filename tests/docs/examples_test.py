"""Runs the examples in the manual and in the public docstrings."""

import doctest
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

jax.config.update("jax_num_cpu_devices", 8)

ROOT = Path(__file__).parents[2]
PAGES = [path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))) if ">>>" in path.read_text()]


class ExamplesTest(parameterized.TestCase):
    def assertPass(self, tests):
        runner, output = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE), []
        for test in tests:
            runner.run(test, out=output.append)
        self.assertGreater(runner.tries, 0)
        self.assertEqual(runner.failures, 0, "".join(output))

    @parameterized.named_parameters((path.stem, path) for path in PAGES)
    def test_page(self, path):
        self.assertPass([doctest.DocTestParser().get_doctest(path.read_text(), {}, path.name, str(path), 0)])

    @parameterized.parameters("dtypes", "errors", "numerics", "shapes", "sharding")
    def test_docstrings(self, part):
        module = importlib.import_module(f"jaxact.{part}")
        texts = {name: getattr(module, name).__doc__ or "" for name in module.__all__}
        parse, names = doctest.DocTestParser().get_doctest, {"jax": jax, "jnp": jnp, "np": np, **vars(module)}
        self.assertPass(parse(text, names, name, None, 0) for name, text in texts.items())

    @parameterized.parameters("dtypes", "errors", "numerics", "shapes", "sharding")
    def test_docstrings_give_each_argument_and_the_result(self, part):
        module = importlib.import_module(f"jaxact.{part}")
        for name in module.__all__:
            if inspect.isfunction(function := inspect.unwrap(getattr(module, name))):
                text, signature = function.__doc__, inspect.signature(function)
                documented = re.findall(r"^ +\**(\w+): ", text.partition("Args:")[2], re.MULTILINE)
                self.assertContainsSubset(signature.parameters, documented, name)
                self.assertEqual("Returns:" in text, signature.return_annotation not in (None, "None"), name)

    def test_the_report_in_the_readme_is_real(self):
        command = [sys.executable, "-m", "jaxact", "examples/cooling.py"]
        report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr
        self.assertIn(report, (ROOT / "README.md").read_text())
        self.assertStartsWith(report, "NaNError")

    def test_links_lead_somewhere(self):
        for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
            for name, anchor in re.findall(r"\]\(((?:docs/)?[a-z_]+\.md)?(?:#([\w-]+))?\)", page.read_text()):
                headings = re.findall(r"^#+ (.*)", (page.parent / (name or page.name)).read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                self.assertIn(anchor, ["", *anchors], f"{page.name} links to {name}#{anchor}")

    def test_importing_jaxact_imports_nothing_else(self):
        program = "import sys, jaxact; sys.exit(any(m.startswith(('jax.', 'jaxact.', 'numpy')) for m in sys.modules))"
        self.assertEqual(subprocess.run([sys.executable, "-c", program]).returncode, 0)


if __name__ == "__main__":
    absltest.main()
