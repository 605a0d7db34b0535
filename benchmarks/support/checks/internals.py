"""All that the benchmarks of the checks need beyond jaxact's public names."""

import contextlib
from collections.abc import Iterator

import jax

import jaxact
from jaxact._src.compat import jax_internals
from jaxact._src.errors.analysis import settings
from jaxact._src.errors.hooks import interception
from jaxact._src.errors.runtime.program import program_for
from jaxact._src.rewrite import builder


@contextlib.contextmanager
def as_the_command() -> Iterator[None]:
    """What `python -m jaxact` sets for the whole of a process."""
    interception.install()
    settings.default = settings.EVERYTHING
    try:
        yield
        jaxact.raise_if_error()
    finally:
        settings.default = settings.OFF


def clear_caches() -> None:
    """JAX's and jaxact's, so that the next call is a first call."""
    jax.clear_caches()
    builder.traced.cache_clear()


def with_checks(traced: jax.stages.Traced) -> jax.stages.Traced:
    """Rewrites a program, and neither compiles nor runs it."""
    with as_the_command():
        program = program_for(
            jax_internals.jit_params(traced), jax_internals.traced_argument_types(traced), direct=True
        )
    return jax_internals.with_jit_params(traced, program.params)
