"""Lets a program's side effects happen in one run, and gives the other runs what its callbacks returned in that."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from jaxact._src.errors.analysis import operations
from jaxact._src.rewrite.builder import type_of
from jaxact._src.rewrite.walk import Op
from jaxact._src.rounding.precisions import Operation


@dataclasses.dataclass(frozen=True, eq=False)
class Callbacks:
    """`recorded` has each callback's results, by its index and the position at which it ran."""

    recorded: dict[tuple[int, ...], Sequence[np.ndarray]]
    happen: bool = False

    def results(self, op: Op, args: Sequence[Any], position: Sequence[Any]) -> Sequence[Any]:
        arrays, key = [*filter(operations.is_array, op.outputs)], jnp.array([op.index, *position], np.int32)
        if self.happen:
            results = Operation.of(op)(args)
            if arrays:
                io_callback(self._record, None, key, *(x for x, var in zip(results, op.outputs) if var in arrays))
            return results
        types = [jax.ShapeDtypeStruct(type_of(var).shape, type_of(var).dtype) for var in arrays]
        recalled = iter(jax.pure_callback(functools.partial(self._recall, types), types, key) if arrays else ())
        return [next(recalled) if var in arrays else jax.lax.create_token() for var in op.outputs]

    def _record(self, key: Any, *results: Any) -> None:
        self.recorded[tuple(key.tolist())] = [*map(np.array, results)]

    def _recall(self, types: Sequence[Any], key: Any) -> Sequence[np.ndarray]:
        """A run that takes another path finds zeros."""
        return self.recorded.get(tuple(key.tolist())) or [np.zeros(kind.shape, kind.dtype) for kind in types]
