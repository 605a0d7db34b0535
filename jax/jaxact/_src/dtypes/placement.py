"""Whether the native kernels or XLA take an array, and how a result gets back to JAX with no copy."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import jax
import ml_dtypes
import numpy as np
from numpy import ndarray

from jaxact._src.compat import dtypes_internals, quirks

type Array = ndarray | jax.Array

# XLA's CPU client adopts memory that is aligned so, and copies any other.
_ALIGNMENT = 64


def as_array(x: Any) -> Array:
    if type(x) is ndarray or isinstance(x, jax.Array):
        return x
    if hasattr(x, "__jax_array__"):
        return x.__jax_array__()
    if isinstance(x, ndarray) and hasattr(x, "mask"):
        raise TypeError("A masked array would lose its mask. Pass `x.filled(value)`.")
    return np.asarray(x)


def _is_jax(x: object) -> TypeGuard[jax.Array]:
    return type(x) is not ndarray and isinstance(x, jax.Array)


def needs_xla(x: Array, parameter: object = None) -> bool:
    """Whether `x` or its parameter is a tracer, or `x` is a JAX array on a mesh or an accelerator."""
    if parameter is not None and isinstance(parameter, jax.core.Tracer):
        return True
    return _is_jax(x) and (
        isinstance(x, jax.core.Tracer)
        or isinstance(x.sharding, jax.sharding.NamedSharding)
        or x.sharding.num_devices > 1
        or next(iter(x.devices())).platform != "cpu"
    )


def check_jax_holds(dtype: np.dtype) -> None:
    if dtype.itemsize == 8 and jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(f"JAX would narrow {dtype} to 32 bits. Enable `jax_enable_x64`, or use NumPy arrays alone.")
    if not quirks.HAS_FLOAT8_E5M3FNU and dtype == ml_dtypes.float8_e5m3fnu:
        raise TypeError(f"jax {jax.__version__} has no {dtype}. Use NumPy arrays, or jax 0.12.2.")


def empty_for(like: object, shape: Sequence[int], dtype: np.dtype) -> ndarray:
    """Memory for a result, which `same_kind` can return as it is."""
    if not _is_jax(like):
        return np.empty(shape, dtype)
    check_jax_holds(dtype)
    memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
    return ndarray(shape, dtype, memory, offset=-memory.ctypes.data % _ALIGNMENT)


def same_kind(like: object, result: ndarray) -> Array:
    if not _is_jax(like):
        return result
    # `jax.device_put` does the same in three times as long.
    aval = jax.core.ShapedArray(result.shape, result.dtype)
    with jax.transfer_guard_host_to_device("allow"):
        return dtypes_internals.batched_device_put(aval, like.sharding, [result], [like.device], like.committed)


def run_natively(
    kernel: Callable[[ndarray | None], ndarray],
    like: Array,
    shape: Sequence[int],
    dtype: np.dtype,
    out: ndarray | None,
) -> Array:
    """Returns `kernel(out)`: `out` itself if there is one, and else a new array of the same kind as `like`."""
    if out is not None or not _is_jax(like):
        return kernel(out)
    return same_kind(like, kernel(empty_for(like, shape, dtype)))
