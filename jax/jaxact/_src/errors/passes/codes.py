"""The code that a replay keeps for each element of each value: where it came from, if that matters.

Of two codes the larger wins, so within a band an earlier event has a larger code.

    0                     nothing to know
    LITERAL, EXCUSED      a NaN that the user wrote, or that was made where NaNs are ignored
    NAN_INPUT + i         a NaN in input i that has only been moved so far
    OVERFLOW to FAULT     an overflow, with the code of a fault less FAULT; even if an exponential made it
    FAULT to FAULT_TOP    spoilt by this call, by the tick of the fault
    up to INHERITED_TOP   spoilt by an earlier call, by serial number
    FOCUS and above       spoilt by the one fault that is being explained; the rest is an answer about it

A tick counts events: one of each kind for each operation, over every loop iteration so far. Codes are kept as a
shadow (see `Rewriter`), so those of a spoilt row or token take one number.
"""

import dataclasses
import enum
from collections.abc import Sequence

import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from jaxact._src.rewrite.builder import literal

DTYPE = np.dtype(np.uint32)

TICKS = 1 << 29
LITERAL, EXCUSED, NAN_INPUT = 1, 2, 3
OVERFLOW = 1 << 20
FAULT = 1 << 30
FAULT_TOP = FAULT + TICKS
INHERITED_TOP = (1 << 31) - 1
FOCUS = 1 << 31
FOCUS_TOP = (1 << 32) - 1


def constant(code: int) -> Literal:
    return literal(code, DTYPE)


def at_least(x: Array, code: int | Array) -> Array:
    """`x >= code`. On an inequality, XLA's simplifier walks every path through the selects that led to `x`."""
    bound = np.uint32(code) if isinstance(code, int) else code
    return lax.eq(lax.min(x, bound), bound)


def below(x: Array, code: int | Array) -> Array:
    return lax.bitwise_not(at_least(x, code))


def largest_along(x: Array, axes: Sequence[int]) -> Array:
    """XLA's CPU backend splits a plain reduction into three kernels and a buffer, and leaves a pair's as one loop."""
    if all(x.shape[axis] == 1 for axis in axes):
        return lax.squeeze(x, axes)
    return lax.reduce((x, x), (np.uint32(0),) * 2, _crosswise_max, axes)[0]


def _crosswise_max(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    return lax.max(a[0], b[1]), lax.max(a[1], b[0])


def spread_along(codes: Array, *, dimensions: tuple[tuple[int, int], ...], rank: int) -> Array:
    """Keeps the dimensions that are paired with one of a result's, and takes the largest code over the others."""
    dropped = [axis for axis in range(codes.ndim) if axis not in dict(dimensions)]
    return moved_to(largest_along(codes, dropped), dimensions=dimensions, rank=rank)


def moved_to(kept: Array, *, dimensions: tuple[tuple[int, int], ...], rank: int) -> Array:
    """Lays out an array that has only the paired dimensions as a shadow of the result."""
    targets = [target for _, target in sorted(dimensions)]
    ordered = lax.transpose(kept, sorted(range(len(targets)), key=targets.__getitem__))
    return lax.expand_dims(ordered, [axis for axis in range(rank) if axis not in targets])


class EventKind(enum.IntEnum):
    """What can go wrong in an operation, in the order that it happens."""

    HAZARD = 0  # A zero divisor, a bad index, or the predicate of a report.
    NAN = 1
    OVERFLOW = 2  # It has the tick of either of the others, in a band of its own.


_TICKED = 2


def period(op_count: int) -> int:
    """The ticks of one loop iteration."""
    return _TICKED * max(op_count, 1)


def site_tick(op_index: int, kind: EventKind) -> int:
    return _TICKED * op_index + kind


@dataclasses.dataclass(frozen=True)
class Event:
    """One execution of one operation."""

    op_index: int
    kind: EventKind
    epoch: int = 0  # The ticks that had passed when the current loop iteration began.

    @classmethod
    def of(cls, code: int, op_count: int) -> "Event":
        tick = FAULT_TOP - code - FAULT * (code < FAULT)
        site = tick % period(op_count)
        op_index, kind = divmod(site, _TICKED)
        return cls(op_index, EventKind.OVERFLOW if code < FAULT else EventKind(kind), tick - site)


def is_inherited(code: int) -> bool:
    return FAULT_TOP < code + FAULT * (code < FAULT) < FOCUS
