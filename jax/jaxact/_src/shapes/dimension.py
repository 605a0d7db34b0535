"""The symbolic dimension, a subclass of JAX's so that its tracing accepts it."""

from __future__ import annotations

import dis
import math
import operator
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import jax
import numpy as np
from jax.errors import InconclusiveDimensionOperation

from jaxact._src.compat import shapes_internals
from jaxact._src.shapes import inexact, limits, stock
from jaxact._src.shapes.algebra import Algebra
from jaxact._src.shapes.explain import explain
from jaxact._src.shapes.limits import Budget, Undecided
from jaxact._src.shapes.polynomial import (
    MAX,
    MIN,
    ONE,
    Poly,
    add,
    as_constant,
    below,
    constant,
    multiply,
    shift,
    subtract,
    to_text,
    variables_of,
)
from jaxact._src.shapes.reader import relations_for
from jaxact._src.shapes.scope import SymbolicScope
from jaxact._src.shapes.search import Relation
from jaxact._src.shapes.syntax import POWER, Source

type Size = Dim | int

_COMPARE_OP = dis.opmap["COMPARE_OP"]
_new = object.__new__


def _unpickle_dim(scope: SymbolicScope, flat: list[Any]) -> Size:
    return make_size(scope._facts.algebra.unflatten(flat), scope)


def make_size(poly: Poly, scope: SymbolicScope) -> Size:
    """An `int` if the polynomial is constant, else a dimension."""
    if len(poly) < 2 and (ONE in poly or not poly):
        return poly.get(ONE, 0)
    dim = _new(Dim)
    dim._poly = poly
    dim._scope = scope
    return dim


def _arithmetic(name: str, operation: Callable[[SymbolicScope, Poly, Poly], Poly]) -> tuple[Any, Any]:
    """An operator and its reflection. With an array or a float, a dimension acts as a traced scalar."""

    def forward(self: Dim, other: Any) -> Any:
        scope = self._scope
        poly = other._poly if type(other) is Dim and other._scope is scope else self._operand(other)
        if poly is None:
            return getattr(self.__jax_array__(), f"__{name}__")(other)
        return make_size(operation(scope, self._poly, poly), scope)

    def reflected(self: Dim, other: Any) -> Any:
        if (poly := self._operand(other)) is None:
            return getattr(self.__jax_array__(), f"__r{name}__")(other)
        return make_size(operation(self._scope, poly, self._poly), self._scope)

    return forward, reflected


def _ordering(symbol: str, on_arrays: Callable[[Any, Any], Any], rounding: Callable[[float], int]) -> Any:
    def compare(self: Dim, other: Any) -> Any:
        if isinstance(other, float | np.floating):
            if not math.isfinite(other):
                return on_arrays(0, other)
            other = rounding(float(other))
        if (poly := self._operand(other)) is None:
            return on_arrays(self.__jax_array__(), other) if hasattr(other, "shape") else NotImplemented
        facts = self._scope._facts
        ((gap, _),) = relations_for(self._poly, symbol, poly)
        if facts.is_nonnegative(gap, Budget(limits.QUESTION_WORK // 2)):
            return True
        if facts.is_nonnegative(below(gap), Budget(limits.QUESTION_WORK // 2)):
            return False
        raise self._inconclusive(symbol, poly)

    return compare


def _is_library(frame: FrameType) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package in ("jax", "jaxlib", "jaxact") or package in sys.stdlib_module_names


class Dim(shapes_internals.DimExpr):
    """A size that depends on variables. An operation whose result is constant gives an `int`."""

    __slots__ = ("_poly",)
    _poly: Poly
    _scope: SymbolicScope

    _general_add, __radd__ = _arithmetic("add", lambda _, x, y: add(x, y))
    __sub__, __rsub__ = _arithmetic("sub", lambda _, x, y: add(x, y, -1))
    _general_mul, _general_rmul = _arithmetic("mul", lambda _, x, y: multiply(x, y))
    __floordiv__, __rfloordiv__ = _arithmetic("floordiv", lambda scope, x, y: scope._simplifier.floordiv(x, y))
    __mod__, __rmod__ = _arithmetic("mod", lambda scope, x, y: scope._simplifier.mod(x, y))
    __ge__ = _ordering(">=", operator.ge, math.ceil)
    __lt__ = _ordering("<", operator.lt, math.ceil)
    __le__ = _ordering("<=", operator.le, math.floor)
    __gt__ = _ordering(">", operator.gt, math.floor)

    # Sums and multiples are most of the arithmetic in tracing, so they avoid every call that they can.

    def __add__(self, other: Any) -> Any:
        if type(other) is not Dim or other._scope is not self._scope:
            return self._general_add(other)
        total = self._poly.copy()
        for term in (poly := other._poly):
            if term not in total:
                total[term] = poly[term]
            elif coefficient := total[term] + poly[term]:
                total[term] = coefficient
            else:
                del total[term]
        if len(total) < 2 and (ONE in total or not total):
            return total.get(ONE, 0)
        dim = _new(Dim)
        dim._poly = total
        dim._scope = self._scope
        return dim

    def __mul__(self, other: Any) -> Any:
        if type(other) is not int or not other:
            if isinstance(other, float):
                inexact.note("*", other)
            return self._general_mul(other)
        if other == 1:
            return self
        dim = _new(Dim)
        dim._poly = product = {}
        dim._scope = self._scope
        for term in (poly := self._poly):
            product[term] = poly[term] * other
        return dim

    def __rmul__(self, other: Any) -> Any:
        return self * other if type(other) in (int, float) else self._general_rmul(other)

    def __truediv__(self, other: Any) -> Any:
        inexact.note("/", other)
        return self.__jax_array__() / other

    def __neg__(self) -> Size:
        return self * -1

    def __pos__(self) -> Size:
        return self

    def __abs__(self) -> Size:
        return self.max(-self)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __pow__(self, exponent: Any, modulus: Any = None) -> Any:
        if modulus is not None:
            return self**exponent % modulus
        poly = self._operand(exponent)
        if poly is None or as_constant(poly) is None:
            return self.__jax_array__() ** exponent
        try:
            return make_size(self._scope._reader().apply(POWER, self._poly, poly), self._scope)
        except ArithmeticError as error:
            raise ValueError(f"Cannot raise {self} to the power {exponent}: {error}.") from None

    def max(self, other: Any) -> Size:
        return self._extremum(MAX, other)

    def min(self, other: Any) -> Size:
        return self._extremum(MIN, other)

    rmax, rmin = max, min

    def _extremum(self, op: str, other: Any) -> Size:
        if (poly := self._operand(other)) is None:
            raise TypeError(f"{op}_dim takes integers and symbolic dimensions, not {other!r}.")
        return make_size(self._scope._simplifier.extremum(op, self._poly, poly), self._scope)

    @property
    def leading_term(self) -> tuple[Size, int]:
        """The largest term (of equal ones, the last in the alphabet) and its coefficient."""
        poly, units = self._poly, self._scope._units
        term, highest = ONE, ""
        for other in poly:
            if (key := other.order or other.sort_key()) > highest:
                term, highest = other, key
        if term not in units:
            units[term] = make_size({term: 1}, self._scope)
        return units[term], poly[term]

    def __eq__(self, other: Any) -> Any:
        return self is other or self._equality("==", other, sys._getframe(1))

    def __ne__(self, other: Any) -> Any:
        return self is not other and self._equality("!=", other, sys._getframe(1))

    def __bool__(self) -> bool:
        return self._equality("!=", 0, sys._getframe(1), is_explicit=True)

    def _equality(self, symbol: str, other: Any, caller: FrameType, is_explicit: bool = False) -> Any:
        """JAX and Python's containers ask whether two dimensions are always equal. Other code gets no guess."""
        if isinstance(other, float | np.floating) and float(other).is_integer():
            other = int(other)
        if isinstance(other, shapes_internals.DimExpr) and other.scope is not self._scope:
            return symbol == "!="
        if (poly := self._operand(other)) is None:
            is_array = isinstance(other, jax.Array) and not _is_library(caller)
            return NotImplemented if is_array else symbol == "!="
        facts = self._scope._facts
        gap = subtract(self._poly, poly)
        if not gap or facts.is_zero(gap, Budget(limits.QUESTION_WORK // 2)):
            return symbol == "=="
        if not _is_library(caller) and (is_explicit or caller.f_code.co_code[caller.f_lasti] == _COMPARE_OP):
            try:
                may_be_equal = facts.find_any([[Relation(gap, True)]], Budget(limits.QUESTION_WORK // 2)) is not None
            except Undecided:
                may_be_equal = True
            if may_be_equal:
                raise self._inconclusive(symbol, poly)
        return symbol == "!="

    def __hash__(self) -> int:
        """Dimensions that are proved equal agree wherever the constraints hold, so their value there is their hash."""
        try:
            return self._hash
        except AttributeError:
            self._hash: int = hash(self._scope._facts.fingerprint(self._poly))  # type: ignore[assignment]
            return self._hash

    def __int__(self) -> int:
        value = self._scope._facts.fingerprint(self._poly)
        if not self._scope._facts.is_zero(shift(self._poly, -value), Budget(limits.QUESTION_WORK)):
            raise InconclusiveDimensionOperation(f"The symbolic dimension {self} is used where a constant is needed.")
        return value

    def __str__(self) -> str:
        return to_text(self._poly)

    __repr__ = __str__

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle_dim, (self._scope, Algebra.flatten(self._poly))

    def __deepcopy__(self, memo: Any) -> Dim:
        return self

    def _operand(self, other: Any) -> Poly | None:
        """`other` as a polynomial, if it is an integer or a dimension."""
        if type(other) is int:
            return constant(other)
        if isinstance(other, shapes_internals.DimExpr):
            if other.scope is not self._scope:
                raise ValueError(
                    f"Invalid mixing of symbolic scopes: {self} and {other} come from different scopes. "
                    "Make them in one call of symbolic_shape, or pass both the same `scope`."
                )
            return other._poly if isinstance(other, Dim) else self._operand(adopt(other, self._scope))
        if isinstance(other, jax.core.Tracer):
            return None
        try:
            return constant(operator.index(other))
        except TypeError:
            return None

    def _inconclusive(self, symbol: str, other: Poly) -> Exception:
        scope = self._scope
        return InconclusiveDimensionOperation(explain(self._poly, symbol, other, scope._facts, scope.constraints))

    # What JAX's export machinery reads.

    def _evaluate(self, values: Mapping[str, Any]) -> Any:
        return stock.Environment(values).value(self._poly)

    def _get_vars(self) -> set[str]:
        return {variable.name for variable in variables_of([self._poly])}

    get_vars = _get_vars

    @property
    def _sorted_terms(self) -> Any:  # type: ignore[override]
        return stock.sorted_terms(self._poly, self._scope)


shapes_internals.register_dimension_type(Dim)


def adopt(dim: Any, scope: SymbolicScope) -> Size:
    """A dimension of JAX's own, as one of `scope`."""
    return make_size(Source(str(dim)).expression(0, scope._reader())[0], scope)
