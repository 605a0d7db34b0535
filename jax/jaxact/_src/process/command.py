"""What the command and `JAXACT=1` do: at the first fault, report it and stop the program, its parents and its peers."""

import contextlib
import json
import multiprocessing.util
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from jaxact._src.errors.diagnose.findings import Finding
from jaxact._src.errors.report.allow_rules import AllowRule
from jaxact._src.errors.report.exceptions import JaxValueError, full_report
from jaxact._src.errors.report.exit_status import fail_at_exit
from jaxact._src.errors.runtime import sampling, shutdown, sites
from jaxact._src.errors.runtime.sites import Site
from jaxact._src.errors.runtime.state import Ledger
from jaxact._src.process import peers
from jaxact._src.process.family import FAULT, USED_JAX, Family
from jaxact._src.process.options import Options
from jaxact._src.process.supervisor import Supervisor, facts_of, say


class CommandSupervisor(Supervisor):
    stops = True

    def __init__(self, options: Options, family: Family) -> None:
        super().__init__(options)
        self._family = family
        self._first = threading.Lock()  # Taken, for good, by whoever reports.
        self._exiting = threading.Event()
        self._contexts = contextlib.ExitStack()
        self.turn_on(options)
        if options.allow:
            family.is_first_to(USED_JAX)
        sites.on_first_match = self._note_match
        peers.watch(self._on_a_peers_report, self._exiting)
        multiprocessing.util.register_after_fork(self, CommandSupervisor._finish_without_exit_handlers)
        if multiprocessing.parent_process():
            self._finish_without_exit_handlers()
        if options.precision:
            from jaxact._src.process.precision import PrecisionSampler

            sampling.sampler = sampler = PrecisionSampler()
            self._contexts.callback(lambda: say("\n".join(sampler.summary())))
        if options.accurate:
            from jaxact._src.numerics.accurate import accurate_everywhere

            self._contexts.enter_context(accurate_everywhere())

    def must_wait(self, ledger: Ledger) -> bool:
        """A pool ends its workers without warning."""
        return multiprocessing.current_process().daemon

    def is_first_to_warn(self, site: Site) -> bool:
        return self._family.is_first_to(repr(site))

    def stop(self, error: JaxValueError, finding: Finding | None) -> NoReturn:
        """Unwinds the program with SystemExit, so that its `finally` blocks run and its files are closed."""
        self._report(error, finding)
        raise SystemExit(1)

    def at_exit(self, uncollected: Sequence[JaxValueError]) -> Sequence[JaxValueError]:
        for error in uncollected:
            self._report(error, None, is_recorded=True)
        self._exiting.set()
        self._contexts.close()
        self._family.stop_parents()
        return ()

    def _report(self, error: JaxValueError, finding: Finding | None, *, is_recorded: bool = False) -> None:
        if not self._first.acquire(blocking=False):
            return
        fail_at_exit()
        try:
            if self._claim(full_report(error)):
                self._write_json(error)
                if not is_recorded:
                    self.record(error, finding, is_warning=False)
            elif finding and finding.suspect.replay.record.spans_processes:
                self._dump(error, finding)  # Each process has part of the arguments.
        finally:
            self._family.stop_after_a_fault()
            if peers.tell(full_report(error)):
                self._leave_with_peers()

    def _claim(self, report: str) -> bool:
        """Prints a report, unless another process of the family has had a fault first."""
        if is_first := self._family.is_first_to(FAULT):
            say(report)
        return is_first

    def _write_json(self, error: JaxValueError) -> None:
        if path := self.base.json:
            try:
                Path(path).write_text(json.dumps(facts_of(error), indent=2) + "\n")
            except OSError as failure:
                say(f"jaxact: could not write to {path}: {failure.strerror}")

    def _on_a_peers_report(self, report: str) -> None:
        if self._first.acquire(blocking=False):
            self._claim(report)
            self._leave_with_peers()

    def _leave_with_peers(self) -> NoReturn:
        self._family.end()
        peers.leave_together()

    def _note_match(self, rule: AllowRule) -> None:
        self._family.is_first_to(rule.text)

    def _unmatched(self) -> list[AllowRule]:
        """The first process of the family speaks of the rules that all of them have."""
        return [rule for rule in super()._unmatched() if rule.text not in self.base.allow]

    def _finish_without_exit_handlers(self) -> None:
        """A forked child of `multiprocessing` runs none of those that it inherited."""
        multiprocessing.util.Finalize(None, shutdown.report_uncollected, exitpriority=0)
