"""Arranges for the checks to start when the program imports JAX, which it may first want to configure."""

import atexit
import importlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

from jaxact._src import imports
from jaxact._src.errors.report.allow_rules import never_matched
from jaxact._src.errors.report.exit_status import fail_at_exit
from jaxact._src.process.family import FAULT, USED_JAX, Family
from jaxact._src.process.options import Options

_has_started = False


def start(options: Options) -> None:
    """For the command. It heads a family of its own, unless it was itself started by a checked process."""
    options.check_paths()
    if options.json:
        Path(options.json).write_text(json.dumps({"error": None}, indent=2) + "\n")
    inherited = Family.inherited()
    _start(inherited[0] if inherited else Family.found(), options)


def start_from_the_environment() -> None:
    """For `JAXACT=1`, as Python starts."""
    if _has_started:
        return
    try:
        _start(*Family.inherited() or (Family.found(), Options.of_the_project(*filter(os.path.isfile, sys.argv[:1]))))
    except ValueError as error:
        _after_importing_jax(lambda error=error: _refuse(error))  # type: ignore[misc]


def cancel() -> None:
    imports.stop_waiting_for("jax")
    atexit.unregister(_at_exit)


def _start(family: Family, options: Options) -> None:
    def supervise() -> None:
        # This comes first, since it is what refuses a version of JAX.
        importlib.import_module("jaxact._src.compat.jax_internals")
        from jaxact._src.process.command import CommandSupervisor

        try:
            CommandSupervisor(options, family)
        except ValueError as error:
            _refuse(error)

    cancel()
    family.listen()
    family.pass_on(options)
    atexit.register(_at_exit, family, options)  # Registered early, it runs once children have been waited for.
    _after_importing_jax(supervise)


def _refuse(error: ValueError) -> None:
    print(f"jaxact: {error}", file=sys.stderr)
    raise SystemExit(2)


def _at_exit(family: Family, options: Options) -> None:
    family.stop_parents()
    if family.is_root and family.has_seen(FAULT):
        fail_at_exit()
    elif family.is_root and family.has_seen(USED_JAX):
        for rule in options.rules:
            if not family.has_seen(rule.text):
                print(never_matched(rule), file=sys.stderr)
    family.end()


def _after_importing_jax(callback: Callable[[], None]) -> None:
    global _has_started
    _has_started = True
    imports.after_importing("jax", callback)
