"""Whether the native kernels or XLA take an array, and how a result gets back to JAX with no copy."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import ml_dtypes
import numpy as np
from numpy import ndarray

from jaxact._src.compat import dtypes_internals, quirks

type Array = ndarray | jax.Array

# XLA's CPU client adopts memory that is aligned so, and copies any other.
_ALIGNMENT = 64
_BYTE = np.dtype(np.uint8)

_shaped_array = functools.lru_cache(maxsize=1024)(jax.core.ShapedArray)


def as_array(x: Any) -> Array:
    if type(x) is ndarray or isinstance(x, jax.Array):
        return x
    if hasattr(x, "__jax_array__"):
        return x.__jax_array__()
    if isinstance(x, ndarray) and hasattr(x, "mask"):
        raise TypeError("A masked array would lose its mask. Pass `x.filled(value)`.")
    return np.asarray(x)


def needs_xla(x: Array, parameter: object = None) -> bool:
    """Whether `x` or its parameter is a tracer, or `x` is a JAX array on a mesh or an accelerator."""
    if parameter is not None and isinstance(parameter, jax.core.Tracer):
        return True
    if type(x) is dtypes_internals.ArrayImpl:
        return not _lone_cpu(x.sharding)
    return type(x) is not ndarray and isinstance(x, jax.Array)


@functools.lru_cache(maxsize=256)
def _lone_cpu(sharding: Any) -> list[Any]:
    """A list of its device, if that is one CPU and on no mesh."""
    if isinstance(sharding, jax.sharding.NamedSharding) or sharding.num_devices > 1:
        return []
    return [device for device in sharding.device_set if device.platform == "cpu"]


def check_jax_holds(dtype: np.dtype) -> None:
    if dtype.itemsize == 8 and jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(f"JAX would narrow {dtype} to 32 bits. Enable `jax_enable_x64`, or use NumPy arrays alone.")
    if not quirks.HAS_FLOAT8_E5M3FNU and dtype == ml_dtypes.float8_e5m3fnu:
        raise TypeError(f"jax {jax.__version__} has no {dtype}. Use NumPy arrays, or jax 0.12.2.")


def to_numpy(x: Array) -> ndarray:
    # NumPy would first ask for a buffer, and JAX is slow to refuse one of a type that NumPy does not know.
    return np.asarray(x) if type(x) is ndarray or x.dtype.isbuiltin == 1 else x.__array__()


def empty_for(like: object, shape: tuple[int, ...], dtype: np.dtype) -> ndarray:
    """Memory for a result, which `same_kind` can return as it is."""
    if type(like) is not dtypes_internals.ArrayImpl:
        return np.empty(shape, dtype)
    check_jax_holds(dtype)
    memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, _BYTE)
    return ndarray(shape, dtype, memory, -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % _ALIGNMENT)


def same_kind(like: Any, result: ndarray) -> Array:
    if type(like) is not dtypes_internals.ArrayImpl:
        return result
    if jax.config.jax_transfer_guard_host_to_device not in (None, "allow"):
        with jax.transfer_guard_host_to_device("allow"):
            return same_kind(like, result)
    # `jax.device_put` does the same in several times as long.
    aval, sharding = _shaped_array(result.shape, result.dtype), like.sharding
    return dtypes_internals.batched_device_put(aval, sharding, [result], _lone_cpu(sharding), like.committed)


def run_natively(
    kernel: Callable[[ndarray | None], ndarray],
    like: Array,
    shape: tuple[int, ...],
    dtype: np.dtype,
    out: ndarray | None,
) -> Array:
    """Returns `kernel(out)`: `out` itself if there is one, and else a new array of the same kind as `like`."""
    if out is not None or type(like) is ndarray:
        return kernel(out)
    return same_kind(like, kernel(empty_for(like, shape, dtype)))
