"""Counts loop iterations, so that each execution of an operation has a tick of its own."""

import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.passes import codes
from jaxact._src.errors.passes.base import Effects, Pass
from jaxact._src.rewrite.builder import Atom, bare_var
from jaxact._src.rewrite.walk import Block, Op

EPOCH, _ITERATIONS, _START = "epoch", "iterations", "start"


def iterations_told_apart(op_count: int) -> int:
    """The clock stops after so many, and later iterations share their ticks."""
    return (codes.TICKS - codes.OVERFLOW) // codes.period(op_count) - 1


class ClockedPass(Pass):
    """A replay takes `more_inputs`: the `loan`, and the number of iterations to let pass before the clock starts."""

    def __init__(self, analysis: Analysis, effects: Effects = Effects.ARE_RECALLED) -> None:
        super().__init__(analysis, effects)
        start, zero = bare_var((), codes.DTYPE), codes.constant(0)
        self.more_inputs = [self.loan, start]
        self.registers |= {EPOCH: zero, _ITERATIONS: zero, _START: start if effects is Effects.ARE_RECALLED else zero}

    def enter(self, op: Op, body: Block) -> None:
        super().enter(op, body)
        if op.is_loop:
            count, registers = len(self.graph.ops), self.registers
            limits = {"period": codes.period(count), "most": iterations_told_apart(count)}
            advanced = self.builder.emit(_advance, registers[_ITERATIONS], registers[_START], **limits)
            registers[_ITERATIONS], registers[EPOCH] = advanced

    def code_now(self, op: Op, kind: codes.EventKind) -> Atom:
        """The code of a fault in this execution of an operation."""
        first: Atom = codes.constant(codes.FAULT_TOP - codes.site_tick(op.index, kind))
        epoch = self.registers[EPOCH]
        first = self.builder.barrier(first)  # Kernels that differ only in a code are then compiled once.
        return first if isinstance(epoch, Literal) else self.builder.emit(lax.sub, first, epoch)


def _advance(iterations: Array, start: Array, *, period: int, most: int) -> tuple[Array, Array]:
    iterations = lax.add(iterations, np.uint32(1))
    counted = lax.min(lax.sub(lax.max(iterations, start), start), np.uint32(most))
    return iterations, lax.mul(counted, np.uint32(period))
