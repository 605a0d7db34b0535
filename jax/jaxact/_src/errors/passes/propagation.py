"""How the codes of an operation's operands reach its results, and where they are discarded."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from jaxact._src.errors.analysis import hazards, operations
from jaxact._src.errors.passes import axes, codes, mixing
from jaxact._src.errors.passes.code_ops import cleared, is_nan
from jaxact._src.errors.passes.step import RULES, Codes, Step, equals, largest, maximum, rule, select_among
from jaxact._src.rewrite.builder import Atom, type_of
from jaxact._src.rewrite.rebuild import axes_of, shape_spanning

__all__ = ["RULES", "Codes", "Step", "largest", "propagate"]

_ADDITIVE_MASK = -1e9  # Or the lowest number of a type that does not reach it.


def propagate(step: Step) -> Codes:
    """The codes of each output."""
    outputs = step.op.outputs
    if not any(step.given) or not any(map(operations.size_of, outputs)):
        return [None] * len(outputs)
    found = RULES.get(step.op.name, mixing.mixed)(step)
    return [entry if operations.size_of(var) else None for var, entry in zip(outputs, found)]


# Moving values


@rule(*operations.IDENTITIES)
def _identity(step: Step) -> Codes:
    return step.given


@rule("tie")
def _tied(step: Step) -> Codes:
    return step.given[1:]


@rule(operations.MODELLED)
def _as_in_the_model(step: Step) -> Codes:
    """A NaN that only the model has, since it took the elements in another order, is no fault."""
    op, found = step.op, []
    for var, twin, entry in zip(op.outputs, operations.model_results(op), step.given[-len(op.outputs) :]):
        may_differ = entry and operations.can_be_nan(var) and not step.zeros
        found.append(step.builder.emit(_unless_only_modelled, entry, twin, var) if may_differ else entry)
    return found


def _unless_only_modelled(entry: Array, modelled: Array, real: Array) -> Array:
    return cleared(lax.bitwise_and(is_nan(modelled), lax.bitwise_not(is_nan(real))), entry)


@rule(*operations.REARRANGEMENTS, *operations.SELECTIONS)
def _moved(step: Step) -> Codes:
    if (pairs := axes.moved_axes(step.op)) is not None:
        return [step.along(step.given[0], pairs, step.op.outputs[0])]
    return step.applied([step.spanning(position) for position in range(len(step.given))])


@rule("reshape")
def _reshaped(step: Step) -> Codes:
    return [step.given[0] and axes.reshaped(step.builder, step.given[0], step.op)]


@rule("concatenate", "pad", "rev", "slice", "split")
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


@rule("dynamic_slice")
def _sliced(step: Step) -> Codes:
    [result], moved, spanned = step.op.outputs, [], step.spanned(0)
    if step.given[0]:  # A start on an axis of size 1 is clamped to 0.
        sizes = shape_spanning(result, spanned)
        moved = step.applied([step.given[0], *step.op.inputs[1:]], spanned, slice_sizes=sizes)
    return [step.largest([*moved, *step.given[1:]], result)]


@rule("dynamic_update_slice")
def _updated(step: Step) -> Codes:
    op, moved = step.op, []
    if any(step.given[:2]):
        sizes = zip(type_of(op.inputs[0]).shape, type_of(op.inputs[1]).shape)
        spanned = step.spanned(0, 1) | {axis for axis, (whole, part) in enumerate(sizes) if whole != part}
        moved = step.applied([step.spanning(0, spanned), step.spanning(1, spanned), *op.inputs[2:]], spanned)
    return [step.largest([*moved, *step.given[2:]], op.outputs[0])]


@rule("gather")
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


@rule(*operations.SCATTERS)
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


@rule(*operations.ELEMENTWISE)
def _elementwise(step: Step) -> Codes:
    return [step.largest(step.given, var) for var in step.op.outputs]


@rule("select_n")
def _selected(step: Step) -> Codes:
    op, emit, chosen, chooser = step.op, step.builder.emit, None, step.given[0]
    if any(step.given[1:]):
        which = axes.before_broadcasting(step.graph, step.builder, op.inputs[0])
        chosen = emit(select_among, which, *(entry or codes.constant(0) for entry in step.given[1:]))
    # A choice between equal values changes nothing. Gradients choose between a masked zero and a zero.
    if chooser and len(op.inputs) == 3 and operations.can_be_nan(op.outputs[0]):
        if step.zeros and axes_of(chooser) != axes_of(op.outputs[0]):
            same = step.zeros.both(op.inputs[1:], step.spanned(0))
        else:
            same = emit(lax.eq, *op.inputs[1:])
        chooser = emit(cleared, same, chooser) if same else chooser
    return [step.largest([chooser, chosen], op.outputs[0])]


@rule("and", "div", "mul", "or")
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


@rule("add")
def _outweighed(step: Step) -> Codes:
    """An additive mask discards a score that leaves no trace in the sum, as any finite one does beside -inf."""
    op, [result] = step.op, step.op.outputs
    masks = [atom for atom, entry in zip(op.inputs, step.given) if not (entry or isinstance(atom, Literal))]
    [entry], dtype = _elementwise(step), type_of(result).dtype
    if step.zeros or not masks or not jnp.issubdtype(dtype, jnp.floating) or dtype.itemsize == 1:
        return [entry]
    return [step.builder.emit(_unless_outweighed, entry, masks[0], result)]


def _unless_outweighed(entry: Array, mask: Array, result: Array) -> Array:
    bound = lax.full((), max(_ADDITIVE_MASK, float(jnp.finfo(mask.dtype).min)), mask.dtype)
    return cleared(lax.bitwise_and(lax.le(mask, bound), lax.eq(result, mask)), entry)


def _absorbs(mask: Array, result: Array, *, absorbing: int) -> Array:
    return lax.bitwise_and(equals(mask, absorbing), equals(result, absorbing))


def _masked(*arrays: Any) -> Array:
    """Where a mask decides the result, the result has the mask's own code."""
    masks, given = arrays[:2], [np.uint32(0) if entry is None else entry for entry in arrays[2:]]
    either = maximum(*(entry for entry in arrays[2:] if entry is not None))
    decided = (select_among(mask, either, own) for mask, own in zip(masks, given) if mask is not None)
    return functools.reduce(lax.min, decided)
