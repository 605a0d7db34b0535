"""Finds the buffers that a program only writes parts of, such as a cache, or leaves in the host's memory."""

import dataclasses

from jax.extend.core import Var

from jaxact._src.errors.analysis import operations
from jaxact._src.rewrite.builder import Atom
from jaxact._src.rewrite.walk import Graph, Op


@dataclasses.dataclass(frozen=True)
class History:
    """A value is `start` after these updates, the last of them first."""

    start: Atom
    updates: tuple[Op, ...] = ()
    sliced: bool = False  # Some are made to the slices that a scan takes.


def history_of(graph: Graph, atom: Atom) -> History:
    history = History(atom)
    while (op := graph.producer(history.start)) and (step := _step(graph, op, _slot(op.outputs, history.start) or 0)):
        history = History(step.start, history.updates + step.updates, history.sliced or step.sliced)
    return history


def _step(graph: Graph, op: Op, position: int) -> History | None:
    if op.name in operations.UPDATES:
        return History(op.inputs[0], (op,))
    if op.name in operations.IDENTITIES:
        return History(op.inputs[position])
    inner = [history_of(graph, body.outputs[position]) for body in op.bodies]
    slots = {_slot(body.inputs, history.start) for body, history in zip(op.bodies, inner)}
    if len(slots) != 1 or (slot := slots.pop()) is None:
        return None
    sliced = op.is_loop and position >= op.carried
    if op.is_loop and (slot < op.fixed + op.carried if sliced else slot != op.fixed + position):
        return None
    updates = tuple(update for history in inner for update in history.updates)
    return History(op.operands[slot], updates, sliced or any(history.sliced for history in inner))


def _slot(inputs: list[Var], atom: Atom) -> int | None:
    return next((i for i, var in enumerate(inputs) if var is atom), None)


def before_offloading(graph: Graph, var: Var) -> list[Atom] | None:
    """If a loop or a call leaves a value in the host's memory, what it was inside. A test out here would be slow."""
    op = graph.producer(var)
    if not (op and op.bodies and operations.is_on_the_host(var)):
        return None
    position = op.outputs.index(var)
    first = [op.operands[op.fixed + position]] if position < op.carried else []
    return [*first, *(body.outputs[position] for body in op.bodies)]
