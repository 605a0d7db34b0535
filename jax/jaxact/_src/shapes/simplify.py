"""Makes floordiv, max and min with the prover's help, so that a long chain of layers keeps a short size."""

import itertools
from collections.abc import Iterator

from jaxact._src.shapes import limits
from jaxact._src.shapes.algebra import OPPOSITE
from jaxact._src.shapes.facts import Facts
from jaxact._src.shapes.limits import Budget
from jaxact._src.shapes.polynomial import (
    FLOORDIV,
    MAX,
    ONE,
    Point,
    Poly,
    Term,
    add,
    as_constant,
    below,
    replace,
    shift,
    subtract,
    times,
    variable_part,
    without,
)

_MAX_CANDIDATES = 12
# Multiplying a size by more could overflow the int32 in which an exported program computes it.
_SMALL_DIVISOR = 8


class Simplifier:
    """Each result equals the plain operation wherever the facts hold. With no work left, it is the plain operation."""

    def __init__(self, facts: Facts, budget: Budget | None = None) -> None:
        self._facts = facts
        self._algebra = facts.algebra
        self._shared_budget = budget

    def floordiv(self, x: Poly, y: Poly) -> Poly:
        if self._facts.has_constraints and self._is_proper_fraction(x, y):
            return {}
        result = self._algebra.floordiv(x, y)
        for term in x:
            # Only nesting builds up from layer to layer.
            if term.depth > 1 and term.op in OPPOSITE:
                return self._shortest(FLOORDIV, x, y, result, self._budget())
        return result

    def mod(self, x: Poly, y: Poly) -> Poly:
        return x if self._facts.has_constraints and self._is_proper_fraction(x, y) else self._algebra.mod(x, y)

    def extremum(self, op: str, x: Poly, y: Poly) -> Poly:
        facts = self._facts
        gap = add(x, y, -1)
        if facts.intervals_are_exact(gap):
            return self._algebra.extremum(op, x, y, gap)
        budget = self._budget()
        if facts.is_nonnegative(gap, budget):
            return self._gathered(x if op is MAX else y)
        if facts.is_nonnegative(times(gap, -1), budget):
            return self._gathered(y if op is MAX else x)
        return self._shortest(op, x, y, self._algebra.atom(op, x, y), budget)

    def _budget(self) -> Budget:
        return self._shared_budget or Budget(limits.SIMPLIFICATION_WORK)

    def _is_proper_fraction(self, x: Poly, y: Poly) -> bool:
        facts, budget = self._facts, self._budget()
        return facts.is_nonnegative(below(subtract(x, y)), budget) and facts.is_nonnegative(x, budget)

    def _gathered(self, x: Poly) -> Poly:
        """Writes `n - min(n, 1)` as `max(n - 1, 0)` and `n - n//3` as `(2*n + 2)//3`.

        These are the lengths of slices. If they named `n` twice, each further slice would double the expression.
        """
        for term, coefficient in x.items() if len(x) > 1 else ():
            if term.op in OPPOSITE:
                sides = [replace(x, term, operand) for operand in term.operands]
                if len(variable_part(x)) > 1 and any(as_constant(side) is not None for side in sides):
                    return self.extremum(term.op if coefficient > 0 else OPPOSITE[term.op], *sides)
            elif term.op is FLOORDIV and coefficient == -1:
                rest = without(x, term)
                numerator, divisor = _unmerged(term, variable_part(rest))
                if 0 < divisor <= _SMALL_DIVISOR and variable_part(rest).keys() == variable_part(numerator).keys():
                    return self.floordiv(shift(subtract(times(rest, divisor), numerator), divisor - 1), {ONE: divisor})
        return x

    def _shortest(self, op: str, x: Poly, y: Poly, result: Poly, budget: Budget) -> Poly:
        """Drops a max or min from the operands, if the result is the same without it."""
        operation = Point.operations[op]
        candidates = itertools.chain(
            ((shorter, y) for shorter in _with_one_clamp_less(x)),
            ((x, shorter) for shorter in _with_one_clamp_less(y) if op is not FLOORDIV),
        )
        for new_x, new_y in itertools.islice(candidates, _MAX_CANDIDATES):
            budget.left -= 100 + 10 * (len(new_x) + len(new_y))
            if budget.left < 0:
                break
            samples = self._facts.samples()
            if all(operation(point.value(new_x), point.value(new_y)) == point.value(result) for point in samples):
                algebra = self._algebra
                shorter = algebra.floordiv(new_x, new_y) if op is FLOORDIV else algebra.extremum(op, new_x, new_y)
                if self._facts.is_zero(subtract(result, shorter), budget):
                    return self.floordiv(new_x, new_y) if op is FLOORDIV else self.extremum(op, new_x, new_y)
        return result


def _unmerged(quotient: Term, inner: Poly) -> tuple[Poly, int]:
    """The numerator and constant divisor (or 0) of a floordiv. If `inner` is `n//2`, then `n//6` is `inner` over 3."""
    numerator, divisor = quotient.operands[0], as_constant(quotient.operands[1]) or 0
    for term in inner:
        if term.op is FLOORDIV and (part := as_constant(term.operands[1])) and divisor % part == 0:
            offset = as_constant(subtract(numerator, term.operands[0]))
            if offset is not None and offset % part == 0:
                return shift({term: 1}, offset // part), divisor // part
    return numerator, divisor


def _with_one_clamp_less(x: Poly) -> Iterator[Poly]:
    for term in x:
        if term.op in OPPOSITE:
            for operand in term.operands:
                yield replace(x, term, operand)
