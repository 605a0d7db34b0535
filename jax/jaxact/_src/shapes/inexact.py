"""A dimension times a float, or over anything, is an array. JAX's error for using that as a size gains the remedy."""

import collections
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from jaxact._src.compat import patches, shapes_internals

_LARGEST_DENOMINATOR = 10_000

# The latest such operations: where each was, in the words of JAX's errors, and what to write in its place.
_remedies: collections.deque[tuple[str, str]] = collections.deque(maxlen=256)


def note(symbol: str, operand: Any) -> None:
    """Hears that the user's current line computes `dim * operand` or `dim / operand`."""
    if isinstance(operand, shapes_internals.DimExpr):
        written, exact = f"dim {symbol} other", "dim // other"
    elif isinstance(operand, int | float) and 0 < operand < math.inf:
        ratio = Fraction(operand) if symbol == "*" else 1 / Fraction(operand)
        top, bottom = ratio.limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio()
        written = f"dim {symbol} {operand}"
        exact = "dim" + f" * {top}" * (top != 1) + f" // {bottom}" * (bottom != 1)
    else:
        return
    remedy = f"`{written}` of a symbolic dimension is an array. For a size, write `{exact}`, which rounds down."
    _remedies.append((shapes_internals.current_line(), remedy))


def _with_remedies(stock: Callable[[Any], str]) -> Callable[[Any], str]:
    def describe_origin(tracer: Any) -> str:
        text = stock(tracer)
        return "\n\n".join([text, *dict.fromkeys(remedy for line, remedy in [*_remedies] if line and line in text)])

    return describe_origin


patches.apply({"describe a tracer's origin": _with_remedies})
