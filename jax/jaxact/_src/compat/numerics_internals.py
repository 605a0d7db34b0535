"""The private names of JAX that the accurate functions use."""

from jaxact._src.compat.versions import private_names

with private_names("numerics"):
    from jax._src.numpy.util import promote_args_inexact

__all__ = ["promote_args_inexact"]
