"""The versions of JAX that jaxact supports. Importing this does not import JAX."""

TESTED_JAX_VERSIONS = ("0.11.2", "0.12.2")


class UnsupportedJaxError(ImportError):
    """The installed JAX differs from the tested ones in something that jaxact relies on."""

    def __init__(self, version: str, difference: str) -> None:
        super().__init__(
            f"jaxact does not support jax {version}: {difference}. It is tested on jax "
            f"{' and '.join(TESTED_JAX_VERSIONS)}; install one with `pip install jax=={TESTED_JAX_VERSIONS[-1]}`."
        )
