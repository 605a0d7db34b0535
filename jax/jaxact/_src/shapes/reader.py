"""Turns text into polynomials and relations, within the limits."""

from collections.abc import Sequence
from typing import Protocol

from jaxact._src.shapes import limits
from jaxact._src.shapes.algebra import Algebra
from jaxact._src.shapes.polynomial import (
    FLOORDIV,
    MAX,
    MOD,
    ONE,
    Poly,
    add,
    as_constant,
    below,
    constant,
    multiply,
    times,
)
from jaxact._src.shapes.search import Relation
from jaxact._src.shapes.syntax import ADD, MULTIPLY, POWER, SUBTRACT, Source

NEGATIONS = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}

_MAX_CHARACTERS = 5 * limits.MAX_CHARACTERS
_LARGEST_INTEGER = 2**limits.MAX_INTEGER_BITS - 1


class Builder(Protocol):
    def floordiv(self, x: Poly, y: Poly) -> Poly: ...
    def mod(self, x: Poly, y: Poly) -> Poly: ...
    def extremum(self, op: str, x: Poly, y: Poly) -> Poly: ...


# The text of a constraint, and what it says.
type Constraint = tuple[str, list[Relation]]


def sources_of(constraints: Sequence[str]) -> list[Source]:
    if isinstance(constraints, str):
        raise ValueError(f"The constraints must be a sequence of strings: write [{constraints!r}].")
    sources: list[Source] = []
    characters = 0
    for text in constraints:
        sources.append(Source(text))
        characters += len(text)
        if len(sources) > limits.MAX_CONSTRAINTS or characters > _MAX_CHARACTERS:
            raise limits.LimitError(
                f"there may be at most {limits.MAX_CONSTRAINTS:,} constraints, of {_MAX_CHARACTERS:,} characters"
            )
    return sources


def relations_for(left: Poly, operator: str, right: Poly) -> list[Relation]:
    """Relations, one of which holds exactly when the comparison does."""
    if operator == "!=":
        return relations_for(left, "<", right) + relations_for(left, ">", right)
    gap = add(right, left, -1) if operator in ("<=", ">") else add(left, right, -1)
    return [Relation(below(gap) if operator in ("<", ">") else gap, operator == "==")]


class Reader:
    """The meaning of the strings of one call, which share one limit of work. `builder` defaults to the algebra."""

    __slots__ = ("_builder", "_work", "divisors", "variable")

    def __init__(self, algebra: Algebra, builder: Builder | None = None) -> None:
        self.variable = algebra.variable
        self._builder = builder or algebra
        self._work = 0
        # Those that may be zero. Simplification can drop one, but it must still not be zero.
        self.divisors: list[Poly] = []

    number = staticmethod(constant)

    def apply(self, op: str, x: Poly, y: Poly) -> Poly:
        if op is ADD or op is SUBTRACT:
            self._work += len(x) // 32 + len(y)
            result = add(x, y, 1 if op is ADD else -1)
        elif op is MULTIPLY:
            result = multiply(x, y)
            self._work += 8 * len(x) * len(y)
            for term, coefficient in result.items():
                self._work += term.size
                if abs(coefficient) > _LARGEST_INTEGER:
                    raise limits.LimitError(f"an integer may have at most {limits.MAX_INTEGER_BITS:,} bits")
        elif op is FLOORDIV or op is MOD:
            self._work += 100 + 30 * len(x) * len(y)
            for term, coefficient in y.items():
                if term.depth or (coefficient < 0 and (term is not ONE or len(y) > 1)):
                    self.divisors.append(y)
                    break
            # A large division is slow, so it is refused before it is tried.
            divide = self._builder.floordiv if op is FLOORDIV else self._builder.mod
            result = divide(x, y) if self._work <= limits.TEXT_WORK else x
        elif op is POWER:
            return self._power(x, y)
        else:
            self._work += 100 + 30 * (len(x) + len(y))
            result = self._builder.extremum(op, x, y)
        if self._work > limits.TEXT_WORK:
            raise limits.LimitError("the expression takes too much work to expand")
        return result

    def constraint(self, source: Source) -> Constraint:
        """A constraint does not hold where it divides by zero."""
        known = len(self.divisors)
        relations = []
        for left, operator, right in source.comparisons(self, is_constraint=True):
            relations += relations_for(left, operator, right)
        if len(self.divisors) > known:
            relations[:0] = map(self.nonzero, self.divisors[known:])
        return source.text, relations

    def nonzero(self, x: Poly) -> Relation:
        return relations_for(self.apply(MAX, x, times(x, -1)), ">", {})[0]

    def _power(self, x: Poly, y: Poly) -> Poly:
        exponent = as_constant(y)
        if exponent is None or exponent < 0:
            raise ArithmeticError("an exponent must be a constant of at least 0")
        result = constant(1)
        for bit in f"{exponent:b}":
            result = self.apply(MULTIPLY, result, result)
            if bit == "1":
                result = self.apply(MULTIPLY, result, x)
        return result
