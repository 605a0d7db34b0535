"""Remembers the number that a user wrote, where JAX rounds it as it traces: in bfloat16, 0.999 becomes 1."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxact._src.compat import patches

# Part of the key of JAX's caches, so that what was traced earlier is traced again.
noting = jax.make_user_context(False)

_installing = threading.Lock()
_written: dict[int, float] = {}  # By the id of the rounded value.


def install() -> None:
    with _installing:
        _patch()


def as_written(literal: Literal) -> Any:
    return _written.get(id(literal.val), literal.val)


@functools.cache
def _patch() -> None:
    patches.apply({"convert a value": _converting, "fold a conversion": _folding})


def _converting(stock: Callable[..., Any], operand: Any, *args: Any, **kwargs: Any) -> Any:
    result = stock(operand, *args, **kwargs)
    if noting.value and not isinstance(operand, jax.Array):
        _note(operand, result.get_const() if hasattr(result, "get_const") else result)
    return result


def _folding(stock: Callable[..., Any]) -> Callable[..., Any]:
    def fold(constants: Any, *rest: Any) -> Any:
        results = stock(constants, *rest)
        if noting.value and results:
            _note(constants[0], results[0])
        return results

    return fold


def _note(written: Any, rounded: Any) -> None:
    is_a_float = (
        isinstance(rounded, np.ndarray) and not rounded.shape and jax.dtypes.issubdtype(rounded.dtype, np.floating)
    )
    if is_a_float and rounded is not written and not np.iscomplexobj(written):
        _written[id(rounded)] = _written.get(id(written), float(written))
        weakref.finalize(rounded, _written.pop, id(rounded), None).atexit = False
