"""The tables of operations say what XLA does with NaNs and infinities."""

import functools
import inspect

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import primitives

from jaxact._src.errors.analysis import operations
from jaxact._src.rewrite import walk
from tests import devices
from tests.errors_oracle import extremes

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_disable_most_optimizations", True)  # Those of LLVM, which take most of the time.

WITH_INFINITY = ("float8_e5m2", "float16", "bfloat16", "float32", "float64")
REAL = ("float8_e4m3fn", *WITH_INFINITY)
COMPLEX = ("complex64", "complex128")
# JAX lowers these, and some version of XLA refuses to compile them.
UNSUPPORTED = {"complex": REAL[:4], "conj": REAL[:4], "erfc": REAL[:2], "fma": REAL[:4], "fmuladd": REAL[:2]}

# Each is called with one array for each of its parameters.
SPELLINGS = {
    "add_any": lambda x, y: primitives.add_jaxvals_p.bind(x, y),
    "reduce_precision": lambda x: lax.reduce_precision(x, 4, 2),
}
LISTED = operations.TAME | operations.OVERFLOWING | operations.PARTIAL
ELEMENTWISE = {name: getattr(lax, name) for name in LISTED if hasattr(lax, name)} | SPELLINGS
# Whether these keep NaNs depends on their parameters.
ELEMENTWISE |= {
    **{f"integer_pow {y}": lambda x, y=y: lax.integer_pow(x, y) for y in (-1, 0, 3)},
    **{f"pow x, {y}": lambda x, y=y: lax.pow(x, np.array(y, x.dtype)) for y in (0, 0.5)},
    **{f"pow {base}, x": lambda x, base=base: lax.pow(np.array(base, x.dtype), x) for base in (0, 1)},
    **{f"convert {to}": lambda x, to=to: x.astype(to) for to in ("float8_e4m3fnuz", "float4_e2m1fn", "bfloat16")},
}
# Each takes a matrix, and mixes the elements of each row.
ALONG_ROWS = {
    **{name: functools.partial(getattr(lax, name), axes=(1,)) for name in operations.REDUCTIONS},
    **{name: functools.partial(getattr(lax, name), axis=1) for name in operations.CUMULATIONS},
    "dot_general": lambda x: x @ np.zeros((x.shape[1], 2), x.dtype),
    "dot_general to integers": lambda x: lax.dot(x, np.ones((x.shape[1], 2), x.dtype), preferred_element_type=np.int32),
    "max fused into a sum": lambda x: lax.reduce_sum(lax.max(x, np.zeros((), x.dtype)), [1]),
    "clamp fused into a sum": lambda x: lax.reduce_sum(lax.clamp(np.zeros((), x.dtype), x, np.ones((), x.dtype)), [1]),
}
# Each takes a matrix, and only moves its elements.
MOVES = {
    "broadcast_in_dim": lambda x: lax.broadcast(x, [2]),
    "concatenate": lambda x: lax.concatenate([x, x], 1),
    "copy": jnp.copy,
    "name": lambda x: checkpoint_name(x, "saved"),
    "optimization_barrier": lax.optimization_barrier,
    "reshape": jnp.ravel,
    "rev": jnp.flip,
    "split": lambda x: lax.split(x, [1, 1]),
    "squeeze": lambda x: lax.squeeze(x[None], [0]),
    "stack": lambda x: lax.stack([x, x]),
    "stop_gradient": lax.stop_gradient,
    "tile": lambda x: lax.tile(x, (2, 1)),
    "transpose": jnp.transpose,
    "unstack": lax.unstack,
}


def arity(function):
    return sum(p.default is p.empty for p in inspect.signature(function).parameters.values())


def claims_to_keep_nans(function, operands):
    """False too if the operation is not defined for the type."""
    try:
        # A vector of combinations stands for an operand of any size, so the claim for a small one is taken.
        jaxpr = jax.make_jaxpr(function)(*(x[:8] if x.ndim == 1 else x for x in operands))
    except TypeError:
        return False
    return all(map(operations.keeps_every_nan, walk.flatten(jaxpr).ops))


def evaluate(functions, operands_of):
    """The results of the functions that claim to keep NaNs, from one program, since compiling is the whole cost."""
    operands = {name: operands_of(f) for name, f in functions.items()}
    operands = {name: found for name, found in operands.items() if claims_to_keep_nans(functions[name], found)}
    results = jax.jit(lambda given: {name: functions[name](*given[name]) for name in given})(operands)
    return {name: (operands[name], np.asarray(result)) for name, result in results.items()}


def with_nans(dtype):
    is_complex = jnp.issubdtype(dtype, jnp.complexfloating)
    nans = [complex(np.nan, 0), complex(0, np.nan), complex(np.inf, np.nan)] if is_complex else [np.nan, -np.nan]
    return np.concatenate([extremes.values(dtype), np.array(nans).astype(dtype)])


@functools.cache
def elementwise_results(dtype):
    if jnp.finfo(dtype).bits == 8:
        devices.require_a_cpu("XLA compiles special functions of 8-bit floats only for a CPU.")

    def combinations(function):
        values = with_nans(np.dtype(dtype))
        return [grid.ravel() for grid in np.meshgrid(*[values] * arity(function))]

    return evaluate({n: f for n, f in ELEMENTWISE.items() if dtype not in UNSUPPORTED.get(n, ())}, combinations)


def counterexamples(dtype, names, is_wrong):
    found = {}
    for name, (operands, result) in elementwise_results(dtype).items():
        if name in names and (wrong := np.flatnonzero(is_wrong(np.stack(operands), result))).size:
            found[name] = f"{[x[wrong[0]].item() for x in operands]} gives {result[wrong[0]]}"
    return found


class TablesTest(parameterized.TestCase):
    @parameterized.parameters(*REAL, *COMPLEX)
    def test_elementwise_operations_keep_nans(self, dtype):
        def loses_nan(operands, result):
            return np.isnan(operands).any(0) & ~np.isnan(result)

        self.assertContainsSubset(["add", "mul", "neg"], elementwise_results(dtype))
        self.assertEmpty(counterexamples(dtype, ELEMENTWISE, loses_nan))

    @parameterized.parameters(*WITH_INFINITY)
    def test_tame_operations_make_no_nan_or_infinity(self, dtype):
        def makes_either(operands, result):
            makes_nan = np.isnan(result) & ~np.isnan(operands).any(0)
            return makes_nan | (np.isinf(result) & np.isfinite(operands).all(0))

        self.assertEmpty(counterexamples(dtype, operations.TAME, makes_either))

    @parameterized.parameters(*WITH_INFINITY)
    def test_overflowing_operations_make_no_nan_from_finite_operands(self, dtype):
        def makes_nan(operands, result):
            subnormal = (operands != 0) & (abs(operands) < jnp.finfo(dtype).tiny)  # XLA is erratic on these.
            return np.isnan(result) & (np.isfinite(operands) & ~subnormal).all(0)

        self.assertEmpty(counterexamples(dtype, operations.OVERFLOWING, makes_nan))

    @parameterized.parameters(*REAL, *COMPLEX)
    def test_reductions_keep_nans(self, dtype):
        for length in (3, 1031) if dtype in ("float32", "bfloat16") else (3,):  # XLA has other kernels for long rows.
            others = extremes.values(np.dtype(dtype))
            rows = np.repeat(others, 3 * length).reshape(len(others), 3, length)
            rows[:, range(3), [0, length // 2, length - 1]] = np.nan
            results = evaluate(ALONG_ROWS, lambda _, rows=rows: [rows.reshape(-1, rows.shape[-1])])
            self.assertIn("reduce_sum", results)
            kept = {name: np.isnan(y.reshape(len(y), -1)).any(1).all() for name, (_, y) in results.items()}
            self.assertEmpty([name for name in kept if not kept[name]], f"Rows of {length}")

    @parameterized.parameters(30, 128)  # XLA has other kernels for large arrays.
    def test_pooling_and_products_show_a_nan_unless_they_are_said_to_swallow_it(self, size):
        groups = np.array([size // 2] * 2, np.int32)
        functions = {
            "max pool": lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2), "VALID"),
            "min pool": lambda x: lax.reduce_window(x, np.inf, lax.min, (2, 2), (2, 2), "VALID"),
            "sum pool": lambda x: lax.reduce_window(x, 0.0, lax.add, (2, 2), (2, 2), "VALID"),
            "ragged_dot": lambda x: lax.ragged_dot(x, np.zeros((2, size, 2), x.dtype), groups),
            "scaled_dot": lambda x: lax.scaled_dot(x, np.zeros((size, 2), x.dtype)),
            "convolution": lambda x: lax.conv(x[None], np.zeros((1, size, 2), x.dtype), (1,), "VALID"),
        }
        ones = np.ones((size, size), np.float32)
        graphs = {name: walk.flatten(jax.make_jaxpr(function)(ones)) for name, function in functions.items()}
        claimed = [
            name
            for name, graph in graphs.items()
            if not any(operations.swallows_nan(op) for op in graph.ops if any(map(operations.can_be_nan, op.inputs)))
        ]
        self.assertContainsSubset(["sum pool", "ragged_dot", "scaled_dot"], claimed)
        run = jax.jit(lambda x: {name: jnp.isnan(functions[name](x)).any() for name in claimed})
        for position in (0, 1, size, size * size - 1):
            x = ones.copy()
            x.flat[position] = np.nan
            self.assertEmpty([name for name, shows in run(x).items() if not shows])

    def test_moves_keep_nans(self):
        self.assertContainsSubset(operations.REARRANGEMENTS, MOVES)
        move = jax.jit(lambda x: {name: function(x) for name, function in MOVES.items()})
        for position in range(4):
            results = move(np.where(np.arange(4) == position, np.nan, 1).reshape(2, 2))
            self.assertEmpty([name for name, result in results.items() if not np.isnan(result).any()])

    def test_every_listed_operation_that_jax_has_is_tried(self):
        self.assertContainsSubset(
            {name for name in LISTED if hasattr(lax, f"{name}_p")}, elementwise_results("float32")
        )


if __name__ == "__main__":
    absltest.main()
