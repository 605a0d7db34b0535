"""Canonical partitions, and a record of the `0`, `''` and `False` that canonicalization erases.

JAX turns each of those into `None` and interns the result, so `P(0)` is the very object `P(None)` and nothing can tell
them apart afterwards. Importing this module hands `PartitionSpec` a canonicalizer that keeps them apart.
"""

from typing import Any

from _jaxact import canonicalize_partition, canonicalize_partitions, set_pspec_unconstrained
from jax.sharding import PartitionSpec

from jaxact._src.compat import patches

__all__ = ["canonicalize_partition", "canonicalize_partitions", "erased_entries", "is_falsy", "set_pspec_unconstrained"]


class _PartitionsWithErasures(tuple[Any, ...]):
    """Canonical partitions that equal only those written the same way, and so are interned separately."""

    erased: dict[int, str]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _PartitionsWithErasures) and self.erased == other.erased and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled spec must load where jaxact is not installed.
        return tuple, (tuple(self),)


def is_falsy(entry: object) -> bool:
    """Whether JAX reads `entry` as `None` though it is neither `None` nor an empty group of axes."""
    return entry in (0, "")


def erased_entries(spec: PartitionSpec) -> dict[int, str]:
    """What was written, by dimension, wherever `spec` holds `None` in place of a falsy value."""
    return getattr(spec.partitions, "erased", {})


def _canonicalize_noting_erasures(written: tuple[Any, ...]) -> tuple[Any, ...]:
    canonical = canonicalize_partitions(written)
    if canonical is written or not (0 in written or "" in written):
        return canonical
    noted = _PartitionsWithErasures(canonical)
    noted.erased = {dimension: repr(entry) for dimension, entry in enumerate(written) if is_falsy(entry)}
    return noted


set_pspec_unconstrained(PartitionSpec.UNCONSTRAINED)
patches.apply({"canonicalize a spec": lambda _: _canonicalize_noting_erasures})
