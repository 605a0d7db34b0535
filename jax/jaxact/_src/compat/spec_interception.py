"""Shows a listener the specs that a function hands to JAX, before JAX can raise at the first bad one.

A jaxpr would not do: a function with a bad spec has none. Everything here is undone when tracing ends, and other
threads get JAX's own behaviour meanwhile.
"""

import contextlib
import functools
import gc
import sys
import threading
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import jax
from jax.sharding import AbstractMesh, Mesh, PartitionSpec, get_abstract_mesh, use_abstract_mesh

from jaxact._src.compat import patches
from jaxact._src.compat.versions import private_names

with private_names("sharding"):
    from jax.extend import source_info_util

type Stock = Callable[..., Any]

_LOCK = threading.RLock()
# JAX's tracing caches are keyed on this, so that a function traced earlier is traced again for each listener.
_TRACE_KEY = jax.make_user_context(None)


@dataclass(frozen=True)
class ShardMapCall:
    mesh: AbstractMesh
    mapped_axes: frozenset[Any]
    body: Callable[..., Any]
    source_info: Any  # That its equation will have.

    @property
    def needs_sharded_inputs(self) -> bool:
        """On an explicit mesh, `in_specs` must say how the inputs are sharded already."""
        return self.mesh.are_all_axes_explicit and self.mapped_axes == set(self.mesh.axis_names)


class Listener(Protocol):
    def constraint(self, stock: Stock, values: Any, shardings: Any) -> Any:
        """Stands in for `with_sharding_constraint`."""

    def invalid_sharding(self, mesh: Mesh | AbstractMesh, spec: PartitionSpec) -> None:
        """Hears of a `NamedSharding` that JAX would have refused to make."""

    def shard_map_mesh(self, own: Mesh | AbstractMesh | None) -> AbstractMesh:
        """The mesh for a `shard_map` that was given the mesh `own`."""

    def shard_map_inputs(self, call: ShardMapCall, specs: Any, values: Any) -> tuple[list[Any], bool]:
        """A spec that JAX accepts for each input, and whether JAX should test the inputs against them."""

    def shard_map_outputs(self, call: ShardMapCall, specs: Any, values: Any) -> tuple[list[Any], bool]:
        """The same for the outputs."""


@contextlib.contextmanager
def intercepting(listener: Listener) -> Iterator[None]:
    with _LOCK, contextlib.ExitStack() as undo:
        undo.enter_context(_TRACE_KEY(object()))
        validators, maps = _Validators(listener, undo), _ShardMaps(listener, undo)
        hooks: dict[str, Stock] = {"make a sharding for jit": _on_abstract_mesh, **validators.hooks, **maps.hooks}
        wrappers = {place: _in_place_of_stock(_on_this_thread(hook)) for place, hook in hooks.items()}
        undo.callback(patches.apply({"constrain a sharding": _on_this_thread(listener.constraint), **wrappers}))
        yield


@contextlib.contextmanager
def on_mesh(mesh: AbstractMesh) -> Iterator[None]:
    """Traces on `mesh`, whatever the ambient one. JAX changes the number of devices only by way of an empty mesh."""
    with use_abstract_mesh(AbstractMesh((), ())), use_abstract_mesh(mesh):
        yield


def _on_this_thread(hook: Stock) -> Stock:
    thread = threading.get_ident()

    def dispatch(stock: Stock, *args: Any, **kwargs: Any) -> Any:
        return hook(stock, *args, **kwargs) if threading.get_ident() == thread else stock(*args, **kwargs)

    return dispatch


def _in_place_of_stock(hook: Stock) -> patches.Wrapper:
    return lambda stock: functools.partial(hook, stock)


def _calling_frame(*skipped_modules: str) -> types.FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, *skipped_modules):
        frame = frame.f_back
    return frame


def _on_abstract_mesh(stock: Stock, mesh: Any, sharding: Any, *rest: Any) -> Any:
    """Lets `jit` take bare specs on a mesh that has no devices."""
    return stock(get_abstract_mesh() if isinstance(sharding, PartitionSpec) else mesh, sharding, *rest)


class _Validators:
    """Lets user code make an invalid `NamedSharding`, so that it reaches the constraint that it was made for."""

    def __init__(self, listener: Listener, undo: contextlib.ExitStack) -> None:
        self._listener = listener
        self._let_one_pass = False
        undo.callback(self._forget)
        self.hooks = {f"refuse {axis} axis": self._validate for axis in ("a repeated", "an unknown", "an unreduced")}

    def _validate(self, stock: Stock, *args: Any) -> None:
        try:
            stock(*args)
        except Exception:
            caller = _calling_frame("jax._src.named_sharding", "jax._src.util")
            if caller.f_globals.get("__name__", "").startswith("jax."):
                raise
            self._let_one_pass = True
            mesh = next(arg for arg in args if isinstance(arg, (Mesh, AbstractMesh)))
            self._listener.invalid_sharding(mesh, next(arg for arg in args if isinstance(arg, PartitionSpec)))

    def _forget(self) -> None:
        # JAX caches its verdicts, and must go on refusing what was let through.
        if self._let_one_pass:
            jax.clear_caches()


class _ShardMaps:
    """Follows each `shard_map` call: it picks a mesh, then spreads and tests `in_specs`, then `out_specs`."""

    def __init__(self, listener: Listener, undo: contextlib.ExitStack) -> None:
        self._listener = listener
        self._undo = undo
        self._open_calls: list[ShardMapCall] = []
        self._awaiting_inputs = False
        self._test_inputs = self._test_outputs = True
        self.hooks: dict[str, Stock] = {
            "pick shard_map's mesh": self._pick_mesh,
            "spread shard_map's specs": self._spread_specs,
            "test shard_map's inputs": self._test_or_repair_inputs,
            "test shard_map's outputs": lambda stock, *args: self._test_outputs and stock(*args),
        }

    def _pick_mesh(self, stock: Stock, own: Any, axes: Any, in_specs: Any, out_specs: Any, *rest: Any) -> Any:
        caller = _calling_frame()
        if "mesh" in caller.f_code.co_freevars:
            self._undo.callback(_restore_closure, caller, mesh=own, axis_names=axes)
        blank = functools.partial(
            jax.tree.map, lambda spec: PartitionSpec() if isinstance(spec, PartitionSpec) else spec
        )
        with on_mesh(self._listener.shard_map_mesh(own)):
            mesh, axes = stock(None, axes, blank(in_specs), blank(out_specs), *rest)
        self._open_calls.append(
            ShardMapCall(mesh, axes - set(mesh.manual_axes), caller.f_locals["f"], source_info_util.current())
        )
        self._awaiting_inputs = True
        return mesh, axes

    def _spread_specs(self, stock: Stock, specs: Any, values: Any, **options: Any) -> list[Any]:
        if self._awaiting_inputs:
            self._awaiting_inputs = False
            flat, self._test_inputs = self._listener.shard_map_inputs(self._open_calls[-1], specs, values)
        elif options:
            # JAX is wording an error of its own.
            flat = stock(specs, values, **options)
        else:
            flat, test_outputs = self._listener.shard_map_outputs(self._open_calls.pop(), specs, values)
            # Differentiation tests the same outputs again later.
            self._test_outputs &= test_outputs
        return flat

    def _test_or_repair_inputs(self, stock: Stock, *args: Any) -> None:
        *_, specs, values = args
        if self._test_inputs:
            stock(*args)
        elif self._open_calls[-1].needs_sharded_inputs:
            values[:] = map(_resharded, values, specs)


def _resharded(value: Any, spec: Any) -> Any:
    return jax.reshard(value, spec) if isinstance(spec, PartitionSpec) else value


def _restore_closure(finished_call: types.FrameType, **variables: Any) -> None:
    """In jax 0.11 a mapped function keeps the mesh of its first call, which must not be the planned one."""
    for function in gc.get_referents(finished_call):
        if isinstance(function, types.FunctionType) and function.__code__ is finished_call.f_code:
            cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
            for name, value in variables.items():
                cells[name].cell_contents = value
