"""Takes a finished call to its verdict, with as few replays as will do.

An eager result that holds a NaN is not replayed at once. If the next operation's results hold none, and it
swallowed none, then it discarded them all, and no replay is ever needed.
"""

import contextlib
import dataclasses
import functools
import gc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax

from jaxact._src.compat import jax_files, jax_internals
from jaxact._src.errors.analysis.arrays import holds_nonfinite
from jaxact._src.errors.analysis.handling import is_own_test
from jaxact._src.errors.diagnose.findings import Finding, finding_in
from jaxact._src.errors.diagnose.record import Spoilt
from jaxact._src.errors.passes import codes, host_tests
from jaxact._src.errors.passes.screen import SAW_INFINITY, SAW_OVERFLOW, Trace
from jaxact._src.errors.report import progress
from jaxact._src.errors.report.origin import Effect
from jaxact._src.errors.report.warning import Handled
from jaxact._src.errors.runtime import eager_taint, lessons, policy, settling, sites
from jaxact._src.errors.runtime.call import Call, Fate, Output
from jaxact._src.errors.runtime.state import Ledger, local, unchecked
from jaxact._src.source.frames import frames_of

_MOST_DEFERRED, _MOST_DEFERRED_BYTES = 16, 1 << 27  # In one chain of calls, each of which keeps its arguments.
_ALWAYS_TIDIED = 64  # Unused results; more are looked over only now and then.


def judge(call: Call) -> None:
    """Waits for a call. Any thread may do this, and only the first has anything to do."""
    if call.is_judged:
        return
    with call.lock:
        if call.is_judged:
            return
        try:
            _judge(call)
        except BaseException:
            _conclude(call, {})
            raise
        finally:
            call.is_judged, call.outputs = True, ()
    if call.spoilt != {} and not call.program.function.analysis.final and not eager_taint.is_used(call):
        _remember(call)


def _judge(call: Call) -> None:
    program = call.program
    if call.spoilt is not None:  # It was released while it was pending.
        return None
    if call.inherited:
        for earlier, _ in call.inherited.values():
            judge(earlier)
        call.inherited = {i: (c, p) for i, (c, p) in call.inherited.items() if c.spoilt is None or p in c.spoilt}
        if program.function.name in (jax_files.WHERE, "select_n"):
            eager_taint.note_fate(call, Fate(met_a_where=True))
        elif call.inherited and _is_an_eager_test(call):
            eager_taint.note_fate(call, Fate(tested=call.serial))
    try:
        read_status(call)
    except jax.errors.JaxRuntimeError:  # Whoever reads its outputs gets that error.
        return _conclude(call, {})
    is_infinite = 0 < call.flag <= SAW_OVERFLOW or (call.infinities and not program.has_flag)
    if is_infinite and not program.function.analysis.final:
        eager_taint.note_infinity(call, local.state.pending)
    flagged = call.is_flagged
    if not (flagged or call.inherited) or not policy.wants_findings(call.ledger, call.scoped):
        return conclude_clean(call)
    if not flagged and program.function.analysis.final and inherits_no_fault(call):
        return _conclude_with_its_nans(call)

    sources = [source for source, _ in call.inherited.values()]
    inherited = max([source.trace for source in sources], default=Trace.NAN)
    is_shown = not sources or (program.shown_trace is not None and inherited <= program.shown_trace)
    call.trace = max(inherited, _own_trace(call) if flagged else Trace.NAN) if is_shown else Trace.ANYTHING
    harmless = SAW_INFINITY if inherited is Trace.NAN else 0
    if (
        is_shown
        and not flagged
        and call.flag <= harmless
        and (program.tests_every_output or _flag_of_outputs(call) <= harmless)
    ):
        return conclude_clean(call)

    deferred = [source for source in sources if source.spoilt is None]
    call.deferred_count = 1 + sum([source.deferred_count for source in deferred])
    call.deferred_bytes = sum([source.deferred_bytes for source in deferred], program.input_bytes)
    is_long = deferred and (call.deferred_count > _MOST_DEFERRED or call.deferred_bytes > _MOST_DEFERRED_BYTES)
    is_urgent = program.function.analysis.final or program.overwritten or program.refs or call.ledger.on_spoilt
    if is_long or is_urgent or call.trace is Trace.ANYTHING:
        return _replay(call)
    call.protect(call.at_risk())
    if call.marked is None:
        eager_taint.mark(call, enumerate(call.outputs))


def read_status(call: Call) -> None:
    if call.status:
        call.read_status()
        sites.known.calls.update(call.known_faults)


def inherits_no_fault(call: Call) -> bool:
    """Whether the arguments are known to hold nothing worse than NaNs that are no fault."""
    earlier = [(source.spoilt, position) for source, position in call.inherited.values()]
    return all(
        spoilt is not None and not (position in spoilt and spoilt[position].is_fault) for spoilt, position in earlier
    )


def _conclude_with_its_nans(call: Call) -> None:
    """For a call that was given NaNs that are no fault, and raised no flag."""
    program = call.program
    given = [(source.spoilt or {})[position].top for source, position in call.inherited.values()]
    moved = dict.fromkeys(program.moved_outputs if codes.EXCUSED in given else (), codes.EXCUSED)
    found = {**(program.function.tolerated_outputs if program.passes_nans else {}), **moved}
    _conclude(call, _holding(tuple(found.items())))


def _own_trace(call: Call) -> Trace:
    return max(call.program.trace, Trace.NOT_FINITE) if call.flag < codes.FAULT else call.program.trace


def _is_an_eager_test(call: Call) -> bool:
    is_test = call.program.function.is_operation and call.program.tests_for_nan
    return is_test and is_own_test(frames_of([call.context.traceback, call.traceback]))


def _flag_of_outputs(call: Call) -> int:
    tests = call.program.output_tests
    tested = [call.outputs[test.position] for test in tests or ()]
    if tests is None or not all(not array.is_deleted() and array.is_ready() for array in tested):
        return codes.FAULT
    return host_tests.flag_of(tests, tested)


def conclude_clean(call: Call, *, was_flagged: bool = False) -> None:
    """Where NaNs that are no fault can be, any that there are are taken for such. A plain flag rules them out."""
    tolerated = call.program.function.tolerated_outputs if was_flagged or call.program.passes_nans else {}
    _conclude(call, _holding(tuple(tolerated.items())) if tolerated else {})


@functools.lru_cache(maxsize=64)
def _holding(codes_by_position: tuple[tuple[int, int], ...]) -> Mapping[int, Spoilt]:
    """Outputs with NaNs that are no fault. Every step of a run may have the same, so they share one mapping."""
    return {position: Spoilt(code) for position, code in codes_by_position}


def _conclude(call: Call, spoilt: Mapping[int, Spoilt]) -> None:
    call.spoilt = spoilt
    if call.marked is not None:
        eager_taint.unmark_sound_outputs(call)
    elif spoilt:
        eager_taint.mark(call, enumerate(call.outputs))
        eager_taint.unmark_sound_outputs(call)
        eager_taint.inherit_late(call, local.state.pending)
    call.release()


@contextlib.contextmanager
def _inquiry(call: Call) -> Iterator[None]:
    with unchecked(), progress.about(call.subject), jax.transfer_guard("allow"), jax_internals.eval_context():
        yield


def _replay(call: Call) -> None:
    program, final = call.program, call.program.function.analysis.final
    with _inquiry(call):
        found = {position: spoilt for position, output in call.inherited.items() if (spoilt := spoilt_in(output))}
        # To a function of the user's, the literal that an earlier call put in an array is just a NaN in its data.
        inherited = {i: spoilt for i, spoilt in found.items() if spoilt.top != codes.LITERAL or not final}
        if not (call.is_flagged or inherited):
            return conclude_clean(call)
        makers = [source.program.function.analysis.graph for source, _ in call.inherited.values()]
        own_state = {i for i, graph in zip(call.inherited, makers) if graph is program.function.analysis.graph}

        def handle(findings: Sequence[Finding]) -> bool:
            return policy.handle(findings, call.ledger, call.scoped)

        try:
            record, diagnosis = settling.settle(call.record(inherited), handle)
        except BaseException:
            _conclude(call, {})
            raise
        is_plain = record.function is program.function and not record.inherited
        if diagnosis.is_harmless and final and is_plain:
            conclude_clean(call, was_flagged=True)
        else:
            _conclude(call, diagnosis.spoilt)
        if call.ledger.on_spoilt and (first := _first_fault(call)):
            call.ledger.on_spoilt(finding_in(first, None))
        if final and not call.ledger.error:
            lessons.learn(program.latest, record, diagnosis, own_state)


def spoilt_in(output: Output) -> Spoilt | None:
    """What is wrong with an output, for which its call is replayed if that was deferred."""
    call, position = output
    judge(call)
    if call.spoilt is None:
        with call.lock:
            if call.spoilt is None:
                (conclude_clean if _has_discarded_all(call) else _replay)(call)
    spoilt = (call.spoilt or {}).get(position)
    if spoilt and settling.is_known(spoilt):
        with _inquiry(call):
            spoilt = settling.without_known_faults(spoilt)
        call.spoilt = {i: kept for i, kept in {**(call.spoilt or {}), position: spoilt}.items() if kept}
    return spoilt


def _has_discarded_all(call: Call) -> bool:
    """Whether a deferred call's outputs are all finite, which they would not be if it had passed a fault on."""
    outputs = [reference() for reference in [*(call.marked or {}).values()]]
    if call.is_flagged or not outputs or any(array is None for array in outputs):
        return False
    with _inquiry(call):
        return not any(map(holds_nonfinite, outputs))


def report(output: Output, effect: Effect) -> None:
    """Records the fault in an output that has come to matter, if it holds one."""
    ledger, scoped = local.state.own_ledger(), local.state.depth > 0
    if policy.wants_findings(ledger, scoped):
        with _inquiry(output[0]):
            # Once a fault is known, the output shows the next.
            while (spoilt := spoilt_in(output)) and spoilt.is_fault:
                if not (policy.handle([finding_in(spoilt, effect)], ledger, scoped) and settling.is_known(spoilt)):
                    break


def report_unused(ledger: Ledger) -> None:
    """A spoilt result that nothing has used is an error too."""
    unused, ledger.unused = [*ledger.unused], {}
    for call in unused:
        while policy.wants_findings(ledger, local.state.depth > 0) and (finding := _as_forgotten(call)):
            with _inquiry(call):
                policy.handle([finding], ledger, local.state.depth > 0)
            if sites.tolerance_of(finding.suspect) is None:
                break


def report_stored(ledger: Ledger, function: str) -> None:
    """A spoilt array that outlives the `checked` call that made it is one of its results, wherever it was put."""

    def stored() -> list[Output]:
        outputs = (output for output in [*eager_taint.marks.values()] if output[0].ledger is ledger)
        own = (output for output in outputs if not _is_for_grad(output[0]))
        return [output for output in own if (spoilt := spoilt_in(output)) and spoilt.is_fault]

    if ledger.error is None and stored():
        gc.collect()  # Garbage is no result.
        for output in sorted(stored(), key=lambda output: -output[0].serial):
            report(output, Effect("stored", function=function))


def _remember(call: Call) -> None:
    unused = call.ledger.unused
    if call.spoilt is None or eager_taint.has_fault(call):
        unused[call] = None
    if len(unused) > 1 and (len(unused) <= _ALWAYS_TIDIED or len(unused).bit_count() == 1):
        # Of those that can no longer be used, the first error and the first warning at each site are enough.
        kept: set[Any] = set()
        for entry in [entry for entry in [*unused] if not eager_taint.is_alive(entry)]:
            finding = None if None in kept else _as_forgotten(entry)
            site = sites.Site.of(finding.suspect.outline) if finding and policy.may_only_warn(finding) else None
            if finding is None or site in kept:
                unused.pop(entry, None)
            else:
                kept.add(site)


def _is_for_grad(call: Call) -> bool:
    """`grad` drops the value that it differentiates, and any residual that the backward pass does not need."""
    return call.transformations & {"jvp", "transpose"} == {"jvp"}


def _as_forgotten(call: Call) -> Finding | None:
    if _is_for_grad(call) and not eager_taint.is_alive(call):
        return None
    spoilt_in((call, 0))
    for position in [*(call.spoilt or ())]:
        spoilt_in((call, position))
    if (first := _first_fault(call)) is None or eager_taint.is_used(call):
        return None
    finding = finding_in(first, Effect("end"))
    return dataclasses.replace(finding, handled=Handled("dropped")) if call.used else finding


def _first_fault(call: Call) -> Spoilt | None:
    faults = (spoilt for spoilt in (call.spoilt or {}).values() if spoilt.is_fault)
    return max(faults, key=earliness, default=None)


def earliness(spoilt: Spoilt) -> tuple[int, int]:
    return spoilt.top, finding_in(spoilt, None).suspect.code
