"""The public functions. Each takes what its stock namesake takes, and leaves complex numbers to it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxact._src.compat import numerics_internals
from jaxact._src.numerics import primitives


def is_supported(dtype: np.dtype) -> bool:
    """Whether the primitives take `dtype`: a signed floating-point type of 8 bits or more."""
    return bool(jnp.issubdtype(dtype, jnp.floating) and jnp.finfo(dtype).bits >= 8 and float(jnp.finfo(dtype).min) < 0)


def _apply(name: str, accurate: Callable[[Array], Array], stock: Callable[[Array], Array], x: ArrayLike) -> Array:
    if not (isinstance(x, Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.extended)):
        (x,) = numerics_internals.promote_args_inexact(name, x)
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        return stock(x)
    if not is_supported(x.dtype):
        raise TypeError(f"{name} does not support the dtype {x.dtype}. Convert the argument to float32.")
    return accurate(x)


@jax.jit
def exp(x: ArrayLike) -> Array:
    """e**x, within 0.7 ULP.

    >>> print(exp(1.0))
    2.7182817

    Args:
      x: an array or a scalar. Integers become floats.

    Returns:
      An array of its shape and float type.

    Raises:
      TypeError: for a float type that is unsigned or has under 8 bits.
    """
    return _apply("exp", primitives.exp, jnp.exp, x)


@jax.jit
def exp2(x: ArrayLike) -> Array:
    """2**x, within 0.7 ULP.

    >>> print(exp2(100.0) == 2.0**100)
    True

    Args:
      x: an array or a scalar. Integers become floats.

    Returns:
      An array of its shape and float type.

    Raises:
      TypeError: for a float type that is unsigned or has under 8 bits.
    """
    return _apply("exp2", primitives.exp2, jnp.exp2, x)


@jax.jit
def expm1(x: ArrayLike) -> Array:
    """e**x - 1, within 0.7 ULP.

    >>> print(expm1(1e-10))
    1e-10

    Args:
      x: an array or a scalar. Integers become floats.

    Returns:
      An array of its shape and float type.

    Raises:
      TypeError: for a float type that is unsigned or has under 8 bits.
    """
    return _apply("expm1", primitives.expm1, jnp.expm1, x)


@jax.jit
def logistic(x: ArrayLike) -> Array:
    """1 / (1 + e**-x), within 0.7 ULP.

    >>> print(jax.grad(logistic)(17.0))
    4.1399375e-08

    Args:
      x: an array or a scalar. Integers become floats.

    Returns:
      An array of its shape and float type.

    Raises:
      TypeError: for a float type that is unsigned or has under 8 bits.
    """
    return _apply("logistic", primitives.logistic, lax.logistic, x)


@jax.jit
def log(x: ArrayLike) -> Array:
    """The natural logarithm, within 1 ULP.

    >>> print(log(10))
    2.3025851

    Args:
      x: an array or a scalar. Integers become floats.

    Returns:
      An array of its shape and float type.

    Raises:
      TypeError: for a float type that is unsigned or has under 8 bits.
    """
    return _apply("log", primitives.log, jnp.log, x)


@jax.jit
def log1p(x: ArrayLike) -> Array:
    """ln(1 + x), within 1 ULP.

    >>> print(log1p(1e-10))
    1e-10

    Args:
      x: an array or a scalar. Integers become floats.

    Returns:
      An array of its shape and float type.

    Raises:
      TypeError: for a float type that is unsigned or has under 8 bits.
    """
    return _apply("log1p", primitives.log1p, jnp.log1p, x)


@jax.jit
def tanh(x: ArrayLike) -> Array:
    """The hyperbolic tangent, within 1 ULP.

    >>> print(jax.grad(tanh)(8.0))
    4.501406e-07

    Args:
      x: an array or a scalar. Integers become floats.

    Returns:
      An array of its shape and float type.

    Raises:
      TypeError: for a float type that is unsigned or has under 8 bits.
    """
    return _apply("tanh", primitives.tanh, jnp.tanh, x)


@jax.jit
def erf(x: ArrayLike) -> Array:
    """The error function, within 1 ULP.

    >>> print(erf(0.5))
    0.5204999

    Args:
      x: an array or a scalar. Integers become floats.

    Returns:
      An array of its shape and float type.

    Raises:
      TypeError: for a float type that is unsigned or has under 8 bits.
    """
    return _apply("erf", primitives.erf, lax.erf, x)


@jax.jit
def softplus(x: ArrayLike) -> Array:
    """ln(1 + e**x), within 1 ULP.

    >>> print(softplus(-20.0))
    2.0611537e-09

    Args:
      x: an array or a scalar. Integers become floats.

    Returns:
      An array of its shape and float type.

    Raises:
      TypeError: for a float type that is unsigned or has under 8 bits.
    """
    return _apply("softplus", primitives.softplus, jax.nn.softplus, x)


@jax.jit
def log_sigmoid(x: ArrayLike) -> Array:
    """ln(logistic(x)), within 1 ULP.

    >>> print(log_sigmoid(20.0))
    -2.0611537e-09

    Args:
      x: an array or a scalar. Integers become floats.

    Returns:
      An array of its shape and float type.

    Raises:
      TypeError: for a float type that is unsigned or has under 8 bits.
    """
    return _apply("log_sigmoid", primitives.log_sigmoid, jax.nn.log_sigmoid, x)


@jax.jit
def silu(x: ArrayLike) -> Array:
    """x * logistic(x), within 1 ULP.

    >>> print(silu(-90.0))
    -7.374611e-38

    Args:
      x: an array or a scalar. Integers become floats.

    Returns:
      An array of its shape and float type.

    Raises:
      TypeError: for a float type that is unsigned or has under 8 bits.
    """
    return _apply("silu", primitives.silu, jax.nn.silu, x)


def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """x * Phi(x), or by default its tanh form as in `jax.nn.gelu`, within 1 ULP of that form.

    >>> print(gelu(-5.0), gelu(-5.0, approximate=False))
    -2.2917962e-07 -1.4332578e-06

    Args:
      x: an array or a scalar. Integers become floats.
      approximate: whether to use the tanh form.

    Returns:
      An array of its shape and float type.

    Raises:
      TypeError: for a float type that is unsigned or has under 8 bits.
    """
    return _gelu_tanh(x) if approximate else _gelu(x)


@jax.jit
def _gelu(x: ArrayLike) -> Array:
    return _apply("gelu", primitives.gelu, functools.partial(jax.nn.gelu, approximate=False), x)


@jax.jit
def _gelu_tanh(x: ArrayLike) -> Array:
    return _apply("gelu", primitives.gelu_tanh, jax.nn.gelu, x)
