"""A spec against a shape: the shard that each device holds."""

import functools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

from jax.sharding import AbstractMesh, PartitionSpec

from jaxact._src.sharding.divisibility import remainder_problem
from jaxact._src.sharding.problems import Kind, Problem, has_error
from jaxact._src.sharding.sizes import Size, array_bytes, format_bytes
from jaxact._src.sharding.source import Source
from jaxact._src.sharding.split import Split, Usage, axes_in, format_spec

DEFAULT_REPLICATION_LIMIT = "16 MiB"


class Leaf(NamedTuple):
    """One array of a report. Where an error leaves its layout open, `shard_shape` and what follows are `None`."""

    path: str
    source: Source | None
    shape: tuple[Size, ...]
    dtype: Any
    spec: PartitionSpec | None = None
    shard_shape: tuple[Size, ...] | None = None
    bytes_per_device: Size | None = None
    copies: int | None = None
    is_replicated: bool | None = None

    def at(self, path: str, source: Source | None = None) -> "Leaf":
        return tuple.__new__(Leaf, (path, source, *self[2:]))


def lay_out(
    spec: PartitionSpec,
    split: Split,
    usage: Usage,
    replication_limit: int | None,
    shape: tuple[Size, ...],
    dtype: Any,
    path: str = "",
) -> tuple[Leaf, list[Problem]]:
    """The leaf that an array makes under `spec`, and its problems."""
    problems = [*split.problems]
    if len(split.ways) > len(shape):
        problems.append(_too_long(spec, shape))
    shard = shape if split.is_replicated else _shard_shape(shape, split, usage, problems)
    if problems:
        problems = [problem.at(path) for problem in problems] if path else problems
        if has_error(problems):
            return Leaf(path, None, shape, dtype, spec), problems

    size = array_bytes(shard, dtype)
    if split.is_replicated and replication_limit is not None and type(size) is int and size > replication_limit:
        problems.append(Problem.warning(Kind.REPLICATED, path, _left_replicated, shape, size, usage))
    fields = path, None, shape, dtype, spec, shard, size, split.copies, split.is_replicated
    return tuple.__new__(Leaf, fields), problems


def _shard_shape(shape: tuple[Size, ...], split: Split, usage: Usage, problems: list[Problem]) -> tuple[Size, ...]:
    shard = list(shape)
    for dimension, (size, ways) in enumerate(zip(shape, split.ways)):
        if ways > 1:
            if type(size) is not int or size % ways:
                axes = axes_in(split.repaired.partitions[dimension])
                if problem := remainder_problem(dimension, size, axes, ways, usage.uneven):
                    problems.append(problem)
                    size += ways - 1
            shard[dimension] = size // ways
    return tuple(shard)


def _too_long(spec: PartitionSpec, shape: tuple[Size, ...]) -> Problem:
    rank = len(shape)
    named = [entry for entry in spec.partitions if entry is not None]
    shorter = named[:rank] if any(spec.partitions[rank:]) else spec.partitions[:rank]
    return Problem(
        Kind.TOO_LONG,
        f"{format_spec(spec.partitions)} is longer than the rank, {rank}, of an array of shape {shape}.",
        f"Give at most one entry a dimension, such as {format_spec(shorter)}.",
    )


def _left_replicated(shape: tuple[int, ...], size: int, usage: Usage) -> tuple[str, str]:
    spec, ways = _widest_split(tuple([math.gcd(length, usage.mesh.size) for length in shape]), usage.mesh, usage.axes)
    fix = (
        f"{spec} would leave {format_bytes(size // ways)} on each" if ways > 1 else "Pad it so that an axis divides it"
    )
    return f"All {format_bytes(size)} of this array are on every device.", f"{fix}; or raise replication_limit."


@functools.lru_cache(maxsize=1024)
def _widest_split(factors: tuple[int, ...], mesh: AbstractMesh, axes: tuple[Hashable, ...]) -> tuple[str, int]:
    """A spec that splits dimensions with these `factors` over as many of `axes` as fit, and the shards it makes."""
    remaining = list(factors)
    entries: list[list[Hashable]] = [[] for _ in factors]
    for axis in sorted(axes, key=mesh.shape.__getitem__, reverse=True):
        devices = mesh.shape[axis]
        if devices > 1 and (fitting := [index for index, factor in enumerate(remaining) if factor % devices == 0]):
            roomiest = max(fitting, key=remaining.__getitem__)
            remaining[roomiest] //= devices
            entries[roomiest].append(axis)
    return format_spec(PartitionSpec(*entries).partitions), math.prod(factors) // math.prod(remaining)
