"""Tells `x.at[i].set(v, mode="drop")` from `x.at[i].set(v)`, which give the same equation.

Only the call that the user wrote shows whether a mode was chosen. So when an indexing primitive is bound, this
looks up the stack for that call, and turns the bounds check off for the equation if it names a mode.
"""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from jaxact._src.compat import jax_files, patches, wide_indices
from jaxact._src.errors.analysis import settings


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


PATCHES: dict[str, patches.Wrapper] = {
    **{f"bind {name}": _minding_the_mode for name in patches.INDEXING},
    "choose a type for indices": functools.partial(wide_indices.keeping_eager_indices_wide, _checks_bounds),
}
