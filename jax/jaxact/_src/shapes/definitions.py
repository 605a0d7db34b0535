"""Reads a scope's constraints. One such as `n == 4*k` defines `n`, which lets JAX solve for `k` from a shape `n`."""

from collections.abc import Sequence

from jaxact._src.shapes.algebra import Algebra
from jaxact._src.shapes.polynomial import shift
from jaxact._src.shapes.reader import Constraint, Reader
from jaxact._src.shapes.search import Relation
from jaxact._src.shapes.syntax import Source


def read_constraints(sources: Sequence[Source], algebra: Algebra) -> list[Constraint]:
    """Enters the definitions in `algebra`, and returns what is left to check."""
    reader = Reader(algebra)
    checks = []
    if equations := [source for source in sources if "==" in source.tokens]:
        for name, source, index in _definitions(equations):
            value, _ = source.expression(index, reader)
            algebra.define(name, value)
            checks.append((source.text, [Relation(shift(value, -1))]))
    return [*map(reader.constraint, sources), *checks]


class _LoneName:
    """An expression means its name if it is nothing else, and otherwise the empty string."""

    def variable(self, name: str) -> str:
        return name

    def number(self, value: int) -> str:
        return ""

    def apply(self, op: str, x: str, y: str) -> str:
        return ""


def _definitions(equations: Sequence[Source]) -> list[tuple[str, Source, int]]:
    """The equations that have a lone name on one side, each with the first token of its other side.

    Each comes after those that it uses, and cycles are left out.
    """
    waiting: dict[str, tuple[Source, int, list[str]]] = {}
    for source in equations:
        (left, _, right), *more = source.comparisons(_LoneName(), is_constraint=True)
        for name, other in () if more else ((left, source.tokens.index("==") + 1), (right, source.span()[0])):
            if name and name not in waiting and (names := source.names()).count(name) == 1:
                waiting[name] = source, other, [used for used in names if used != name]
                break
    ordered = []
    while ready := [name for name, (*_, used) in waiting.items() if waiting.keys().isdisjoint(used)]:
        ordered += [(name, *waiting.pop(name)[:2]) for name in ready]
    return ordered
