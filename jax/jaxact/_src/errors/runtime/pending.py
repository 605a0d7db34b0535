"""Each thread's calls that are not yet judged, and how far the host may run ahead of them."""

import contextlib
import os
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

import jax

from jaxact._src.compat import jax_internals, jaxpr_internals
from jaxact._src.errors.analysis import operations, settings
from jaxact._src.errors.diagnose import describe
from jaxact._src.errors.report.exceptions import JaxValueError
from jaxact._src.errors.report.origin import Effect
from jaxact._src.errors.runtime import donors, eager_taint, judging, policy, sites
from jaxact._src.errors.runtime.call import Call, PythonCall
from jaxact._src.errors.runtime.program import Program
from jaxact._src.errors.runtime.state import ThreadState, local, states
from jaxact._src.source.frames import frames_of

_MOST_PENDING = 32  # As many calls as JAX itself lets run ahead.
_MOST_PENDING_BYTES = 1 << 24  # Of their arguments, beyond those of the latest call of each jitted function.
_WORTH_RELEASING = 1 << 20  # Bytes.
_RELEASE_SECONDS, _IDLE_ROUNDS = 0.02, 50
_WAITS_BEFORE_RENEWING = 8


def submit(
    program: Program, args: Sequence[Any], outputs: Sequence[Any], extras: Sequence[Any], python: PythonCall | None
) -> None:
    """Takes a call that was just dispatched, and judges those that have finished. `extras` are its other results."""
    state, status = local.state, program.status_in(outputs, extras)
    call = Call.now(program, args, outputs, status, python, state)
    if program.is_off_the_host and status:
        jax_internals.start_reading(status[0])
    eager_taint.inherit(call, args)
    if program.returned:
        call.replace_args(dict(zip(program.returned, extras)))
    if _is_awaited(call, state) or (not state.pending and call.is_finished):
        state.pending.append(call)
        judge_first(state, len(state.pending))
    elif not (status or call.inherited or (state.pending and _needs_earlier_verdicts(call, state))):
        judging.judge(call)
    else:
        _leave_pending(call, state)
    if program.raises and (error := collect(state, unused=False)):
        raise error


def _needs_earlier_verdicts(call: Call, state: ThreadState) -> bool:
    """For a call that only moves values. Those may be known NaNs, or an infinity whose origin it has to pass on."""
    if policy.may_go_on(call.program.function.analysis.ambient):
        return True
    given = set(map(id, call.args))
    eager = (earlier for earlier in state.pending if not earlier.program.function.analysis.final)
    return any(not given.isdisjoint(map(id, earlier.outputs)) for earlier in eager)


def _is_awaited(call: Call, state: ThreadState) -> bool:
    program = call.program
    if program.raises or state.ledger.waits or state.ledger.on_spoilt:
        return True
    # No scope will end in a worker thread.
    if not state.depth and settings.default.active and (state.is_worker or policy.observer.must_wait(call.ledger)):
        return True
    # A replay across processes is a collective, so all of them have to start it at the same point.
    if program.has_status and not call.status[0].is_fully_addressable:
        return True
    # A fault that comes in with an argument may not set the flag, and then the call saves nothing.
    if program.layout or program.overwritten:
        for earlier, _ in call.inherited.values():
            judge_through(state, earlier)
        return not judging.inherits_no_fault(call)
    return False


def _leave_pending(call: Call, state: ThreadState) -> None:
    program, pending = call.program, state.pending
    if (
        call.inherited
        or not program.function.analysis.final
        or program.function.tolerated_outputs
        or program.tests_for_nan
    ):
        eager_taint.mark(call, enumerate(call.outputs))
    pending.append(call)
    at_risk = call.at_risk()
    if sum(operations.bytes_of(program.inputs[i]) for i in at_risk) > donors.LARGEST_COPY:
        judge_first(state, len(pending))
        program.times_awaited += 1
        if program.times_awaited == _WAITS_BEFORE_RENEWING and not (program.function.is_operation or program.successor):
            program.renew(program.lessons)
        return
    call.protect(at_risk)
    judge_first(state, _overdue(pending))
    if pending and program.input_bytes > _WORTH_RELEASING:
        _releaser.start()


def _overdue(pending: Sequence[Call]) -> int:
    """How many calls to wait for. One round of the user's loop may always be under way, so the device stays busy."""
    held, seen = 0.0, set()
    for age, call in enumerate(reversed(pending)):
        program = call.program
        if age and (program in seen or program.function.is_operation):
            held += program.input_bytes
        seen.add(program)
        if held > _MOST_PENDING_BYTES or age == _MOST_PENDING:
            return len(pending) - age
    return 0


def judge_first(state: ThreadState, count: int) -> None:
    """Judges, in order, that many pending calls, and then those that have finished."""
    pending = state.pending
    while pending and (count > 0 or pending[0].is_finished) and not local.state.judging:
        count -= 1
        judging.judge(pending.popleft())


def judge_through(state: ThreadState, call: Call) -> None:
    if not call.is_judged:
        judge_first(state, state.pending.index(call) + 1 if call in state.pending else 0)
        judging.judge(call)


def wait_for(arrays: Iterable[Any]) -> None:
    """Judges the calls that made some arrays, and those before them."""
    state = local.state
    wanted = set(map(id, arrays))
    makers = (age for age, call in enumerate(reversed(state.pending)) if not wanted.isdisjoint(map(id, call.outputs)))
    judge_first(state, len(state.pending) - next(makers, len(state.pending)))


def reach(array: Any, effect: Effect) -> None:
    """Called when an array comes to matter."""
    if output := eager_taint.use(array):
        judging.report(output, effect)


def read(array: Any) -> None:
    """Called when the host reads an array."""
    if not local.state.judging:
        wait_for([array])
        if id(array) in eager_taint.marks and settings.current().active:
            stack = list(frames_of([jaxpr_internals.Traceback.get_traceback()]))
            reach(array, Effect("host", location=describe.location_of(None, stack)))


def before_losing(array: Any | None) -> None:
    """Called before an array is deleted; or with None, before a call that may donate one that was not at risk."""
    state = local.state
    if state.judging:
        return
    if array is None or any(arg is array for call in state.pending for arg in (*call.args, *call.status)):
        judge_first(state, len(state.pending))
    for call in _deferred_calls():
        call.protect(call.at_risk() if array is None else [i for i, arg in enumerate(call.args) if arg is array])


def _deferred_calls() -> set[Call]:
    found: set[Call] = set()
    waiting = [*(call for call, _ in [*eager_taint.marks.values()]), *local.state.own_ledger().unused]
    while waiting:
        if (call := waiting.pop()).is_judged and call.spoilt is None and call not in found:
            found.add(call)
            waiting += [earlier for earlier, _ in call.inherited.values()]
    return found


def collect(state: ThreadState, *, unused: bool = True, every_task: bool = False) -> JaxValueError | None:
    """Waits for every call of a thread, and takes its first error. Other asyncio tasks keep theirs while they run."""
    judge_first(state, len(state.pending))
    errors = []
    for ledger in state.ledgers_to_collect(every_task=every_task):
        if unused and ledger.unused:
            judging.report_unused(ledger)
        errors.append(ledger.error)
        ledger.error = None
    return next(filter(None, errors), None)


def collect_everywhere(*, running_too: bool) -> list[JaxValueError]:
    """The errors of this thread and of those that have ended, and with `running_too` of all others."""
    errors: list[JaxValueError] = []
    for state in [s for s in states if s is local.state or s.ended or running_too]:
        errors += filter(None, [collect(state, every_task=True)])
        state.forget_if_ended()
    return errors


class _Releaser:
    """Lets go of the arguments of calls that finish clean while their own thread is busy with something else."""

    def __init__(self) -> None:
        self._running = threading.Lock()

    def start(self) -> None:
        if self._running.acquire(blocking=False):
            threading.Thread(target=self._run, name="jaxact", daemon=True).start()

    def _run(self) -> None:
        idle = 0
        while idle < _IDLE_ROUNDS:
            time.sleep(_RELEASE_SECONDS)
            idle = 0 if self._release() else idle + 1
        self._running.release()

    def _release(self) -> bool:
        """Whether any call is still running."""
        is_busy = False
        for call in [call for state in [*states] for call in [*state.pending]]:
            if call.lock.acquire(blocking=False):
                with contextlib.ExitStack() as stack, contextlib.suppress(jax.errors.JaxRuntimeError):
                    stack.callback(call.lock.release)
                    is_busy |= not call.is_finished
                    if call.is_finished and not call.is_judged and not _may_move_an_infinity(call):
                        judging.read_status(call)
                        if not call.flag and all(earlier.spoilt == {} for earlier, _ in call.inherited.values()):
                            judging.conclude_clean(call)
        return is_busy


def _may_move_an_infinity(call: Call) -> bool:
    return not (call.program.has_flag or call.program.function.analysis.final)


def _forget_the_parent() -> None:
    """A forked child has no devices to replay on, and the faults are its parent's to report."""
    global _releaser
    _releaser = _Releaser()
    for state in states:
        state.pending.clear()
        state.ledger.error, state.ledger.unused, state.ledger.of_tasks = None, {}, {}
    sites.take_counts()
    eager_taint.marks.clear()


_releaser = _Releaser()
os.register_at_fork(after_in_child=_forget_the_parent)
