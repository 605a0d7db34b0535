"""What is remembered of the arrays that eager code passes from one operation to the next.

A NaN in the result of one operation is not yet an error, since the next may be the `where` that discards it. So
the array is marked with the call that made it, in every thread, for as long as it may be spoilt.
"""

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from jaxact._src.errors.analysis import operations
from jaxact._src.errors.diagnose import describe
from jaxact._src.errors.diagnose.record import Function
from jaxact._src.errors.report.origin import Source
from jaxact._src.errors.runtime.call import Call, Fate, Output, afterwords
from jaxact._src.source.frames import frames_of

# Both are by the id of an array.
marks: dict[int, Output] = {}
infinities: dict[int, tuple[Callable[[], Source], weakref.ref[Any]]] = {}


def mark(call: Call, arrays: Iterable[tuple[int, Any]]) -> None:
    """Marks arrays as the outputs of a call at these positions."""
    call.marked = call.marked or {}
    for position, array in arrays:
        key = id(array)
        marks[key] = call, position
        call.marked[key] = weakref.ref(array, functools.partial(_unmark_dead, key))


def _unmark_dead(key: int, _: object) -> None:
    """A loss that is kept for a whole run keeps its call, which must not keep a mark for each weight."""
    call, _ = marks.pop(key, (None, 0))
    if call and call.marked and call.spoilt is not None:
        call.marked.pop(key, None)
        if len(call.marked).bit_count() == 1:
            call.marked = {**call.marked}  # A dict does not shrink by itself.


def unmark_sound_outputs(call: Call) -> None:
    if call.spoilt and has_fault(call) and not (call.used or call.program.function.analysis.final):
        return  # It is of interest whether one of those is used.
    for key in [*(call.marked or ())]:
        owner, position = marks.get(key, (None, 0))
        if owner is not call or position not in (call.spoilt or ()):
            call.marked.pop(key, None)  # type: ignore[union-attr]
            if owner is call:
                marks.pop(key, None)


def use(array: Any) -> Output | None:
    """The mark of an array that something is about to use."""
    found = marks.get(id(array))
    if found and not found[0].program.function.analysis.final:
        call, position = found
        call.used |= {position}
        if call.is_judged and is_used(call):
            call.ledger.unused.pop(call, None)
    return found


def is_used(call: Call) -> bool:
    """Whether something is known to have used one of the call's spoilt outputs."""
    if call.spoilt is None:
        return len(call.used) == call.program.function.output_count
    return any(call.spoilt[position].is_fault for position in call.used if position in call.spoilt)


def has_fault(call: Call) -> bool:
    return any(spoilt.is_fault for spoilt in (call.spoilt or {}).values())


def is_alive(call: Call) -> bool:
    """Whether one of its outputs that may be spoilt can still be used."""
    outputs = filter(None, map(marks.get, [*(call.marked or ())]))
    return any(owner is call and (call.spoilt is None or position in call.spoilt) for owner, position in outputs)


def inherit(call: Call, args: Sequence[Any]) -> None:
    if marks:
        call.inherited = {i: found for i, arg in enumerate(args) if id(arg) in marks and (found := use(arg))}
    if infinities:
        call.infinities = _infinities_in(args)


def inherit_late(earlier: Call, pending: Iterable[Call]) -> None:
    """For the calls that took a call's outputs before those were marked."""
    for call, taken in _takers(earlier, pending):
        spoilt = {i: (earlier, output) for i, output in taken.items() if output in (earlier.spoilt or ())}
        call.inherited = {**call.inherited, **spoilt}


def _takers(earlier: Call, pending: Iterable[Call]) -> Iterator[tuple[Call, dict[int, int]]]:
    """Each later call, with the positions of its arguments that are outputs of this one, and of those outputs."""
    outputs = {id(array): position for position, array in enumerate(earlier.outputs)}
    for call in [call for call in [*pending] if call.serial < earlier.serial]:
        given = enumerate(call.ids or map(id, call.args))
        yield call, {i: outputs[key] for i, key in given if key in outputs}


def note_fate(call: Call, fate: Fate) -> None:
    """Tells the calls that spoilt a call's arguments."""
    for earlier, position in call.inherited.values():
        if earlier.spoilt is None and (merged := earlier.fate.merged(fate)) != earlier.fate:
            earlier.fate = merged
            note_fate(earlier, fate)
        elif earlier.spoilt and position in earlier.spoilt:
            for suspect in earlier.spoilt[position].suspects.values():
                afterword = afterwords[suspect.replay.record]
                afterword.fate = afterword.fate.merged(fate)


def note_infinity(call: Call, pending: Iterable[Call]) -> None:
    """Remembers where the infinities in a call's outputs began: in its arguments, or else in the call itself."""
    source = next(iter(call.infinities.values()), None)
    if source is None and call.flag and call.program.function.analysis.graph.ops:
        source = functools.partial(_maker, call.program.function, call.context.traceback, call.traceback)
    if source is None:
        return
    for array in call.outputs:
        infinities[id(array)] = source, weakref.ref(array, functools.partial(infinities.pop, id(array)))
    for later, taken in _takers(call, pending):
        later.infinities = dict(sorted({**later.infinities, **dict.fromkeys(taken, source)}.items()))


def _infinities_in(args: Sequence[Any]) -> dict[int, Callable[[], Source]]:
    return {i: found[0] for i, arg in enumerate(args) if (found := infinities.get(id(arg)))}


def _maker(function: Function, *tracebacks: Any) -> Source:
    ops = function.analysis.graph.ops
    makers = [op for op in ops if not op.bodies and op.name != "broadcast_in_dim"] or ops
    maker = next((op for op in reversed(makers) if op.name in operations.POLES), makers[-1])
    return describe.source_of(function.analysis, maker, list(frames_of(tracebacks)))
