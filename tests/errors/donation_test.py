"""Donating a state changes no word of a report, and still saves its memory."""

import dataclasses
import re
import warnings
from collections.abc import Callable
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import jaxact
from jaxact._src.compat import host_copies
from jaxact._src.rewrite import builder
from tests import devices
from tests.errors.support import error_of, marked_fault

jax.config.update("jax_num_cpu_devices", 4)


def gradients(weights, x):
    def loss(weights):
        h = x
        for w in weights:
            h = jnp.tanh(h @ w)
        return jnp.mean(h**2)

    return jax.grad(loss)(weights)


def adam(state, knob):
    """The moment of one weight is corrupted, which shows only in the update itself."""
    weights, squares = state
    grads = gradients(weights, jnp.ones((2, len(weights[0]))))
    squares = [0.9 * v + knob * 0.1 * (g * g + 1) for v, g in zip(squares, grads)]
    return [w - 0.01 * g / jnp.sqrt(v) for w, g, v in zip(weights, grads, squares)], squares  # FAULT: nan


def decode(caches, knob):
    """Each layer reads what it wrote, and the last reads what it is about to overwrite."""
    first, second = caches
    first = lax.dynamic_update_slice(first, first[1:2] + knob, (1, 0))
    second = second.at[jnp.array([2, 0])].add(first[1, :1] * knob)
    root = jnp.sqrt(second[2] * knob)  # FAULT: nan
    return first.at[1].set(root), second


def scanned_decode(cache, knob):
    def layer(cache, i):
        cache = cache.at[i % 2].add(knob)
        root = jnp.sqrt(cache[i % 2, 0] + 3 * knob * i)  # FAULT: nan
        return lax.cond(i > 0, lambda cache: cache.at[5].set(root), lambda cache: cache, cache), None

    return lax.scan(layer, cache, jnp.arange(3))[0]


def simulate(field, knob):
    return lax.fori_loop(0, 9, lambda _, x: x + knob + 0.01 * jnp.log(x), field)  # FAULT: nan


def odd_types(state, knob):
    key, nibbles, flags, x = state
    noise = jax.random.uniform(key, x.shape, x.dtype) + nibbles.astype(x.dtype) + flags
    return jax.random.fold_in(key, 1), ~nibbles, ~flags, x + jnp.sqrt(noise + 20 * knob)  # FAULT: nan


def square(count, size):
    return [jnp.eye(size) for _ in range(count)]


@dataclasses.dataclass(frozen=True)
class Case:
    step: Callable
    state: Callable
    most_temporary: float | None = 0.3  # Beyond the plain program's, as a share of the state.


CASES = {
    "adam": Case(adam, lambda: (square(3, 384), [jnp.ones((384, 384)) for _ in range(3)]), 0.51),
    "thin_products": Case(adam, lambda: (square(10, 512), [jnp.ones((512, 512)) for _ in range(10)]), 0.15),
    "many_small_arrays": Case(adam, lambda: (square(17, 32), [jnp.ones((32, 32)) for _ in range(17)]), None),
    "decode": Case(decode, lambda: (jnp.ones((4096, 64)), jnp.ones((4096, 64))), 0.01),
    "scanned_decode": Case(scanned_decode, lambda: jnp.ones((4096, 64)), 0.01),
    "simulate": Case(simulate, lambda: jnp.linspace(1, 2, 1 << 18), None),
    "odd_types": Case(
        odd_types,
        lambda: (
            jax.random.key(1),
            jnp.ones(1 << 19, jnp.int4),
            jnp.ones(1 << 19, bool),
            jnp.ones(1 << 19, "bfloat16"),
        ),
        None,
    ),
}
KNOBS = (1.0, 1.0, -30.0, 1.0, 1.0)


def report(step, state, **options):
    jitted = jax.jit(step, **options)

    def train(state=state):
        for knob in KNOBS:
            state = jitted(state, knob)

    error = error_of(train)
    return error, re.sub(r"call \d+|\n  caller:.*", "", str(error))


class Reports(parameterized.TestCase):
    def assertSameReport(self, step, state, source=None):
        (_, undonated), (error, donated) = report(step, state()), report(step, state(), donate_argnums=0)
        self.assertEqual(donated, undonated)
        self.assertEqual((error.origin.line, error.origin.kind), marked_fault(source or step), error)
        self.assertEqual(error.origin.certainty, "exact")
        self.assertNotEmpty(error.origin.operands)

    def assertSavesMemory(self, step, state, share):
        devices.require_a_cpu("The shares are those of XLA's CPU compiler. //benchmarks:accelerator measures others.")
        if jax.__version_info__ < (0, 11, 1):
            share += 2.05  # This XLA copies, up to twice, a state that is both saved and updated in place.

        def temporary():
            compiled = jax.jit(step, donate_argnums=0).lower(state, 1.0).compile()
            sizes = compiled.memory_analysis()
            return sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes, sizes

        with jaxact.error_checking_behavior(all="raise"):
            checked, sizes = temporary()
        self.assertLessEqual(checked - temporary()[0], share * sizes.argument_size_in_bytes)


class OneDeviceTest(Reports):
    @parameterized.named_parameters(CASES.items())
    def test_the_report_is_that_of_the_undonated_call(self, case):
        self.assertSameReport(case.step, case.state)

    @parameterized.named_parameters(item for item in CASES.items() if item[1].most_temporary)
    def test_donation_saves_its_memory(self, case):
        self.assertSavesMemory(case.step, case.state(), case.most_temporary)

    @parameterized.named_parameters(CASES.items())
    def test_healthy_results_are_unchanged(self, case):
        step, state = jax.jit(case.step, donate_argnums=0), case.state()
        ours, stock = jaxact.checked(step)(state, 1.0), step(case.state(), 1.0)
        self.assertTrue(all(leaf.is_deleted() for leaf in jax.tree.leaves(state)))
        self.assertTrue(all((x == y).all() for x, y in zip(jax.tree.leaves(ours), jax.tree.leaves(stock))))

    def test_the_callback_that_other_platforms_use(self):
        self.addCleanup(builder.traced.cache_clear)
        with mock.patch.object(host_copies, "NATIVE_PLATFORMS", ()):
            self.assertSameReport(lambda state, knob: decode(state, knob), CASES["decode"].state, decode)

    @parameterized.parameters(4, 1 << 19)
    def test_refs(self, size):
        def shrink(ref, knob):
            ref[...] += knob
            ref[...] = jnp.sqrt(ref[...])  # FAULT: nan

        ref, step = jax.new_ref(jnp.arange(size) * 1.0), jax.jit(shrink)
        error = error_of(lambda: [step(ref, knob) for knob in (0.0, -1.5, 0.0)])
        self.assertEqual((error.origin.operands, error.origin.element), ((-1.5,), (0,)))

    @parameterized.parameters(4, 1 << 19)
    def test_a_fault_from_eager_code_enters_a_donating_call(self, size):
        step = jax.jit(lambda state, batch, used: state + jnp.where(used, batch, 0).sum(), donate_argnums=0)

        def train(used):
            for _ in range(2):
                step(jnp.ones(size), jnp.arange(3.0)[jnp.array([0, 7])], jnp.array([True, used]))

        self.assertIsNone(error_of(train, False))
        self.assertEqual(error_of(train, True).origin.index.value, 7)

    @parameterized.parameters(((),), ((2,),), ((8,),), ((1 << 19,),))
    def test_jax_still_warns_of_a_useless_donation(self, shape):
        function = jax.jit(lambda x, y: jnp.sqrt(y + x.sum()), donate_argnums=0)
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            jaxact.checked(function)(jnp.ones(shape), jnp.ones(5, "bfloat16"))
        self.assertTrue(any("donated buffers were not usable" in str(warning.message) for warning in seen))

    @parameterized.parameters(4, 1 << 15, 1 << 19)
    def test_the_result_takes_the_donated_buffer(self, size):
        x = jnp.ones(size) + 1
        buffer = x.unsafe_buffer_pointer()
        self.assertEqual(jaxact.checked(jax.jit(jnp.log, donate_argnums=0))(x).unsafe_buffer_pointer(), buffer)

    def test_replay_has_the_donated_arguments(self):
        error, _ = report(simulate, CASES["simulate"].state(), donate_argnums=0)
        self.assertRaisesRegex(jaxact.NaNError, re.escape(str(error).splitlines()[0][:8]), error.replay)


def spread(state, axis_type):
    sharding = NamedSharding(devices.make_mesh((2, 2), ("x", "y"), (axis_type,) * 2), P(None, "y"))
    return lambda: jax.tree.map(lambda x: jnp.copy(jax.device_put(x, sharding)), state())


def relax(state, knob):
    state = 0.5 * state + knob * lax.pmean(state.mean(), "x")
    return jnp.sqrt(state)  # FAULT: nan


class DevicesTest(Reports):
    @parameterized.parameters("adam", "decode")
    def test_sharded_state(self, name):
        case = CASES[name]
        self.assertSameReport(case.step, spread(case.state, AxisType.Auto))
        self.assertSavesMemory(case.step, spread(case.state, AxisType.Auto)(), case.most_temporary)

    @parameterized.product(axis_type=[AxisType.Auto, AxisType.Explicit], local=[relax, scanned_decode])
    def test_shard_map(self, axis_type, local):
        state = spread(lambda: np.linspace(1, 2, 1 << 19, dtype="f").reshape(4096, -1), axis_type)
        specs = {"in_specs": (P(None, "y"), P()), "out_specs": P(None, "y")}
        step = jax.shard_map(local, mesh=state().sharding.mesh, check_vma=False, **specs)
        self.assertSameReport(step, state, local)
        self.assertSavesMemory(step, state(), 0.05)

    def test_pmap(self):
        devices.require(4)

        def train(**options):
            step, state = jax.pmap(relax, "x", in_axes=(0, None), **options), np.ones((4, 1 << 17), "f")
            for knob in KNOBS:
                state = step(state, knob)

        undonated, donated = error_of(train), error_of(lambda: train(donate_argnums=0))
        self.assertEqual(donated.origin.operands, undonated.origin.operands)
        self.assertEqual((donated.origin.line, donated.origin.kind), marked_fault(relax))


if __name__ == "__main__":
    absltest.main()
