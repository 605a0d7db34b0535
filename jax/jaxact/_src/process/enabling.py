"""Turns the checks on and off for the whole process, from inside it."""

import os
from collections.abc import Iterable
from typing import Any, NoReturn

from jaxact._src.errors.diagnose.findings import Finding
from jaxact._src.errors.report.exceptions import JaxValueError
from jaxact._src.errors.report.origin import CATEGORIES, Behavior
from jaxact._src.errors.runtime import pending, policy
from jaxact._src.errors.runtime.state import Ledger
from jaxact._src.process.options import Options
from jaxact._src.process.supervisor import OnFault, Supervisor, say


class _RaisingSupervisor(Supervisor):
    stops = True

    def must_wait(self, ledger: Ledger) -> bool:
        """Or one task's fault could be raised in another."""
        return ledger.task is not None

    def stop(self, error: JaxValueError, finding: Finding | None) -> NoReturn:
        self.record(error, finding, is_warning=False)
        raise error


def enable(
    *,
    all: Behavior | None = None,
    nan: Behavior | None = None,
    divide: Behavior | None = None,
    oob: Behavior | None = None,
    overflow: Behavior | None = None,
    strict: bool | None = None,
    allow: Iterable[str] | None = None,
    log: str | os.PathLike[str] | None = None,
    dump: str | os.PathLike[str] | None = None,
    on_fault: OnFault | None = None,
) -> None:
    """Checks all that this process does from now on, in every thread. Functions are compiled again.

    An error is raised when its call has finished and you next use JAX. What is left out comes from `[tool.jaxact]`.

    >>> import jax.numpy as jnp, jaxact
    >>> jaxact.enable()
    >>> print(jnp.log(jnp.array(-1.0)))
    Traceback (most recent call last):
    jaxact.NaNError: log(-1) made a NaN...
    >>> jaxact.disable()

    Args:
      all: "raise", "warn" or "ignore", for each category that is not given.
      nan: the same, for NaNs.
      divide: for divisions by zero.
      oob: for indices out of range.
      overflow: for overflows.
      strict: whether discarded NaNs and zero divisors, and those that the program deals with, are faults too.
      allow: rules for the sites to excuse, such as "nan:train.py:41".
      log: a file to which each new finding is added, as a line of JSON.
      dump: a folder in which the first failing call of each site is saved.
      on_fault: called with each error, and with the first fault of each site that is set to "warn".

    Raises:
      ValueError: if a setting or a rule is wrong, or a path cannot be written.
    """
    if not (on_fault is None or callable(on_fault)):
        raise TypeError(f"on_fault must be a function, not {on_fault!r}.")
    behaviors = dict(zip(CATEGORIES, (nan, divide, oob, overflow)))
    given: dict[str, Any] = {name: all if value is None else value for name, value in behaviors.items()}
    given |= {"strict": strict, "allow": allow, "log": log, "dump": dump}
    # Under the command, pytest or the notebook extension, errors go on being reported in their way.
    supervisor = policy.observer
    if not isinstance(supervisor, Supervisor) or isinstance(supervisor, _RaisingSupervisor):
        supervisor = _RaisingSupervisor(Options.of_the_project())
    options = supervisor.base.updated(given)
    options.check_paths()
    disable()
    supervisor.turn_on(options, on_fault)


def disable() -> None:
    """Ends `enable`: waits for this thread's calls, sums up the warnings, and raises any error that is left.

    >>> import jaxact
    >>> jaxact.disable()

    Raises:
      JaxValueError: if a call faulted and that has not been raised yet.
    """
    supervisor = policy.observer
    if not isinstance(supervisor, Supervisor):
        return
    try:
        for error in pending.collect_everywhere(running_too=False):
            raise error
    finally:
        for line in supervisor.summary():
            say(line)
        supervisor.turn_off()
        if isinstance(supervisor, _RaisingSupervisor):
            policy.observer = policy.Observer()
