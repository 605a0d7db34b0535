"""Tells the user what is going on, when looking into a call takes longer than they would wait in silence."""

import contextlib
import dataclasses
import enum
import sys
import threading
import time
from collections.abc import Callable, Iterator

from jaxact._src.errors.report.origin import Kind
from jaxact._src.errors.report.render import FAULTS

_QUIET_SECONDS = 0.8
_REMINDER_SECONDS = 10  # And the first word on a flag that may well be harmless.


class Stage(enum.Enum):
    LOCATING = "finding the part of the program where it began"
    FOLLOWING = "following it to the results"
    CAPTURING = "reading the values at that line"
    TRACING_INFINITY = "finding where the infinity began"
    LOOKING_PAST = "looking for other faults than the known ones"
    SHARPENING = "compiling checks that can pass such a call without a replay"


@dataclasses.dataclass(frozen=True)
class Subject:
    kind: Kind
    function: str | None  # None for eager code.
    call: int
    is_likely: bool  # Healthy programs seldom raise such a flag.


@dataclasses.dataclass
class _Inquiry:
    subject: Callable[[], Subject]
    started: float = dataclasses.field(default_factory=time.monotonic)
    stage: Stage | None = None
    is_announced: bool = False
    is_confirmed: bool = False
    ended: threading.Event | None = None
    announcing: threading.Lock = dataclasses.field(default_factory=threading.Lock)  # Taken once, for good.

    def keep_informed(self, ended: threading.Event) -> None:
        if ended.wait(self.started + _QUIET_SECONDS - time.monotonic()):
            return
        if self.is_confirmed or (self.stage is not Stage.SHARPENING and self.subject().is_likely):
            self.announce()
        while not ended.wait(_REMINDER_SECONDS):
            self.announce()

    def announce(self) -> None:
        if self.announcing.acquire(blocking=False):
            subject = self.subject()
            place = f"call {subject.call} of {subject.function}" if subject.function else "eager code"
            _say(f"found {FAULTS[subject.kind]} in {place}; running it again to see what became of it")
            self.is_announced = True
        self.say_stage()

    def say_stage(self) -> None:
        if self.is_announced and self.stage:
            _say(f"{time.monotonic() - self.started:.0f} s: {self.stage.value}")


class _Current(threading.local):
    inquiry: _Inquiry | None = None


_current = _Current()


@contextlib.contextmanager
def about(subject: Callable[[], Subject]) -> Iterator[None]:
    """The stages that begin inside are about this. Of nested uses, the outermost counts."""
    if _current.inquiry:
        yield
        return
    inquiry = _current.inquiry = _Inquiry(subject)
    try:
        yield
    finally:
        _current.inquiry = None
        if inquiry.ended:
            inquiry.ended.set()


def confirm() -> None:
    """Called once it is known to be an error."""
    if inquiry := _current.inquiry:
        inquiry.is_confirmed = True
        if not inquiry.is_announced and time.monotonic() > inquiry.started + _QUIET_SECONDS:
            inquiry.announce()


def begin(stage: Stage) -> None:
    """Called ahead of work that may be slow."""
    if (inquiry := _current.inquiry) and stage is not inquiry.stage:
        inquiry.stage = stage
        inquiry.say_stage()
        if inquiry.ended is None:
            inquiry.ended = threading.Event()
            threading.Thread(target=inquiry.keep_informed, args=[inquiry.ended], daemon=True).start()


def _say(text: str) -> None:
    print(f"jaxact: {text}", file=sys.stderr, flush=True)
