"""The private names of JAX that the casts use."""

from jaxact._src.compat.versions import private_names

with private_names("dtypes"):
    from jax._src.array import ArrayImpl
    from jax._src.lib import xla_client

    batched_device_put = xla_client.batched_device_put

__all__ = ["ArrayImpl", "batched_device_put"]
