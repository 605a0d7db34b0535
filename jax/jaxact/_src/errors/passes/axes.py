"""Which axes of an operand become which axes of the result."""

import itertools
import math
from typing import Any

from jax import lax

from jaxact._src.errors.analysis import operations
from jaxact._src.rewrite.builder import Atom, Builder, type_of
from jaxact._src.rewrite.rebuild import axes_of, shape_spanning, widened
from jaxact._src.rewrite.walk import Graph, Op

type Pairs = tuple[tuple[int, int], ...]


def moved_axes(op: Op) -> Pairs | None:
    """For an operation that only reorders, adds or drops axes."""
    if op.name == "broadcast_in_dim" and len(op.inputs) == 1:
        return tuple(enumerate(op.params["broadcast_dimensions"]))
    if op.name == "transpose":
        return tuple((source, target) for target, source in enumerate(op.params["permutation"]))
    return _without(op.inputs[0], op.params["dimensions"]) if op.name == "squeeze" else None


def kept_by_reduction(op: Op) -> Pairs:
    return _without(op.inputs[0], op.params["dimensions" if op.name == "reduce" else "axes"])


def kept_by_contraction(op: Op) -> tuple[Pairs, Pairs]:
    (summed, batches), ragged = _contraction(op), op.params.get("ragged_dot_dimension_numbers")
    groups = (), tuple(ragged.rhs_group_dimensions) if ragged else ()
    first = int(ragged.lhs_ragged_dimensions[0] in summed[0]) if ragged else 0  # After the groups, if they are kept.
    start, sides = first + len(batches[0]), []
    for atom, own_summed, batch, group in zip(op.inputs, summed, batches, groups):
        free = _without(atom, (*own_summed, *batch, *group))
        sides.append((*zip(batch, itertools.count(first)), *((axis, start + i) for axis, i in free)))
        start += len(free)
    return sides[0], sides[1]


def met_in_contraction(op: Op, side: int) -> Pairs:
    """Pairs of an axis of the other operand and the axis of this one that runs beside it."""
    shared = [(*batch, *summed) for summed, batch in zip(*_contraction(op))]
    return tuple(zip(shared[1 - side], shared[side]))


def groups_of_contraction(op: Op) -> Pairs:
    """For each operand of a ragged product, the axis that tells groups apart, and the result's. Empty for a batch."""
    (summed, _), numbers = _contraction(op), op.params["ragged_dot_dimension_numbers"]
    [ragged] = numbers.lhs_ragged_dimensions
    if ragged in summed[0]:
        return (ragged, 0), (summed[1][list(summed[0]).index(ragged)], 0)
    target = dict(kept_by_contraction(op)[0])[ragged]
    return ((ragged, target), (numbers.rhs_group_dimensions[0], target)) if numbers.rhs_group_dimensions else ()


def _contraction(op: Op) -> Any:
    ragged = op.params.get("ragged_dot_dimension_numbers")
    return ragged.dot_dimension_numbers if ragged else op.params["dimension_numbers"]


def kept_by_mixing(op: Op, position: int, result: Atom) -> Pairs:
    """The axes that are known to be batches, in an operation that has no rule."""
    if op.name == "conv_general_dilated":
        numbers, grouped = op.params["dimension_numbers"], op.params["batch_group_count"] > 1
        return () if grouped else (((numbers.lhs_spec, numbers.rhs_spec)[position][0], numbers.out_spec[position]),)
    if op.name in operations.SCALED_PRODUCTS:
        # `scaled_dot` takes a scale for each side, which differs from it only along the axes that are summed.
        return kept_by_contraction(op)[position % 2] if position < 2 or op.name == "scaled_dot" else ()
    shapes = type_of(op.inputs[position]).shape, type_of(result).shape
    if op.name in operations.DECOMPOSITIONS:
        count = max(type_of(atom).ndim for atom in op.inputs) - 2
    elif op.name == "fft":
        count = len(shapes[0]) - len(op.params["fft_lengths"])
    elif op.name in operations.PER_LEADING_INDEX:
        count = len(shapes[0]) - (op.name == "lu_pivots_to_permutation")
    else:
        count = int(op.name in operations.BATCHED_KERNELS)
    matching = next((d for d, (a, b) in enumerate(zip(*shapes)) if a != b), min(map(len, shapes)))
    return tuple((d, d) for d in range(min(count, matching)))


def reshaped_groups(op: Op) -> list[tuple[list[int], list[int]]]:
    """The smallest sets of the operand's axes and of the result's that hold the same elements."""
    shapes = type_of(op.inputs[0]).shape, type_of(op.outputs[0]).shape
    old, new = ([axis for axis, size in enumerate(shape) if size != 1] for shape in shapes)
    if op.params["dimensions"] is not None or math.isinf(operations.size_of(op.inputs[0])):
        return [(old, new)]
    groups = []
    while old and new:
        group = [old.pop(0)], [new.pop(0)]
        while (sizes := [math.prod(s[axis] for axis in part) for s, part in zip(shapes, group)])[0] != sizes[1]:
            smaller = sizes[1] < sizes[0]
            group[smaller].append((old, new)[smaller].pop(0))
        groups.append(group)
    return groups


def reshaped(builder: Builder, shadow: Atom, op: Op) -> Atom:
    groups = [(old, new) for old, new in reshaped_groups(op) if not (axes_of(shadow) or frozenset()).isdisjoint(old)]
    whole = widened(builder, shadow, op.inputs[0], [axis for old, _ in groups for axis in old])
    sizes = shape_spanning(op.outputs[0], [axis for _, new in groups for axis in new])
    return builder.emit(lax.reshape, whole, new_sizes=sizes, dimensions=op.params["dimensions"])


def before_broadcasting(graph: Graph, builder: Builder, atom: Atom) -> Atom:
    """A value as a shadow of itself, which does not span the axes that it was broadcast along."""
    op = graph.producer(atom)
    if op is None or op.name != "broadcast_in_dim" or len(op.inputs) > 1:
        return atom
    source = before_broadcasting(graph, builder, op.inputs[0])
    added = tuple(axis for axis in range(type_of(atom).ndim) if axis not in op.params["broadcast_dimensions"])
    return builder.emit(lax.expand_dims, source, dimensions=added)


def _without(atom: Atom, dropped: tuple[int, ...]) -> Pairs:
    return tuple((axis, i) for i, axis in enumerate(a for a in range(type_of(atom).ndim) if a not in dropped))
