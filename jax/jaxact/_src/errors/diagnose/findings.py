"""Decides what a recorded call did wrong: it has findings, or outputs that may yet be discarded, or nothing."""

import bisect
import dataclasses
import functools
from collections.abc import Iterator, Mapping

import jax

from jaxact._src.errors.analysis import nan_flow, operations
from jaxact._src.errors.analysis.handling import is_own_test
from jaxact._src.errors.diagnose import describe, replays, search
from jaxact._src.errors.diagnose.record import Record, Replay, Spoilt, Suspect
from jaxact._src.errors.passes import code_ops, codes
from jaxact._src.errors.passes.codes import Event, EventKind
from jaxact._src.errors.passes.screen import SAW_OVERFLOW
from jaxact._src.errors.report.origin import Certainty, Effect
from jaxact._src.errors.report.warning import Handled
from jaxact._src.rewrite.builder import type_of
from jaxact._src.rewrite.flow import Flow
from jaxact._src.rewrite.walk import Op

_STATEFUL_ENDS = ("Ref", "pure_callback")
_MOST_SUSPECTS = 16  # In one array; the elements of any more are put down to the earliest.
_LONGEST_HISTORY, _LARGEST_HISTORY = 4096, 1 << 28  # Calls, and bytes of their arguments.


@dataclasses.dataclass(frozen=True)
class Finding:
    """A fault that mattered. `seen_in` is the replay that showed so, and the output if it alone did."""

    suspect: Suspect
    effect: Effect | None
    ended_as_nan: bool = False
    seen_in: tuple[Replay, int | None] | None = None
    handled: Handled | None = None  # How the program dealt with it, if it did.


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...] = ()  # The earliest first.
    spoilt: Mapping[int, Spoilt] = dataclasses.field(default_factory=dict)  # By the position of an output.

    @property
    def is_harmless(self) -> bool:
        """Whether it has no fault but those that made the program reject a candidate."""
        was_rejected = all(finding.handled and finding.handled.how != "tested" for finding in self.findings)
        return was_rejected and not any(spoilt.is_fault for spoilt in self.spoilt.values())


def with_a_new_flag(record: Record) -> Record:
    """For a record that was given exemptions. A flag is far quicker to compile than a replay that follows them."""
    try:
        flag = replays.flag(Replay(record))
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not replays.is_out_of_memory(error):
            raise
        return record
    return dataclasses.replace(
        record, flag=flag, may_have_overflowed=record.may_have_overflowed or flag == SAW_OVERFLOW
    )


def diagnose(record: Record) -> Diagnosis:
    if not (record.flag or record.inherited):
        return Diagnosis(
            spoilt={position: Spoilt(code) for position, code in record.function.tolerated_outputs.items()}
        )
    if not record.can_replay:
        return _without_a_replay(record, "unreplayed")
    try:
        outcome = search.search(record)
    except (MemoryError, jax.errors.JaxRuntimeError) as error:
        if not replays.is_out_of_memory(error):
            raise
        return _without_a_replay(record, "unreplayed")
    reading = _Reading(record, outcome)
    findings = reading.findings()
    if not findings and _flag_is_unexplained(record, outcome):
        return _without_a_replay(record, "unreproduced")
    goes_on = all(finding.handled or finding.suspect.code < codes.FAULT for finding in findings)
    return Diagnosis(findings, dict(reading.spoilt_outputs()) if goes_on else {})


def finding_in(spoilt: Spoilt, effect: Effect | None) -> Finding:
    """The earliest fault in an array that has come to matter."""
    suspect = _suspect_with(spoilt.top, spoilt.suspects)
    return Finding(suspect, effect, spoilt.is_nan, spoilt.source, Handled("tested") if suspect.is_diagnostic else None)


def _suspect_with(serial: int, suspects: Mapping[int, Suspect]) -> Suspect:
    return suspects.get(serial | 1) or suspects[max(suspects)]


def _without_a_replay(record: Record, certainty: Certainty) -> Diagnosis:
    """Whatever was spoilt is taken to have mattered."""
    findings = [finding_in(spoilt, None) for spoilt in record.inherited.values() if spoilt.is_fault]
    if event := record.flagged:
        code = codes.FAULT_TOP - codes.site_tick(event.op_index, event.kind)
        findings.append(Finding(Suspect(Replay(record), code, certainty), None))
    return Diagnosis(tuple(findings))


def _flag_is_unexplained(record: Record, outcome: search.Outcome) -> bool:
    # In eager code, the flag of a NaN in a scalar operand names the first operation, which may not use it.
    is_definite = record.flagged and (record.function.analysis.final or record.flagged != Event(0, EventKind.NAN))
    # Outputs that are alike share one flag.
    in_an_output = record.flagged and record.flagged.kind is EventKind.NAN and any(outcome.summary.nan_tops)
    op = record.ops[record.flagged.op_index] if record.flagged and record.ops else None
    if not is_definite or op in record.function.analysis.exempt.checks:
        return False
    return not (outcome.summary.recurred or in_an_output) or (op is not None and _follows_fresh_draws(record, op))


def _follows_fresh_draws(record: Record, op: Op) -> bool:
    """If so, the fault that a replay found discarded is not the one that was flagged."""
    draws = [var for other in record.ops if other.name in operations.UNREPEATABLE for var in other.outputs]
    return bool(draws) and not Flow(record.function.analysis.graph).downstream(draws).isdisjoint(op.outputs)


class _Reading:
    def __init__(self, record: Record, outcome: search.Outcome) -> None:
        self.record, self.outcome, self.summary = record, outcome, outcome.summary
        self.function, self.analysis = record.function, record.function.analysis
        self.outputs = self.analysis.graph.main.outputs
        earlier = (pair for spoilt in record.inherited.values() for pair in spoilt.suspects.items())
        self.suspects = dict(
            sorted(earlier, key=lambda pair: (pair[0], pair[1].code, pair[1].swallowed_by is not None))
        )
        # A replay on stand-ins says nothing of the call's own faults.
        self.matters = codes.is_inherited if record.has_stand_ins else lambda code: code >= codes.OVERFLOW

    def findings(self) -> tuple[Finding, ...]:
        # What is written to a Ref is final too, since a Ref cannot be marked.
        final = range(0 if self.analysis.final else self.function.output_count, len(self.outputs))
        found = {self.summary.sunk, self.summary.surfaces, *(self.summary.tops[position] for position in final)}
        findings = {code: self._finding(code, final) for code in found if self.matters(code)}
        if self.matters(code := self.summary.rejected) and code >= codes.FAULT and code not in findings:
            op = self.record.ops[self.summary.rejecter]
            handled = Handled("retried" if op.is_loop else "rejected", describe.location_of(op, self.record.stack))
            findings[code] = Finding(self._suspect(code), None, handled=handled)
        return tuple(findings[code] for code in sorted(findings, reverse=True))

    def _suspect(self, code: int, output: int | None = None) -> Suspect:
        if not codes.is_inherited(code):
            return Suspect(self.outcome.replay, code, is_diagnostic=self._is_tested(code))
        suspect = self._passed_on(_suspect_with(code, self.suspects))
        makes_state = self._makes_state(output)
        # A call that computes an output from the NaN has not dealt with it, whatever else it tests.
        is_tested = self._is_tested(code) and not (makes_state and self.analysis.final)
        is_diagnostic = is_tested or (suspect.is_diagnostic and not makes_state)
        return dataclasses.replace(
            suspect, is_diagnostic=is_diagnostic, made_state=self.record.serial if makes_state else suspect.made_state
        )

    def _is_tested(self, code: int) -> bool:
        """Whether the program tested for a fault, and something sound came of that."""
        tested, after = self.summary.tested, self.function.handling.outputs_after_a_test
        if tested < code or not any(self.summary.tops[position] < codes.OVERFLOW for position in after):
            return False
        if not (self.analysis.final or is_own_test(self.record.stack)):
            return False
        if tested == code or codes.is_inherited(code):
            return True
        return replays.taint(self.outcome.replay, code_ops.question(code))[0].tested >= codes.FOCUS

    def _makes_state(self, output: int | None) -> bool:
        """Whether an output is more than a diagnostic moved about, or summed up by eager code."""
        if output is None or id(self.outputs[output]) not in self._fresh:
            return False
        if all(operations.moved_operands(op) is not None for op in self.record.ops):
            return False
        inputs = enumerate(self.analysis.graph.main.inputs)
        others = (type_of(var) for i, var in inputs if i not in self.record.inherited and operations.can_be_nan(var))
        return self.analysis.final or not all(aval.weak_type and not aval.shape for aval in others)

    @functools.cached_property
    def _fresh(self) -> set[int]:
        return set(map(id, nan_flow.fresh_values(self.analysis)))

    def _finding(self, code: int, final: range) -> Finding:
        if code == self.summary.sunk:
            effect, is_nan = self._sink_effect(), True
        else:
            reached = {position for position in final if self.summary.tops[position] == code}
            nans = self._outputs_with_its_nan(code) if code == self.summary.surfaces else set()
            first = min(reached | nans, key=self._when_computed)
            effect, is_nan = self._output_effect(first, nans), first in nans or self.summary.nan_tops[first] == code
        reached_outputs = [position for position in final if self.summary.tops[position] == code]
        suspect = self._suspect(code, next(filter(self._makes_state, reached_outputs), None))
        is_shown = effect is not None and effect.reached != "strict" and effect.name not in _STATEFUL_ENDS
        handled, seen_in = (
            Handled("tested") if suspect.is_diagnostic and is_shown else None,
            (self.outcome.replay, None),
        )
        if not codes.is_inherited(code):
            return Finding(suspect, effect, is_nan, seen_in, handled)
        inherited = self.record.inherited
        position = next((i for i, spoilt in inherited.items() if code | 1 in spoilt.suspects), next(iter(inherited)))
        if effect and not self.function.is_operation:
            name = describe.argument_name(self.function.debug_info, position)
            effect = dataclasses.replace(effect, argument=name, function=self.function.name)
        return Finding(suspect, effect, is_nan, seen_in, handled)

    def _when_computed(self, position: int) -> tuple[int, int]:
        maker = self.analysis.graph.producer(self.outputs[position])
        return maker.index if maker else -1, position

    def _outputs_with_its_nan(self, code: int) -> set[int]:
        """Beyond the window: those of the forward pass that hold a NaN, and the first that is sure to."""
        values = self.record.ops[self.summary.surfacer].outputs
        order = sorted(range(len(self.outputs)), key=self._when_computed)

        def is_reached(count: int) -> bool:
            outputs = (self.outputs[position] for position in order[: count + 1])
            return not nan_flow.sure_to_surface(self.analysis, outputs).isdisjoint(values)

        first = order[bisect.bisect_left(range(len(order) - 1), True, key=is_reached)]
        start = self.record.ops[self.record.event(code).op_index].outputs if code <= codes.FAULT_TOP else values
        downstream = set(map(id, Flow(self.analysis.graph).downstream(start)))
        return {first, *(position for position in self.outcome.nan_outputs if id(self.outputs[position]) in downstream)}

    def _output_effect(self, position: int, also_spoilt: set[int]) -> Effect:
        if position >= self.function.output_count:
            return Effect("output", "Ref")
        paths, backward = self.function.debug_info.result_paths, describe.backward_outputs(self.analysis)
        spoilt = also_spoilt.union(i for i, top in enumerate(self.summary.tops) if top >= codes.OVERFLOW)
        name = paths[position] if paths and paths[position] != "result" else ""
        return Effect("output", name, backward_only=all(backward[i] for i in spoilt))

    def _sink_effect(self) -> Effect | None:
        op = self.record.ops[self.summary.sink]
        if op.name == operations.BOUNDARY:
            return Effect("output", function=op.params["function"])
        if operations.is_sink(op):
            return Effect("callback", op.name, location=describe.location_of(op, self.record.stack))
        return None if op.name == operations.REPORT else Effect("strict")

    def _passed_on(self, suspect: Suspect) -> Suspect:
        """An earlier call's fault, with what this call did to it."""
        event, swallowed_by = self.record.flagged, suspect.swallowed_by
        if swallowed_by is None and event and event.kind is EventKind.NAN and self.record.ops:
            op = self.record.ops[event.op_index]
            if self.analysis.swallowed_operands(op):
                swallowed_by = describe.source_of(self.analysis, op, self.record.stack)
        return dataclasses.replace(
            suspect,
            swallowed_by=swallowed_by,
            went_backward=suspect.went_backward or "transpose" in self.record.transformations,
        )

    def spoilt_outputs(self) -> Iterator[tuple[int, Spoilt]]:
        record, marks = self.record, self.outcome.marks
        length = 1 + max((spoilt.history_length for spoilt in record.inherited.values()), default=0)
        size = sum(map(operations.bytes_of, self.analysis.graph.main.inputs))
        size += max((spoilt.history_bytes for spoilt in record.inherited.values()), default=0)
        is_kept = not record.inherited or (length <= _LONGEST_HISTORY and size <= _LARGEST_HISTORY)

        for position, top in enumerate(self.summary.tops[: self.function.output_count]):
            entry = marks[position] if marks else None
            if top in (codes.LITERAL, codes.EXCUSED):
                yield position, Spoilt(top, entry)
            elif self.matters(top) and (top >= codes.FAULT or marks):
                is_own, is_nan = not codes.is_inherited(top), self.summary.nan_tops[position] == top
                earlier = {serial: self._suspect(serial, position) for serial in [*self.suspects][-_MOST_SUSPECTS:]}
                own = self._own_suspect(top) if is_own or record.flagged else {}
                source = (self.outcome.replay, position) if is_kept and marks else None
                history = (length, size) if is_kept else (0, 0)
                yield (
                    position,
                    Spoilt(self._serial_of(top) if is_own else top, entry, is_nan, earlier | own, source, *history),
                )

    def _own_suspect(self, top: int) -> dict[int, Suspect]:
        """An earlier fault hides the call's own in the summary, which the flag then stands for."""
        event = self.record.flagged
        if codes.is_inherited(top) and event:
            top = codes.FAULT_TOP - codes.site_tick(event.op_index, event.kind)
        return {self._serial_of(top): self._suspect(top)}

    def _serial_of(self, code: int) -> int:
        return self.record.serial - codes.FAULT * (code < codes.FAULT)
