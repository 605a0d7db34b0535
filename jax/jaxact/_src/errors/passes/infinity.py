"""Runs a program as far as an operation that made a NaN from an infinity, and finds where that began."""

from jax import Array, lax
from jax.extend.core import Var

from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.passes import code_ops, codes, propagation
from jaxact._src.errors.passes.clock import EPOCH, ClockedPass
from jaxact._src.errors.passes.following import Following
from jaxact._src.rewrite.builder import Atom, bare_var
from jaxact._src.rewrite.flow import Flow
from jaxact._src.rewrite.walk import Op

BEFORE_THE_WINDOW = codes.FOCUS

_WANTED, _FOUND = "wanted", "found"


class FirstInfinity(ClockedPass, Following):
    """Takes the epoch after the clock's inputs, and follows infinities through the operations of a `window`.

    `found` is a fault's code, `INHERITED_TOP - i` for input `i`, or `BEFORE_THE_WINDOW`.
    """

    def __init__(self, analysis: Analysis, target: Op, window: frozenset[Op]) -> None:
        super().__init__(analysis)
        self.codes, self._target, self._window = {}, target, window
        wanted = bare_var((), codes.DTYPE)
        self.more_inputs.append(wanted)
        self.registers |= {_WANTED: wanted, _FOUND: codes.constant(0)}
        used = (atom for op in (target, *window) for atom in op.inputs)
        self._entering = Flow(self.graph, lambda op: False, decisions=False).upstream(used)
        main = self.graph.main
        for position, var in enumerate([*main.inputs, *main.constants]):
            self._admit(var, codes.INHERITED_TOP - position)
        self.run(main)
        self.found = self.registers[_FOUND]

    def _admit(self, var: Var, code: int) -> None:
        if var in self._entering and self._may_be_infinite(var):
            self.codes[var] = self.builder.emit(code_ops.where_not_finite, var, codes.constant(code))

    def leaf(self, op: Op) -> None:
        self.keep(op)
        given = [self.codes_of(atom) if operations.can_be_nan(atom) else None for atom in op.inputs]
        for operand in filter(None, given if op is self._target else ()):
            registers = (self.registers[name] for name in (_FOUND, EPOCH, _WANTED))
            self.registers[_FOUND] = self.builder.emit(_noted, *registers, operand)
        if op not in self._window:
            for var in op.outputs:
                self._admit(var, BEFORE_THE_WINDOW)
            return
        moved = operations.moved_operands(op)
        only_moves = moved is not None and all(self.codes_of(x) or not self._may_be_infinite(x) for x in moved)
        for var, entry in zip(op.outputs, propagation.propagate(self.step(op, given))):
            if self._may_be_infinite(var):
                code = self.code_now(op, codes.EventKind.NAN)
                settled = entry if only_moves else self.builder.emit(code_ops.with_infinities, entry, var, code)
                self.codes.update({} if settled is None else {var: settled})

    def _may_be_infinite(self, atom: Atom) -> bool:
        return operations.can_be_nan(atom) and not self.analysis.ranges[atom].finite


def _noted(found: Array, epoch: Array, wanted: Array, entry: Array) -> Array:
    return lax.select(lax.eq(epoch, wanted), lax.max(found, code_ops.largest(entry)), found)
