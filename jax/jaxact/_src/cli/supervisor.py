"""Checks everything that a program does, and stops it, and its peers, at the first fault."""

import atexit
import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import jax

from jaxact._src.compat import jax_internals
from jaxact._src.errors.analysis import settings
from jaxact._src.errors.hooks import interception
from jaxact._src.errors.report import render
from jaxact._src.errors.report.exceptions import JaxValueError, full_report
from jaxact._src.errors.runtime import policy, shutdown

_KEY = "jaxact/report"
_POLL_SECONDS = 0.2
_PATIENCE_MILLISECONDS = 20_000  # For the other processes to print their reports.


class Supervisor:
    def __init__(
        self, checks: dict[str, bool], accurate: bool, json_path: str | None, stop_main_thread: Callable[[], None]
    ) -> None:
        self._stop_main_thread = stop_main_thread
        self._json_path = json_path
        self._first = threading.Lock()  # Taken, for good, by whoever reports.
        self._exiting = threading.Event()
        self._contexts = contextlib.ExitStack()
        settings.default = settings.Settings(**checks)
        policy.on_fault = self._stop
        atexit.register(self._exit)
        interception.install()
        jax_internals.after_distributed_starts(threading.Thread(target=self._watch_peers, daemon=True).start)
        self._write_json(None)
        if accurate:
            from jaxact._src.numerics.accurate import accurate_everywhere

            self._contexts.enter_context(accurate_everywhere())

    def _stop(self, error: JaxValueError) -> NoReturn:
        """Unwinds the program with SystemExit, so that its `finally` blocks run and its files are closed."""
        if self._first.acquire(blocking=False):
            self._print(full_report(error))
            shutdown.fail_at_exit()
            self._write_json(error)
            if client := jax_internals.distributed_client():
                client.key_value_set(_KEY, full_report(error), allow_overwrite=True)
                self._leave_together()
            self._stop_main_thread()
        raise SystemExit(1)

    def _print(self, report: str) -> None:
        sys.stdout.flush()
        print(report, file=sys.stderr, flush=True)

    def _write_json(self, error: JaxValueError | None) -> None:
        if self._json_path:
            found = error and {
                "error": type(error).__name__,
                **render.as_json(error.origin),
                "report": full_report(error),
            }
            Path(self._json_path).write_text(json.dumps(found or {"error": None}, indent=2) + "\n")

    def _watch_peers(self) -> None:
        """A fault in one process's own data would leave the others waiting in their next collective."""
        while not self._exiting.wait(_POLL_SECONDS) and (client := jax_internals.distributed_client()):
            with contextlib.suppress(jax.errors.JaxRuntimeError):  # No report yet.
                report = client.key_value_try_get(_KEY)
                if self._first.acquire(blocking=False):
                    self._print(report)
                    self._leave_together()

    def _leave_together(self) -> NoReturn:
        """JAX's own shutdown would wait for processes that are stuck, so this ends the process at once."""
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax_internals.distributed_client().wait_at_barrier(_KEY, _PATIENCE_MILLISECONDS)
        if jax_internals.is_coordinator():
            time.sleep(1)  # The others would abort if it went first.
        os._exit(1)

    def _exit(self) -> None:
        self._exiting.set()
        if count := len(policy.warned):
            self._print(f"jaxact: {count} warning{'s' * (count > 1)}; --strict makes errors of them")
        self._contexts.close()
