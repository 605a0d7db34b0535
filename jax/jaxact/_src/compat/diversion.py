"""Redirects calls of a Python function, under every name that it has been imported as."""

import functools
import types
from collections.abc import Callable
from typing import Any


def divert(function: Any, handler: Callable[..., Any]) -> Callable[[], None]:
    """Makes `function(...)` call `handler(original, ...)`, and returns the function that undoes this.

    Rebinding `jax.nn.gelu` would miss `from jax.nn import gelu`, re-exports and default arguments, so the function
    object stays and its code changes.
    """
    original = types.FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(original, function)
    del original.__wrapped__  # type: ignore[attr-defined]
    function.__wrapped__ = original
    function.__kwdefaults__ = {**(original.__kwdefaults__ or {}), "_target": functools.partial(handler, original)}
    function.__code__ = _forward.__code__.replace(co_name=function.__name__)

    def undo() -> None:
        function.__code__, function.__kwdefaults__ = original.__code__, original.__kwdefaults__
        del function.__wrapped__

    return undo


def _forward(*args: Any, _target: Callable[..., Any], **kwargs: Any) -> Any:
    return _target(*args, **kwargs)
