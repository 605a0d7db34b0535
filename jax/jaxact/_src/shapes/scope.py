"""The scope of symbolic dimensions, a subclass of JAX's so that its export machinery accepts it."""

from __future__ import annotations

import math
import uuid
import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import jax

from jaxact._src.compat import shapes_internals
from jaxact._src.shapes import limits, stock
from jaxact._src.shapes.algebra import Algebra
from jaxact._src.shapes.definitions import read_constraints
from jaxact._src.shapes.facts import Contradiction, Facts, contradiction_error
from jaxact._src.shapes.limits import Budget
from jaxact._src.shapes.polynomial import Term, as_constant
from jaxact._src.shapes.reader import Reader, sources_of
from jaxact._src.shapes.simplify import Simplifier

# Lets a scope that was pickled come back as itself, so that its dimensions still equal their copies.
_pickled_scopes: weakref.WeakValueDictionary[uuid.UUID, SymbolicScope] = weakref.WeakValueDictionary()


class SymbolicScope(jax.export.SymbolicScope):
    """Variables, which are integers of at least 1, and the constraints on them. Dimensions that meet share a scope.

    >>> from jaxact.shapes import SymbolicScope, symbolic_shape
    >>> scope = SymbolicScope(["1 < a <= b"])
    >>> (a,), (b,) = symbolic_shape("a", scope=scope), symbolic_shape("b", scope=scope)
    >>> b >= 2
    True

    Args:
      constraints: comparisons that the variables meet.

    Raises:
      ValueError: if a constraint does not parse, or the constraints contradict each other.
    """

    # JAX's own expressions, which it makes while it solves for the variables, are neither rewritten nor constrained.
    _normalization_rules: Mapping[Any, Any] = {}  # type: ignore[assignment]
    _initialized = True

    def __init__(self, constraints: Sequence[str] = ()) -> None:
        algebra = Algebra()
        sources = sources_of(constraints)
        self.constraints = tuple([source.text for source in sources])
        self._checks = read_constraints(sources, algebra) if sources else []
        try:
            self._facts = Facts(algebra, self._checks, Budget(limits.QUESTION_WORK))
        except Contradiction:
            raise contradiction_error(sources) from None
        self._simplifier = Simplifier(self._facts)
        # Each leading term, as a dimension.
        self._units: dict[Term, Any] = {}

    def __repr__(self) -> str:
        return f"SymbolicScope({list(self.constraints)})"

    __str__ = __repr__

    def __reduce__(self) -> tuple[Any, ...]:
        _pickled_scopes[self._identity] = self
        return _unpickle_scope, (self._identity, self.constraints)

    @cached_property
    def _identity(self) -> uuid.UUID:
        return uuid.uuid4()

    def _clear_caches(self) -> None:
        self._facts.clear_caches()

    def _reader(self) -> Reader:
        """Reads the dimensions of one shape, which share one limit of work."""
        return Reader(self._facts.algebra, Simplifier(self._facts, Budget(limits.TEXT_WORK)))

    # What JAX's export machinery reads.

    @cached_property
    def _explicit_constraints(self) -> list[stock.CallCheck]:  # type: ignore[override]
        checks = [stock.CallCheck(text, relation) for text, relations in self._checks for relation in relations]
        return [check for check in checks if as_constant(check.relation.poly) is None]

    @cached_property
    def _decision_initial_state(self) -> Any:  # type: ignore[override]
        return shapes_internals.DecisionByElimination(self)

    @cached_property
    def _bounds_cache(self) -> _Bounds:  # type: ignore[override]
        return _Bounds()


class _Bounds(dict[Any, Any]):
    """Answers `jax.export.symbolic_dim_bounds`, which looks here first."""

    def get(self, dim: Any, default: Any = None) -> Any:
        if type(dim) is shapes_internals.DimExpr:
            return super().get(dim, default)
        low, high = dim._scope._facts.algebra.intervals.of(dim._poly)
        return (
            -math.inf if low is None else low,
            math.inf if high is None else high,
            shapes_internals.BoundsPrecision.BEST,
        )


def _unpickle_scope(identity: uuid.UUID, constraints: tuple[str, ...]) -> SymbolicScope:
    if (scope := _pickled_scopes.get(identity)) is None:
        scope = _pickled_scopes[identity] = SymbolicScope(constraints)
        scope._identity = identity
    return scope
