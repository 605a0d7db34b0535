"""The cost of `rounding_error`, beside plain calls of the same float32 function."""

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.support import models
from benchmarks.support.checks.processes import run_python
from benchmarks.support.timing import print_table, time_side_by_side
from jaxact import numerics


def _diffusion(steps: int) -> models.Model:
    """A loop with a state of 256 KB."""

    def smooth(field: jax.Array) -> jax.Array:
        return jax.lax.fori_loop(0, steps, lambda _, u: u + 0.1 * (jnp.roll(u, 1) - u), field)

    return smooth, (jnp.asarray(np.random.default_rng(0).random(1 << 16, np.float32)),)


_MEMORY: dict[str, Callable[[], models.Model]] = {
    "classifier, 8 times as wide": lambda: models.classifier(8),
    "transformer, 3 times as wide": lambda: models.transformer(3),
    **{f"{steps:,} iterations": functools.partial(_diffusion, steps) for steps in (100, 1000, 10_000)},
}


def _contenders(function: Callable[..., Any], args: Any) -> dict[str, Callable[[], Any]]:
    plain = jax.jit(lambda *args: function(*args))
    return {
        "plain": lambda: jax.block_until_ready(plain(*args)),
        "ours": lambda: numerics.rounding_error(function, *args),
    }


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def tables() -> None:
    numerics.rounding_error(jnp.tanh, 1.0)  # The imports.
    rows = []
    for name, model in [*models.all_models(), ("1,000 iterations", _diffusion(1000))]:
        calls = _contenders(*model)
        first, later = {key: _seconds(call) for key, call in calls.items()}, time_side_by_side(calls, rounds=5)
        ratios = (f"{times['ours'] / times['plain']:.1f}" for times in (later, first))
        rows.append([name, f"{later['plain'] * 1e3:.3g} ms", *ratios])
    print_table(["rounding_error", "plain call", "later calls", "first call"], rows)
    rows = []
    for name in _MEMORY:
        plain, ours = (run_python("-m", __name__, name, key).peak_megabytes for key in ("plain", "ours"))
        rows.append([name, f"{plain:.0f} MB", f"{ours / plain:.1f}"])
    print_table(["peak memory of a process", "plain", "rounding_error"], rows)


if __name__ == "__main__":
    _contenders(*_MEMORY[sys.argv[1]]())[sys.argv[2]]()
