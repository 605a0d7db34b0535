"""The self-test of the casts."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np

from jaxact import dtypes
from jaxact._src.compat import self_checks

_X = np.linspace(-400, 400, 256, dtype=np.float32)


def _casts_alike(wrap: Callable[[Any], Any]) -> bool:
    result = wrap(lambda x: dtypes.cast(x, "float8_e4m3fn"))(jnp.asarray(_X))
    return isinstance(result, jax.Array) and np.array_equal(result, _X.astype(ml_dtypes.float8_e4m3fn))


def _round_trip(x: Any) -> Any:
    return dtypes.dequantize(dtypes.quantize(x, "nvfp4"))


if __name__ == "__main__":
    self_checks.run(
        {
            "an eager cast is wrong": lambda: _casts_alike(lambda function: function),
            "a jitted cast is wrong": lambda: _casts_alike(jax.jit),
            "jitted quantization differs": lambda: np.array_equal(jax.jit(_round_trip)(_X), _round_trip(_X)),
        }
    )
