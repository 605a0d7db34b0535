"""Finds the cheapest replay that settles which fault came first in a call, or that there was none.

A long program is first followed only in a window of its operations. That counts only if nothing outside the window
could have given an earlier fault, so a window changes the time that it takes and never the answer.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

from jaxact._src.compat.jax_files import Provenance
from jaxact._src.errors.analysis import groups, operations
from jaxact._src.errors.analysis.arrays import holds_nan
from jaxact._src.errors.analysis.overwrites import executions
from jaxact._src.errors.diagnose import describe, replays
from jaxact._src.errors.diagnose.record import Record, Replay
from jaxact._src.errors.passes import clock, codes
from jaxact._src.errors.passes.codes import EventKind
from jaxact._src.errors.passes.taint import Extent, Summary
from jaxact._src.rewrite.flow import Flow
from jaxact._src.rewrite.walk import Op

SMALLEST_WINDOW = 2 * groups.GROUP_SIZE  # Operations.
_ELEMENTS_WORTH_OPTIMIZING = 300_000  # For each operation: optimizing it takes as long as it then saves.


@dataclasses.dataclass(frozen=True)
class Outcome:
    replay: Replay
    summary: Summary
    marks: Sequence[Any]
    nan_outputs: frozenset[int] = frozenset()  # Among those of the forward pass, if there was a window.


def search(record: Record) -> Outcome:
    replay = Replay(record, _whole_extent(record))
    if not record.function.is_operation and _is_light(record):
        outcome = _past_the_clock(dataclasses.replace(replay, optimize=False))
        # To clear a call of a NaN takes a replay that rounds as the call did.
        if outcome.summary.worst >= codes.FAULT or (outcome.summary.recurred and not _saw_nan(record)):
            return outcome
    return _past_the_clock(replay)


def _saw_nan(record: Record) -> bool:
    return record.flagged is not None and record.flagged.kind is EventKind.NAN


def _is_light(record: Record) -> bool:
    work = sum(executions(op) * sum(map(operations.size_of, op.outputs)) + executions(op) for op in record.ops)
    return work < _ELEMENTS_WORTH_OPTIMIZING * len(record.ops)


def _whole_extent(record: Record) -> Extent:
    marked = tuple(position for position, spoilt in record.inherited.items() if spoilt.codes is not None)
    extent = Extent(marked=marked, caller=record.caller, flagged=record.flagged)
    if not (_saw_nan(record) or record.inherited or record.caller > Provenance.ALGORITHM):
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
    nan_outputs: frozenset[int] = frozenset()
    seen: list[tuple[int, Sequence[Op]]] = []
    is_long = len(record.ops) > SMALLEST_WINDOW
    if is_long and extent.nan_makers is None:
        seen, nan_outputs = _groups_that_saw_a_fault(whole)
        extent = dataclasses.replace(extent, nan_makers=frozenset(op for _, group in seen for op in group))

    for window, elsewhere in _windows(record, seen) if is_long and record.function.analysis.final else ():
        replay = dataclasses.replace(whole, extent=dataclasses.replace(extent, window=window))
        summary, marks = replays.taint(replay)
        if summary.worst >= max(codes.FAULT, summary.escaped, elsewhere + 1):
            return Outcome(replay, summary, marks, nan_outputs)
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


def _windows(record: Record, seen: Sequence[tuple[int, Sequence[Op]]]) -> Iterator[tuple[frozenset[Op], int]]:
    """Each with the code of the earliest fault that there may be outside it."""
    window: set[Op] = set()
    later = list(seen)
    while later and len(window) < SMALLEST_WINDOW - groups.GROUP_SIZE // 2:
        window.update(later.pop(0)[1])
    if window:
        yield frozenset(window), later[0][0] if later else 0

    # Then all that runs before the first output that may be spoilt. If that is a loss, the backward pass is spared.
    graph = record.function.analysis.graph
    starts = [var for op in window for var in op.outputs] + [graph.main.inputs[i] for i in record.inherited]
    starts += record.ops[record.flagged.op_index].outputs if record.flagged else []
    reached = Flow(graph).downstream(starts)
    makers = (graph.producer(atom) for atom in graph.main.outputs if graph.producer(atom) and atom in reached)
    last = min((op.index for op in makers if op), default=math.inf)
    end = next((op.index for op in graph.main.ops if op.index > last), None)
    if end is not None and end < 0.75 * len(graph.ops):
        yield frozenset(graph.ops[:end]), 0
