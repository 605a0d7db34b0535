"""The outcome for a fault that the program visibly dealt with: only its author knows whether that was meant."""

import dataclasses
from typing import Any, Literal

from jaxact._src.errors.report import render
from jaxact._src.errors.report.origin import Location, Origin

_HOW = {
    "rejected": "it made the program reject a candidate for the previous value",
    "retried": "it made a loop try again",
    "tested": "the program tested for it, and then only returned or printed it",
    "dropped": "it was in a result that was dropped, beside a sound one that was used",
    "overflow": "an overflow is only a warning, unless overflow='raise'",
    "masked": "it stood for an entry masked with -inf, and only failed a comparison",
}


@dataclasses.dataclass(frozen=True)
class Handled:
    how: Literal["rejected", "retried", "tested", "dropped", "masked", "overflow"]
    location: Location | None = None


class JaxValueWarning(RuntimeWarning):
    """A fault that the program dealt with. `origin` has the facts, and `handled` says what the program did.

    It is given once for each line. With `strict=True` it is an error.

    >>> import warnings, jax, jax.numpy as jnp, jaxact
    >>> step = jax.jit(lambda x: jnp.where(jnp.log(x - 2) < jnp.log(x), x - 2, x))
    >>> with warnings.catch_warnings(record=True) as seen:
    ...     x = jaxact.checked(step)(1.0)
    >>> seen[0].message.handled.how
    'rejected'
    """

    __module__ = "jaxact"

    def __init__(self, origin: Origin, handled: Handled) -> None:
        headline, *lines = render.report(origin).splitlines()
        place = handled.location
        at = f", at {render.short_path(place.file)}:{place.line}" if place and place != origin.location else ""
        shown = ("where:", "effect:", "fix:") if handled.how == "overflow" else "where:"
        details = [line for line in lines if line.lstrip().startswith(shown)]
        super().__init__("\n".join([headline, *details, f"  handled:  {_HOW[handled.how]}{at}"]))
        self.origin, self.handled = origin, handled

    def __reduce__(self) -> tuple[Any, ...]:
        return JaxValueWarning, (self.origin, self.handled)
