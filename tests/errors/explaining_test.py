"""Reports on long programs and long loops, on calls with callbacks, and when a replay fails."""

import contextlib
import io
import itertools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.experimental import io_callback
from jax.sharding import PartitionSpec as P

from jaxact._src.errors.diagnose import replays, search
from jaxact._src.errors.passes import clock
from jaxact._src.errors.report import progress
from tests import devices
from tests.errors.support import error_of, marked_fault

jax.config.update("jax_num_cpu_devices", 2)

X = jnp.linspace(1, 2, 4)


def detour(x, rounds=50):
    for _ in range(rounds):
        x = jnp.sqrt(x * x + 1e-3) * 0.999
    return x


def early_fault_that_surfaces_last(x):
    early = jnp.log(x - 1.5)  # FAULT: nan
    late = jnp.sqrt(-detour(x))
    return late, detour(early)


def after_a_harmless_nan(x):
    harmless = jnp.log(x - 1.5)
    x = detour(jnp.where(x > 1.5, detour(harmless), 1))
    return detour(jnp.arccos(x + 1))  # FAULT: nan


def swallowed_far_away(x):
    root = jnp.sqrt(x - 1.5)  # FAULT: nan
    return detour(detour(root).argmax() * x)


def infinity_from_far_away(x):
    huge = detour(jnp.exp(50 * x), 120)
    return detour(huge - huge.max())  # FAULT: nan


def in_a_long_loop_body(x):
    def step(x, i):
        x = jnp.where(i == 1, x, jnp.sqrt(x - 9 * (i == 1)))
        return detour(jnp.log(detour(x) + 3 - 2 * i)), None  # FAULT: nan

    return lax.scan(step, x, jnp.arange(5))[0]


def in_the_backward_pass(x):
    def loss(x):
        distance = jnp.sqrt(jnp.sum((detour(x, 20) * jnp.zeros(4)) ** 2))  # FAULT: nan
        return detour(x + distance, 20).sum()

    return jax.value_and_grad(loss)(x)


def bad_index_before_a_nan(x):
    picked = x[jnp.arange(4) + x[0].astype(int)]  # FAULT: oob
    return jnp.sqrt(-detour(x)), detour(picked)


class LongProgramsTest(parameterized.TestCase):
    @parameterized.parameters(
        early_fault_that_surfaces_last,
        after_a_harmless_nan,
        swallowed_far_away,
        infinity_from_far_away,
        in_a_long_loop_body,
        in_the_backward_pass,
        bad_index_before_a_nan,
    )
    def test_windows_change_no_word(self, function):
        def report():
            error = error_of(jax.jit(lambda x: function(x)), X)
            self.assertEqual((error.origin.line, error.origin.kind), marked_fault(function), error)
            return [line for line in str(error).splitlines() if "caller:" not in line], error.origin.call

        lines, call = report()
        with mock.patch.multiple(search, LONG_PROGRAM=10**9, SMALLEST_WINDOW=10**9, _prefix=lambda record: None):
            self.assertEqual(report()[0], [line.replace(f"call {call}", f"call {call + 1}") for line in lines])

    def test_a_fault_after_the_clock_has_stopped(self):
        def function(x):
            def step(i, x):
                x = 2 * x - x
                return x + jnp.sqrt(57.5 - i)  # FAULT: nan

            return lax.fori_loop(0, 100, step, x)

        with mock.patch.object(clock, "iterations_told_apart", return_value=20):
            origin = error_of(jax.jit(function), X).origin
        self.assertEqual(((origin.line, origin.kind), origin.iterations[0].index), (marked_fault(function), 58))

    def test_eager_code_names_the_element_that_mattered(self):
        def function(x):
            roots = lax.fori_loop(0, 4, lambda i, y: y.at[i].set(jnp.sqrt(-x[i])), x)
            return jnp.where(jnp.arange(4) == 2, roots * 2, 0)

        origin = error_of(lambda: np.asarray(function(X))).origin
        self.assertEqual((origin.iterations[0].index, origin.operands), (2, (-float(str(X[2])),)))


class CallbacksTest(parameterized.TestCase):
    def countdown(self):
        numbers = itertools.count(2, -1)
        return lambda *_: np.float32(next(numbers))

    @parameterized.parameters(jax.pure_callback, io_callback)
    def test_results_in_a_loop_are_recalled(self, callback):
        host = mock.Mock(side_effect=self.countdown())
        step = lambda state: (state[0] + 1, state[1] + jnp.sqrt(callback(host, X[0], state[0])))  # noqa: E731
        origin = error_of(jax.jit(lambda x: lax.while_loop(lambda s: s[0] < 5, step, (0, x))), X).origin
        self.assertEqual((origin.operands, origin.iterations[0].index, host.call_count), ((-1.0,), 3, 5))

    def test_each_device_recalls_its_own(self):
        local = lambda x: jnp.sqrt(io_callback(lambda x: 1.5 - x, x, x))  # noqa: E731
        mesh = devices.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,))
        function = jax.shard_map(local, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False)
        origin = error_of(jax.jit(function), jnp.array([0.0, 1.0, 1.0, 2.0])).origin
        self.assertEqual((origin.operands, origin.device), ((-0.5,), str(jax.devices()[1])))


def swallow(x):
    root = jnp.sqrt(x - 1.5)
    return root.argmax()  # FAULT: nan


class FallbackTest(parameterized.TestCase):
    @parameterized.parameters("taint", "capture")
    def test_a_replay_that_runs_out_of_memory(self, replay):
        with mock.patch.object(replays, replay, side_effect=jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: 9 GB")):
            origin = error_of(jax.jit(swallow), X).origin
        line = marked_fault(swallow)[0] - (replay == "capture")
        self.assertEqual((origin.kind, origin.line, origin.certainty), ("nan", line, "unreplayed"))

    @parameterized.parameters(
        (swallow, "nan"), (lambda x: X[(9 / x).astype(int)], "oob"), (lambda x: 1 / (x - 1), "divide")
    )
    def test_a_replay_that_does_not_repeat_the_fault(self, function, kind):
        stock = replays.jax_internals.run_jaxpr
        on_other_values = lambda x, *rest, **params: stock(x + 5, *rest, **params)  # noqa: E731
        with mock.patch.object(replays.jax_internals, "run_jaxpr", on_other_values):
            origin = error_of(jax.jit(function), X).origin
        self.assertEqual((origin.kind, origin.certainty), (kind, "unreproduced"))

    @parameterized.parameters((0, True), (600, False))
    def test_a_slow_explanation_is_announced(self, patience, speaks):
        with contextlib.redirect_stderr(io.StringIO()) as said, mock.patch.object(progress, "_QUIET_SECONDS", patience):
            call = error_of(jax.jit(lambda x: swallow(x)), X).origin.call
        self.assertEqual(f"found a NaN in call {call} of <lambda>" in said.getvalue(), speaks)
        self.assertEqual("reading the values" in said.getvalue(), speaks)


if __name__ == "__main__":
    absltest.main()
