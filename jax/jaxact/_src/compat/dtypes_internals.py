"""The private names of JAX that the casts use."""

from jaxact._src.compat.versions import private_names

with private_names("dtypes"):
    from jax._src.interpreters.pxla import batched_device_put

__all__ = ["batched_device_put"]
