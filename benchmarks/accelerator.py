"""Times a large model's donated training step on the default device, plain and checked, and explains two faults.

    bazel run //benchmarks:accelerator [-- --layers 20 --width 2048 --batch 12]

On an accelerator the model has about a billion parameters. On a CPU it is tiny, and only shows that this script works.
"""

import argparse
import contextlib
import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax

import jaxact
from benchmarks.support.checks import internals
from benchmarks.support.checks.large_model import LargeModel

_TINY = LargeModel(layers=2, width=128, vocabulary=512, length=32, batch=2)
_ROUNDS, _STEPS = 3, 4
_MODES: dict[str, Callable[[], Any]] = {"plain": contextlib.nullcontext, "checked": internals.as_the_command}


def peak_gibibytes() -> float:
    """The most that this process has held on the device so far. A CPU does not say."""
    return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", float("nan")) / 2**30


def measure(model: LargeModel) -> None:
    state, (tokens, epsilons) = model.first_state(), model.first_batch()
    steps = {mode: jax.jit(lambda *args: model.step(*args), donate_argnums=0) for mode in _MODES}

    def seconds(mode: str, count: int) -> float:
        nonlocal state
        start = time.perf_counter()
        with _MODES[mode]():
            for _ in range(count):
                state, _ = steps[mode](state, tokens, epsilons)
            jax.block_until_ready(state)
        return (time.perf_counter() - start) / count

    def host_seconds(mode: str) -> float:
        """Until a call returns, after which Python is free to prepare the next batch."""
        nonlocal state
        with _MODES[mode]():
            start = time.perf_counter()
            state, _ = steps[mode](state, tokens, epsilons)
            taken = time.perf_counter() - start
            jax.block_until_ready(state)
        return taken

    # The peak only grows, so the plain step goes first.
    first, peaks = {}, {}
    for mode in _MODES:
        first[mode] = seconds(mode, 1)
        seconds(mode, _STEPS)
        peaks[mode] = peak_gibibytes()
    rounds = [{mode: seconds(mode, _STEPS) for mode in _MODES} for _ in range(_ROUNDS)]
    later = {mode: statistics.median(times[mode] for times in rounds) for mode in _MODES}
    on_host = {mode: min(host_seconds(mode) for _ in range(_ROUNDS)) for mode in _MODES}
    rows = {"step, s": later, "host held, s": on_host, "first call, s": first, "peak memory, GiB": peaks}
    for name, figures in rows.items():
        plain, checked = figures.values()
        print(f"  {name:18}{plain:9.4f} plain{checked:9.4f} checked{checked / plain:7.2f}x")

    faults = {
        "a bad token": (tokens.at[1, 5].set(model.vocabulary + 3), epsilons),
        "a NaN": (tokens, epsilons.at[model.layers // 2].set(-1e9)),
    }
    for name, batch in faults.items():
        del state
        state, start = model.first_state(), time.perf_counter()
        try:
            with internals.as_the_command():
                jax.block_until_ready(steps["checked"](state, *batch))
        except jaxact.JaxValueError as error:
            taken, headline = time.perf_counter() - start, str(error).splitlines()[0]
            print(f"  {name}: explained in {taken:.1f} s, peak {peak_gibibytes():.1f} GiB: {headline}")
        else:
            raise SystemExit(f"The checks missed {name}.")


def main() -> None:
    default = _TINY if jax.default_backend() == "cpu" else LargeModel()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in "layers", "width", "vocabulary", "length", "batch":
        parser.add_argument(f"--{name}", type=int, default=getattr(default, name))
    parser.add_argument("--scanned", dest="is_scanned", action="store_true", help="the layers are one scan")
    model = dataclasses.replace(default, **vars(parser.parse_args()))
    print(f"{model} on {jax.devices()[0].device_kind}, jax {jax.__version__}")
    measure(model)


if __name__ == "__main__":
    main()
