"""The private names of JAX that reading and writing a jaxpr takes."""

# ruff: noqa: F401

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jaxact._src.compat.versions import private_names

with private_names():
    from jax._src import config, core, source_info_util
    from jax._src import flattree as flat_tree
    from jax._src import mesh as meshes
    from jax._src.interpreters import partial_eval, pxla
    from jax._src.sharding_impls import UNSPECIFIED, UnspecifiedValue
    from jax._src.state.discharge import discharge_state
    from jax._src.state.types import AbstractRef

    DebugInfo = core.DebugInfo
    EqnContext = core.JaxprEqnContext
    Transform = source_info_util.Transform
    Traceback = source_info_util.Traceback
    call_p = core.closed_call_p
    xla_metadata = config.xla_metadata_context_manager
    # It moved in jax 0.11.2.
    _abstract_mesh = getattr(config, "abstract_mesh_context_manager", None) or meshes.abstract_mesh_context_manager
    _move_mutable_consts = pxla._move_mutable_consts
    _lower_hijax = partial_eval.lower_jaxpr2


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


def call(jaxpr: Any, *args: Any) -> Sequence[Any]:
    """Adds a jaxpr to the current trace as it is, without tracing its equations again."""
    if jax.__version_info__ < (0, 11, 1):
        return sys.modules["jax._src.lax.eval_jaxpr"].eval_jaxpr_p.bind(*args, jaxpr=jaxpr)
    return call_p.bind(*args, call_jaxpr=jaxpr)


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


# Contexts


@contextlib.contextmanager
def top_level() -> Iterator[None]:
    """Leaves every transformation, and the XLA metadata that is in force."""
    with core.eval_context(), config.UserContext(xla_metadata, None), jax.disable_jit(False):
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
    with own_tracing(), config.UserContext(_abstract_mesh, meshes.empty_abstract_mesh):
        yield
