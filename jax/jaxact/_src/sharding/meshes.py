"""The meshes that a check accepts."""

import numbers
from collections.abc import Hashable, Mapping
from typing import Any

from jax.sharding import AbstractMesh, AxisType, Mesh

from jaxact._src.sharding.problems import Kind, Problem, Severity

type MeshLike = Mesh | AbstractMesh | Mapping[Any, int]


def as_abstract_mesh(mesh: MeshLike, axis_type: AxisType) -> AbstractMesh:
    """`mesh` without its devices. The axes of a dict get the type `axis_type`."""
    if not isinstance(mesh, (Mesh, AbstractMesh, Mapping)):
        raise TypeError(
            f"mesh must be a Mesh, an AbstractMesh or a dict of sizes such as {{'data': 8}}, not {type(mesh).__name__}."
        )
    if not (mesh if isinstance(mesh, Mapping) else mesh.axis_names):
        raise ValueError("The mesh has no axes.")
    if not isinstance(mesh, Mapping):
        return mesh.abstract_mesh
    for axis, size in mesh.items():
        if not axis:
            raise ValueError(f"{axis!r} cannot name a mesh axis: a PartitionSpec reads it as None.")
        if isinstance(size, bool) or not isinstance(size, numbers.Integral) or size < 1:
            raise ValueError(f"Mesh axis {axis!r} has size {size!r}. Give its number of devices, an integer from 1 up.")
    return AbstractMesh(tuple(map(int, mesh.values())), tuple(mesh), (axis_type,) * len(mesh))


def axes_of_type(mesh: AbstractMesh, *types: AxisType) -> tuple[Hashable, ...]:
    return tuple(axis for axis, axis_type in zip(mesh.axis_names, mesh.axis_types) if axis_type in types)


def governing_mesh(own: Mesh | AbstractMesh, planned: AbstractMesh) -> AbstractMesh:
    """The mesh for a sharding that brings its `own`: the planned one takes the place of any with the same axes."""
    return planned if set(own.axis_names) == set(planned.axis_names) else own.abstract_mesh


def mesh_problems(own: Mesh | AbstractMesh, planned: AbstractMesh) -> list[Problem]:
    if dict(own.shape) == dict(planned.shape):
        return []
    used = "the latter" if governing_mesh(own, planned) is planned else "its own"
    message = f"This is on the mesh {dict(own.shape)}, not on {dict(planned.shape)}; it was checked on {used}."
    return [Problem(Kind.OTHER_MESH, message, "Use one mesh, or a bare PartitionSpec.", Severity.WARNING)]
