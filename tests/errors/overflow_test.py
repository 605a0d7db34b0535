"""The table of what counts as an overflow. Each case runs jitted and eagerly; `# FAULT` marks the line to report."""

import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jaxact
from jaxact._src.errors.diagnose import replays
from jaxact._src.errors.runtime import sites
from tests.errors.support import error_of, marked_fault

HALVES = np.array([1, 300, -2], np.float16)
FLOATS = np.array([1, 100, -200], np.float32)
INTEGERS = np.array([3, 2_000_000_000, -5], np.int32)
CASES = []


def case(*args, says=()):
    def register(function):
        for label, wrap in (("jitted", jax.jit), ("eager", lambda f: f)):
            CASES.append((f"{function.__name__}_{label}", wrap(function), function, args, says))
        return function

    return register


@case(FLOATS, says=["exp(100) overflowed float32", "element [1]"])
def infinite_loss(x):
    weights = jnp.exp(x)  # FAULT: overflow
    return jnp.log(weights.sum())


@case(HALVES, says=["300 * 300 overflowed float16"])
def norm_that_zeroes_a_row(x):
    squares = x * x  # FAULT: overflow
    return x / jnp.sqrt(squares.sum())


@case(FLOATS * 1e18, np.ones(3, np.float32))
def moment_that_freezes_a_weight(gradient, weights):
    moment = 0.001 * gradient**2  # FAULT: overflow
    return weights - gradient / (jnp.sqrt(moment) + 1e-8)


@case(HALVES)
def product(x):
    return x @ x  # FAULT: overflow


@case(FLOATS * 1000, says=["a cast to float16(1e+05)"])
def float_cast(x):
    return x.astype(jnp.float16)  # FAULT: overflow


@case(FLOATS, says=["iteration 4 of 9"])
def in_a_loop(x):
    return lax.fori_loop(0, 9, lambda _, x: x * x, x)  # FAULT: overflow


@case(FLOATS)
def right_limits(x):
    scores = jnp.where(x > 0, x, -1e9).astype(jnp.float16)
    capped = jnp.minimum(jnp.exp(x), 5)
    return 1 / (1 + jnp.exp(-x)), jnp.tanh(jnp.exp(x)), jax.nn.softmax(scores), capped, jnp.exp(x) > 3


@case(FLOATS)
def deliberate_infinities(x):
    masked = jnp.where(x > 0, x, -jnp.inf)
    return masked * 2 + x, jnp.log(jnp.maximum(x, 0)) + x, masked.sum(), 1 / (masked * masked)


@case(FLOATS)
def discarded(x):
    return jnp.where(x < 50, jnp.exp(x), 0), jnp.exp(x)[0]


@case(INTEGERS, says=["2000000000 + 2000000000 overflowed int32"])
def integer_sum(n):
    return (n + n) // 2  # FAULT: overflow


@case(INTEGERS)
def integer_total(n):
    return jnp.tile(n, 2).sum() > 0  # FAULT: overflow


@case(INTEGERS, says=["int16"])
def integer_cast(n):
    return n.astype(jnp.int16)  # FAULT: overflow


@case(FLOATS * 1e8)
def cast_to_an_integer(x):
    return x.astype(jnp.int32)  # FAULT: overflow


@case(INTEGERS)
def meant_to_wrap(n):
    hashed = (n * 73856093) ^ (n * 19349663)
    draws = jax.random.randint(jax.random.key(n[1]), (3,), -(2**31), 2**31 - 1)
    return hashed % 1024, (n * 31 + 7) % 64, n.astype(jnp.uint32) * 7, draws, jnp.where(n < 9, n * 9, 0)


def read(function, *args):
    return jax.device_get(function(*map(jnp.asarray, args)))


class OverflowTest(parameterized.TestCase):
    @parameterized.named_parameters(CASES)
    def test_case(self, function, source, args, says):
        error, fault = error_of(read, function, *args), marked_fault(source)
        if fault is None:
            self.assertIsNone(error)
            return
        self.assertIsInstance(error, jaxact.ValueOverflowError)
        self.assertEqual((error.origin.line, error.origin.kind), fault, error)
        for text in says:
            self.assertIn(text, str(error))

    @parameterized.parameters(jnp.asarray, jax.device_put, jax.jit(lambda x: x // 1000), lambda x: jnp.ones(2) * x)
    def test_int64_data(self, enter):
        for _ in range(2):
            self.assertIsNone(error_of(enter, np.array([1, 2**31 - 1])))
        self.assertIn("1099511627776 in int64 data", str(error_of(enter, np.array([1, 2**40]))))
        with jax.enable_x64():
            self.assertIsNone(error_of(enter, np.array([1, 2**40])))

    def test_it_warns_by_default_and_then_costs_no_replay(self):
        sites.forget()
        function = jaxact.checked(jax.jit(lambda x: infinite_loss(x)))
        with warnings.catch_warnings(record=True, action="always") as seen:
            for _ in range(3):
                self.assertEqual(function(FLOATS), np.inf)
            with mock.patch.object(replays, "taint", side_effect=AssertionError):
                function(FLOATS)
        self.assertEqual([entry.message.origin.kind for entry in seen], ["overflow"])
        self.assertIsNone(error_of(infinite_loss, FLOATS, all="raise", overflow="ignore"))

    def test_deliberate_infinities_stop_costing_replays_and_hide_no_overflow(self):
        function = jax.jit(lambda x, start: jnp.where(x > 0, x * 2, -jnp.inf) * 3 + start)
        start = np.array([0, 0, -np.inf], np.float32)
        for _ in range(2):
            self.assertIsNone(error_of(read, function, FLOATS, start))
        with mock.patch.object(replays, "taint", side_effect=AssertionError):
            self.assertIsNone(error_of(read, function, FLOATS, start))
        for scale in (1e36, 1.7e36):
            self.assertIsInstance(
                error_of(read, function, FLOATS * np.float32(scale), start), jaxact.ValueOverflowError
            )

    def test_the_checks_need_no_implicit_promotion(self):
        with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
            error = error_of(jax.jit(lambda x: x.astype(jnp.int8)), np.array([1, 300], np.float16))
        self.assertIsInstance(error, jaxact.ValueOverflowError)

    def test_a_donated_state(self):
        step = jax.jit(lambda moments: [m * m for m in moments], donate_argnums=0)
        origin = error_of(step, [jnp.full(1 << 19, 1e20)]).origin
        self.assertEqual((origin.kind, origin.operands), ("overflow", (1e20, 1e20)))


if __name__ == "__main__":
    absltest.main()
