"""At the end of the process, errors that nobody collected are reported and make it fail, and warnings are summed up."""

import sys

from jaxact._src.errors.report.exceptions import JaxValueError, full_report
from jaxact._src.errors.report.exit_status import fail_at_exit
from jaxact._src.errors.runtime import pending, policy


def report_uncollected() -> None:
    errors = []
    try:
        errors = pending.collect_everywhere(running_too=True)
    except SystemExit:  # From the command, which has reported the fault.
        fail_at_exit()
    except JaxValueError as raised:  # Under `enable`.
        errors = [raised]
    for error in policy.observer.at_exit(errors):
        print(full_report(error), file=sys.stderr)
        fail_at_exit()
    for line in policy.observer.summary():
        print(line, file=sys.stderr)
