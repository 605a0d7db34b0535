"""Where a process's settings come from, and how the processes that it starts are followed."""

import json
import re
import shutil
import textwrap
from pathlib import Path

from absl.testing import absltest, parameterized

import jaxact
from jaxact._src.process.options import Options
from tests.cli.support import JAX, Case

LAUNCHER = """
    import concurrent.futures, multiprocessing, subprocess, sys

    def work(x):
        import jax, jax.numpy as jnp
        result = jax.jit(lambda x: jnp.log(x))(x)
        return result.size

    if __name__ == "__main__":
        {}
"""


class SettingsTest(Case):
    def test_the_nearest_table_counts_and_its_paths_are_its_own(self):
        self.write(
            "pyproject.toml", "\ufeff[tool.jaxact]\r\nnan = 'warn'\r\nlog = 'a.jsonl'\r\nallow = 'oob:a.py'".encode()
        )
        self.write("inner/pyproject.toml", "[tool.ruff]")
        options = Options.of_the_project(self.folder / "inner/train.py").updated({"allow": ["nan:b.py"], "oob": None})
        self.assertEqual(options, Options("warn", allow=("oob:a.py", "nan:b.py"), log=str(self.folder / "a.jsonl")))

    @parameterized.parameters(
        ("alow = []", "no setting 'alow'. Did you mean 'allow'"),
        ("nan = true", "nan must be 'raise' or 'warn' or 'ignore', not True"),
        ("strict = 'no'", "strict must be true or false"),
        ("allow = ['nans:a.py']", "rule 'nans:a.py'"),
        ("log = 3", "log must be a path"),
        ("nan = warn", r"line 2"),
    )
    def test_a_bad_table(self, line, message):
        self.write("pyproject.toml", f"[tool.jaxact]\n{line}")
        status, stdout, stderr = self.jaxact(self.write("script.py", "print(1)"))
        self.assertEqual((status, stdout), (2, ""))
        self.assertRegex(stderr, f"^jaxact: .*pyproject.toml: .*{message}")

    def test_flags_win_and_the_summary_counts(self):
        self.write("pyproject.toml", "[tool.jaxact]\nnan = 'ignore'\noob = 'ignore'\nallow = ['divide:absent.py']")
        self.write("script.py", JAX + "f = jax.jit(lambda x: jnp.log(x[5]))\nfor _ in range(9): f(-jnp.ones(2))")
        status, _, stderr = self.jaxact("--nan", "warn", "script.py")
        self.assertEqual((status, stderr.count("JaxValueWarning")), (0, 1))
        summary = (
            "1 warning",
            "a NaN at script.py:2, in 9 calls",
            "the allow rule 'divide:absent.py' never matched a fault",
        )
        self.assertEndsWith(stderr, "".join(f"jaxact: {line}\n" for line in summary))

    def test_pytest_reads_the_table(self):
        self.write("pyproject.toml", "[tool.jaxact]\nnan = 'warn'\nallow = ['oob:*:test_allowed']\nlog = 'log'")
        tests = "def test_nan(): jnp.log(-1.0)\ndef test_allowed(): jnp.arange(3)[3]\ndef test_oob(): jnp.arange(3)[3]"
        options = "-m pytest -q --disable-plugin-autoload -p jaxact._src.cli.pytest_plugin --jaxact"
        _, stdout, _ = self.python(*options.split(), self.write("test_all.py", JAX + tests))
        self.assertRegex(stdout, r"(?s)a NaN at test_all.py:2, in 1 call.*test_oob.*1 failed, 2 passed")
        self.assertLen((self.folder / "log").read_text().splitlines(), 2)

    def test_json_needs_no_jax_and_a_bad_path_is_refused_at_the_start(self):
        self.write("script.py", "print('ran')")
        self.assertEqual(self.jaxact("--json", "out.json", "script.py"), (0, "ran\n", ""))
        self.assertEqual(json.loads((self.folder / "out.json").read_text()), {"error": None})
        for option, path in (("--json", "."), ("--json", "no/x"), ("--log", "no/x"), ("--dump", "script.py/x")):
            status, stdout, stderr = self.jaxact(option, path, "script.py")
            self.assertEqual((status, stdout), (2, ""))
            self.assertStartsWith(stderr, "jaxact: cannot write")

    def test_the_environment_variable(self):
        (self.folder / "packages").mkdir()
        shutil.copy(Path(jaxact.__file__).parents[1] / "jaxact.pth", self.folder / "packages")
        self.write("hook/sitecustomize.py", "import site; site.addsitedir('packages')")  # As an installation does.
        self.write("script.py", "import sys; print('jaxact' in sys.modules)\n" + JAX + "print(jnp.log(-1.0))")
        path = f"hook:{Path(jaxact.__file__).parents[1]}"
        self.assertEqual(self.python("script.py", PYTHONPATH=path, JAXACT="0"), (0, "False\nnan\n", ""))
        status, stdout, stderr = self.python("script.py", PYTHONPATH=path, JAXACT="1")
        self.assertEqual((status, stdout), (1, "True\n"))
        self.assertIn("NaNError: log(-1) made a NaN\n  script.py:3", stderr)

    def test_an_uncollected_error_lets_the_handlers_of_c_run(self):
        source = """
            import ctypes, jaxact
            libc = ctypes.CDLL(None)
            libc.fopen.restype = libc.strdup.restype = ctypes.c_void_p
            libc.fputs(b"kept", ctypes.c_void_p(libc.fopen(b"buffered", b"w")))
            libc["__cxa_atexit"](libc.puts, ctypes.c_void_p(libc.strdup(b"handler")), None)
            jaxact.set_error_if(True, "wrong")
        """
        self.assertEqual(self.python(self.write("script.py", source))[:2], (1, "handler\n"))
        self.assertEqual((self.folder / "buffered").read_text(), "kept")


class ChildrenTest(Case):
    @parameterized.named_parameters(
        (
            "spawn",
            "with multiprocessing.get_context('spawn').Pool(2) as pool: pool.map(work, [1.0, -1.0, -2.0, -3.0], 1)",
        ),
        ("forkserver", "with multiprocessing.get_context('forkserver').Pool(1) as pool: pool.map(work, [-1.0])"),
        (
            "fork",
            "(child := multiprocessing.get_context('fork').Process(target=work, args=[-1.0])).start(); child.join()",
        ),
        (
            "executor",
            "concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context('spawn')).submit(work, -1.0)",
        ),
        ("subprocess", "subprocess.run([sys.executable, '-c', 'import script; script.work(-1.0)'])"),
    )
    def test_a_fault_in_a_child(self, line):
        self.write("script.py", LAUNCHER.format(line))
        status, _, stderr = self.jaxact("--json", "out.json", "--log", "log", "script.py")
        self.assertEqual((status, re.findall(r"\w*Error|Traceback", stderr)), (1, ["NaNError"]), stderr)
        self.assertEqual(json.loads((self.folder / "out.json").read_text())["line"], 6)
        self.assertEqual(json.loads((self.folder / "log").read_text())["line"], 6)

    def test_children_have_the_settings_and_warn_once(self):
        line = "for _ in 'ab': subprocess.run([sys.executable, '-c', CHILD], check=True)"
        child = "CHILD = 'import script, jax; script.work(-1.0); jax.numpy.arange(2)[2]'\n"
        self.write("script.py", child + textwrap.dedent(LAUNCHER.format(line)))
        status, _, stderr = self.jaxact("--nan=warn", "--allow=oob:<string>", "--log=log", "script.py")
        self.assertEqual((status, stderr.count("JaxValueWarning"), "never matched" in stderr), (0, 1, False), stderr)
        self.assertLen({json.loads(line)["pid"] for line in (self.folder / "log").read_text().splitlines()}, 2)

    def test_a_child_keeps_its_path_and_its_own_sitecustomize(self):
        self.write("hook/sitecustomize.py", "print('customized')")
        child = "import sys, sitecustomize; print(sitecustomize.__file__, sys.path)"
        self.write("script.py", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])")
        path = f"hook:{Path(jaxact.__file__).parents[1]}"
        self.assertEqual(
            self.python("-m", "jaxact", "script.py", PYTHONPATH=path), self.python("script.py", PYTHONPATH=path)
        )


if __name__ == "__main__":
    absltest.main()
