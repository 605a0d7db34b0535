"""What the hot path tests, and when a replay runs: the causes of its speed. `//benchmarks:errors` times it."""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jaxact
from benchmarks.support import models
from jaxact._src.errors.analysis import settings
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.analysis.check_placement import Placement
from jaxact._src.errors.diagnose import replays
from tests.errors.support import error_of

X = jnp.arange(1.0, 7.0)


def layers(table, ids):
    return jnp.tanh(jax.nn.gelu(table[ids] @ table[:4]) @ table[1:]).sum(-1)


def scanned_layers(table, ids):
    return lax.scan(lambda x, w: (jnp.tanh(x @ w) + x, None), table[ids], jnp.stack([table[:4]] * 3))[0].sum(-1)


def shares(table, ids):
    return (table[ids % 5] / (ids[:, None] < 5) @ table[:4]).reshape(-1, 2, 2).max((1, 2))


# In each, an id of 5 or more spoils its token, and those from the limit on are masked.
MASKED_LATE = {
    "where": lambda table, ids, limit: jnp.where(ids < limit, layers(table, ids), 0),
    "gradient": jax.value_and_grad(lambda table, ids, limit: (layers(table, ids) * (ids < limit)).sum()),
    "scanned": jax.value_and_grad(
        lambda table, ids, limit: jnp.where(ids < limit, scanned_layers(table, ids), 0).sum()
    ),
    "divisor": lambda table, ids, limit: jnp.where(ids < limit, shares(table, ids), 0),
    "padding": lambda table, ids, limit: jnp.where(ids < limit, jnp.log(4.5 - ids), jnp.nan) * table[0, 0],
    "swallowed": lambda table, ids, limit: jnp.where(
        ids < limit, (jnp.log(4.5 - ids)[:, None] * table[0]).argmax(1), 0
    ),
}


def analysed(function, *args):
    return Analysis(jax.make_jaxpr(function)(*args), settings.EVERYTHING, final=True)


class CostTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("constant", lambda x, i: x[jnp.array([0, -6, -1, 5])], 0),
        ("iota", lambda x, i: x[jnp.arange(3) * 2], 0),
        ("clipped", lambda x, i: x[jnp.clip(i, 0, 5)], 0),
        ("argmax", lambda x, i: x[x.argmax()], 0),
        ("loop_counter", lambda x, i: lax.fori_loop(0, 6, lambda j, s: s + x[j], 0.0), 0),
        ("epsilon", lambda x, i: x / (jnp.sqrt(x * x) + 1e-8) / (1 + jnp.exp(x)), 0),
        ("softened_distance", lambda x, i: x / jnp.sqrt((x**2).sum() + 0.01) ** 3 / jnp.ones(2).at[0].add(1)[0], 0),
        ("softmax", lambda x, i: jax.nn.softmax(x.reshape(2, 3)), 0),
        ("maximum_of_the_other_axis", lambda x, i: 1 / jnp.exp((y := x[:, None] * x) - y.max(1)).sum(1), 1),
        ("loop_counter_too_far", lambda x, i: lax.fori_loop(0, 6, lambda j, s: s + x[j + 1], 0.0), 1),
        ("clipped_too_loosely", lambda x, i: x[jnp.clip(i, 0, 6)], 1),
        ("epsilon_lost_in_float16", lambda x, i: x / (x * x + 1e-8).astype(jnp.float16), 1),
    )
    def test_ranges_rule_out_checks(self, function, hazards):
        self.assertLen(analysed(function, X, 2).hazards, hazards)

    def test_a_training_step_tests_only_some_outputs(self):
        step, args = models.classifier(1)
        probes = Placement(analysed(step, *args))
        self.assertLen(probes.results, 6 + 1)  # The parameters and the loss.
        self.assertLen(probes.swallowed, 2 if jax.__version_info__ < (0, 12) else 0)  # There, relu can lose a NaN.

    def test_only_the_update_to_a_buffer_is_tested(self):
        def fill(cache, row):
            return lax.fori_loop(0, 3, lambda i, c: c.at[i].set(row * i), cache.at[9].set(row + 1))

        probes = Placement(analysed(fill, jnp.zeros((64, 6)), X))
        self.assertEqual({var.aval.size for var in probes.results}, {6})

    @parameterized.named_parameters(
        ("guarded_logarithm", lambda x: jnp.where(x > 3, jnp.log(x - 3), 0)),
        ("guarded_quotient", lambda x: jnp.where(x != 3, 1 / (x - 3), 0)),
        ("ignored_label", jax.grad(lambda x: jnp.where(x < 3, x[(x * 2).astype(int)], 0).sum())),
        ("empty_mean", lambda x: jnp.nan_to_num(jnp.ones((20_000, 6)).mean(0, where=x > 3))),
        ("many_ignored_labels", lambda x: (x[(ids := jnp.arange(20_000) - x[0].astype(int))] * (ids < 6)).sum()),
        ("guarded_loop_test", lambda x: lax.while_loop(lambda i: (i < 6) & (x[i] > 0), lambda i: i + 1, 0)),
    )
    def test_common_guards_need_no_replay(self, function):
        with mock.patch.object(replays, "taint", side_effect=AssertionError):
            jaxact.checked(jax.jit(function))(X)

    def test_a_nan_in_the_loss_is_explained_without_the_backward_pass(self):
        step, ((table, blocks), tokens) = models.transformer(1)
        faulty = jax.jit(lambda table: step((jnp.sqrt(table), blocks), tokens))
        with mock.patch.object(replays, "taint", wraps=replays.taint) as taint:
            self.assertRaisesRegex(jaxact.NaNError, "sqrt", jaxact.checked(faulty), table)
        [replay] = {call.args[0] for call in taint.call_args_list}
        self.assertLess(len(replay.extent.window), len(replay.record.ops) / 2)

    @parameterized.product(case=[*MASKED_LATE], tokens=[6, 20_000])
    def test_what_is_discarded_late_is_replayed_at_most_twice(self, case, tokens):
        """The first replay brings more precise checks, which the third call runs. They still see a fault."""
        function = jaxact.checked(jax.jit(MASKED_LATE[case]))
        table, ids = jnp.linspace(0.1, 1, 20).reshape(5, 4), jnp.arange(tokens) % 7
        for _ in range(2):
            function(table, ids, 5)
        with mock.patch.object(replays, "taint", side_effect=AssertionError):
            checked = function(table, ids, 5)
        jax.tree.map(np.testing.assert_allclose, checked, jax.jit(MASKED_LATE[case])(table, ids, 5))
        self.assertIn("element [5", str(error_of(function, table, ids, 6)))

    @parameterized.product(size=[6, 100_000], guard=[jnp.log, jnp.sqrt, lambda x: 1 / x, lambda x: 2 * jnp.log(x) + 1])
    def test_an_eager_guard_needs_no_replay(self, size, guard):
        x = jnp.arange(size) - 2.0
        with mock.patch.object(replays, "taint", side_effect=AssertionError):
            jaxact.checked(lambda: jnp.where(x > 0, guard(x), 0).sum())()
            jaxact.checked(lambda: jnp.where(x > 0, guard(x), 0))()

    def test_a_callback_leaves_a_healthy_call_alone(self):
        function = jax.jit(lambda x: jnp.sqrt(x * jax.pure_callback(lambda: np.float32(1), x[0])))
        with mock.patch("jaxact._src.errors.passes.taint.Taint.leaf", side_effect=AssertionError):
            np.testing.assert_array_equal(jaxact.checked(function)(X), np.sqrt(X))

    def test_healthy_calls_take_the_fast_path(self):
        step = jax.jit(lambda x: jnp.sqrt(x))
        with jaxact.error_checking_behavior(all="raise"):
            step(X)
            with mock.patch("jaxact._src.errors.hooks.interception.program_for", side_effect=AssertionError):
                np.testing.assert_array_equal(step(X), np.sqrt(X))


if __name__ == "__main__":
    absltest.main()
