"""Which checks are on.

Settings travel as XLA metadata. JAX keeps that for each thread, keys its caches on it, records it on every
equation, and restores it in the backward pass, which is all that a scope needs.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

from jaxact._src.compat import jax_internals, jaxpr_internals
from jaxact._src.errors.report.origin import CATEGORIES

type Changes = tuple[tuple[str, bool], ...]

# What `checked` does. Whether an overflow is raised is left to the scopes around it.
ALL_ON: Changes = (
    *((category, True) for category in CATEGORIES),
    *((f"{category}_warns", False) for category in CATEGORIES if category != "overflow"),
)
METADATA_KEY = "jaxact"


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    nan: bool = False
    divide: bool = False
    oob: bool = False
    overflow: bool = False
    nan_warns: bool = False
    divide_warns: bool = False
    oob_warns: bool = False
    overflow_warns: bool = False
    overflow_raises: bool = False  # With neither of the two, an overflow is a warning unless that is `strict`.
    strict: bool = False
    excusing: bool = False  # NaNs are ignored here but checked further out, so those made here must be known later.

    @property
    def active(self) -> bool:
        return self.nan or self.divide or self.oob or self.overflow or self.excusing

    def warns(self, kind: str) -> bool:
        by_default = kind == "overflow" and not (self.overflow_raises or self.strict)
        return by_default or getattr(self, f"{kind}_warns", False)

    def outermost(self) -> Self:
        """With no checks further out."""
        return dataclasses.replace(self, excusing=False)

    def as_changes(self) -> Changes:
        return tuple(pair for pair in dataclasses.asdict(self).items() if pair[0] != "excusing")

    def updated(self, **changes: bool) -> Self:
        excusing = (self.nan or self.excusing) and not changes.get("nan", self.nan)
        return dataclasses.replace(self, **changes, excusing=excusing)


OFF = Settings()
EVERYTHING = Settings(nan=True, divide=True, oob=True, overflow=True)

# What holds outside every scope. Whatever changes it has to clear JAX's caches, which do not know of it.
default = OFF


def changes_for(behaviors: Mapping[str, str | None], strict: bool | None) -> dict[str, bool]:
    """`behaviors` has "raise", "warn" or "ignore" for each category that is to change."""
    changes = {} if strict is None else {"strict": bool(strict)}
    for category, behavior in behaviors.items():
        if behavior:
            changes |= {category: behavior != "ignore", f"{category}_warns": behavior == "warn"}
            changes |= {"overflow_raises": behavior == "raise"} if category == "overflow" else {}
    return changes


def current() -> Settings:
    return recorded_in(jax_internals.current_xla_metadata()) or default


def recorded_in(metadata: dict[str, Any] | None) -> Settings | None:
    return _decode(metadata[METADATA_KEY]) if metadata and METADATA_KEY in metadata else None


def push(changes: Changes) -> Any:
    """Changes this thread's settings, and returns what `pop` needs to restore them."""
    state = jaxpr_internals.xla_metadata
    return state.swap_local(_changed(state.value, default, changes) if changes else state.value)


def pushed() -> Any:
    """What `pop` needs to come back to the present settings."""
    return jaxpr_internals.xla_metadata.get_local()


def pop(previous: Any) -> None:
    jaxpr_internals.xla_metadata.set_local(previous)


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
