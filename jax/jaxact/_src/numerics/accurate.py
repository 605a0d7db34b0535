"""Gives unmodified code the accurate functions.

The swap happens while the code is traced. A finished jaxpr is too late: `gelu` has dissolved into arithmetic by then,
and a `grad` inside the code has already applied the stock formulas.
"""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxact._src.compat import numerics_internals, patches
from jaxact._src.numerics import primitives
from jaxact._src.numerics.functions import is_supported

# Part of the key of every cache in JAX, so stock and accurate traces never stand in for each other.
_active = jax.make_user_context(False)
_installing = threading.Lock()


def accurate[**Parameters, Result](f: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Makes `f`, and all that it calls, use the accurate functions and gradients in place of JAX's.

    >>> print(jax.grad(jax.nn.sigmoid)(17.0), jax.grad(accurate(jax.nn.sigmoid))(17.0))
    0.0 4.1399375e-08

    Args:
      f: any function. What it traces is changed, and what was compiled before is not.

    Returns:
      A function with the same signature.

    Raises:
      TypeError: if `f` cannot be called.
    """
    if not callable(f):
        raise TypeError(f"accurate takes a function, not {type(f).__name__}.")
    _install()

    @functools.wraps(f, updated=())
    def accurately(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with _active(True):
            return f(*args, **kwargs)

    return accurately


@contextlib.contextmanager
def accurate_everywhere() -> Iterator[None]:
    """Makes all JAX code, in every thread, use the accurate functions until the block ends."""
    _install()
    before = _active.get_global()
    _active.set_global(True)
    try:
        yield
    finally:
        _active.set_global(before)


def _install() -> None:
    with _installing:
        _divert_stock_functions()


@functools.cache
def _divert_stock_functions() -> None:
    elementary = {f"compute {name}": functools.partial(_elementary, name) for name in patches.ELEMENTARY}
    activations = {f"compute {name}": functools.partial(_activation, name) for name in patches.ACTIVATIONS}
    patches.apply(
        elementary | activations | dict.fromkeys(["call a custom_jvp", "call a custom_vjp"], _custom_derivative)
    )


def _elementary(name: str, stock: Callable[..., jax.Array], x: Any, **options: Any) -> jax.Array:
    if _active.value and is_supported(jax.typeof(x).dtype):
        return getattr(primitives, name)(x)
    return stock(x, **options)


def _activation(name: str, stock: Callable[..., jax.Array], x: Any, *args: Any, **kwargs: Any) -> jax.Array:
    if _active.value:
        (promoted,) = numerics_internals.promote_args_inexact(name, x)
        if is_supported(promoted.dtype):
            arguments = inspect.signature(stock).bind(x, *args, **kwargs)
            arguments.apply_defaults()
            return getattr(primitives, "gelu_tanh" if arguments.arguments.get("approximate") else name)(promoted)
    return stock(x, *args, **kwargs)


def _custom_derivative(stock: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Passes accuracy on to a function's own rules, which an outer `grad` runs after the accurate call has returned."""
    if _active.value:
        function = numerics_internals.copy_of_custom_function(function)
        for name in ("jvp", "fwd", "bwd"):
            if (rule := vars(function).get(name)) is not None:
                setattr(function, name, accurate(rule))
    return stock(function, *args, **kwargs)
