"""The test for a NaN that an operation made, among others that it was given."""

import functools
from collections.abc import Callable
from typing import Any

from jax import Array

from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.passes import code_ops
from jaxact._src.rewrite.builder import Atom, Builder
from jaxact._src.rewrite.walk import Op


def made_nan(analysis: Analysis, builder: Builder, op: Op, result: Atom, copy: Callable[[Atom], Atom]) -> Atom:
    """Where a result holds a NaN that no operand did. Unless the operation is elementwise, that is one answer."""
    operands = [copy(atom) for atom in op.inputs if analysis.may_be_nan(atom) and not analysis.is_library_nan(atom)]
    if op.name == "dot_general" and len(operands) == 2:
        return builder.emit(_made_in_a_product, copy(result), *operands, numbers=op.params["dimension_numbers"])
    return builder.emit(_made, copy(result), *operands, is_elementwise=op.name in operations.ELEMENTWISE)


def _made(result: Array, *operands: Array, is_elementwise: bool) -> Array:
    nans = [code_ops.is_nan(x) if is_elementwise else code_ops.is_nan(x).any() for x in (result, *operands)]
    return functools.reduce(lambda made, given: made & ~given, nans)


def _made_in_a_product(result: Array, left: Array, right: Array, *, numbers: Any) -> Array:
    """The NaNs of a product's operands fill whole rows and columns, so their number is known."""
    (left_summed, right_summed), (left_batch, right_batch) = numbers

    def sound_lines(x: Array, summed: tuple[int, ...], batch: tuple[int, ...]) -> Array:
        sound = ~code_ops.is_nan(x).any(summed, keepdims=True)
        order = [*batch, *(axis for axis in range(x.ndim) if axis not in batch)]
        return sound.transpose(order).sum(tuple(range(len(batch), x.ndim)), "int32")

    expected = sound_lines(left, left_summed, left_batch) * sound_lines(right, right_summed, right_batch)
    return ((~code_ops.is_nan(result)).sum(tuple(range(len(left_batch), result.ndim)), "int32") != expected).any()
