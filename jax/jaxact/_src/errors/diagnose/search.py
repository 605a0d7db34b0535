"""Finds the cheapest replay that settles which fault came first in a call, or that there was none.

A long program is first followed only in a window of its operations. That counts only if nothing outside the window
could have given an earlier fault, so a window changes the time that it takes and never the answer.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

from jaxact._src.compat.jax_files import Provenance
from jaxact._src.errors.analysis import groups, operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.analysis.arrays import holds_nan
from jaxact._src.errors.analysis.hazards import Divisor
from jaxact._src.errors.analysis.overwrites import executions
from jaxact._src.errors.diagnose import describe, replays
from jaxact._src.errors.diagnose.record import Record, Replay
from jaxact._src.errors.passes import clock, codes
from jaxact._src.errors.passes.codes import EventKind
from jaxact._src.errors.passes.taint import Extent, Summary
from jaxact._src.rewrite.builder import variables
from jaxact._src.rewrite.flow import Flow
from jaxact._src.rewrite.walk import Op

LONG_PROGRAM, SMALLEST_WINDOW = 200, 96  # Operations.
_LARGER_WINDOW, _AFTERMATH_DEPTH = 600, 5
_ELEMENTS_WORTH_OPTIMIZING = 300_000  # For each operation: optimizing it takes as long as it then saves.


@dataclasses.dataclass(frozen=True)
class Outcome:
    replay: Replay
    summary: Summary
    marks: Sequence[Any]
    nan_outputs: frozenset[int] = frozenset()  # Among those of the forward pass, if there was a window.


def search(record: Record) -> Outcome:
    """An overflow is looked for only if there is nothing worse."""
    came_in = [spoilt.top < codes.FAULT for spoilt in record.inherited.values() if spoilt.is_fault]
    follows_overflows = record.may_have_overflowed or any(came_in)
    is_apart = _saw_nan(record) or len(record.ops) > LONG_PROGRAM
    if record.function.analysis.final and follows_overflows and is_apart and (record.flagged or not all(came_in)):
        outcome = _search(Replay(record, _whole_extent(record)))
        if outcome.summary.worst >= codes.FAULT:
            return outcome
    return _search(Replay(record, dataclasses.replace(_whole_extent(record), overflows=follows_overflows)))


def _search(replay: Replay) -> Outcome:
    record = replay.record
    if not record.function.is_operation and _is_light(record):
        outcome = _past_the_clock(dataclasses.replace(replay, optimize=False))
        # To clear a call of a NaN takes a replay that rounds as the call did.
        if outcome.summary.worst >= codes.OVERFLOW or (outcome.summary.recurred and not _saw_nan(record)):
            return outcome
    return _past_the_clock(replay)


def _saw_nan(record: Record) -> bool:
    return record.flagged is not None and record.flagged.kind is EventKind.NAN


def _is_light(record: Record) -> bool:
    work = sum(executions(op) * sum(map(operations.size_of, op.outputs)) + executions(op) for op in record.ops)
    return work < _ELEMENTS_WORTH_OPTIMIZING * len(record.ops)


def _whole_extent(record: Record) -> Extent:
    marked = tuple(position for position, spoilt in record.inherited.items() if spoilt.codes is not None)
    extent = Extent(
        marked=marked, caller=record.caller, is_backward="transpose" in record.transformations, flagged=record.flagged
    )
    has_known_nans = record.function.analysis.exempt.has_nans
    if not (_saw_nan(record) or has_known_nans or record.inherited or record.caller > Provenance.ALGORITHM):
        return dataclasses.replace(extent, nan_makers=frozenset())
    tolerated = {position: spoilt.top for position, spoilt in record.inherited.items() if spoilt.codes is None}
    args = enumerate(record.args or ())
    # An eager operation is replayed often, and one program should serve for all its operands.
    holders = (position for position, arg in args if record.function.is_operation or holds_nan(arg))
    return dataclasses.replace(extent, nan_inputs=tuple((position, tolerated.get(position, 0)) for position in holders))


def _past_the_clock(replay: Replay) -> Outcome:
    """Starts the clock later and later, for as long as the first fault comes after it has stopped."""
    record, most = replay.record, clock.iterations_told_apart(len(replay.record.ops))
    while True:
        outcome = _in_the_smallest_window(replay)
        if not codes.FAULT <= outcome.summary.worst <= codes.FAULT_TOP:
            return outcome
        event = record.event(outcome.summary.worst)
        is_looped = any(parent.is_loop for parent in record.ops[event.op_index].parents())
        if not is_looped or event.epoch < most * codes.period(len(record.ops)):
            return outcome
        replay = dataclasses.replace(replay, clock_start=replay.clock_start + most - 1)


def _in_the_smallest_window(whole: Replay) -> Outcome:
    record, extent = whole.record, whole.extent
    # A test for NaN outside a window could make a mere warning of what is found inside.
    is_tested = bool(record.function.handling.outputs_after_a_test)
    # Known faults are mostly all that there is, and only the whole program can show that.
    is_known = bool(record.function.analysis.exemptions) or any(not s.is_fault for s in record.inherited.values())
    has_windows = record.function.analysis.final and not (is_tested or extent.overflows or is_known)

    def attempt(window: frozenset[Op], elsewhere: int = 0) -> Outcome | None:
        """`elsewhere` is the code of the earliest fault that there may be outside the window."""
        replay = dataclasses.replace(whole, extent=dataclasses.replace(extent, window=window))
        summary, marks = replays.taint(replay)
        is_settled = summary.worst >= max(codes.FAULT, summary.escaped, elsewhere + 1)
        return Outcome(replay, summary, marks, nan_outputs) if is_settled else None

    nan_outputs: frozenset[int] = frozenset()
    seen: list[tuple[int, Sequence[Op]]] = []
    prefix = _prefix(record) if has_windows else None
    if prefix and (len(prefix) <= 2 * LONG_PROGRAM or extent.nan_makers is not None):
        if outcome := attempt(prefix):
            return outcome
        prefix = None
    if len(record.ops) > LONG_PROGRAM and extent.nan_makers is None:
        seen, nan_outputs = _groups_that_saw_a_fault(whole)
        extent = dataclasses.replace(extent, nan_makers=frozenset(op for _, group in seen for op in group))
    windows = [_first_groups(record, seen, SMALLEST_WINDOW)] if seen and has_windows else []
    if prefix:
        windows.append((prefix, 0))
    elif windows and len(record.ops) > 3 * _LARGER_WINDOW:
        windows.append(_first_groups(record, seen, _LARGER_WINDOW))
    if outcome := next(filter(None, itertools.starmap(attempt, windows)), None):
        return outcome
    replay = dataclasses.replace(whole, extent=extent)
    return Outcome(replay, *replays.taint(replay))


def _groups_that_saw_a_fault(replay: Replay) -> tuple[list[tuple[int, Sequence[Op]]], frozenset[int]]:
    """Each with the code of when it first did, the earliest first; and the outputs for `Outcome`."""
    analysis = replay.record.function.analysis
    outputs, every_group = analysis.graph.main.outputs, groups.groups_of(analysis.graph)
    backward = describe.backward_outputs(analysis)
    asked = [i for i, atom in enumerate(outputs) if operations.can_be_nan(atom) and not backward[i]]
    first_seen, hold_nan = replays.locate(replay, every_group, [outputs[i] for i in asked])
    seen = sorted(((code, group) for code, group in zip(first_seen, every_group) if code), key=lambda pair: -pair[0])
    return [*seen], frozenset(i for i, holds in zip(asked, hold_nan) if holds)


def _first_groups(record: Record, seen: Sequence[tuple[int, Sequence[Op]]], size: int) -> tuple[frozenset[Op], int]:
    """A window of about that size, and the code of when the first group outside it saw a fault."""
    window: set[Op] = set()
    for code, group in seen:
        if len(window) >= size:
            return frozenset(window), code
        window.update(group, _aftermath(record.function.analysis, group))
    return frozenset(window), 0


def _prefix(record: Record) -> frozenset[Op] | None:
    """All that runs before the first output that the flag may concern. With a loss, that spares the backward pass."""
    graph = record.function.analysis.graph
    starts = [graph.main.inputs[position] for position in record.inherited]
    starts += record.ops[record.flagged.op_index].outputs if record.flagged and record.ops else []
    reached = Flow(graph).downstream(starts)
    makers = (graph.producer(var) for var in variables(graph.main.outputs) if var in reached)
    last = min((op.index for op in makers if op), default=math.inf)
    end = next((op.index for op in graph.main.ops if op.index > last), math.inf)
    return frozenset(graph.ops[: int(end)]) if end < 0.6 * len(graph.ops) else None


def _aftermath(analysis: Analysis, group: Sequence[Op]) -> list[Op]:
    """The nearest users of a group's quotients. An infinite one flags no group on its way to becoming a NaN."""
    found = dict.fromkeys(op for op in group if isinstance(analysis.hazard(op), Divisor))
    for _ in range(_AFTERMATH_DEPTH):
        users = (user for op in [*found] for var in op.outputs for user in analysis.graph.users.get(var, ()))
        found |= dict.fromkeys(user for user in users if user.name != "dot_general" and not user.bodies)
    return [*found]
