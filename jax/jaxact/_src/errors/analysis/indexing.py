"""Recognises what JAX does to an index, and the masked update `x.at[i].set(where(mask, new, x[i]))`."""

import dataclasses
import itertools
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
    """An update that changes nothing where its `select` takes `case`, which is what `read` found in that place."""

    read: Op
    select: Op
    case: bool
    moves: tuple[Op, ...]  # From the select to the update.
    window: tuple[int, ...]  # The dimensions of the updates that belong to one index.

    def unchanged(self, builder: Builder) -> Atom:
        """A mask in the shape of the updates."""
        mask = builder.emit(
            _is_case, self.select.inputs[0], case=self.case, shape=type_of(self.select.outputs[0]).shape
        )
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
    if select is None or select.name != "select_n" or type_of(select.inputs[0]).dtype != np.bool_:
        return None
    for case, atom in enumerate(select.inputs[1:]):
        read, _ = _maker(atom, graph)
        if read is None or read.name not in _READS or read.params.get("mode") is lax.GatherScatterMode.FILL_OR_DROP:
            continue
        is_alike = read.inputs[0] is operand and operations.size_of(read.outputs[0]) == operations.size_of(updates)
        if is_alike and _as_written(read.inputs[1:], graph) == _as_written(indices, graph):
            return WriteBack(read, select, bool(case), moves, window)
    return None


def is_only_written_back(read: Op, graph: Graph) -> bool:
    """Whether a read has no other use. Its index then matters only where that of the update does."""
    op = read
    while op.name in (*_READS, *_MOVES, "select_n"):
        [result] = op.outputs
        users = graph.users.get(result, ())
        outputs = (body.outputs for body in (op.parent.bodies if op.parent else [graph.main]))
        if len(users) != 1 or any(atom is result for atom in itertools.chain(*outputs)):
            return False
        [op] = users
    return op is not read and (found := write_back(op, graph)) is not None and found.read is read


def _maker(atom: Atom, graph: Graph) -> tuple[Op | None, tuple[Op, ...]]:
    """The operation that computed a value, and those that then laid it out."""
    moves: tuple[Op, ...] = ()
    while (op := graph.producer(atom)) and op.name in _MOVES:
        atom, moves = op.inputs[0], (op, *moves)
    return op, moves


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


def _is_case(predicate: Array, *, case: bool, shape: tuple[Any, ...]) -> Array:
    return lax.eq(predicate, lax.full(shape, case))
