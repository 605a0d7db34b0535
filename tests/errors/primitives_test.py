"""Faults are seen inside and after the less common operations, and a masked row passes through them."""

import functools

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import P, lax
from jax.experimental import pallas, sparse
from jax.experimental.custom_partitioning import custom_partitioning
from jax.interpreters import mlir

import jaxact
from tests import devices
from tests.errors.support import error_of, marked_fault

jax.config.update("jax_num_cpu_devices", 2)

PADDED = np.array([[1, 2, 3, 4], [4, 1, 2, 2], [2, 2, 5, 1], [0, 0, 0, 0]], np.float32)
WITH_ZERO = np.array([2.0, 0.0, 1.0], np.float32)
WIDE = np.array([0, 2**32 + 1])
CASES = []


def case(*args, says=(), eager=False, x64=False):
    def register(function):
        CASES.append((f"{function.__name__}_jitted", jax.jit(function), function, args, says, x64))
        CASES.extend([(f"{function.__name__}_eager", function, function, args, says, x64)] * eager)

    return register


def on_two_devices(function, in_specs=P("i"), out_specs=P("i")):  # noqa: B008
    mesh = devices.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
    return jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs)


def interpreted(kernel, x, **options):
    return pallas.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=True, **options)(x)


def max_pool(x, window=(1, 2), strides=(1, 2), padding="VALID"):
    return lax.reduce_window(x, -np.inf, lax.max, window, strides, padding)


def as_a_primitive(function):
    """As a library wraps a function to give it rules of its own."""
    primitive = jax.extend.core.Primitive(function.__name__)
    primitive.def_abstract_eval(lambda *avals: jax.make_jaxpr(function)(*avals).out_avals[0])
    mlir.register_lowering(primitive, mlir.lower_fun(function, multiple_results=False))
    return primitive.bind


# Sums into a buffer


@case(np.array([np.inf, -np.inf], np.float32), says=["scatter-add made a NaN", "element [3]"], eager=True)
def segment_sum_of_opposite_infinities(x):
    return jax.ops.segment_sum(x, jnp.array([3, 3]), 100)  # FAULT: nan


@case(np.full(100, np.inf, np.float32), np.array([-np.inf], np.float32))
def infinity_added_to_its_opposite(buffer, x):
    return buffer.at[jnp.array([3])].add(x)  # FAULT: nan


@case(np.array([np.inf, -np.inf], np.float32), eager=True)
def infinities_in_separate_segments(x):
    return jax.ops.segment_sum(x, jnp.array([3, 4]), 100)


# Indices and divisors


@case(WIDE, says=["4294967297", "element [1]"], eager=True, x64=True)
def wide_index_in_a_read(i):
    return jnp.arange(5.0)[i]  # FAULT: oob


@case(WIDE, says=["4294967297", "axis 1"], eager=True, x64=True)
def wide_index_beside_another_in_a_write(i):
    return jnp.zeros((3, 5)).at[jnp.array([0, 1], np.int32), i].set(1)  # FAULT: oob


@case(-WIDE, says=["index -4294967297"], eager=True, x64=True)
def wide_index_along_an_axis(i):
    return jnp.take_along_axis(jnp.arange(5.0), i, 0)  # FAULT: oob


@case(WIDE.astype(np.uint64), says=["4294967297"], eager=True, x64=True)
def wide_unsigned_index(i):
    return jnp.arange(5.0)[i]  # FAULT: oob


@case(WIDE, says=["4294967297"], eager=True, x64=True)
def wide_scalar_index_beside_a_slice(i):
    return jax.vmap(lambda i: jnp.ones((5, 3))[i, 1:])(i)  # FAULT: oob


@case(WIDE, says=["4294967297"], eager=True, x64=True)
def wide_scalar_indices(i):
    return jnp.ones((3, 5))[i[0], i[1]]  # FAULT: oob


@case(np.array([-5, 4]), eager=True, x64=True)
def wide_indices_in_range(i):
    return jnp.arange(5.0)[i], jnp.take_along_axis(jnp.arange(5.0), i, 0)


@case(WIDE, x64=True)
def index_that_the_user_narrowed(i):
    return jnp.arange(5.0)[i.astype(np.uint32)]


@case(np.array([2, 0], np.int8), says=["7 % 0", "element [1]"], eager=True)
def fmod_by_a_narrower_zero(x):
    return jnp.fmod(jnp.full((3, 2), 7)[0], x)  # FAULT: divide


@case(np.array([2, 0], np.int32))
def fmod_by_zero_discarded(x):
    return jnp.where(x != 0, jnp.fmod(7, x), 0)


# Operations that hold a function


@case(WITH_ZERO, says=["1 / 0"], eager=True)
def divisor_in_apply(x):
    def squash(v):
        return jnp.tanh(1 / v)  # FAULT: divide

    return x.at[jnp.array([0, 1])].apply(squash)


@case(-PADDED, says=["sqrt(-4)"])
def nan_swallowed_in_apply_to_rows(x):
    return x.at[jnp.array([1]), :1].apply(lambda v: jnp.where(jnp.sqrt(v) > 0, 1.0, 0.0))  # FAULT: nan


@case(WITH_ZERO, says=["index 3"])
def index_of_apply(x):
    return x.at[jnp.array([0, 3])].apply(jnp.sin)  # FAULT: oob


@case(WITH_ZERO)
def apply_leaves_the_zero_alone(x):
    return x.at[jnp.array([0, 2, 2])].apply(lambda v: 1 / v)


@case(WITH_ZERO, eager=True)
def divisor_in_reduce(x):
    def combine(a, b):
        return a + jnp.tanh(1 / b)  # FAULT: divide

    return lax.reduce(x, 0.0, combine, [0])


@case(np.arange(600, dtype=np.int32).reshape(2, 300) - 400)
def divisor_in_a_long_reduce(x):
    return lax.reduce(x, 0, lambda a, b: a | lax.div(1 << 20, b), [1])  # FAULT: divide


@case(np.linspace(1, 2, 300, dtype=np.float32))
def sound_reduce(x):
    return lax.reduce(x, 0.0, lambda a, b: jnp.sqrt(a * a + b * b), [0])


def partitioned(function):
    def partition(mesh, operands, result):
        return mesh, function, result.sharding, (operands[0].sharding,)

    wrapped = custom_partitioning(function)
    wrapped.def_partition(partition, sharding_rule="i j -> i j")
    return wrapped


@case(PADDED, says=["1 / 0"])
def divisor_in_custom_partitioning(x):
    def squash(v):
        return jnp.tanh(1 / v)  # FAULT: divide

    mesh = devices.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
    return partitioned(squash)(lax.with_sharding_constraint(x, jax.NamedSharding(mesh, P("i"))))


# Pallas


@case(PADDED, says=["1 / 0"], eager=True)
def divisor_in_a_kernel(x):
    def kernel(source, target):
        target[...] = jnp.tanh(1 / source[...])  # FAULT: divide

    rows = pallas.BlockSpec((2, 4), lambda i: (i, 0))
    return interpreted(kernel, x, grid=(2,), in_specs=[rows], out_specs=rows)


@case(PADDED, says=["index 4"])
def index_in_a_kernel(x):
    def kernel(source, target):
        row = pallas.program_id(0)
        target[row] = source[row + 1]  # FAULT: oob

    return interpreted(kernel, x, grid=(4,))


@case(PADDED, says=["uninitialized memory"])
def output_that_a_kernel_never_wrote(x):
    def kernel(source, target):
        target[0] = source[0]

    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pallas.pallas_call(kernel, shape, interpret=True)(x)  # FAULT: nan


@case(PADDED, eager=True)
def partial_block_of_a_kernel(x):
    def kernel(source, target):
        target[...] = jnp.where(source[...] > 1, source[...], 0)

    rows = pallas.BlockSpec((3, 4), lambda i: (i, 0))
    return interpreted(kernel, x, grid=(2,), in_specs=[rows], out_specs=rows)


@case(PADDED)
def kernel_on_each_device(x):
    def kernel(source, target):
        target[...] = jnp.tanh(lax.axis_index("i") / source[...])  # FAULT: nan

    mesh = devices.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,))
    run = functools.partial(interpreted, kernel)
    return jax.shard_map(run, mesh=mesh, in_specs=P("i"), out_specs=P("i"), check_vma=False)(x[::-1])


@case(WITH_ZERO)
def divisor_in_run_state(x):
    def squash(ref):
        ref[...] = jnp.tanh(1 / ref[...])  # FAULT: divide

    return pallas.run_state(squash)(x)


# NaNs that leave no trace


@case(-PADDED, says=["sqrt(-1)"], eager=True)
def nan_cast_by_a_product(x):
    root = jnp.sqrt(x)  # FAULT: nan
    return lax.dot(root, x, preferred_element_type=np.int32)


@case(np.arange(128 * 128, dtype=np.float32).reshape(128, 128) - 1, says=["sqrt(-1)"])
def nan_in_a_large_max_pool(x):
    root = jnp.sqrt(x)  # FAULT: nan
    return max_pool(root, (2, 2), (2, 2))


# Devices


@case(np.array([0, 99, 1, 2]), says=["index 99"])
def bad_read_lands_on_another_device(i):
    def totals(i):
        values = jnp.arange(8.0)[i]  # FAULT: oob
        return lax.psum_scatter(values, "i")[None]

    return on_two_devices(totals)(i)[1]


@case(np.array([0, 99, 1, 2]))
def bad_read_lands_on_a_device_that_is_left_out(i):
    return on_two_devices(lambda i: lax.psum_scatter(jnp.arange(8.0)[i], "i", tiled=True))(i)[0]


@case(np.array([0, 99, 1, 2]), says=["index 99"])
def bad_read_in_the_gradient_of_all_gather(i):
    def loss(w, i):
        weights = jnp.arange(8.0)[i]  # FAULT: oob
        return (lax.all_gather(w, "i", tiled=True) * weights).sum(keepdims=True)

    return jax.grad(lambda w: on_two_devices(loss)(w, i).sum())(jnp.ones(2))[1]


def double(source, target):
    target[...] = 2 * source[...]


def times_sparse(layout, x):
    matrix = layout.fromdense(jnp.eye(4), nse=4)
    return (matrix @ x.T).T


# In each, a row of the result depends on that row of the operand alone.
ROW_WISE = {
    "approx_top_k": lambda x: lax.approx_max_k(x, 2)[0],
    "bcoo_product": functools.partial(times_sparse, sparse.BCOO),
    "bcoo_rows": lambda x: sparse.BCOO.fromdense(jnp.eye(4), nse=4) @ x,
    "bcsr_product": functools.partial(times_sparse, sparse.BCSR),
    "custom_partitioning": partitioned(lambda x: x * 2),
    "max_pool_cotangent": lambda x: jax.grad(lambda x: (max_pool(x, (1, 3), (1, 2), "SAME") ** 2).sum())(x),
    "max_pool_tangent": lambda x: jax.jvp(max_pool, (x,), (x,))[1],
    "pallas_call": functools.partial(interpreted, double),
    "ragged_dot": lambda x: lax.ragged_dot(x, jnp.ones((2, 4, 3)), jnp.array([2, 2])),
    "reduce_window": lambda x: lax.reduce_window(x, 1.0, lax.mul, (1, 2), (1, 1), "SAME"),
    "scaled_dot": lambda x: lax.scaled_dot(x, jnp.ones((4, 3))),
}


def spoilt_by_nan(x):
    return x / x.sum(1, keepdims=True)


def spoilt_by_index(x):
    return x[jnp.where(x.sum(1) > 0, jnp.arange(4), 9)]


class PrimitivesTest(parameterized.TestCase):
    @parameterized.named_parameters(CASES)
    def test_case(self, function, source, args, says, x64):
        with jax.enable_x64(x64):
            args, fault = [jnp.asarray(arg) for arg in args], marked_fault(source)
            if fault is None:
                jax.tree.map(np.testing.assert_array_equal, jaxact.checked(function)(*args), function(*args))
                return
            with self.assertRaises(jaxact.JaxValueError) as caught:
                jaxact.checked(function)(*args)
        origin = caught.exception.origin
        self.assertEqual((origin.file, origin.line, origin.kind), (__file__, *fault), caught.exception)
        for text in says:
            self.assertIn(text, str(caught.exception))

    @parameterized.named_parameters(ROW_WISE.items())
    def test_a_spoilt_row_is_a_fault_only_if_it_is_kept(self, operation):
        @jax.jit
        def masked(x, by_index, kept):
            rows = jnp.where(by_index, spoilt_by_index(x), spoilt_by_nan(x))
            return jnp.where(jnp.arange(4)[:, None] < kept, operation(rows), 0)

        for by_index, kind in ((False, jaxact.NaNError), (True, jaxact.BoundsError)):
            self.assertIsNone(error_of(masked, PADDED, by_index, 3))
            self.assertIsInstance(error_of(masked, PADDED, by_index, 4), kind)

    def test_a_ragged_product_keeps_its_groups_apart(self):
        @jax.jit
        def forward(ids, sizes):
            return lax.ragged_dot(PADDED + 1, jnp.ones((3, 4, 2))[ids], sizes)[:2]

        @jax.jit
        def backward(x, sizes):
            return jax.grad(lambda w: lax.ragged_dot(spoilt_by_index(x), w, sizes).sum())(jnp.ones((3, 4, 2)))[:2]

        self.assertIsNone(error_of(forward, np.array([0, 9]), np.array([2, 2])))
        self.assertIsNotNone(error_of(forward, np.array([0, 9]), np.array([1, 3])))
        self.assertIsNone(error_of(backward, PADDED, np.array([1, 2, 1])))
        self.assertIsNone(error_of(backward, PADDED, np.array([1, 2, 0])))
        self.assertIsNotNone(error_of(backward, PADDED, np.array([1, 3, 0])))

    @parameterized.named_parameters(
        ("where", lambda scores, seen: jnp.where(seen, scores, -1e9)),
        ("added_infinity", lambda scores, seen: scores + jnp.where(seen, 0, -np.inf)),
        ("added_billion", lambda scores, seen: scores + jnp.where(seen, 0, -1e9)),
    )
    def test_attention_hides_a_padded_token(self, mask):
        def loss(weights, tokens, seen):
            x = jnp.asarray(PADDED + 1)[tokens] / 4
            query, key, value = x @ weights
            mixed = jax.nn.softmax(mask(query @ key.T, seen)) @ value
            return (mixed.sum(1) * jnp.array([1, 1, 0])).sum()

        step, causal = jax.jit(jax.value_and_grad(loss)), np.tri(3, dtype=bool)
        weights = np.random.default_rng(0).normal(size=(3, 4, 4)).astype(np.float32) / 4
        self.assertIsNone(error_of(step, weights, np.array([0, 1, 9]), causal))
        self.assertIsNone(error_of(step, weights, np.array([0, 1, 9]), np.tile([True, True, False], (3, 1))))
        self.assertIn("index 9", str(error_of(step, weights, np.array([0, 1, 9]), causal.T)))
        self.assertIn("index 8", str(error_of(step, weights, np.array([0, 8, 9]), causal)))

    def test_a_primitive_of_a_library_is_checked_inside(self):
        def set_if(buffer, index, is_wanted):
            return buffer.at[index].set(lax.select(is_wanted, np.float32(7), jnp.copy(buffer[index])))

        update = jax.jit(as_a_primitive(set_if))
        self.assertIsNone(error_of(update, WITH_ZERO, 3, False))
        error = error_of(update, WITH_ZERO, 3, True)
        self.assertEqual((error.origin.index.value, error.origin.location.function), (3, "set_if"))

    def test_diffrax_saves_in_lanes_that_finish_apart(self):
        def saved_times(y0):
            times = diffrax.SaveAt(ts=jnp.array([0.1, 0.3, 1.0]))
            term, controller = diffrax.ODETerm(lambda t, y, _: -y * y), diffrax.PIDController(1e-3, 1e-5)
            return diffrax.diffeqsolve(
                term, diffrax.Heun(), 0, 1, 0.1, y0, stepsize_controller=controller, saveat=times
            ).ts

        self.assertIsNone(error_of(lambda: np.asarray(jax.vmap(saved_times)(jnp.array([0.1, 5.0])))))

    def test_a_zero_does_not_hide_an_infinity_from_a_product(self):
        product = jax.jit(lambda x: (jnp.eye(3) @ (1 / x[:, None]))[0])
        self.assertIsNotNone(error_of(product, WITH_ZERO, divide="raise", nan="ignore"))

    def test_strict_checks_allow_the_memory_that_a_kernel_overwrites(self):
        self.assertIsNone(error_of(jax.jit(functools.partial(interpreted, double)), PADDED, all="raise", strict=True))

    def test_reduce_of_an_explicitly_sharded_array(self):
        total = jax.jit(lambda x: lax.reduce(x, 0.0, lambda a, b: a + jnp.tanh(1 / b), [1]))
        with jax.set_mesh(devices.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Explicit,))):
            self.assertIsInstance(error_of(total, jax.device_put(PADDED, P("i"))), jaxact.DivideError)
            self.assertIsNone(error_of(total, jax.device_put(PADDED + 1, P("i"))))

    def test_a_nan_stays_in_its_row_of_a_kernel_that_cannot_be_seen_into(self):
        @jax.jit
        def masked(x, kept):
            result = partitioned(functools.partial(interpreted, double))(spoilt_by_nan(x))
            return jnp.where(jnp.arange(4)[:, None] < kept, result, 0)

        self.assertIsNone(error_of(masked, PADDED, 3))
        self.assertIn("0 / 0", str(error_of(masked, PADDED, 4)))


if __name__ == "__main__":
    absltest.main()
