"""Tells `x.at[i].set(v, mode="drop")` from `x.at[i].set(v)`, which give the same equation.

Only the call that the user wrote shows whether a mode was chosen. So when an indexing primitive is bound, this
looks up the stack for that call, and turns the bounds check off for the equation if it names a mode.
"""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from jax import lax

from jaxact._src.compat import jax_files, wide_indices
from jaxact._src.errors.analysis import settings

_PRIMITIVES = (
    lax.dynamic_slice_p,
    lax.dynamic_update_slice_p,
    lax.gather_p,
    lax.scatter_add_p,
    lax.scatter_max_p,
    lax.scatter_min_p,
    lax.scatter_mul_p,
    lax.scatter_p,
    lax.scatter_sub_p,
)


def install() -> None:
    for primitive in _PRIMITIVES:
        primitive.bind = _minding_the_mode(primitive.bind)
    wide_indices.keep_eager_indices_wide(_checks_bounds)


def _checks_bounds(frame: FrameType) -> bool:
    return bool(settings.current().oob) and not jax_files.names_an_index_mode(frame)


def _minding_the_mode(stock: Callable[..., Any]) -> Callable[..., Any]:
    def bind(*args: Any, **params: Any) -> Any:
        if not (settings.current().oob and jax_files.names_an_index_mode(sys._getframe(1))):
            return stock(*args, **params)
        previous = settings.push((("oob", False),))
        try:
            return stock(*args, **params)
        finally:
            settings.pop(previous)

    return bind
