"""Checks the sharding constraints and `shard_map`s inside a function."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.sharding import AbstractMesh, AxisType, NamedSharding

from jaxact._src.compat.spec_interception import intercepting, on_mesh
from jaxact._src.compat.versions import UnsupportedJaxError
from jaxact._src.sharding.annotations import carried_sharding, is_array
from jaxact._src.sharding.calls import CallChecker, CannotContinueError, refused
from jaxact._src.sharding.layout import DEFAULT_REPLICATION_LIMIT
from jaxact._src.sharding.meshes import MeshLike, as_abstract_mesh, governing_mesh
from jaxact._src.sharding.problems import Problem, has_error
from jaxact._src.sharding.replication import Unreplicated, unreplicated_outputs
from jaxact._src.sharding.report import Report
from jaxact._src.sharding.sizes import Bytes, parse_bytes
from jaxact._src.sharding.source import source_of_exception, source_of_function


def check_function(
    function: Callable[..., Any],
    mesh: MeshLike,
    /,
    *args: Any,
    replication_limit: Bytes | None = DEFAULT_REPLICATION_LIMIT,
    **kwargs: Any,
) -> Report:
    """Checks each `with_sharding_constraint` and `shard_map` in `function(*args, **kwargs)`, without running it.

    It finds what `check` does, with source lines, and outputs that `out_specs` calls replicated but which are not.

    >>> import jax
    >>> from jaxact.sharding import check_function
    >>> total = jax.shard_map(lambda x: x.sum(), in_specs=jax.P("data"), out_specs=jax.P(), check_vma=False)
    >>> report = check_function(total, {"data": 8}, jax.ShapeDtypeStruct((64,), "float32"))
    >>> report.problems[0].kind
    <Kind.NOT_REPLICATED: 'not_replicated'>

    Args:
      function: any function that JAX can trace.
      mesh: as for `check`. A dict takes its axis types from the arguments' own mesh. If they have none, its axes
        are `Auto`, or `Explicit` if the function can only be traced so.
      *args: arrays and `ShapeDtypeStruct`s are traced; other values are passed as they are.
      replication_limit: as for `check`.
      **kwargs: as `args`.

    Returns:
      Each array that is given a spec, and each problem with its line.

    Raises:
      TypeError, ValueError: if the mesh or an option is malformed. Mistakes in the specs are reported, not raised.
    """
    if not callable(function):
        raise TypeError(f"check_function takes a function first, not {type(function).__name__}.")
    limit = parse_bytes(replication_limit, "replication_limit")
    reports = []
    for planned in _candidate_meshes(mesh, jax.tree.leaves((args, kwargs))):
        reports.append(_check_on(planned, function, (args, kwargs), limit))
        if reports[-1].is_complete:
            return reports[-1]
    return reports[0]


def _candidate_meshes(mesh: MeshLike, arguments: list[Any]) -> list[AbstractMesh]:
    """The mesh with each choice of axis types that the function may have been written for."""
    planned = as_abstract_mesh(mesh, AxisType.Auto)
    if not isinstance(mesh, Mapping):
        return [planned]
    for sharding in filter(None, map(carried_sharding, arguments)):
        if governing_mesh(sharding.mesh, planned) is planned:
            return [planned.update_axis_types(dict(zip(sharding.mesh.axis_names, sharding.mesh.axis_types)))]
    return [planned, as_abstract_mesh(mesh, AxisType.Explicit)]


def _check_on(
    mesh: AbstractMesh, function: Callable[..., Any], arguments: Any, replication_limit: int | None
) -> Report:
    leaves, structure = jax.tree.flatten(arguments)
    checker = CallChecker(mesh, replication_limit)

    def call(arrays: dict[int, Any]) -> list[Any]:
        args, kwargs = jax.tree.unflatten(structure, (arrays.get(index, leaf) for index, leaf in enumerate(leaves)))
        return list(filter(is_array, jax.tree.leaves(function(*args, **kwargs))))

    unreplicated: list[Unreplicated] | None = None
    stopped: list[Problem] = []
    try:
        with on_mesh(mesh), intercepting(checker):
            arrays = {index: _stand_in(leaf, mesh) for index, leaf in enumerate(leaves) if is_array(leaf)}
            unreplicated = unreplicated_outputs(jax.make_jaxpr(call)(arrays))
    except CannotContinueError:
        pass
    except UnsupportedJaxError:
        raise
    except Exception as error:
        fix = "Fix the other errors first: it may follow from them." if has_error(checker.problems) else ""
        problem = refused(error, fix or "Make the function traceable with these arguments on this mesh.")
        stopped.append(problem.at("", source_of_exception(error) or source_of_function(function)))
    checker.report_unused_shardings()
    checker.report_unreplicated(unreplicated or ())
    return Report(mesh, tuple(checker.leaves), (*checker.problems, *stopped), is_complete=unreplicated is not None)


def _stand_in(array: Any, planned: AbstractMesh) -> jax.ShapeDtypeStruct:
    """The type that `array` would have on the planned mesh."""
    sharding = carried_sharding(array)
    if sharding is not None:
        sharding = NamedSharding(governing_mesh(sharding.mesh, planned), sharding.spec)
    weak_type, is_ref = (
        getattr(array, "weak_type", False),
        isinstance(array, jax.Ref) or getattr(array, "is_ref", False),
    )
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding, weak_type=weak_type, is_ref=is_ref)
