"""The operations that can give a wrong number without making a NaN: a zero divisor, an index out of range."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal, Var

from jaxact._src.compat import jax_files
from jaxact._src.errors.analysis import indexing, operations
from jaxact._src.errors.analysis.ranges import Ranges
from jaxact._src.errors.report.origin import Category
from jaxact._src.rewrite.builder import Atom, Builder, type_of
from jaxact._src.rewrite.walk import Graph, Op
from jaxact._src.source import provenance

# What JAX may do to an index between narrowing it and using it.
_PREPARATIONS = (*indexing.LAYOUT, "add", "concatenate", "reshard", "select_n", "squeeze", "stack")
_LONGEST_PREPARATION = 8  # Operations.


@dataclasses.dataclass(frozen=True)
class Divisor:
    value: Atom
    moves: tuple[Op, ...] = ()  # What lays it out for the division.

    category: Category = "divide"

    def subject(self, builder: Builder) -> Atom:
        atom = self.value
        for move in self.moves:
            moved = Var(move.outputs[0].aval)
            builder.add(move.eqn.replace([atom], [moved]))
            atom = moved
        return atom

    def find(self, builder: Builder) -> Atom:
        """Where in the subject the fault is."""
        return builder.emit(_is_zero, self.subject(builder))

    @property
    def result_dimensions(self) -> tuple[tuple[int, int], ...]:
        """Pairs of a dimension of the subject and one of the result."""
        rank = type_of(self.moves[-1].outputs[0] if self.moves else self.value).ndim
        return tuple((axis, axis) for axis in range(rank))


@dataclasses.dataclass(frozen=True)
class Index:
    """Indices whose last axis runs over `axes` of the indexed array."""

    parts: tuple[Atom, ...]  # One such array, or with `stacked` one array for each axis.
    stacked: bool
    axes: tuple[int, ...]
    sizes: tuple[Any, ...]
    windows: tuple[Any, ...]
    result_dimensions: tuple[tuple[int, int], ...] = ()  # Pairs of a dimension of the indices and one of the result.
    negative_is_padding: bool = False
    addends: tuple[Atom, tuple[int, ...]] | None = None  # What a scatter adds, and the dimensions of one window.
    write_back: indexing.WriteBack | None = None
    narrowing: "Narrowing | None" = None

    category: Category = "oob"

    def subject(self, builder: Builder) -> Atom:
        parts = [self.narrowing.undone(builder, part) for part in self.parts] if self.narrowing else self.parts
        return builder.emit(_stack, *parts) if self.stacked else parts[0]

    def find(self, builder: Builder) -> Atom:
        limits = tuple(size - window for size, window in zip(self.sizes, self.windows))
        return builder.emit(
            _outside, self.subject(builder), limits=limits, negative_is_padding=self.negative_is_padding
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Narrowing:
    """How JAX made the indices of an operation from wider ones, in which 2**32 + 1 is not 1."""

    sources: dict[Var, Atom]  # For each narrowed value, the one that it was made from.
    makers: dict[Var, Op]  # Of the values between those and the operation.

    def undone(self, builder: Builder, atom: Atom) -> Atom:
        """A value as it would have been without the narrowing."""
        dtypes = {type_of(source).dtype for source in self.sources.values()}
        dtype = dtypes.pop() if len(dtypes) == 1 else np.dtype(np.int64)
        if isinstance(atom, Var) and (op := self.makers.get(atom)):
            is_test = type_of(atom).dtype == np.bool_
            wide = Var(atom.aval if is_test else type_of(atom).update(dtype=dtype))
            builder.add(op.eqn.replace([self.undone(builder, x) for x in op.inputs], [wide]))
            return wide
        source = self.sources.get(atom, atom) if isinstance(atom, Var) else atom
        is_ready = type_of(source).dtype in (dtype, np.bool_)
        return source if is_ready else builder.emit(lax.convert_element_type, source, new_dtype=dtype)


type Hazard = Divisor | Index


def hazard_of(op: Op, graph: Graph, ranges: Ranges) -> Hazard | None:
    """What can go wrong in an operation; None if nothing can, or if the ranges of its operands rule it out."""
    finder = _FINDERS.get(op.name)
    if finder is None or any(size == 0 for size in type_of(op.outputs[0]).shape if isinstance(size, int)):
        return None
    hazard = finder(op, graph)
    if isinstance(hazard, Divisor):
        return None if ranges[hazard.value].nonzero else hazard
    index = hazard and _without_safe_axes(hazard, ranges)
    if index is None or indexing.is_only_written_back(op, graph):
        return None
    return dataclasses.replace(index, narrowing=_narrowing(index, graph), write_back=indexing.write_back(op, graph))


def _narrowing(index: Index, graph: Graph) -> Narrowing | None:
    found = Narrowing({}, {})

    def was_narrowed(atom: Atom, depth: int) -> bool:
        op = graph.producer(atom)
        if op is None or not depth:
            return False
        if op.name == "convert_element_type":
            if _widens(op.outputs[0], op.inputs[0]) and indexing.prepares_an_index(op):
                found.sources[op.outputs[0]] = _before_saturating(op.inputs[0], graph)
        elif op.name in (*_PREPARATIONS, "lt") and [x for x in op.inputs if was_narrowed(x, depth - 1)]:
            found.makers[op.outputs[0]] = op
        return atom in found.sources or atom in found.makers

    return found if [part for part in index.parts if was_narrowed(part, _LONGEST_PREPARATION)] else None


def _widens(source: Atom, target: Atom) -> bool:
    """Whether both are integers, and the second has more bits."""
    old, new = type_of(source).dtype, type_of(target).dtype
    return all(jnp.issubdtype(dtype, jnp.integer) for dtype in (old, new)) and old.itemsize < new.itemsize


def _before_saturating(atom: Atom, graph: Graph) -> Atom:
    while (op := graph.producer(atom)) and op.name in ("clamp", "max", "min") and indexing.prepares_an_index(op):
        operands = [x for x in op.inputs if not isinstance(x, Literal)]
        if len(operands) != 1:
            break
        atom = operands[0]
    return atom


def _without_safe_axes(index: Index, ranges: Ranges) -> Index | None:
    def is_safe(position: int) -> bool:
        bounds, limit = ranges[index.parts[position * index.stacked]], index.sizes[position] - index.windows[position]
        most = limit if isinstance(limit, int) else 0
        return bounds.within(-np.inf if index.negative_is_padding else 0, most)

    unsafe = [position for position in range(len(index.axes)) if not is_safe(position)]
    if not unsafe or not index.stacked:
        return index if unsafe else None
    fields = {name: tuple(getattr(index, name)[i] for i in unsafe) for name in ("parts", "axes", "sizes", "windows")}
    return dataclasses.replace(index, **fields)  # type: ignore[arg-type]


def _divisor(op: Op, graph: Graph) -> Divisor:
    divisor = op.inputs[1]
    moves: list[Op] = []
    while (source := graph.producer(divisor)) and (source.name in indexing.LAYOUT or _promotes(source)):
        divisor, moves = source.inputs[0], [source, *moves]
    # Integer `%` and `fmod` swap a zero divisor for a one before they divide.
    functions = provenance.jax_functions(provenance.stack_of(source)) if source and source.name == "select_n" else ()
    if source and not {"fmod", "remainder"}.isdisjoint(functions):
        return Divisor(source.inputs[1], tuple(moves))
    return Divisor(op.inputs[1] if type_of(divisor).shape else divisor)


def _promotes(op: Op) -> bool:
    """Whether this converts a whole number to an integer type that holds it, so that only a zero becomes zero."""
    if op.name != "convert_element_type" or not jnp.issubdtype(op.params["new_dtype"], jnp.integer):
        return False
    return np.can_cast(type_of(op.inputs[0]).dtype, op.params["new_dtype"])


def _reciprocal(op: Op, graph: Graph) -> Divisor | None:
    return Divisor(op.inputs[0]) if op.params["y"] < 0 else None


def _dynamic_slice(op: Op, graph: Graph) -> Index | None:
    shape = type_of(op.inputs[0]).shape
    windows = op.params["slice_sizes"] if op.name == "dynamic_slice" else type_of(op.inputs[1]).shape
    starts = tuple(op.inputs[len(op.inputs) - len(shape) :])
    return None if 0 in windows else Index(starts, True, tuple(range(len(shape))), shape, tuple(windows))


def gather_dimensions(op: Op) -> tuple[tuple[int, int], ...]:
    offsets = op.params["dimension_numbers"].offset_dims
    return tuple(enumerate(axis for axis in range(type_of(op.outputs[0]).ndim) if axis not in offsets))


def scatter_dimensions(op: Op) -> tuple[tuple[int, int], ...]:
    """A dropped update is missing from all of the result, or under `vmap` from all of its lane."""
    numbers = op.params["dimension_numbers"]
    return tuple(zip(numbers.scatter_indices_batching_dims, numbers.operand_batching_dims))


def scatter_windows(op: Op) -> dict[int, int]:
    """For each axis of the operand that a window of the updates runs along, the dimension of the updates."""
    numbers = op.params["dimension_numbers"]
    flat = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    return dict(zip((a for a in range(type_of(op.inputs[0]).ndim) if a not in flat), numbers.update_window_dims))


def _gather(op: Op, graph: Graph) -> Index:
    shape, axes = type_of(op.inputs[0]).shape, tuple(op.params["dimension_numbers"].start_index_map)
    sizes, windows = tuple(shape[a] for a in axes), tuple(op.params["slice_sizes"][a] for a in axes)
    return Index((op.inputs[1],), False, axes, sizes, windows, gather_dimensions(op))


def _scatter(op: Op, graph: Graph) -> Index | None:
    operand, indices, updates = op.inputs[:3]
    numbers, shape = op.params["dimension_numbers"], type_of(operand).shape
    if 0 in type_of(updates).shape:
        return None
    window = {axis: type_of(updates).shape[dimension] for axis, dimension in scatter_windows(op).items()}
    axes = tuple(numbers.scatter_dims_to_operand_dims)
    sizes, windows = tuple(shape[a] for a in axes), tuple(window.get(a, 1) for a in axes)
    addends = (updates, tuple(numbers.update_window_dims)) if op.name in ("scatter-add", "scatter-sub") else None
    return Index((indices,), False, axes, sizes, windows, scatter_dimensions(op), addends=addends)


def _one_hot(op: Op, graph: Graph) -> Index | None:
    if (op.enclosing[-1].params.get("name") if op.enclosing else graph.debug_info.func_name) != jax_files.ONE_HOT:
        return None
    classes = graph.producer(op.inputs[1])
    while classes and classes.name in ("broadcast_in_dim", "pvary", "reshard"):
        classes = graph.producer(classes.inputs[0])
    if classes is None or classes.name != "iota":
        return None
    axis = classes.params["dimension"]
    dimensions = tuple((d, d) for d in range(type_of(op.inputs[0]).ndim))
    return Index((op.inputs[0],), True, (axis,), (classes.params["shape"][axis],), (1,), dimensions, True)


_FINDERS: dict[str, Callable[[Op, Graph], Hazard | None]] = {
    "div": _divisor,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_slice,
    "eq": _one_hot,
    "gather": _gather,
    "integer_pow": _reciprocal,
    "rem": _divisor,
    **dict.fromkeys(operations.SCATTERS, _scatter),
}


def _is_zero(x: jax.Array) -> jax.Array:
    return lax.eq(x, lax.full((), 0, x.dtype))


def _stack(*parts: jax.Array) -> jax.Array:
    return lax.concatenate([lax.expand_dims(part, [part.ndim]) for part in parts], parts[0].ndim)


def _outside(indices: jax.Array, *, limits: tuple[Any, ...], negative_is_padding: bool) -> jax.Array:
    """Compares each index with its own axis. A limit past the index type's range cannot be exceeded."""
    if not all(isinstance(limit, int) for limit in limits):
        indices = lax.convert_element_type(indices, np.int32) if indices.dtype.itemsize < 4 else indices
        bounds = [lax.convert_element_type(jnp.asarray(limit), indices.dtype) for limit in limits]
    else:
        most = jnp.iinfo(indices.dtype).max if jnp.issubdtype(indices.dtype, jnp.integer) else np.inf
        bounds = [lax.full((), min(limit, most), indices.dtype) for limit in limits]
    bound = bounds[0] if len(bounds) == 1 else lax.broadcast(_stack(*bounds), indices.shape[:-1])
    beyond = lax.gt(indices, bound)
    return beyond if negative_is_padding else lax.bitwise_or(beyond, lax.lt(indices, lax.full((), 0, indices.dtype)))
