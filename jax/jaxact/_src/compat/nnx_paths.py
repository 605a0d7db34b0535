"""The names of the arrays in Flax NNX's objects. `nnx.jit` hands JAX a flat list of them, and the structure apart."""

import sys
from collections.abc import Iterator
from typing import Any

import jax


def renamings(name: str, value: Any) -> dict[str, str]:
    """From what JAX calls each array of NNX's in an argument, to the path by which its owner reaches it."""
    if "flax.nnx" not in sys.modules:
        return {}
    found = {}
    for path, node in jax.tree.leaves_with_path(value, is_leaf=lambda x: _is_a(x, "NodeStates", "Variable")):
        prefix = name + jax.tree_util.keystr(path)
        if _is_a(node, "Variable"):
            found[f"{prefix}.value"] = prefix
        elif _is_a(node, "NodeStates") and [*map(type, node.states)] == [list]:
            paths = [*_paths(iter(node.graphdef.nodes), iter(node.graphdef.attributes), prefix)]
            if len(paths) == len(node.states[0]):  # Or else this Flax lays a graph out in another way.
                found |= {f"{prefix}.states[0][{position}]": path for position, path in enumerate(paths)}
    return found


def _is_a(value: Any, *names: str) -> bool:
    return any(kind.__name__ in names and kind.__module__.startswith("flax.") for kind in type(value).__mro__)


def _paths(nodes: Iterator[Any], attributes: Iterator[tuple[Any, Any]], path: str) -> Iterator[str]:
    """Both lists are in depth-first order. A node that was met before is a reference, and has no arrays."""
    node = next(nodes, None)
    if _is_a(node, "VariableDef", "ArrayRefDef"):
        yield path
    for _ in range(getattr(node, "num_attributes", 0)):
        key, attribute = next(attributes, ("", None))
        inner = f"{path}.{key}" if isinstance(key, str) and key.isidentifier() else f"{path}[{key!r}]"
        if _is_a(attribute, "NodeAttr"):
            yield from _paths(nodes, attributes, inner)
        elif _is_a(attribute, "LeafAttr"):
            yield inner


def output_renamings(arguments: list[dict[str, str]], names: list[str]) -> dict[str, str]:
    """`nnx.jit` returns the positional arguments as they were left, then the keyword ones, then the result."""
    found: dict[str, str] = {}
    for position, (name, renamed) in enumerate(zip(names, arguments)):
        found |= {f"result[0][{position}]{old.removeprefix(name)}": new for old, new in renamed.items()}
    return found | {"result[2]": "result"}


def is_wrapped(function: Any) -> bool:
    """Whether `nnx.jit` put this around the user's function."""
    return _is_a(function, "JitFn")
