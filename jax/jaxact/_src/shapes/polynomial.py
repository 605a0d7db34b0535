"""Integer polynomials over interned terms: the form of every symbolic expression."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, ClassVar

from jaxact._src.shapes import limits

# Coefficients by term, none of them zero. The constant belongs to ONE. A polynomial is never changed once it is made.
type Poly = dict[Term, int]

VARIABLE, PRODUCT, FLOORDIV, MOD, MAX, MIN = "variable", "product", "floordiv", "mod", "max", "min"

_serials = itertools.count()
_TOO_LARGE = f"a term may hold at most {limits.MAX_SIZE:,} variables, numbers and operations"


class Term:
    """An atom (a variable, or an operation on two polynomials) or a product of atoms.

    Terms are interned, so they compare and hash by identity.
    """

    __slots__ = ("__dict__", "depth", "factors", "op", "order", "products", "serial", "size")
    op: str
    factors: tuple[Term, ...]
    # How many variables, numbers and operations it has, and how deeply its operations are nested.
    size: int
    depth: int
    # Empty until `sort_key` is first called.
    order: str
    # Atoms only: when it was made, and the products of which it is the oldest factor, by their other factors.
    serial: int
    products: dict[Any, Term]
    name = ""
    operands: tuple[Poly, ...] = ()

    @property
    def text(self) -> str:
        return (self.order or self.sort_key())[1:]

    def sort_key(self) -> str:
        """Sorts by size, then alphabetically, whatever the order in which terms were made."""
        if self.op is PRODUCT:
            runs = itertools.groupby(sorted(factor.order or factor.sort_key() for factor in self.factors))
            powers = ((key[1:], len(list(run))) for key, run in runs)
            text = "*".join(text if power == 1 else f"{text}^{power}" for text, power in powers)
        else:
            operands = [to_text(operand) for operand in self.operands]
            if self.op in (MAX, MIN):
                operands.sort(key=lambda text: (text.lstrip("-").isdecimal(), text))
            text = self.name or f"{self.op}({', '.join(operands)})"
        self.order = chr(self.size) + text
        return self.order

    @cached_property
    def variables(self) -> dict[Term, None]:
        if self.op is VARIABLE:
            return {self: None}
        return variables_of(self.operands or [dict.fromkeys(self.factors, 1)])

    def __repr__(self) -> str:
        return self.text or "1"


class Variable(Term):
    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.op, self.name, self.factors = VARIABLE, name, (self,)
        self.size, self.depth, self.order = 1, 0, ""
        self.serial, self.products = next(_serials), {}


class Operation(Term):
    __slots__ = ("operands",)

    def __init__(self, op: str, x: Poly, y: Poly) -> None:
        size, depth = 1, 0
        for operand in x, y:
            for term in operand:
                size += term.size + (operand[term].bit_length() >> 5)
                if term.depth > depth:
                    depth = term.depth
        if depth >= limits.MAX_DEPTH:
            raise limits.LimitError(f"floordiv, mod, max and min may be nested at most {limits.MAX_DEPTH} deep")
        if size > limits.MAX_SIZE:
            raise limits.LimitError(_TOO_LARGE)
        self.op, self.operands, self.factors = op, (x, y), (self,)
        self.size, self.depth, self.order = size, depth + 1, ""
        self.serial, self.products = next(_serials), {}


class Product(Term):
    __slots__ = ()

    def __init__(self, factors: tuple[Term, ...]) -> None:
        size, depth = 1, 0
        for factor in factors:
            size += factor.size
            if factor.depth > depth:
                depth = factor.depth
        if len(factors) > limits.MAX_DEGREE:
            raise limits.LimitError(f"a product may have at most {limits.MAX_DEGREE} factors")
        if size > limits.MAX_SIZE:
            raise limits.LimitError(_TOO_LARGE)
        self.op, self.factors = PRODUCT, factors
        self.size, self.depth, self.order = size, depth, ""


ONE: Term = Product(())
SERIAL = operator.attrgetter("serial")


def constant(value: int) -> Poly:
    return {ONE: value} if value else {}


def as_constant(x: Poly) -> int | None:
    return x.get(ONE) if len(x) == 1 else None if x else 0


def variable_part(x: Poly) -> Poly:
    return without(x, ONE) if ONE in x else x


def without(x: Poly, term: Term) -> Poly:
    rest = x.copy()
    del rest[term]
    return rest


def variables_of(polys: Iterable[Poly]) -> dict[Term, None]:
    """The variables that occur in `polys`, as an ordered set."""
    found: dict[Term, None] = {}
    for poly in polys:
        for term in poly:
            if term is not ONE:
                found.update(term.variables)
    return found


def add(x: Poly, y: Poly, scale: int = 1) -> Poly:
    """`x + scale*y`, for a scale that is not zero."""
    total = x.copy()
    for term in y:
        if term not in total:
            total[term] = scale * y[term]
        elif coefficient := total[term] + scale * y[term]:
            total[term] = coefficient
        else:
            del total[term]
    return total


def subtract(x: Poly, y: Poly) -> Poly:
    return add(x, y, -1)


def shift(x: Poly, amount: int) -> Poly:
    total = x.copy()
    if amount := total.pop(ONE, 0) + amount:
        total[ONE] = amount
    return total


def times(x: Poly, scale: int) -> Poly:
    product = {}
    for term in x if scale else ():
        product[term] = x[term] * scale
    return product


def below(x: Poly) -> Poly:
    """What is at least zero exactly when `x` is not."""
    return add({ONE: -1}, x, -1)


def replace(x: Poly, term: Term, value: Poly) -> Poly:
    """`x` with `value` in place of one of its terms."""
    return add(without(x, term), value, x[term])


def monomial(factors: Iterable[Term]) -> Term:
    """The product of some atoms."""
    ordered = tuple(sorted(factors, key=SERIAL))
    if len(ordered) < 2:
        return ordered[0] if ordered else ONE
    known, key = ordered[0].products, ordered[1] if len(ordered) == 2 else ordered[1:]
    return known.get(key) or known.setdefault(key, Product(ordered))


def cofactor(term: Term, divisor: Term) -> Term | None:
    """`term` divided by `divisor`, if it has all of its factors."""
    rest = list(term.factors)
    for factor in divisor.factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return monomial(rest)


def multiply(x: Poly, y: Poly) -> Poly:
    if ONE in x and len(x) == 1:
        return times(y, x[ONE])
    if len(x) * len(y) > limits.MAX_PRODUCT_TERMS:
        raise limits.LimitError(f"a product may expand to at most {limits.MAX_PRODUCT_TERMS:,} terms")
    total = times(y, x[ONE]) if ONE in x else {}
    for left, scale in x.items():
        if left is ONE:
            continue
        for right, coefficient in y.items():
            if right is ONE:
                term = left
            elif left.op is PRODUCT or right.op is PRODUCT:
                term = monomial(left.factors + right.factors)
            elif left.serial <= right.serial:  # What `monomial` does for two atoms, without its cost.
                term = left.products.get(right) or left.products.setdefault(right, Product((left, right)))
            else:
                term = right.products.get(left) or right.products.setdefault(left, Product((right, left)))
            if term not in total:
                total[term] = scale * coefficient
            elif coefficient := total[term] + scale * coefficient:
                total[term] = coefficient
            else:
                del total[term]
    return total


def substitute(x: Poly, values: Mapping[Term, Poly]) -> Poly:
    """`x` with polynomials in place of some atoms, in products too, but not inside the operands of other atoms."""
    total = x
    for term, coefficient in x.items():
        if any(factor in values for factor in term.factors):
            product = {monomial(factor for factor in term.factors if factor not in values): 1}
            for factor in term.factors:
                if factor in values:
                    product = multiply(product, values[factor])
            total = add(add(total, {term: -coefficient}), product, coefficient)
    return total


def exact_quotient(x: Poly, y: Poly) -> Poly | None:
    """The polynomial that gives `x` when it is multiplied by `y`, if long division finds one in a few steps."""

    def graded(term: Term) -> tuple[int, list[int]]:
        return len(term.factors), [factor.serial for factor in reversed(term.factors)]

    lead = max(y, key=graded)
    quotient: Poly = {}
    for _ in range(limits.MAX_PRODUCT_TERMS // (len(x) + len(y) + 32)):
        if not x:
            return quotient
        top = max(x, key=graded)
        if x[top] % y[lead] or (term := cofactor(top, lead)) is None:
            break
        quotient[term] = x[top] // y[lead]
        x = subtract(x, multiply({term: quotient[term]}, y))
    return None


def to_text(x: Poly) -> str:
    """`x` in the syntax that JAX's parser reads too: larger terms first, and a positive one at the front."""
    terms = sorted(x, key=lambda term: (term is ONE, -term.size, term.text))
    terms.sort(key=lambda term: x[term] < 0 or term is ONE)
    pieces = []
    for term in terms:
        magnitude = abs(x[term])
        body = str(magnitude) if term is ONE else term.text if magnitude == 1 else f"{magnitude}*{term.text}"
        pieces += [" - " if x[term] < 0 else " + ", body]
    return ("-" if pieces[0] == " - " else "") + "".join(pieces[1:]) if pieces else "0"


class Point(dict[Term, Any]):
    """Values of variables, and of the terms that have been evaluated there. A variable with no value is 1.

    Dividing by zero gives 0 here. Nothing is proved about such a quotient, so any value would do.
    """

    operations: ClassVar[dict[str, Callable[[Any, Any], Any]]] = {
        FLOORDIV: lambda x, y: x // y if y else 0,
        MOD: lambda x, y: x % y if y else 0,
        MAX: max,
        MIN: min,
    }

    def __missing__(self, term: Term) -> Any:
        if term.operands:
            x, y = term.operands
            value = self.operations[term.op](self.value(x), self.value(y))
        elif term.op is PRODUCT:
            value = math.prod([self[factor] for factor in term.factors])
        else:
            value = self.variable(term)
        self[term] = value
        return value

    def variable(self, term: Term) -> Any:
        return 1

    def value(self, x: Poly) -> Any:
        total = 0
        for term, coefficient in x.items():
            total += coefficient * self[term]
        return total
