"""The private names of JAX that the run-time checks use."""

# ruff: noqa: F401

import copy
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxact._src.compat.jaxpr_internals import EqnContext, top_level, xla_metadata
from jaxact._src.compat.versions import private_names

with private_names("errors"):
    from jax._src import (
        api,
        array,
        callback,
        config,
        core,
        distributed,
        effects,
        pjit,
        source_info_util,
        traceback_util,
    )
    from jax._src.interpreters import batching, mlir, partial_eval
    from jax._src.lib import jax_jit, xla_client
    from jax._src.tree_util import dispatch_registry, tracing_registry
    from jax._src.xla_metadata_lib import current_xla_metadata, update_metadata

    ArrayImpl = array.ArrayImpl
    AxisEffect = core.NamedAxisEffect
    eval_context = core.eval_context
    outside_transformations = core.trace_state_clean
    post_hook = api._post_hook_state
    source_context = source_info_util._source_info_context
    run_jaxpr = pjit._pjit_call_impl_python
    _export_buffer = ArrayImpl.__buffer__
    _array_to_numpy = ArrayImpl._single_device_array_to_np_array_did_copy

float0 = jax.dtypes.float0


# Tracing


def _afresh(stock: Callable[..., Any]) -> Callable[..., Any]:
    def trace(*args: Any, **params: Any) -> Any:
        forward = source_context.context
        source_context.context = source_info_util.SourceInfo(None, forward.name_stack)
        try:
            return stock(*args, **params)
        finally:
            source_context.context = forward

    return trace


_TRANSPOSING = "transpose a custom_vjp" + " in jax 0.11.0" * (jax.__version_info__ < (0, 11, 1))
# While it evaluates a jaxpr, JAX gives whatever it traces the traceback of the current equation. That leaves the first
# caller's line in the cached trace of a `jit`, and before jax 0.12.2 loses those of a `custom_vjp`.
OWN_TRACEBACKS: dict[str, Callable[[Any], Any]] = {
    "trace for jit": _afresh,
    "trace a rule later": lambda memoize: lambda rule: memoize(_afresh(rule)),
    **({} if hasattr(source_info_util, "extend_traceback") else {_TRANSPOSING: _afresh}),
}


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
    with jax.transfer_guard_device_to_host("allow"):
        return _array_to_numpy(value)[0]


def start_reading(value: Any) -> None:
    """Has a replicated array copied to the host as soon as it is computed, so that `local_value` need not wait."""
    with jax.transfer_guard_device_to_host("allow"):
        value.copy_to_host_async()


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


def is_for_export(options: dict[str, Any]) -> bool:
    """Whether these options of `Traced.lower` are those of `jax.export`."""
    return options.get("_private_parameters") is not None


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
