"""The sections that measure each program at two sizes, ten times apart, to show a cost that jumps with size."""

import functools
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax

import jaxact
from benchmarks.support.checks import cliffs as cliff_functions
from benchmarks.support.checks import faulty_steps
from benchmarks.support.checks import runs as whole_programs
from benchmarks.support.checks.processes import Line, Run, run_python
from benchmarks.support.checks.selection import Selection
from benchmarks.support.timing import print_table, time_side_by_side

_HEADLINE = re.compile(r"(NaN|Divide|Bounds)Error: ")
_WARM_UP_CALLS = 4


def _run_plain_and_checked(module: ModuleType, name: str, scale: int) -> tuple[Run, Run]:
    program = ("-m", module.__name__, name, str(scale))
    plain = run_python(*program)
    if plain.status:
        raise RuntimeError(f"{name} fails with no checks:\n" + "\n".join(line.text for line in plain.lines))
    return plain, run_python("-m", "jaxact", *program)


def _headline(run: Run) -> Line | None:
    return next((line for line in run.lines if _HEADLINE.match(line.text)), None)


def _verdict(run: Run, *, faulty: bool) -> str:
    """A figure means nothing if the checks got the program wrong, so each row says what they found."""
    if headline := _headline(run):
        return headline.text if faulty else f"FALSE ALARM: {headline.text}"
    if run.status:
        return f"FAILED with status {run.status}: {run.lines[-1].text if run.lines else ''}"
    return "MISSED" if faulty else "sound"


def _memory(plain: Run, checked: Run) -> list[str]:
    return [f"{plain.peak_megabytes:.0f} MB", f"{checked.peak_megabytes / plain.peak_megabytes:.2f}"]


def runs(selection: Selection) -> None:
    """Whole processes, from start to exit, under `python -m jaxact` and under Python alone."""
    rows = []
    for label, name, scale in selection.at_each_scale(whole_programs.RUNS):
        plain, checked = _run_plain_and_checked(whole_programs, name, scale)
        elapsed = [f"{plain.seconds:.1f} s", f"{checked.seconds / plain.seconds:.2f}"]
        cpu = [f"{plain.cpu_seconds:.1f} s", f"{checked.cpu_seconds / plain.cpu_seconds:.2f}"]
        verdict = _verdict(checked, faulty=name in whole_programs.FAULTY)
        rows.append([label, *elapsed, *cpu, *_memory(plain, checked), verdict])
    print_table(["runs", "plain time", "ratio", "plain CPU time", "ratio", "plain peak", "ratio", "verdict"], rows)


def _call_and_wait(function: Callable[..., Any], args: Any) -> None:
    jax.block_until_ready(function(*args))


def cliffs(selection: Selection) -> None:
    """`checked(function)` beside `function`. Peak memory is that of a process that makes a few such calls."""
    rows = []
    for label, name, scale in selection.at_each_scale(cliff_functions.CLIFFS):
        function, args = cliff_functions.CLIFFS[name](scale)
        contenders = {"plain": function, "checked": jaxact.checked(function)}
        calls = {key: functools.partial(_call_and_wait, f, args) for key, f in contenders.items()}
        try:
            for call in [*calls.values()] * _WARM_UP_CALLS:
                call()
        except jaxact.JaxValueError as error:
            rows.append([label, "", "", "", "", f"FALSE ALARM: {str(error).splitlines()[0]}"])
            continue
        times = time_side_by_side(calls)
        elapsed = [f"{times['plain'] * 1e3:.3g} ms", f"{times['checked'] / times['plain']:.2f}"]
        plain, checked = (run_python("-m", cliff_functions.__name__, name, str(scale), key) for key in contenders)
        rows.append([label, *elapsed, *_memory(plain, checked), _verdict(checked, faulty=False)])
    print_table(["cliffs", "plain time", "ratio", "plain peak", "ratio", "verdict"], rows)


def _printed_at(run: Run) -> dict[str, float]:
    return {line.text: line.seconds for line in run.lines}


def _waits(checked: Run) -> tuple[float, float] | None:
    """Seconds from the faulty call to the first thing that is printed, and to the report."""
    start, headline = _printed_at(checked).get(faulty_steps.FAULTY_CALL), _headline(checked)
    if start is None or headline is None:
        return None
    return next(line.seconds for line in checked.lines if line.seconds > start) - start, headline.seconds - start


def explaining_at_scale(selection: Selection) -> None:
    """The wait for a report under `python -m jaxact`. The budget is three plain first calls and two seconds."""
    rows = []
    for label, name, scale in selection.at_each_scale(faulty_steps.FAULTY_STEPS):
        plain, checked = _run_plain_and_checked(faulty_steps, name, scale)
        first_call = _printed_at(plain)[faulty_steps.FAULTY_CALL] - _printed_at(plain)[faulty_steps.FIRST_CALL]
        if waits := _waits(checked):
            notice, report = waits
            cells = [f"{notice:.1f} s", f"{report:.1f} s", f"{report / (3 * first_call + 2):.2f}"]
            verdict = _verdict(checked, faulty=True)
        else:
            cells, verdict = ["", "", ""], _verdict(checked, faulty=_headline(checked) is None)
        rows.append([label, f"{first_call:.1f} s", *cells, *_memory(plain, checked), verdict])
    times = ["plain first call", "first word", "report", "of budget"]
    print_table(["explaining", *times, "plain peak", "ratio", "verdict"], rows)
