"""Times the accurate functions beside stock JAX's. Every figure is jaxact's time over the peer's: lower is better."""

import argparse
import functools
import statistics
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.support import models, rounding
from benchmarks.support.timing import print_table, time_side_by_side
from jaxact import numerics

type Function = Callable[[jax.Array], jax.Array]

FUNCTIONS: dict[str, tuple[Function, Function]] = {
    "exp": (numerics.exp, jnp.exp),
    "exp2": (numerics.exp2, jnp.exp2),
    "expm1": (numerics.expm1, jnp.expm1),
    "logistic": (numerics.logistic, jax.nn.sigmoid),
    "log": (numerics.log, jnp.log),
    "log1p": (numerics.log1p, jnp.log1p),
    "tanh": (numerics.tanh, jnp.tanh),
    "erf": (numerics.erf, jax.lax.erf),
    "softplus": (numerics.softplus, jax.nn.softplus),
    "log_sigmoid": (numerics.log_sigmoid, jax.nn.log_sigmoid),
    "silu": (numerics.silu, jax.nn.silu),
    "gelu, exact": (
        functools.partial(numerics.gelu, approximate=False),
        functools.partial(jax.nn.gelu, approximate=False),
    ),
    "gelu, tanh": (numerics.gelu, jax.nn.gelu),
}


def through_float64(stock: Function) -> Function:
    return lambda x: stock(x.astype(jnp.float64)).astype(x.dtype)


# For each table: the dtype, what jaxact's function becomes, and what the stock one becomes.
TABLES: dict[str, tuple[Any, Callable[[Function], Function], Callable[[Function], Function]]] = {
    "bf16": (jnp.bfloat16, lambda f: f, lambda f: f),
    "f16": (jnp.float16, lambda f: f, lambda f: f),
    "f32": (jnp.float32, lambda f: f, lambda f: f),
    "f64": (jnp.float64, lambda f: f, lambda f: f),
    "f32-through-f64": (jnp.float32, lambda f: f, through_float64),
    "f32-gradient": (jnp.float32, lambda f: jax.vmap(jax.grad(f)), lambda f: jax.vmap(jax.grad(f))),
}
TRANSFORMERS = [(2, jnp.float32), (4, jnp.float32), (2, jnp.bfloat16)]


def seconds(ours: Callable[..., Any], peer: Callable[..., Any], *arguments: Any, rounds: int) -> Mapping[str, float]:
    def call(compiled: Callable[..., Any]) -> None:
        jax.tree.leaves(compiled(*arguments))[0].block_until_ready()

    calls = {"ours": functools.partial(call, jax.jit(ours)), "peer": functools.partial(call, jax.jit(peer))}
    return time_side_by_side(calls, rounds=rounds, round_seconds=0.002)


def functions_table(title: str, powers: list[int]) -> None:
    dtype, prepare_ours, prepare_peer = TABLES[title]
    ratios: dict[str, list[float]] = {name: [] for name in FUNCTIONS}
    for power in powers:
        signed = jnp.asarray(np.random.default_rng(power).normal(0, 2, 2**power), dtype)
        for name, (ours, stock) in FUNCTIONS.items():
            x = abs(signed) if name in ("log", "log1p") else signed
            times = seconds(prepare_ours(ours), prepare_peer(stock), x, rounds=5 if power > 20 else 15)
            ratios[name].append(times["ours"] / times["peer"])
    ratios["geometric mean"] = list(map(statistics.geometric_mean, zip(*ratios.values())))
    print_table(
        [title, *(f"2^{power}" for power in powers), "geometric mean"],
        [[name, *(f"{r:.2f}" for r in [*row, statistics.geometric_mean(row)])] for name, row in ratios.items()],
    )


def transformer_table() -> None:
    rows = []
    for size, dtype in TRANSFORMERS:
        step, (parameters, tokens) = models.transformer(size, layers=4)
        parameters = jax.tree.map(functools.partial(jnp.asarray, dtype=dtype), parameters)
        times = seconds(numerics.accurate(step), step, parameters, tokens, rounds=30)
        model = f"width and length {tokens.shape[1] - 1}, {dtype.__name__}"
        rows.append([model, f"{times['peer'] * 1e3:.1f}", f"{times['ours'] / times['peer']:.3f}"])
    print_table(["gradient of a transformer of 4 layers", "stock ms", "accurate"], rows)


OTHER_TABLES = {"transformer": transformer_table, "rounding": rounding.tables}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=[*TABLES, *OTHER_TABLES], help="default: all")
    parser.add_argument("--powers", nargs="+", type=int, default=[10, 14, 17, 20, 24], help="log2 of the sizes")
    parser.add_argument(
        "--synchronous",
        action="store_true",
        help="run each call on the calling thread. By default XLA hands a program of 1,000 or more arithmetic "
        "operations to another thread, and counts a stock exp as none, so small sizes time that hand-over",
    )
    arguments = parser.parse_args()
    jax.config.update("jax_cpu_enable_async_dispatch", not arguments.synchronous)
    for title in arguments.tables or [*TABLES, *OTHER_TABLES]:
        with jax.enable_x64("f64" in title):
            OTHER_TABLES[title]() if title in OTHER_TABLES else functions_table(title, arguments.powers)


if __name__ == "__main__":
    main()
