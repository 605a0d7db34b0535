"""One-line fixes for the common causes of a fault."""

import math
from collections.abc import Callable

from jaxact._src.errors.report.origin import Origin

_ROOTS = ("sqrt", "rsqrt", "cbrt", "pow")


def _infinity_from(origin: Origin, *operations: str, dtype: str | None = None) -> bool:
    source = origin.infinity_source
    return source is not None and source.operation in operations and dtype in (None, source.dtype)


def _second_operand(origin: Origin, operation: str, *makers: str) -> bool:
    """In eager code the maker is unknown."""
    return origin.operation == operation and origin.operand_makers[-1] in (*makers, None)


def _root_at_zero(origin: Origin) -> bool:
    return origin.derivative_of in _ROOTS or bool(
        origin.infinity_source and origin.infinity_source.derivative_of in _ROOTS
    )


def _hidden_from_the_value(origin: Origin) -> bool:
    return origin.kind == "nan" and origin.under_where and origin.effect is not None and origin.effect.backward_only


_HINTS: list[tuple[Callable[[Origin], bool], str]] = [
    (
        lambda origin: origin.kind == "overflow" and str(origin.dtype).startswith("int"),
        "use a wider integer type (int64 needs jax_enable_x64), or subtract an offset first; "
        "if it is meant to wrap, use an unsigned type",
    ),
    (
        lambda origin: origin.kind == "overflow" and origin.dtype == "float16",
        "float16 overflows above 65504: compute this in float32 or bfloat16, or scale the operands down",
    ),
    (
        _root_at_zero,
        "sqrt and norm have no gradient at zero: add an epsilon under the root, as in jnp.sqrt(jnp.sum(x**2) + 1e-12)",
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
        _hidden_from_the_value,
        "if a `where` guards this line, it hides the NaN from the value but not from the gradient: "
        "guard the operand too, as in f(jnp.where(ok, x, 1.0))",
    ),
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
        "the gradient is infinite at the edge of this function's domain: keep the operand inside it, with jnp.clip",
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
        lambda origin: origin.operation.startswith(("gather", "scatter")) and origin.library is None,
        "if this is meant, say so with mode='clip', 'fill' or 'drop'",
    ),
]


def hint(origin: Origin) -> str | None:
    if origin.nan_source is None:
        return next((text for applies, text in _HINTS if applies(origin)), None)
    return None
