"""Keeps JAX from narrowing a 64-bit index in an operation of its own, after which nothing could tell what it was."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from jaxact._src.compat import jax_internals

# The functions that choose one type for all the indices of an expression, and the variable that holds those.
_INDEXERS = {"_index_to_gather": "indexer", "to_dynamic_slice": "self"}


def keeping_eager_indices_wide(is_wanted: Callable[[FrameType], bool], stock: Callable[..., Any]) -> Callable[..., Any]:
    """`is_wanted` is given the frame of JAX's that asks for the type."""

    def int_dtype_for_shape(*args: Any, **options: Any) -> Any:
        caller = sys._getframe(1)
        if jax_internals.config.enable_x64.value and (name := _INDEXERS.get(caller.f_code.co_name)):
            entries = getattr(caller.f_locals.get(name), "indices", ())
            if any(_is_wide_and_eager(entry.index) for entry in entries) and is_wanted(caller):
                return np.dtype(np.int64)
        return stock(*args, **options)

    return int_dtype_for_shape


def _is_wide_and_eager(index: Any) -> bool:
    while isinstance(index, jax_internals.batching.BatchTracer):
        index = index.val
    is_staged = isinstance(index, jax_internals.partial_eval.DynamicJaxprTracer)
    return getattr(index, "dtype", None) in ("int64", "uint64") and not is_staged
