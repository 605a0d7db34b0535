"""What is done about a finding. Nothing else knows whether it is raised, kept for later, warned of or allowed."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import jax

from jaxact._src.errors.analysis import operations, settings
from jaxact._src.errors.diagnose.explain import explain
from jaxact._src.errors.diagnose.findings import Finding
from jaxact._src.errors.diagnose.parameters import with_parameter_names
from jaxact._src.errors.report import progress
from jaxact._src.errors.report.exceptions import JaxValueError, error_for
from jaxact._src.errors.report.origin import Origin
from jaxact._src.errors.report.warning import Handled, JaxValueWarning
from jaxact._src.errors.runtime import sites
from jaxact._src.errors.runtime.call import PythonCall, afterwords
from jaxact._src.errors.runtime.sites import Site
from jaxact._src.errors.runtime.state import Ledger, local


class Observer:
    """Told of each new finding in the process. This one does nothing more about them."""

    stops = False  # Whether a fault outside every scope goes to `stop`, in place of waiting to be collected.

    def must_wait(self, ledger: Ledger) -> bool:
        """Whether a call outside every scope has to be judged before the program goes on."""
        return False

    def record(self, error: JaxValueError, finding: Finding | None, *, is_warning: bool) -> None:
        """An error that will be collected, or that is set to warn."""

    def record_handled(self, warning: JaxValueWarning) -> None:
        """A fault that the program dealt with."""

    def stop(self, error: JaxValueError, finding: Finding | None) -> None:
        """An error that nothing will collect."""

    def is_first_to_warn(self, site: Site) -> bool:
        """Among the processes that report together."""
        return True

    def at_exit(self, uncollected: Sequence[JaxValueError]) -> Sequence[JaxValueError]:
        """The errors that are still to be reported."""
        return uncollected

    def summary(self) -> list[str]:
        """The lines to print at the end."""
        return sites.take_counts()


observer = Observer()


def wants_findings(ledger: Ledger, scoped: bool) -> bool:
    """The first error wins."""
    return ledger.error is None or (observer.stops and not scoped)


def handle(findings: Sequence[Finding], ledger: Ledger, scoped: bool) -> bool:
    """Whether more findings are wanted."""
    for finding in findings:
        if wants_findings(ledger, scoped):
            _handle(finding, ledger, scoped)
    return wants_findings(ledger, scoped)


def _handle(finding: Finding, ledger: Ledger, scoped: bool) -> None:
    suspect = finding.suspect
    afterword, handled = afterwords[suspect.replay.record], _how_handled(finding)
    if handled and handled.how == "rejected" and suspect.swallowed_by:
        afterword.rejection = handled
    if _is_tolerated(finding) or (handled and Site.of(suspect.outline) in sites.known.handled):
        return
    if not handled:
        progress.confirm()
    origin = explain(finding)
    origin = dataclasses.replace(origin, under_where=origin.under_where or afterword.fate.met_a_where)
    sites.note_explained(suspect, origin)
    if _is_tolerated(finding) or sites.allows(origin):
        return
    if handled := handled or (None if suspect.settings.strict else _as_a_masked_entry(origin)):
        _warn_of_handled(suspect.outline, origin, handled)
    elif not (origin.effect and origin.effect.reached == "host" and not getattr(settings.current(), origin.kind, True)):
        _warn_or_record(_error_for(finding, origin), finding, suspect.settings, ledger, scoped)


def handle_origin(origin: Origin, found: settings.Settings) -> None:
    """For an overflow that the host saw, under the settings `found` there."""
    if not sites.allows(origin):
        _warn_or_record(error_for(origin), None, found, local.state.own_ledger(), local.state.depth > 0)


def may_go_on(found: settings.Settings) -> bool:
    """Whether the program may be left to use the NaNs of a fault."""
    return bool(found.nan_warns or found.oob_warns or sites.known.rules)


def may_only_warn(finding: Finding) -> bool:
    """Whether a finding may prove to be less than an error, once it is explained."""
    found, kind = finding.suspect.settings, finding.suspect.outline.kind
    warns = found.warns(kind) or (kind == "divide" and found.warns("nan"))
    return bool(warns or sites.known.rules or _how_handled(finding))


def _is_tolerated(finding: Finding) -> bool:
    if tolerance := sites.tolerance_of(finding.suspect):
        sites.count(finding.suspect, tolerance)
    return tolerance is not None


def _error_for(finding: Finding, origin: Origin) -> JaxValueError:
    record = finding.suspect.replay.record
    afterword = afterwords[record]
    if afterword.python is None:
        error = error_for(origin)
    else:
        function, tree, leaves = afterword.python
        args, kwargs = tree.unflatten(leaves)
        origin = with_parameter_names(origin, function, args, kwargs)
        again = functools.partial(_run_again, afterword.python, record.function.analysis.ambient, origin)
        error = error_for(origin, again if record.can_replay else None)
        error.arguments, error.keywords = (args, kwargs) if record.can_replay else (None, None)
    error._restored = afterword.restored
    return error


def _warn_or_record(
    error: JaxValueError, finding: Finding | None, found: settings.Settings, ledger: Ledger, scoped: bool
) -> None:
    origin = error.origin
    if found.warns(origin.kind):
        if sites.start_counting(finding.suspect if finding else None, origin):
            _warn(JaxValueWarning(origin, Handled("overflow" if origin.kind == "overflow" else "warned")))
            observer.record(error, finding, is_warning=True)
    elif observer.stops and not scoped and origin.kind != "user":
        local.state.pending.clear()  # Their faults follow from this one.
        observer.stop(error, finding)
    else:
        ledger.error = ledger.error or error
        observer.record(error, finding, is_warning=False)


def _how_handled(finding: Finding) -> Handled | None:
    """What the program did about a fault, if that makes a warning of it."""
    suspect, effect, handled = finding.suspect, finding.effect, finding.handled
    # Later calls have smaller serials.
    if effect and effect.argument is None and 0 < afterwords[suspect.replay.record].fate.tested < suspect.made_state:
        handled = handled or Handled("tested")
    if suspect.swallowed_by and not finding.ended_as_nan:  # The same comparison also chose among the fallbacks.
        handled = handled or afterwords[suspect.replay.record].rejection
    if handled is None or suspect.settings.strict:
        return None
    # No program can have meant a bad index to decide what it rejects.
    return handled if handled.how == "dropped" or suspect.outline.kind in ("nan", "divide", "overflow") else None


def _as_a_masked_entry(origin: Origin) -> Handled | None:
    """An entry that is masked with -inf fails every comparison, as the NaN of its difference from another does."""
    swallower = origin.effect and origin.effect.swallowed_by
    is_masked = origin.operation == "sub" and origin.operands == (-math.inf, -math.inf)
    if is_masked and swallower and swallower.operation in operations.ORDERINGS:
        return Handled("masked", swallower.location)
    return None


def _warn_of_handled(outline: Origin, origin: Origin, handled: Handled) -> None:
    line = origin.location, origin.library
    is_news = all(line != (site.location, site.library) for site in [*sites.known.handled.values()])
    sites.known.handled[Site.of(outline)] = Site.of(origin)
    if is_news:
        _warn(warning := JaxValueWarning(origin, handled))
        observer.record_handled(warning)


def _warn(warning: JaxValueWarning) -> None:
    origin = warning.origin
    if observer.is_first_to_warn(Site.of(origin)):
        sites.known.new_warnings += 1
        warnings.warn_explicit(warning, JaxValueWarning, origin.file or "", origin.line or 0)


def _run_again(python: PythonCall, ambient: settings.Settings, origin: Origin) -> Any:
    """Calls the Python function eagerly, and raises as soon as the faulty line spoils a result."""
    function, tree, leaves = python
    args, kwargs = tree.unflatten(leaves)

    def stop_at_the_line(finding: Finding) -> None:
        if (found := explain(finding)).location == origin.location:
            raise error_for(found)

    state, ledger = local.state, Ledger(on_spoilt=stop_at_the_line)
    state.enter(ambient.as_changes(), ledger=ledger)
    try:
        with jax.disable_jit():
            function(*args, **kwargs)
    finally:
        state.leave()
    raise ledger.error or error_for(origin)
