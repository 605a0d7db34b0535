"""Lets one file be both an absl test and a google-benchmark."""

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxact._src import imports

_benchmarks: list[tuple[str, Callable[[Any], None]]] = []


def register_benchmark[F: Callable[..., Any]](
    fn: F,
    *,
    name: str | None = None,
    dtypes: Sequence[DTypeLike] = (jnp.bfloat16, jnp.float16, jnp.float32, jnp.float64),
    sizes: Sequence[int] = (2**10, 2**20),
) -> F:
    """Adds `fn` to the benchmarks that `main` runs, as `name/dtype/size`, and returns it.

    >>> register_benchmark(jnp.exp, sizes=[4096]) is jnp.exp
    True

    Args:
      fn: a unary function, which is timed under `jit`.
      name: by default the function's own.
      dtypes: those of the inputs.
      sizes: their numbers of elements.

    Returns:
      `fn`, so that this can be a decorator.
    """
    name = name or getattr(fn, "__name__", repr(fn))
    for dtype, size in itertools.product(map(np.dtype, dtypes), sizes):
        _benchmarks.append((f"{name}/{dtype}/{size}", functools.partial(_run, fn, dtype, size)))
    return fn


def main() -> None:
    """Runs the file's absl tests, or its benchmarks if there is a flag such as `--benchmark_filter=all`.

    Raises:
      SystemExit: with the outcome.
      ImportError: if benchmarks are asked for without `jaxact[benchmark]`.
    """
    if any(argument.startswith("--benchmark_") for argument in sys.argv[1:]):
        google_benchmark = imports.from_extra("google_benchmark", "benchmark")
        for name, benchmark in _benchmarks:
            google_benchmark.register(google_benchmark.option.use_real_time()(benchmark), name=name)
        google_benchmark.main()
    else:
        from absl.testing import absltest

        absltest.main()


def _run(fn: Callable[[jax.Array], jax.Array], dtype: np.dtype, size: int, state: Any) -> None:
    with jax.enable_x64(dtype == np.float64):
        x = jnp.asarray(np.random.default_rng(0).uniform(0, 4, size), dtype)
        compiled = jax.jit(fn)
        compiled(x).block_until_ready()
        while state:
            compiled(x).block_until_ready()
    state.items_processed = state.iterations * size
