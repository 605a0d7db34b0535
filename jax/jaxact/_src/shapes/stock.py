"""Polynomials as JAX's own export machinery wants them."""

import collections
import dataclasses
import functools
import operator
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import numpy as np
from jax import lax

from jaxact._src.compat import shapes_internals
from jaxact._src.shapes.polynomial import FLOORDIV, MAX, MIN, MOD, ONE, Point, Poly, Term, to_text, variables_of
from jaxact._src.shapes.search import Relation


def _extremum(op: str, x: Any, y: Any) -> Any:
    if isinstance(x, jax.Array) or isinstance(y, jax.Array):
        return (jax.numpy.maximum if op is MAX else jax.numpy.minimum)(x, y)
    return (shapes_internals.max_dim if op is MAX else shapes_internals.min_dim)(x, y)


class Environment(Point):
    """Evaluates where variables are integers, traced scalars or the dimensions of another scope."""

    operations: ClassVar = {
        FLOORDIV: operator.floordiv,
        MOD: operator.mod,
        MAX: functools.partial(_extremum, MAX),
        MIN: functools.partial(_extremum, MIN),
    }

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values

    def variable(self, term: Term) -> Any:
        if term.name not in self._values:
            raise shapes_internals.UnexpectedDimVar(
                f"The dimension variable '{term.name}' is not in the shape of any argument, so it has no value when "
                f"the function is called. The arguments have {', '.join(self._values) or 'no variables'}."
            )
        value = self._values[term.name]
        return int(value) if isinstance(value, np.integer) else value

    def value(self, x: Poly) -> Any:
        parts = [c if term is ONE else self[term] if c == 1 else self[term] * c for term, c in x.items()]
        return functools.reduce(operator.add, parts) if parts else 0


def sorted_terms(x: Poly, scope: Any) -> tuple[tuple[Any, int], ...]:
    """`x` in JAX's representation, from which it solves for the variables of the arguments' shapes."""

    def factor(atom: Term) -> Any:
        if not atom.operands:
            return shapes_internals.DimFactor.from_var(atom.name)
        operands = (shapes_internals.DimExpr(sorted_terms(operand, scope), scope) for operand in atom.operands)
        return shapes_internals.DimFactor(*operands, operation=atom.op)

    def term(product: Term) -> Any:
        powers = collections.Counter(product.factors)
        return shapes_internals.DimTerm(tuple(sorted(((factor(atom), n) for atom, n in powers.items()), reverse=True)))

    return tuple(sorted(((term(product), c) for product, c in x.items()), reverse=True))


@dataclasses.dataclass(frozen=True)
class CallCheck:
    """A relation that JAX checks when an exported function is called."""

    debug_str: str
    relation: Relation

    @property
    def cmp(self) -> Any:
        return shapes_internals.Comparator.EQ if self.relation.is_equation else shapes_internals.Comparator.GEQ

    @property
    def diff(self) -> Any:
        return _Unsolved(self.relation.poly)


@dataclasses.dataclass(frozen=True, eq=False)
class _Unsolved:
    """JAX evaluates a check twice: with each variable as a formula of the arguments' sizes, then with those sizes."""

    poly: Poly

    def __str__(self) -> str:
        return to_text(self.poly)

    def _evaluate(self, formulas: Mapping[str, Any]) -> "_Solved":
        environment = Environment(formulas)
        return _Solved(self.poly, {variable.name: environment[variable] for variable in variables_of([self.poly])})


@dataclasses.dataclass(frozen=True, eq=False)
class _Solved:
    poly: Poly
    formulas: dict[str, Any]

    def _evaluate(self, sizes: Mapping[str, Any]) -> Any:
        values = {name: formula._evaluate(sizes) for name, formula in self.formulas.items()}
        if not any(isinstance(value, jax.Array) for value in values.values()):
            return Environment(values).value(self.poly)
        # In int32, `h*w <= 4096` would wrap around and accept 65536 by 65536.
        dtype = shapes_internals.dim_value_dtype()
        with jax.enable_x64(True):
            wide = {name: lax.convert_element_type(value, np.int64) for name, value in values.items()}
            value = Environment(wide).value(self.poly)
            return lax.min(lax.max(value, np.iinfo(dtype).min), np.iinfo(dtype).max).astype(dtype)
