"""`python -m jaxact`, and `pytest --jaxact`, in real processes."""

import json
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

from absl.testing import absltest, parameterized

from tests.cli.support import JAX, Case

EXAMPLE = Path(__file__).parents[2] / "examples" / "cooling.py"


class AsPythonWouldTest(Case):
    WHO_AM_I = """
        import atexit, pickle, sys
        class Own: pass
        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own()))) is Own))
        print(__name__, __file__, __package__, sys.argv, sys.path[0], "jax" in sys.modules)
        sys.exit(3)
    """

    @parameterized.parameters(
        (["a b/é.py", "--strict", "--", "-m", "x"],),
        (["-m", "package.tool", "-h", "--", "x"],),
        (["package", "x"],),
        (["-m", "absent"],),
    )
    def test_same_environment_output_and_status(self, args):
        for name in ("a b/é.py", "package/tool.py", "package/__main__.py"):
            self.write(name, self.WHO_AM_I)
        self.assertEqual(self.jaxact(*args), self.python(*args))

    @parameterized.named_parameters(
        ("crlf_and_bom", "\ufeffif 1:\r\n    print('é')\r\n".encode()),
        ("declared_encoding", "# coding: latin-1\nprint(ascii('é'))\n".encode("latin-1")),
        ("syntax_error", b"x = (1,\nprint(x\n"),
        ("own_exception", b"def f():\n    raise KeyError('mine')\nf()\n"),
        ("exit_message", b"raise SystemExit('no')\n"),
    )
    def test_same_result_for(self, source):
        self.write("script.py", source)
        self.assertEqual(self.jaxact("script.py"), self.python("script.py"))

    def test_the_program_configures_jax_before_importing_it(self):
        self.write("script.py", "import os; os.environ['JAX_ENABLE_X64'] = '1'\n" + JAX + "print(jnp.ones(1).dtype)")
        self.assertEqual(self.jaxact("script.py"), (0, "float64\n", ""))

    @parameterized.parameters(
        (["absent.py"], "can't open 'absent.py'"),
        (["--nan", "stop", "x.py"], "invalid choice: 'stop'"),
        ([], "name a script"),
    )
    def test_bad_input(self, args, message):
        status, _, stderr = self.jaxact(*args)
        self.assertEqual(status, 2)
        self.assertIn(message, stderr)
        self.assertNotIn("Traceback", stderr)

    def test_an_unsupported_jax(self):
        self.write("jax/__init__.py", "__version__ = '0.4.0'")
        status, _, stderr = self.jaxact(self.write("script.py", "import jax"))
        self.assertEqual(status, 2)
        self.assertRegex(stderr, r"^jaxact: jaxact does not support jax 0\.4\.0")


class FaultTest(Case):
    def test_the_example(self):
        status, stdout, stderr = self.jaxact("--json", "report.json", str(EXAMPLE))
        self.assertEqual((status, stdout), (1, ""))
        self.assertStartsWith(stderr, "NaNError: sqrt(-0.1) made a NaN\n")
        self.assertIn("call 1 of simulate > scan, iteration 37 of 100 > forward pass, element [3]", stderr)
        report = json.loads((self.folder / "report.json").read_text())
        self.assertEqual((report["error"], report["line"], report["element"]), ("NaNError", 11, [3]))
        self.assertEqual(report["report"] + "\n", stderr)

    @parameterized.named_parameters(
        ("last_call", "jax.jit(jnp.linalg.cholesky)(-jnp.eye(500))", ""),
        ("before_exit", "jax.jit(lambda x: jnp.log(x @ x))(-jnp.eye(500) + 0.001); raise SystemExit(0)", ""),
        ("in_a_try_block", "try: print(jnp.log(-1.0))\nexcept Exception: pass\nfinally: print('closed')", "closed\n"),
        (
            "waited_for_before_an_abrupt_exit",
            "jax.jit(lambda x: jnp.log(x @ x))(-jnp.eye(500) + 0.001).block_until_ready(); import os; os._exit(0)",
            "",
        ),
        ("read_by_numpy", "import numpy as np; print(np.asarray(jnp.log(-jnp.ones(2))))", ""),
        (
            "in_a_thread",
            "import threading as t; t.Thread(target=lambda: print(jnp.log(-1.0))).start(); t.Event().wait()",
            "",
        ),
    )
    def test_a_fault(self, source, printed):
        status, stdout, stderr = self.jaxact(self.write("script.py", JAX + source))
        self.assertEqual((status, stdout), (1, printed))
        self.assertRegex(stderr, r"^NaNError: .*\n  script.py:2 in")
        self.assertEqual(stderr.count("Error"), 1, stderr)

    def test_options(self):
        self.write("script.py", JAX + "x = jnp.arange(2.0)\nprint(x[5], jnp.where(x > 0, 1 / x, 0))")
        self.assertEqual(self.jaxact("--oob", "ignore", "script.py")[:2], (0, "1.0 [0. 1.]\n"))
        self.assertStartsWith(self.jaxact("--oob=ignore", "--strict", "script.py")[2], "DivideError")

    def test_a_program_may_catch_the_errors_of_its_own_scopes(self):
        source = "import jaxact\ntry: jaxact.checked(jnp.log)(-1.0)\nexcept jaxact.NaNError: print('caught')"
        self.assertEqual(self.jaxact(self.write("script.py", JAX + source)), (0, "caught\n", ""))

    def test_accurate(self):
        self.write("script.py", JAX + "print(jax.grad(jax.nn.sigmoid)(20.0) > 0)")
        self.assertEqual(self.jaxact("--accurate", "script.py"), (0, "True\n", ""))

    def test_precision(self):
        source = """
            @jax.jit(donate_argnums=0)
            def step(state):
                jax.debug.callback(lambda: calls.append(1))
                clock = state["clock"] + 0.25
                return {"weights": state["weights"] * 1.001, "clock": clock}, clock - state["clock"]
            calls, state = [], {"weights": jnp.full(9, 1e9), "clock": jnp.float32(2**22 - 20)}
            for _ in range(120):
                state, _ = step(state)
                jax.jit(jnp.tanh)(state["weights"])
            jax.effects_barrier()
            print(state, len(calls))
        """
        self.write("script.py", JAX + textwrap.dedent(source))
        status, stdout, stderr = self.jaxact("--precision", "script.py")
        self.assertEqual((status, stdout), self.python("script.py")[:2])
        self.assertStartsWith(stderr, "jaxact: 1 function lost over half of the digits, in 3 calls")
        self.assertRegex(stderr, r"call 100 of step, for result\[1\]: .*\nshare.*\n100% +script.py:6 ")

    def test_pytest(self):
        tests = """
            import pytest
            def test_healthy(): assert jnp.sqrt(4.0) == 2
            def test_faulty(): jnp.arange(3)[3]
            @pytest.mark.jaxact_ignore("oob")
            def test_exempt(): assert jnp.arange(3)[3] == 2
        """
        self.write("test_all.py", JAX + textwrap.dedent(tests))
        options = "-m pytest -q --disable-plugin-autoload -p jaxact._src.cli.pytest_plugin --jaxact -c /dev/null"
        status, stdout, _ = self.python(*options.split(), "--rootdir=.", "test_all.py")
        self.assertEqual(status, 1)
        self.assertRegex(stdout, r"(?s)test_faulty.*BoundsError: index 3.*1 failed, 2 passed")


class TwoProcessesTest(Case):
    PROGRAM = """
        import sys, jax, jax.numpy as jnp, numpy as np
        from jax.sharding import NamedSharding, PartitionSpec
        port, rank, fault = sys.argv[1], int(sys.argv[2]), sys.argv[3]
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
        sharding = NamedSharding(jax.make_mesh((2,), ("x",)), PartitionSpec("x"))
        step = jax.jit(lambda x: jnp.sqrt(x).sum())
        for i in range(5):
            local = np.full(2, 2.0 - i * rank if fault == "shared" else 1.0, np.float32)
            if fault == "local":
                float(jnp.log(2.5 - i * rank))
            step(jax.make_array_from_process_local_data(sharding, local)).block_until_ready()
        print("finished")
    """

    @parameterized.parameters(
        ("shared", "script.py:8", r"process 1, device \S+"), ("local", "script.py:12", "process 1")
    )
    def test_both_stop_and_the_report_names_the_process(self, fault, line, place):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        command = [sys.executable, "-m", "jaxact", self.write("script.py", self.PROGRAM), port]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": self.folder}
        processes = [subprocess.Popen([*command, rank, fault], **pipes) for rank in "01"]
        for process in processes:
            self.addCleanup(process.kill)
        for process in processes:
            stdout, stderr = process.communicate(timeout=200)
            self.assertEqual(process.returncode, 1, stderr)
            self.assertNotIn("finished", stdout)
            self.assertRegex(stderr, rf"(?s)NaNError.*{line}.*on: +{place}")


if __name__ == "__main__":
    absltest.main()
