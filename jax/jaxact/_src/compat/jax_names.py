"""The names by which users know JAX's functions, and how to tell them from what JAX records."""

import functools
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
import numpy as np
from jax import lax

from jaxact._src.compat import jaxpr_internals

_SOURCES = str(Path(jax.__file__).parent / "_src") + os.sep
_MODULES = (jnp, jnp.linalg, jax.nn, jax.scipy.special, jax.scipy.linalg, lax.linalg)
_FOLDERS = ("lax/linalg.py", "lax/other.py", "nn/", "numpy/", "ops/special.py", "scipy/", "third_party/")
_HIGHER_ORDER = ("apply_along_axis", "apply_over_axes", "piecewise", "vectorize")
_OPERATOR = "_operator_"

# Functions that are one primitive of another name. The primitive's name is mostly a second name of the function.
_PRIMITIVES = {
    "arccos": "acos",
    "arccosh": "acosh",
    "arcsin": "asin",
    "arctan2": "atan2",
    "arctanh": "atanh",
    "erfinv": "erf_inv",
    "gammaln": "lgamma",
    "power": "pow",
    "remainder": "rem",
}
_FUNCTIONS = {primitive: function for function, primitive in _PRIMITIVES.items()} | {"mod": "remainder"}
# These say no more than the operator or the primitive that they stand for.
_PLAIN = {"add", "array", "asarray", "astype", "divide", "dot", "matmul", "multiply", "subtract", "true_divide"}
_OWN_SCOPES = ("checkpoint", "rematted_computation", "shard_map")

OPERATOR = ""  # In place of a function's name.


@functools.lru_cache(maxsize=4096)
def function_in(file: str, function: str) -> str | None:
    """The public function that a frame of JAX's is the body of."""
    path = file.removeprefix(_SOURCES).replace(os.sep, "/")
    if not path.startswith(_FOLDERS):
        return None
    if function.startswith(_OPERATOR):
        return "power" if function.endswith("pow") else OPERATOR
    if path.startswith("scipy/stats/") and not Path(path).stem.startswith("_"):
        return None if function.startswith(("_", "<")) else f"{Path(path).stem}.{function}"
    return function_named(function.lstrip("_").removesuffix("_jvp"))


def function_named(name: str) -> str | None:
    """The usual name of the public function that has this one."""
    name = _FUNCTIONS.get(name, name)
    if name in _PLAIN:
        return OPERATOR
    is_public = name == "rsqrt" or any(callable(vars(module).get(name)) for module in _MODULES)
    return name if is_public and name not in _HIGHER_ORDER else None


def is_whole(function: str, primitive: str) -> bool:
    """Whether a primitive computes a function's value all by itself."""
    return primitive == _PRIMITIVES.get(function, function) or (function, primitive) == ("power", "integer_pow")


def scopes_in(name_stack: Any) -> list[str]:
    """The named scopes, without those that JAX opens itself. `einsum` names one after its subscripts."""
    runs: list[list[str]] = [[]]
    for entry in name_stack.stack:
        if isinstance(entry, jaxpr_internals.Transform):
            runs += [[]] * (entry.name == "jvp")
        elif entry.name and entry.name not in _OWN_SCOPES and "->" not in entry.name:
            runs[-1].append(entry.name)
    # The backward pass of `checkpoint` has the scopes that were opened under `grad` twice.
    return [name for before, run in zip([None, *runs], runs) if run != before for name in run]


def mapped_axes(numbers: Any, windows: dict[int, bool], maps: int) -> int:
    """How many leading axes `maps` nested calls of `vmap` gave the operand of a gather or a scatter.

    `windows` says of each axis that is not indexed whether all of it is taken. JAX puts a mapped axis first, and
    renumbers the others with NumPy: only the type of those numbers tells `vmap(lambda row: row[i])` from `x[:, i]`.
    """
    indexed = numbers.start_index_map if hasattr(numbers, "start_index_map") else numbers.scatter_dims_to_operand_dims
    if not any(isinstance(axis, np.integer) for axis in indexed):
        return 0
    return next((axis for axis in range(maps) if not windows.get(axis)), maps)
