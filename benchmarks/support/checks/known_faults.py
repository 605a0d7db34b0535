"""Donating training steps that fault at the same line in every call, for the cost of "warn" and of an allow rule."""

import contextlib
import io
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import jaxact
from benchmarks.support.checks import training
from benchmarks.support.checks.selection import Selection
from benchmarks.support.checks.training import Random, Tree
from benchmarks.support.timing import print_table

type Case = tuple[Callable[..., Any], Tree, tuple[Any, ...]]  # A step, its first state and its batch.

_SIZES = {1: (128, 64), 10: (512, 512)}  # The width and the batch at each scale.
_WARM_UP_CALLS, _CALLS = 12, 10


def _model(scale: int) -> tuple[Tree, jax.Array, jax.Array]:
    random, (width, batch) = Random(), _SIZES[scale]
    parameters = {"table": random.uniform(training.VOCABULARY, width), "layers": training.perceptron(random, 4, width)}
    return parameters, random.integers(training.VOCABULARY, batch), random.uniform(batch, 1, low=2, high=3)


def _loss(parameters: Tree, tokens: jax.Array, counts: jax.Array) -> jax.Array:
    return training.reconstruction_loss(parameters["layers"], parameters["table"][tokens] * jnp.log(counts))


def bad_token(scale: int) -> Case:
    parameters, tokens, counts = _model(scale)
    return *training.adam(_loss, parameters), (tokens.at[3].set(training.VOCABULARY), counts)


def nan_in_a_metric(scale: int) -> Case:
    parameters, *batch = _model(scale)
    step, state = training.adam(_loss, parameters)

    def with_a_metric(state: Tree, *batch: Any) -> Any:
        state, loss = step(state, *batch)
        return state, (loss, jnp.log(-loss))

    return with_a_metric, state, (*batch,)


def nan_through_the_model(scale: int) -> Case:
    """The gradient is cleaned, so the state stays sound."""
    parameters, tokens, counts = _model(scale)
    cleaned = jax.custom_vjp(lambda x: x)
    cleaned.defvjp(lambda x: (x, None), lambda _, gradient: (jax.tree.map(jnp.nan_to_num, gradient),))
    return *training.adam(lambda p, *batch: _loss(cleaned(p), *batch), parameters), (tokens, counts.at[3].set(-1))


def nan_in_the_state(scale: int) -> Case:
    parameters, tokens, counts = _model(scale)
    return *training.adam(_loss, parameters), (tokens, counts.at[3].set(-1))


CASES = {case.__name__: case for case in (bad_token, nan_in_a_metric, nan_through_the_model, nan_in_the_state)}


def known_faults(selection: Selection) -> None:
    rows = []
    for label, name, scale in selection.at_each_scale(CASES):
        scopes = {"plain": contextlib.nullcontext(), "warn": jaxact.error_checking_behavior(all="warn")}
        runs = {key: _runner(CASES[name](scale), scope) for key, scope in scopes.items()}
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            first = {key: run(_WARM_UP_CALLS) for key, run in runs.items()}
        rounds = [{key: run(_CALLS) / _CALLS for key, run in runs.items()} for _ in range(15)]
        plain, warned = (min(times[key] for times in rounds) for key in runs)
        rows.append(
            [label, f"{plain * 1e3:.3g} ms", f"{warned / plain:.2f}", f"{first['warn'] - first['plain']:.1f} s"]
        )
    print_table(["a fault in every call", "plain", "warn", "added to the first calls"], rows)


def _runner(case: Case, scope: Any) -> Callable[[int], float]:
    step, state, batch = jax.jit(case[0], donate_argnums=0), case[1], case[2]

    def run(calls: int) -> float:
        nonlocal state
        start = time.perf_counter()
        with scope:
            for _ in range(calls):
                state, _ = step(state, *batch)
            jax.block_until_ready(state)
        return time.perf_counter() - start

    return run
