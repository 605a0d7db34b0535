"""Compares the outputs of the two runs, on the host."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.arrays import to_host
from jaxact._src.rewrite.builder import Atom, type_of
from jaxact._src.rounding.program import is_float
from jaxact._src.rounding.report import Output

_MOST_NOTED = 3


@dataclasses.dataclass(frozen=True)
class Comparison:
    relative_error: float
    outputs: tuple[Output, ...]
    notes: tuple[str, ...]
    is_lost: bool  # The program's own run has a NaN or an infinity where the reference has a number.


def finite(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(x), x, 0)


def compare(names: Sequence[str], atoms: Sequence[Atom], own: Sequence[Any], reference: Sequence[Any]) -> Comparison:
    outputs, notes, errors, sizes, is_lost = [], [], [], [], False
    for name, atom, *pair in zip(names, atoms, own, reference):
        if not operations.is_array(atom):
            continue
        got, expected = map(_on_the_host, pair)
        dtype = str(type_of(atom).dtype)
        if not is_float(atom):
            differing = (
                int((got != expected).reshape(math.prod(type_of(atom).shape) or 1, -1).any(1).sum()) if got.size else 0
            )
            outputs.append(Output(name, dtype, None, differing))
            notes += [f"{name} ({dtype}) differs between the runs in {differing} of its elements"] * bool(differing)
            continue
        with np.errstate(all="ignore"):
            error, size, differing = _norm(got.astype(expected.dtype) - expected), _norm(expected), 0
            if not math.isfinite(error + size):
                got = got.astype(expected.dtype)
                both = np.isfinite(got) & np.isfinite(expected)
                differing = int((~both & (got != expected) & ~(np.isnan(got) & np.isnan(expected))).sum())
                is_lost |= bool((~both & np.isfinite(expected)).any())
                error, size = math.inf if differing else _norm(got[both] - expected[both]), _norm(expected[both])
                notes += [_of_nonfinite(name, differing, int((~both).sum()), got, expected)] * (not both.all())
        notes += [f"{name} should be all zero, and is off by {error:.2g}"] * (size == 0 and 0 < error < math.inf)
        outputs.append(Output(name, dtype, _ratio(error, size), differing))
        errors.append(error)
        sizes.append(size)
    notes = notes[:_MOST_NOTED]
    if not errors:
        same = "" if any(output.differing for output in outputs) else ", and the others are the same in both runs"
        notes.append(f"no output is floating-point{same}")
    elif not any(sizes) and not any(errors) and not notes:
        notes.append("the result is all zero in both runs")
    return Comparison(_ratio(math.hypot(*errors), math.hypot(*sizes)), tuple(outputs), tuple(notes), is_lost)


def along(own: Sequence[Any], led: Sequence[Any], free: Sequence[Any], weights: Sequence[float]) -> float:
    """The part of the error that comes of another path, as a product with the part that does not."""
    total = 0.0
    for *arrays, weight in zip(own, led, free, weights):
        got, followed, expected = map(_on_the_host, arrays)
        if weight and np.issubdtype(expected.dtype, np.inexact):
            with np.errstate(all="ignore"):
                product = np.conj(got.astype(expected.dtype) - followed) * (followed - expected)
            total += float(product.real.sum(where=np.isfinite(product)))
    return total


def _of_nonfinite(name: str, differing: int, count: int, got: np.ndarray, expected: np.ndarray) -> str:
    if not differing:
        return f"{name} is NaN or infinite in both runs in {count} of its elements, which are left out"
    run = "the program's own run" if (~np.isfinite(got) & np.isfinite(expected)).any() else "the reference"
    return f"{name} is NaN or infinite in {run} alone in {differing} of its elements"


def _on_the_host(array: Any) -> np.ndarray:
    if isinstance(array, jax.Array):
        return to_host(jax.random.key_data(array) if jnp.issubdtype(array.dtype, jax.dtypes.prng_key) else array)
    return np.asarray(array)


def _norm(x: np.ndarray) -> float:
    parts = np.ravel(x).astype(np.promote_types(x.dtype, np.float64), copy=False).view(np.float64)
    return math.sqrt(np.einsum("i,i", parts, parts))  # The threads of BLAS would compete with XLA's.


def _ratio(error: float, size: float) -> float:
    return error / size if size else math.inf if error else 0.0
