"""Traces one call of a function, runs it as it is, and has it analysed."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr

from jaxact._src.compat import jax_internals, jaxpr_internals, written_constants
from jaxact._src.rounding.analysis import Analysis
from jaxact._src.rounding.report import RoundingReport

_jitted: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_analyses: weakref.WeakKeyDictionary[Jaxpr, dict[str, tuple[Analysis, Sequence[Any]]]] = weakref.WeakKeyDictionary()


def analyse(function: Callable[..., Any], args: Any, kwargs: Any, reference: str) -> RoundingReport:
    if not jax_internals.outside_transformations():
        raise ValueError("rounding_error cannot run under jit, grad or vmap. Give it the transformed function instead.")
    written_constants.install()
    leaves, tree = jax.tree.flatten((args, kwargs))
    # As under `jit` a float is traced, but an int, a string and the like stay what they are.
    arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, _TRACED)}
    static = _Static(tree, tuple((i, type(leaf), leaf) for i, leaf in enumerate(leaves) if i not in arrays))
    with written_constants.noting(True):
        jitted = _jit(function)
        traced = jitted.trace(static, arrays)
        analysis, _ = analysis_of(traced.jaxpr, reference)
        given = with_refs_read(traced.jaxpr, reference, jax.tree.leaves(arrays))
        with analysis.lock:
            if analysis.program.callbacks:
                outputs = analysis.run_and_record(given)
                _write_refs(traced.jaxpr, reference, jax.tree.leaves(arrays), outputs[len(traced.jaxpr.outvars) :])
                outputs = outputs[: len(traced.jaxpr.outvars)]
                result = traced.out_tree.unflatten(outputs)
            else:
                result = jitted(static, arrays)
            return dataclasses.replace(analysis.report(given, jax.tree.leaves(result)), result=result)


def analysis_of(jaxpr: Jaxpr, reference: str) -> tuple[Analysis, Sequence[Any]]:
    """With the Refs that the jaxpr closed over."""
    found = _analyses.setdefault(jaxpr, {})
    if reference not in found:
        pure, refs = jaxpr_internals.discharge_refs(jaxpr) if jaxpr_internals.uses_refs(jaxpr) else (jaxpr, ())
        names = jaxpr.debug_info.safe_result_paths(len(jaxpr.outvars))
        found[reference] = Analysis(pure, [name or "result" for name in names], reference), refs
    return found[reference]


def with_refs_read(jaxpr: Jaxpr, reference: str, args: Sequence[Any]) -> list[Any]:
    return [x[...].copy() if isinstance(x, jax.Ref) else x for x in (*args, *analysis_of(jaxpr, reference)[1])]


def _write_refs(jaxpr: Jaxpr, reference: str, args: Sequence[Any], values: Sequence[Any]) -> None:
    for ref, value in zip([x for x in (*args, *analysis_of(jaxpr, reference)[1]) if isinstance(x, jax.Ref)], values):
        ref[...] = value


_TRACED = (jax.Array, jax.Ref, np.ndarray, np.generic, float, complex)


@dataclasses.dataclass(frozen=True)
class _Static:
    tree: Any
    leaves: tuple[tuple[int, type, Any], ...]

    def __hash__(self) -> int:
        return hash((self.tree, len(self.leaves)))  # A leaf need not be hashable.


def _jit(function: Callable[..., Any]) -> Any:
    """The same for as long as the function lives, so that a second call compiles nothing."""
    try:
        if function not in _jitted:
            _jitted[function] = _jit_of(weakref.ref(function))
        return _jitted[function]
    except TypeError:
        return _jit_of(lambda: function)


def _jit_of(function: Callable[[], Any]) -> Any:
    @functools.partial(jax.jit, static_argnums=0)
    def analysed(static: _Static, arrays: dict[int, Any]) -> Any:
        leaves = arrays | {position: leaf for position, _, leaf in static.leaves}
        args, kwargs = static.tree.unflatten(leaves[position] for position in range(len(leaves)))
        return function()(*args, **kwargs)

    return analysed
