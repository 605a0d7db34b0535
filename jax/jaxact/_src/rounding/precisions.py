"""Applies one operation as it is, or in a wider type. XLA is left to shard it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, Literal, Primitive

from jaxact._src.errors.analysis import operations
from jaxact._src.rewrite.walk import Op

# With varying axes unchecked, these are the plain collectives.
_UNCHECKED = {"psum_invariant": lax.psum_p, "all_gather_invariant": lax.all_gather_p}


def wider(dtype: Any, wide: np.dtype) -> Any:
    """The type that stands for `dtype` in a run in `wide`."""
    if not jnp.issubdtype(dtype, jnp.inexact):
        return dtype
    wide = np.promote_types(wide, np.complex64) if jnp.issubdtype(dtype, jnp.complexfloating) else wide
    return max(wide, np.dtype(dtype), key=lambda found: found.itemsize)


def widened(x: Any, wide: np.dtype) -> Any:
    """By way of float32, which is how XLA's own operations see a narrow value that it has not rounded."""
    if not hasattr(x, "dtype") or x.dtype == (dtype := wider(x.dtype, wide)):
        return x
    return lax.convert_element_type(lax.convert_element_type(x, wider(x.dtype, np.dtype(np.float32))), dtype)


def value_of(literal: Literal) -> Any:
    aval: Any = literal.aval
    return np.asarray(literal.val).astype(aval.dtype)


@dataclasses.dataclass(frozen=True)
class Operation:
    """Equal for operations that are alike, so that they are traced once."""

    primitive: Primitive
    params: tuple[tuple[str, Any], ...]

    @classmethod
    def of(cls, op: Op) -> "Operation":
        return cls(op.eqn.primitive, tuple(op.params.items()))

    @property
    def name(self) -> str:
        return self.primitive.name

    def __call__(self, args: Sequence[Any], wide: np.dtype | None = None) -> list[Any]:
        """With `wide`, the arguments have been widened."""
        is_barrier = self.name == "optimization_barrier" and wide is None
        if (self.name in operations.IDENTITIES and not is_barrier) or (self.name == "reduce_precision" and wide):
            return [*args]
        params = {name: None if name in ("sharding", "out_sharding") else value for name, value in self.params}
        if wide is not None:
            params = {name: _widened_param(name, value, wide) for name, value in params.items()}
        primitive = _UNCHECKED.get(self.name, self.primitive)
        params |= {"axis_index_groups": None} if self.name in _UNCHECKED else {}
        results = primitive.bind(*args, **params)
        return [*results] if primitive.multiple_results else [results]


def _widened_param(name: str, value: Any, wide: np.dtype) -> Any:
    if name in ("dtype", "new_dtype", "preferred_element_type") and value is not None:
        return wider(value, wide)
    if name == "precision":
        return lax.Precision.HIGHEST, lax.Precision.HIGHEST
    return _widened_combiner(value, wide) if isinstance(value, Jaxpr) else value


def _widened_combiner(jaxpr: Jaxpr, wide: np.dtype) -> Jaxpr:
    """The function of scalars that a reduction or a scatter holds."""

    def combine(*args: Any) -> list[Any]:
        values = dict(zip(jaxpr.invars, args))

        def read(atom: Any) -> Any:
            return widened(value_of(atom), wide) if isinstance(atom, Literal) else values[atom]

        for eqn in jaxpr.eqns:
            operation = Operation(eqn.primitive, tuple(eqn.params.items()))
            values.update(zip(eqn.outvars, operation([*map(read, eqn.invars)], wide)))
        return [*map(read, jaxpr.outvars)]

    avals: list[Any] = jaxpr.in_avals
    return jax.make_jaxpr(combine)(*(jax.ShapeDtypeStruct(aval.shape, wider(aval.dtype, wide)) for aval in avals))
