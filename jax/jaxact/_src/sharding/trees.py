"""Pairs each array with its spec, going on past every place where the two trees differ."""

from typing import Any

import jax
from jax.experimental.layout import Format

from jaxact._src.compat.quirks import flatten_one_level_with_keys
from jaxact._src.sharding.annotations import Annotation, Boxes, Logical, Role, carried_sharding, is_array, role_of
from jaxact._src.sharding.problems import Kind, Problem, nearest
from jaxact._src.sharding.split import format_spec

MAX_DEPTH = 200
# Guessing which key was meant compares every missing key with every spare one; this bounds that for a whole tree.
_MAX_KEY_COMPARISONS = 2000
_BOXES = (Role.LINEN_BOX, Role.NNX_VARIABLE)
_REPLICATE = jax.sharding.PartitionSpec()
# Stands for the spec of arrays that a mismatch left without one.
_LOST: Any = object()
_ASKING_NOTHING = (None, _LOST, _REPLICATE)


class Pairing:
    """`pairs` holds a path, an annotation (`None` after a mismatch) and an array; `problems`, the mismatches."""

    def __init__(self, specs: Any, shapes: Any, path: str = "") -> None:
        self.pairs: list[tuple[str, Annotation | None, Any]] = []
        self.problems: list[Problem] = []
        self._boxes = Boxes()
        self._comparisons = 0
        self._match(path, specs, shapes, 0)

    def _match(self, path: str, spec: Any, node: Any, depth: int) -> None:
        role = role_of(type(spec))
        if role is Role.SPEC and type(node) is jax.ShapeDtypeStruct:
            self.pairs.append((path, spec, node))
        elif role is Role.SPEC or role is Role.NONE:
            self._spread(path, spec, node, depth)
        elif role is Role.CONTAINER:
            self._match_children(path, spec, node, depth)
        elif role in _BOXES:
            content, annotation = self._boxes.open(spec, role)
            if annotation is None or role_of(type(content)) is Role.SPEC:
                self._match(path, content, node, depth + 1)
            else:
                self._spread(path, annotation, node, depth)
        elif isinstance(spec, Format) or is_array(spec):
            self._spread(path, carried_sharding(spec), node, depth)
        else:
            self._lose(path, _not_a_spec(spec), node, depth)

    def _spread(self, path: str, annotation: Any, node: Any, depth: int) -> None:
        """Gives `annotation` to every array in `node`. With `None`, each keeps the one that it carries."""
        role = role_of(type(node))
        if role is Role.LEAF or role is Role.SPEC:
            self._add(path, annotation, node)
        elif _is_bare_shape(node) and annotation not in _ASKING_NOTHING:
            self.problems.append(_not_an_array(node).at(path))
        elif role is Role.CONTAINER:
            for key, child in _children(node, depth)[0].items():
                self._spread(path + key, annotation, child, depth + 1)
        elif role in _BOXES:
            content, own = self._boxes.open(node, role)
            # Flax's get_partition_spec copies the logical names out of a box, and leaves its rules behind.
            keeps_own = annotation is None or (isinstance(own, Logical) and annotation is own.names)
            self._spread(path, own if keeps_own else annotation, content, depth + 1)

    def _add(self, path: str, annotation: Any, leaf: Any) -> None:
        if not is_array(leaf):
            if not isinstance(leaf, (int, float, complex)):
                if annotation not in _ASKING_NOTHING or role_of(type(leaf)) is Role.SPEC:
                    self.problems.append(_not_an_array(leaf).at(path))
                return
            leaf = jax.typeof(type(leaf)())
        elif annotation is None:
            annotation = carried_sharding(leaf)
        self.pairs.append(
            (path, _REPLICATE if annotation is None else None if annotation is _LOST else annotation, leaf)
        )

    def _match_children(self, path: str, spec: Any, node: Any, depth: int) -> None:
        if type(spec) is dict is type(node) and spec.keys() == node.keys() and depth < MAX_DEPTH:
            # Most of a model is dicts that match, and these need none of the work below.
            for name in sorted(node):
                self._match(f"{path}[{name!r}]", spec[name], node[name], depth + 1)
            return
        role = role_of(type(node))
        if role in _BOXES:
            self._match(path, spec, self._boxes.open(node, role)[0], depth + 1)
            return
        if role is not Role.CONTAINER:
            self._lose(path, _container_for_leaf(spec, node), node, depth)
            return
        (specs, spec_data), (children, data) = _children(spec, depth), _children(node, depth)
        missing = [key for key in children if key not in specs]
        spare = [key for key in specs if key not in children]
        if type(spec) is not type(node) or not (missing or spare or spec_data == data):
            self.problems.append(_other_container(spec, node).at(path))
        guesses = spare if self._comparisons + len(missing) * len(spare) <= _MAX_KEY_COMPARISONS else []
        self._comparisons += len(missing) * len(guesses)
        for key, child in children.items():
            if key in specs:
                self._match(path + key, specs[key], child, depth + 1)
            else:
                self._lose(path + key, _missing_spec(nearest(key, guesses) if guesses else None), child, depth + 1)
        self.problems += [_SPARE_SPEC.at(path + key) for key in spare]

    def _lose(self, path: str, problem: Problem, node: Any, depth: int) -> None:
        self.problems.append(problem.at(path))
        self._spread(path, _LOST, node, depth)


def _children(node: Any, depth: int) -> tuple[dict[str, Any], Any]:
    """The children of a container by key, and its static data."""
    if depth >= MAX_DEPTH:
        raise ValueError(f"The tree is more than {MAX_DEPTH} levels deep. Does it contain itself?")
    keyed, data = flatten_one_level_with_keys(node)
    children: dict[str, Any] = {}
    for key, child in keyed:
        text = str(key)
        # Keys that differ can print alike.
        children[f"{text}#{len(children)}" if text in children else text] = child
    return children, data


def _is_bare_shape(node: Any) -> bool:
    return type(node) is tuple and bool(node) and all(type(size) is int for size in node)


def _described(value: Any) -> str:
    return "None" if value is None else "an array" if is_array(value) else f"a {type(value).__name__}"


_SPARE_SPEC = Problem(Kind.TREE_MISMATCH, "This has a spec, but no array.", "Remove it from the specs.")


def _missing_spec(guess: str | None) -> Problem:
    fix = f"Rename {guess} in the specs." if guess else "Add one; P() replicates."
    return Problem(Kind.TREE_MISMATCH, "This has no spec.", fix)


def _other_container(spec: Any, node: Any) -> Problem:
    if type(spec) is type(node):
        message = f"The {type(spec).__name__} of specs differs from that of arrays in its static fields or its order."
    else:
        message = f"The specs have {_described(spec)} here, and the arrays {_described(node)}."
    return Problem(Kind.TREE_MISMATCH, message, "Build the specs from the arrays, with jax.tree.map.")


def _container_for_leaf(spec: Any, node: Any) -> Problem:
    if isinstance(spec, (tuple, list)) and all(isinstance(leaf, str) for leaf in jax.tree.leaves(spec)):
        return Problem(Kind.NOT_A_SPEC, f"{spec!r} is not a PartitionSpec.", f"Write {format_spec(spec)}.")
    return _other_container(spec, node)


def _not_a_spec(spec: Any) -> Problem:
    fix = f"Write P({spec!r})." if isinstance(spec, str) else "Give a PartitionSpec, a NamedSharding or None."
    return Problem(Kind.NOT_A_SPEC, f"The spec is {_described(spec)}.", fix)


def _not_an_array(leaf: Any) -> Problem:
    message = f"There is {_described(leaf)} where an array should be."
    return Problem(Kind.NOT_AN_ARRAY, message, "Give an array or a jax.ShapeDtypeStruct, or None as its spec.")
