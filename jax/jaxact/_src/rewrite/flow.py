"""Which values of a graph can have a part in which others, through control flow too."""

import collections
from collections.abc import Callable, Iterable, Iterator

from jax.extend.core import Var

from jaxact._src.rewrite.builder import Atom, variables
from jaxact._src.rewrite.walk import Graph, Op


def handovers(op: Op) -> Iterator[tuple[Atom, Var]]:
    """Each value that an operation passes into, around or out of its bodies, with the one that it becomes."""
    for body in op.bodies:
        yield from zip(op.operands, body.inputs)
        yield from zip(body.outputs, body.inputs[op.fixed : op.fixed + op.carried])
        yield from zip(body.outputs, op.outputs)
    yield from zip(op.operands[op.fixed : op.fixed + op.carried], op.outputs)  # A loop may not run at all.


def decider(op: Op) -> Atom | None:
    """The value that chooses a branch or ends a loop."""
    return op.inputs[0] if op.name == "cond" else op.outputs[0] if op.name == "while" else None


class Flow:
    """Follows values across the operations without bodies that `crosses` picks, and across all that have some."""

    def __init__(self, graph: Graph, crosses: Callable[[Op], bool] = lambda op: True, *, decisions: bool = True):
        self._later: dict[Var, list[Var]] = collections.defaultdict(list)
        self._earlier: dict[Var, list[Var]] = collections.defaultdict(list)
        for op in graph.ops:
            for source, target in _links(op, decisions) if op.bodies or crosses(op) else ():
                if isinstance(source, Var):
                    self._later[source].append(target)
                    self._earlier[target].append(source)

    def downstream(self, values: Iterable[Atom]) -> set[Var]:
        return _reached(values, self._later)

    def upstream(self, values: Iterable[Atom]) -> set[Var]:
        return _reached(values, self._earlier)


def _links(op: Op, decisions: bool) -> Iterator[tuple[Atom, Var]]:
    if not op.bodies:
        yield from ((source, target) for source in op.inputs for target in op.outputs)
        return
    yield from handovers(op)
    if decisions and (decision := decider(op)) is not None:
        yield from ((decision, target) for target in op.outputs)


def _reached(starts: Iterable[Atom], links: dict[Var, list[Var]]) -> set[Var]:
    waiting = variables(starts)
    found = set(waiting)
    while waiting:
        new = [var for var in links.get(waiting.pop(), ()) if var not in found]
        found.update(new)
        waiting += new
    return found
