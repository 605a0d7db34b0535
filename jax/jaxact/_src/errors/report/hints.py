"""One-line fixes: that of the function at fault, and those for mistakes that span several operations."""

import math
from collections.abc import Callable

from jaxact._src.errors.report import causes
from jaxact._src.errors.report.origin import Origin

_LOGARITHMS = ("log", "log1p", "log2", "log10")
_PRODUCTS = ("conv_general_dilated", "dot_general", "ragged_dot_general", "reduce_prod", "reduce_sum")
_LARGE, _GROWTH = 1e4, 10
_LEAST_NORMAL = {"bfloat16": 2.0**-126, "float32": 2.0**-126, "float64": 2.0**-1022}
_GUARD = "guard the operand too, as in f(jnp.where(ok, x, 1.0))"


def overflowed(origin: Origin) -> bool:
    """Whether the fault comes of numbers that grew too large, as far as the facts show."""
    if origin.kind != "nan" or origin.nan_source or causes.was_given_a_nan(origin):
        return False
    if source := origin.infinity_source:
        return not (source.has_pole or source.is_written)
    return origin.operation in _PRODUCTS and origin.certainty == "exact"


def _has_grown(origin: Origin) -> bool:
    """An infinity alone may be a mask, or the exponential of a modest number."""
    sizes = [array.largest for array in (*origin.magnitudes, origin.largest_argument) if array]
    series = ([abs(value) for value in history.values] for history in origin.recent if history.values)
    return max(sizes, default=0) >= _LARGE or any(values[-1] > _GROWTH * values[0] > 0 for values in series)


def _infinity_from(origin: Origin, *operations: str, dtype: str | None = None) -> bool:
    source = origin.infinity_source
    return source is not None and source.operation in operations and dtype in (None, source.dtype)


def _second_operand(origin: Origin, operation: str, *makers: str) -> bool:
    """In eager code the maker is unknown."""
    return origin.operation == operation and origin.operand_makers[-1] in (*makers, None)


def _divided_by_a_subnormal(origin: Origin) -> bool:
    least = _LEAST_NORMAL.get(str(origin.dtype), 0)
    return origin.operation == "div" and any(0 < abs(divisor) < least for divisor in origin.operands[1:])


def _guarding(origin: Origin) -> str | None:
    if origin.kind != "nan" or origin.effect is None or not origin.effect.backward_only:
        return None
    if reduction := origin.masked_by:
        mask = reduction if reduction.startswith("nan") else f"{reduction}(where=)"
        return f"if {mask} leaves this element out, it hides the NaN from the value but not from the gradient: {_GUARD}"
    if origin.under_where:
        return f"if a `where` guards this line, it hides the NaN from the value but not from the gradient: {_GUARD}"
    return None


type _Hints = list[tuple[Callable[[Origin], bool], str]]

# These know more than that there is a `where` somewhere...
_SURE: _Hints = [
    (
        lambda origin: origin.kind == "overflow" and str(origin.dtype).startswith("int"),
        "use a wider integer type (int64 needs jax_enable_x64), or subtract an offset first; "
        "if it is meant to wrap, use an unsigned type",
    ),
    (
        lambda origin: origin.kind == "overflow" and origin.dtype == "float16",
        "float16 overflows above 65504: compute this in float32 or bfloat16, or scale the operands down",
    ),
    (_divided_by_a_subnormal, "XLA takes a subnormal number for 0: rescale it, or work with logarithms"),
    (
        causes.met_nan_padding,
        "NaN padding that is left out of the value still reaches the gradient, since 0 * NaN is NaN: "
        "replace it before computing with it, as in jnp.where(ok, x, 0.0), and mask the result",
    ),
    (
        lambda origin: origin.operands == (-math.inf,) * 2 and _second_operand(origin, "sub", "reduce_max", "max"),
        "a softmax over a fully masked row is NaN: mask with a finite value such as -1e9, "
        "or use jax.nn.softmax(x, where=mask)",
    ),
    (
        lambda origin: origin.operation == "div" and _infinity_from(origin, "exp"),
        "exp overflowed: subtract the maximum first, or use jax.nn.softmax, log_softmax or sigmoid",
    ),
    (
        lambda origin: _infinity_from(origin, "convert_element_type", dtype="float16"),
        "float16 overflows above 65504: lower the loss scale, skip steps that are not finite, or use bfloat16",
    ),
    (
        lambda origin: _infinity_from(origin, "convert_element_type", dtype="float8_e5m2"),
        "float8_e5m2 overflows above 57344: scale the value down before the cast, or clip it",
    ),
]
# ...and these do not.
_LIKELY: _Hints = [
    (
        lambda origin: origin.operation == "mul" and not origin.backward and set(origin.operands) == {0, -math.inf},
        "0 * log(0) is NaN: use jax.scipy.special.xlogy, or put the infinity aside with jnp.where before multiplying",
    ),
    (
        lambda origin: origin.operands == (0, 0) and _second_operand(origin, "div", "reduce_sum"),
        "if an empty or fully masked sum is the divisor, guard it, as in total / jnp.maximum(count, 1)",
    ),
    (
        lambda origin: origin.backward and _infinity_from(origin, "pow", "rsqrt"),
        "the gradient is infinite at the edge of this function's domain: keep the operand inside it by a margin",
    ),
    (
        lambda origin: origin.operation in ("lu", "triangular_solve") and not origin.backward,
        "the matrix is singular: add a little to its diagonal, or use jnp.linalg.lstsq or pinv",
    ),
    (
        lambda origin: origin.operation == "cholesky",
        "the matrix is not positive definite: symmetrize it, and add a little to its diagonal",
    ),
    (
        lambda origin: (
            origin.kind == "oob" and origin.operation.startswith(("gather", "scatter")) and _is_the_users_index(origin)
        ),
        "if this is meant, say so with mode='clip', 'fill' or 'drop'",
    ),
]
_DIVERGED = (
    "the values grew until they overflowed: if this is training, lower the learning rate or clip the gradients; "
    "if a simulation, shorten the step"
)


def _is_the_users_index(origin: Origin) -> bool:
    return origin.kind == "oob" and origin.library is None


def _first(hints: _Hints, origin: Origin) -> str | None:
    return next((text for applies, text in hints if applies(origin)), None)


def fixes(origin: Origin) -> list[str]:
    """The likeliest fix, and at most one other."""
    if origin.nan_source:
        return []
    cause, guarding = causes.cause_of(origin), _guarding(origin)
    if cause is None:
        likely = _first(_LIKELY, origin) or causes.fix_for_the_infinity(origin)
        diverged = _DIVERGED if origin.kind == "nan" and overflowed(origin) and _has_grown(origin) else None
        found = [sure] if (sure := _first(_SURE, origin)) else [diverged, guarding or likely]
    elif cause.in_gradient and cause.function not in _LOGARITHMS:
        found = [cause.fix, guarding]
    else:  # The value would not have been finite either, had nothing masked it.
        found = [guarding, cause.fix]
    return [*filter(None, found)]
