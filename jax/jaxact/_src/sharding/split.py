"""A spec against a mesh: everything that can be said without a shape."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jax.sharding import AbstractMesh, AxisType, PartitionSpec

from jaxact._src.compat.quirks import NEED_AN_EXPLICIT_MESH
from jaxact._src.sharding.canonical import erased_entries, is_falsy
from jaxact._src.sharding.meshes import axes_of_type
from jaxact._src.sharding.problems import Kind, Problem, Severity, listed, nearest

UNCONSTRAINED = PartitionSpec.UNCONSTRAINED


@dataclass(frozen=True, slots=True)
class Usage:
    """What the API that receives a spec allows in it."""

    mesh: AbstractMesh
    axes: tuple[Hashable, ...]
    other_axis_fix: str = "Leave it out."
    allows_unconstrained: bool = False
    uneven: Severity = Severity.ERROR
    is_jit_argument: bool = False

    @classmethod
    def placement(cls, mesh: AbstractMesh) -> "Usage":
        """`device_put`, and the `in_shardings` and `out_shardings` of `jit`."""
        return cls(mesh, mesh.axis_names, is_jit_argument=True)

    @classmethod
    def constraint(cls, mesh: AbstractMesh) -> "Usage":
        """`with_sharding_constraint`, which is an assertion on a mesh whose axes are all explicit."""
        auto = axes_of_type(mesh, AxisType.Auto)
        fix = "Leave out Manual axes, and shard over Explicit ones with jax.reshard."
        return cls(mesh, mesh.axis_names if mesh.are_all_axes_explicit else auto, fix, bool(auto), Severity.WARNING)

    @classmethod
    def shard_map(cls, mesh: AbstractMesh, manual_axes: frozenset[Hashable]) -> "Usage":
        axes = tuple(axis for axis in mesh.axis_names if axis in manual_axes)
        return cls(mesh, axes, f"Name only the axes that this shard_map maps over: {list(axes)}.")


@dataclass(frozen=True, slots=True)
class Split:
    """How a spec divides an array. `repaired` is the nearest spec without the `problems`."""

    repaired: PartitionSpec
    ways: tuple[int, ...]
    copies: int
    is_replicated: bool
    problems: tuple[Problem, ...]


def axes_in(entry: Any) -> tuple[Hashable, ...]:
    """The mesh axes that one entry of a spec names."""
    if entry is None or entry is UNCONSTRAINED:
        return ()
    return entry if isinstance(entry, tuple) else (entry,)


def named_axes(spec: PartitionSpec) -> frozenset[Hashable]:
    """The axes along which `spec` lets devices hold different values."""
    return spec.unreduced.union(*map(axes_in, spec.partitions))


def format_spec(entries: Sequence[Any]) -> str:
    return f"P({', '.join(map(repr, entries))})"


def split(spec: PartitionSpec, usage: Usage) -> Split:
    problems = [falsy_entry(written, f"Dimension {dimension}") for dimension, written in erased_entries(spec).items()]
    entries = _repaired_entries(spec, usage, problems)
    problems += _reduction_problems(spec, usage)

    sizes = usage.mesh.shape
    explicit = set(axes_of_type(usage.mesh, AxisType.Explicit))
    unreduced, reduced = spec.unreduced & explicit, spec.reduced & explicit
    repaired = spec.update(entries, unreduced, reduced, unreduced_kind=spec.unreduced_kind if unreduced else None)
    ways = tuple(math.prod(sizes[axis] for axis in axes_in(entry)) for entry in repaired.partitions)
    devices = math.prod(sizes[axis] for axis in usage.axes)
    distinct = math.prod(ways) * math.prod(sizes[axis] for axis in unreduced)
    is_replicated = distinct == 1 < devices and UNCONSTRAINED not in entries
    return Split(repaired, ways, max(1, devices // distinct), is_replicated, tuple(problems))


def falsy_entry(written: str, subject: str) -> Problem:
    return Problem(
        Kind.FALSY_ENTRY,
        f"{subject} is given as {written}, which names no mesh axis: JAX reads a falsy entry as None and replicates.",
        "Write the axis by name, or None to replicate.",
    )


def unknown_axis(axis: object, mesh: AbstractMesh) -> Problem:
    names = mesh.axis_names
    if axis is None or axis is UNCONSTRAINED:
        fix = f"{axis} stands for a whole dimension; take it out of the tuple."
    elif isinstance(axis, int):
        fix = f"Axes go by name, not by position: the mesh has {listed(names)}."
    elif isinstance(axis, str) and len(parts := axis.replace(",", " ").split()) > 1 and set(parts) <= set(names):
        fix = f"Write several axes as a tuple: {tuple(parts)}."
    elif (guess := _intended_axis(axis, names)) is not None:
        fix = f"Did you mean {guess!r}?"
    else:
        fix = f"Use one that it has: {listed(names)}."
    return Problem(Kind.UNKNOWN_AXIS, f"The mesh has no axis {axis!r}.", fix)


def _intended_axis(axis: object, names: Sequence[Hashable]) -> Hashable | None:
    return nearest(axis, names, similarity=0.5) if isinstance(axis, str) else None


def _repaired_entries(spec: PartitionSpec, usage: Usage, problems: list[Problem]) -> list[Any]:
    """The entries of `spec` with each bad axis corrected or dropped, and added to `problems`."""
    named = {*named_axes(spec), *spec.reduced}
    first_use: dict[Hashable, int] = {}
    entries: list[Any] = []
    for dimension, entry in enumerate(spec.partitions):
        kept = []
        for axis in axes_in(entry):
            if is_falsy(axis):
                problems.append(falsy_entry(repr(axis), f"An axis of dimension {dimension}"))
            elif axis not in usage.mesh.shape:
                problems.append(unknown_axis(axis, usage.mesh))
                if (guess := _intended_axis(axis, [free for free in usage.axes if free not in named])) is not None:
                    named.add(guess)
                    kept.append(guess)
            elif axis in first_use:
                problems.append(_repeated_axis(axis, first_use[axis], dimension))
            elif axis not in usage.axes:
                axis_type = usage.mesh.axis_types[usage.mesh.axis_names.index(axis)]
                message = f"Mesh axis {axis!r} is {axis_type.name} here, so this spec cannot name it."
                problems.append(Problem(Kind.AXIS_TYPE, message, usage.other_axis_fix))
            else:
                first_use[axis] = dimension
                kept.append(axis)
        if entry is UNCONSTRAINED and not usage.allows_unconstrained:
            problems.append(_misplaced_unconstrained(dimension))
        entries.append(entry if entry is UNCONSTRAINED and usage.allows_unconstrained else kept)
    return entries


def _repeated_axis(axis: Hashable, first: int, second: int) -> Problem:
    where = f"dimension {first} twice" if first == second else f"both dimension {first} and dimension {second}"
    return Problem(Kind.REPEATED_AXIS, f"Mesh axis {axis!r} splits {where}.", "An axis can be used once; drop one.")


def _misplaced_unconstrained(dimension: int) -> Problem:
    return Problem(
        Kind.UNCONSTRAINED,
        f"Dimension {dimension} is UNCONSTRAINED, which only with_sharding_constraint takes, on a mesh with Auto axes.",
        "Name a mesh axis, or write None to replicate.",
    )


def _reduction_problems(spec: PartitionSpec, usage: Usage) -> Iterator[Problem]:
    explicit = axes_of_type(usage.mesh, AxisType.Explicit)
    for role, axes in (("unreduced", spec.unreduced), ("reduced", spec.reduced)):
        for axis in sorted(axes, key=str):
            if axis not in usage.mesh.shape:
                message = f"{role} names {axis!r}, which is not an axis of the mesh."
                yield Problem(Kind.REDUCTION, message, unknown_axis(axis, usage.mesh).fix)
            elif axis not in explicit:
                message = f"{role} names {axis!r}, which is not an Explicit axis."
                yield Problem(Kind.REDUCTION, message, f"Give the axis the type AxisType.Explicit, or drop {role}.")
            elif usage.is_jit_argument and AxisType.Auto in usage.mesh.axis_types and role in NEED_AN_EXPLICIT_MESH:
                message = f"jit refuses an argument that is {role} along {axis!r} if the mesh has an Auto axis."
                yield Problem(Kind.REDUCTION, message, f"Make every axis AxisType.Explicit, or drop {role}.")
