"""Times jaxact's symbolic dimensions against JAX's, and prints the ratios.

With --claims, it times `prove` against z3 instead. With --exports, it exports hard functions with both engines.
"""

import argparse
import json
import pathlib
import random
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import google_benchmark
import jax

from benchmarks.support import hard_exports, shape_cases, shape_claims
from benchmarks.support.timing import print_table
from jaxact import shapes

TABLES = {"fixed": shape_cases.CASES, "fresh": shape_cases.CASES, "one-off": shape_cases.ONE_OFFS}
EXPORT_SECONDS = 5


def register(case: Callable[..., shape_cases.Work], engine: str, variant: str) -> None:
    @google_benchmark.register(name=f"{case.__name__}/{variant}/{engine}")
    @google_benchmark.option.unit(google_benchmark.kMicrosecond)
    def _(state: google_benchmark.State) -> None:
        rng = random.Random(0) if variant != "fixed" else None
        work = case(shape_cases.ENGINES[engine], rng)
        while state:
            work()
            if rng:
                state.pause_timing()
                work = case(shape_cases.ENGINES[engine], rng)
                state.resume_timing()


def compare_engines(flags: list[str]) -> None:
    for variant, cases in TABLES.items():
        for case in cases:
            for engine in shape_cases.ENGINES:
                register(case, engine, variant)
    defaults = ["repetitions=7", "min_time=0.04s", "enable_random_interleaving=true", "display_aggregates_only=true"]
    with tempfile.TemporaryDirectory() as folder:
        results = pathlib.Path(folder, "results.json")
        try:
            google_benchmark.main(
                [sys.argv[0], *(f"--benchmark_{flag}" for flag in [*defaults, f"out={results}"]), *flags]
            )
        except SystemExit as stop:
            if stop.code:
                raise
        best: dict[str, float] = {}
        for run in json.loads(results.read_text())["benchmarks"]:
            if run["run_type"] == "iteration":
                best[run["name"]] = min(run["cpu_time"], best.get(run["name"], run["cpu_time"]))
    for variant, cases in TABLES.items():
        times = {
            case.__name__: (best[f"{prefix}/jax"], best[f"{prefix}/jaxact"])
            for case in cases
            if {f"{(prefix := f'{case.__name__}/{variant}')}/jax", f"{prefix}/jaxact"} <= best.keys()
        }
        if times:
            rows = [
                (name, f"{stock:,.0f}", f"{ours:,.1f}", f"{stock / ours:.1f}x") for name, (stock, ours) in times.items()
            ]
            mean = statistics.geometric_mean(stock / ours for stock, ours in times.values())
            print()
            print_table(
                [variant, "JAX, µs", "jaxact, µs", "ratio"], [*rows, ("geometric mean", "", "", f"{mean:.1f}x")]
            )


def compare_provers(count: int, seed: int) -> None:
    """z3 is timed on `check` alone, with its formula already built. `prove` is timed from the text."""
    rows = []
    for kind in shape_claims.KINDS:
        rng = random.Random(seed)
        ours, theirs, decided, z3_decided, wrong = [], [], 0, 0, 0
        while len(ours) < count:
            claim = shape_claims.claim(rng, kind)
            start = time.process_time()
            try:
                verdict = shapes.prove(*claim)
            except ValueError:  # The constraints contradict each other, or the claim divides by 0.
                continue
            ours.append(time.process_time() - start)
            solver = shape_claims.solver_for(claim)
            start = time.process_time()
            answer = str(solver.check())
            theirs.append(time.process_time() - start)
            decided += not isinstance(verdict, shapes.Unknown)
            z3_decided += answer != "unknown"
            wrong += isinstance(verdict, {"sat": shapes.Proved, "unsat": shapes.Refuted}.get(answer, ()))
        times = [f"{statistics.mean(t) * 1e3:.2f} / {statistics.median(t) * 1e3:.2f}" for t in (ours, theirs)]
        rows.append((kind, count, wrong, decided, z3_decided, *times, f"{sum(theirs) / sum(ours):.1f}x"))
    print_table(["kind", "claims", "wrong", "decided", "by z3", "ms, mean / median", "z3", "ratio of means"], rows)


class OutOfTime(BaseException):
    pass


def time_export(case: hard_exports.Case, engine: Any) -> str:
    def give_up(*_: object) -> None:
        raise OutOfTime

    signal.signal(signal.SIGVTALRM, give_up)
    # It repeats, because JAX has bare `except` clauses.
    signal.setitimer(signal.ITIMER_VIRTUAL, EXPORT_SECONDS, 0.1)
    start = time.process_time()
    try:
        engine.export(jax.jit(case.function))(*case.specs(engine))
        return f"{time.process_time() - start:.2f} s"
    except OutOfTime:
        return f"over {EXPORT_SECONDS} s"
    except Exception as error:
        return type(error).__name__
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def compare_exports() -> None:
    deep = hard_exports.Case(lambda x: hard_exports.repeated(hard_exports.convolve, 20, x), ["b, 1, h, w"], [], [])
    cases = hard_exports.CASES | {"twenty_convolutions": deep}
    rows = [(name, time_export(case, jax.export), time_export(case, shapes)) for name, case in cases.items()]
    print_table(["function", "JAX", "jaxact"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to google-benchmark.")
    parser.add_argument("--claims", type=int, metavar="COUNT", help="how many claims of each kind")
    parser.add_argument("--seed", type=int, default=0, help="for the claims")
    parser.add_argument("--exports", action="store_true")
    arguments, flags = parser.parse_known_args()
    if arguments.claims:
        compare_provers(arguments.claims, arguments.seed)
    elif arguments.exports:
        compare_exports()
    else:
        compare_engines(flags)


if __name__ == "__main__":
    main()
