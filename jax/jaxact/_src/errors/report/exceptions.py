"""The errors that the checks raise."""

from collections.abc import Callable, Mapping
from typing import Any

from jaxact._src.errors.report import render
from jaxact._src.errors.report.origin import Origin


class JaxValueError(ValueError):
    """A fault in a JAX program. `origin` has the facts, and `str(error)` the report.

    `arguments` and `keywords` are those of the failing call, with a copy of each array that it donated. Both are None
    if the call cannot be run again, or the error comes from another process.

    >>> import jax.numpy as jnp, jaxact
    >>> jaxact.set_error_if(jnp.array(3) > 2, "too many")
    >>> jaxact.raise_if_error()
    Traceback (most recent call last):
    jaxact.JaxValueError: too many...
    """

    __module__ = "jaxact"

    def __init__(self, origin: Origin, replay: Callable[[], Any] | None = None) -> None:
        super().__init__(render.report(origin))
        self.origin = origin
        self.arguments: tuple[Any, ...] | None = None
        self.keywords: dict[str, Any] | None = None
        self._replay = replay
        self._restored: Mapping[int, Any] = {}  # The copies, by the id of the array that was given.

    def replay(self) -> Any:
        """Runs the failing call again without `jit`, so that a debugger can step through it.

        It raises from the faulty line, with that line's variables in the traceback. Side effects happen again.

        Returns:
          What the function returns, if the fault does not recur.

        Raises:
          JaxValueError: from the faulty line.
          RuntimeError: if the call uses Refs, lost its arguments or was made in another process.
        """
        if self._replay is None:
            raise RuntimeError(
                "This call cannot be run again: it uses Refs, its arguments were lost, "
                "or the error comes from another process."
            )
        return self._replay()

    def __reduce__(self) -> tuple[Any, ...]:
        return error_for, (self.origin,)


class NaNError(JaxValueError):
    """A NaN reached a result, or changed one without showing in it."""

    __module__ = "jaxact"


class DivideError(JaxValueError):
    """The result of a division by zero was used."""

    __module__ = "jaxact"


class BoundsError(JaxValueError):
    """The result of an out-of-range index was used."""

    __module__ = "jaxact"


class ValueOverflowError(JaxValueError):
    """A value grew past its type, and that reached a result or changed one."""

    __module__ = "jaxact"


# A division by zero that makes a NaN can be caught as either, and is shown as a NaNError.
_Both = type("NaNError", (NaNError, DivideError), {"__module__": "jaxact", "__doc__": NaNError.__doc__})
_CLASSES = {
    "nan": NaNError,
    "divide": DivideError,
    "oob": BoundsError,
    "overflow": ValueOverflowError,
    "user": JaxValueError,
}


def error_for(origin: Origin, replay: Callable[[], Any] | None = None) -> JaxValueError:
    both = origin.kind == "nan" and origin.divides_by_zero
    return (_Both if both else _CLASSES[origin.kind])(origin, replay)


def full_report(error: JaxValueError) -> str:
    return f"{type(error).__name__}: {error}"
