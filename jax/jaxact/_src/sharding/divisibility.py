"""Whether the devices along some mesh axes divide a dimension."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

from jaxact import shapes
from jaxact._src.compat import shapes_internals
from jaxact._src.sharding.problems import Kind, Problem, Severity, listed
from jaxact._src.sharding.sizes import Size

_prove = functools.lru_cache(maxsize=1024)(shapes.prove)


def remainder_problem(
    dimension: int, size: Size, axes: Sequence[Hashable], ways: int, severity: Severity
) -> Problem | None:
    """`None` if `ways` divides `size`: for a symbolic size, if that is proved for all values of its variables."""
    if isinstance(size, int):
        if size % ways == 0:
            return None
        failure = f"{'does' if len(axes) == 1 else 'do'} not divide"
        fix = f"Pad it to {size + -size % ways}, use a number of devices that divides it, or leave it unsharded."
    else:
        claim = f"mod({size}, {ways}) == 0"
        match _prove(claim, _constraints(size.scope)):
            case shapes.Proved():
                return None
            case shapes.Refuted(counterexample):
                values = ", ".join(f"{name} = {value}" for name, value in counterexample.items())
                failure = f"{'does' if len(axes) == 1 else 'do'} not divide when {values}"
            case shapes.Unknown(reason):
                failure = f"could not be proved to divide ({reason})"
        fix = f"Write it as a multiple of {ways}, or add the constraint {claim!r}."
    divider = f"mesh {'axis' if len(axes) == 1 else 'axes'} {listed(axes)} ({ways} devices)"
    return Problem(
        Kind.INDIVISIBLE, f"Dimension {dimension} has size {size}, which {divider} {failure}.", fix, severity
    )


def _constraints(scope: Any) -> tuple[str, ...]:
    return scope.constraints if isinstance(scope, shapes.SymbolicScope) else shapes_internals.constraint_texts(scope)
