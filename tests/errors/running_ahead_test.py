"""The host runs ahead of the device, within a bound, and every call is judged all the same."""

import gc
import os
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jaxact
from jaxact._src.errors.runtime.call import Call
from jaxact._src.errors.runtime.state import local
from tests import devices
from tests.errors.support import error_of

MEGABYTE = 1 << 18  # Elements.


def slowly(x):
    """Keeps the device busy for some hundredths of a second."""
    return x + 0 * lax.fori_loop(0, 8, lambda _, w: jnp.tanh(w @ w), jnp.eye(512) * x.ravel()[0]).sum()


def scope():
    return jaxact.error_checking_behavior(all="raise")


def never_finished():
    """As if the device were far behind, so that a call is judged only if something waits for it."""
    return mock.patch.object(Call, "is_finished", property(lambda call: not call.status))


class RunningAheadTest(parameterized.TestCase):
    def test_a_donating_step_is_not_waited_for(self):
        @jax.jit(donate_argnums=0)
        def step(state, teacher, batch, epoch):
            weights, count = state
            return (slowly(weights) + teacher / (1 + epoch) + batch.mean(), count + 1), weights.mean()

        state, teacher, total = (jnp.ones(4 * MEGABYTE), jnp.int32(0)), jnp.ones(4 * MEGABYTE), jnp.float32(0)
        with scope(), never_finished():
            for i in range(6):
                state, loss = step(state, teacher, np.ones(MEGABYTE + (i == 2), "f"), jnp.int32(i))
                total += loss
                self.assertIn(id(loss), [id(x) for call in local.state.pending for x in call.outputs])

    def test_pending_calls_are_bounded_by_bytes(self):
        step, state, states = jax.jit(lambda x: slowly(x) + 1), jnp.ones(12 * MEGABYTE), []
        with scope(), never_finished():
            for _ in range(8):
                states.append(weakref.ref(state := step(state)))
                self.assertLessEqual(sum(ref() is not None for ref in states), 4)

    @parameterized.parameters(jax.block_until_ready, lambda y: jax.block_until_ready([y, y]), np.asarray)
    def test_a_call_that_was_waited_for_has_been_judged(self, wait):
        function = jax.jit(lambda x: jnp.sqrt(slowly(x)))
        with self.assertRaises(jaxact.NaNError), scope():
            for sign in (1, -1):
                wait(function(sign * jnp.ones(8)))
            self.assertIsNotNone(local.state.ledger.error)

    def test_a_clean_call_lets_go_of_its_arguments_unasked(self):
        with scope():
            argument = weakref.ref(x := jnp.ones(2 * MEGABYTE))
            jax.jit(slowly)(x)
            del x
            deadline = time.monotonic() + 60
            while argument() is not None and time.monotonic() < deadline:
                time.sleep(0.01)
            self.assertIsNone(argument())

    def test_discarded_nans_are_freed(self):
        gc.disable()
        self.addCleanup(gc.enable)
        with scope():
            argument = weakref.ref(x := jnp.linspace(-1, 1, MEGABYTE) + 0)
            float(jnp.where(x > 0, jnp.log(x), 0).sum())
            del x
            self.assertIsNone(argument())

    def test_a_small_argument_that_the_next_call_donates(self):
        advance, use = jax.jit(lambda n: n - 1, donate_argnums=0), jax.jit(lambda x, n: slowly(x)[n])

        def run():
            index = jnp.int32(-1)
            for _ in range(6):
                use(jnp.ones(3), index)
                index = advance(index)

        with never_finished():
            self.assertEqual(error_of(run).origin.index.value, -4)

    def test_a_large_argument_that_the_next_call_donates(self):
        advance, use = jax.jit(lambda x: x - 1, donate_argnums=0), jax.jit(lambda x: jnp.sqrt(slowly(x)).sum())

        def run():
            x = jnp.full(3 * MEGABYTE, 12.0)
            for _ in range(15):
                use(x)
                x = advance(x)

        self.assertEqual(error_of(run).origin.operands, (-1.0,))

    @parameterized.parameters(True, False)
    def test_a_result_that_another_thread_takes(self, discards):
        x = jnp.linspace(-1, 1, MEGABYTE)

        def run():
            with ThreadPoolExecutor(1) as pool, never_finished():
                y = jnp.log(x)
                pool.submit(scope()(lambda: float(jnp.where(x > 0 if discards else x < 0.5, y, 0).max()))).result()

        self.assertEqual(error_of(run) is None, discards)

    def test_an_infinity_keeps_its_origin_through_a_move(self):
        def run():
            jax.jit(jnp.cos, donate_argnums=0)(jnp.ones(MEGABYTE))  # So a pending call copies such an argument.
            with never_finished():
                np.asarray(jnp.log(jnp.zeros(MEGABYTE)).reshape(2, -1) * 0)

        self.assertEqual(error_of(run).origin.infinity_source.operation, "log")

    def test_a_forked_child_leaves_its_parents_calls_alone(self):
        devices.require_a_cpu("A forked child cannot use CUDA.")
        sound = jnp.ones(3).block_until_ready()
        with self.assertRaises(jaxact.NaNError), scope(), never_finished():
            jax.jit(lambda x: jnp.sqrt(slowly(x)))(-jnp.ones(MEGABYTE))
            if (child := os.fork()) == 0:
                try:
                    np.asarray(sound)
                    jaxact.raise_if_error()
                    os._exit(0)
                finally:
                    os._exit(1)
            self.assertEqual(os.waitpid(child, 0)[1], 0)


if __name__ == "__main__":
    absltest.main()
