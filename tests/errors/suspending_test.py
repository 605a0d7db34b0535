"""Generators and coroutines are checked while they run, and only then."""

import asyncio
import inspect

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

import jaxact

log = jax.jit(jnp.log)
own_log = jax.jit(lambda x: jnp.log(x))


def scope():
    return jaxact.error_checking_behavior(all="raise")


DECORATORS = [("checked", jaxact.checked), ("scope", scope())]


def outcomes(*coroutines):
    async def main():
        return await asyncio.gather(*coroutines, return_exceptions=True)

    return [type(found) if isinstance(found, Exception) else found for found in asyncio.run(main())]


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


class GeneratorTest(parameterized.TestCase):
    @parameterized.named_parameters(DECORATORS)
    def test_it_raises_in_place_of_yielding_a_fault(self, decorator):
        closed = []

        @decorator
        def logs():
            try:
                yield from (log(x) for x in (1.0, -1.0))
            finally:
                closed.append(True)

        self.assertTrue(inspect.isgeneratorfunction(logs))
        running = logs()
        self.assertEqual(next(running), 0)
        self.assertTrue(np.isnan(own_log(-1.0)))  # Its consumer is not checked.
        self.assertRaises(jaxact.NaNError, next, running)
        self.assertEqual(closed, [True])
        jaxact.raise_if_error()

    @parameterized.named_parameters(DECORATORS)
    def test_send_throw_and_return(self, decorator):
        @decorator
        def echo():
            given = yield 1
            try:
                yield given
            except KeyError:
                return own_log(given)

        for given, expected in ((1.0, StopIteration), (-1.0, jaxact.NaNError)):
            running = echo()
            self.assertEqual((next(running), running.send(given)), (1, given))
            self.assertRaises(expected, running.throw, KeyError())

    def test_a_scope_inside_it_spans_a_yield_and_does_not_leak(self):
        @jaxact.checked
        def lenient():
            with jaxact.ignore("nan"):
                yield own_log(-1.0)
                yield own_log(-2.0)

        running = lenient()
        with self.assertRaises(jaxact.NaNError), scope():
            next(running)
            own_log(-3.0)
        self.assertLen([*running], 1)

    def test_ignore(self):
        @jaxact.ignore("nan")
        def logs():
            yield own_log(-1.0)

        with scope():
            self.assertLen([*logs()], 1)


class TaskTest(parameterized.TestCase):
    @parameterized.named_parameters(DECORATORS)
    def test_decorated_coroutines(self, decorator):
        @decorator
        async def work(x, count):
            await turns(1)
            own_log(x)
            await turns(count)
            return "sound"

        async def unchecked():
            await turns(2)
            return bool(np.isnan(own_log(-1.0)))

        self.assertTrue(inspect.iscoroutinefunction(work))
        self.assertEqual(outcomes(work(-1.0, 5), work(1.0, 2), unchecked()), [jaxact.NaNError, "sound", True])
        jaxact.raise_if_error()

    @parameterized.named_parameters(DECORATORS)
    def test_an_asynchronous_generator(self, decorator):
        @decorator
        async def logs():
            for x in (1.0, -1.0):
                await turns(1)
                yield log(x)

        seen = []

        async def consume():
            async for value in logs():
                seen.append(value + own_log(-1.0).size)

        self.assertEqual((outcomes(consume()), seen), ([jaxact.NaNError], [1]))

    def test_blocks_that_overlap(self):
        async def work(x, count, **behavior):
            with jaxact.error_checking_behavior(**behavior):
                await turns(1)
                own_log(x)
                await turns(count)
                jaxact.raise_if_error()
            return "sound"

        tasks = work(-1.0, 5, nan="raise"), work(1.0, 2, nan="raise"), work(-1.0, 7, oob="raise")
        self.assertEqual(outcomes(*tasks), [jaxact.NaNError, "sound", "sound"])
        self.assertTrue(np.isnan(own_log(-1.0)))
        jaxact.raise_if_error()

    def test_a_scope_covers_the_tasks_that_are_started_in_it(self):
        async def child():
            await turns(1)
            own_log(-1.0)

        async def parent():
            with scope():
                await asyncio.gather(child(), turns(2))

        self.assertEqual(outcomes(parent()), [jaxact.NaNError])
        with self.assertRaises(jaxact.NaNError), scope():
            asyncio.run(child())

    def test_errors_outside_every_scope(self):
        async def work(is_wrong, count):
            jaxact.set_error_if(is_wrong, "wrong")
            await turns(count)
            jaxact.raise_if_error()

        self.assertEqual(outcomes(work(True, 3), work(False, 1)), [jaxact.JaxValueError, None])

    def test_under_enable(self):
        slow = jax.jit(lambda x, ones: jnp.log(x * ones @ ones).sum())

        async def work(x, count):
            result = slow(x, np.ones((600, 600), "f"))
            await turns(count)
            return bool(result > 0)

        jaxact.enable()
        self.addCleanup(jaxact.disable)
        self.assertEqual(outcomes(work(-1.0, 3), work(1.0, 1)), [jaxact.NaNError, True])


if __name__ == "__main__":
    absltest.main()
