"""Puts a fault down to a singular point of the function that the user called, if the facts bear that out."""

import dataclasses
from collections.abc import Iterable

from jaxact._src.errors.report.origin import Origin, Source
from jaxact._src.errors.report.singularities import GRADIENTS, VALUES, Sign, Singularity

_CAST = "convert_element_type"


@dataclasses.dataclass(frozen=True)
class Cause:
    function: str
    why: str
    fix: str
    in_gradient: bool = False
    owns_infinity: bool = False  # Any infinity was made on the way, inside the function.


def cause_of(origin: Origin) -> Cause | None:
    if origin.kind not in ("nan", "divide") or origin.nan_source or met_nan_padding(origin):
        return None
    if origin.operation == _CAST and origin.kind == "nan" and str(origin.dtype).startswith("float8"):
        fix = f"scale it down first, or clip it to jnp.finfo(jnp.{origin.dtype}).max"
        return Cause(f"a cast to {origin.dtype}", "the value is out of range, and this type has no infinity", fix)
    return _at_an_earlier_pole(origin) or _in_its_own_function(origin)


def met_nan_padding(origin: Origin) -> bool:
    """In the forward pass, a NaN among the operands is the one that JAX returns for an argument it rejects."""
    return origin.backward and was_given_a_nan(origin)


def was_given_a_nan(origin: Origin) -> bool:
    if origin.operands:
        return any(value != value for value in origin.operands)
    return any(operand.has_nan for operand in origin.magnitudes)


def fix_for_the_infinity(origin: Origin) -> str | None:
    """A value is infinite where its slope is, and the same margin mends both."""
    source = origin.infinity_source
    row = _row(GRADIENTS, source.called, Sign.POLE, origin) if source and source.has_pole else None
    return row.fix if row else None


def _at_an_earlier_pole(origin: Origin) -> Cause | None:
    """An infinite slope becomes a NaN wherever it is next multiplied by zero."""
    source = origin.infinity_source
    if not (source and source.called and (source.has_pole or source.is_piece)):
        return None
    is_a_slope = origin.differentiated and source.is_piece and source.operation != "log" and not _is_within(origin)
    row = _row(GRADIENTS, source.called, _sign_of(source), origin) if origin.backward or is_a_slope else None
    return Cause(source.called, row.why, row.fix, in_gradient=True, owns_infinity=True) if row else None


def _in_its_own_function(origin: Origin) -> Cause | None:
    sign, function = _sign(origin), origin.called or ""
    is_in_a_rule = origin.backward or (origin.differentiated and origin.is_piece)
    is_a_slope = origin.backward or (is_in_a_rule and origin.operation == "digamma")  # It is that of lgamma.
    if not is_a_slope and (row := _row(VALUES, function, sign, origin)):
        return Cause(function, row.why, row.fix, owns_infinity=_is_within(origin))
    if is_in_a_rule and (row := _row(GRADIENTS, function, sign, origin)):
        return Cause(function, row.why, row.fix, in_gradient=True, owns_infinity=_is_within(origin))
    return None


def _sign(origin: Origin) -> Sign:
    if source := origin.infinity_source:
        return _sign_of(source) if _is_within(origin) else Sign.INFINITY
    if origin.divides_by_zero or (origin.operation == "div" and origin.operands[1:] == (0,)):
        return Sign.POLE
    if origin.operands:
        return Sign.INFINITY if any(abs(value) == float("inf") for value in origin.operands) else Sign.DOMAIN
    return Sign.INFINITY if any(operand.has_infinity for operand in origin.magnitudes) else Sign.DOMAIN


def _sign_of(infinity: Source) -> Sign:
    """JAX writes an infinity both for the value at a pole and, less itself, to make a NaN that has a gradient."""
    return Sign.FINITE if infinity.is_written else Sign.POLE if infinity.has_pole else Sign.OVERFLOW


def _is_within(origin: Origin) -> bool:
    """Whether the infinity was made in the same call of a function as the NaN."""
    source = origin.infinity_source
    return source is not None and (source.called, source.location) == (origin.called, origin.location)


def _row(table: Iterable[Singularity], function: str | None, sign: Sign, origin: Origin) -> Singularity | None:
    fitting = (row for row in table if function in row.functions.split() and sign & row.signs)
    return next((row for row in fitting if row.when(origin)), None)
