"""What every rewrite of an analysed program does about side effects."""

import enum
from collections.abc import Collection, Hashable

import numpy as np
from jax import Array, lax
from jax.core import ShapedArray

from jaxact._src.compat import host_copies
from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.passes import codes, portable, recall
from jaxact._src.rewrite.builder import Atom, bare_var, type_of
from jaxact._src.rewrite.rebuild import Rewriter, manual_axes
from jaxact._src.rewrite.walk import Op

TICKET, _CALLBACKS = "ticket", "callbacks"


class Effects(enum.Enum):
    HAPPEN = enum.auto()
    ARE_RECORDED = enum.auto()  # They happen, and their results are filed under the register `TICKET`.
    ARE_RECALLED = enum.auto()  # They do not, and their results are those that `recall.lending` has the number of.


class Pass(Rewriter):
    """Reports and boundaries are for the pass to read, and do not reach XLA."""

    shadow_dtype = codes.DTYPE
    per_device: Collection[Hashable] = (TICKET,)

    def __init__(self, analysis: Analysis, effects: Effects) -> None:
        super().__init__(analysis.graph)
        self.analysis = analysis
        self._effects = effects
        self.loan = bare_var((), codes.DTYPE)  # An input of every replay.
        ticket = self.loan if effects is Effects.ARE_RECALLED else codes.constant(0)
        self.registers |= {TICKET: ticket, _CALLBACKS: codes.constant(0)}

    def keep(self, op: Op) -> None:
        if op.name == operations.BOUNDARY:
            self.builder.add(op.eqn.replace(op.inputs, op.outputs, lax.copy_p, {}))
        elif self._effects is Effects.ARE_RECALLED and not operations.can_repeat(op):
            self._recall(op)
        elif op.name != operations.REPORT and (op.outputs or self._effects is not Effects.ARE_RECALLED):
            super().keep(op)
            if self._effects is Effects.ARE_RECORDED and not operations.can_repeat(op):
                results = filter(operations.is_array, op.outputs)
                self.registers[TICKET] = self.builder.emit(_record, self.registers[TICKET], *self._key(op), *results)

    def _recall(self, op: Op) -> None:
        arrays = list(filter(operations.is_array, op.outputs))
        types = tuple((type_of(var).shape, type_of(var).dtype) for var in arrays)
        recalled = dict(
            zip(arrays, self.builder.emit(recall.recall, self.registers[TICKET], *self._key(op), types=types))
        )
        for var in op.outputs:
            if var in recalled:
                self.builder.add(op.eqn.replace([recalled[var]], [var], lax.copy_p, {}, frozenset()))
            else:
                self.builder.add(op.eqn.replace([], [var], lax.create_token_p, {}, frozenset()))

    def _key(self, op: Op) -> tuple[Atom, Atom]:
        """Counts a callback, from 1, and numbers the device that makes it."""
        count = self.registers[_CALLBACKS] = self.builder.emit(lax.add, self.registers[_CALLBACKS], codes.constant(1))
        device: Atom = codes.constant(0)
        for mapped in (parent for parent in op.parents() if parent.name == "shard_map"):
            for axis in manual_axes(mapped):
                [index] = self.builder.bind(lax.axis_index_p, [], [ShapedArray((), np.int32)], axis_name=axis)
                device = self.builder.emit(_with_digit, device, index, base=mapped.params["mesh"].shape[axis])
        return count, device


def _with_digit(number: Array, digit: Array, *, base: int) -> Array:
    return number * np.uint32(base) + digit.astype(codes.DTYPE)


def _record(ticket: Array, count: Array, device: Array, *results: Array) -> Array:
    return host_copies.copy_to_host(ticket, (count, device), [portable.encode(result) for result in results])
