"""`rounding_error`. What it needs of JAX's internals is imported only when it is called."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxact._src.rounding.report import RoundingReport


def rounding_error(f: Callable[..., Any], /, *args: Any, reference: Any = "float64", **kwargs: Any) -> RoundingReport:
    """Runs `f` as `jit` would, and in float64 on the same inputs and random draws, and says which lines make the error.

    >>> def clock(start):
    ...     return jax.lax.fori_loop(0, 1000, lambda _, t: t + 0.01, start)
    >>> report = rounding_error(clock, 1e6)
    >>> print(f"{report.relative_error:.0e}", report.lines[0].cause)
    1e-05 absorption

    Args:
      f: a function that can be traced. Its side effects happen once, and nothing is donated.
      *args: its arguments. Arrays and floats are traced, and other values stay as they are.
      reference: "float64", or "float32" for a 16- or 8-bit program on a device that has no float64.
      **kwargs: its keyword arguments.

    Returns:
      The error, the lines with their shares of it, and what `f` returned.

    Raises:
      ValueError: if `reference` is neither of the two, or this is called under a transformation.
    """
    from jaxact._src.rounding import call

    if not callable(f):
        raise TypeError(f"rounding_error takes a function, not {type(f).__name__}.")
    name = reference if isinstance(reference, str) else np.dtype(reference).name
    if name not in ("float64", "float32"):
        raise ValueError(f"reference must be 'float64' or 'float32', not {reference!r}.")
    return call.analyse(f, args, kwargs, name)
