"""Where the checks enter JAX."""
