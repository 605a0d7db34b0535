"""Finds the elements in which an operation overflowed, and follows them for as long as that matters."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from jaxact._src.errors.analysis import operations, overflow
from jaxact._src.errors.passes import code_ops, codes, propagation
from jaxact._src.errors.passes.propagation import Codes, Step
from jaxact._src.rewrite.builder import Atom, Builder, bare_var, type_of
from jaxact._src.rewrite.walk import Graph, Op

# The sign of the infinities that these leave out of their results; 0 for both.
_IGNORING = {"argmax": 0, "argmin": 0, "cummax": -1, "cummin": 1, "reduce_max": -1, "reduce_min": 1}
_IGNORING |= {"reduce_window_max": -1, "reduce_window_min": 1}


def overflowed(graph: Graph, builder: Builder, op: Op, read: Callable[[Atom], Atom] = lambda atom: atom) -> Atom:
    """Where in its result an operation went past its type, from operands that had not."""
    result = op.outputs[0]
    if not overflow.is_float(result):
        return _wrapped(builder, op)
    given = [
        builder.emit(_irregular, read(x), is_pole=_is_pole(op, i)) if overflow.is_float(x) else None
        for i, x in enumerate(op.inputs)
    ]
    [earlier] = propagation.propagate(Step(graph, builder, op, given))[:1]
    return builder.emit(_newly_infinite, read(result), earlier)


def _is_pole(op: Op, position: int) -> bool:
    return overflow.hidden_operand(op) == position


def _irregular(value: Array, *, is_pole: bool) -> Array:
    irregular = lax.bitwise_not(lax.is_finite(value))
    return code_ops.where(irregular | (value == 0) if is_pole else irregular, jnp.uint32(codes.FAULT))


def _newly_infinite(result: Array, earlier: Array | None) -> Array:
    return jnp.isinf(result) if earlier is None else jnp.isinf(result) & (earlier == 0)


def _wrapped(builder: Builder, op: Op) -> Atom:
    """Wrapping changes a result by far more than the same operation on floats is off."""
    [result] = op.outputs
    if op.name == "convert_element_type":
        return builder.emit(_is_beyond, op.inputs[0], dtype=type_of(result).dtype)
    floats = [builder.emit(lax.convert_element_type, atom, new_dtype=np.float32) for atom in op.inputs]
    estimate = bare_var(type_of(result).shape, np.float32)
    untyped = dict.fromkeys(op.params.keys() & {"out_dtype", "out_sharding", "preferred_element_type"})
    builder.add(op.eqn.replace(floats, [estimate], params=op.params | untyped))
    return builder.emit(_is_far_off, result, estimate)


def _is_beyond(value: Array, *, dtype: np.dtype) -> Array:
    limits = jnp.iinfo(dtype)
    if jnp.issubdtype(value.dtype, jnp.integer):
        return (value < limits.min) | (value > limits.max)
    value = value.astype(jnp.promote_types(value.dtype, np.float32))
    return (value < float(limits.min - 1)) | (value >= float(limits.max + 1))


def _is_far_off(result: Array, estimate: Array) -> Array:
    return ~(jnp.abs(estimate - result.astype(np.float32)) < float(jnp.iinfo(result.dtype).max))


def without_harmless(builder: Builder, op: Op, given: Codes) -> Codes:
    """The operands' codes, less those of overflows that the operation takes to the right limit or wraps on purpose."""

    def remaining(position: int, atom: Atom, entry: Atom | None) -> Atom | None:
        if entry is None or isinstance(atom, Literal):
            return entry
        if not overflow.is_float(atom):
            is_unsigned = op.name == "convert_element_type" and jnp.issubdtype(
                op.params["new_dtype"], jnp.unsignedinteger
            )
            is_hashed = (op.name in overflow.HASHING or is_unsigned) and type_of(atom).dtype != np.bool_
            return builder.emit(_without_overflows, entry, None) if is_hashed else entry
        if op.name in _IGNORING:
            return builder.emit(_unless_ignored, entry, atom, sign=_IGNORING[op.name])
        is_cast = op.name == "convert_element_type" and type_of(op.outputs[0]).dtype != np.bool_
        if op.name not in operations.ELEMENTWISE or op.name == "select_n" or is_cast:
            return entry
        return builder.emit(_unless_saturated, entry, atom, op.outputs[0], is_hidden=_is_pole(op, position))

    return [*map(remaining, range(len(given)), op.inputs, given)]


def _without_overflows(entry: Array, condition: Array | None) -> Array:
    found = code_ops.is_overflow(entry)
    return code_ops.cleared(found if condition is None else found & condition, entry)


def _unless_ignored(entry: Array, operand: Array, *, sign: int) -> Array:
    return _without_overflows(entry, operand == sign * np.inf if sign else jnp.isinf(operand))


def _unless_saturated(entry: Array, operand: Array, result: Array, *, is_hidden: bool) -> Array:
    conditions = [jnp.isinf(operand), code_ops.is_finite(result), *[entry % 2 == 0] * is_hidden]
    return _without_overflows(entry, functools.reduce(jnp.logical_and, conditions))
