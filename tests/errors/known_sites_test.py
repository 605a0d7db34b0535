"""A fault that is set to warn, or that a rule allows, lets the program go on and hides no other."""

import contextlib
import gc
import inspect
import io
import json
import re
import warnings
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jaxact
from jaxact._src.errors.diagnose import search
from jaxact._src.errors.report.allow_rules import AllowRule
from tests.devices import make_mesh

jax.config.update("jax_num_cpu_devices", 2)

FILE = Path(__file__).name
GOOD, BAD = np.array([1.0, 2.0], np.float32), np.array([-1.0, 2.0], np.float32)
FORMS = [("jitted", jax.jit), ("eager", lambda function: function)]


def line_of(function, mark):
    lines, first = inspect.getsourcelines(function)
    return next(first + offset for offset, line in enumerate(lines) if line.rstrip().endswith(f"# {mark}"))


class Run(contextlib.ExitStack):
    """Afterwards it has the `lines` that were warned of, the `counts` by line, and all that was `printed`."""

    def __init__(self, **options):
        super().__init__()
        self._options = options

    def __enter__(self):
        self._stderr = self.enter_context(contextlib.redirect_stderr(io.StringIO()))
        self._caught = self.enter_context(warnings.catch_warnings(record=True))
        self.replays = self.enter_context(mock.patch.object(search, "search", wraps=search.search))
        warnings.simplefilter("always")
        jaxact.enable(**self._options)
        self.callback(jaxact.disable)
        return self

    @property
    def warnings(self):
        return [found.message for found in self._caught if found.category is jaxact.JaxValueWarning]

    @property
    def lines(self):
        return [warning.origin.line for warning in self.warnings]

    @property
    def printed(self):
        return self._stderr.getvalue()

    @property
    def counts(self):
        return {int(line): int(count) for line, count in re.findall(r":(\d+), in (\d+) call", self.printed)}


def added(x, y):
    a = jnp.log(x)  # first
    b = jnp.sqrt(y)  # second
    return (a + b).sum()


def chained(x, y):
    a = jnp.log(x)  # first
    return jnp.sqrt(a + jnp.flip(y))  # second


def from_an_infinity(x, y):
    a = jnp.log(x)  # first
    b = jnp.log(0 * a + jnp.flip(y) + 1)
    return 0 * b  # second


def swallowed_together(x, y):
    b = jnp.sqrt(y)  # second
    return jnp.argmax(jnp.log(x) + b)  # first


def indexed(x, y):
    a = jnp.log(x)  # first
    return a + jnp.asarray(GOOD)[(y < 0) * 5]  # second


def after_an_index(x, y):
    a = jnp.asarray(GOOD)[(x < 0) * 5]  # first
    return jnp.sqrt(a * y)  # second


def after_a_filled_read(x, y):
    a = jnp.take(GOOD, (x < 0) * 5)  # first
    return a.sum() + jnp.sqrt(y).sum()  # second


def after_a_division(x, y):
    a = jnp.tanh(1 / (x + 1))  # first
    return a + (y < 0) // (y > 0).astype(int)  # second


def in_a_loop(x, y):
    def step(total, pair):
        total += jnp.log(pair[0])  # first
        return total + jnp.sqrt(pair[1]), None  # second

    return lax.scan(step, 0.0, (x, y))[0]


def in_a_gradient(x, y):
    def loss(x):
        return jnp.sqrt(jnp.maximum(x, 0) * 1.0).sum()  # first

    return jax.grad(loss)(x + 1) + jnp.log(y)  # second


def after_an_overflow(x, y):
    a = jnp.exp(-100 * jnp.minimum(x, 0))  # first
    return a, (y < 0) * jnp.int32(2**30) * 4  # second


PAIRS = [
    added,
    chained,
    from_an_infinity,
    swallowed_together,
    indexed,
    after_an_index,
    after_a_filled_read,
    after_a_division,
    in_a_loop,
    in_a_gradient,
    after_an_overflow,
]
EACH_PAIR = [(f"{pair.__name__}_{name}", pair, form) for pair in PAIRS for name, form in FORMS]
EACH_PAIR_ONCE = EACH_PAIR[::4] + EACH_PAIR[3::4]  # Jitted and eager by turns.


def call(function, *args):
    return jax.tree.map(np.asarray, function(*map(jnp.asarray, args)))


class WarnTest(parameterized.TestCase):
    @parameterized.named_parameters(EACH_PAIR_ONCE)
    def test_two_faults_in_one_call(self, pair, form):
        expected = call(form(pair), BAD, BAD)
        with Run(all="warn") as run:
            got = call(form(pair), BAD, BAD)
        np.testing.assert_equal(got, expected)
        self.assertCountEqual(run.lines, [line_of(pair, "first"), line_of(pair, "second")])

    @parameterized.named_parameters(EACH_PAIR)
    def test_a_fault_after_many_of_another(self, pair, form):
        first, second, function = line_of(pair, "first"), line_of(pair, "second"), form(pair)
        with Run(all="warn") as run:
            for x in [BAD] * 6 + [GOOD]:
                call(function, x, GOOD)
            self.assertEqual(run.lines, [first])
            replays = run.replays.call_count
            call(function, BAD, GOOD)
            if form is jax.jit:
                self.assertEqual(run.replays.call_count, replays)
            call(function, BAD, BAD)
        self.assertEqual(run.lines, [first, second])
        self.assertEqual(run.counts, {first: 8, second: 1})

    def test_a_category_that_raises_is_not_hidden(self):
        function = jax.jit(indexed)
        with Run(nan="warn"):
            for _ in range(5):
                call(function, BAD, GOOD)
            with self.assertRaises(jaxact.BoundsError):
                call(function, BAD, BAD)

    def test_a_known_site_is_raised_where_that_is_asked_for(self):
        function = jax.jit(added)
        with Run(nan="warn"):
            for _ in range(5):
                call(function, BAD, GOOD)
            with self.assertRaises(jaxact.NaNError):
                jaxact.checked(function)(BAD, GOOD)

    @parameterized.product(donate=[(), 0], size=[4, 1 << 17], devices=[1, 2])
    def test_a_state_that_stays_nan(self, donate, size, devices):
        def step(state, x, token):
            gradient = jnp.log(x).sum()  # first
            w = state["w"] - 0.1 * gradient
            return {"w": w, "mean": 0.9 * state["mean"] + w}, w[token]  # second

        def train():
            mesh = make_mesh((devices,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
            state = jax.device_put(
                {"w": np.ones(size, "f"), "mean": np.ones(size, "f")}, jax.NamedSharding(mesh, jax.P("i"))
            )
            jitted, losses = jax.jit(step, donate_argnums=donate), []
            for i in range(60):
                state, loss = jitted(state, BAD if i in (5, 40) else GOOD, size if i == 50 else 0)
                # With few cores, XLA's collectives can deadlock if many calls are under way, checked or not.
                losses.append(jax.block_until_ready(loss) if devices > 1 else loss)
            return jax.tree.map(np.array, (state, losses))

        expected = train()
        with Run(all="warn") as run:
            np.testing.assert_equal(train(), expected)
        self.assertEqual(run.counts, {line_of(step, "first"): 2, line_of(step, "second"): 1})
        self.assertLess(run.replays.call_count, 12)

    @parameterized.named_parameters(
        ("domain", lambda h, k: jnp.sqrt(h + 1e4 * k)),
        ("pole", lambda h, k: jnp.log(h * (1 + k)) @ jnp.zeros((64, 64))),
        ("exponential", lambda h, k: jnp.exp(h - 100 * k) * 0),
        ("literal", lambda h, k: jnp.where(k < 0, jnp.inf, h) @ jnp.zeros((64, 64))),
        ("entering", lambda h, k: h + jnp.sqrt(k)),
        ("in_a_loop", lambda h, k: lax.fori_loop(0, 2, lambda _, c: c + h, jnp.sqrt(jnp.full_like(h, k)))),
        ("in_a_branch", lambda h, k: lax.cond(k < 0, lambda: jnp.sqrt(jnp.full_like(h, k)), lambda: h)),
    )
    def test_a_new_nan_among_known_ones_in_a_large_array(self, layer):
        function = jax.jit(lambda x, k: layer(jnp.log(x) @ jnp.eye(64), k).sum())
        x = np.full((64, 64), 2, np.float32)
        x[3] = -1
        with Run(nan="warn") as run:
            for _ in range(5):
                call(function, x, 0.0)
            replays = run.replays.call_count
            call(function, x, 0.0)
            self.assertEqual((len(run.lines), run.replays.call_count), (1, replays))
            call(function, x, -1.0)
        self.assertEqual(run.lines[1:], [layer.__code__.co_firstlineno])

    def test_a_kept_loss_keeps_nothing_for_each_weight(self):
        @jax.jit
        def step(state, x):
            state = [weight + jnp.log(x) for weight in state]
            return state, sum(state).sum()

        state, losses, sizes = [jnp.ones(2)] * 50, [], []
        with Run(nan="warn"):
            for batch in [BAD, *[GOOD] * 299]:
                state, loss = step(state, batch)
                losses.append(loss.block_until_ready())
                if len(losses) % 100 == 0:
                    gc.collect()
                    sizes.append(len(gc.get_objects()))
        self.assertLess(sizes[2] - sizes[1], 100 * 20)

    def test_any_nan_is_found_in_a_call_without_known_ones(self):
        @jax.jit
        def function(x, k):
            logs = jnp.log(x)
            return (logs * k * k * 0).sum()

        with Run(nan="warn") as run:
            for _ in range(5):
                call(function, -np.ones(5000), 1.0)
            call(function, np.full(5000, 2.0), 1e30)
        self.assertEqual([warning.origin.operation for warning in run.warnings], ["log", "mul"])

    def test_a_known_nan_on_one_device_of_a_donating_shard_map(self):
        def step(w, x, y):
            total = lax.psum(jnp.log(x).sum(), "i")  # first
            return w + jnp.nan_to_num(total), total + lax.psum(jnp.sqrt(y).sum(), "i")  # second

        mesh = jax.make_mesh((2,), ("i",), devices=jax.devices("cpu"))
        with jax.set_mesh(mesh), Run(nan="warn") as run:
            function = jax.jit(jax.shard_map(step, out_specs=(jax.P("i"), jax.P())), donate_argnums=0)
            w, good, bad = jax.device_put((np.ones(1 << 17, "f"), GOOD, BAD), jax.P("i"))
            for y in [good] * 8 + [bad]:
                replays = run.replays.call_count
                w, _ = jax.block_until_ready(function(w, bad, y))
        self.assertEqual(run.counts, {line_of(step, "first"): 9, line_of(step, "second"): 1})
        self.assertLessEqual(replays, 4)

    def test_nans_in_a_batch_are_one_finding(self):
        @jax.jit
        def step(batch, y):
            a = batch["a"] * 2  # first
            b = batch["b"] + batch["a"]
            return a, b, y + 1  # second

        bad = np.array([np.nan, 1], np.float32)
        with Run(nan="warn") as run:
            for _ in range(6):
                call(lambda: step({"a": bad, "b": bad}, GOOD))
            call(lambda: step({"a": bad, "b": GOOD}, bad))
        self.assertEqual(run.counts, {line_of(step, "first"): 7, line_of(step, "second"): 1})

    def test_strict_warnings_find_what_is_discarded(self):
        function = jax.jit(lambda x: jnp.where(x > 0, jnp.log(x), 0))
        with Run(nan="warn", strict=True) as run:
            for _ in range(8):
                call(function, BAD)
        self.assertEqual([*run.counts.values()], [8])
        self.assertLessEqual(run.replays.call_count, 6)

    def test_a_scope_warns(self):
        warning = self.assertWarnsRegex(jaxact.JaxValueWarning, r"(?s)index 5.*effect:.*allow: +oob:")
        with warning, jaxact.error_checking_behavior(oob="warn"):
            self.assertEqual(jax.jit(lambda x, i: x[i])(GOOD, 5), 2)

    @parameterized.named_parameters(FORMS)
    def test_a_nan_from_a_known_quotient(self, form):
        def function(x):
            quotient = 1 / (x + 1)  # first
            return 0 * quotient

        with Run(all="warn") as run:
            call(form(function), BAD)
        self.assertEqual(run.lines, [line_of(function, "first")])
        with Run(divide="warn"):
            self.assertRaises(jaxact.NaNError, call, form(function), BAD)

    def test_a_check_of_a_category_warns_and_one_without_raises(self):
        @jax.jit
        def function(x):
            jaxact.set_error_if(x < 0, "negative", "nan")
            jaxact.set_error_if(x < -5, "far too negative")

        with Run(all="warn") as run:
            for _ in range(5):
                function(-1)
            function(-9)
            with self.assertRaisesRegex(jaxact.JaxValueError, "far too"):
                jaxact.raise_if_error()
        self.assertEqual([*run.counts.values()], [6])

    def test_the_log_and_the_callback_get_each_new_finding(self):
        log, errors = Path(self.create_tempdir(), "faults.jsonl"), []
        log.write_text('{"earlier": true}\n')
        function = jax.jit(added)
        with Run(nan="warn", log=log, on_fault=errors.append):
            for x, y in [(GOOD, GOOD), (BAD, GOOD), (BAD, GOOD)]:
                call(function, x, y)
            self.assertLen(log.read_text().splitlines(), 2)
            call(function, GOOD, BAD)
        _, *entries = map(json.loads, log.read_text().splitlines())
        lines = [line_of(added, "first"), line_of(added, "second")]
        self.assertEqual([(e["line"], e["process"], e["outcome"]) for e in entries], [(n, 0, "warning") for n in lines])
        self.assertEqual(entries[1]["call"] - entries[0]["call"], 2)
        self.assertRegex(entries[0]["time"], r"^\d{4}-\d\d-\d\dT")
        self.assertEqual([(type(error), error.origin.line) for error in errors], [(jaxact.NaNError, n) for n in lines])


class AllowTest(parameterized.TestCase):
    @parameterized.named_parameters(EACH_PAIR_ONCE)
    def test_the_rule_in_a_report_allows_that_fault_alone(self, pair, form):
        function = form(pair)
        with Run(all="raise"), self.assertRaises(jaxact.JaxValueError) as caught:
            call(function, BAD, GOOD)
        label, rule = str(caught.exception).splitlines()[-1].split()
        self.assertEqual(label, "allow:")
        with Run(all="raise", allow=[rule]) as run:
            for _ in range(5):
                call(function, BAD, GOOD)
            with self.assertRaises(jaxact.JaxValueError) as caught:
                call(function, BAD, BAD)
        self.assertEqual(caught.exception.origin.line, line_of(pair, "second"))
        self.assertEqual((run.lines, "never matched" in run.printed), ([], False))

    @parameterized.named_parameters(FORMS)
    def test_a_rule_for_a_caller_holds_for_that_caller_alone(self, form):
        function = form(added)

        def lenient():
            return call(function, BAD, GOOD)

        with Run(allow=[f"*:{FILE}:lenient", "nan:absent.py"]) as run:
            for _ in range(5):
                lenient()
            self.assertRaises(jaxact.NaNError, call, function, BAD, GOOD)
        self.assertEqual(re.findall("rule (.*) never matched", run.printed), ["'nan:absent.py'"])

    def test_a_rule_for_another_kind_does_nothing(self):
        with Run(allow=[f"oob:{FILE}"]):
            self.assertRaises(jaxact.NaNError, call, jax.jit(added), BAD, GOOD)

    def test_a_rule_ends_with_disable(self):
        function = jax.jit(added)
        with Run(allow=[f"nan:{FILE}"]):
            for _ in range(5):
                jaxact.checked(function)(BAD, GOOD)
        self.assertRaises(jaxact.NaNError, jaxact.checked(function), BAD, GOOD)

    @parameterized.parameters(
        ("nan:blackjax/*", True),
        ("NaN: blackjax/ ", True),
        ("*:mcmc/hmc.py:41", True),
        ("nan:/env/*.py:Kernel.step", True),
        ("nan:jax/*", False),
        ("nan:hmc.py:4", False),
        ("nan:mc.py", False),
        ("oob:hmc.py", False),
    )
    def test_matching(self, text, expected):
        place = mock.Mock(file="/env/site-packages/blackjax/mcmc/hmc.py", line=41, function="step")
        self.assertEqual(AllowRule.parse(text).matches(["nan"], [place]), expected)

    @parameterized.parameters(
        ({"allow": ["train.py:41"]}, "starts with 'train.py'"),
        ({"allow": ["nan"]}, "names no file"),
        ({"allow": ["nan:a.py:3-9"]}, "ends with '3-9'"),
        ({"allow": [3]}, "list of rules"),
        ({"nan": "stop"}, "nan must be"),
        ({"log": "/dev/null/log"}, "cannot write the log file"),
        ({"dump": "/dev/null/dumps"}, "cannot write dumps"),
    )
    def test_bad_settings_turn_nothing_on(self, options, message):
        self.assertRaisesRegex(ValueError, message, jaxact.enable, **options)
        self.assertTrue(np.isnan(jnp.log(-1.0)))


class RecoveryTest(parameterized.TestCase):
    @parameterized.product(size=[4, 1 << 18], wrap=[lambda f: f, lambda f: lambda *args, **kwargs: f(*args, **kwargs)])
    def test_a_loop_skips_a_bad_batch(self, size, wrap):
        step = jax.jit(lambda state, *, x: {"w": state["w"] + jnp.sqrt(x).sum()}, donate_argnums=0)
        step, state = jaxact.checked(wrap(step)), {"w": jnp.zeros(size)}
        for x in (GOOD**2, BAD, BAD, GOOD**2):
            try:
                state = step(state, x=x)
            except jaxact.NaNError as error:
                self.assertIs(error.keywords["x"], x)
                [state] = error.arguments
        np.testing.assert_array_equal(state["w"], np.full(size, 6))

    def test_a_function_that_updates_its_argument(self):
        update = jax.jit(lambda w, x: w + jnp.sqrt(x), donate_argnums=0)
        with self.assertRaises(jaxact.NaNError) as caught:
            jaxact.checked(lambda model, x: model.update(w=update(model["w"], x)))({"w": jnp.ones(2)}, BAD)
        np.testing.assert_array_equal(caught.exception.arguments[0]["w"], [1, 1])

    def test_an_error_of_a_scope_has_the_arguments_too(self):
        with self.assertRaises(jaxact.NaNError) as caught, jaxact.error_checking_behavior(all="raise"):
            jax.jit(lambda w, scale: jnp.log(w) * scale, donate_argnums=0)(jnp.array(BAD), scale=2)
        np.testing.assert_array_equal(caught.exception.arguments[0], BAD)
        self.assertEqual(caught.exception.keywords, {"scale": 2})


if __name__ == "__main__":
    absltest.main()
