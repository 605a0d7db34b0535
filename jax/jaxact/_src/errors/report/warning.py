"""The outcome for a fault that is reported while the program goes on."""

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
    "warned": "this category is set to warn, so the program goes on, and more faults at this line are only counted",
    "masked": "it stood for an entry masked with -inf, and only failed a comparison",
}


@dataclasses.dataclass(frozen=True)
class Handled:
    how: Literal["rejected", "retried", "tested", "dropped", "masked", "overflow", "warned"]
    location: Location | None = None


class JaxValueWarning(RuntimeWarning):
    """A fault that the program dealt with, or whose category is set to "warn". It is given once for each line.

    `origin` has the facts, and `handled` says why it is no error.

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
        rule = [lines.pop()] if render.allow_rule(origin) else []
        details = [line for line in lines if handled.how == "warned" or line.lstrip().startswith(shown)]
        super().__init__("\n".join([headline, *details, f"  handled:  {_HOW[handled.how]}{at}", *rule]))
        self.origin, self.handled = origin, handled

    def __reduce__(self) -> tuple[Any, ...]:
        return JaxValueWarning, (self.origin, self.handled)
