"""Runs the quick checks that a part of jaxact is given on an untested version of JAX."""

import sys
from collections.abc import Callable, Mapping


def run(checks: Mapping[str, Callable[[], object]]) -> None:
    """Each is named by what is wrong unless it gives a true value. The first such is printed, and the status is 1."""
    for failure, check in checks.items():
        try:
            reason = None if check() else failure
        except Exception as error:
            reason = f"{failure}: {type(error).__name__}: {str(error).partition(chr(10))[0]}"
        if reason:
            print(reason)
            sys.exit(1)
