"""Makes floordiv, mod, max and min in a normal form, by rewriting alone."""

import math
import sys
from typing import Any

from jaxact._src.shapes.intervals import Intervals
from jaxact._src.shapes.polynomial import (
    FLOORDIV,
    MAX,
    MIN,
    MOD,
    ONE,
    PRODUCT,
    VARIABLE,
    Operation,
    Poly,
    Term,
    Variable,
    add,
    as_constant,
    cofactor,
    constant,
    exact_quotient,
    monomial,
    multiply,
    replace,
    shift,
    substitute,
    subtract,
    times,
    variable_part,
    without,
)

# Exported programs compute dimensions in int32, so nested divisions are merged only while the divisor fits.
_LARGEST_MERGED_DIVISOR = 2**30
OPPOSITE = {MAX: MIN, MIN: MAX}


class Algebra:
    """The terms of one scope, and what is known of each term alone."""

    def __init__(self) -> None:
        self._variables: dict[str, Poly] = {}
        self._operations: dict[Any, Term] = {}
        self._quotients: dict[Term, Poly] = {}
        self.intervals = Intervals()
        # Variables that a constraint makes divisible, written as multiples of a quotient.
        self.multiples: dict[Term, Poly] = {}

    def variable(self, name: str) -> Poly:
        """What a name stands for: itself, unless it is defined."""
        if (value := self._variables.get(name)) is None:
            value = self._variables[name] = {Variable(name): 1}
        return value

    def define(self, name: str, value: Poly) -> None:
        self._variables[name] = value

    def atom(self, op: str, x: Poly, y: Poly) -> Poly:
        """The operation as it stands."""
        left, right = frozenset(x.items()), frozenset(y.items())
        key = (op, frozenset((left, right))) if op in OPPOSITE else (op, left, right)
        if (term := self._operations.get(key)) is None:
            term = self._operations[key] = Operation(op, x, y)
        return {term: 1}

    @staticmethod
    def flatten(x: Poly) -> list[Any]:
        """`x` as plain data: its atoms, inner ones first, and then itself. An atom is referred to by its position."""
        positions: dict[Term, int] = {}
        flat: list[Any] = []

        def position(atom: Term) -> int:
            if atom not in positions:
                flat.append(atom.name or (atom.op, *map(terms, atom.operands)))
                positions[atom] = len(flat) - 1
            return positions[atom]

        def terms(poly: Poly) -> list[tuple[list[int], int]]:
            return [([position(atom) for atom in term.factors], c) for term, c in poly.items()]

        itself = terms(x)
        return [*flat, itself]

    def unflatten(self, flat: list[Any]) -> Poly:
        atoms: list[Term] = []

        def poly(terms: list[tuple[list[int], int]]) -> Poly:
            return {monomial(atoms[position] for position in positions): c for positions, c in terms}

        for entry in flat[:-1]:
            is_name = isinstance(entry, str)
            atoms += self.variable(entry) if is_name else self.atom(sys.intern(entry[0]), *map(poly, entry[1:]))
        return poly(flat[-1])

    def extremum(self, op: str, x: Poly, y: Poly, gap: Poly | None = None) -> Poly:
        """`gap` is `x - y`, if the caller has it."""
        low, high = self.intervals.of(add(x, y, -1) if gap is None else gap)
        if low is not None and low >= 0:
            return x if op is MAX else y
        if high is not None and high <= 0:
            return y if op is MAX else x
        return self.atom(op, x, y)

    def floordiv(self, x: Poly, y: Poly) -> Poly:
        if self._is_irreducible(x, y):
            if ONE not in x or 0 < x[ONE] < y[ONE]:
                return self.atom(FLOORDIV, x, y)
            whole_part = x[ONE] // y[ONE]
            return shift(self.atom(FLOORDIV, shift(x, -whole_part * y[ONE]), y), whole_part)
        divisor = _constant_divisor(y)
        if divisor == 1:
            return x
        if divisor is not None and divisor < 0:
            return self.floordiv(times(x, -1), constant(-divisor))
        whole, x = self._split(x, y)
        if not x:
            return whole
        _, x, y = _cancel(x, y)
        divisor = as_constant(y)
        if divisor is None:
            return add(whole, self._divide_by_expression(x, y))
        if divisor <= 1 or not 0 <= x.get(ONE, 0) < divisor:
            return add(whole, self.floordiv(x, y))
        return add(whole, self._divide_by_constant(x, divisor))

    def mod(self, x: Poly, y: Poly) -> Poly:
        if self._is_irreducible(x, y):
            return self.atom(MOD, shift(x, x[ONE] % y[ONE] - x[ONE]) if ONE in x else x, y)
        divisor = _constant_divisor(y)
        if divisor is not None:
            if divisor < 0:
                return times(self.mod(times(x, -1), constant(-divisor)), -1)
            for term in x:
                if term.op is MOD and (as_constant(term.operands[1]) or 1) % divisor == 0:
                    return self.mod(replace(x, term, term.operands[0]), y)
        _, x = self._split(x, y)
        if not x:
            return x
        if divisor is not None:
            if (quotient := self._fixed_quotient(x, divisor)) is not None:
                return shift(x, -quotient * divisor)
            return self.atom(MOD, x, y)
        common, x, y = _cancel(x, y)
        return self.atom(MOD, x, y) if common is None else multiply(common, self.mod(x, y))

    def quotient_of(self, remainder: Term) -> Poly:
        """The floordiv that has the same operands as a mod."""
        if remainder not in self._quotients:
            self._quotients[remainder] = self.floordiv(*remainder.operands)
        return self._quotients[remainder]

    def _is_irreducible(self, x: Poly, y: Poly) -> bool:
        """Recognises the commonest divisions: `(a + 3) // 4`, and `a // b` by a single term that does not hold `a`."""
        if len(x) - (ONE in x) != 1 or len(y) != 1 or self.multiples:
            return False
        for term in x:
            if term is not ONE:
                break
        if term.op is not VARIABLE or x[term] != 1:
            return False
        if ONE in y:
            return y[ONE] > 1 and term not in self.intervals.given
        (unit,) = y
        return ONE not in x and term not in unit.factors

    def _split(self, x: Poly, y: Poly) -> tuple[Poly, Poly]:
        """`whole` and `rest` such that `x == whole*y + rest`."""
        if self.multiples or len(y) > 1 or MOD in [factor.op for term in x for factor in term.factors]:
            divisor = self._expanded(y)
            if divisor and (quotient := exact_quotient(self._expanded(x), divisor)) is not None:
                return quotient, {}
        if len(y) > 1:
            return {}, x
        ((unit, scale),) = y.items()
        whole: dict[Any, int] = {}
        rest: dict[Any, int] = {}
        for term, coefficient in x.items():
            if term is ONE and unit is ONE:
                whole |= constant(coefficient // scale)
                rest |= constant(coefficient % scale)
            elif coefficient % scale == 0 and (other := term if unit is ONE else cofactor(term, unit)):
                whole[other] = coefficient // scale
            else:
                rest[term] = coefficient
        return whole, rest

    def _expanded(self, x: Poly) -> Poly:
        """`x` with remainders and divisible variables written by their quotients, which shows what divides it."""
        remainders = {
            atom: subtract(atom.operands[0], multiply(atom.operands[1], self.quotient_of(atom)))
            for term in x
            for atom in term.factors
            if atom.op is MOD
        }
        return substitute(substitute(x, remainders), self.multiples)

    def _fixed_quotient(self, x: Poly, divisor: int) -> int | None:
        low, high = self.intervals.of(x)
        return None if low is None or high is None or low // divisor != high // divisor else low // divisor

    def _divide_by_constant(self, x: Poly, divisor: int) -> Poly:
        if (quotient := self._fixed_quotient(x, divisor)) is not None:
            return constant(quotient)
        terms, offset = variable_part(x), x.get(ONE, 0)
        if max(terms.values()) < 0:
            return times(self.floordiv(subtract(constant(divisor - 1), x), constant(divisor)), -1)
        if len(terms) == 1:
            ((term, coefficient),) = terms.items()
            if term.op is FLOORDIV and coefficient == 1:
                numerator, inner = term.operands
                if 0 < (as_constant(inner) or 0) * divisor <= _LARGEST_MERGED_DIVISOR:
                    return self.floordiv(add(numerator, times(inner, offset)), times(inner, divisor))
            # Moving a clamp outside lets the divisions of a stack of strided layers merge.
            if term.op in OPPOSITE and any(as_constant(operand) is not None for operand in term.operands):
                first, second = (self.floordiv(replace(x, term, operand), {ONE: divisor}) for operand in term.operands)
                return self.extremum(term.op, first, second)
        return self.atom(FLOORDIV, x, {ONE: divisor})

    def _divide_by_expression(self, x: Poly, y: Poly) -> Poly:
        for term, coefficient in x.items():
            if term.op is FLOORDIV and coefficient == 1 and len(variable_part(x)) == 1:
                numerator, inner = term.operands
                if as_constant(inner) is None and self.intervals.at_least(inner, 1) and self.intervals.at_least(y, 1):
                    return self.floordiv(add(numerator, multiply(inner, without(x, term))), multiply(inner, y))
        return self.atom(FLOORDIV, x, y)


def _constant_divisor(y: Poly) -> int | None:
    if not y:
        raise ZeroDivisionError("a symbolic dimension is divided by zero")
    return as_constant(y)


def _cancel(x: Poly, y: Poly) -> tuple[Poly | None, Poly, Poly]:
    """Their common factor, if they have one, and `x` and `y` without it."""
    scale = math.gcd(*x.values(), *y.values())
    unit = next(iter(y))
    for term in (*x, *y):
        if unit is ONE:
            break
        if unit.op is PRODUCT:
            shared = dict.fromkeys(unit.factors)
            unit = monomial(f for f in shared for _ in range(min(unit.factors.count(f), term.factors.count(f))))
        elif unit not in term.factors:
            unit = ONE
    if scale == 1 and unit is ONE:
        return None, x, y
    x, y = ({cofactor(term, unit) or ONE: value // scale for term, value in poly.items()} for poly in (x, y))
    return {unit: scale}, x, y
