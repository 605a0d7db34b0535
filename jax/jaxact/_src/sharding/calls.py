"""Checks the specs of each `with_sharding_constraint` and `shard_map` as a function is traced."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
from jax.experimental.layout import Format
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec, get_abstract_mesh

from jaxact._src.compat.spec_interception import ShardMapCall, Stock
from jaxact._src.sharding.divisibility import remainder_problem
from jaxact._src.sharding.layout import Leaf, lay_out
from jaxact._src.sharding.meshes import governing_mesh, mesh_problems
from jaxact._src.sharding.problems import Kind, Problem, Severity, has_error
from jaxact._src.sharding.replication import Unreplicated, not_replicated
from jaxact._src.sharding.sizes import Size
from jaxact._src.sharding.source import Source, current_source, source_of, source_of_function
from jaxact._src.sharding.split import Split, Usage, axes_in, format_spec, named_axes, split
from jaxact._src.sharding.trees import Pairing


class CannotContinueError(Exception):
    """Tracing cannot go past a problem that has been recorded."""


class _Outputs(NamedTuple):
    source: Source | None
    specs: tuple[Any, ...]
    paths: list[str]


class CallChecker:
    """A `Listener` that records what is wrong with each call, and repairs it so that tracing can reach the next.

    JAX traces some code twice, so `leaves` and `problems` are ordered sets.
    """

    def __init__(self, mesh: AbstractMesh, replication_limit: int | None) -> None:
        self.leaves: dict[Leaf, None] = {}
        self.problems: dict[Problem, None] = {}
        self._mesh = mesh
        self._meshes_seen: set[Mesh | AbstractMesh] = set()
        self._outputs: dict[Source | None, list[_Outputs]] = {}
        # For each open `shard_map`, the axes that it is traced without, since an input cannot be split over them.
        self._dropped_axes: list[set[Any]] = []
        self._replication_limit = replication_limit
        self._invalid_shardings: dict[tuple[Mesh | AbstractMesh, PartitionSpec], Source | None] = {}

    def constraint(self, stock: Stock, values: Any, shardings: Any) -> Any:
        source = current_source()
        try:
            pairs = list(self._pair("with_sharding_constraint", shardings, values, source))
        except CannotContinueError:
            return values
        constrained = [self._constrain(stock, path, sharding, value, source) for path, sharding, value in pairs]
        return jax.tree.unflatten(jax.tree.structure(values), constrained)

    def invalid_sharding(self, mesh: Mesh | AbstractMesh, spec: PartitionSpec) -> None:
        self._invalid_shardings[mesh, spec] = current_source()

    def report_unused_shardings(self) -> None:
        """Records the invalid `NamedSharding`s that no constraint received."""
        for (mesh, spec), source in self._invalid_shardings.items():
            self._record(split(spec, Usage.placement(mesh.abstract_mesh)).problems, "NamedSharding", source)

    def shard_map_mesh(self, own: Mesh | AbstractMesh | None) -> AbstractMesh:
        source, ambient = current_source(), self._ambient_mesh()
        if own is not None and governing_mesh(own, ambient) is not ambient:
            message = f"This shard_map is on the mesh {dict(own.shape)}, which JAX refuses under {dict(ambient.shape)}."
            self._record([Problem(Kind.OTHER_MESH, message, "Check the function on its own mesh.")], "", source)
            raise CannotContinueError
        return self._mesh_for(own, source)

    def shard_map_inputs(self, call: ShardMapCall, specs: Any, values: Any) -> tuple[list[Any], bool]:
        source, usage = _source_of(call), Usage.shard_map(call.mesh, call.mapped_axes)
        flat, all_valid = [], True
        dropped: set[Any] = set()
        is_missing_an_axis = False
        for path, spec, value in self._pair("in_specs", specs, values, source):
            if isinstance(spec, PartitionSpec) and (array := _array_type(value)) is not None:
                found = split(spec, usage)
                valid = self._lay_out(path, source, spec, found, usage, array.shape, array.dtype)
                if valid and call.needs_sharded_inputs and (problem := _sharded_otherwise(array, spec)):
                    self._record([problem], path, source)
                    valid = False
                all_valid &= valid
                if not valid:
                    dropped |= _unusable_axes(found, array.shape)
                is_missing_an_axis |= len(named_axes(found.repaired)) < len(named_axes(spec))
                spec = _within_rank(found.repaired, array.ndim)
            flat.append(spec)
        if is_missing_an_axis:  # Any axis that no input has may be the one that was meant.
            dropped |= set(usage.axes).difference(*(named_axes(s) for s in flat if isinstance(s, PartitionSpec)))
        self._dropped_axes.append(dropped)
        return [_without(spec, dropped) for spec in flat], all_valid

    def shard_map_outputs(self, call: ShardMapCall, specs: Any, values: Any) -> tuple[list[Any], bool]:
        source, usage = _source_of(call), Usage.shard_map(call.mesh, call.mapped_axes)
        dropped = self._dropped_axes.pop()
        flat, paths, all_valid = [], [], not dropped
        for path, spec, value in self._pair("out_specs", specs, values, source):
            paths.append(path)
            if spec is None:
                self._record([Problem(Kind.NOT_A_SPEC, "The spec is None.", "Write P() to replicate.")], path, source)
                spec = PartitionSpec()
            if isinstance(spec, PartitionSpec) and (shard := _array_type(value)) is not None:
                found = split(spec, usage)
                traced = _without(found.repaired, dropped)
                parts = split(traced, usage).ways if dropped else found.ways
                shape = (*(size * ways for size, ways in zip(shard.shape, parts)), *shard.shape[len(parts) :])
                if parts == found.ways:
                    valid = self._lay_out(path, source, spec, found, usage, shape, shard.dtype)
                else:  # Its shard follows from an input's, which is in error.
                    self.leaves[Leaf(path, source, shape, shard.dtype, spec)] = None
                    self._record(found.problems, path, source)
                    valid = False
                # Under check_vma=True, a value's type lists the axes along which it may differ.
                varying = [axis for axis in usage.axes if axis in shard.manual_axis_type.varying - named_axes(spec)]
                if valid and varying:
                    self._record([not_replicated(varying)], path, source)
                all_valid &= valid and not varying
                spec = _within_rank(traced, shard.ndim)
            flat.append(spec)
        self._outputs.setdefault(source_of(call.source_info), []).append(_Outputs(source, tuple(flat), paths))
        return flat, all_valid

    def report_unreplicated(self, outputs: Iterable[Unreplicated]) -> None:
        # An output whose spec was repaired has its error already.
        faulty = {(problem.path, problem.source) for problem in self.problems if problem.severity is Severity.ERROR}
        for output in outputs:
            if (place := self._place_of(output)) not in faulty:
                self._record([output.problem], *place)

    def _place_of(self, output: Unreplicated) -> tuple[str, Source | None]:
        """A jaxpr numbers its outputs, and differentiation adds some. This finds the call that it came from."""
        calls = self._outputs.get(output.source, ())
        for source, specs, paths in calls:
            for start in (0, len(output.specs) - len(specs)):
                if output.specs[start : start + len(specs)] == specs and 0 <= output.index - start < len(specs):
                    return paths[output.index - start], source
        return "out_specs", calls[0].source if calls else output.source

    def _constrain(self, stock: Stock, path: str, sharding: Any, value: Any, source: Source | None) -> Any:
        if isinstance(sharding, Format):
            sharding = sharding.sharding
        if isinstance(sharding, (NamedSharding, PartitionSpec)) and (array := _array_type(value)) is not None:
            own, spec = (sharding.mesh, sharding.spec) if isinstance(sharding, NamedSharding) else (None, sharding)
            if own is not None:
                self._invalid_shardings.pop((own, spec), None)
            usage = Usage.constraint(self._mesh_for(own, source))
            if not self._lay_out(path, source, spec, split(spec, usage), usage, array.shape, array.dtype):
                return value
            sharding = NamedSharding(usage.mesh, spec)
        try:
            return stock(value, sharding)
        except (AssertionError, TypeError, ValueError) as error:
            self._record([refused(error, "Change the spec as JAX says.")], path, source)
            return value

    def _ambient_mesh(self) -> AbstractMesh:
        """The planned mesh, with the axis types that hold at this point of the function."""
        return self._mesh if get_abstract_mesh().empty else get_abstract_mesh()

    def _mesh_for(self, own: Mesh | AbstractMesh | None, source: Source | None) -> AbstractMesh:
        ambient = self._ambient_mesh()
        if own is None:
            return ambient
        if own not in self._meshes_seen:
            self._meshes_seen.add(own)
            self._record(mesh_problems(own, ambient), "", source)
        return governing_mesh(own, ambient)

    def _pair(self, label: str, specs: Any, values: Any, source: Source | None) -> Iterator[tuple[str, Any, Any]]:
        """The path, spec and value of each leaf of `values`, in JAX's order."""
        structure: Any
        leaves, structure = jax.tree.flatten_with_path(values)
        try:
            flat_specs = structure.flatten_up_to(jax.tree.broadcast(specs, values, is_leaf=lambda spec: spec is None))
        except ValueError as error:
            mismatches = Pairing(specs, values, label).problems or [refused(error, "Make the trees match.").at(label)]
            self.problems.update(dict.fromkeys(problem.at(problem.path, source) for problem in mismatches))
            raise CannotContinueError from None
        for (keys, value), spec in zip(leaves, flat_specs):
            yield label + jax.tree_util.keystr(keys), spec, value

    def _lay_out(
        self,
        path: str,
        source: Source | None,
        spec: PartitionSpec,
        found: Split,
        usage: Usage,
        shape: tuple[Size, ...],
        dtype: Any,
    ) -> bool:
        """Records an array and its problems, and says whether it is free of errors."""
        leaf, problems = lay_out(spec, found, usage, self._replication_limit, shape, dtype)
        self.leaves[leaf.at(path, source)] = None
        self._record(problems, path, source)
        return not has_error(problems)

    def _record(self, problems: Iterable[Problem], path: str, source: Source | None) -> None:
        self.problems.update(dict.fromkeys(problem.at(path, source) for problem in problems))


def refused(error: Exception, fix: str) -> Problem:
    said = " ".join(str(error).split()).rstrip(".")
    return Problem(Kind.REFUSED, f"{type(error).__name__}{said and ': '}{said}.", fix)


def _source_of(call: ShardMapCall) -> Source | None:
    return source_of(call.source_info) or source_of_function(call.body) or current_source()


def _sharded_otherwise(array: Any, spec: PartitionSpec) -> Problem | None:
    actual = array.sharding.spec.partitions
    if actual == (*spec.partitions, *[None] * (array.ndim - len(spec))):
        return None
    return Problem(
        Kind.AXIS_TYPE,
        f"This input is sharded as {format_spec(actual)}, and on Explicit axes its spec must say the same.",
        "Reshard it with jax.reshard, or give the argument a sharding.",
    )


def _array_type(value: Any) -> Any:
    """The type of `value` if it is an array, and `None` for a token or anything else that has no shape."""
    value_type = jax.typeof(value)
    return value_type if hasattr(value_type, "shape") else None


def _unusable_axes(found: Split, shape: tuple[Size, ...]) -> set[Any]:
    """The axes that a spec gives to a dimension which they do not divide, or which the array does not have."""
    entries = [*map(axes_in, found.repaired.partitions)]
    return {
        axis
        for dimension, (axes, ways) in enumerate(zip(entries, found.ways))
        if dimension >= len(shape) or (ways > 1 and remainder_problem(0, shape[dimension], axes, ways, Severity.ERROR))
        for axis in axes
    }


def _without(spec: Any, axes: set[Any]) -> Any:
    if not axes or not isinstance(spec, PartitionSpec):
        return spec
    return spec.update([[axis for axis in axes_in(entry) if axis not in axes] for entry in spec.partitions])


def _within_rank(spec: PartitionSpec, rank: int) -> PartitionSpec:
    return spec.update(spec.partitions[:rank])
