"""Gives a replay the results that its call's callbacks had: from the host, or in an export from constants."""

import contextlib
import contextvars
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxact._src.compat import jax_internals, jaxpr_internals
from jaxact._src.compat.host_copies import Copies
from jaxact._src.errors.passes import codes, portable

_loans = itertools.count(1)
_lent: dict[int, Copies] = {}
_latest: contextvars.ContextVar[int] = contextvars.ContextVar("latest")


@contextlib.contextmanager
def lending(results: Copies) -> Iterator[np.ndarray]:
    """Makes the recorded results available to replays, under the number that it gives, and to exports."""
    number = next(_loans) % codes.FAULT
    _lent[number], token = results, _latest.set(number)
    try:
        yield np.asarray(number, codes.DTYPE)
    finally:
        _latest.reset(token)
        del _lent[number]


def recall(loan: Array, count: Array, device: Array, *, types: tuple[Any, ...]) -> list[Array]:
    """A replay that takes another path than its call finds zeros, and will not repeat the fault either."""
    stored = tuple(portable.encoded_type(shape, dtype) for shape, dtype in types)
    results = _recall_p.bind(jnp.stack([loan, count, device]), stored=stored)
    return [portable.decode(result, dtype) for result, (_, dtype) in zip(results, types)]


def _results(copies: Sequence[np.ndarray] | None, stored: Sequence[Any]) -> list[np.ndarray]:
    return [*map(portable.view, copies, stored)] if copies else [np.zeros(aval.shape, aval.dtype) for aval in stored]


def _from_the_host(key: Array, *, stored: Sequence[Any]) -> Sequence[Array]:
    def look_up(key: Any) -> Sequence[np.ndarray]:
        number, count, device = key.tolist()
        return _results(_lent[number].get((count, device)), stored)

    return jax.pure_callback(look_up, [*stored], key)


def _from_a_table(results: Copies, key: Array, *, stored: Sequence[Any]) -> Sequence[Array]:
    sizes = [aval.size * aval.dtype.itemsize for aval in stored]
    rows = {(0, 0): None} | {at: copies for at, copies in results.items() if [c.size for c in copies or ()] == sizes}
    row = (np.array([*rows], codes.DTYPE) == key[1:]).all(1).argmax()
    return [
        jnp.asarray(np.stack(column))[row] for column in zip(*(_results(copies, stored) for copies in rows.values()))
    ]


def _lower(context: Any, key: Any, **params: Any) -> Any:
    for_export = jax_internals.lowers_for_export(context)
    function = functools.partial(_from_a_table, _lent[_latest.get()]) if for_export else _from_the_host
    with jaxpr_internals.untyped_tracing():
        return mlir.lower_fun(function)(context, key, **params)


_recall_p = Primitive("jaxact_recall")
_recall_p.multiple_results = True
_recall_p.def_abstract_eval(lambda key, *, stored: [ShapedArray(aval.shape, aval.dtype) for aval in stored])
mlir.register_lowering(_recall_p, _lower, cacheable=False)
