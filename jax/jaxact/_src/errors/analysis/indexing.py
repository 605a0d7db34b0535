"""Recognises what JAX does to an index, and the masked update `x.at[i].set(where(mask, new, x[i]))`."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array, lax
from jax.extend.core import Var

from jaxact._src.compat import definitions
from jaxact._src.errors.analysis import operations
from jaxact._src.rewrite.builder import Atom, Builder, bare_var, type_of, variables
from jaxact._src.rewrite.walk import Graph, Op
from jaxact._src.source import provenance

LAYOUT = ("broadcast_in_dim", "pvary", "reshape", "transpose")

_MOVES = (*LAYOUT, "copy", "squeeze")
_READS = ("dynamic_slice", "gather")


@dataclasses.dataclass(frozen=True)
class WriteBack:
    """An update that changes nothing where its `select` takes `case`, which is what `read` found in that place.

    That is a `select_n` or a `cond`, and `chosen` is its result.
    """

    read: Op
    select: Op
    case: int
    chosen: Atom
    moves: tuple[Op, ...]  # From the select to the update.
    window: tuple[int, ...]  # The dimensions of the updates that belong to one index.

    def unchanged(self, builder: Builder) -> Atom:
        """A mask in the shape of the updates."""
        mask = builder.emit(_is_case, self.select.inputs[0], case=self.case, shape=type_of(self.chosen).shape)
        for move in (move for move in self.moves if move.name != "pvary"):
            moved = bare_var(type_of(move.outputs[0]).shape, np.bool_)
            builder.add(move.eqn.replace([mask], [moved]))
            mask = moved
        return mask


def prepares_an_index(op: Op) -> bool:
    """Whether JAX added an operation. One that the user wrote says what the index is."""
    frames = provenance.inside_jax(provenance.stack_of(op))
    return any(definitions.is_indexing_file(frame.file) for frame in frames)


def write_back(update: Op, graph: Graph) -> WriteBack | None:
    if update.name == "scatter":
        operand, *indices, updates = update.inputs[:3]
        window = tuple(update.params["dimension_numbers"].update_window_dims)
    elif update.name == "dynamic_update_slice":
        operand, updates, *indices = update.inputs
        window = tuple(range(type_of(updates).ndim))
    else:
        return None
    select, moves = _maker(updates, graph)
    chosen = next((move.inputs[0] for move in moves), updates)
    for case, atom in enumerate(_cases(select, chosen) if select else ()):
        read, _ = _maker(atom, graph)
        if read is None or read.name not in _READS or read.params.get("mode") is lax.GatherScatterMode.FILL_OR_DROP:
            continue
        is_alike = _outside(read.inputs[0], read.parent, update.parent) is operand
        read_at = [_outside(var, read.parent, update.parent) for var in _as_written(read.inputs[1:], graph)]
        is_alike &= operations.size_of(read.outputs[0]) == operations.size_of(updates)
        if select and is_alike and _as_written(read_at, graph) == _as_written(indices, graph):
            return WriteBack(read, select, case, chosen, moves, window)
    return None


def _cases(choice: Op, result: Atom) -> Sequence[Atom]:
    if choice.name == "cond":
        return [body.outputs[choice.outputs.index(result)] for body in choice.bodies]  # type: ignore[arg-type]
    return choice.inputs[1:] if choice.name == "select_n" else ()


def _outside(atom: Atom, inner: Op | None, outer: Op | None) -> Atom:
    """What a branch of the `cond` `inner` was given for one of its inputs."""
    bodies = inner.bodies if inner and inner is not outer else ()
    return next((given for body in bodies for given, var in zip(inner.operands, body.inputs) if var is atom), atom)  # type: ignore[union-attr]


def is_only_written_back(read: Op, graph: Graph) -> bool:
    """Whether a read has no other use. Its index then matters only where that of the update does."""
    op, result = read, read.outputs[0]
    while op.name in (*_READS, *_MOVES, "select_n", "cond"):
        users, parent = graph.users.get(result, []), op.parent
        bodies = parent.bodies if parent else [graph.main]
        slots = [slot for body in bodies for slot, atom in enumerate(body.outputs) if atom is result]
        if len(users) + len(slots) != 1 or (slots and not (parent and parent.name == "cond")):
            return False
        op = parent if slots and parent else users[0]
        if not op.outputs or (op.name == "cond" and not slots):
            return False
        result = op.outputs[slots[0] if slots else 0]
    return op is not read and (found := write_back(op, graph)) is not None and found.read is read


def _maker(atom: Atom, graph: Graph) -> tuple[Op | None, tuple[Op, ...]]:
    """The operation that computed a value, and those that then laid it out."""
    moves: list[Op] = []
    while (op := graph.producer(atom)) and op.name in _MOVES:
        atom, moves = op.inputs[0], [op, *moves]
    return op, tuple(moves)


def _as_written(indices: Sequence[Atom], graph: Graph) -> list[Var]:
    """The variables among some indices, before JAX laid them out and counted negative ones from the end."""
    found = []
    for var in variables(indices):
        op = graph.producer(var)
        if op and op.name in (*LAYOUT, "concatenate", "convert_element_type", "copy", "stack"):
            found += _as_written(op.inputs, graph)
        elif op and op.name == "select_n" and prepares_an_index(op):
            found += _as_written(op.inputs[1:2], graph)
        else:
            found.append(var)
    return found


def _is_case(predicate: Array, *, case: int, shape: tuple[Any, ...]) -> Array:
    return lax.eq(predicate, lax.full(shape, case, predicate.dtype))
