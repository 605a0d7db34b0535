"""Every private name of JAX that jaxact uses. No other module imports `jax._src`."""

# ruff: noqa: F401

import contextlib
import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxact._src.compat.versions import UnsupportedJaxError

try:
    from jax._src import (
        api,
        array,
        callback,
        config,
        core,
        debugging,
        dispatch,
        distributed,
        dtypes,
        effects,
        named_sharding,
        partition_spec,
        pjit,
        shard_map,
        source_info_util,
        stages,
        traceback_util,
    )
    from jax._src import flattree as flat_tree
    from jax._src import mesh as meshes
    from jax._src.export import shape_poly, shape_poly_decision
    from jax._src.interpreters import ad, batching, mlir, partial_eval, pxla
    from jax._src.interpreters.pxla import batched_device_put
    from jax._src.lib import jax_jit, xla_client
    from jax._src.numpy import array_constructors, einsum
    from jax._src.numpy.util import promote_args_inexact
    from jax._src.sharding_impls import UNSPECIFIED, UnspecifiedValue
    from jax._src.state.discharge import discharge_state
    from jax._src.state.types import AbstractRef
    from jax._src.tree_util import dispatch_registry, tracing_registry
    from jax._src.xla_metadata_lib import current_xla_metadata, update_metadata

    ArrayImpl = array.ArrayImpl
    DebugInfo = core.DebugInfo
    EqnContext = core.JaxprEqnContext
    AxisEffect = core.NamedAxisEffect
    Transform = source_info_util.Transform
    Traceback = source_info_util.Traceback
    float0 = jax.dtypes.float0
    call_p = core.eval_jaxpr_p
    eval_context = core.eval_context
    outside_transformations = core.trace_state_clean
    post_hook = api._post_hook_state
    source_context = source_info_util._source_info_context
    xla_metadata = config.xla_metadata_context_manager
    make_array, device_put = array_constructors.array, api.device_put
    run_jaxpr = pjit._pjit_call_impl_python
    _move_mutable_consts = pxla._move_mutable_consts
    _lower_hijax = partial_eval.lower_jaxpr2
    _export_buffer = ArrayImpl.__buffer__
    _array_to_numpy = ArrayImpl._single_device_array_to_np_array_did_copy

    DimExpr = shape_poly._DimExpr
    DimTerm = shape_poly._DimTerm
    DimFactor = shape_poly._DimFactor
    BoundsPrecision = shape_poly.BoundsPrecision
    Comparator = shape_poly.Comparator
    UnexpectedDimVar = shape_poly.UnexpectedDimVar
    DecisionByElimination = shape_poly_decision._DecisionByElimination
    dim_value_dtype = core.dim_value_dtype
    canonicalize_slice = core.canonicalize_slice
    max_dim = core.max_dim
    min_dim = core.min_dim
except (ImportError, AttributeError) as error:
    raise UnsupportedJaxError(jax.__version__, str(error)) from error


# Jaxprs


def scan_layout(params: dict[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    constants, carry, _ = params["ft_in"].unpack()
    return len(constants), len(carry)


def scan_params(constants: int, carry: int, xs: int, ys: int) -> dict[str, Any]:
    """The parameters that tell a scan what its operands and results are."""
    nones = flat_tree.nones
    return {
        "ft_in": flat_tree.pack((nones(constants), nones(carry), nones(xs))),
        "ft_out": flat_tree.pack((nones(carry), nones(ys))),
    }


def unnamed(name: str) -> Any:
    """Debug information for a jaxpr whose arguments and results have no names."""
    return DebugInfo("jit", name, None, None)


def simplified(jaxpr: Any) -> Any:
    """`jaxpr` in XLA's own types and without dead code, with all its inputs and outputs."""
    lowered = _lower_hijax(jaxpr) if jaxpr.is_high else jaxpr
    return partial_eval.dce_jaxpr(lowered, True, instantiate=True)[0]


def discharge_refs(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """A pure form of `jaxpr`, and the Refs that it closed over.

    Those Refs' values follow the inputs, and the final value of every Ref follows the outputs.
    """
    opened, closed_over = _move_mutable_consts(jaxpr)
    return discharge_state(opened), closed_over


def uses_refs(jaxpr: Any) -> bool:
    from_outside = any(isinstance(var.aval, AbstractRef) for var in (*jaxpr.constvars, *jaxpr.invars))
    return from_outside or any(isinstance(effect, core.InternalMutableArrayEffect) for effect in jaxpr.effects)


def wrap_batching_rule(primitive: Any, wrapper: Callable[[Any], Any]) -> None:
    batching.fancy_primitive_batchers[primitive] = wrapper(batching.fancy_primitive_batchers[primitive])


def record_own_tracebacks() -> None:
    """While it evaluates a jaxpr, JAX gives whatever it traces the traceback of the current equation.

    That leaves the first caller's line in the cached trace of a `jit`, and on jax 0.11 loses those of a `custom_vjp`.
    """

    def afresh(stock: Callable[..., Any]) -> Callable[..., Any]:
        def trace(*args: Any, **params: Any) -> Any:
            forward = source_context.context
            source_context.context = source_info_util.SourceInfo(None, forward.name_stack)
            try:
                return stock(*args, **params)
            finally:
                source_context.context = forward

        return trace

    if not hasattr(source_info_util, "extend_traceback"):
        ad.fancy_transposes[ad.custom_lin_p] = afresh(ad.fancy_transposes[ad.custom_lin_p])
    pjit._trace_for_jit = afresh(pjit._trace_for_jit)
    memoize = partial_eval._memoize  # Of the rules of a `custom_jvp`, which are traced when they are first needed.
    partial_eval._memoize = lambda rule: memoize(afresh(rule))


def hide_from_tracebacks(folder: str) -> None:
    """JAX then filters the frames of those files out of an exception's traceback, as it does its own."""
    traceback_util.register_exclusion(folder)


def allow_everywhere(effect_type: type) -> None:
    """Lets an effect stand in control flow, under `remat` and in custom derivatives."""
    effects.lowerable_effects.add_type(effect_type)
    effects.control_flow_allowed_effects.add_type(effect_type)
    effects.custom_derivatives_allowed_effects.add_type(effect_type)
    effects.remat_allowed_effects.add_type(effect_type)


Effect = effects.Effect


# Contexts


@contextlib.contextmanager
def top_level() -> Iterator[None]:
    """Leaves every transformation, and the XLA metadata that is in force."""
    with eval_context(), config.UserContext(xla_metadata, None), jax.disable_jit(False):
        yield


@contextlib.contextmanager
def own_tracing() -> Iterator[None]:
    """Tracing that no option of the user's affects."""
    with (
        top_level(),
        config.eager_constant_folding(False),
        jax.no_tracing(False),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield


@contextlib.contextmanager
def untyped_tracing() -> Iterator[None]:
    """The same, with no mesh."""
    with own_tracing(), config.UserContext(meshes.abstract_mesh_context_manager, meshes.empty_abstract_mesh):
        yield


def without_metadata(context: Any, key: str) -> Any:
    """An equation's context, less one entry of its XLA metadata."""
    with top_level(), context.manager:
        xla_metadata.set_local(update_metadata(xla_metadata.value, {key: None}))
        return EqnContext()


# Calls and arrays


def dynamic_arguments(jitted: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The leaves of the arguments to a jitted function that are not static."""
    static = jitted._jit_info.static_argnums, jitted._jit_info.static_argnames
    return jax_jit.parse_arguments(args, tuple(kwargs.values()), tuple(kwargs), *static, tracing_registry)[1]


def python_function(jitted: Any) -> Any:
    """None for the function that JAX makes to run a bare jaxpr."""
    return getattr(jitted, "_fun", None)


def local_value(value: Any) -> Any:
    """A replicated array as NumPy's, without the hooks on reading an array."""
    return _array_to_numpy(value)[0]


def read_bits(array: Any) -> int:
    """A small replicated array as one integer. Where the buffer protocol applies, on one CPU, it is far faster."""
    try:
        return int.from_bytes(_export_buffer(array, 0), sys.byteorder)
    except BufferError:
        return int.from_bytes(local_value(array).tobytes(), sys.byteorder)


def flat_view(array: Any, dtype: Any) -> np.ndarray:
    """The elements of an array on one CPU, in any order. It cannot be donated while the view lasts."""
    try:
        return np.frombuffer(_export_buffer(array, 0), dtype)
    except BufferError:  # It has a layout of its own.
        return np.ravel(local_value(array))


def local_shards(array: Any) -> Sequence[Any]:
    """The array on each of this process's devices, with no copy."""
    return array._arrays


def copy_on_device(value: Any) -> Any:
    """A copy that does not wait for the array, and that needs nothing compiled."""
    if type(value) is not ArrayImpl:
        return jax.random.wrap_key_data(copy_on_device(value._base_array), dtype=value.dtype)
    sharding, always = value.sharding, xla_client.ArrayCopySemantics.ALWAYS_COPY
    place = [sharding._internal_device_list], [sharding]
    return xla_client.batched_copy_array_to_devices_with_sharding([value], *place, [always])[0]


def forget_executables(jitted: Any) -> None:
    """Makes the next call of a jitted function come through Python. It is not traced again."""
    jitted._clear_cache()


def compile_jaxpr(types: Sequence[Any], params: dict[str, Any]) -> None:
    """Compiles a `jit` for arguments of these `argument_types`, so that its first call finds it in JAX's caches."""
    params = params | {"lowering_platforms": None, "lowering_parameters": mlir.LoweringParameters()}
    pjit._resolve_and_lower(types, **params, pgle_profiler=None).compile()


def argument_types(args: Sequence[Any]) -> list[Any]:
    """Each has the `sharding` of its argument, which is None unless that is on a device."""
    return [pjit.convert_to_metaty(arg) for arg in args]


def lower_to_callback(context: Any, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """A call of a Python function, which in a `shard_map` is made by each device."""
    sharding = callback._callback_op_sharding(context.module_context.axis_context, None, context.avals_out)
    options = {"has_side_effect": False, "returns_token": False, "sharding": sharding}
    types = context.avals_in, context.avals_out
    return callback.emit_python_callback(context, function, None, list(operands), *types, **options)[0]


def ref_buffer(ref: Any) -> Any:
    return ref._refs._buf


def devices_in_order(sharding: Any) -> Sequence[Any]:
    return sharding._device_assignment


def distributed_client() -> Any:
    """The key-value store that the processes of `jax.distributed` share, or None."""
    return distributed.global_state.client


def is_coordinator() -> bool:
    return distributed.global_state.service is not None


def after_distributed_starts(tell: Callable[[], None]) -> None:
    state = distributed.global_state
    initialize = state.initialize

    def initialize_and_tell(*args: Any, **kwargs: Any) -> None:
        initialize(*args, **kwargs)
        tell()

    state.initialize = initialize_and_tell  # type: ignore[method-assign]


# Symbolic shapes


def register_dimension_type(cls: Any) -> None:
    """Enters a subclass of `DimExpr` in the tables that JAX keys by exact type."""
    core.pytype_aval_mappings[cls] = core.pytype_aval_mappings[DimExpr]
    dtypes.register_weak_scalar_type(cls)
    dtypes.python_scalar_types.add(cls)
    dtypes.python_scalar_types_to_dtypes[cls] = dtypes.python_scalar_types_to_dtypes[DimExpr]
    dtypes.register_canonicalize_value_handler(cls, None)
    einsum._poly_einsum_handlers[cls] = einsum._poly_einsum_handlers[DimExpr]


def constraint_texts(scope: Any) -> tuple[str, ...]:
    """The constraints of one of JAX's own scopes, as they were written."""
    return tuple(constraint.debug_str for constraint in scope._explicit_constraints)


# Hooks


def wrap(place: str, wrapper: Callable[[Any], Any]) -> None:
    """Replaces one of JAX's functions with `wrapper(function)`."""
    owner, name = _HOOKS[place]
    original = getattr(owner, name, None)
    if original is None:
        raise UnsupportedJaxError(jax.__version__, f"it has no {name}")
    setattr(owner, name, wrapper(original))


_HOOKS: dict[str, tuple[Any, str]] = {
    "call from Python": (pjit, "_run_python_pjit"),
    "run a jaxpr": (pjit, "_pjit_call_impl_python"),
    "prepare the fast path": (pjit, "_get_fastpath_data"),
    "write metadata": (mlir, "wrap_xla_metadata_in_place"),
    "lower ahead of time": (stages.Traced, "lower"),
    "call ahead of time": (stages.Compiled, "__call__"),
    "read an array": (ArrayImpl, "_value"),
    "export a buffer": (ArrayImpl, "__buffer__"),
    "export by DLPack": (ArrayImpl, "__dlpack__"),
    "take a shard": (ArrayImpl, "addressable_data"),
    "wait for an array": (ArrayImpl, "block_until_ready"),
    "wait for arrays": (xla_client, "batched_block_until_ready"),
    "delete an array": (ArrayImpl, "delete"),
    "copy arrays": (dispatch, "_batched_device_put_impl"),
    "debug callback": (debugging.debug_callback_p, "impl"),
    "debug print": (debugging.debug_print_p, "impl"),
    "pure callback": (callback.pure_callback_p, "impl"),
    "io callback": (callback.io_callback_p, "impl"),
}


def jit_params(traced: Any) -> dict[str, Any]:
    return traced._params


def traced_argument_types(traced: Any) -> list[Any]:
    return list(traced._meta_tys_flat)


def with_jit_params(traced: Any, params: dict[str, Any]) -> Any:
    changed = copy.copy(traced)
    changed._params, changed._lojax = params, None
    return changed


def lowering_of(lowered: Any) -> Any:
    return lowered._lowering


def set_lowering(lowered: Any, lowering: Any) -> None:
    lowered._lowering = lowering


def lowers_for_export(context: Any) -> bool:
    return bool(context.module_context.lowering_parameters.for_export)


def executable_of(compiled: Any) -> Any:
    return compiled._executable


# The attributes of an executable that have an entry for each output.
PER_OUTPUT = ("out_avals", "_out_shardings", "_xla_out_layouts")
# The one that `serialize_executable` stores.
SERIALIZED = "_unloaded_executable"
