"""The definitions, in plain operations, of the primitives that are made of them."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Primitive

from jaxact._src.compat import jax_files, jax_internals, jaxpr_internals

# By format, since each has a module. What these leave out searches or sorts, so that every element meets every other.
_SPARSE = {
    "bcoo": ("dot_general", "dot_general_sampled", "extract", "spdot_general", "todense", "transpose"),
    "bcsr": ("dot_general", "extract", "todense"),
    "coo": ("matmat", "matvec", "todense"),
    "csr": ("matmat", "matvec", "todense"),
}
SPARSE = frozenset(f"{layout}_{name}" for layout, names in _SPARSE.items() for name in names)

_LOWER_FUN = jax_internals.mlir.lower_fun(print).__code__
_INDEXING = (os.path.join("numpy", "indexing.py"), os.path.join("lax", "slicing.py"))


def sparse_definition(eqn: JaxprEqn) -> Callable[..., Any] | None:
    """For one of `SPARSE`. A backend may call a library instead."""
    name = eqn.primitive.name
    module = sys.modules.get(f"jax.experimental.sparse.{name.partition('_')[0]}")
    function = getattr(module, f"_{name}_impl", None)
    return function and functools.partial(function, **eqn.params)


def discharged_state(eqn: JaxprEqn) -> Callable[..., Any] | None:
    """For `run_state`: its function, without the Refs."""
    function = getattr(sys.modules["jax._src.state.discharge"], "_run_state_impl", None)
    return function and functools.partial(function, **eqn.params)


def interpreted_kernel(eqn: JaxprEqn) -> Callable[..., Any] | None:
    """What a `pallas_call` is lowered to in interpret mode. The simulators of a TPU or a GPU run on the host."""
    params = dict(eqn.params)
    if params.pop("interpret") is not True:
        return None
    interpreter = sys.modules["jax._src.pallas.hlo_interpreter"]
    return functools.partial(interpreter.pallas_call_hlo_interpret, **params | {"debug": False})


def lowered_function(primitive: Primitive) -> Callable[..., Any] | None:
    """The function that `mlir.lower_fun` was given for a primitive, if that is its lowering on every platform."""
    mlir = jax_internals.mlir
    entry = mlir._lowerings.get(primitive)
    if entry is None or any(primitive in rules for rules in mlir._platform_specific_lowerings.values()):
        return None
    return _function_in(entry.rule) if getattr(entry.rule, "__code__", None) is _LOWER_FUN else None


@functools.cache
def _function_in(rule: Callable[..., Any]) -> Callable[..., Any]:
    return inspect.getclosurevars(rule).nonlocals["fun"]


def traced_in_place_of(
    eqn: JaxprEqn, enclosing: Sequence[JaxprEqn], function: Callable[..., Any], *, is_typed: bool
) -> Jaxpr:
    """A function of an equation's operands, traced with its named axes, and if `is_typed` its mesh and shardings."""
    avals: list[Any] = [atom.aval for atom in eqn.invars]
    meshes = [(e.params["mesh"], e.params["newly_manual_axes"]) for e in enclosing if e.primitive.name == "shard_map"]
    named_axes = [(axis, mesh.shape[axis]) for mesh, axes in meshes for axis in axes]
    with (
        jaxpr_internals.own_tracing(),
        eqn.ctx.manager if is_typed else jaxpr_internals.untyped_tracing(),
        jax_internals.core.extend_axis_env_nd(named_axes),
    ):
        return jax.make_jaxpr(function)(*(a if is_typed else jax.ShapeDtypeStruct(a.shape, a.dtype) for a in avals))


def is_indexing_file(filename: str) -> bool:
    """Whether a file is one in which JAX prepares the indices that it was given."""
    return jax_files.is_jax_file(filename) and filename.endswith(_INDEXING)
