"""How the codes of an operation's operands reach its results, and where they are discarded."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from jaxact._src.errors.analysis import hazards, operations
from jaxact._src.errors.passes import axes, codes
from jaxact._src.errors.passes.code_ops import cleared, is_finite, is_nan
from jaxact._src.errors.passes.zeros import Zeros
from jaxact._src.rewrite.builder import Atom, Builder, bare_var, type_of
from jaxact._src.rewrite.rebuild import axes_of, shape_spanning, widened
from jaxact._src.rewrite.walk import Graph, Op

type Codes = Sequence[Atom | None]


@dataclasses.dataclass(frozen=True)
class Step:
    """One operation, with the codes of its operands. None stands for all zeros.

    With `zeros`, a code is kept in the shape of its cause: it is discarded only where a whole row is known to be
    masked, and a NaN that the masking makes is for a test to find. Without, every element is looked at.
    """

    graph: Graph
    builder: Builder
    op: Op
    given: Codes
    zeros: Zeros | None = None

    def largest(self, entries: Codes, like: Atom) -> Atom | None:
        return largest(self.builder, entries, like)

    def along(self, entry: Atom | None, dimensions: Iterable[tuple[int, int]], like: Atom) -> Atom | None:
        pairs, rank = tuple(dimensions), type_of(like).ndim
        return entry and self.builder.emit(codes.spread_along, entry, dimensions=pairs, rank=rank)

    def spanning(self, position: int, spanned: Collection[int] | None = None) -> Atom:
        """The codes of an operand, written out along these axes, or along all."""
        return widened(self.builder, self.given[position] or codes.constant(0), self.op.inputs[position], spanned)

    def spanned(self, *positions: int) -> set[int]:
        return {axis for position in positions for axis in axes_of(self.given[position]) or ()}

    def applied(self, inputs: Sequence[Atom], spanned: Collection[int] | None = None, **changes: Any) -> list[Atom]:
        """Applies the operation itself to codes."""
        op = self.op
        shapes = (type_of(var).shape if spanned is None else shape_spanning(var, spanned) for var in op.outputs)
        outputs = [bare_var(shape, codes.DTYPE) for shape in shapes]
        primitive = changes.pop("primitive", None)
        unsharded = {name: None for name in ("sharding", "out_sharding") if name in op.params}
        params = changes.pop("params", None) or op.params | unsharded | changes
        self.builder.add(op.eqn.replace(list(inputs), outputs, primitive, params))
        return [*outputs]


type Rule = Callable[[Step], Codes]

_RULES: dict[str, Rule] = {}


def propagate(step: Step) -> Codes:
    """The codes of each output."""
    outputs = step.op.outputs
    if not any(step.given) or not any(map(operations.size_of, outputs)):
        return [None] * len(outputs)
    found = _RULES.get(step.op.name, _mixed)(step)
    return [entry if operations.size_of(var) else None for var, entry in zip(outputs, found)]


def largest(builder: Builder, entries: Codes, like: Atom) -> Atom | None:
    """The elementwise maximum, as a shadow of `like`."""
    present: list[Atom] = list(dict.fromkeys(entry for entry in entries if entry and not isinstance(entry, Literal)))
    present += [entry for entry in entries if isinstance(entry, Literal)]
    if not present:
        return None
    merged = present[0] if len(present) == 1 else builder.emit(_maximum, *present)
    return merged if type_of(merged).ndim else widened(builder, merged, like, ())


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _maximum(*given: Array) -> Array:
    return functools.reduce(lax.max, given)


def _equals(value: Array, expected: int) -> Array:
    return lax.eq(value, lax.full((), expected, value.dtype))


# Moving values


@_rule(*operations.IDENTITIES)
def _identity(step: Step) -> Codes:
    return step.given


@_rule(*operations.REARRANGEMENTS, *operations.SELECTIONS)
def _moved(step: Step) -> Codes:
    if (pairs := axes.moved_axes(step.op)) is not None:
        return [step.along(step.given[0], pairs, step.op.outputs[0])]
    return step.applied([step.spanning(position) for position in range(len(step.given))])


@_rule("reshape")
def _reshaped(step: Step) -> Codes:
    return [step.given[0] and axes.reshaped(step.builder, step.given[0], step.op)]


@_rule("concatenate", "pad", "rev", "slice", "split")
def _moved_along_some_axes(step: Step) -> Codes:
    op, operands = step.op, range(len(step.given))
    spanned, changes = step.spanned(*operands), {}
    if op.name == "concatenate":
        spanned.add(op.params["dimension"])
    elif op.name == "pad":
        spanned.update(axis for axis, padding in enumerate(op.params["padding_config"]) if padding != (0, 0, 0))
    elif op.name == "split" and op.params["axis"] not in spanned:
        return [step.given[0]] * len(op.outputs)
    elif op.name == "slice":
        for name, whole in (("start_indices", 0), ("limit_indices", 1), ("strides", 1)):
            values = op.params[name]
            changes[name] = values and tuple(v if axis in spanned else whole for axis, v in enumerate(values))
    return step.applied([step.spanning(position, spanned) for position in operands], spanned, **changes)


@_rule("dynamic_slice")
def _sliced(step: Step) -> Codes:
    [result], moved, spanned = step.op.outputs, [], step.spanned(0)
    if step.given[0]:  # A start on an axis of size 1 is clamped to 0.
        sizes = shape_spanning(result, spanned)
        moved = step.applied([step.given[0], *step.op.inputs[1:]], spanned, slice_sizes=sizes)
    return [step.largest([*moved, *step.given[1:]], result)]


@_rule("dynamic_update_slice")
def _updated(step: Step) -> Codes:
    op, moved = step.op, []
    if any(step.given[:2]):
        sizes = zip(type_of(op.inputs[0]).shape, type_of(op.inputs[1]).shape)
        spanned = step.spanned(0, 1) | {axis for axis, (whole, part) in enumerate(sizes) if whole != part}
        moved = step.applied([step.spanning(0, spanned), step.spanning(1, spanned), *op.inputs[2:]], spanned)
    return [step.largest([*moved, *step.given[2:]], op.outputs[0])]


@_rule("gather")
def _gathered(step: Step) -> Codes:
    op, moved = step.op, None
    if step.given[0]:
        numbers = op.params["dimension_numbers"]
        spanned = step.spanned(0).union(numbers.start_index_map, numbers.operand_batching_dims)
        sizes = tuple(size if axis in spanned else 1 for axis, size in enumerate(op.params["slice_sizes"]))
        options = {"dimension_numbers": numbers, "slice_sizes": sizes, "mode": op.params["mode"], "fill_value": 0}
        moved = step.builder.emit(lax.gather, step.spanning(0, spanned), op.inputs[1], **options)
    from_indices = step.along(step.given[1], hazards.gather_dimensions(op), op.outputs[0])
    return [step.largest([moved, from_indices], op.outputs[0])]


@_rule(*operations.SCATTERS)
def _scattered(step: Step) -> Codes:
    op, moved = step.op, step.given[0]
    overwrites = operations.moved_operands(op) is not None
    if step.given[2] or (overwrites and moved):
        shape, update_shape = type_of(op.inputs[0]).shape, type_of(op.inputs[2]).shape
        indexed = op.params["dimension_numbers"].scatter_dims_to_operand_dims
        # Along a window that covers a whole axis, codes that are constant stay so.
        constant = {
            axis: dimension
            for axis, dimension in hazards.scatter_windows(op).items()
            if shape[axis] == update_shape[dimension]
            and axis not in (*indexed, *step.spanned(0))
            and dimension not in step.spanned(2)
        }
        operand = step.spanning(0, set(range(len(shape))) - constant.keys())
        updates = step.spanning(2, set(range(len(update_shape))) - set(constant.values()))
        options = {key: op.params[key] for key in ("dimension_numbers", "mode")}
        scatter = lax.scatter if overwrites else lax.scatter_max
        moved = step.builder.emit(scatter, operand, op.inputs[1], updates, **options)
    from_indices = step.along(step.given[1], hazards.scatter_dimensions(op), op.outputs[0])
    return [step.largest([moved, from_indices], op.outputs[0])]


# Elementwise operations


@_rule(*operations.ELEMENTWISE)
def _elementwise(step: Step) -> Codes:
    return [step.largest(step.given, var) for var in step.op.outputs]


@_rule("select_n")
def _selected(step: Step) -> Codes:
    op, emit, chosen, chooser = step.op, step.builder.emit, None, step.given[0]
    if any(step.given[1:]):
        which = axes.before_broadcasting(step.graph, step.builder, op.inputs[0])
        chosen = emit(_select, which, *(entry or codes.constant(0) for entry in step.given[1:]))
    # A choice between equal values changes nothing. Gradients choose between a masked zero and a zero.
    if chooser and len(op.inputs) == 3 and operations.can_be_nan(op.outputs[0]):
        if step.zeros and axes_of(chooser) != axes_of(op.outputs[0]):
            same = step.zeros.both(op.inputs[1:], step.spanned(0))
        else:
            same = emit(lax.eq, *op.inputs[1:])
        chooser = emit(cleared, same, chooser) if same else chooser
    return [step.largest([chooser, chosen], op.outputs[0])]


def _select(which: Array, *cases: Any) -> Array:
    shape = lax.broadcast_shapes(which.shape, *(case.shape for case in cases))
    return lax.select_n(*(jnp.broadcast_to(x, shape) for x in (which, *cases)))


@_rule("and", "div", "mul", "or")
def _absorbed(step: Step) -> Codes:
    """A zero mask discards what it multiplies, as False does under `and` and True under `or`."""
    op, [result] = step.op, step.op.outputs
    absorbing = int(op.name == "or")
    sides = () if absorbing and type_of(result).dtype != np.bool_ else (0,) if op.name == "div" else (0, 1)
    masks: list[Atom | None] = [None, None]
    for side in sides if op.inputs[0] is not op.inputs[1] else ():
        mask = op.inputs[side]
        if not step.given[1 - side] or (isinstance(mask, Literal) and np.all(mask.val != absorbing)):
            continue
        if step.zeros and not absorbing:
            masks[side] = step.zeros.of(mask, step.spanned(0, 1))
        else:
            masks[side] = step.builder.emit(_absorbs, mask, result, absorbing=absorbing)
    if not any(masks):
        return _elementwise(step)
    return [step.largest([step.builder.emit(_masked, *masks, *step.given)], result)]


def _absorbs(mask: Array, result: Array, *, absorbing: int) -> Array:
    return lax.bitwise_and(_equals(mask, absorbing), _equals(result, absorbing))


def _masked(*arrays: Any) -> Array:
    """Where a mask decides the result, the result has the mask's own code."""
    masks, given = arrays[:2], [np.uint32(0) if entry is None else entry for entry in arrays[2:]]
    either = _maximum(*(entry for entry in arrays[2:] if entry is not None))
    decided = (_select(mask, either, own) for mask, own in zip(masks, given) if mask is not None)
    return functools.reduce(lax.min, decided)


# Operations that mix elements


@_rule(*operations.REDUCTIONS, "argmax", "argmin", "reduce", "reduce_and", "reduce_or", "reduce_xor")
def _reduced(step: Step) -> Codes:
    entry = step.largest(step.given, step.op.inputs[0])
    return [step.along(entry, axes.kept_by_reduction(step.op), var) for var in step.op.outputs]


@_rule(*operations.CUMULATIONS)
def _cumulated(step: Step) -> Codes:
    params = step.op.params
    return [step.builder.emit(lax.cummax, step.given[0], axis=params["axis"], reverse=params["reverse"])]


@_rule("sort", "top_k")
def _ordered(step: Step) -> Codes:
    op, rank = step.op, type_of(step.op.inputs[0]).ndim
    axis = op.params.get("dimension", op.params.get("axis", -1)) % rank
    entry = step.largest(step.given, op.inputs[0])
    return [step.along(entry, [(d, d) for d in range(rank) if d != axis], var) for var in op.outputs]


@_rule("reduce_window_max", "reduce_window_min", "reduce_window_sum")
def _windowed(step: Step) -> Codes:
    return step.applied([step.spanning(0)], primitive=lax.reduce_window_max_p)


@_rule(*operations.SUMS_OVER_DEVICES, "pmax", "pmin")
def _over_devices(step: Step) -> Codes:
    params = {"axes": step.op.params["axes"], "axis_index_groups": step.op.params.get("axis_index_groups")}
    spanned = None if any(isinstance(axis, int) for axis in params["axes"]) else step.spanned(0)
    return step.applied([step.spanning(0, spanned)], spanned, primitive=lax.pmax_p, params=params)


@_rule("dot_general")
def _contracted(step: Step) -> Codes:
    """A finite row that meets nothing but zeros, as a masked token does in a weight's gradient, is discarded."""
    op, emit, parts = step.op, step.builder.emit, []
    shared = [(*batch, *summed) for summed, batch in zip(*op.params["dimension_numbers"])]
    for side, kept in enumerate(axes.kept_by_contraction(op)):
        if not (entry := step.given[side]):
            continue
        value, other, other_codes = op.inputs[side], op.inputs[1 - side], step.given[1 - side]
        pairs = tuple(zip(shared[1 - side], shared[side]))
        if not step.zeros:
            entry = emit(_unless_unmet, entry, emit(_equals, other, expected=0), other_codes, value, dimensions=pairs)
        elif zero := step.zeros.of(other, [theirs for theirs, own in pairs if own in step.spanned(side)]):
            entry = emit(_unless_unmet, entry, zero, other_codes, None, dimensions=pairs)
        parts.append(step.along(entry, kept, op.outputs[0]))
    return [step.largest(parts, op.outputs[0])]


def _unless_unmet(
    entry: Array, zero: Array, zero_codes: Array | None, value: Array | None, *, dimensions: axes.Pairs
) -> Array:
    sound_zero = zero if zero_codes is None else lax.bitwise_and(zero, codes.below(zero_codes, codes.FAULT))
    counts = lax.convert_element_type(lax.bitwise_not(sound_zero), codes.DTYPE)
    unmet = _equals(codes.spread_along(counts, dimensions=dimensions, rank=entry.ndim), 0)
    return cleared(unmet if value is None else lax.bitwise_and(unmet, is_finite(value)), entry)


def _mixed(step: Step) -> Codes:
    """Any element may reach any other, except across the dimensions that are known to be batches."""
    op, results = step.op, []
    for var in op.outputs:
        parts = []
        for position, (value, entry) in enumerate(zip(op.inputs, step.given)):
            if entry and operations.is_array(var):
                dimensions = axes.kept_by_mixing(op, position, var)
                if operations.swallows_nan(op) or not operations.can_be_nan(value):
                    parts.append(step.along(entry, dimensions, var))
                else:
                    parts.append(step.builder.emit(_follow_nan, entry, value, var, dimensions=dimensions))
        results.append(step.largest(parts, var))
    return results


def _follow_nan(entry: Array, value: Array, result: Array, *, dimensions: axes.Pairs) -> Array:
    """The operation keeps NaNs, so the code of a NaN goes only where a NaN went."""
    spread = functools.partial(codes.spread_along, dimensions=dimensions, rank=result.ndim)
    return _select(is_nan(result), spread(cleared(is_nan(value), entry)), spread(entry))
