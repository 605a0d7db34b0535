"""Which checks are on.

Settings travel as XLA metadata. JAX keeps that for each thread, keys its caches on it, records it on every
equation, and restores it in the backward pass, which is all that a scope needs.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, Self

from jaxact._src.compat import jax_internals

type Category = Literal["nan", "divide", "oob", "overflow"]
type Changes = tuple[tuple[str, bool], ...]

CATEGORIES: tuple[Category, ...] = ("nan", "divide", "oob", "overflow")
ALL_ON: Changes = tuple((category, True) for category in CATEGORIES)
METADATA_KEY = "jaxact"


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    nan: bool = False
    divide: bool = False
    oob: bool = False
    overflow: bool = False
    overflow_raises: bool = False  # Otherwise it is a warning.
    strict: bool = False
    excusing: bool = False  # NaNs are ignored here but checked further out, so those made here must be known later.

    @property
    def active(self) -> bool:
        return self.nan or self.divide or self.oob or self.overflow or self.excusing

    def updated(self, **changes: bool) -> Self:
        excusing = (self.nan or self.excusing) and not changes.get("nan", self.nan)
        return dataclasses.replace(self, **changes, excusing=excusing)


OFF = Settings()
EVERYTHING = Settings(nan=True, divide=True, oob=True, overflow=True)

# What holds outside every scope. The command and the pytest plugin set it, before anything is compiled.
default = OFF


def current() -> Settings:
    return recorded_in(jax_internals.current_xla_metadata()) or default


def recorded_in(metadata: dict[str, Any] | None) -> Settings | None:
    return _decode(metadata[METADATA_KEY]) if metadata and METADATA_KEY in metadata else None


def push(changes: Changes) -> Any:
    """Changes this thread's settings, and returns what `pop` needs to restore them."""
    state = jax_internals.xla_metadata
    return state.swap_local(_changed(state.value, default, changes) if changes else state.value)


def pop(previous: Any) -> None:
    jax_internals.xla_metadata.set_local(previous)


def hidden_from_xla(stock: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """Wraps the function that writes metadata on an operation. The settings must not change what is compiled."""

    def annotate(lowering: Any, operation: Any) -> None:
        context = lowering.jaxpr_eqn_ctx
        if context is not None and recorded_in(context.xla_metadata):
            if len(context.xla_metadata) == 1:
                return
            lowering = lowering.replace(jaxpr_eqn_ctx=jax_internals.without_metadata(context, METADATA_KEY))
        stock(lowering, operation)

    return annotate


@functools.lru_cache(maxsize=256)
def _changed(metadata: Any, outermost: Settings, changes: Changes) -> Any:
    settings = (recorded_in(metadata and metadata.val) or outermost).updated(**dict(changes))
    text = ",".join(field.name for field in dataclasses.fields(Settings) if getattr(settings, field.name))
    return jax_internals.update_metadata(metadata, {METADATA_KEY: text})


@functools.cache
def _decode(text: str) -> Settings:
    return Settings(**{name: True for name in text.split(",") if name})
