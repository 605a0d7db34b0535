"""Gives a program a successor, if that will raise no flag for a call like one that was replayed."""

import dataclasses
from collections.abc import Collection

from jaxact._src.errors.analysis.arrays import holds_nonfinite
from jaxact._src.errors.analysis.exemptions import Exemption
from jaxact._src.errors.diagnose.findings import Diagnosis
from jaxact._src.errors.diagnose.record import Record
from jaxact._src.errors.passes.screen import SAW_OVERFLOW, Precision
from jaxact._src.errors.report import progress
from jaxact._src.errors.runtime.program import Lessons, Program

_OFTEN = 40  # Known faults in three of so many calls cost more to replay than to look past in every call.


def learn(program: Program, record: Record, diagnosis: Diagnosis, own_state: Collection[int]) -> None:
    """`own_state` has the inputs that were outputs of the same function."""
    if record.inherited:
        return
    lessons = program.lessons
    if exemptions := [found for found in record.function.analysis.exemptions if found not in lessons.exemptions]:
        program.known_calls.append(record.number)
        calls = program.known_calls
        if len(calls) == calls.maxlen and calls[-1] - calls[0] < _OFTEN:
            # An input that is exempt stays so, which is safe only for a function's own state, or if NaNs only warn.
            warns = record.function.analysis.ambient.warns("nan")
            safe = [found for found in exemptions if warns or found.inputs.issubset(own_state)]
            lessons = _exempting(lessons, [found for found in safe if found.holds_for_any_caller])
    elif record.flagged and diagnosis.is_harmless:
        needed = Precision.PAST_REJECTIONS if diagnosis.findings else Precision.FULL
        lessons = dataclasses.replace(lessons, precision=max(lessons.precision, needed))
    elif record.flag == SAW_OVERFLOW:
        infinite = frozenset(i for i, arg in enumerate(record.args or ()) if holds_nonfinite(arg))
        if not diagnosis.findings and (lessons.infinite_inputs is None or not infinite <= lessons.infinite_inputs):
            lessons = dataclasses.replace(lessons, infinite_inputs=infinite.union(lessons.infinite_inputs or ()))
        elif program.function.analysis.ambient.warns("overflow"):
            lessons = dataclasses.replace(lessons, tests_overflow=False)
    if lessons != program.lessons:
        progress.begin(progress.Stage.SHARPENING)
        program.renew(lessons).compile()


def _exempting(lessons: Lessons, more: list[Exemption]) -> Lessons:
    together = Exemption.union(more)
    return dataclasses.replace(
        lessons,
        exemptions=(*lessons.exemptions, *more),
        infinite_inputs=(lessons.infinite_inputs or frozenset()) if together.overflows else lessons.infinite_inputs,
    )
