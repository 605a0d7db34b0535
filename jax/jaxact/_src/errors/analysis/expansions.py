"""Spells out the operations that hold a computation of their own, so that the checks see inside them."""

import contextlib
import functools
import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, JaxprEqn, Primitive, Var, jaxpr_as_fun, jaxprs_in_params
from jax.interpreters import mlir

from jaxact._src.compat import definitions, jax_internals, jaxpr_internals
from jaxact._src.errors.analysis import operations
from jaxact._src.rewrite import walk
from jaxact._src.rewrite.builder import Atom, Builder, type_of
from jaxact._src.rewrite.walk import Expansion
from jaxact._src.source.frames import Owner, owner_of

_LONGEST_FOLD = 64  # Steps. A longer reduction is folded in pieces, side by side.
_CAN_FAIL = operations.PARTIAL | operations.UPDATES | {"dynamic_slice", "gather", "integer_pow", "pow"}
_KNOWN_TO_HOLD_A_PROGRAM = operations.KERNELS | operations.SCATTERS | {"reduce_window", "select_and_scatter"}

uninitialized_p = Primitive(operations.UNINITIALIZED)
uninitialized_p.def_abstract_eval(lambda *, aval: aval)
mlir.register_lowering(uninitialized_p, lambda context, *, aval: [mlir.ir_constant(np.full((), np.nan, aval.dtype))])


def expansion_of(eqn: JaxprEqn, enclosing: Sequence[JaxprEqn]) -> Expansion | None:
    """None for an operation that is followed by a rule, or not at all."""
    name = eqn.primitive.name
    if name == "composite":  # A back end may have a kernel for it.
        return _as_a_model(walk.body_of(eqn))
    if (finder := FINDERS.get(name)) is None:
        return None if name in walk.CALLS else _of_a_library(eqn, enclosing) or _of_an_unknown_call(eqn)
    function = finder(eqn)
    if function is None or (jaxpr := _traced(eqn, enclosing, function)) is None:
        return None
    if name == "pallas_call":
        return Expansion(_with_uninitialized_memory(jaxpr), is_model=False)
    return Expansion(jaxpr, is_model=False) if name == "empty" else _as_a_model(jaxpr)


def _as_a_model(jaxpr: Jaxpr) -> Expansion | None:
    has_effects = any(not isinstance(effect, jax_internals.AxisEffect) for effect in jaxpr.effects)
    return None if has_effects or not jaxpr.outvars else Expansion(jaxpr, is_model=True)  # They would happen twice.


def _of_an_unknown_call(eqn: JaxprEqn) -> Expansion | None:
    """A primitive that holds a program, from a newer JAX or a library. It is a call if it looks like one."""
    bodies, name = [*jaxprs_in_params(eqn.params)], eqn.primitive.name
    if not bodies or name in _KNOWN_TO_HOLD_A_PROGRAM:
        return None
    [body, *others] = bodies
    is_alike = _types(body.invars) == _types(eqn.invars) and _types(body.outvars) == _types(eqn.outvars)
    expansion = _as_a_model(body) if is_alike and not (others or jaxpr_internals.uses_refs(body)) else None
    if expansion is None and any(walk.contains(body, _can_fail) for body in bodies):
        message = f"jaxact does not know the primitive {name!r}: a fault inside it is found only if it gives a NaN."
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return expansion


def _types(atoms: Sequence[Atom]) -> list[Any]:
    return [atom.aval.update_weak_type(False) for atom in atoms]


def _zeroed(eqn: JaxprEqn) -> Callable[..., Any] | None:
    """On an accelerator `empty` is whatever was in memory, and that may be NaNs. Zeros will do as well."""
    params = eqn.params
    if not operations.can_be_nan(eqn.outvars[0]):
        return None
    return lambda: lax.full(params["shape"], 0, params["dtype"], sharding=params["out_sharding"])


def _of_a_library(eqn: JaxprEqn, enclosing: Sequence[JaxprEqn]) -> Expansion | None:
    """A primitive from outside JAX that is lowered as a JAX function is just a call of that function."""
    function = definitions.lowered_function(eqn.primitive)
    if function is None or not _is_a_librarys(function):
        return None
    jaxpr = _traced(eqn, enclosing, functools.partial(function, **eqn.params))
    if jaxpr is None or jaxpr_internals.uses_refs(jaxpr) or not jaxpr.effects <= eqn.effects:
        return None
    return Expansion(jaxpr, is_model=False) if _types(eqn.outvars) == _types(jaxpr.outvars) else None


@functools.cache
def _is_a_librarys(function: Callable[..., Any]) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is not None and owner_of(code.co_filename) > Owner.JAX


def _traced(eqn: JaxprEqn, enclosing: Sequence[JaxprEqn], function: Callable[..., Any]) -> Jaxpr | None:
    """Explicit sharding has no rule for some models. What cannot be traced at all stays opaque, for JAX to lower."""
    for is_typed in (True, False):
        with contextlib.suppress(Exception):
            return definitions.traced_in_place_of(eqn, enclosing, function, is_typed=is_typed)
    return None


def _with_uninitialized_memory(interpreter: Jaxpr) -> Jaxpr:
    """The interpreter fills outputs, scratch space and partial blocks with NaNs, which the user did not ask for."""
    builder = Builder()
    for eqn in interpreter.eqns:
        operands = list(eqn.invars)
        for position, atom in enumerate(operands):
            if operations.is_nan_literal(atom):
                operands[position] = filling = Var(atom.aval)
                builder.add(eqn.replace([], [filling], uninitialized_p, {"aval": atom.aval}, frozenset()))
        builder.add(eqn.replace(invars=operands))
    return interpreter.replace(eqns=builder.equations)


def _partitioned(eqn: JaxprEqn) -> Callable[..., Any] | None:
    """A model of a kernel would tell nothing more, and XLA could run it only by gathering its operands."""
    call = eqn.params["call"]
    return None if walk.contains(call, _is_kernel) else jaxpr_as_fun(call)


def _is_kernel(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in operations.KERNELS


def _can_fail(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name in _CAN_FAIL


def _on_each_element(scalar: Jaxpr, consts: Sequence[Any], *arrays: Array) -> list[Array]:
    function = functools.partial(jax.core.eval_jaxpr, scalar, consts)
    for _ in range(arrays[0].ndim):
        function = jax.vmap(function)
    return function(*arrays)


def _applied(eqn: JaxprEqn) -> Callable[..., Any] | None:
    """`.at[].apply` as a read, the function and a write. Of an index that repeats, only the first turn is modelled."""
    params, numbers = eqn.params, eqn.params["dimension_numbers"]
    if params["update_jaxpr"] is None:
        return None

    def model(operand: Array, indices: Array, updates: Array) -> Array:
        windows = iter(numbers.update_window_dims)
        flat = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
        sizes = [1 if axis in flat else updates.shape[next(windows)] for axis in range(operand.ndim)]
        old = lax.gather(operand, indices, lax.GatherDimensionNumbers(*numbers), sizes, mode="clip")
        [new] = _on_each_element(params["update_jaxpr"], params["update_consts"], old, updates)
        plain = params | {"update_jaxpr": None, "update_consts": ()}
        return eqn.primitive.bind(operand, indices, new, **plain)

    return model


def _reduced(eqn: JaxprEqn) -> Callable[..., Any] | None:
    """`lax.reduce` as loops, if anything in its function can fail. XLA is free to take the elements in any order."""
    scalar, axes, shape = eqn.params["jaxpr"], eqn.params["dimensions"], type_of(eqn.invars[0]).shape
    count = math.prod(shape[axis] for axis in axes)
    if not (isinstance(count, int) and count and walk.contains(scalar, _can_fail)):
        return None

    def fold(start: list[Array], rows: list[Array]) -> list[Array]:
        return lax.scan(lambda done, row: (_on_each_element(scalar, scalar.consts, *done, *row), None), start, rows)[0]

    def model(*args: Array) -> list[Array]:
        operands, starts, kept = args[: len(args) // 2], args[len(args) // 2 :], type_of(eqn.outvars[0]).shape
        rows = [jnp.moveaxis(x, axes, range(len(axes))).reshape(count, *kept) for x in operands]
        while (pieces := len(rows[0]) // _LONGEST_FOLD) > 1:
            cut = pieces * _LONGEST_FOLD
            beside = [x[:cut].reshape(pieces, _LONGEST_FOLD, *kept).swapaxes(0, 1) for x in rows]
            folded = fold([x[0] for x in beside], [x[1:] for x in beside])
            rows = [jnp.concatenate([head, x[cut:]]) for head, x in zip(folded, rows)]
        return fold([lax.broadcast(start, kept) for start in starts], rows)

    return model


FINDERS: dict[str, Callable[[JaxprEqn], Callable[..., Any] | None]] = {
    "custom_partitioning": _partitioned,
    "empty": _zeroed,
    "pallas_call": definitions.interpreted_kernel,
    "reduce": _reduced,
    "run_state": definitions.discharged_state,
    "scatter": _applied,
    **dict.fromkeys(definitions.SPARSE, definitions.sparse_definition),
}
