"""What is done about a finding. Nothing else knows whether an error is raised, kept for later, or ends the program."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxact._src.errors.analysis import operations, settings
from jaxact._src.errors.diagnose import describe
from jaxact._src.errors.diagnose.explain import explain
from jaxact._src.errors.diagnose.findings import Finding
from jaxact._src.errors.diagnose.parameters import with_parameter_names
from jaxact._src.errors.report import progress
from jaxact._src.errors.report.exceptions import JaxValueError, error_for
from jaxact._src.errors.report.origin import Origin
from jaxact._src.errors.report.warning import Handled, JaxValueWarning
from jaxact._src.errors.runtime.call import PythonCall, afterwords
from jaxact._src.errors.runtime.state import Ledger, local

# Set by the command: what a fault outside every scope does, in place of waiting to be collected.
on_fault: Callable[[JaxValueError], None] | None = None

warned: set[Any] = set()  # The sites.


def wants_findings(ledger: Ledger, scoped: bool) -> bool:
    """The first error wins."""
    return ledger.error is None or (on_fault is not None and not scoped)


def handle(findings: Sequence[Finding], ledger: Ledger, scoped: bool) -> None:
    for finding in findings:
        if not wants_findings(ledger, scoped):
            return
        record = finding.suspect.replay.record
        afterword, handled = afterwords[record], how_handled(finding)
        if handled and handled.how == "rejected" and finding.suspect.swallowed_by:
            afterword.rejection = handled
        if handled and site_of(finding) in warned:
            continue
        if not handled:
            progress.confirm()
        origin = explain(finding)
        origin = dataclasses.replace(origin, under_where=origin.under_where or afterword.fate.met_a_where)
        if handled := handled or (_as_a_masked_entry(origin) if not _settings_at(finding).strict else None):
            _warn(origin, handled)
            continue
        if origin.effect and origin.effect.reached == "host" and not getattr(settings.current(), origin.kind, True):
            continue
        if afterword.python:
            function, tree, leaves = afterword.python
            origin = with_parameter_names(origin, function, *tree.unflatten(leaves))
        python = afterword.python if record.can_replay else None
        ambient = record.function.analysis.ambient
        error = error_for(origin, python and functools.partial(_run_again, python, ambient, origin))
        _record(error, ledger, scoped)


def handle_origin(origin: Origin, found: settings.Settings) -> None:
    """For an overflow that the host saw, under the settings `found` there."""
    state = local.state
    if raises_overflow(found):
        _record(error_for(origin), state.ledger, state.depth > 0)
    else:
        _warn(origin, Handled("overflow"))


def raises_overflow(found: settings.Settings) -> bool:
    return found.overflow_raises or found.strict


def _record(error: JaxValueError, ledger: Ledger, scoped: bool) -> None:
    if on_fault and not scoped and error.origin.kind != "user":
        local.state.pending.clear()  # Their faults follow from this one, and the program is ending.
        on_fault(error)
    ledger.error = ledger.error or error


def how_handled(finding: Finding) -> Handled | None:
    """What makes a warning of a finding, if anything does."""
    suspect, effect, handled = finding.suspect, finding.effect, finding.handled
    # Later calls have smaller serials.
    if effect and effect.argument is None and 0 < afterwords[suspect.replay.record].fate.tested < suspect.made_state:
        handled = handled or Handled("tested")
    if suspect.swallowed_by and not finding.ended_as_nan:  # The same comparison also chose among the fallbacks.
        handled = handled or afterwords[suspect.replay.record].rejection
    found, kind = _settings_at(finding), _outline(finding).kind
    if kind == "overflow" and not found.overflow_raises:
        handled = handled or Handled("overflow")
    if handled is None or found.strict:
        return None
    # No program can have meant a bad index to decide what it rejects.
    return handled if handled.how == "dropped" or kind in ("nan", "divide", "overflow") else None


def site_of(finding: Finding) -> Any:
    origin = _outline(finding)
    return origin.location, origin.library


def _outline(finding: Finding) -> Origin:
    record = finding.suspect.replay.record
    return describe.origin_of(record.function.analysis, record.event(finding.suspect.code), record.stack)


def _settings_at(finding: Finding) -> settings.Settings:
    record = finding.suspect.replay.record
    return record.function.analysis.settings(record.ops[record.event(finding.suspect.code).op_index])


def _as_a_masked_entry(origin: Origin) -> Handled | None:
    """An entry that is masked with -inf fails every comparison, as the NaN of its difference from another does."""
    swallower = origin.effect and origin.effect.swallowed_by
    is_masked = origin.operation == "sub" and origin.operands == (-math.inf, -math.inf)
    if is_masked and swallower and swallower.operation in operations.ORDERINGS:
        return Handled("masked", swallower.location)
    return None


def _warn(origin: Origin, handled: Handled) -> None:
    if (site := (origin.location, origin.library)) not in warned:
        warned.add(site)
        warnings.warn_explicit(JaxValueWarning(origin, handled), JaxValueWarning, origin.file or "", origin.line or 0)


def _run_again(python: PythonCall, ambient: settings.Settings, origin: Origin) -> Any:
    """Calls the Python function eagerly, and raises as soon as the faulty line spoils a result."""
    function, tree, leaves = python
    args, kwargs = tree.unflatten(leaves)

    def stop_at_the_line(finding: Finding) -> None:
        if (found := explain(finding)).location == origin.location:
            raise error_for(found)

    state, ledger = local.state, Ledger(on_spoilt=stop_at_the_line)
    state.enter(
        tuple((name, getattr(ambient, name)) for name in (*settings.CATEGORIES, "overflow_raises", "strict")),
        ledger=ledger,
    )
    try:
        with jax.disable_jit():
            function(*args, **kwargs)
    finally:
        state.leave()
    raise ledger.error or error_for(origin)
