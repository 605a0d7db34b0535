"""Reads the facts of a fault from what a replay captured. It needs no program, so a dump can hold it."""

import dataclasses
import math
from typing import Any, Literal

import numpy as np

from jaxact._src.errors.passes.capture import Captured
from jaxact._src.errors.report.origin import BadIndex, Iteration, Magnitude


@dataclasses.dataclass(frozen=True)
class Loop:
    name: str
    length: int | None
    is_reversed: bool

    def iteration(self, completed: int) -> Iteration:
        index = self.length - 1 - completed if self.length and self.is_reversed else completed
        return Iteration(self.name, index, self.length)


@dataclasses.dataclass(frozen=True)
class IndexedAxis:
    axis: int
    size: int
    window: int
    wraps_negatives: bool  # JAX added the size to a negative index.

    def bad_index(self, value: int) -> BadIndex:
        return BadIndex(value - self.size * (value < 0 and self.wraps_negatives), self.axis, self.size, self.window)


@dataclasses.dataclass(frozen=True)
class ValueReader:
    """For one operation. What it `shows` beside the element is a bad index, a report's predicate, or the operands."""

    shows: Literal["index", "predicate", "operands", "nothing"]
    loops: tuple[Loop, ...]
    measured: tuple[Magnitude, ...]  # Only their types count.
    axes: tuple[IndexedAxis, ...] = ()
    class_axis: int | None = None  # Of `one_hot`, whose labels do not have it.
    has_zero_modulus: bool = False  # JAX replaced it before dividing.
    power: int | None = None

    def element(self, seen: Captured[np.ndarray], flat: int | None) -> tuple[int, ...]:
        """That of the subject; by default its first NaN."""
        flat = int(np.argmax(seen.subject != seen.subject)) if flat is None else flat
        return tuple(map(int, np.unravel_index(flat, seen.subject.shape)))

    def facts(self, seen: Captured[np.ndarray], element: tuple[int, ...]) -> dict[str, Any]:
        """Fields of an `Origin`."""
        facts: dict[str, Any] = {
            "element": element,
            "iterations": tuple(loop.iteration(int(count)) for loop, count in zip(self.loops, seen.counts)),
            "magnitudes": tuple(
                Magnitude(operand.dtype, operand.shape, float(largest), bool(has_infinity), bool(has_nan))
                for operand, (largest, has_infinity, has_nan) in zip(self.measured, seen.magnitudes)
            ),
        }
        if self.shows == "index":
            position = tuple(i for axis, i in enumerate(element[:-1]) if axis != self.class_axis)
            return facts | {"element": position, "index": self.axes[element[-1]].bad_index(int(seen.subject[element]))}
        if self.shows == "predicate":
            return facts | {"operands": (seen.subject[element].item(),)}
        return facts | self._operands(seen, element) if self.shows == "operands" else facts

    def _operands(self, seen: Captured[np.ndarray], element: tuple[int, ...]) -> dict[str, Any]:
        *operands, result = seen.values
        element = (0,) * (result.ndim - len(element)) + element
        values = [_number(np.broadcast_to(operand, result.shape)[element]) for operand in operands]
        if self.has_zero_modulus:
            values[1] = type(values[1])(0)
        if self.power is not None:
            return {"element": element, "operation": "pow", "operands": (*values, self.power)}
        return {"element": element, "operands": tuple(values)}


def _number(value: Any) -> Any:
    """The Python number with the fewest digits that is the same in the value's own type."""
    number = value.item()
    return float(str(value)) if isinstance(number, float) and math.isfinite(number) else number
