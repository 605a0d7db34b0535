"""The replay that finds which groups of a long program's operations saw a fault, and when each first did."""

from collections.abc import Hashable, Sequence

import numpy as np
from jax import Array, lax

from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.passes import code_ops, codes
from jaxact._src.errors.passes.base import Effects
from jaxact._src.errors.passes.clock import ClockedPass
from jaxact._src.errors.passes.codes import EventKind
from jaxact._src.errors.passes.screen import FLAG, Screen
from jaxact._src.rewrite.builder import Atom
from jaxact._src.rewrite.walk import Op


class Locate(Screen, ClockedPass):
    """`first_seen` has a code for each group: zero, or one that is no later than its first fault's.

    `hold_nan` has one for each of the outputs `asked` about, which is zero unless it holds a NaN.
    """

    def __init__(self, analysis: Analysis, groups: Sequence[Sequence[Op]], asked: Sequence[Atom]) -> None:
        self._groups = {op: number for number, group in enumerate(groups) for op in group}
        super().__init__(analysis, Effects.ARE_RECALLED, groups=self._groups)
        self.registers |= dict.fromkeys(range(len(groups)), codes.constant(0))
        self.write()
        self.first_seen = self.builder.emit(code_ops.vector, *(self.registers[i] for i in range(len(groups))))
        self.hold_nan = [self.builder.emit(code_ops.largest_on_nans, codes.constant(1), atom) for atom in asked]

    def leaf(self, op: Op) -> None:
        if (key := (Locate, self._groups[op])) not in self.builder.memo:
            self.builder.memo[key] = ClockedPass.code_now(self, op, EventKind.HAZARD)
        super().leaf(op)

    def flag_for(self, op: Op | None, kind: EventKind) -> int:
        return codes.FAULT

    def code_now(self, op: Op | None, kind: EventKind) -> Atom:
        """One code serves for every test, so that XLA compiles those that are alike only once, and folds none."""
        return self.builder.barrier(codes.constant(codes.FAULT))

    def register_for(self, op: Op | None) -> Hashable:
        return FLAG if op is None or op.bodies else self._groups[op]

    def raise_register(self, register: Hashable, found: Sequence[Atom]) -> None:
        if register != FLAG:
            start = self.builder.memo[Locate, register]
            self.registers[register] = self.builder.emit(_first_seen, self.registers[register], start, *found)


def _first_seen(earlier: Array, start: Array, *found: Array) -> Array:
    return lax.max(earlier, code_ops.where(lax.ne(code_ops.worst(*found), np.uint32(0)), start))
