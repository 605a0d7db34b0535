"""Chooses the fewest values to test so that no NaN which matters goes unseen.

A NaN matters if it reaches an output or is swallowed. A value needs no test of its own if a NaN in it is sure to
reach one that is tested: in a typical training step that leaves the outputs, and little else.
"""

import collections
import functools
from collections.abc import Collection, Iterable, Mapping

from jax.extend.core import Literal, Var

from jaxact._src.errors.analysis import nan_flow, operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.analysis.in_place import before_offloading, history_of
from jaxact._src.rewrite.builder import Atom, variables
from jaxact._src.rewrite.walk import Block, Op

_LOCAL_MOVES = operations.REARRANGEMENTS | operations.IDENTITIES - {operations.BOUNDARY} | {"gather", "slice"}
_ADDITIONS = ("scatter-add", "scatter-sub")


class Placement(nan_flow.Coverage):
    """The tests for NaN, and the values along which a failed test is followed in case it is discarded.

    That is as far as a nearby `where` or mask, or with `precise` all the way. The NaNs in `followed` values are
    left to the caller. With `groups`, a NaN is seen before it leaves the group of operations that it is in.
    """

    def __init__(
        self,
        analysis: Analysis,
        *,
        precise: bool = False,
        followed: Collection[Var] = (),
        groups: Mapping[Op, int] | None = None,
    ) -> None:
        super().__init__(analysis)
        self._precise, self._followed, self._groups = precise, followed, groups
        self._required: set[Var] = set()
        self._swallowers: dict[Var, list[Op]] = collections.defaultdict(list)
        self.fresh = nan_flow.fresh_values(analysis)
        self.results: set[Var] = set()  # Tested for the outputs' sake, where they are made.
        self.swallowed: dict[Op, list[Atom]] = collections.defaultdict(list)  # Tested ahead of the operation.
        self.made: set[Op] = set()  # Tested because the settings are strict.
        self.additions: set[Op] = set()  # To a buffer. What they add is tested for infinities too.
        self.tests_every_output = analysis.watches_nan  # Also for the NaNs that are only moved there.

        if analysis.watches_nan and groups is None:
            self._require(self.graph.main.outputs)
        elif analysis.watches_nan:
            self._required.update(self.fresh & set(self._leaving_their_groups()))
        self.visit(self.graph.main, set())

    def may_discard(self, var: Var, *, infinite: bool = False) -> bool:
        """Whether a failure in a value is followed. If the value is `infinite` there, no zero mask can discard it."""
        if self._groups and not all(self._is_beside(user, var) for user in self.graph.users.get(var, ())):
            return False
        return self._precise or var in (self._selected if infinite else self._guarded)

    def stands_for_its_divisor(self, op: Op) -> bool:
        """Whether a quotient is only an output, whose test for infinities spares one of the divisor."""
        hazard = self.analysis.hazard(op)
        if hazard is None or hazard.category != "divide" or self._precise or self.analysis.settings(op).strict:
            return False
        return op.parent is None and op.outputs[0] in self.results and op.outputs[0] not in self.graph.users

    def is_deferred(self, op: Op) -> bool:
        """Whether the test of what an operation swallows is left for something later to discard."""
        if operations.is_sink(op) or not op.outputs:
            return False
        local = op.name in operations.ELEMENTWISE and operations.is_small(op.outputs[0])
        return self._precise or (local and self.may_discard(op.outputs[0], infinite=True))

    @functools.cached_property
    def _guarded(self) -> set[Var]:
        return _guarded_values(self.analysis, masks=("and", "mul", "or"))

    @functools.cached_property
    def _selected(self) -> set[Var]:
        return _guarded_values(self.analysis, masks=("and", "or"))

    def _require(self, results: Iterable[Atom]) -> None:
        """Has results tested. Of a buffer that is updated in place, only the updates are."""
        waiting = variables(results)
        while waiting:
            var = waiting.pop()
            if var not in self.fresh or var in self._followed:
                self.tests_every_output &= not self.analysis.may_be_nan(var)
                continue
            op = self.graph.producer(var)
            if op and op.name in operations.IDENTITIES:
                waiting += variables([op.inputs[op.outputs.index(var)]])
            elif op and op.name == "shard_map":
                waiting += variables([op.bodies[0].outputs[op.outputs.index(var)]])
            elif (inside := before_offloading(self.graph, var)) is not None:
                waiting += variables(inside)
            elif (updates := self._updates_of_a_buffer(var)) is not None:
                self.tests_every_output = False
                waiting += variables(operations.update_of(op) for op in updates if op.name not in _ADDITIONS)
                self.additions.update(filter(self._may_add_an_infinity, updates))
            else:
                self._required.add(var)

    def _updates_of_a_buffer(self, result: Var) -> tuple[Op, ...] | None:
        """The operations that wrote into `result`, if it is a buffer with no fresh NaN and some small updates to it."""
        history = history_of(self.graph, result)
        if isinstance(history.start, Literal) or history.start in self.fresh:
            return None
        updates = [operations.update_of(op) for op in history.updates]
        # An infinity that is added need not make a NaN, so a precise screen looks at the sum.
        adds = () if self._precise else _ADDITIONS
        plain = all(op.name in adds or operations.moved_operands(op) is not None for op in history.updates)
        small = 4 * sum(map(operations.size_of, updates)) <= operations.size_of(result)
        return history.updates if plain and small and not any(map(operations.is_nan_literal, updates)) else None

    def _may_add_an_infinity(self, op: Op) -> bool:
        """A finite addend makes no NaN, whatever it is added to."""
        return op.name in _ADDITIONS and not self.analysis.ranges[operations.update_of(op)].finite

    def _leaving_their_groups(self) -> Iterable[Var]:
        outputs = {var for block in self.graph.blocks() for var in variables(block.outputs)}
        for op in self.graph.ops:
            for var in () if op.bodies else op.outputs:
                if var in outputs or not all(self._is_beside(user, var) for user in self.graph.users.get(var, ())):
                    yield var

    def _is_beside(self, op: Op, var: Var) -> bool:
        maker = self.graph.producer(var)
        return self._groups is None or (maker is not None and self._groups.get(op, -1) == self._groups.get(maker))

    def visit(self, block: Block, covered: set[Var], *, for_real: bool = True) -> None:
        super().visit(block, covered, for_real=for_real)
        self._decide([*block.inputs, *block.constants], covered, None, for_real)

    def visit_op(self, op: Op, covered: set[Var], *, for_real: bool) -> None:
        settings = self.analysis.settings(op)
        computes = not op.bodies and operations.moved_operands(op) is None
        self._decide(op.outputs, covered, op if settings.nan and settings.strict and computes else None, for_real)
        super().visit_op(op, covered, for_real=for_real)
        if op in self.additions:
            covered.update(variables([operations.update_of(op)]))
        if settings.nan and not op.bodies:
            sent = (var for var in variables(op.inputs) if var in self.fresh)
            for var in sent if operations.is_sink(op) else variables(self.analysis.swallowed_operands(op)):
                if var in self._followed:
                    continue
                if self._is_beside(op, var):
                    self._swallowers[var].append(op)
                elif for_real:
                    self.swallowed[op].append(var)

    def kept_operands(self, op: Op) -> Iterable[Var]:
        return [var for var in super().kept_operands(op) if self._is_beside(op, var)]

    def _decide(self, values: Iterable[Var], covered: set[Var], strict: Op | None, for_real: bool) -> None:
        """Every use of these values has been seen by now."""
        for var in values:
            swallowers = self._swallowers.pop(var, [])
            if var in covered:
                continue
            firm = next((op for op in reversed(swallowers) if not self.is_deferred(op)), None)
            if var in self._required:
                self.results.update([var] * for_real)
            elif strict and self.analysis.may_be_nan(var) and var not in self._followed:
                self.made.update([strict] * for_real)
            else:
                for op in ([firm] if firm else swallowers) * for_real:
                    self.swallowed[op].append(var)
                if not firm:
                    continue
            covered.add(var)


def _guarded_values(analysis: Analysis, *, masks: tuple[str, ...]) -> set[Var]:
    """The values that every use leads, element by element, into a `where` or one of these operations with a mask."""
    guarded: set[Var] = set()
    exposed = {var for block in analysis.graph.blocks() for var in variables(block.outputs)}
    for op in reversed(analysis.graph.ops):
        local = op.name in operations.ELEMENTWISE or op.name in _LOCAL_MOVES
        leads_on = analysis.handles_nan(op) or (local and all(v in guarded and v not in exposed for v in op.outputs))
        for position, atom in enumerate(op.inputs):
            if isinstance(atom, Var):
                masked = op.name in masks and _may_be_a_mask(analysis, op.inputs[1 - position], op)
                (guarded if leads_on or masked or (op.name == "select_n" and position > 0) else exposed).add(atom)
    return guarded - exposed


def _may_be_a_mask(analysis: Analysis, atom: Atom, user: Op) -> bool:
    """A guess, which decides only how soon a discarded failure is known to be one."""
    if isinstance(atom, Literal) or user.inputs[0] is user.inputs[1]:
        return False
    bounds = analysis.ranges[atom]
    return not bounds.nonzero and (operations.is_small(user.outputs[0]) or bounds.within(0, 1.01))
