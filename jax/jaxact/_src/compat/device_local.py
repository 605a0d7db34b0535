"""A maximum that each device takes of its own parts of some arrays, however XLA has sharded them.

XLA is told that the result is replicated, so nothing is sent until `across_devices`. An ordinary reduction would add a
collective for each array, and on an automatic mesh no `shard_map` can be written, as the shardings are not yet known.
So this is a custom call, which XLA's partitioner asks a callback to spell out once they are.
"""

import functools
import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jax.sharding import AbstractMesh

from jaxact._src.compat.versions import private_names

with private_names():
    from jax._src import xla_bridge
    from jax._src.lib import xla_client
    from jax._src.lib.mlir import ir
    from jax._src.lib.mlir.dialects import hlo
    from jax._src.sharding_impls import ShardingContext

_TARGET = "jaxact_largest_on_each_device"
_SCALAR = "tensor<ui32>"
# Of a pair, since XLA's CPU backend would store the operand of a plain reduction.
_REDUCTION = string.Template("""
%pair$n:2 = stablehlo.reduce($x init: %zero), ($x init: %zero) across dimensions = $axes
  : ($kind, $kind, $u32, $u32) -> ($u32, $u32)
  reducer(%p$n: $u32, %q$n: $u32) (%r$n: $u32, %s$n: $u32) {
    %first$n = stablehlo.maximum %p$n, %s$n : $u32
    %second$n = stablehlo.maximum %r$n, %q$n : $u32
    stablehlo.return %first$n, %second$n : $u32, $u32
  }""")


def largest(*arrays: Array, on_one_device: Callable[..., Array]) -> Array:
    """Of `uint32` arrays of one shape. `on_one_device` computes the same where nothing is left for XLA to shard."""
    return _largest_p.bind(*arrays, on_one_device=on_one_device)


def across_devices(*scalars: Array, mesh: AbstractMesh) -> Sequence[Array]:
    """The largest that any device has of each, by one collective."""
    specs: dict[str, Any] = {"in_specs": jax.P(), "out_specs": jax.P(), "check_vma": False}
    share = jax.shard_map(functools.partial(lax.pmax, axis_name=mesh.axis_names), mesh=mesh, **specs)
    return [share(scalars[0])] if len(scalars) == 1 else jnp.unstack(share(jnp.stack(scalars)))


def _lower(context: Any, *operands: Any, on_one_device: Callable[..., Array]) -> Any:
    axes = context.module_context.axis_context
    if not (isinstance(axes, ShardingContext) and axes.num_devices > 1):
        return mlir.lower_fun(on_one_device, multiple_results=False)(context, *operands)
    _register_partitioner()
    return hlo.CustomCallOp([ir.Type.parse(_SCALAR)], operands, call_target_name=ir.StringAttr.get(_TARGET)).results


_largest_p = Primitive(_TARGET)
_largest_p.def_abstract_eval(lambda *_, on_one_device: ShapedArray((), np.uint32))
mlir.register_lowering(_largest_p, _lower, cacheable=False)


def _partition(shapes: Sequence[Any], shardings: Sequence[Any], *_: Any) -> tuple[bytes, list[Any], Any]:
    whole = xla_client.HloSharding.replicate()
    # Parts of unequal size are padded with undefined values.
    shardings = [sharding if _is_even(shape, sharding) else whole for shape, sharding in zip(shapes, shardings)]
    parts = [tuple(sharding.tile(shape).dimensions()) for shape, sharding in zip(shapes, shardings)]
    return _module(parts).encode(), shardings, whole


def _is_even(shape: Any, sharding: Any) -> bool:
    if not sharding.is_tiled():
        return bool(sharding.is_replicated())
    return all(size % count == 0 for size, count in zip(shape.dimensions(), sharding.tile_assignment_dimensions()))


def _module(shapes: Sequence[tuple[int, ...]]) -> str:
    """StableHLO for the largest element of arrays with these shapes. Those of one shape share a reduction."""
    lines = [f"%zero = stablehlo.constant dense<0> : {_SCALAR}"]

    def emit(text: str) -> str:
        lines.append(f"%v{len(lines)} = stablehlo.{text}")
        return f"%v{len(lines) - 1}"

    def maximum(names: Sequence[str], kind: str) -> str:
        return functools.reduce(lambda a, b: emit(f"maximum {a}, {b} : {kind}"), names)

    kinds = {shape: f"tensor<{''.join(f'{size}x' for size in shape)}ui32>" for shape in shapes}
    scalars = []
    for shape, kind in kinds.items():
        merged = maximum([f"%a{i}" for i, own in enumerate(shapes) if own == shape], kind)
        scalars.append(f"%pair{len(lines)}#0")
        lines.append(_REDUCTION.substitute(n=len(lines), x=merged, axes=[*range(len(shape))], kind=kind, u32=_SCALAR))
    result, inputs = maximum(scalars, _SCALAR), ", ".join(f"%a{i}: {kinds[shape]}" for i, shape in enumerate(shapes))
    return "\n".join([f"func.func @main({inputs}) -> {_SCALAR} {{", *lines, f"return {result} : {_SCALAR}", "}"])


@functools.cache
def _register_partitioner() -> None:
    register = functools.partial(
        xla_client.register_custom_call_partitioner,
        name=_TARGET,
        prop_user_sharding=lambda sharding, *_: sharding,
        partition=_partition,
        infer_sharding_from_operands=lambda *_: xla_client.HloSharding.replicate(),
    )
    register()
    xla_bridge.register_plugin_callbacks(register)  # A GPU's or a TPU's compiler has a registry of its own.
