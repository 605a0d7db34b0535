"""`rounding_error` names the line and the cause, through every construct, and for every kind of output."""

import dataclasses
import inspect
import math

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import P, lax
from jax.experimental import io_callback
from jax.sharding import AxisType, NamedSharding

import jaxact
from jaxact.numerics import rounding_error
from tests import devices

jax.config.update("jax_num_cpu_devices", 4)

bf16, f32 = jnp.bfloat16, jnp.float32
X = np.random.default_rng(0).uniform(1, 2, (8, 16)).astype(np.float32)
CASES = []


def marked(function, mark="HERE"):
    lines, first = inspect.getsourcelines(function)
    return next(first + offset for offset, line in enumerate(lines) if f"# {mark}" in line)


def case(*args, cause, **facts):
    def register(function):
        CASES.append((function.__name__, function, args, {"cause": cause, **facts}))
        return function

    return register


@case(jnp.ones(4, bf16), cause="absorption", dtype="bfloat16", operation="add")
def running_mean(mean):
    def step(mean, _):
        change = (3 - mean) / 1024
        return mean + change, None  # HERE

    return lax.scan(step, mean, length=3000)[0]


@case(
    jnp.asarray(X, bf16),
    cause="narrowing cast",
    fix="0.999 has no exact form in this type: compute this in a wider one",
)
def decay_that_rounds_to_one(x):
    return lax.fori_loop(0, 500, lambda _, x: 0.999 * x, x)  # HERE


@case(np.float32(1e5), cause="absorption", dtype="float32")
def clock(start):
    def tick(state):
        return state[0] + 1, state[1] + 1e-3  # HERE

    return lax.while_loop(lambda state: state[0] < 5000, tick, (0, start))[1] - start


@case(X, cause="narrowing cast", scope=("rotary",))
def positions(x):
    with jax.named_scope("rotary"):
        steps = jnp.arange(1000, 1016).astype(bf16)  # HERE
    return x * jnp.sin(steps.astype(f32) / 64)


@case(X.astype(np.float16), cause="underflow", dtype="float16")
def small_squares(x):
    small = x / 8192
    squares = small * small  # HERE
    return squares.astype(f32).sum(1)


@case(X / 1e4, cause="cancellation")
def one_less_the_cosine(x):
    near_one = jnp.cos(x * 10)  # HERE
    return 1 - near_one  # CANCELS


@case(X * 50, cause="inaccurate function", operation="igamma")
def incomplete_gamma(x):
    return lax.igamma(x, x)  # HERE


@case(X, cause="narrowing cast", backward=True)
def in_a_custom_backward_pass(x):
    def backward(_, gradient):
        return (gradient.astype(bf16).astype(f32),)  # HERE

    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), backward)
    return jax.grad(lambda x: jnp.sin(identity(x)).sum())(x)


class CauseTest(parameterized.TestCase):
    @parameterized.named_parameters(CASES)
    def test_the_first_line(self, function, args, facts):
        if function is in_a_custom_backward_pass and jax.__version_info__ < (0, 12, 2):
            self.skipTest("This version of JAX gives a custom rule the line of the call.")
        report = rounding_error(function, *args)
        first = report.lines[0]
        self.assertEqual(
            (first.location.line, {name: getattr(first, name) for name in facts}), (marked(function), facts), report
        )
        self.assertGreater(first.share, 0.8)
        self.assertIn(first.fix, str(report))
        if first.cause == "cancellation":
            self.assertEqual(first.cancels_at.line, marked(function, "CANCELS"))

    def test_excess_precision_counts(self):
        def function(x):
            return ((x + 256) - 255).astype(f32)

        x = jnp.asarray(X, bf16)
        expected = np.asarray(x, float) + 1
        error = np.linalg.norm(np.asarray(jax.jit(function)(x)) - expected) / np.linalg.norm(expected)
        report = rounding_error(function, x)
        self.assertAlmostEqual(report.relative_error, error, 9)
        self.assertEqual(report.notes, ())


def narrow(x):
    return x.astype(bf16).astype(f32)  # HERE


def exactly(x):
    return x


def on_devices(function, axis_type=AxisType.Auto, **specs):
    mesh = devices.make_mesh((2, 2), ("a", "b"), axis_types=(axis_type,) * 2)
    return jax.shard_map(function, mesh=mesh, **specs)


def halve_until_small(n, x):
    return lax.while_loop(lambda c: c[0] > 0, lambda c: (c[0] - 1, n(c[1]) * 1.01), ((x[0] * 4).astype(int), x))[1]


# Each is a function of the narrowing and of X.
CONSTRUCTS = {
    "jit": lambda n, x: jax.jit(lambda x: jnp.exp(n(x)), donate_argnums=0)(x),
    "vmap": lambda n, x: jax.vmap(lambda row: n(row) @ row)(x),
    "scan": lambda n, x: lax.scan(lambda c, row: (n(c * row) / 1.5, c.sum() * x[0]), x[0], x, reverse=True),
    "scan_of_inexact_rows": lambda n, x: lax.scan(lambda c, row: (c * row * n(x[1]), None), x[0], n(x))[0],
    "nested_scans": lambda n, x: lax.map(lambda row: lax.fori_loop(0, 3, lambda i, c: n(c) * row[i], row), x),
    "while_under_vmap": lambda n, x: jax.vmap(lambda row: halve_until_small(n, row))(x),
    "cond": lambda n, x: lax.cond(x[0, 0] > 0, lambda y: jnp.log(n(y * y)), lambda y: y, n(x)),
    "remat_and_grad": lambda n, x: jax.grad(lambda x: jax.checkpoint(lambda x: jnp.sin(n(x)) ** 2)(x).sum())(x),
    "grad_of_a_scan": lambda n, x: jax.grad(
        lambda x: lax.scan(lambda c, r: (jnp.tanh(n(c * r)), None), x[0], x)[0].sum()
    )(x),
    "custom_jvp": lambda n, x: jax.nn.softplus(n(x)) + jax.nn.relu(x) + jax.nn.log_softmax(n(x)),
    "indexing": lambda n, x: jnp.zeros(4).at[jnp.array([0, 1, 0, 3])].add(n(x)[jnp.array([5, 1, 1, 2]), 3]),
    "linear_algebra": lambda n, x: jnp.linalg.solve(n(x @ x.T) + 9 * jnp.eye(8), x),
    "convolution_and_pooling": lambda n, x: lax.reduce_window(
        jnp.convolve(n(x[0]), x[1]), 0.0, lax.add, [2], [1], "VALID"
    ),
    "complex": lambda n, x: jnp.fft.fft(n(x)) * 1j,
    "random": lambda n, x: (
        n(x) * jax.random.normal(jax.random.key(0), x.shape) + jax.random.gamma(jax.random.key(1), 2.0)
    ),
    "shard_map": lambda n, x: on_devices(
        lambda x, y: (lax.psum(n(x) * n(y), "a"), lax.all_gather(n(x), "b")[0]),
        in_specs=(P("a", "b"), P()),
        out_specs=(P(None, "b"), P("a", "b")),
    )(x, x[0, 0] * 1.1),
}


class ConstructTest(parameterized.TestCase):
    @parameterized.named_parameters(CONSTRUCTS.items())
    def test_the_error_is_that_of_the_narrowing(self, construct):
        report = rounding_error(lambda x: construct(narrow, x), X)
        got, expected = (
            np.concatenate([*map(np.ravel, jax.tree.leaves(jax.jit(construct, static_argnums=0)(n, X)))])
            for n in (narrow, exactly)
        )
        error = np.linalg.norm(got - expected) / np.linalg.norm(expected)
        self.assertAlmostEqual(report.relative_error / error, 1, delta=0.01)
        share = sum(line.share for line in report.lines if line.location and line.location.line == marked(narrow))
        self.assertAlmostEqual(share, 1, delta=0.03, msg=report)
        self.assertEqual((report.notes, report.divergences), ((), ()))

    @parameterized.parameters(AxisType.Auto, AxisType.Explicit)
    def test_sharded_arguments(self, axis_type):
        mesh = devices.make_mesh((2, 2), ("a", "b"), axis_types=(axis_type,) * 2)
        x = jax.device_put(X, NamedSharding(mesh, P("a", "b")))
        summed = jax.shard_map(lambda x: lax.psum(narrow(x), "b"), in_specs=P("a", "b"), out_specs=P("a"))
        with jax.set_mesh(mesh):
            report = rounding_error(lambda x: jnp.tanh(summed(x * x) / 9).sum(0), x)
        self.assertAlmostEqual(report.lines[0].share, 1, delta=0.02)

    @parameterized.parameters((1 << 18, 100), (1 << 16, 300), (4, 40_000))
    def test_a_loop_that_is_too_long_to_keep(self, size, length):
        def function(x, is_counted):
            def step(i, x):
                return x + narrow(jnp.sqrt(x) * (1 + i % 3) / length)

            return lax.fori_loop(0, length if is_counted else jnp.int32(length) + (x[0] < 0), step, x)

        for is_counted in (True, False):
            report = rounding_error(function, np.resize(X, size), is_counted)
            self.assertAlmostEqual(sum(line.share for line in report.lines), 1, delta=0.01)
            self.assertAlmostEqual(sum(share for _, share in report.by_iteration), 1, delta=0.01)
            self.assertEqual(report.notes, ())

    @parameterized.product(x64=[False, True], reference=["float64", np.float32])
    def test_the_reference(self, x64, reference):
        with jax.enable_x64(x64):
            report = rounding_error(running_mean, jnp.ones(4, bf16), reference=reference)
        self.assertAlmostEqual(report.relative_error, 1 - 1 / (3 - 2 * (1 - 1 / 1024) ** 3000), 4)
        self.assertEqual((report.lines[0].cause, jax.config.jax_enable_x64), ("absorption", False))

    def test_side_effects_happen_once(self):
        seen, ref = [], jax.new_ref(jnp.zeros(()))

        def fetch():
            seen.append("fetched")
            return np.float32(2 * seen.count("fetched") + 0.3)

        def function(x):
            def step(total, _):
                jax.debug.callback(lambda: seen.append("printed"), ordered=True)
                return total * narrow(io_callback(fetch, jax.ShapeDtypeStruct((), f32), ordered=True)), None

            ref[...] += 1
            return lax.scan(step, x, length=2)[0]

        report = rounding_error(function, 1.0)
        self.assertEqual((sorted(seen), ref[...]), (["fetched"] * 2 + ["printed"] * 2, 1))
        self.assertAlmostEqual(report.relative_error, abs(float(report.result) / (2.3 * 4.3) - 1), 6)
        rounding_error(lambda: jax.debug.callback(seen.clear) or ref.__setitem__(..., ref[...] + 1))
        self.assertEqual((seen, ref[...]), ([], 2))

    def test_under_the_checks(self):
        with jaxact.error_checking_behavior(all="raise", strict=True):
            self.assertEqual(rounding_error(positions, X).lines[0].location.line, marked(positions))


class DivergenceTest(parameterized.TestCase):
    def test_a_branch(self):
        def function(x):
            is_above = narrow(x) > 1  # HERE
            return lax.cond(is_above, lambda: x + 9, lambda: x)

        report = rounding_error(function, 1.001)
        self.assertEqual(
            [(found.kind, found.location.line) for found in report.divergences], [("branch", marked(function))]
        )
        self.assertAlmostEqual(report.relative_error, 9 / 10.001, 5)
        self.assertIn("take different branches", str(report))

    def test_an_iteration_count(self):
        def function(x):
            def goes_on(state):
                return state[1] > 1.001  # HERE

            return lax.while_loop(goes_on, lambda state: (state[0] + 1, narrow((state[1] + 1) / 2)), (0, x))

        report = rounding_error(function, 2.0)
        [found] = report.divergences
        self.assertEqual((found.kind, found.location.line), ("iteration count", marked(function)))
        self.assertEqual(report.outputs[0].differing, 1)

    def test_an_index(self):
        def function(x):
            return jnp.arange(3.0)[jnp.argmax(narrow(x))]  # HERE

        [found] = rounding_error(function, np.float32([1, 1.001, 0])).divergences
        self.assertEqual((found.kind, found.operation, found.location.line), ("index", "argmax", marked(function)))


class OutputTest(parameterized.TestCase):
    def test_each_kind(self):
        def function(x, key, *, label):
            return {label: narrow(x), "count": (narrow(x) > x).sum(), "key": jax.random.split(key), "sign": x > 0}

        report = rounding_error(function, X, jax.random.key(0), label="y")
        found = {output.name: (output.relative_error, output.differing) for output in report.outputs}
        expected = {"count": (None, 1), "key": (None, 0), "sign": (None, 0), "y": (report.relative_error, 0)}
        self.assertEqual(found, {f"result['{name}']": value for name, value in expected.items()})

    @parameterized.parameters(
        (lambda x: x.argmax(), 0, "no output is floating-point, and the others are the same"),
        (lambda x: x * 0, 0, "all zero in both runs"),
        (lambda x: narrow(x) - x, math.inf, "should be all zero"),
        (lambda x: jnp.log(x - x), 0, "in both runs in 128 of its elements"),
        (
            lambda x: jnp.exp(x.astype(jnp.float16) * 20) * 0.5,
            math.inf,
            "exp in float16 first gave a NaN or an infinity",
        ),
        (lambda x: jnp.sqrt(-abs(narrow(x) - narrow(narrow(x) + 1e-5))), math.inf, "in the reference alone"),
        (lambda x: x[:0] * 0.1, 0, "all zero"),
    )
    def test_a_clear_answer(self, function, error, words):
        report = rounding_error(function, X)
        self.assertEqual(report.relative_error, error)
        self.assertIn(words, str(report))

    def test_a_mask_of_infinities(self):
        report = rounding_error(lambda x: jax.nn.log_softmax(jnp.where(x > 1.5, narrow(x), -jnp.inf)), X)
        self.assertEqual((report.lines[0].location.line, round(report.lines[0].share, 1)), (marked(narrow), 1))

    def test_the_page_and_the_plots(self):
        report = rounding_error(running_mean, jnp.ones(4, bf16))
        line = dataclasses.replace(report.lines[0], scope=("<b>\x1b",))
        shown = dataclasses.replace(report, lines=(line,), by_layer=(("$a_{$", 1),))
        self.assertIn("&lt;b&gt;", shown._repr_html_())
        self.assertNotIn("\x1b", str(shown))
        path = self.create_tempfile("layers.png")
        shown.plot(path=path.full_path)
        self.assertStartsWith(path.read_bytes(), b"\x89PNG")
        errors = report.plot("iteration").axes[0].lines[0].get_ydata()
        self.assertAlmostEqual(errors[-1], report.relative_error, 2)
        self.assertRaisesRegex(ValueError, "no loop", rounding_error(narrow, X).plot, "iteration")

    def test_bad_input(self):
        self.assertRaisesRegex(TypeError, "takes a function", rounding_error, X)
        self.assertRaisesRegex(ValueError, "reference must be", rounding_error, narrow, X, reference=bf16)
        self.assertRaisesRegex(ValueError, "cannot run under", jax.jit(lambda x: rounding_error(narrow, x)), X)


if __name__ == "__main__":
    absltest.main()
