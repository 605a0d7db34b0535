"""The types of array that some function donates.

JAX's fast path has no hook ahead of a call. So a call that keeps an array of such a type, for a replay, has to
provide against the next call taking it.
"""

from collections.abc import Iterable
from typing import Any

LARGEST_COPY = 1 << 23  # Bytes that a pending call copies for that; it waits rather than copy more.

types: set[tuple[Any, Any]] = set()


def declare(avals: Iterable[Any]) -> None:
    types.update(map(_key, avals))


def may_be_donated(aval: Any) -> bool:
    return _key(aval) in types


def _key(aval: Any) -> tuple[Any, Any]:
    return getattr(aval, "shape", None), getattr(aval, "dtype", None)
