"""Every place where jaxact changes JAX, and the one way to do so: all of a set or none, with a way back."""

import contextlib
import dataclasses
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from jaxact._src.compat.diversion import divert
from jaxact._src.compat.versions import UnsupportedJaxError

type Wrapper = Callable[[Any], Any]  # From what JAX has in a place, to what takes its place.
type Undo = Callable[[], None]


@dataclasses.dataclass(frozen=True)
class Attribute:
    owner: str  # As `pkgutil.resolve_name` takes it.
    name: str
    takes: int | None = None  # So many positional arguments, where a wrapper counts on that.

    def stock(self) -> Any:
        found = getattr(pkgutil.resolve_name(self.owner), self.name)
        if self.takes is not None:
            inspect.signature(found).bind(*[None] * self.takes)
        return found

    def replace(self, new: Any) -> Undo:
        owner = pkgutil.resolve_name(self.owner)
        stock, was_its_own = getattr(owner, self.name), self.name in vars(owner)
        setattr(owner, self.name, new)
        return lambda: setattr(owner, self.name, stock) if was_its_own else delattr(owner, self.name)


@dataclasses.dataclass(frozen=True)
class Rule:
    owner: str  # A table of rules...
    name: str  # ...and the primitive that is the key.

    def stock(self) -> Any:
        return pkgutil.resolve_name(self.owner)[pkgutil.resolve_name(self.name)]

    def replace(self, new: Any) -> Undo:
        table, key, stock = pkgutil.resolve_name(self.owner), pkgutil.resolve_name(self.name), self.stock()
        table[key] = new
        return lambda: table.__setitem__(key, stock)


@dataclasses.dataclass(frozen=True)
class Body:
    """A function that has other names too. Its patch is a handler for `divert`."""

    owner: str
    name: str

    def stock(self) -> Any:
        function = inspect.unwrap(getattr(pkgutil.resolve_name(self.owner), self.name))
        if function.__closure__:
            raise TypeError("it is a closure")
        return function

    def replace(self, handler: Any) -> Undo:
        return divert(self.stock(), handler)


INDEXING = (
    *("dynamic_slice", "dynamic_update_slice", "gather", "scatter"),
    *("scatter_add", "scatter_max", "scatter_min", "scatter_mul", "scatter_sub"),
)
ELEMENTARY = ("exp", "exp2", "expm1", "logistic", "log", "log1p", "tanh", "erf")
ACTIVATIONS = ("softplus", "log_sigmoid", "silu", "gelu")

_ARRAY, _PJIT, _SHARD_MAP = "jax._src.array:ArrayImpl", "jax._src.pjit", "jax._src.shard_map"
_AD, _PARTIAL_EVAL = "jax._src.interpreters.ad", "jax._src.interpreters.partial_eval"
_BATCHERS = "jax._src.interpreters.batching:fancy_primitive_batchers"

PLACES: dict[str, Attribute | Rule | Body] = {
    # The run-time checks
    "call from Python": Attribute(_PJIT, "_run_python_pjit", takes=5),
    "run a jaxpr": Attribute(_PJIT, "_pjit_call_impl_python"),
    "prepare the fast path": Attribute(_PJIT, "_get_fastpath_data"),
    "trace for jit": Attribute(_PJIT, "_trace_for_jit"),
    "trace a rule later": Attribute(_PARTIAL_EVAL, "_memoize", takes=1),
    "transpose a custom_vjp": Rule(f"{_AD}:fancy_transposes", f"{_AD}:custom_lin_p"),
    "transpose a custom_vjp in jax 0.11.0": Rule(f"{_AD}:primitive_transposes", f"{_AD}:custom_lin_p"),
    "write metadata": Attribute("jax._src.interpreters.mlir", "wrap_xla_metadata_in_place", takes=2),
    "lower ahead of time": Attribute("jax._src.stages:Traced", "lower"),
    "call ahead of time": Attribute("jax._src.stages:Compiled", "__call__"),
    "read an array": Attribute(_ARRAY, "_value"),
    "export a buffer": Attribute(_ARRAY, "__buffer__"),
    "export by DLPack": Attribute(_ARRAY, "__dlpack__"),
    "take a shard": Attribute(_ARRAY, "addressable_data"),
    "wait for an array": Attribute(_ARRAY, "block_until_ready"),
    "delete an array": Attribute(_ARRAY, "delete"),
    "wait for arrays": Attribute("jax._src.lib:xla_client", "batched_block_until_ready"),
    "copy arrays": Attribute("jax._src.dispatch", "_batched_device_put_impl"),
    "make an array": Body("jax._src.numpy.array_constructors", "array"),
    "put on a device": Body("jax._src.api", "device_put"),
    "debug callback": Attribute("jax._src.debugging:debug_callback_p", "impl"),
    "debug print": Attribute("jax._src.debugging:debug_print_p", "impl"),
    "pure callback": Attribute("jax._src.callback:pure_callback_p", "impl"),
    "io callback": Attribute("jax._src.callback:io_callback_p", "impl"),
    "batch a cond": Rule(_BATCHERS, "jax.lax:cond_p"),
    "batch a while_loop": Rule(_BATCHERS, "jax.lax:while_p"),
    **{f"bind {name}": Attribute(f"jax.lax:{name}_p", "bind") for name in INDEXING},
    "choose a type for indices": Attribute("jax._src.lax.utils", "int_dtype_for_shape"),
    "start jax.distributed": Attribute("jax._src.distributed:global_state", "initialize"),
    "run a turn of an event loop": Attribute("asyncio:Handle", "_run", takes=1),
    # The accurate functions
    **{f"compute {name}": Body("jax.lax", name) for name in ELEMENTARY},
    **{f"compute {name}": Body("jax.nn", name) for name in ACTIVATIONS},
    "call a custom_jvp": Body("jax:custom_jvp", "__call__"),
    "call a custom_vjp": Body("jax:custom_vjp", "__call__"),
    # The rounding error
    "convert a value": Body("jax._src.lax.lax", "_convert_element_type"),
    "fold a conversion": Rule(f"{_PARTIAL_EVAL}:const_fold_rules", "jax.lax:convert_element_type_p"),
    # The symbolic shapes
    "describe a tracer's origin": Attribute(f"{_PARTIAL_EVAL}:DynamicJaxprTracer", "_origin_msg", takes=1),
    # The sharding checks
    "canonicalize a spec": Attribute("jax._src.partition_spec", "_canonicalize_partitions", takes=1),
    "constrain a sharding": Body("jax.lax", "with_sharding_constraint"),
    "make a sharding for jit": Attribute(_PJIT, "_create_sharding_for_array"),
    "refuse a repeated axis": Attribute("jax._src.named_sharding", "_check_unique_resources"),
    "refuse an unknown axis": Attribute("jax._src.named_sharding", "_check_mesh_resource_axis"),
    "refuse an unreduced axis": Attribute("jax._src.named_sharding", "_check_mesh_unreduced"),
    "pick shard_map's mesh": Attribute(_SHARD_MAP, "_shmap_checks"),
    "spread shard_map's specs": Attribute(_SHARD_MAP, "broadcast_prefix"),
    "test shard_map's inputs": Attribute(_SHARD_MAP, "_check_specs_vs_args"),
    "test shard_map's outputs": Attribute(_SHARD_MAP, "_check_mats"),
}


def apply(patches: Mapping[str, Any]) -> Undo:
    """`patches` has a `Wrapper` for each place, or for a `Body` a handler."""
    replacements = []
    for key, patch in patches.items():
        place = PLACES[key]
        try:
            stock = place.stock()
        except (ImportError, AttributeError, KeyError, TypeError) as error:
            raise UnsupportedJaxError(f"{place.name} of {place.owner} is gone or has changed ({error})") from error
        replacements.append((place, patch if isinstance(place, Body) else patch(stock)))
    with contextlib.ExitStack() as undo:
        for place, new in replacements:
            undo.callback(place.replace(new))
        return undo.pop_all().close
