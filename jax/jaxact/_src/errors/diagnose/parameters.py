"""Calls the parameters of a model what their owner calls them."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxact._src.compat import nnx_paths
from jaxact._src.errors.report.origin import Origin

_NAMES = {
    "effect": ("name", "argument"),
    "infinity_source": ("argument",),
    "largest_argument": ("name",),
    "nan_source": ("argument",),
    "operand_source": ("argument",),
}


def with_parameter_names(
    origin: Origin, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Origin:
    """`function` is the one that was jitted, and the arguments are those of the faulty call."""
    try:
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return origin
    each = [nnx_paths.renamings(name, value) for name, value in arguments.items()]
    names = {f"argument {old}": f"argument {new}" for renamed in each for old, new in renamed.items()}
    if nnx_paths.is_wrapped(function):
        names |= nnx_paths.output_renamings(each[: len(args)], [*arguments])

    def renamed(fact: Any, *fields: str) -> Any:
        return fact and dataclasses.replace(fact, **{field: _renamed(getattr(fact, field), names) for field in fields})

    facts = {name: renamed(getattr(origin, name), *fields) for name, fields in _NAMES.items()}
    return dataclasses.replace(origin, recent=tuple(renamed(history, "name") for history in origin.recent), **facts)


def _renamed(name: str | None, names: Mapping[str, str]) -> str | None:
    if name is None:
        return None
    starts = (name[:end] for end in range(len(name), 0, -1) if name[end : end + 1] in ("", ".", "["))
    return next((names[start] + name.removeprefix(start) for start in starts if start in names), name)
