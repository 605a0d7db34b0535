"""The private names of JAX that the accurate functions use."""

from typing import Any

from jaxact._src.compat.versions import private_names

with private_names("numerics"):
    from jax._src.numpy.util import promote_args_inexact

__all__ = ["copy_of_custom_function", "promote_args_inexact"]


def copy_of_custom_function(function: Any) -> Any:
    """Of a `custom_jvp` or a `custom_vjp`. `copy.copy` fails where their `__new__` needs arguments."""
    copy = object.__new__(type(function))
    vars(copy).update(vars(function))
    return copy
