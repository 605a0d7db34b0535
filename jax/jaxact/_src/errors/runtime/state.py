"""Each thread's state, and the one way into and out of a scope.

None of it is locked. A lock held while waiting for the device would deadlock with a callback that uses JAX.
"""

import asyncio
import collections
import contextlib
import contextvars
import dataclasses
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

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
    task: Any = None  # The asyncio task that it belongs to, if any.
    of_tasks: dict[Any, "Ledger"] = dataclasses.field(default_factory=dict)  # For the other tasks that run under it.

    @property
    def is_spent(self) -> bool:
        return self.task.done() and not (self.error or self.unused or self.of_tasks)


@dataclasses.dataclass(eq=False, slots=True)
class Scope:
    """One that is open, with what to go back to when it ends."""

    outer: "Position"
    is_open: bool = True


class Position(NamedTuple):
    """Where a thread, a task or a generator stands among the scopes."""

    settings: Any  # For `settings.pop`.
    ledger: Ledger
    depth: int  # Of the scopes that collect errors.
    scope: Scope | None

    @property
    def is_open(self) -> bool:
        return self.scope is not None and self.scope.is_open


task_position: contextvars.ContextVar[Position] = contextvars.ContextVar("jaxact")


@dataclasses.dataclass(eq=False, slots=True)
class ThreadState:
    pending: collections.deque["Call"] = dataclasses.field(default_factory=collections.deque)
    ledger: Ledger = dataclasses.field(default_factory=Ledger)
    depth: int = 0
    scope: Scope | None = None
    judging: bool = False  # The JAX calls that judging makes are not checked.
    is_worker: bool = False
    ended: bool = False
    outside_tasks: Position | None = None  # The thread's own, while it stands in a task's.
    in_a_turn: bool = False  # Of the event loop.

    def enter(self, changes: settings.Changes, *, collects: bool = True, ledger: Ledger | None = None) -> None:
        outer = Position(settings.push(changes), self.ledger, self.depth, self.scope)
        self.scope, self.ledger, self.depth = Scope(outer), ledger or self.ledger, self.depth + collects
        if task := current_task():
            if ledger:
                ledger.task = task
            elif collects and (self.ledger.task is not task or not outer.depth):
                self.ledger, self.depth = Ledger(task=task), 1
            self._tell_the_task(outer)

    def leave(self) -> None:
        assert self.scope
        self.scope.is_open, inner, outer = False, self.ledger, self.scope.outer
        self.move_to(outer)
        if outer.ledger is not inner:  # Marked arrays may outlive a ledger, and must not keep its arguments alive.
            inner.names, inner.unused = dict, {}
        if self.outside_tasks:
            self._tell_the_task(outer)

    def swap(self, position: Position) -> Position:
        """Moves to a position, and returns the one that it left."""
        previous = self.position()
        self.move_to(position)
        if current_task():
            self._tell_the_task(previous)
        return previous

    def _tell_the_task(self, previous: Position) -> None:
        task_position.set(self.position())
        outside = self.outside_tasks or previous
        self.outside_tasks = None if outside.scope is self.scope else outside

    def position(self) -> Position:
        return Position(settings.pushed(), self.ledger, self.depth, self.scope)

    def move_to(self, position: Position) -> None:
        settings.pop(position.settings)
        _, self.ledger, self.depth, self.scope = position

    def step_into(self, position: Position) -> None:
        self.outside_tasks = self.position()
        self.move_to(position)

    def step_out(self) -> None:
        if self.outside_tasks:
            self.move_to(self.outside_tasks)
            self.outside_tasks = None

    def own_ledger(self) -> Ledger:
        """Each asyncio task has its own."""
        task, ledger = current_task(), self.ledger
        if task is None or task is ledger.task:
            return ledger
        if task not in ledger.of_tasks:
            if len(ledger.of_tasks).bit_count() == 1:
                busy = {call.ledger for call in self.pending}
                ledger.of_tasks = {t: own for t, own in ledger.of_tasks.items() if own in busy or not own.is_spent}
            ledger.of_tasks[task] = Ledger(ledger.names, ledger.waits, ledger.on_spoilt, task=task)
        return ledger.of_tasks[task]

    def ledgers_to_collect(self, *, every_task: bool) -> list[Ledger]:
        """A task that has ended leaves its errors to whoever collects next."""
        task, others = current_task(), self.ledger.of_tasks.items()
        return [self.ledger, *(own for owner, own in others if every_task or owner is task or owner.done())]

    def forget_if_ended(self) -> None:
        if (
            self.ended
            and not (self.pending or self.ledger.error or self.ledger.unused or self.ledger.of_tasks)
            and self in states
        ):
            states.remove(self)


def current_task() -> Any:
    return asyncio.current_task() if asyncio._get_running_loop() else None


@contextlib.contextmanager
def unchecked() -> Iterator[None]:
    """For the programs that jaxact runs for its own ends."""
    state = local.state
    outer, state.judging = state.judging, True
    try:
        yield
    finally:
        state.judging = outer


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
