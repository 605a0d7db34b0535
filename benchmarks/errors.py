"""The cost of the run-time checks, beside plain `jit`, checkify and `jax_debug_nans`.

bazel run //benchmarks:errors [-- SECTION [FILTER ...] ...]

A filter is part of a case's name, or a size: `runs adam small cliffs eager_` runs the small Adam programs and the eager
cliffs. The name of a section always starts that section.
"""

import contextlib
import functools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify

import jaxact
from benchmarks.support import models
from benchmarks.support.checks import at_scale, internals, known_faults
from benchmarks.support.checks.selection import Selection
from benchmarks.support.timing import print_table, time_side_by_side


def _jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """A jit that shares no cache entry with another contender's."""
    return jax.jit(lambda *args: function(*args), **options)


def _checkified(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Without its index checks, which fail on the gradient of `take_along_axis`."""
    jitted = _jit(checkify.checkify(function, checkify.float_checks), **options)

    def call(*args: Any) -> Any:
        error, outputs = jitted(*args)
        error.throw()
        return outputs

    return call


# How each contender wraps a function, and the context that it runs in.
CONTENDERS: dict[str, tuple[Callable[..., Any], Callable[[], Any]]] = {
    "plain": (_jit, contextlib.nullcontext),
    "command": (_jit, internals.as_the_command),
    "scope": (_jit, functools.partial(jaxact.error_checking_behavior, all="raise")),
    "checked": (lambda function, **options: jaxact.checked(_jit(function, **options)), contextlib.nullcontext),
    "checkify": (_checkified, contextlib.nullcontext),
    "debug_nans": (_jit, functools.partial(jax.debug_nans, True)),
}


def _time_calls(
    step: Callable[[Callable[..., Any]], Callable[[], Any]], function: Any, calls: int, **options: Any
) -> dict[str, float]:
    """Seconds a call. `step(wrapped)` gives the thing to repeat."""

    def batch(wrap: Callable[..., Any], context: Callable[[], Any]) -> Callable[[], None]:
        once = step(wrap(function, **options))

        def run() -> None:
            with context():
                for _ in range(calls):
                    once()

        return run

    times = time_side_by_side({name: batch(*contender) for name, contender in CONTENDERS.items()}, rounds=21)
    return {name: seconds / calls for name, seconds in times.items()}


def _print_ratios(title: str, results: dict[str, dict[str, float]]) -> None:
    others = [name for name in next(iter(results.values()), {}) if name != "plain"]
    ratios = {model: [times[name] / times["plain"] for name in others] for model, times in results.items()}
    rows = [
        [model, f"{results[model]['plain'] * 1e3:.3g} ms", *(f"{r:.2f}" for r in row)] for model, row in ratios.items()
    ]
    if len(rows) > 1:
        rows.append(["geometric mean", "", *(f"{statistics.geometric_mean(c):.2f}" for c in zip(*ratios.values()))])
    print_table([title, "plain", *others], rows)


def _models(selection: Selection) -> Iterator[tuple[str, models.Model]]:
    return ((name, model) for name, model in models.all_models() if name in selection)


def run_time(selection: Selection) -> None:
    results = {}
    for name, (function, args) in _models(selection):
        results[name] = _time_calls(lambda f, args=args: lambda: jax.block_until_ready(f(*args)), function, 2)
    _print_ratios("run time", results)


def _first_call(contender: str, function: Callable[..., Any], args: Any) -> float:
    wrap, context = CONTENDERS[contender]
    internals.clear_caches()
    start = time.perf_counter()
    with contextlib.suppress(jaxact.JaxValueError), context():
        jax.block_until_ready(wrap(function)(*args))
    return time.perf_counter() - start


def first_call(selection: Selection) -> None:
    results = {}
    for name, model in _models(selection):
        rounds = [{contender: _first_call(contender, *model) for contender in CONTENDERS} for _ in range(2)]
        results[name] = {contender: min(times[contender] for times in rounds) for contender in CONTENDERS}
    _print_ratios("first call", results)


def dispatch(selection: Selection) -> None:
    rows = []
    for label, size in (("20 leaves of 4", 4), ("20 leaves of 1,000", 1000)):
        if label not in selection:
            continue
        tree = {f"leaf{i}": jnp.ones(size) for i in range(20)}
        function = functools.partial(jax.tree.map, lambda x: x * 0.5 + 1)
        times = _time_calls(lambda f, tree=tree: lambda: jax.block_until_ready(f(tree)), function, 200)
        rows.append(
            [
                label,
                f"{times['plain'] * 1e6:.1f} µs",
                *(f"{(t - times['plain']) * 1e6:+.1f} µs" for t in [*times.values()][1:]),
            ]
        )
    print_table(["added to a call", *CONTENDERS], rows)


def eager(selection: Selection) -> None:
    """Under the command every call is checked, so each contender has a context of its own in JAX's caches."""
    contender = jax.make_user_context()
    operations: dict[str, Callable[[Any], Any]] = {
        "x + x": lambda x: x + x,
        "x / x": lambda x: x / x,
        "sum": jnp.sum,
        "x[3]": lambda x: x[3],
    }
    results = {}
    for size in (16, 100_000):
        for label, operation in operations.items():
            if (case := f"{label}, {size:,}") not in selection:
                continue

            def batch(number: int, context: Callable[[], Any], operation: Any = operation, size: int = size) -> Any:
                x = jax.device_put(np.ones(size, np.float32))

                def run() -> None:
                    with contender(number), context():
                        for _ in range(200):
                            operation(x).block_until_ready()

                return run

            names = ("plain", "command", "scope", "debug_nans")
            times = time_side_by_side({name: batch(i, CONTENDERS[name][1]) for i, name in enumerate(names)})
            results[case] = {name: seconds / 200 for name, seconds in times.items()}
    _print_ratios("eager", results)


def donation(selection: Selection) -> None:
    def advancing(start: Any, *rest: Any, pick: Callable[[Any], Any] = lambda out: out) -> Any:
        def step(function: Callable[..., Any]) -> Callable[[], None]:
            state = [jax.tree.map(jnp.copy, start)]

            def once() -> None:
                state[0] = jax.block_until_ready(pick(function(state[0], *rest)))

            return once

        return step

    def append(cache: jax.Array, row: jax.Array, position: jax.Array) -> jax.Array:
        return jax.lax.dynamic_update_slice(cache, row, (0, position, 0))

    results = {}
    if (label := "32 MB cache update") in selection:
        update = advancing(jnp.zeros((8, 2048, 512)), jnp.ones((8, 1, 512)), 7)
        results[label] = _time_calls(update, append, 5, donate_argnums=0)
    for label, size in (("classifier, small", 1), ("classifier, large", 4)):
        if label not in selection:
            continue
        function, (state, *batch) = models.classifier(size)
        step = advancing(state, *batch, pick=lambda out: out[0])
        results[label] = _time_calls(step, function, 2, donate_argnums=0)
    _print_ratios("donated", results)


def scaling(selection: Selection) -> None:
    rows = []
    for layers in (5, 48):
        if f"{layers} layers" not in selection:
            continue
        function, args = models.transformer(1, layers)
        traced = jax.jit(function).trace(*args)
        start = time.perf_counter()
        internals.with_checks(traced)
        seconds = time.perf_counter() - start
        rows.append([layers, f"{seconds * 1e3:.0f} ms", f"{seconds / layers * 1e3:.1f} ms"])
    print_table(["layers", "rewriting", "a layer"], rows)


def explaining(selection: Selection) -> None:
    """A NaN is planted in the first argument. The time is what the first call takes beyond a healthy one's."""
    rows = []
    for name, (function, (first, *rest)) in _models(selection):
        if name.endswith("large"):

            def faulty(first: Any, *rest: Any, function: Any = function) -> Any:
                leaves, tree = jax.tree.flatten(first)
                return function(tree.unflatten([jnp.sqrt(leaves[0]), *leaves[1:]]), *rest)

            plain, checked = (_first_call(contender, function, (first, *rest)) for contender in ("plain", "checked"))
            extra = _first_call("checked", faulty, (first, *rest)) - checked
            rows.append([name, f"{plain:.2f} s", f"{extra:.2f} s", f"{extra / plain:.1f}"])
    print_table(["explaining", "plain first call", "explanation", "ratio"], rows)


def _peak_megabytes(contender: str, case: str) -> float:
    return float(subprocess.check_output([sys.executable, __file__, "--measure", contender, case]))


def _measure(contender: str, case: str) -> None:
    wrap, context = CONTENDERS[contender]
    kind, _, count = case.partition(" ")
    with contextlib.suppress(jaxact.JaxValueError), context():
        if kind == "steps":
            step, state = wrap(lambda x: jnp.tanh(x @ x)), jnp.eye(16)
            for _ in range(int(count)):
                state = step(state)
        elif kind == "iterations":
            loop = functools.partial(jax.lax.fori_loop, 0, int(count), lambda i, x: x + jnp.sqrt(int(count) - 2.0 - i))
            wrap(loop)(jnp.zeros(256))
        else:
            function, args = getattr(models, kind)(int(count))
            step = wrap(function)
            for _ in range(5):
                jax.block_until_ready(step(*args))
    # `getrusage` would report the parent's peak, which a process inherits.
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    print(int(status["VmHWM"].split()[0]) / 1024)


def memory(selection: Selection) -> None:
    cases = {
        "classifier, 8 times as wide": "classifier 8",
        "transformer, 3 times as wide": "transformer 3",
        "1,000 steps": "steps 1000",
        "100,000 steps": "steps 100000",
        "a fault after 1,000 iterations": "iterations 1000",
        "a fault after 1,000,000 iterations": "iterations 1000000",
    }
    cases = {label: case for label, case in cases.items() if label in selection}
    peaks = {label: [_peak_megabytes(name, case) for name in ("plain", "command")] for label, case in cases.items()}
    rows = [
        [label, f"{plain:.0f} MB", f"{ours:.0f} MB", f"{ours / plain:.2f}"] for label, (plain, ours) in peaks.items()
    ]
    print_table(["peak memory", "plain", "command", "ratio"], rows)


SECTIONS = {
    section.__name__: section
    for section in (
        *(run_time, first_call, dispatch, eager, donation, scaling, explaining, memory),
        *(at_scale.runs, at_scale.cliffs, at_scale.explaining_at_scale, known_faults.known_faults),
    )
}


def main(words: list[str]) -> None:
    filters: dict[str, list[str]] = {}
    for word in words or SECTIONS:
        if word in SECTIONS:
            filters[word] = latest = []
        elif filters:
            latest.append(word)
        else:
            sys.exit(f"{word!r} is not a section. The sections are {', '.join(SECTIONS)}.")
    for name, chosen in filters.items():
        SECTIONS[name](Selection(tuple(chosen)))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        _measure(*sys.argv[2:])
    else:
        main(sys.argv[1:])
