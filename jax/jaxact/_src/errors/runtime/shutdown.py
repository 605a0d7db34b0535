"""Errors that nobody collected are reported when the process ends, and make it fail."""

import ctypes
import functools
import sys

from jaxact._src.errors.report.exceptions import full_report
from jaxact._src.errors.runtime import pending, policy


def report_uncollected() -> None:
    try:
        for error in pending.collect_everywhere(running_too=True):
            if policy.on_fault:
                policy.on_fault(error)
            print(full_report(error), file=sys.stderr)
            fail_at_exit()
    except SystemExit:  # From the command, which has reported the fault.
        fail_at_exit()


@functools.cache
def fail_at_exit() -> None:
    """Makes the exit status 1, after Python has finished. An exit handler has no other way to set it."""
    libc = ctypes.CDLL(None)
    libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)
