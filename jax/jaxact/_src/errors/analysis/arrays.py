"""Looks at arrays from the host, unseen by the hooks on reading them."""

from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxact._src.compat import jax_internals
from jaxact._src.errors.analysis.operations import has_nan


def is_deleted(value: Any) -> bool:
    return hasattr(value, "is_deleted") and value.is_deleted()


def holds_nan(value: Any) -> bool:
    """An array that is gone, or that other processes hold part of, is presumed to."""
    return _any_part(value, np.isnan)


def holds_nonfinite(value: Any) -> bool:
    return _any_part(value, lambda part: ~np.isfinite(part))


def _any_part(value: Any, test: Any) -> bool:
    if not (isinstance(value, float | complex) or (hasattr(value, "dtype") and has_nan(value.dtype))):
        return False
    if not isinstance(value, jax.Array):
        return bool(test(np.asarray(value)).any())
    if isinstance(value, jax.core.Tracer) or value.is_deleted():
        return True
    if not (value.is_fully_addressable or value.is_fully_replicated):
        return True
    # On jax 0.11, an array that NumPy has looked at can no longer be donated.
    copies = (jax.device_put(shard.data, shard.device, may_alias=False) for shard in value.addressable_shards)
    return any(test(jax_internals.local_value(copy)).any() for copy in copies)


def to_host(array: jax.Array) -> np.ndarray:
    """All of an array, gathered from other processes if need be. Keys come back as zeros."""
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.extended):
        return np.zeros(array.shape)
    readable = array.is_fully_addressable or array.is_fully_replicated
    return np.asarray(array if readable else multihost_utils.process_allgather(array, tiled=True))
