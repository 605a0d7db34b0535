"""The rules of `propagation` for the operations in which an element of the result depends on many."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxact._src.errors.analysis import operations
from jaxact._src.errors.passes import axes, codes
from jaxact._src.errors.passes.code_ops import cleared, is_finite, is_nan
from jaxact._src.errors.passes.step import Codes, Step, equals, rule, select_among
from jaxact._src.rewrite.builder import Atom, bare_var, type_of
from jaxact._src.rewrite.rebuild import widened
from jaxact._src.rewrite.walk import Graph


@rule(*operations.REDUCTIONS, "argmax", "argmin", "reduce", "reduce_and", "reduce_or", "reduce_xor")
def _reduced(step: Step) -> Codes:
    entry = step.largest(step.given, step.op.inputs[0])
    return [step.along(entry, axes.kept_by_reduction(step.op), var) for var in step.op.outputs]


@rule(*operations.CUMULATIONS)
def _cumulated(step: Step) -> Codes:
    params = step.op.params
    return [step.builder.emit(lax.cummax, step.given[0], axis=params["axis"], reverse=params["reverse"])]


@rule("approx_top_k", "sort", "top_k")
def _ordered(step: Step) -> Codes:
    op, rank = step.op, type_of(step.op.inputs[0]).ndim
    named = (op.params[name] for name in ("axis", "dimension", "reduction_dimension") if name in op.params)
    axis = next(named, -1) % rank
    entry = step.largest(step.given, op.inputs[0])
    return [step.along(entry, [(d, d) for d in range(rank) if d != axis], var) for var in op.outputs]


# Windows

_WINDOW = ("window_dimensions", "window_strides", "padding", "base_dilation", "window_dilation")


@rule("reduce_window", "reduce_window_max", "reduce_window_min", "reduce_window_sum")
def _windowed(step: Step) -> Codes:
    op, count = step.op, len(step.op.outputs)
    entry = step.largest(step.given[:count], op.inputs[0])
    pooled = entry and _pooled(step, entry, op.inputs[0])
    return [step.largest([pooled, *step.given[count:]], var) for var in op.outputs]


def _pooled(step: Step, entry: Atom, operand: Atom) -> Atom:
    """The largest code in each window."""
    window = {name: step.op.params.get(name) for name in _WINDOW}
    return step.builder.emit(_largest_in_windows, widened(step.builder, entry, operand), **window)


def _largest_in_windows(entry: Array, **window: Any) -> Array:
    return lax.reduce_window(entry, np.uint32(0), lax.max, **window)


def _picked(step: Step) -> Atom:
    """Applies one of pooling's derivatives to ones where its first operand has a code, and zeros elsewhere."""
    op = step.op
    marks = step.builder.emit(_indicator, step.spanning(0), dtype=type_of(op.inputs[0]).dtype)
    picked = bare_var(type_of(op.outputs[0]).shape, type_of(op.outputs[0]).dtype)
    step.builder.add(op.eqn.replace([marks, op.inputs[1]], [picked]))
    return step.builder.emit(equals, picked, expected=0)


def _indicator(entry: Array, *, dtype: Any) -> Array:
    return lax.convert_element_type(lax.min(entry, np.uint32(1)), dtype)


@rule("select_and_gather_add")
def _pooled_tangent(step: Step) -> Codes:
    """Each window gives the tangent of the element that it selects."""
    op, (tangents, values) = step.op, step.given
    found = [values and _pooled(step, values, op.inputs[1])]
    if tangents:
        found.append(step.builder.emit(cleared, _picked(step), _pooled(step, tangents, op.inputs[0])))
    return [step.largest(found, op.outputs[0])]


@rule("select_and_scatter", "select_and_scatter_add")
def _unpooled(step: Step) -> Codes:
    """Each window hands its source to the element that it selects. Which that is does not matter to a zero."""
    op, emit, adds = step.op, step.builder.emit, step.op.name == "select_and_scatter_add"
    source, operand = (0, 1) if adds else (1, 0)
    window = {name: op.params[name] for name in _WINDOW[:3]} | {"shape": type_of(op.outputs[0]).shape}
    found = list(step.given[2:])
    if entry := step.given[operand]:
        choices = _pooled(step, entry, op.inputs[operand])
        if adds:
            zero = emit(_sound_zero, emit(equals, op.inputs[source], expected=0), step.given[source])
            choices = emit(cleared, zero, choices)
        found.append(emit(_over_windows, choices, **window))
    if step.given[source]:
        handed = emit(_over_windows, step.spanning(source), **window)
        found.append(emit(cleared, _picked(step), handed) if adds else handed)
    return [step.largest(found, op.outputs[0])]


def _over_windows(entry: Array, *, shape: Any, window_dimensions: Any, window_strides: Any, padding: Any) -> Array:
    """Gives each element the largest code of the windows that it is in."""
    spacing = []
    for size, count, width, stride, (low, _) in zip(shape, entry.shape, window_dimensions, window_strides, padding):
        spacing.append((width - 1 - low, size + low - (count - 1) * stride - 1, stride - 1))
    spaced = lax.pad(entry, np.uint32(0), spacing)
    return lax.reduce_window(spaced, np.uint32(0), lax.max, window_dimensions, (1,) * entry.ndim, "VALID")


# Devices


def _largest_over_devices(step: Step, entry: Atom) -> Atom:
    op, result = step.op, bare_var(type_of(entry).shape, codes.DTYPE)
    names = op.params.get("axes", op.params.get("axis_name"))
    params = {
        "axes": names if isinstance(names, tuple) else (names,),
        "axis_index_groups": op.params.get("axis_index_groups"),
    }
    step.builder.add(op.eqn.replace([entry], [result], lax.pmax_p, params))
    return result


@rule(*operations.REDUCTIONS_OVER_DEVICES)
def _over_devices(step: Step) -> Codes:
    params = {"axes": step.op.params["axes"], "axis_index_groups": step.op.params.get("axis_index_groups")}
    spanned = None if any(isinstance(axis, int) for axis in params["axes"]) else step.spanned(0)
    return step.applied([step.spanning(0, spanned)], spanned, primitive=lax.pmax_p, params=params)


@rule(*operations.SCATTERED_REDUCTIONS)
def _scattered_over_devices(step: Step) -> Codes:
    """Once every device has the same codes, the operation itself hands each its piece.

    A sum counts a code once for each device, so it is taken of each half of the bits.
    """
    op, emit, axis = step.op, step.builder.emit, step.op.params["scatter_dimension"]
    spanned = step.spanned(0) | {axis}
    shared = _largest_over_devices(step, step.spanning(0, spanned))
    kept = spanned if op.params["tiled"] else {a - (a > axis) for a in spanned - {axis}}
    if op.name in ("pmax_scatter", "pmin_scatter"):
        return step.applied([shared], kept)
    sums = [step.applied([half], kept)[0] for half in emit(_halves, shared)]
    return [emit(_from_halves, *sums, times=op.params["axis_size"])]


def _halves(entry: Array) -> tuple[Array, Array]:
    return entry >> np.uint32(16), entry & np.uint32(0xFFFF)


def _from_halves(high: Array, low: Array, *, times: int) -> Array:
    return lax.div(high, np.uint32(times)) << np.uint32(16) | lax.div(low, np.uint32(times))


@rule(*operations.EXCHANGES)
def _exchanged(step: Step) -> Codes:
    return [entry and _largest_over_devices(step, entry) for entry in mixed(step)]


# Products

_KEEP_A_WEIGHT = operations.IDENTITIES | operations.REARRANGEMENTS | {"convert_element_type", "dynamic_slice", "slice"}


@rule("dot_general")
def _contracted(step: Step) -> Codes:
    op, parts, both = step.op, [], axes.kept_by_contraction(step.op)
    for side, kept in enumerate(both):
        if not (entry := step.given[side]):
            continue
        # Where the codes are the same all along the sum, only a column of zeros could stop them, and weights have none.
        varies = not step.spanned(side).isdisjoint(op.params["dimension_numbers"][0][side])
        if step.zeros or not (varies or _is_computed(step.graph, op.inputs[1 - side])):
            parts.append(step.along(_met(step, side, entry), kept, op.outputs[0]))
            continue
        arrays = entry, op.inputs[side], op.inputs[1 - side], step.given[1 - side]
        layout = {"met": axes.met_in_contraction(op, side), "kept": kept, "other_kept": both[1 - side]}
        parts.append(step.builder.emit(_past_zeros, *arrays, **layout, rank=type_of(op.outputs[0]).ndim))
    return [step.largest(parts, op.outputs[0])]


def _is_computed(graph: Graph, atom: Atom) -> bool:
    """False for floats that come from outside, as weights do."""
    while (op := graph.producer(atom)) and op.name in _KEEP_A_WEIGHT:
        atom = op.inputs[0]
    return op is not None or not operations.can_be_nan(atom)


def _past_zeros(
    entry: Array,
    value: Array,
    other: Array,
    other_codes: Array | None,
    *,
    met: axes.Pairs,
    kept: axes.Pairs,
    other_kept: axes.Pairs,
    rank: int,
) -> Array:
    """The codes that one operand gives a product, in which a zero of the other discards a finite element.

    To pair each row with each column would take as long as the product, without its kernel. So an element of the
    result gets the lesser of two bounds: what its row gives to any column, and what any row gives to its column. That
    is exact if the spoilt elements make a rectangle, as those of some tokens do, or if the zeros do.
    """
    zero = equals(other, 0)
    by_row = _unless_unmet(entry, zero, other_codes, None, dimensions=met)
    by_row = codes.spread_along(by_row, dimensions=kept, rank=rank)
    beside = codes.spread_along(entry, dimensions=tuple((own, theirs) for theirs, own in met), rank=other.ndim)
    by_column = codes.spread_along(cleared(_sound_zero(zero, other_codes), beside), dimensions=other_kept, rank=rank)
    not_finite = codes.spread_along(cleared(is_finite(value), entry), dimensions=kept, rank=rank)
    return lax.max(lax.min(by_row, by_column), not_finite)


def _met(step: Step, side: int, entry: Atom) -> Atom:
    """A finite row that meets nothing but zeros, as a masked token does in a weight's gradient, is discarded."""
    op, emit, pairs = step.op, step.builder.emit, axes.met_in_contraction(step.op, side)
    value, other, other_codes = op.inputs[side], op.inputs[1 - side], step.given[1 - side]
    if not step.zeros:
        return emit(_unless_unmet, entry, emit(equals, other, expected=0), other_codes, value, dimensions=pairs)
    zero = step.zeros.of(other, [theirs for theirs, own in pairs if own in step.spanned(side)])
    return emit(_unless_unmet, entry, zero, other_codes, None, dimensions=pairs) if zero else entry


def _sound_zero(zero: Array, zero_codes: Array | None) -> Array:
    return zero if zero_codes is None else lax.bitwise_and(zero, codes.below(zero_codes, codes.FAULT))


def _unless_unmet(
    entry: Array, zero: Array, zero_codes: Array | None, value: Array | None, *, dimensions: axes.Pairs
) -> Array:
    counts = lax.convert_element_type(lax.bitwise_not(_sound_zero(zero, zero_codes)), codes.DTYPE)
    unmet = equals(codes.spread_along(counts, dimensions=dimensions, rank=entry.ndim), 0)
    return cleared(unmet if value is None else lax.bitwise_and(unmet, is_finite(value)), entry)


@rule("ragged_dot_general")
def _contracted_in_groups(step: Step) -> Codes:
    """A row meets only its own group, and the rows past the last group meet none."""
    op, emit, [result], sizes = step.op, step.builder.emit, step.op.outputs, step.op.inputs[2]
    kept, along_groups = axes.kept_by_contraction(op), axes.groups_of_contraction(op)
    length = type_of(op.inputs[0]).shape[op.params["ragged_dot_dimension_numbers"].lhs_ragged_dimensions[0]]
    parts = [step.along(step.given[2], (), result)]
    for side in (0, 1):
        if not (entry := step.given[side]):
            continue
        entry = _met(step, side, entry)
        found = anywhere = step.along(entry, kept[side], result)
        if along_groups and type_of(sizes).ndim == 1 and (side == 1 or along_groups[0] not in kept[0]):
            source, target = along_groups[side]
            pairs = (*kept[side], (source, target))
            regroup = _to_groups if along_groups[0] not in kept[0] else _from_groups
            found = emit(regroup, step.along(entry, pairs, result), sizes, axis=target, length=length)
        elif along_groups and type_of(sizes).ndim == 1:
            found = emit(_if_in_a_group, found, sizes, axis=along_groups[0][1], length=length)
        if found is not anywhere and operations.can_be_nan(result) and not step.zeros:
            found = emit(_with_stray_nans, found, anywhere, result)
        parts.append(found)
    return [step.largest(parts, result)]


def _group_numbers(sizes: Array, length: int) -> Array:
    return jnp.sum(lax.iota(sizes.dtype, length)[:, None] >= lax.cumsum(sizes)[None], 1, dtype=np.int32)


def _if_in_a_group(entry: Array, sizes: Array, *, axis: int, length: int) -> Array:
    outside = _group_numbers(sizes, length) == len(sizes)
    return cleared(lax.expand_dims(outside, [a for a in range(entry.ndim) if a != axis]), entry)


def _from_groups(entry: Array, sizes: Array, *, axis: int, length: int) -> Array:
    """From a code for each group to one for each row."""
    whole = jnp.broadcast_to(entry, (*entry.shape[:axis], len(sizes), *entry.shape[axis + 1 :]))
    return jnp.take(whole, _group_numbers(sizes, length), axis, fill_value=0)


def _to_groups(entry: Array, sizes: Array, *, axis: int, length: int) -> Array:
    """From a code for each row to one for each group, along the result's first axis."""
    whole = jnp.broadcast_to(entry, (length, *entry.shape[1:]))
    return jax.ops.segment_max(whole, _group_numbers(sizes, length), len(sizes))


def _with_stray_nans(found: Array, anywhere: Array, result: Array) -> Array:
    """A backend that masks with zeros lets a NaN into other groups."""
    return select_among(is_nan(result), found, lax.max(found, anywhere))


# The rest


def mixed(step: Step) -> Codes:
    """Any element may reach any other, except across the dimensions that are known to be batches."""
    op, emit, results = step.op, step.builder.emit, []
    floats = [*filter(operations.can_be_nan, op.outputs)]
    shows_nan = emit(_any_nan, *floats) if op.name in operations.KERNELS and floats else None
    for var in op.outputs:
        parts = []
        for position, (value, entry) in enumerate(zip(op.inputs, step.given)):
            if entry and operations.is_array(var):
                dimensions = axes.kept_by_mixing(op, position, var)
                may_keep = shows_nan or not operations.swallows_nan(op)
                if may_keep and operations.can_be_nan(value) and operations.can_be_nan(var):
                    parts.append(emit(_follow_nan, entry, value, var, shows_nan, dimensions=dimensions))
                else:
                    parts.append(step.along(entry, dimensions, var))
        results.append(step.largest(parts, var))
    return results


def _any_nan(*results: Array) -> Array:
    return functools.reduce(lax.bitwise_or, (is_nan(result).any() for result in results))


def _follow_nan(entry: Array, value: Array, result: Array, keeps: Array | None, *, dimensions: axes.Pairs) -> Array:
    """The code of a NaN goes only where a NaN went. A kernel is believed to keep NaNs if its results show one."""
    spread = functools.partial(codes.spread_along, dimensions=dimensions, rank=result.ndim)
    kept = is_nan(value) if keeps is None else lax.bitwise_and(is_nan(value), keeps)
    return select_among(is_nan(result), spread(cleared(kept, entry)), spread(entry))
