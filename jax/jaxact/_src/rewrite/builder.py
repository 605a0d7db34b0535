"""Writes the equations of a new jaxpr.

Equations of the user's program are kept as they are, with no second trace. Added code is traced on bare shapes
and dtypes, so it needs no rules for explicit sharding or `shard_map`'s varying axes: XLA infers those.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive, Var, new_jaxpr_eqn

from jaxact._src.compat import jaxpr_internals

type Atom = Var | Literal


def literal(value: Any, dtype: Any) -> Literal:
    return Literal(np.asarray(value, dtype)[()], ShapedArray((), np.dtype(dtype)))


def bare_var(shape: Sequence[Any], dtype: Any) -> Var:
    return Var(ShapedArray(tuple(shape), dtype))


def type_of(atom: Atom) -> ShapedArray:
    """The type of an atom that is known to be an array."""
    aval: Any = atom.aval
    return aval


def variables(atoms: Iterable[Atom]) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]


class Builder:
    """The equations of one jaxpr, in order."""

    def __init__(self) -> None:
        self.equations: list[JaxprEqn] = []
        self.memo: dict[Any, Any] = {}  # For atoms that a pass wants only once in a jaxpr.

    def add(self, eqn: JaxprEqn) -> None:
        self.equations.append(eqn)

    def emit(self, function: Callable[..., Any], *args: Atom | None, **static: Any) -> Any:
        """Adds `function(*args, **static)` and returns its atoms. It is traced once for each set of types."""
        types = tuple(None if arg is None else (type_of(arg).shape, type_of(arg).dtype) for arg in args)
        jaxpr, tree = traced(function, types, tuple(static.items()))
        return tree.unflatten(self.splice(jaxpr, [arg for arg in args if arg is not None]))

    def bind(self, primitive: Primitive, args: Sequence[Atom], types: Sequence[Any], **params: Any) -> list[Var]:
        """Adds one equation without tracing it, which needs no mesh or named axis to be in scope."""
        outputs = [Var(aval) for aval in types]
        self.add(new_jaxpr_eqn(list(args), outputs, primitive, params, frozenset(), ctx=_bare_context()))
        return outputs

    def barrier(self, atom: Atom) -> Atom:
        """The same value, which XLA neither folds nor fuses with what made it."""
        return self.bind(lax.optimization_barrier_p, [atom], [atom.aval])[0]

    def splice(self, jaxpr: Jaxpr, args: Sequence[Atom]) -> list[Atom]:
        """Adds the equations of a jaxpr that has no constants."""
        atoms: dict[Var, Atom] = dict(zip(jaxpr.invars, args, strict=True))
        for eqn in jaxpr.eqns:
            outputs = [Var(var.aval) for var in eqn.outvars]
            self.add(eqn.replace(invars=substitute(eqn.invars, atoms), outvars=outputs))
            atoms.update(zip(eqn.outvars, outputs))
        return substitute(jaxpr.outvars, atoms)

    def jaxpr(
        self, inputs: Sequence[Var], outputs: Sequence[Atom], constants: Mapping[Var, Any], debug_info: Any
    ) -> Jaxpr:
        effects = frozenset().union(*(eqn.effects for eqn in self.equations))
        values = list(constants.values())
        return Jaxpr(list(constants), inputs, outputs, self.equations, effects, debug_info, consts=values)


def substitute(atoms: Sequence[Atom], replacements: Mapping[Var, Atom]) -> list[Atom]:
    return [atom if isinstance(atom, Literal) else replacements[atom] for atom in atoms]


@functools.cache
def _bare_context() -> Any:
    with jaxpr_internals.untyped_tracing():
        return jaxpr_internals.EqnContext()


@functools.lru_cache(maxsize=8192)
def traced(function: Callable[..., Any], types: tuple[Any, ...], static: tuple[Any, ...]) -> tuple[Jaxpr, Any]:
    def call(*args: Any) -> Any:
        return function(*args, **dict(static))

    call.__name__ = function.__name__
    with jaxpr_internals.untyped_tracing():
        specs = [None if entry is None else jax.ShapeDtypeStruct(*entry) for entry in types]
        # As a jit, the function is also lowered once, however often it is added.
        jaxpr, shapes = jax.make_jaxpr(jax.jit(call), return_shape=True)(*specs)
    return jaxpr, jax.tree.structure(shapes)
