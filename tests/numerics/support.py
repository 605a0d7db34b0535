"""The functions under test, with their bounds and their textbook definitions."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import jax
import jax.numpy as jnp
import mpmath as mp

from jaxact import numerics
from jaxact._src.numerics import definitions
from jaxact._src.numerics.kernels import widened
from tests import devices

DTYPES = (jnp.bfloat16, jnp.float16, jnp.float32, jnp.float64)
GRADIENT_BOUND = 2.0
NEAR_ROOT = 2.0**-6


@dataclass(frozen=True)
class Function:
    name: str
    accurate: Callable
    stock: Callable
    textbook: Callable
    bound: float = 1.0
    gradient_root: float | None = None

    @property
    def reference(self):
        return functools.partial(definitions.evaluate, self.name)

    @property
    def gradient_reference(self):
        return functools.partial(definitions.evaluate, f"{self.name}_derivative")

    @property
    def away_from_root(self):
        return self.gradient_root and (lambda x: ~(abs(x - self.gradient_root) < NEAR_ROOT))


def _gelu_tanh(x):
    return x / 2 * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3)))


FUNCTIONS = [
    Function("exp", numerics.exp, jnp.exp, mp.exp, 0.7),
    Function("exp2", numerics.exp2, jnp.exp2, lambda x: 2**x, 0.7),
    Function("expm1", numerics.expm1, jnp.expm1, lambda x: mp.exp(x) - 1, 0.7),
    Function("logistic", numerics.logistic, jax.nn.sigmoid, lambda x: 1 / (1 + mp.exp(-x)), 0.7),
    Function("log", numerics.log, jnp.log, mp.log),
    Function("log1p", numerics.log1p, jnp.log1p, lambda x: mp.log(1 + x)),
    Function("tanh", numerics.tanh, jnp.tanh, mp.tanh),
    Function("erf", numerics.erf, jax.lax.erf, mp.erf),
    Function("softplus", numerics.softplus, jax.nn.softplus, lambda x: mp.log(1 + mp.exp(x))),
    Function("log_sigmoid", numerics.log_sigmoid, jax.nn.log_sigmoid, lambda x: -mp.log(1 + mp.exp(-x))),
    Function("silu", numerics.silu, jax.nn.silu, lambda x: x / (1 + mp.exp(-x)), gradient_root=-1.27846),
    Function(
        "gelu",
        functools.partial(numerics.gelu, approximate=False),
        functools.partial(jax.nn.gelu, approximate=False),
        lambda x: x * mp.ncdf(x),
        gradient_root=-0.75179,
    ),
    Function("gelu_tanh", numerics.gelu, jax.nn.gelu, _gelu_tanh, gradient_root=-0.75246),
]


@contextlib.contextmanager
def without_float64():
    """Has the CPU compute float32 as other devices do."""
    devices.require_a_cpu("Other devices always do.")
    jax.clear_caches()
    with mock.patch.dict(widened.KERNELS, clear=True):
        yield
    jax.clear_caches()


EACH_WIDENED = [(function.name, function) for function in FUNCTIONS if function.name in widened.KERNELS]
EACH_FUNCTION = [(function.name, function) for function in FUNCTIONS]
EACH_FUNCTION_AND_DTYPE = [(f"{f.name}_{dtype.__name__}", f, dtype) for f in FUNCTIONS for dtype in DTYPES]
