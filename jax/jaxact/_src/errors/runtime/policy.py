"""What is done about a finding. Nothing else knows whether an error is raised, kept for later, or ends the program."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxact._src.errors.analysis import settings
from jaxact._src.errors.diagnose.explain import explain
from jaxact._src.errors.diagnose.findings import Finding
from jaxact._src.errors.report.exceptions import JaxValueError, error_for
from jaxact._src.errors.report.origin import Origin
from jaxact._src.errors.runtime.call import PythonCall, afterwords
from jaxact._src.errors.runtime.state import Ledger, local

# Set by the command: what a fault outside every scope does, in place of waiting to be collected.
on_fault: Callable[[JaxValueError], None] | None = None


def wants_findings(ledger: Ledger, scoped: bool) -> bool:
    """The first error wins."""
    return ledger.error is None or (on_fault is not None and not scoped)


def handle(findings: Sequence[Finding], ledger: Ledger, scoped: bool) -> None:
    for finding in findings:
        if not wants_findings(ledger, scoped):
            return
        record = finding.suspect.replay.record
        afterword, origin = afterwords[record], explain(finding)
        origin = dataclasses.replace(origin, under_where=origin.under_where or afterword.met_a_where)
        if origin.effect and origin.effect.reached == "host" and not getattr(settings.current(), origin.kind, True):
            continue
        python = afterword.python if record.can_replay else None
        ambient = record.function.analysis.ambient
        error = error_for(origin, python and functools.partial(_run_again, python, ambient, origin))
        if on_fault and not scoped and origin.kind != "user":
            local.state.pending.clear()  # Their faults follow from this one, and the program is ending.
            on_fault(error)
        ledger.error = ledger.error or error


def _run_again(python: PythonCall, ambient: settings.Settings, origin: Origin) -> Any:
    """Calls the Python function eagerly, and raises as soon as the faulty line spoils a result."""
    function, tree, leaves = python
    args, kwargs = tree.unflatten(leaves)

    def stop_at_the_line(finding: Finding) -> None:
        if (found := explain(finding)).location == origin.location:
            raise error_for(found)

    state, ledger = local.state, Ledger(on_spoilt=stop_at_the_line)
    state.enter(tuple((name, getattr(ambient, name)) for name in (*settings.CATEGORIES, "strict")), ledger=ledger)
    try:
        with jax.disable_jit():
            function(*args, **kwargs)
    finally:
        state.leave()
    raise ledger.error or error_for(origin)
