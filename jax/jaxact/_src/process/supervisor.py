"""Checks everything that a process does, and sends each finding to the log, the dumps and `on_fault`."""

import datetime
import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxact._src.errors.analysis import settings
from jaxact._src.errors.diagnose.findings import Finding
from jaxact._src.errors.hooks import interception
from jaxact._src.errors.report import render
from jaxact._src.errors.report.allow_rules import AllowRule, never_matched
from jaxact._src.errors.report.exceptions import JaxValueError, full_report
from jaxact._src.errors.report.origin import CATEGORIES, Origin
from jaxact._src.errors.report.warning import JaxValueWarning
from jaxact._src.errors.runtime import policy, program, sites
from jaxact._src.errors.runtime.sites import Site
from jaxact._src.process.options import Options

type OnFault = Callable[[JaxValueError], Any]


class Supervisor(policy.Observer):
    """Errors wait to be collected, unless a subclass `stops`. `base` has the options that `enable` adds to."""

    def __init__(self, base: Options) -> None:
        self.base, self._options = base, base
        self._on_fault: OnFault | None = None
        self._dumped: set[Site] = set()

    def turn_on(self, options: Options, on_fault: OnFault | None = None) -> None:
        options.check_paths()
        interception.install()
        self._options, self._on_fault, self._dumped = options, on_fault, set()
        changes = settings.changes_for({name: getattr(options, name) for name in CATEGORIES}, options.strict)
        self._use(settings.EVERYTHING.updated(**changes).outermost(), options.rules)
        policy.observer = self

    def turn_off(self) -> None:
        self._options, self._on_fault = Options(), None
        self._use(settings.OFF, ())

    def _use(self, default: settings.Settings, rules: Sequence[AllowRule]) -> None:
        settings.default = default
        sites.forget(rules)
        program.forget_programs()

    def record(self, error: JaxValueError, finding: Finding | None, *, is_warning: bool) -> None:
        self._log(facts_of(error), "warning" if is_warning else "error")
        self._dump(error, finding)
        if self._on_fault:
            self._on_fault(error)

    def record_handled(self, warning: JaxValueWarning) -> None:
        self._log(_facts(type(warning).__name__, warning.origin, str(warning)), "warning")

    def summary(self) -> list[str]:
        count, lines = sites.known.new_warnings, [*super().summary(), *map(never_matched, self._unmatched())]
        if count:
            is_default = "warn" not in (getattr(self._options, name) for name in CATEGORIES)
            advice = "; --strict makes errors of them" if is_default else ""
            lines.insert(0, f"jaxact: {count} warning{'s' * (count > 1)}{advice}")
        return lines

    def _unmatched(self) -> list[AllowRule]:
        return [rule for rule in sites.known.rules if rule not in sites.known.matched]

    def _log(self, facts: dict[str, Any], outcome: str) -> None:
        if path := self._options.log:
            when = {"time": datetime.datetime.now(datetime.UTC).isoformat(), "outcome": outcome, "pid": os.getpid()}
            process = jax.process_index() if facts["process"] is None else facts["process"]
            try:
                with open(path, "ab") as log:  # One write, so that the lines of several processes do not mix.
                    log.write(f"{json.dumps(when | facts | {'process': process})}\n".encode())
            except OSError as error:
                say(f"jaxact: could not write to {path}: {error.strerror}")

    def _dump(self, error: JaxValueError, finding: Finding | None) -> None:
        if (folder := self._options.dump) and (site := Site.of(error.origin)) not in self._dumped:
            from jaxact._src.errors.dumps import writing

            self._dumped.add(site)
            try:
                if saved := writing.save(error, finding, Path(folder)):
                    say(f"jaxact: saved the call in {render.short_path(str(saved))}")
            except (OSError, MemoryError, jax.errors.JaxRuntimeError) as failure:
                say(f"jaxact: could not save the call in {folder}: {failure}")


def facts_of(error: JaxValueError) -> dict[str, Any]:
    return _facts(type(error).__name__, error.origin, full_report(error))


def _facts(name: str, origin: Origin, report: str) -> dict[str, Any]:
    return {"error": name, **render.as_json(origin), "report": report}


def say(text: str) -> None:
    sys.stdout.flush()
    print(text, file=sys.stderr, flush=True)
