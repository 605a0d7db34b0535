"""Runs a program as far as one execution of one operation, and keeps what that saw."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.passes import code_ops, codes
from jaxact._src.errors.passes.clock import EPOCH, ClockedPass
from jaxact._src.errors.passes.codes import EventKind
from jaxact._src.rewrite.builder import Atom, Builder, bare_var, literal, type_of
from jaxact._src.rewrite.walk import Block, Op

_WANTED, _FOUND, _INFINITE, _SHARD = "wanted", "found", "infinite", "shard"
_MOST_MEASURED = 3


@dataclasses.dataclass(frozen=True)
class Captured[T]:
    found: T
    infinite: T  # Whether an operand held an infinity.
    shard: T  # Which device of the innermost `shard_map`.
    counts: list[T]  # The iterations that each enclosing loop had completed.
    subject: T  # The divisor, the indices, the predicate of a report, or else the result.
    values: list[T]  # The operands and then the result, if the operation is elementwise.
    # For each of the `measured` operands: its largest finite magnitude, and whether it has an infinity, and a NaN.
    magnitudes: list[T]

    def flat(self) -> list[T]:
        return [self.found, self.infinite, self.shard, *self.counts, self.subject, *self.values, *self.magnitudes]

    def like[U](self, flat: list[U]) -> "Captured[U]":
        found, infinite, shard, *rest = flat
        loops, end = len(self.counts), len(rest) - len(self.magnitudes)
        return Captured(found, infinite, shard, rest[:loops], rest[loops], rest[loops + 1 : end], rest[end:])


def measured(op: Op) -> list[Atom]:
    return [*filter(operations.can_be_nan, op.inputs)][:_MOST_MEASURED]


class Capture(ClockedPass):
    """Takes the epoch of the event after the clock's inputs, and gives `captured`."""

    def __init__(self, analysis: Analysis, target: Op, kind: EventKind) -> None:
        super().__init__(analysis)
        self._target, self._kind = target, kind
        self._hazard = analysis.hazards.get(target) if kind is EventKind.HAZARD else None
        self._loops = [op for op in target.parents() if op.is_loop]
        wanted = bare_var((), codes.DTYPE)
        self.more_inputs.append(wanted)
        zero, no = literal(0, np.int32), literal(False, np.bool_)

        # The registers need their types before the operation is reached, so its values are first made in the void.
        main, self.builder = self.builder, Builder()
        types = [type_of(atom) for atom in self._values()]
        self.builder = main
        blanks = [main.emit(lax.full, shape=aval.shape, fill_value=0, dtype=aval.dtype) for aval in types]
        self._kept = [*(("count", i) for i in range(len(self._loops))), *(("value", i) for i in range(len(blanks)))]
        self.registers |= {_WANTED: wanted, _FOUND: no, _INFINITE: no, _SHARD: zero}
        self.registers |= dict.fromkeys(self._loops, zero) | dict(zip(self._kept, [zero] * len(self._loops) + blanks))
        self.run(self.graph.main)

        kept, loops = [self.registers[name] for name in self._kept], len(self._loops)
        end = len(kept) - len(measured(target))
        self.captured = Captured(
            self.registers[_FOUND],
            self.registers[_INFINITE],
            self.registers[_SHARD],
            kept[:loops],
            kept[loops],
            kept[loops + 1 : end],
            kept[end:],
        )

    def _values(self) -> list[Atom]:
        op = self._target
        if self._hazard:
            subject = self._hazard.subject(self.builder)
        else:
            subject = next(filter(operations.can_be_nan, op.outputs), (op.outputs or op.inputs)[0])
        plain = [*op.inputs, *op.outputs] if op.name in operations.ELEMENTWISE else []
        return [subject, *plain, *(self.builder.emit(_magnitude, atom) for atom in measured(op))]

    def before(self, op: Op) -> None:
        if op in self._loops:
            self.registers[op] = literal(0, np.int32)

    def leave(self, op: Op, body: Block) -> None:
        if op in self._loops:
            self.registers[op] = self.builder.emit(lax.add, self.registers[op], literal(1, np.int32))

    def leaf(self, op: Op) -> None:
        self.keep(op)
        if op is not self._target:
            return
        emit, registers = self.builder.emit, self.registers
        if self._hazard:
            signs = [self._hazard.find(self.builder)]
        elif self._kind is EventKind.OVERFLOW:
            signs = []
        elif op.name == operations.REPORT:
            signs = op.inputs
        else:
            signs = [emit(code_ops.is_nan, x) for x in (*op.inputs, *op.outputs) if operations.can_be_nan(x)]
        now = emit(_is_now, registers[_FOUND], registers[EPOCH], registers[_WANTED], *signs)
        for name, value in zip(self._kept, [*(registers[loop] for loop in self._loops), *self._values()]):
            registers[name] = emit(lax.select, now, value, registers[name])
        registers[_INFINITE] = emit(_any_infinite, now, registers[_INFINITE], *filter(operations.can_be_nan, op.inputs))
        registers[_FOUND] = emit(lax.bitwise_or, registers[_FOUND], now)

    def merge_devices(self, op: Op, stacked: dict[Any, Atom]) -> dict[Any, Atom]:
        if _FOUND not in stacked:
            return super().merge_devices(op, stacked)
        shard = self.builder.emit(lax.argmax, stacked[_FOUND], axis=0, index_dtype=np.dtype(np.int32))
        own = {_FOUND, _INFINITE, *self._kept, *self._loops}
        merged = {name: self.builder.emit(_row, values, shard) for name, values in stacked.items() if name in own}
        return merged | super().merge_devices(op, {k: v for k, v in stacked.items() if k not in own}) | {_SHARD: shard}


def _is_now(found: Array, epoch: Array, wanted: Array, *signs: Array) -> Array:
    now = lax.bitwise_and(lax.bitwise_not(found), lax.eq(epoch, wanted))
    return lax.bitwise_and(now, jnp.stack([jnp.any(sign) for sign in signs]).any()) if signs else now


def _any_infinite(now: Array, earlier: Array, *operands: Array) -> Array:
    return lax.select(now, jnp.array([jnp.isinf(x).any() for x in operands], bool).any(), earlier)


def _magnitude(x: Array) -> Array:
    x = jnp.abs(x if x.dtype.itemsize >= 4 else x.astype(np.float32))
    largest = jnp.max(jnp.where(jnp.isfinite(x), x, 0), initial=0)
    return jnp.stack([largest, jnp.isinf(x).any().astype(x.dtype), jnp.isnan(x).any().astype(x.dtype)])


def _row(values: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(values, index, keepdims=False)
