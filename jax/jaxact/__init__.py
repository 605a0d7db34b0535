"""Run-time checks, accurate functions, a shape prover, checked partition specs and narrow dtypes for JAX.

Each name is imported when it is first used. So the command can leave the import of JAX to the program, which may
first set the environment variables that JAX reads.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxact import dtypes, errors, numerics, shapes, sharding  # noqa: F401
    from jaxact.errors import (
        BoundsError,
        DivideError,
        JaxValueError,
        JaxValueWarning,
        NaNError,
        ValueOverflowError,
        checked,
        disable,
        enable,
        error_checking_behavior,
        ignore,
        raise_if_error,
        set_error_if,
    )

__all__ = [
    "BoundsError",
    "DivideError",
    "JaxValueError",
    "JaxValueWarning",
    "NaNError",
    "ValueOverflowError",
    "checked",
    "disable",
    "enable",
    "error_checking_behavior",
    "ignore",
    "raise_if_error",
    "set_error_if",
]
_PARTS = ("dtypes", "errors", "numerics", "shapes", "sharding")


def __getattr__(name: str) -> Any:
    if name in _PARTS:
        return importlib.import_module(f"jaxact.{name}")
    if name in __all__:
        globals()[name] = getattr(importlib.import_module("jaxact.errors"), name)
        return globals()[name]
    raise AttributeError(f"module 'jaxact' has no attribute {name!r}")


def load_ipython_extension(shell: Any) -> None:
    importlib.import_module("jaxact._src.process.notebook").load(shell)


def unload_ipython_extension(shell: Any) -> None:
    importlib.import_module("jaxact._src.process.notebook").unload(shell)


def __dir__() -> list[str]:
    return [*__all__, *_PARTS]
