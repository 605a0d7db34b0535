"""The checks add no traffic between devices and no stall, and keep what a program tells the compiler."""

import collections
import functools
import inspect
import re
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import P, lax
from jax.experimental.compute_on import compute_on
from jax.extend.core import jaxprs_in_params
from jax.sharding import AxisType, NamedSharding

import jaxact
from benchmarks.support import models
from benchmarks.support.checks import internals, training
from jaxact._src.compat import jax_internals
from tests.errors.support import error_of

jax.config.update("jax_num_cpu_devices", 8)

X = np.array([4.0, 1.0, 9.0], np.float32)
HOST = jax.memory.Space.Host
COLLECTIVE = re.compile(r"= (.*?) (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)(?:-start)?\(")

# The specs of the two kinds of weight, and of the batch.
PARALLELISM = {
    "data": (P(), P(), P(("x", "y"))),
    "tensor": (P(None, "y"), P("y", None), P("x")),
    "fully_sharded": (P("x", "y"), P("y", "x"), P("x")),
}


def collectives(lowered):
    """Each as whether it is in a loop, its kind and the shapes of its results."""
    text, found = lowered.compile().as_text(), collections.Counter()
    for computation in text.split("\n\n"):
        for results, kind in COLLECTIVE.findall(computation):
            shapes = re.findall(r"\w+\[[\d,]*\]", results)
            found.update(("ENTRY" not in computation, kind, shape) for shape in shapes)
    return found


def sharded_step(parallelism, axis_type, is_scanned):
    mesh = jax.make_mesh((2, 4), ("x", "y"), axis_types=(axis_type,) * 2, devices=jax.devices("cpu"))
    up, down, rows = PARALLELISM[parallelism]
    placed = {"out_sharding": rows} if axis_type is AxisType.Explicit else {}
    random, width, lead = training.Random(), 64, (4,) * is_scanned

    def put(array, spec):
        return jax.device_put(array, NamedSharding(mesh, spec))

    def layer(x, w):
        hidden = jax.nn.gelu(jnp.dot(training.normalized(x), w["up"], **placed))
        return x + jnp.dot(hidden, w["down"], **placed), None

    def loss(weights, tokens, counts):
        x = weights["table"].at[tokens].get(**placed) * jnp.log(counts)[:, None]
        if is_scanned:
            x, _ = lax.scan(layer, x, weights["layers"])
        for w in () if is_scanned else weights["layers"]:
            x, _ = layer(x, w)
        return training.cross_entropy(jnp.dot(x, weights["table"].T, **placed), tokens).mean()

    def block():
        specs = {"up": up, "down": down}
        return {name: put(random.weights(*lead, width, width), P(*[None] * is_scanned, *specs[name])) for name in specs}

    weights = {
        "table": put(random.uniform(512, width), up),
        "layers": block() if is_scanned else [block() for _ in range(4)],
    }
    with jax.set_mesh(mesh):
        step, state = training.adam(loss, weights)
    return mesh, step, state, put(random.integers(512, 32), rows), put(random.uniform(32, low=2, high=3), rows)


class TrafficTest(parameterized.TestCase):
    def assert_adds_little(self, function, *args, **options):
        plain = collectives(jax.jit(function, **options).lower(*args))
        with jaxact.error_checking_behavior(all="raise"):
            added = collectives(jax.jit(function, **options).lower(*args)) - plain
        self.assertBetween(added.total(), 1, 2, added)
        self.assertEqual({(is_nested, shape) for is_nested, _, shape in added}, {(False, "u32[]")})

    @parameterized.parameters(
        (parallelism, axis_type, is_scanned, donates)
        for parallelism in PARALLELISM
        for axis_type in (AxisType.Auto, AxisType.Explicit)
        for is_scanned, donates in ((False, axis_type is AxisType.Auto), (True, axis_type is AxisType.Explicit))
    )
    def test_a_training_step(self, parallelism, axis_type, is_scanned, donates):
        mesh, step, *args = sharded_step(parallelism, axis_type, is_scanned)
        with jax.set_mesh(mesh):
            self.assert_adds_little(step, *args, donate_argnums=[0] * donates)

    def test_a_shard_map_in_a_loop(self):
        mesh = jax.make_mesh((8,), ("x",), devices=jax.devices("cpu"))
        step = jax.shard_map(lambda x: jnp.argsort(jnp.log(x)) + 1.0, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
        x = jax.device_put(np.ones(16, np.float32), NamedSharding(mesh, P("x")))
        function = functools.partial(lax.fori_loop, 0, 3, lambda _, x: step(x))
        self.assert_adds_little(function, x)
        self.assertIn(
            "element [1]",
            str(error_of(jax.jit(function), jax.device_put(np.float32(np.arange(16) != 13) - 0.5, x.sharding))),
        )

    @parameterized.parameters(16, 13)
    def test_a_fault_on_any_device_is_found(self, size):
        mesh = jax.make_mesh((2, 4), ("x", "y"), axis_types=(AxisType.Auto,) * 2, devices=jax.devices("cpu"))
        spread = NamedSharding(mesh, P(("x", "y")))
        function = jax.jit(lambda x: jnp.log(lax.with_sharding_constraint(x[:size], spread)) > 0)
        self.assertIsNone(error_of(function, jax.device_put(np.ones(16, np.float32), spread)))
        for place in range(0, size, 2):
            x = jax.device_put(np.where(np.arange(16) == place, -1.0, 1.0), spread)
            self.assertEqual(error_of(function, x).origin.element, (place,))


def lowered(function, *args, platform, checked, **options):
    traced = jax.jit(function, **options).trace(*args)
    with mock.patch.object(jax, "default_backend", return_value=platform):
        traced = internals.with_checks(traced) if checked else traced
    # JAX lowers a Python callback only for a back end that is there.
    with mock.patch.object(jax_internals, "lower_to_callback", lambda c, _, xs: jax.ffi.ffi_lowering("host")(c, *xs)):
        return traced.lower(lowering_platforms=(platform,)).as_text()


def census(text):
    costly = "dot_general|convolution|while|sort|gather|scatter|custom_call @\\w+|composite|send|recv|outfeed"
    return collections.Counter(re.findall(rf"stablehlo\.({costly})", text))


class LoweringTest(parameterized.TestCase):
    @parameterized.product(name=[name for name, _ in models.all_models() if "small" in name], platform=["cuda", "tpu"])
    def test_a_model_gains_no_costly_operation(self, name, platform):
        function, args = getattr(models, name.partition(",")[0])(1)
        plain, checked = (lowered(function, *args, platform=platform, checked=checked) for checked in (False, True))
        self.assertGreater(len(checked), len(plain))
        self.assertEmpty(census(checked) - census(plain))

    @parameterized.parameters("cuda", "tpu")
    def test_a_donating_step_calls_the_host_only_in_a_branch(self, platform):
        random = training.Random()
        step, state = training.adam(training.reconstruction_loss, training.perceptron(random, 2, 512))
        text = lowered(step, state, random.uniform(512, 512), platform=platform, checked=True, donate_argnums=0)
        self.assertEqual(text.count("tf.aliasing_output"), len(jax.tree.leaves(state)))
        self.assertRegex(text, r'(?s)"stablehlo.case"(?:(?!\}\) :).)*@host')
        self.assertEqual(text.count("@host"), 1)

    @parameterized.parameters("cuda", "tpu")
    def test_empty_memory_is_cleared(self, platform):
        self.assertNotIn("AllocateBuffer", lowered(lambda: jnp.empty(9).at[0].set(1), platform=platform, checked=True))
        self.assertEqual(jaxact.checked(jax.jit(lambda: jnp.empty((3, 2), jnp.bfloat16)))().dtype, jnp.bfloat16)

    def test_a_counted_loop_keeps_its_trip_count(self):
        counted = jax.jit(
            lambda x: lax.while_loop(lambda c: c[0] < 7, lambda c: (c[0] + 1, c[1] - jnp.argmax(jnp.log(c[1]))), (0, x))
        )
        with jaxact.error_checking_behavior(all="raise"):
            self.assertIn('"known_trip_count":{"n":"7"}', counted.lower(X).compile().as_text())
        self.assertIn("while_loop, iteration 1", str(error_of(counted, X)))

    @parameterized.named_parameters(
        ("composite", lambda f: lax.composite(f, "own.kernel"), "stablehlo.composite"),
        ("late_inlining", lambda f: jax.jit(f, inline=jax.Inline.XLA_LATE), "inlineable"),
    )
    def test_a_hint_is_kept_and_seen_through(self, wrap, mark):
        def function(x, i):
            return wrap(lambda x, i: jnp.sqrt(x)[i])(x, i) + 1

        self.assertEqual(*(lowered(function, X, 0, platform="tpu", checked=c).count(mark) for c in (False, True)))
        self.assertIsNone(error_of(jax.jit(function), X - 2, 0))
        self.assertIn("sqrt(-1)", str(error_of(jax.jit(function), X - 2, 1)))
        self.assertIn("index 3", str(error_of(jax.jit(function), X, 3)))


def readers_of_host_memory(jaxpr):
    for eqn in jaxpr.eqns:
        inner = [*jaxprs_in_params(eqn.params)] if eqn.primitive.name != "jit" else []
        if not inner and any(getattr(atom.aval, "memory_space", None) is HOST for atom in eqn.invars):
            yield eqn.primitive.name
        yield from (name for body in inner for name in readers_of_host_memory(body))


class OffloadingTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("a_result", lambda x: jax.device_put(jnp.log(x) * x, HOST)),
        ("the_rows_of_a_scan", lambda x: lax.scan(lambda c, _: (c, jax.device_put(jnp.log(c) * c, HOST)), x, length=2)),
        ("a_branch", lambda x: lax.cond(x[0] < 9, *[lambda: jax.device_put(jnp.log(x) * x, HOST)] * 2)),
    )
    def test_a_value_is_tested_before_it_leaves_the_device(self, function):
        with mock.patch.object(jax, "default_backend", return_value="gpu"):
            checked = jax_internals.jit_params(internals.with_checks(jax.jit(function).trace(X)))["jaxpr"]
        self.assertEmpty([*readers_of_host_memory(checked)])
        self.assertIn("log(-4)", str(error_of(jax.jit(function), -X)))

    def test_work_that_is_left_to_a_sparse_core(self):
        if "is_async" not in inspect.signature(compute_on).parameters:
            self.skipTest("This JAX has none.")
        options = {"compute_type": "tpu_sparsecore", "out_memory_spaces": jax.memory.Space.Device, "is_async": True}

        def function(table, rows):
            return compute_on(lambda table, rows: table[rows], **options)(table, rows).done()

        plain, checked = (lowered(function, X, np.arange(2), platform="tpu", checked=c) for c in (False, True))
        self.assertEqual(census(checked), census(plain))
        self.assertIn("_outside", checked)

    def test_what_is_sent_to_another_device(self):
        def exchange(x):
            pairs = [(0, 1), (1, 0)]
            return lax.precv(lax.psend(jnp.log(x), "i", pairs), jax.ShapeDtypeStruct(x.shape, x.dtype), "i", pairs)

        mesh, specs = jax.make_mesh((2,), ("i",), (AxisType.Auto,)), {"in_specs": P(), "out_specs": P()}
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            text = lowered(
                jax.shard_map(exchange, mesh=mesh, check_vma=False, **specs), X, platform="cuda", checked=True
            )
        self.assertRegex(text, r"(?s)stablehlo.send.*where_nan")


class HostTest(parameterized.TestCase):
    def test_the_flag_is_copied_early_and_past_a_transfer_guard(self):
        guards = []

        def noting(stock):
            def call(array):
                guards.append((stock.__name__, jax.config.jax_transfer_guard_device_to_host))
                return stock(array)

            return call

        function, x, array = jax.jit(lambda x: jnp.log(x)), jnp.array(X), type(jnp.array(X))
        with (
            mock.patch.object(jax, "default_backend", return_value="gpu"),
            mock.patch.object(jax_internals, "_export_buffer", side_effect=BufferError),
            mock.patch.object(jax_internals, "_array_to_numpy", noting(jax_internals._array_to_numpy)),
            mock.patch.object(array, "copy_to_host_async", noting(array.copy_to_host_async)),
            jax.transfer_guard("disallow"),
        ):
            jaxact.checked(function)(x)
        self.assertEqual([guard for _, guard in guards], ["allow"] * 2)
        self.assertEqual(guards[0][0], "copy_to_host_async")

    @parameterized.named_parameters(
        ("swallowed_nan", lambda x, u: jnp.where(jnp.arange(2) == 0, jnp.log(u - 0.5) > 0, False)),
        ("bad_index", lambda x, u: jnp.where(jnp.arange(2) == 0, x[(u < 0.5) * 3], 0)),
    )
    def test_a_replay_that_differs_drops_no_fault(self, use):
        @jax.jit
        def function(x):
            u = lax.rng_uniform(0.0, 1.0, (2,))
            return u, use(x, u)

        for _ in range(24):
            outputs = []
            error = error_of(lambda: outputs.extend(function(X)))  # noqa: B023
            if outputs[0][0] < 0.5:
                self.assertIsNotNone(error)


if __name__ == "__main__":
    absltest.main()
