"""A fault that a program visibly deals with is a warning, once for each line. `strict` makes an error of it."""

import pickle
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl.testing import absltest, parameterized
from jax import lax

import jaxact
from jaxact._src.errors.diagnose import replays
from jaxact._src.errors.runtime import sites
from tests.errors.support import error_of, marked_fault


def cost(v):
    return 10 * (v - 2 * jnp.log(v))  # FAULT: nan


def validated(v):
    candidate = cost(v - 9)
    return jnp.where(candidate < cost(v), candidate, v)


def with_fallbacks(v):
    first, second = cost(v - 9), v / 2
    is_first = (first > 0) & (first < v)
    is_second = ~is_first & (second > 0)
    return jnp.where(is_second, second, jnp.where(is_first, first, v + 1))


def with_converted_tests(v):
    """JAX converts the tests of weakly typed values, as a line search's are."""
    first, second = cost(v - 9), v / 2
    is_first = (first > 0).astype(jnp.int8).astype(bool)
    return jnp.where(~is_first & (second > 0), second, jnp.where(is_first, first, v + 1))


def metropolis(v):
    accept = cost(v - 9) < cost(v)
    return jnp.where(accept, v - 9, v), jnp.where(accept, 0, 2 * v)


def with_keys(v):
    def step(keys, _):
        return jnp.where(cost(v - 9) < cost(v), jax.random.split(keys[0]), keys), None

    return jax.random.key_data(lax.scan(step, jax.random.split(jax.random.key(0)), length=2)[0])


def skipped(v):
    return lax.cond(cost(v - 9) < cost(v), lambda v: v - 9, lambda v: v, v)


def best_so_far(v):
    def step(best, i):
        is_better = cost(v - i) < best[0]
        return (jnp.where(is_better, cost(v - i), best[0]), jnp.where(is_better, i, best[1])), None

    return lax.scan(step, (cost(v), 0), jnp.arange(7))[0]


def backtracking(v):
    return v - 5 * lax.while_loop(lambda s: ~(cost(v - 5 * s) <= cost(v)), lambda s: s / 2, jnp.float32(1))


def with_a_diagnostic(v):
    value = cost(v - 9)
    return jnp.where(jnp.isfinite(value), v - 9, v), 2 * value


def printed(v):
    value = cost(v - 9)
    jax.debug.callback(lambda _: None, value)
    return jnp.isnan(value)


def dropped(v):
    return lax.scan(lambda v, _: (v - 3, cost(v)), v, length=3)[0]


V = jnp.float32(4)


def eager(function):
    return function


class WarningsTest(parameterized.TestCase):
    def setUp(self):
        sites.forget()
        self.seen = self.enterContext(warnings.catch_warnings(record=True, action="always"))

    def assertWarnedOnce(self, how):
        [warning] = (entry.message for entry in self.seen if entry.category is jaxact.JaxValueWarning)
        self.assertEqual(((warning.origin.line, warning.origin.kind), warning.handled.how), (marked_fault(cost), how))
        self.assertLessEqual(str(warning).count("\n"), 3)
        self.assertEqual(str(pickle.loads(pickle.dumps(warning))), str(warning))

    @parameterized.parameters(
        *((validated, "rejected", wrap) for wrap in (jax.jit, eager)),
        *((with_fallbacks, "rejected", wrap) for wrap in (jax.jit, eager)),
        (with_converted_tests, "rejected", jax.jit),
        (metropolis, "rejected", jax.jit),
        *((with_keys, "rejected", wrap) for wrap in (jax.jit, eager)),
        *((skipped, "rejected", wrap) for wrap in (jax.jit, eager)),
        *((best_so_far, "rejected", wrap) for wrap in (jax.jit, eager)),
        *((backtracking, "retried", wrap) for wrap in (jax.jit, eager, lambda f: lambda v: jax.vmap(f)(v[None]))),
        *((with_a_diagnostic, "tested", wrap) for wrap in (jax.jit, eager)),
        (printed, "tested", jax.jit),
        (dropped, "dropped", eager),
    )
    def test_a_warning(self, function, how, wrap):
        wrapped, results = wrap(lambda v: function(v)), []
        self.assertIsNone(error_of(lambda: results.extend(jax.device_get(wrapped(V)) for _ in range(4))))
        self.assertWarnedOnce(how)
        jax.tree.map(np.testing.assert_array_equal, results[-1], wrapped(V))
        self.assertIsInstance(error_of(wrapped, V, all="raise", strict=True), jaxact.NaNError)

    def test_known_rejections_are_not_replayed(self):
        function = jaxact.checked(jax.jit(lambda v: validated(v) + jnp.sqrt(v - 4)))
        for _ in range(2):
            function(V)
        with mock.patch.object(replays, "taint", side_effect=AssertionError):
            self.assertEqual(function(V), V)
        self.assertRaises(jaxact.NaNError, function, V - 1)

    @parameterized.parameters(jax.jit, eager)
    def test_a_diagnostic_that_is_computed_into_state(self, wrap):
        def run(update):
            state, diagnostic = jax.jit(with_a_diagnostic)(V)
            return np.asarray(update(state, diagnostic))

        self.assertIsNone(error_of(run, lambda state, diagnostic: jnp.stack([state, diagnostic]).mean()))
        self.assertWarnedOnce("tested")
        self.assertEqual(
            error_of(run, wrap(lambda state, diagnostic: state + diagnostic)).origin.line, marked_fault(cost)[0]
        )

    def test_a_nan_that_is_tested_and_applied_anyway(self):
        @jax.jit
        def step(w, scale):
            gradient = jax.grad(lambda w: jnp.sqrt(w * w).sum())(w)
            return w - gradient, jnp.where(jnp.isfinite(gradient).all(), scale, scale / 2)

        self.assertIsInstance(error_of(lambda: step(*step(jnp.zeros(3), 8.0))), jaxact.NaNError)

    def test_a_test_whose_answer_is_not_used(self):
        def body(state):
            value, other, count = state
            jnp.isnan(value := cost(value))
            return value, jnp.where(jnp.isnan(other), 0, other), count + 1

        solve = jax.jit(lambda v: jax.lax.while_loop(lambda state: state[2] < 2, body, (v, v, 0)))
        self.assertIsInstance(error_of(solve, -1.0), jaxact.NaNError)

    def test_a_line_search_that_leaves_the_domain(self):
        search, w = optax.scale_by_zoom_linesearch(30), jnp.asarray(3.0)

        def objective(w):
            return w - jnp.log(w)

        @jax.jit
        def step(w):
            return search.update(-7.3, search.init(w), w, value=objective(w), grad=1 - 1 / w, value_fn=objective)[0]

        self.assertIsNone(error_of(step, w))
        [warning] = (entry.message for entry in self.seen if entry.category is jaxact.JaxValueWarning)
        self.assertEqual((warning.origin.operation, warning.handled.how), ("log", "rejected"))

    @parameterized.product(
        wrap=[jax.jit, eager],
        function=[
            lambda: optax.power_iteration(jnp.diag(jnp.array([3.0, 1.0])))[0],
            lambda: optax.projections.projection_simplex(jnp.array([0.0, 0.0, -jnp.inf])),
            lambda: optax.per_example_global_norm_clip([jnp.zeros((2, 3))], 1.0),
            lambda: (opt := optax.apply_if_finite(optax.sgd(1.0), 3)).update(jax.grad(cost)(V) * cost(-V), opt.init(V)),
            lambda: jax.scipy.sparse.linalg.bicgstab(lambda v: 2 * v, jnp.ones(3))[0],
        ],
    )
    def test_right_library_code_is_not_stopped(self, wrap, function):
        self.assertIsNone(error_of(lambda: jax.device_get(wrap(function)())))


if __name__ == "__main__":
    absltest.main()
