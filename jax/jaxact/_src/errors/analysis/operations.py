"""What each primitive does with its operands, by name, since the set differs between versions of JAX.

A primitive that is in no table is taken to mix all its operands and to swallow their NaNs. That misses no fault on one
device, but reports those that a later mask discards, so a test holds each of JAX's own to a class.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Literal

from jaxact._src.compat import jax_internals, quirks
from jaxact._src.rewrite import walk
from jaxact._src.rewrite.builder import Atom, type_of
from jaxact._src.rewrite.walk import Op


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


REPORT = "jaxact_report"
BOUNDARY = "jaxact_boundary"
MODELLED = walk.MODELLED.name
UNINITIALIZED = "uninitialized memory"  # Gives the NaN that stands for it in an interpreted Pallas kernel.

# Each output is the operand at its position.
IDENTITIES = names(f"""
    {BOUNDARY} consume copy device_put layout_constraint name optimization_barrier preduced pvary random_clone
    reduced_vary_cast reduced_vary_cast_p relayout reshard shard_alike sharding_constraint stage stop_gradient
    vary_unreduced_cast vary_unreduced_cast_p with_memory_space_constraint xla_metadata_value""")
# Every element of every operand stands somewhere in the outputs...
REARRANGEMENTS = names("broadcast_in_dim concatenate reshape rev split squeeze stack tile transpose unstack")
# ...or some may be left out.
SELECTIONS = names("all_gather all_gather_invariant all_gather_reduced all_to_all pad pbroadcast ppermute slice")

COPIES_OF_A_SCALAR = names("broadcast_in_dim convert_element_type pvary")

# Elementwise, and NaN wherever an operand is. These cannot make a NaN or an infinity of their own...
TAME = names("abs atan ceil clamp complex conj erf erfc floor logistic max min neg round sign tanh")
# ...these make a NaN only from infinities...
OVERFLOWING = names("""
    add add_any asinh atan2 cbrt cos cosh cospi exp exp2 exp2m1 expm1 fma fmuladd mul nextafter one_minus_square
    reduce_precision sin sinh sinpi square sub tan tanpi""")
# ...and these from finite operands too.
PARTIAL = names("acos acosh acospi asin asinpi atanh div erf_inv log log1p log2 log2p1 rem rsqrt sqrt")

# These are infinite at a finite operand, and so is the gradient that they are part of.
POLES = names("div integer_pow log pow rsqrt")

# Each function of `jaxact.numerics`, and each derivative, is an elementwise primitive that keeps NaNs.
_ACCURATE = frozenset(
    f"accurate_{function}{suffix}"
    for function in names("erf exp exp2 expm1 gelu gelu_tanh log log1p log_sigmoid logistic silu softplus tanh")
    for suffix in ("", "_derivative")
)

ELEMENTWISE = (
    _ACCURATE
    | TAME
    | OVERFLOWING
    | PARTIAL
    | names("""
    and atan2pi atanpi bessel_i0e bessel_i1e clz convert_element_type digamma eq eq_to ge gt igamma igamma_grad_a
    igammac imag integer_pow is_finite le le_to lgamma lt lt_to mulhi ne not or philox2x32 philox4x32 polygamma
    polynomial population_count pow random_gamma_grad real regularized_incomplete_beta select_n shift_left
    shift_right_arithmetic shift_right_logical threefry2x32 threefry4x32 xor zeta""")
)

UNREPEATABLE = names("rng_uniform")  # It takes no key.
ORDERINGS = names("ge gt le lt")
REDUCTIONS = names("reduce_max reduce_min reduce_prod reduce_sum")
CUMULATIONS = names("cumlogsumexp cummax cummin cumprod cumsum")
SUMS_OVER_DEVICES = names("psum psum_invariant unreduced_psum")
REDUCTIONS_OVER_DEVICES = SUMS_OVER_DEVICES | names("pmax pmin pxor unreduced_pmax unreduced_pmin")
# Each device is left with one piece of the reduction.
SCATTERED_REDUCTIONS = names("pmax_scatter pmin_scatter reduce_scatter unreduced_reduce_scatter")
# Their operands say which device's elements go where.
EXCHANGES = names("pbroadcast_dynamic ragged_all_to_all")
# These hand their operands to a later operation by way of something that is not an array, and so has no codes.
SENDS = names("""
    all_gather_reduced_start all_gather_start all_to_all_start dynamic_update_slice_async_start pbroadcast_start
    ppermute_start psend psum_invariant_start psum_start reduce_scatter_start unreduced_psum_start
    unreduced_reduce_scatter_start""")
ACROSS_DEVICES = names("device_put reshard shard_map sharding_constraint")
SCATTERS = names("scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub")
UPDATES = SCATTERS | {"dynamic_update_slice"}
DECOMPOSITIONS = names("""
    cholesky cholesky_update eig eigh geqp3 geqrf hessenberg householder_product lu ormqr qr schur svd symmetric_product
    triangular_solve tridiagonal tridiagonal_solve""")
# The first two operands are contracted as by `dot_general`.
SCALED_PRODUCTS = names("dot_general_ext scaled_dot")
# The leading axes that operand and result have in common are batches.
PER_LEADING_INDEX = names("""
    bitcast_convert_type from_edtype lu_pivots_to_permutation random_bits random_fold_in random_gamma random_poisson
    random_seed random_split random_unwrap random_wrap raw_bits to_edtype""")
# Compiled code that cannot be looked into. In these the first axis is a batch...
BATCHED_KERNELS = frozenset(
    name + suffix
    for name in names("""
        dot_product_attention_bwd dot_product_attention_fp8_bwd dot_product_attention_fp8_fwd dot_product_attention_fwd
        scaled_matmul""")
    for suffix in ("", "_wrapper")
)
# ...and of the rest nothing is known.
KERNELS = BATCHED_KERNELS | names("""
    core_map cudnn_fusion custom_fusion custom_partitioning ffi_call fused_call fusible mosaic_gpu_p mpmd_map
    pallas_call rnn_bwd rnn_fwd tpu_custom_call""")

_KEEP_EVERY_NAN = _ACCURATE | IDENTITIES | REARRANGEMENTS | TAME | OVERFLOWING | PARTIAL | REDUCTIONS | CUMULATIONS
# These order complex numbers, or take one with an infinite part for infinite whatever the other part is.
_LOSE_COMPLEX_NANS = names("abs atan atanh clamp div integer_pow logistic max min reduce_max reduce_min rsqrt tanh")
_EXTREMA = names("clamp max min reduce_max reduce_min reduce_window_max reduce_window_min")
_BULK = 1024  # Elements.
_SMALL = 1 << 14
_KEEP_INFINITIES = names("abs add add_any dot_general mul neg reduce_sum square sub")
# A NaN that these leave out is discarded, not swallowed: it has no effect on the result.
_KEEP_OR_DISCARD = SELECTIONS | names("""
    compute_on conv_general_dilated dynamic_slice dynamic_update_slice gather ragged_dot_general reduce_scatter
    reduce_window_max reduce_window_min reduce_window_sum scatter scatter-add scatter-mul scatter-sub select_n tie
    unreduced_reduce_scatter""")


def is_array(atom: Atom) -> bool:
    """False for tokens, and for the `float0` that stands for an integer's gradient."""
    return isinstance(atom.aval, ShapedArray) and atom.aval.dtype != jax_internals.float0


def is_on_the_host(atom: Atom) -> bool:
    """Whether a value is offloaded to an accelerator's host."""
    return getattr(atom.aval, "memory_space", None) is jax.memory.Space.Host


def can_be_nan(atom: Atom) -> bool:
    return is_array(atom) and has_nan(type_of(atom).dtype)


@functools.cache
def has_nan(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.inexact) and bool(np.isnan(np.array(np.nan).astype(dtype)))


def is_nan_literal(atom: Atom) -> bool:
    return isinstance(atom, Literal) and can_be_nan(atom) and bool(np.isnan(np.asarray(atom.val)).any())


def moved_operands(op: Op) -> list[Atom] | None:
    """The operands whose elements make up the outputs, unchanged; None if the operation computes."""
    name = op.name
    if name in IDENTITIES or name in REARRANGEMENTS or name in SELECTIONS:
        return op.inputs
    if name in ("gather", "dynamic_slice"):
        return op.inputs[:1]
    if name == "dynamic_update_slice":
        return op.inputs[:2]
    if name == "scatter" and op.params["update_jaxpr"] is None:
        return [op.inputs[0], op.inputs[2]]
    if name == "select_n":
        return op.inputs[1:]
    return None


def keeps_every_nan(op: Op) -> bool:
    """Whether a NaN in any element of any operand is sure to leave one in the outputs."""
    name = op.name
    if name in _LOSE_COMPLEX_NANS and any(jnp.issubdtype(type_of(x).dtype, jnp.complexfloating) for x in op.inputs):
        return False
    if _loses_nans_in_bulk(op):
        # XLA removes `max(-inf, x)`, which every softmax has.
        return name == "max" and isinstance(op.inputs[0], Literal) and bool(np.all(op.inputs[0].val == -np.inf))
    if name == "convert_element_type":
        drops_imaginary = jnp.issubdtype(type_of(op.inputs[0]).dtype, jnp.complexfloating) and not jnp.issubdtype(
            op.params["new_dtype"], jnp.complexfloating
        )
        return can_be_nan(op.outputs[0]) and not drops_imaginary
    if name == "integer_pow":
        return bool(op.params["y"] != 0)
    if name == "pow":  # x**0 and 1**x are 1, whatever x is.
        base, exponent = op.inputs
        return any(isinstance(x, Literal) and np.all(x.val != one) for x, one in ((base, 1), (exponent, 0)))
    if name in ("dot_general", "scaled_dot"):
        return not _casts_nans_away(op)
    return name in _KEEP_EVERY_NAN or name in SUMS_OVER_DEVICES


def _loses_nans_in_bulk(op: Op) -> bool:
    return quirks.LOSES_NANS_IN_BULK and op.name in _EXTREMA and any(size_of(x) >= _BULK for x in op.inputs)


def _casts_nans_away(op: Op) -> bool:
    """Whether a product is asked for in a type that has no NaN."""
    return op.params.get("preferred_element_type") is not None and not can_be_nan(op.outputs[0])


def model_results(op: Op) -> list[Atom]:
    """Of a `MODELLED` operation: what its model gives for each output."""
    return op.inputs[-len(op.outputs) :]


def keeps_infinities(op: Op) -> bool:
    """Whether an infinity in an operand either is discarded, or leaves an infinity or a NaN in the outputs."""
    return moved_operands(op) is not None or op.name in _KEEP_INFINITIES or only_converts(op)


def update_of(op: Op) -> Atom:
    """What one of the `UPDATES` writes."""
    return op.inputs[1 if op.name == "dynamic_update_slice" else 2]


def is_tame(op: Op) -> bool:
    """Whether the operation is sure to make no NaN of its own. Types of one byte overflow to NaN."""
    dtype = type_of(op.outputs[0]).dtype
    return op.name in TAME and jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize > 1


def only_converts(op: Op) -> bool:
    """A change from one float type to another moves a NaN, and does not use it."""
    return op.name == "convert_element_type" and keeps_every_nan(op)


def fills_with_nan(op: Op) -> bool:
    if op.name != "gather" or op.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return False
    return can_be_nan(op.outputs[0]) and bool(np.isnan(op.params["fill_value"]))


def swallows_nan(op: Op) -> bool:
    """Whether a NaN operand can change the result without leaving a NaN in it."""
    if op.name in _KEEP_OR_DISCARD:
        return _loses_nans_in_bulk(op) or _casts_nans_away(op)
    return not (keeps_every_nan(op) or op.name == MODELLED)


def leaves_the_program(op: Op) -> bool:
    """Whether the operation hands its operands to the host, or has another side effect."""
    if op.name == REPORT:
        return False
    return op.name == "pure_callback" or any(not isinstance(e, jax_internals.AxisEffect) for e in op.eqn.effects)


def is_sink(op: Op) -> bool:
    """Whether a spoilt operand is an error there and then."""
    return leaves_the_program(op) or op.name in SENDS or (op.name == BOUNDARY and op.params["outward"])


def can_repeat(op: Op) -> bool:
    """Whether a replay can leave the operation out, or run it again unnoticed."""
    return bool(op.bodies) or not any(map(is_array, op.outputs)) or not leaves_the_program(op)


def size_of(atom: Atom) -> float:
    """The number of elements, which is infinite if it is symbolic."""
    return _extent(atom.aval)[0]


def bytes_of(atom: Atom) -> float:
    return _extent(atom.aval)[1]


@functools.lru_cache(maxsize=4096)
def _extent(aval: Any) -> tuple[float, float]:
    if not isinstance(aval, ShapedArray) or aval.dtype == jax_internals.float0:
        return 0, 0
    size = aval.size if isinstance(aval.size, int) else math.inf
    return size, size * aval.dtype.itemsize


def is_small(atom: Atom) -> bool:
    """Whether one more pass over a value, or keeping it for longer, costs little."""
    return size_of(atom) <= _SMALL
