"""Decides a claim that is given as text."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

from jaxact._src.shapes import limits
from jaxact._src.shapes.facts import Contradiction, Facts, assume, contradiction_error
from jaxact._src.shapes.limits import Budget, LimitError, Undecided
from jaxact._src.shapes.polynomial import FLOORDIV, MAX, MIN, MOD, Point, to_text
from jaxact._src.shapes.reader import NEGATIONS, Reader, relations_for, sources_of
from jaxact._src.shapes.search import Relation
from jaxact._src.shapes.syntax import ADD, MULTIPLY, POWER, SUBTRACT, Source


@dataclasses.dataclass(frozen=True)
class Proved:
    """The claim holds for all integers of at least 1 that meet the constraints. The only verdict that is true."""


@dataclasses.dataclass(frozen=True)
class Refuted:
    """The claim fails for `counterexample`, which meets the constraints."""

    counterexample: dict[str, int]

    def __bool__(self) -> bool:
        return False


@dataclasses.dataclass(frozen=True)
class Unknown:
    """The claim was neither proved nor refuted."""

    reason: str

    def __bool__(self) -> bool:
        return False


_INTEGER_MEANINGS: dict[str, Callable[..., Any]] = {
    ADD: operator.add,
    SUBTRACT: operator.sub,
    MULTIPLY: operator.mul,
    POWER: operator.pow,
    FLOORDIV: operator.floordiv,
    MOD: operator.mod,
    MAX: max,
    MIN: min,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def prove(claim: str, constraints: Sequence[str] = ()) -> Proved | Refuted | Unknown:
    """Decides whether a comparison holds for all integers of at least 1 that meet the constraints.

    >>> from jaxact.shapes import prove
    >>> prove("2*(a//2) <= a")
    Proved()
    >>> prove("a - b >= 1", ["a >= b"])
    Refuted(counterexample={'a': 1, 'b': 1})

    Args:
      claim: a comparison, or a chain of them.
      constraints: comparisons to assume.

    Returns:
      `Proved`, which alone is true; `Refuted` with a counterexample; or `Unknown` with the reason.

    Raises:
      ValueError: if some text does not parse, or the constraints contradict each other.
    """
    try:
        source, premises = Source(claim), sources_of(constraints)
        facts = assume(premises, Budget(limits.QUESTION_WORK))
        return _decide(source, premises, facts, Budget(limits.QUESTION_WORK))
    except Contradiction:
        raise contradiction_error(premises) from None
    except (LimitError, Undecided) as error:
        return Unknown(str(error))


def _decide(claim: Source, premises: list[Source], facts: Facts, budget: Budget) -> Proved | Refuted | Unknown:
    algebra = facts.algebra

    def values_at(point: Point) -> dict[str, int]:
        names = {name for source in [claim, *premises] for name in source.names()}
        return {name: point.value(algebra.variable(name)) for name in sorted(names)}

    reader = Reader(algebra)
    links = claim.comparisons(reader)
    divisors = [divisor for divisor in reader.divisors if not algebra.intervals.at_least(divisor, 1)]
    defined = [reader.nonzero(divisor) for divisor in divisors]
    failures = [failure for left, op, right in links for failure in relations_for(left, NEGATIONS[op], right)]
    if (point := facts.find_any([[failure, *defined] for failure in failures], budget)) is not None:
        values = values_at(point)
        is_allowed = min(values.values(), default=1) >= 1 and all(_holds(premise, values) for premise in premises)
        if not is_allowed or _holds(claim, values):
            return Unknown(f"evaluation did not confirm the counterexample {values}; please report this")
        return Refuted(values)
    for divisor in divisors:
        if (point := facts.find([Relation(divisor, is_equation=True)], budget)) is not None:
            return Unknown(f"the divisor {to_text(divisor)} is 0 for {describe(values_at(point))}")
    return Proved()


def describe(values: dict[str, int]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


@dataclasses.dataclass(frozen=True)
class _Integers:
    """The meaning of text where its variables have values."""

    values: dict[str, int]

    def variable(self, name: str) -> int:
        return self.values[name]

    def number(self, value: int) -> int:
        return value

    def apply(self, op: str, x: int, y: int) -> int:
        return _INTEGER_MEANINGS[op](x, y)


def _holds(source: Source, values: dict[str, int]) -> bool:
    """Evaluates the text as it was written, apart from all simplification."""
    return all(_INTEGER_MEANINGS[op](left, right) for left, op, right in source.comparisons(_Integers(values)))
