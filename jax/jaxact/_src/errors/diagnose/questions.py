"""Asks about one fault, along the calls from where it began to where it mattered.

In eager code those are several. The answer then counts only the elements that none of them discarded.
"""

from typing import Any

import numpy as np

from jaxact._src.errors.analysis import nan_flow
from jaxact._src.errors.diagnose import replays
from jaxact._src.errors.diagnose.findings import Finding
from jaxact._src.errors.diagnose.record import Replay
from jaxact._src.errors.passes import codes
from jaxact._src.errors.passes.taint import Summary


class Questions:
    def __init__(self, finding: Finding) -> None:
        self._first, self._code = finding.suspect.replay, finding.suspect.code
        self._last, self._output = finding.seen_in or (self._first, None)
        self._path = _path(self._first, self._last)
        if not self._path:
            self._last, self._output, self._path = self._first, None, [self._first]

    @property
    def spans_calls(self) -> bool:
        return len(self._path) > 1 or self._output is not None

    def code(self) -> int:
        """The code of the earliest event in the first call that mattered in the last."""
        if not self.spans_calls:
            return self._code
        answer, _ = self.ask(None, serial=0)
        own = answer - codes.FOCUS if answer >= codes.FOCUS else answer
        return own if own >= codes.OVERFLOW and not codes.is_inherited(own) else self._code

    def may_come_from_an_input(self) -> bool:
        return self._first.extent.nan_inputs != () or any(nan_flow.nan_constants(self._first.record.function.analysis))

    def ask(self, question: np.ndarray | None, *, serial: int | None = None) -> tuple[int, Summary]:
        """The largest code that mattered, and the summary of the first call."""
        first, marks = replays.taint(self._first, question, serial=serial)
        last, answers = first, {self._first: marks}
        for replay in self._path[1:]:
            sources = ((position, spoilt.source) for position, spoilt in replay.record.inherited.items())
            given: dict[int, Any] = {i: answers[s[0]][s[1]] for i, s in sources if s and s[0] in answers}
            last, answers[replay] = replays.taint(replay, given=given)
        return max(last.worst, last.rejected) if self._output is None else last.tops[self._output], first


def _path(first: Replay, last: Replay) -> list[Replay]:
    """The replays that lead from one to another, in order; none if those are no longer known."""
    earlier, waiting = {last: None}, [last]
    while waiting:
        new = [source for source in _sources(waiting.pop()) if source not in earlier]
        earlier |= dict.fromkeys(new)
        waiting += new
    path = {first: None} if first in earlier else {}
    for replay in sorted(earlier, key=lambda replay: -replay.record.serial):
        if replay.record.can_replay and any(source in path for source in _sources(replay)):
            path[replay] = None
    return [*path] if last in path else []


def _sources(replay: Replay) -> list[Replay]:
    return [spoilt.source[0] for spoilt in replay.record.inherited.values() if spoilt.source]
