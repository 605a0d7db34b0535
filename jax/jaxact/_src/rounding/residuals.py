"""One operation's part in the error: its residual, weighted by the adjoint of its result.

The residual is the result, less the same operation in the reference type on the same operands.
"""

import dataclasses
import enum
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxact._src.errors.analysis import operations
from jaxact._src.rounding.precisions import Operation, widened, wider

ADDITIONS = operations.names("add add_any sub")
_BASIC = ADDITIONS | operations.names("convert_element_type div mul reduce_precision select_n sqrt square")
_INACCURATE = 2  # ULP.
_ABSORBED = 16  # A term is absorbed if it is under so many ULP of the sum.


class Part(enum.Enum):
    """The sums that are taken over an operation's elements."""

    TOTAL = enum.auto()
    SENSITIVITY = enum.auto()  # To a relative change in the result.
    # These are parts of the total.
    CONSTANT = enum.auto()
    ABSORBED = enum.auto()
    UNDERFLOW = enum.auto()
    INACCURATE = enum.auto()


@dataclasses.dataclass(frozen=True)
class Step:
    """Equal for operations that are alike."""

    operation: Operation
    reference: np.dtype
    adjoint: np.dtype
    dtype: Any  # Of the result, if it is measured.
    wanted: tuple[int, ...]  # The operands whose adjoints are needed.
    constants: tuple[tuple[int, float], ...]  # Those that were rounded, as they were written.

    @property
    def parts(self) -> list[Part]:
        name = self.operation.name
        if self.dtype is None:
            return []
        is_function = name in operations.ELEMENTWISE and name not in _BASIC
        special = {
            Part.CONSTANT: bool(self.constants),
            Part.ABSORBED: name in ADDITIONS,
            Part.UNDERFLOW: name not in ADDITIONS and name != "select_n",
            Part.INACCURATE: is_function,
        }
        return [Part.TOTAL, Part.SENSITIVITY, *(part for part, applies in special.items() if applies)]


@functools.partial(jax.jit, static_argnums=0)
def take(step: Step, operands: Sequence[Any], results: Sequence[Any], adjoints: Sequence[Any]) -> tuple[Any, Any]:
    """The adjoints of the wanted operands, and the sums. Results that have no adjoint have None."""
    sums = [np.float64(0).astype(step.reference)] * len(step.parts)
    if step.parts:
        wide = [widened(x, step.reference) for x in operands]
        written = [
            np.asarray(dict(step.constants)[i], x.dtype) if i in dict(step.constants) else x for i, x in enumerate(wide)
        ]
        exact, nearly = (step.operation(args, step.reference) for args in (written, wide))
        for row in zip(adjoints, results, exact, nearly):
            sums = sums if row[0] is None else [*map(jnp.add, sums, _sums(step, wide, *row))]
    return _operand_adjoints(step, operands, adjoints), sums


def _sums(
    step: Step, operands: Sequence[Array], adjoint: Array, result: Array, exact: Array, nearly: Array
) -> Sequence[Array]:
    info, size = jnp.finfo(step.dtype), abs(exact)
    result, adjoint = widened(result, step.reference), widened(adjoint, step.reference)
    total, own = _finite((adjoint * (result - exact)).real), _finite((adjoint * (result - nearly)).real)
    terms = {
        Part.TOTAL: lambda: total,
        Part.SENSITIVITY: lambda: _finite(abs(adjoint) * size),
        Part.CONSTANT: lambda: total - own,
        Part.ABSORBED: lambda: own * (jnp.minimum(*map(abs, operands)) < _ABSORBED * float(info.eps) * size),
        Part.UNDERFLOW: lambda: own * (size < float(info.tiny)),
        Part.INACCURATE: lambda: own * (abs(result - nearly) > _INACCURATE * float(info.eps) * size),
    }
    arrays = [terms[part]() for part in step.parts]
    zeros = [np.zeros((), x.dtype) for x in arrays]
    found = lax.reduce(arrays, zeros, lambda a, b: [*map(lax.add, a, b)], range(total.ndim))
    return [x.astype(step.reference) for x in found]


def _operand_adjoints(step: Step, operands: Sequence[Any], adjoints: Sequence[Any]) -> Sequence[Any]:
    def apply(*wanted: Array) -> list[Array]:
        given = dict(zip(step.wanted, wanted))
        results = step.operation([given.get(i, widened(x, step.adjoint)) for i, x in enumerate(operands)], step.adjoint)
        return [result for result, adjoint in zip(results, adjoints) if adjoint is not None]

    if not step.wanted:
        return []
    _, pull_back = jax.vjp(apply, *(widened(operands[i], step.adjoint) for i in step.wanted))
    found = pull_back([adjoint for adjoint in adjoints if adjoint is not None])
    # A slope may be infinite where the adjoint is zero, as beside a mask.
    is_tame = step.operation.name in ADDITIONS or step.operation.name not in operations.ELEMENTWISE | {"dot_general"}
    return found if is_tame else [*map(_finite, found)]


def zero_adjoint(aval: Any, adjoint: np.dtype) -> Array:
    return jnp.zeros(aval.shape, wider(aval.dtype, adjoint))


def _finite(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0)
