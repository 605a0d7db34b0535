"""Measures the worst error of a unary function."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxact._src.numerics import grid
from jaxact._src.numerics.harness import inputs
from jaxact._src.numerics.harness.errors import Rules, xla_flushes
from jaxact._src.numerics.harness.judge import BATCH, Judge
from jaxact._src.numerics.harness.reference import Function, Reference
from jaxact._src.numerics.harness.report import Trials, UlpReport, bucket_counts, summarize
from jaxact._src.numerics.harness.sweep import sweep

_SEARCH_ROUNDS = 4
_SEARCH_CENTRES = 16


def measure_ulp(
    fn: Function,
    reference: Function,
    dtype: DTypeLike,
    *,
    gradient: bool = False,
    exhaustive: bool = False,
    samples: int | None = None,
    mpmath_reference: Function | None = None,
    interesting_points: Sequence[float] = (),
    where: Callable[[np.ndarray], np.ndarray] | None = None,
    ignore_bits: Sequence[int] = (),
    input_ftz: bool | None = None,
    output_ftz: bool | None = None,
    check_signed_zeros: bool = True,
    progress: bool | None = None,
    seed: int = 0,
) -> UlpReport:
    """Finds the worst error of a unary JAX function, in units in the last place of the true value.

    Every 8- and 16-bit input is tried. For float32 and float64 it tries special values, thresholds and a stratified
    sample, then searches near the worst cases. A correctly rounded function measures at most 0.5.

    >>> report = measure_ulp(lambda x: x * (1 + 2**-9), lambda x: x, jnp.float16, where=lambda x: x == 1)
    >>> report.max_ulp, report.worst_input
    (2.0, 1.0)

    Args:
      fn: an elementwise function, or a function of one scalar such as `jax.grad(f)`.
      reference: the true function, written with NumPy, `jax.numpy` or mpmath. It is given float64 values.
      dtype: the floating-point type of the inputs and results.
      gradient: measure the gradient of `fn` against the derivative of `reference`, which mpmath takes.
      exhaustive: try all 2**32 float32 inputs.
      samples: the size of the sample: by default 2**20, or 2**13 when mpmath judges.
      mpmath_reference: the reference for float64 results, if `reference` cannot run on mpmath numbers.
      interesting_points: more inputs to try, with their neighbours.
      where: given float64 inputs, says which to keep.
      ignore_bits: the bit patterns of inputs to leave out.
      input_ftz: whether a subnormal input may be read as zero. By default, for bfloat16, float32 and float64.
      output_ftz: whether a subnormal result may be flushed to zero, with the same default.
      check_signed_zeros: whether a zero of the wrong sign is an (infinite) error.
      progress: whether an exhaustive sweep shows a progress bar. By default, on a terminal.
      seed: chooses the sample.

    Returns:
      The worst error, the inputs that give it, and a histogram.

    Raises:
      ValueError: if `samples` is negative, or float64 is to be tried exhaustively.
    """
    dtype = floating_dtype(dtype)
    if exhaustive and dtype == np.float64:
        raise ValueError("float64 has too many values to try them all. Raise `samples` instead.")
    if samples is not None and samples < 0:
        raise ValueError(f"`samples` must not be negative, but is {samples}.")
    truth = Reference(reference, mpmath_reference)
    truth = truth.derivative() if gradient else truth
    flushes = xla_flushes(dtype)
    rules = Rules(
        dtype,
        input_ftz=flushes if input_ftz is None else input_ftz,
        output_ftz=flushes if output_ftz is None else output_ftz,
        check_signed_zeros=check_signed_zeros,
    )
    with jax.enable_x64() if dtype == np.float64 else contextlib.nullcontext():
        judge = Judge(_on_vectors(jax.grad(fn) if gradient else fn, dtype), truth, rules, where, ignore_bits)
        if dtype.itemsize < 4:
            trials = judge(grid.every_value(dtype))
        elif not exhaustive:
            count = (2**13 if truth.is_slow(dtype) else 2**20) if samples is None else samples
            trials = _sample_and_search(judge, count, interesting_points, np.random.default_rng(seed))
        elif truth.is_slow(dtype):
            raise ValueError(
                "mpmath would take days over every float32 input. Give a reference that takes arrays; "
                "for a gradient, measure `jax.grad(fn)` against the derivative."
            )
        else:
            return sweep(judge, sys.stderr.isatty() if progress is None else progress)
    return summarize(trials, bucket_counts(trials.errors))


def floating_dtype(dtype: DTypeLike) -> np.dtype:
    dtype = np.dtype(dtype)
    if not jnp.issubdtype(dtype, jnp.floating) or dtype.itemsize > 8:
        raise TypeError(f"ULP errors are measured for JAX's real floating-point types, and {dtype} is not one.")
    return dtype


def _on_vectors(fn: Function, dtype: np.dtype) -> Callable[[Any], jax.Array]:
    vector = jax.ShapeDtypeStruct((BATCH,), dtype)
    # A new function each time, so that JAX does not reuse a trace made when `fn` meant something else.
    function = jax.jit(lambda x: fn(x))
    try:
        result = function.eval_shape(vector)
    except TypeError:
        function = jax.jit(jax.vmap(fn))
        result = function.eval_shape(vector)
    if (getattr(result, "shape", None), getattr(result, "dtype", None)) != (vector.shape, dtype):
        raise TypeError(f"The function must return one {dtype} for each input, but for {vector} it returns {result}.")
    return function


def _sample_and_search(judge: Judge, count: int, points: Sequence[float], random: np.random.Generator) -> Trials:
    dtype = judge.rules.dtype
    bits = grid.bits_dtype(dtype)
    candidates = np.concatenate([inputs.landmarks(dtype, points), inputs.stratified(dtype, count, random)])
    tried = _distinct(candidates.view(bits))
    trials = judge(tried.view(dtype))
    for _ in range(_SEARCH_ROUNDS):
        centres = trials.inputs[trials.worst_indices(_SEARCH_CENTRES)]
        nearby = _distinct(inputs.near(centres, count // 8, random).view(bits))
        nearby = nearby[tried[np.searchsorted(tried, nearby) % len(tried)] != nearby]
        tried = np.sort(np.concatenate([tried, nearby]))
        trials += judge(nearby.view(dtype))
    return trials


def _distinct(values: np.ndarray) -> np.ndarray:
    """Like `np.unique`, whose hash table is many times slower than this sort."""
    values = np.sort(values)
    return values[np.diff(values, prepend=values[:1] + 1) != 0]
