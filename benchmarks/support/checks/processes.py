"""Runs a Python program in a process of its own, and measures it.

A process inherits its parent's peak memory. So this file, run as a script, stands between the two: it is small, as it
imports no JAX.
"""

import dataclasses
import json
import os
import subprocess
import sys
import time


@dataclasses.dataclass(frozen=True)
class Line:
    seconds: float  # Since the process began.
    text: str


@dataclasses.dataclass(frozen=True)
class Run:
    status: int
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    lines: list[Line]  # Of stdout and stderr together.


def run_python(*arguments: str) -> Run:
    measured = json.loads(subprocess.check_output([sys.executable, "-I", __file__, *arguments]))
    return Run(**measured | {"lines": [Line(**line) for line in measured["lines"]]})


def _measure(arguments: list[str]) -> Run:
    start = time.perf_counter()
    command = [sys.executable, "-u", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as child:
        lines = [Line(time.perf_counter() - start, text.rstrip()) for text in child.stdout or ()]
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    seconds = time.perf_counter() - start
    return Run(child.returncode, seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, lines)


if __name__ == "__main__":
    print(json.dumps(dataclasses.asdict(_measure(sys.argv[1:]))))
