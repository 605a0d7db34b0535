"""Each thread's state, and the one way into and out of a scope.

None of it is locked. A lock held while waiting for the device would deadlock with a callback that uses JAX.
"""

import collections
import dataclasses
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from jaxact._src.errors.analysis import settings
from jaxact._src.errors.diagnose.findings import Finding
from jaxact._src.errors.report.exceptions import JaxValueError

if TYPE_CHECKING:
    from jaxact._src.errors.runtime.call import Call


@dataclasses.dataclass(eq=False, slots=True)
class Ledger:
    """The faults of a thread, or of one call of a `checked` function."""

    names: Callable[[], Mapping[int, str]] = dict  # Of that call's arguments, by their ids.
    waits: bool = False  # The function is one jitted call, so there is nothing to gain by deferring it.
    on_spoilt: Callable[[Finding], None] | None = None  # Told of each spoilt result as soon as it is made.
    error: JaxValueError | None = None
    unused: dict["Call", None] = dataclasses.field(default_factory=dict)  # Eager calls whose results may be spoilt.


@dataclasses.dataclass(eq=False, slots=True)
class ThreadState:
    pending: collections.deque["Call"] = dataclasses.field(default_factory=collections.deque)
    ledger: Ledger = dataclasses.field(default_factory=Ledger)
    depth: int = 0  # Of the scopes that collect errors.
    scopes: list[tuple[Any, Ledger, int]] = dataclasses.field(default_factory=list)
    judging: bool = False  # The JAX calls that judging makes are not checked.
    is_worker: bool = False
    ended: bool = False

    def enter(self, changes: settings.Changes, *, collects: bool = True, ledger: Ledger | None = None) -> None:
        self.scopes.append((settings.push(changes), self.ledger, self.depth))
        self.ledger = ledger or self.ledger
        self.depth += collects

    def leave(self) -> None:
        previous, outer, self.depth = self.scopes.pop()
        settings.pop(previous)
        if outer is not self.ledger:  # Marked arrays may outlive a ledger, and must not keep its arguments alive.
            self.ledger.names, self.ledger.unused, self.ledger = dict, {}, outer

    def forget_if_ended(self) -> None:
        if self.ended and not (self.pending or self.ledger.error or self.ledger.unused) and self in states:
            states.remove(self)


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = ThreadState(is_worker=threading.get_ident() != threading.main_thread().ident)
        self._lifetime = _Lifetime()
        states.append(self.state)
        weakref.finalize(self._lifetime, _end, self.state).atexit = False


class _Lifetime:
    """Dies with its thread."""


def _end(state: ThreadState) -> None:
    state.ended = True
    state.forget_if_ended()


states: list[ThreadState] = []
local = _Local()
