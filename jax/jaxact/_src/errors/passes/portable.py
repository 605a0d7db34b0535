"""Arrays on their way to the host and back, as types that fill whole bytes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def encode(array: jax.Array) -> jax.Array:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        return jax.random.key_data(array)
    return array.astype(_whole_bytes(array.dtype))


def decode(array: Any, dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(array, dtype=dtype)
    return array if array.dtype == dtype else array.astype(dtype)


def encoded_type(shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return jax.eval_shape(encode, jax.ShapeDtypeStruct(shape, dtype))
    return jax.ShapeDtypeStruct(shape, _whole_bytes(dtype))


def view(data: np.ndarray, encoded: jax.ShapeDtypeStruct) -> np.ndarray:
    return data.view(encoded.dtype).reshape(encoded.shape)


def _whole_bytes(dtype: Any) -> Any:
    if dtype == np.bool_ or jax.dtypes.itemsize_bits(dtype) >= 8:
        return dtype
    return np.int8 if jnp.issubdtype(dtype, jnp.integer) else jnp.bfloat16
