"""The table of what counts as an error. Each case runs jitted and eagerly; `# FAULT` marks the line to report."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax

import jaxact
from tests import devices
from tests.errors.support import marked_fault

SIGNED = np.array([4.0, -1.0, 0.25], np.float32)
WITH_ZERO = np.array([2.0, 0.0, 1.0], np.float32)
WITH_NAN = np.array([1.0, np.nan, 3.0], np.float32)
BEYOND = np.array([0, 3, 1], np.int32)
CASES = []


def case(*args, says=(), eager=True):
    def register(function):
        CASES.append((f"{function.__name__}_jitted", jax.jit(function), function, args, says))
        CASES.extend([(f"{function.__name__}_eager", function, function, args, says)] * eager)

    return register


# NaNs


@case(SIGNED, says=["log(-1)", "element [1]"])
def nan_in_the_output(x):
    return jnp.log(x) + 1  # FAULT: nan


@case(SIGNED, says=["arccos(4)"])
def discarded_nan_is_not_the_origin(x):
    logs = jnp.where(x > 0, jnp.log(x), 0)
    return logs + jnp.arccos(x)  # FAULT: nan


@case(SIGNED, says=["log(-1)"])
def the_earliest_of_two_faults(x):
    logs = jnp.log(x)  # FAULT: nan
    return jnp.sqrt(x), logs


@case(np.array([-1.0, -2.0], np.float32), says=["sqrt(-2)", "element [1]"], eager=False)
def discarded_element_is_not_the_origin(x):
    root = jnp.sqrt(x)  # FAULT: nan
    return jnp.where(x < -1.5, root, 0)


for swallower, consume in {
    "gt": lambda y: y > 0,
    "a cast to int32": lambda y: y.astype(jnp.int32),
    "a cast to bool": lambda y: y.astype(bool),
    "a cast to float4_e2m1fn": lambda y: y.astype(jnp.float4_e2m1fn),
    "argmax": jnp.argmax,
    "sort": lambda y: jnp.sort(y)[0],
    "top_k": lambda y: lax.top_k(y, 1)[1],
    "pow": lambda y: y**0.0,
    "bitcast": lambda y: jnp.copysign(1.0, y),
    "lt": lambda y: lax.cond(y[1] < 0, lambda: 1, lambda: 2),
}.items():

    def swallowed(x, consume=consume):
        root = jnp.sqrt(x)  # FAULT: nan
        return consume(root)

    swallowed.__name__ = "swallowed_by_" + swallower.replace(" ", "_")
    case(SIGNED, says=[f"swallowed by {swallower}"])(swallowed)


@case(SIGNED, says=["swallowed by gt"])
def a_constant_is_no_previous_value(x):
    h = jnp.log(x)  # FAULT: nan
    return jnp.where(h > 0, h, 0) + jnp.where(h > 1, h, jnp.zeros_like(h))


@case(SIGNED)
def a_choice_between_unrelated_values(x):
    h = jnp.log(x)  # FAULT: nan
    return jnp.where(h > 0, x + 1, x * 2)


@case(SIGNED, BEYOND)
def a_bad_index_that_rejects_a_candidate(x, i):
    candidate = x[i]  # FAULT: oob
    return jnp.where(candidate > 1, candidate, x)


@case(SIGNED)
def a_tested_nan_that_is_computed_with(x):
    h = jnp.log(x)  # FAULT: nan
    return jnp.where(jnp.isnan(h), 0, h) + h * x


@case(SIGNED)
def a_test_inside_jax_is_not_the_programs(x):
    h = jnp.log(x)  # FAULT: nan
    return jax.nn.logsumexp(h), jnp.logaddexp(h[0], 1)


@case(SIGNED)
def handled_nans(x):
    logs = jnp.log(x)
    masked = jnp.where(jnp.isfinite(logs) & (logs > 0), logs, 0)
    return masked, jnp.nan_to_num(logs), jnp.nanmedian(logs), jnp.fmax(logs, 0), logs[0], jnp.isnan(logs)


@case(SIGNED)
def literal_padding(x):
    padded = jnp.pad(x, 1, constant_values=jnp.nan)
    return padded, padded * 2, padded > 0, jnp.where(x > 0, x, jnp.nan) + 1


@case(WITH_NAN)
def missing_data_is_moved_or_handled(x):
    return x[::-1], x.astype(jnp.float16), jnp.nanmean(x * 2), jnp.nanstd(x), jnp.nanmean(x[1:2])


@case(WITH_NAN, says=["already NaN in argument x"])
def missing_data_is_used(x):
    return x.mean()  # FAULT: nan


@case(SIGNED)
def infinities(x):
    assert jnp.asarray(jnp.inf, jnp.float32).ndim == 0
    return jax.nn.softmax(jnp.where(x > 0, x, -jnp.inf)), jnp.log(x * 0), jnp.logaddexp(-jnp.inf, x)


@case(SIGNED, says=["made by exp", "subtract the maximum"])
def overflow(x):
    weights = jnp.exp(x * 100)
    return weights / weights.sum()  # FAULT: nan


@case(SIGNED, says=["-inf - -inf", "fully masked"])
def fully_masked_row(x):
    masked = jnp.where(x > 9, x, -jnp.inf)
    return jax.nn.softmax(masked)  # FAULT: nan


@case(WITH_ZERO, says=["xlogy"])
def zero_log_zero(p):
    logs = jnp.log(p)
    return -(p * logs).sum()  # FAULT: nan


@case(SIGNED * 1000, says=["float8_e4m3fn"])
def narrow_overflow(x):
    return x.astype(jnp.float8_e4m3fn)  # FAULT: nan


@case(np.array([[1.0, 2.0], [2.0, 1.0]], np.float32), says=["cholesky"])
def not_positive_definite(matrix):
    return jnp.linalg.cholesky(matrix)  # FAULT: nan


@case(SIGNED)
def nan_literal_of_jaxs_own(p):
    return jax.scipy.stats.gumbel_l.ppf(p)  # FAULT: nan


@case(SIGNED, says=["sqrt(-1)"])
def nan_replaced_by_jaxs_literal(x):
    root = jnp.sqrt(x)  # FAULT: nan
    return jnp.median(root)


@case(SIGNED)
def printed_nan(x):
    jax.debug.callback(lambda _: None, jnp.log(x))  # FAULT: nan
    return x


# Gradients


@case(SIGNED, says=["backward pass", "guard the operand"])
def gradient_through_where(x):
    def loss(x):
        root = jnp.sqrt(x)  # FAULT: nan
        return jnp.where(x > 0, root, 0).sum()

    return jax.grad(loss)(x)


@case(WITH_ZERO, says=["backward pass"])
def gradient_through_a_guarded_reciprocal(x):
    return jax.grad(lambda x: jnp.where(x != 0, 1 / x, 0).sum())(x)  # FAULT: nan


@case(SIGNED, says=["backward"])
def gradient_through_literal_padding(x):
    def loss(scale):
        padded = jnp.where(x > 0, x, jnp.nan)
        return jnp.nanmean(scale * padded)  # FAULT: nan

    return jax.grad(loss)(2.0)


@case(SIGNED)
def double_where(x):
    return jax.grad(lambda x: jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0).sum())(x)


@case(WITH_ZERO * 0, says=["backward pass", "epsilon"])
def norm_at_zero(x):
    def loss(x):
        return jnp.linalg.norm(x)  # FAULT: nan

    return jax.grad(loss)(x)


@case(np.array([0.0, 1.0], np.float32), says=["backward pass", "infinite gradient"])
def infinite_gradient_that_becomes_a_nan_elsewhere(x):
    def angle(x):
        cosine = x * x
        return jnp.arccos(cosine)  # FAULT: nan

    return jax.grad(lambda x: angle(x * jnp.arange(2) + 1 - jnp.arange(2)).sum())(x)


@case(SIGNED, says=["backward pass"])
def fault_in_a_custom_vjp(x):
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, x), lambda x, g: (g * jnp.log(x),))  # FAULT: nan
    return jax.grad(lambda x: identity(x).sum())(x)


@case(SIGNED)
def fault_in_a_rule_that_is_traced_late(x):
    def logarithm(x):
        return jnp.log(x)  # FAULT: nan

    function = jax.custom_jvp(logarithm)
    function.defjvp(lambda primals, tangents: (function(*primals), tangents[0]))
    return jax.jvp(jax.jit(lambda x: function(x) + 1), (x,), (x,))


@case(WITH_ZERO)
def custom_jvp_avoids_the_fault(x):
    root = jax.custom_jvp(jnp.sqrt)
    root.defjvps(lambda t, y, x: t / jnp.maximum(2 * y, 1))
    return jax.grad(lambda x: jax.checkpoint(root)(x).sum())(x)


# Division


@case(WITH_ZERO, says=["1 / 0"])
def zero_divisor_hidden_by_tanh(x):
    return jnp.tanh(1 / x)  # FAULT: divide


@case(BEYOND)
def integer_quotient(n):
    return 6 // n  # FAULT: divide


@case(BEYOND, says=["7 % 0"])
def integer_remainder(n):
    return 7 % n  # FAULT: divide


@case(BEYOND)
def vmapped_remainder(n):
    return jax.vmap(lambda size: jnp.arange(2) % size)(n)  # FAULT: divide


@case(WITH_ZERO * 0)
def clipping_by_a_zero_norm(x):
    return x * jnp.minimum(1, 5 / jnp.linalg.norm(x))


@case(WITH_ZERO)
def capped_quotients(x):
    return jnp.clip(0.9 * (1 / x) ** 0.2, 0.2, 10), jnp.maximum(-1 / x, -5), lax.clamp(0.0, 1 / x, 1.0)


@case(WITH_ZERO)
def infinity_that_a_cap_keeps(x):
    return jnp.tanh(jnp.minimum(-1 / x, 5))  # FAULT: divide


@case(WITH_ZERO)
def nan_quotient_under_a_cap(x):
    return jnp.minimum(x / x, 5)  # FAULT: nan


@case(np.where(np.arange(72 * 1031) == 5000, -1, 1).reshape(72, -1).astype(np.float32))
def nan_in_a_large_maximum(x):
    roots = jnp.sqrt(x)  # FAULT: nan
    return roots.max(1)


@case(WITH_ZERO, says=["0 / 0"])
def zero_over_zero(x):
    return x / x  # FAULT: nan


@case(WITH_ZERO, BEYOND)
def discarded_quotients(x, n):
    return jnp.where(x == 0, 0, 1 / x), (6 // n) * (n != 0), jnp.nan_to_num(1 / x), jax.scipy.special.logit(x / 2)


@case(np.float32(1e-40), says=["1 / 1e-40", "subnormal"])
def a_subnormal_divisor(x):
    devices.require_a_cpu("A GPU keeps subnormal numbers.")
    return 1 / x  # FAULT: divide


# Indices


for name, use in {
    "array_index": lambda x, i: x[i],  # FAULT: oob
    "scalar_index": lambda x, i: x[i[1]],  # FAULT: oob
    "take": lambda x, i: jnp.take(x, i) > 0,  # FAULT: oob
    "take_along_axis": lambda x, i: jnp.take_along_axis(x, i, 0),  # FAULT: oob
    "at_set": lambda x, i: x.at[i].set(9),  # FAULT: oob
    "at_add": lambda x, i: x.at[i].add(9),  # FAULT: oob
    "at_max": lambda x, i: x.at[i].max(9),  # FAULT: oob
    "one_hot": lambda x, i: jax.nn.one_hot(i, 3),  # FAULT: oob
    "vmapped_index": lambda x, i: jax.vmap(lambda j: x[j])(i),  # FAULT: oob
    "vmapped_update": lambda x, i: jax.vmap(lambda j: lax.dynamic_update_slice(x, x[:1], (j,)))(i),  # FAULT: oob
    "gradient_only": lambda x, i: jax.grad(lambda x: x[i].sum())(x),  # FAULT: oob
}.items():
    use.__name__ = name
    case(jnp.asarray(SIGNED), BEYOND, says=["index 3 ", "axis", "size 3"])(use)


@case(jnp.asarray(SIGNED), says=["index -5 "])
def index_as_written(x):
    return x[jnp.array([0, -5])]  # FAULT: oob


@case(jnp.zeros((5, 2)), says=["index 2 ", "axis 1 with size 2"])
def each_index_against_its_own_axis(x):
    return x[jnp.array([4, 4]), jnp.array([1, 2])]  # FAULT: oob


@case(jnp.asarray(SIGNED), 2, says=["slice of 2 from index 2"])
def slice_past_the_edge(x, start):
    return lax.dynamic_slice(x, (start,), (2,))  # FAULT: oob


@case(jnp.arange(300.0), np.array([255, 3], np.uint8), np.array([-100, 99], np.int8))
def narrow_indices(x, unsigned, signed):
    return x[unsigned], x[:100][signed], lax.dynamic_slice(x, (298,), (2,))


@case(jnp.asarray(SIGNED), BEYOND)
def explicit_modes(x, i):
    def loss(x):
        return x.at[i].get(mode="fill", fill_value=0).sum() + x.at[i].set(1, mode="drop").sum()

    taken = jnp.take(x, i, mode="fill"), jnp.take(x, i, fill_value=0), jnp.take_along_axis(x, i, 0, mode="clip")
    return taken, jax.grad(loss)(x), jax.vmap(lambda j: x.at[j].get(mode="clip"))(i), jnp.take(x, i, mode="wrap")


@case(jnp.asarray(SIGNED), BEYOND)
def discarded_reads(x, i):
    ok = i < 3
    return jnp.where(ok, x[i], 0), x[i] * ok, x.at[i].add(ok * 1.0), jax.nn.one_hot(-i, 3), x[i][0]


@case(SIGNED, BEYOND, eager=False)
def masked_updates_that_write_back_what_they_read(x, i):
    rows, j = jnp.stack([x, x], 1), i[1]
    by_row = rows.at[i].set(jnp.where((i < 3)[:, None], 9, rows[i]))
    return x.at[j].set(jnp.where(j >= 3, x[j], 9)), x.at[i].set(jnp.where(i < 3, 9, x[i])), by_row


@case(SIGNED, BEYOND, eager=False)
def masked_updates_of_a_dynamic_slice(x, i):
    def store(rows, j):
        row = jnp.where(j < 3, 9, lax.dynamic_index_in_dim(rows, j, keepdims=False))
        return lax.dynamic_update_index_in_dim(rows, row, j, 0)

    rows = jnp.stack([x, x], 1)
    return store(rows, i[1]), jax.vmap(store)(jnp.stack([rows] * 3), i)


@case(SIGNED, BEYOND, eager=False)
def a_masked_update_that_reads_in_a_branch(x, i):
    j = i[1]
    return lax.dynamic_update_index_in_dim(x, lax.cond(j < 3, lambda: x.sum(), lambda: x[j]), j, 0)


@case(SIGNED, BEYOND, says=["index 3"])
def a_masked_update_whose_branch_writes_something_new(x, i):
    j = i[1]
    return lax.dynamic_update_index_in_dim(x, lax.cond(j > 0, lambda: x.sum(), lambda: x[j]), j, 0)  # FAULT: oob


@case(SIGNED, BEYOND, says=["index 3"])
def a_masked_update_whose_read_is_used(x, i):
    old = x[i]  # FAULT: oob
    return x.at[i].set(jnp.where(i < 3, 9, old)), old


@case(SIGNED, BEYOND, says=["index 3"])
def a_masked_update_that_writes_something_new(x, i):
    return x.at[i].set(jnp.where(i > 0, 9, x[i]))  # FAULT: oob


@case(SIGNED, BEYOND, says=["index 3"])
def a_masked_update_that_moves_an_element(x, i):
    return x.at[i].set(jnp.where(i < 3, 9, x[i - 1]))  # FAULT: oob


@case(jnp.ones((3, 2)), BEYOND)
def padded_token_masked_after_a_layer(table, tokens):
    def loss(w):
        return (jnp.tanh(table[tokens] @ w).sum(-1) * (tokens < 3)).sum()

    return jax.value_and_grad(loss)(jnp.eye(2))


@case(SIGNED, BEYOND)
def padded_neighbours(x, neighbours):
    return jax.grad(lambda x: jnp.where(neighbours < 3, ((x - x[neighbours] + 1) % 2 - 1) ** 2, 0).sum())(x)


@case(BEYOND)
def algorithms_that_drop(i):
    sums = jax.ops.segment_sum(jnp.ones(3), i, 2)
    sums = jnp.place(sums, i[:2] > 0, 1.0, inplace=False)
    return sums, jnp.bincount(i, length=2), jnp.unique(i, size=2), jnp.nonzero(i, size=1), jnp.histogram(i, 2, (0, 1))


# Control flow


@case(SIGNED, says=["fori_loop, iteration 2 of 4 > scan, iteration 1 of 3"])
def nested_loops(x):
    def outer(i, total):
        return lax.scan(lambda c, v: (c + jnp.sqrt(v + 2.5 - i), None), total, x)[0]  # FAULT: nan

    return lax.fori_loop(0, 4, outer, 0.0)


@case(WITH_ZERO, says=["iteration 1 of 3", "backward pass"])
def backward_iteration_is_numbered_forwards(x):
    def step(c, v):
        return c + jnp.where(v > 0, jnp.log(v), 0), None  # FAULT: nan

    return jax.grad(lambda x: lax.scan(step, 0.0, x)[0])(x)


@case(SIGNED, says=["iteration 2 "])
def earlier_iteration_was_discarded(x):
    def step(i, total):
        root = jnp.sqrt(-1.0 - i)  # FAULT: nan
        return total + jnp.where(i == 2, root, 0)

    return lax.fori_loop(0, 4, step, x)


@case(np.float32(20), says=["while_loop, iteration 4"])
def loop_that_ends_on_a_nan(x):
    step = lambda s: (jnp.log(s[0]), s[1] + 1)  # FAULT: nan  # noqa: E731
    return lax.while_loop(lambda s: jnp.abs(s[0]) > 1e-3, step, (x, 0))[1]


@case(np.array([20.0, 0.5], np.float32))
def finished_lanes_and_untaken_branches(x):
    shrink = jax.vmap(lambda v: lax.while_loop(lambda v: v > 0, jnp.log, v))
    pick = jax.vmap(lambda v: lax.switch((v > 1).astype(int), [lambda: 0.0, lambda: jnp.sqrt(v - 1)]))
    return shrink(x), pick(x)


@case(jnp.asarray(SIGNED))
def loop_test_guards_its_own_index(x):
    return lax.while_loop(lambda i: (i < 3) & (x[i] < 9), lambda i: i + 1, 0)


@case(np.arange(4, dtype=np.float32))
def last_iteration_reads_ahead(times):
    def step(carry):
        _, following, i, total = carry
        after = jnp.where(times[i] > times[-1], times[-1], times[i])
        return following, after, i + 1, total + following

    return lax.while_loop(lambda carry: carry[0] < times[-1], step, (times[0], times[1], 2, 0.0))[3]


@case(SIGNED, BEYOND)
def scalar_times_a_vector(x, i):
    return x[i % 3 + i[0]][:, None] * (x[0] * jnp.sin(x))[None, :]


@case(WITH_ZERO)
def inside_a_linear_solve(d):
    return lax.custom_linear_solve(lambda v: d * v, jnp.ones(3), lambda _, b: b / d)  # FAULT: divide


@case(SIGNED)
def iterative_solvers(b):
    return [solve(lambda v: 2 * v, b)[0] for solve in (jax.scipy.sparse.linalg.cg, jax.scipy.sparse.linalg.gmres)]


# Exemptions


@case(SIGNED, BEYOND)
def ignored_block(x, i):
    with jaxact.ignore("nan", "oob"):
        logs, picked = jnp.log(x), jnp.asarray(x)[i]
    return logs * 2, logs > 0, picked


@case(WITH_ZERO)
def other_categories_still_count(x):
    with jaxact.ignore("nan"):
        return 1 / jnp.asarray(x)  # FAULT: divide


@case(SIGNED)
def ignored_function_and_its_gradient(x):
    return jax.grad(lambda x: jaxact.ignore(jnp.sqrt)(x).sum())(x)


KINDS = {"nan": jaxact.NaNError, "divide": jaxact.DivideError, "oob": jaxact.BoundsError}


class VerdictTest(parameterized.TestCase):
    @parameterized.named_parameters(CASES)
    def test_case(self, function, source, args, says):
        args = [jnp.asarray(arg) for arg in args]
        fault = marked_fault(source)
        if fault is None:
            with warnings.catch_warnings(action="error", category=jaxact.JaxValueWarning):
                jax.tree.map(np.testing.assert_array_equal, jaxact.checked(function)(*args), function(*args))
            return
        with self.assertRaises(KINDS[fault[1]]) as caught:
            jaxact.checked(function)(*args)
        origin = caught.exception.origin
        self.assertEqual((origin.file, origin.line, origin.kind), (__file__, *fault), caught.exception)
        for text in says:
            self.assertIn(text, str(caught.exception))

    @parameterized.parameters("bfloat16", "float16", "float64", "float8_e5m2", "complex64", "complex128")
    def test_every_float_and_complex_type(self, dtype):
        with jax.enable_x64(), self.assertRaisesRegex(jaxact.NaNError, r"(?s)element \[1\]"):
            jaxact.checked(jax.jit(lambda x: (x - x).sum()))(jnp.array([1, jnp.inf], dtype))

    def test_a_primitive_with_no_rule_is_run_and_its_outputs_are_checked(self):
        novel = jax.extend.core.Primitive("novel")
        novel.def_abstract_eval(lambda x: x)
        jax.interpreters.mlir.register_lowering(novel, jax.interpreters.mlir.lower_fun(jnp.sqrt, False))
        function = jaxact.checked(jax.jit(lambda x: novel.bind(x)))
        np.testing.assert_array_equal(function(jnp.array([4.0])), [2.0])
        with self.assertRaisesRegex(jaxact.NaNError, "novel made a NaN"):
            function(jnp.array([-4.0]))


if __name__ == "__main__":
    absltest.main()
