"""Checks a tree of specs against a mesh and a tree of shapes."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import AbstractMesh, AxisType, NamedSharding

from jaxact._src.sharding.annotations import Annotation
from jaxact._src.sharding.collector import collector_paused
from jaxact._src.sharding.layout import DEFAULT_REPLICATION_LIMIT, Leaf, lay_out
from jaxact._src.sharding.logical import Resolver
from jaxact._src.sharding.meshes import MeshLike, as_abstract_mesh, governing_mesh, mesh_problems
from jaxact._src.sharding.problems import Kind, Problem
from jaxact._src.sharding.report import Report
from jaxact._src.sharding.sizes import Bytes, Size, format_bytes, is_size, parse_bytes
from jaxact._src.sharding.split import Usage, split
from jaxact._src.sharding.totals import Totals, totals_of
from jaxact._src.sharding.trees import Pairing

# From an array's shape, dtype and path, under one annotation.
type _Layout = Callable[[tuple[Size, ...], Any, str], tuple[Leaf, list[Problem]]]


@collector_paused()
def check(
    specs: Any,
    mesh: MeshLike,
    shapes: Any,
    *,
    rules: Any = None,
    budget: Bytes | None = None,
    replication_limit: Bytes | None = DEFAULT_REPLICATION_LIMIT,
) -> Report:
    """Finds every mistake in placing `shapes` on `mesh` with `specs`, and the memory it takes. Allocates nothing.

    >>> import jax
    >>> from jaxact.sharding import check
    >>> shapes = {"w": jax.ShapeDtypeStruct((512, 30), "float32")}
    >>> check(jax.P("data"), {"data": 8}, shapes).leaves[0].shard_shape
    (64, 30)
    >>> print(*check(jax.P("dta"), {"data": 8}, shapes).problems)
    ['w']: The mesh has no axis 'dta'. Did you mean 'data'?

    Args:
      specs: a pytree of `PartitionSpec` or `NamedSharding`, or a prefix of one. Under `None`, arrays keep the Flax
        metadata or the sharding that they carry, and are replicated if they carry none.
      mesh: a `Mesh`, an `AbstractMesh`, or a dict from axis names to sizes.
      shapes: a pytree of arrays or `ShapeDtypeStruct`s. Dimensions may be symbolic.
      rules: logical-axis rules, as Flax takes them: pairs of a logical name and its mesh axes.
      budget: the memory of one device, in bytes or as text such as `"80 GiB"`.
      replication_limit: an array larger than this is reported if every device holds all of it. `None` allows any.

    Returns:
      Each array with its shard, each problem with its fix, and the bytes on one device.

    Raises:
      TypeError, ValueError: if the mesh or an option is malformed. Mistakes in the specs are reported, not raised.
    """
    # Explicit is the default of jax.make_mesh, and the type that allows the most in a placement.
    planned = as_abstract_mesh(mesh, AxisType.Explicit)
    budget = parse_bytes(budget, "budget")
    placer = _Placer(planned, Resolver(planned, rules), parse_bytes(replication_limit, "replication_limit"))
    pairing = Pairing(specs, shapes)
    for path, annotation, array in pairing.pairs:
        placer.place(path, annotation, array)
    totals = totals_of(placer.leaves, budget)
    problems = [*pairing.problems, *placer.resolver.problems, *placer.problems, *_over_budget(totals, placer.leaves)]
    return Report(planned, tuple(placer.leaves), tuple(problems), totals)


class _Placer:
    """Lays out arrays. A model repeats a few specs and shapes many times, so each is worked out once."""

    def __init__(self, mesh: AbstractMesh, resolver: Resolver, replication_limit: int | None) -> None:
        self.resolver = resolver
        self.leaves: list[Leaf] = []
        self.problems: list[Problem] = []
        self._mesh = mesh
        self._replication_limit = replication_limit
        self._meshes_seen: set[Any] = set()
        self._layout_for = functools.cache(self._make_layout)

    def place(self, path: str, annotation: Annotation | None, array: Any) -> None:
        shape, dtype = tuple(array.shape), array.dtype
        for size in shape:
            if type(size) is not int or size < 0:
                if all(map(is_size, shape)):
                    shape = tuple(size if jax.export.is_symbolic_dim(size) else int(size) for size in shape)
                else:
                    self.problems.append(_not_whole(shape).at(path))
                    annotation = None
                break
        if annotation is None:
            self.leaves.append(Leaf(path, None, shape, dtype))
            return
        if type(annotation) is NamedSharding and annotation.mesh not in self._meshes_seen:
            self._meshes_seen.add(annotation.mesh)
            self.problems += [problem.at(path) for problem in mesh_problems(annotation.mesh, self._mesh)]
        leaf, problems = self._layout_for(annotation)(shape, dtype, path)
        self.leaves.append(leaf)
        self.problems += problems

    def _make_layout(self, annotation: Annotation) -> _Layout:
        problems: list[Problem] = []
        if isinstance(annotation, NamedSharding):
            spec, mesh = annotation.spec, governing_mesh(annotation.mesh, self._mesh)
        else:
            (spec, problems), mesh = self.resolver.resolve(annotation), self._mesh
        usage = Usage.placement(mesh)
        found = split(spec, usage)
        found = dataclasses.replace(found, problems=(*problems, *found.problems))
        is_on_host = isinstance(annotation, NamedSharding) and annotation.memory_kind == "pinned_host"
        direct = functools.partial(lay_out, spec, found, usage, None if is_on_host else self._replication_limit)
        if found.is_replicated and not is_on_host:
            return direct  # There is less to work out than a cache would cost.
        cached = functools.lru_cache(maxsize=1024)(direct)

        def layout(shape: tuple[Size, ...], dtype: Any, path: str) -> tuple[Leaf, list[Problem]]:
            leaf, problems = cached(shape, dtype)
            leaf = leaf._replace(bytes_per_device=0) if is_on_host else leaf
            return leaf.at(path), problems and [problem.at(path) for problem in problems]

        return layout


def _not_whole(shape: tuple[Any, ...]) -> Problem:
    message = f"The shape {shape} has a size that is not a whole number."
    return Problem(Kind.NOT_AN_ARRAY, message, "Give integers from 0 up.")


def _over_budget(totals: Totals, leaves: list[Leaf]) -> list[Problem]:
    if totals.budget is None or totals.bytes_per_device <= totals.budget:
        return []
    size_of = operator.attrgetter("bytes_per_device")
    counted = [leaf for leaf in leaves if isinstance(leaf.bytes_per_device, int)]
    if copied := [leaf for leaf in counted if leaf.copies != 1 and leaf.bytes_per_device]:
        largest = max(copied, key=size_of)
        fix = (
            f"Shard over more axes, starting with {largest.path or 'the array'}: "
            f"{largest.copies} devices hold each {format_bytes(largest.bytes_per_device)} shard."
        )
    else:
        fix = "Nothing is held twice: use more devices, or narrower types."
    excess = format_bytes(totals.bytes_per_device - totals.budget)
    return [
        Problem(
            Kind.OVER_BUDGET, f"Each device needs {excess} more than the budget of {format_bytes(totals.budget)}.", fix
        )
    ]
