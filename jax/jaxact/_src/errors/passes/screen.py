"""The program that runs in the user's place: theirs, and one more result that is zero unless a fault is possible."""

import dataclasses
import enum
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal, Var
from jax.sharding import AbstractMesh

from jaxact._src.compat import device_local
from jaxact._src.errors.analysis import nan_flow, operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.analysis.check_placement import Placement
from jaxact._src.errors.analysis.exemptions import Exemption
from jaxact._src.errors.analysis.hazards import Divisor, Index
from jaxact._src.errors.analysis.overflow import OverflowTests
from jaxact._src.errors.analysis.spread import Spread, is_tiny
from jaxact._src.errors.passes import code_ops, codes, new_nans, overflow
from jaxact._src.errors.passes.base import Effects
from jaxact._src.errors.passes.codes import Event, EventKind
from jaxact._src.errors.passes.following import FaultFollowing
from jaxact._src.errors.passes.propagation import Codes, Step
from jaxact._src.errors.passes.zeros import Zeros
from jaxact._src.rewrite.builder import Atom, type_of, variables
from jaxact._src.rewrite.flow import handovers
from jaxact._src.rewrite.walk import Block, Op
from jaxact._src.source import provenance

FLAG = "flag"
# The failed tests of values that known NaNs reach, which count only if the call had none of those, or had
# infinities too.
DOUBTED, KNOWN_NANS, INFINITIES = "doubted", "known NaNs", "infinities"
SAW_INFINITY = 1  # The flag of an eager operation whose result is merely infinite.
SAW_OVERFLOW = codes.FAULT_TOP + 1  # It outranks a hazard, whose replay would not look for it.

_SAW_NAN = codes.TICKS  # Added to the code of a test for NaN, so that a flag says whether any of those failed.
_CLEAR = codes.constant(0)
_COPIED_DEPTH, _COPIED_DEPTH_OF_A_SUM = 48, 2
_RECOMPUTED = operations.ELEMENTWISE | operations.REDUCTIONS | {"broadcast_in_dim", "reshape", "squeeze"}
_MOST_COPIED_SUMS = 2
_MOST_IN_A_KERNEL = 20
_SUMMED = 1 << 18  # Elements.


class Trace(enum.IntEnum):
    """What every element that a failed test spoilt is sure to be."""

    NAN = 0
    NOT_FINITE = 1
    ANYTHING = 2


class Precision(enum.IntEnum):
    """How far a failed test is followed. Each takes longer to compile than the last, and spares more replays."""

    NEARBY = 0  # To a `where` or a mask nearby, which may discard it.
    FULL = 1  # To the outputs; and so are the NaNs that are no fault.
    PAST_REJECTIONS = 2  # And no further than a rejected candidate, which has been warned of.


def least_trace(analysis: Analysis, op: Op) -> Trace:
    """A test of the results may stand for that of what an operation swallows, though it leaves no NaN there."""
    swallows = operations.is_sink(op) or analysis.swallowed_operands(op) or analysis.settings(op).strict
    return Trace.ANYTHING if swallows else Trace.NAN


def flag_for(op: Op | None, kind: EventKind) -> int:
    return codes.FAULT_TOP - codes.site_tick(op.index if op else 0, kind) + _SAW_NAN * (kind is EventKind.NAN)


def flagged_event(flag: int, op_count: int) -> Event | None:
    """The first operation at which a test for NaN failed, or else at which any test did."""
    if flag < codes.FAULT or flag == SAW_OVERFLOW:
        return None
    return Event.of(flag - _SAW_NAN * (flag > codes.FAULT_TOP), op_count)


class Screen(FaultFollowing):
    """After `write`, `flag` is None if no test is needed; `flagged_event` reads it. `trace` is that of its tests.

    Each exemption that is `counted` has a register, which is not zero if one of its faults happened. With a `mesh`,
    each device has registers of its own until the end, so that the tests add one collective in all.
    """

    def __init__(
        self,
        analysis: Analysis,
        effects: Effects = Effects.ARE_RECORDED,
        *,
        precision: Precision = Precision.NEARBY,
        overflow_tests: Callable[[Placement], OverflowTests] = lambda _: OverflowTests(),
        groups: Mapping[Op, int] | None = None,
        counted: Sequence[Exemption] = (),
        mesh: AbstractMesh | None = None,
    ) -> None:
        super().__init__(analysis, effects)
        precise = precision > Precision.NEARBY
        self.codes, self._precise = {}, precise
        self.accepts_rejections = precision is Precision.PAST_REJECTIONS
        self.follows_literals = precise and analysis.watches_nan
        tolerated = [*nan_flow.literal_nans(analysis), *nan_flow.excused_nans(analysis)] if precise else []
        self._may_tolerate = nan_flow.downstream_floats(analysis, tolerated if self.follows_literals else ())
        self.placement = Placement(analysis, precise=precise, followed=self._may_tolerate, groups=groups)
        self.spread = Spread(analysis, Exemption() if precise or groups else analysis.exempt)
        self.overflow_tests = overflow_tests(self.placement)
        self.trace = Trace.NAN
        self._outputs = set(variables(self.graph.main.outputs))
        self._first_alike: dict[Any, Op] = {}
        self._open: list[Op | None] = [None]
        # For each open block, the codes still to be reduced, by register and shape: a kernel for each is enough.
        self._unreduced: list[dict[tuple[Hashable, tuple[Any, ...]], list[Atom]]] = [{}]
        self._counted = counted
        self._mesh = mesh
        self._shared = dict.fromkeys([FLAG, DOUBTED, KNOWN_NANS, INFINITIES, *counted], _CLEAR)
        self.registers |= self._shared
        if mesh:
            self.per_device = (*self.per_device, *self._shared)

    def write(self) -> None:
        main = self.graph.main
        self._admit_known_nans()
        self._test_results(main.inputs, None)
        self.run(main)
        self.test_outputs(main)
        self._share_across_devices()
        self.settle_doubts()

    @property
    def flag(self) -> Atom | None:
        return None if self.registers[FLAG] is _CLEAR else self.registers[FLAG]

    def test_outputs(self, block: Block) -> None:
        """Brings the flag up to date, with the codes of a block's outputs too."""
        for var in variables(block.outputs):
            if entry := self.codes.pop(var, None):
                self._add(None, self.builder.emit(code_ops.faults, entry))
        self.reduce_tests()

    def _share_across_devices(self) -> None:
        if self._mesh and (names := [name for name in self._shared if self.registers[name] is not _CLEAR]):
            values = [self.registers[name] for name in names]
            self.registers.update(zip(names, self.builder.emit(device_local.across_devices, *values, mesh=self._mesh)))

    def _largest(self, *stamped: Atom) -> Atom:
        if self._mesh and type_of(stamped[0]).shape:
            return self.builder.emit(device_local.largest, *stamped, on_one_device=code_ops.largest)
        return self.builder.emit(code_ops.largest, *stamped)

    def settle_doubts(self) -> None:
        if self.registers[DOUBTED] is not _CLEAR:
            self.registers[FLAG] = self.builder.emit(
                _unless_known, *map(self.registers.get, (FLAG, DOUBTED, KNOWN_NANS, INFINITIES))
            )

    def register_for(self, op: Op | None) -> Hashable:
        return FLAG

    def code_now(self, op: Op | None, kind: EventKind) -> Atom:
        return codes.constant(self.flag_for(op, kind))

    def sink(self, op: Op, entry: Atom) -> None:
        self._add(op, self.builder.emit(code_ops.faults, entry))

    def shadow(self, atom: Atom) -> Atom | None:
        entering = isinstance(atom, Var) and atom in self.builder.memo.get(_entering, ())
        if entering:
            return self._with_own_nans(atom, self.graph.producer(atom) or self._open[-1])
        return super().shadow(atom)

    def before(self, op: Op) -> None:
        self.builder.memo[_entering] = _entering(op, self._may_tolerate)
        entering = _entering(op, self.spread.values)
        self._test_entering([var for var in variables(op.inputs) if var in entering], op)

    def enter(self, op: Op, body: Block) -> None:
        self.builder.memo[_entering] = _entering(op, self._may_tolerate)
        self._open.append(op)
        self._unreduced.append({})
        super().enter(op, body)
        self._test_results(body.inputs, op)

    def leave(self, op: Op, body: Block) -> None:
        super().leave(op, body)
        entering = _entering(op, self.spread.values)
        self._test_entering([var for var in variables(body.outputs) if var in entering], op)
        self.reduce_tests()
        self._unreduced.pop()
        self._open.pop()

    def after(self, op: Op) -> None:
        super().after(op)
        self._test_results(op.outputs, op)

    def leaf(self, op: Op) -> None:
        self.keep(op)
        if self.trace is not Trace.ANYTHING:
            self.trace = max(self.trace, least_trace(self.analysis, op))
        self._count_known_faults(op)
        if self.analysis.is_report(op):
            self._add(op, self.builder.emit(code_ops.where, op.inputs[0], self.code_now(op, EventKind.HAZARD)))
        elif not self.is_skipped(op) or op in self.placement.swallowed:
            for var, entry in zip(op.outputs, self._follow(op)):
                if entry and self.placement.may_discard(var):
                    self.codes[var] = entry
                elif entry:
                    self._add(op, entry)
        for var in filter(operations.can_be_nan, op.outputs if op in self.placement.made else ()):
            self._add(op, self._where_nan(var, op), register=self._register_for_nans(var, op))
        if op in self.overflow_tests.makers or (
            op in self.overflow_tests.floats and self.spread.reaches(op) and is_tiny(op)
        ):
            found = overflow.overflowed(self.graph, self.builder, op, self._own_copy)
            self._add(op, self.builder.emit(code_ops.where, found, codes.constant(SAW_OVERFLOW)))
        if op in self.spread.infinity_makers:
            self._count([INFINITIES], self.builder.emit(_if_infinite, self._own_copy(op.outputs[0]), codes.constant(1)))
        if op in self.placement.additions:
            addends = self.builder.emit(lax.optimization_barrier, operations.update_of(op))
            failed = self.builder.emit(code_ops.where_not_finite, addends, self.code_now(op, EventKind.NAN))
            self._add(op, failed, keep=True, register=self._register_for_nans(op.outputs[0], op))
        self._test_results(op.outputs, op)

    def _count_known_faults(self, op: Op) -> None:
        for exemption in self.analysis.exemptions:
            registers: list[Hashable] = [exemption] * (exemption in self._counted)
            if op in exemption.nan_makers and (self.spread.values or op not in exemption.checks):
                nans = [KNOWN_NANS] * bool(self.spread.values) + registers * (op not in exemption.checks)
                for var in filter(operations.can_be_nan, op.outputs if nans else ()):
                    self._count(nans, new_nans.made_nan(self.analysis, self.builder, op, var, self._own_copy))
            if op in exemption.checks and (registers := registers + [KNOWN_NANS] * (op in exemption.nan_makers)):
                hazard = self.analysis.hazards.get(op)
                self._count(registers, self.failures(hazard) if hazard else op.inputs[0])
            elif op in exemption.overflows and registers:
                self._count(registers, overflow.overflowed(self.graph, self.builder, op, self._own_copy))

    def _admit_known_nans(self) -> None:
        inputs = self.graph.main.inputs
        for exemption in self.analysis.exemptions:
            arrays = [inputs[position] for position in sorted(exemption.inputs)]
            for var in arrays if self.follows_literals else ():
                self.codes[var] = self.builder.emit(code_ops.where_nan, var, codes.constant(codes.EXCUSED))
            # A state keeps its NaNs, so one array can speak for it. If that is wrong, it only costs a replay.
            is_counted = exemption in self._counted
            for var in arrays if is_counted else sorted(arrays, key=operations.size_of)[:1]:
                self._count([KNOWN_NANS, *[exemption] * is_counted], self.builder.emit(code_ops.is_nan, var))

    def _count(self, registers: Sequence[Hashable], happened: Atom) -> None:
        found = self._largest(self.builder.emit(code_ops.where, happened, codes.constant(1)))
        for register in registers:
            self._unreduced[-1].setdefault((register, ()), []).append(found)

    def _test_new_nans(self, op: Op, given: list[Atom | None]) -> list[Atom | None]:
        """For an operation that known NaNs reach. Adds to the codes of its operands, and returns those of its own."""
        for position, atom in enumerate(op.inputs if self.analysis.settings(op).nan else ()):
            if self.spread.needs_a_test_to_enter(atom) and operations.moved_operands(op) is not None:
                given[position] = self.step(op, given).largest([given[position], self._where_nan(atom, op)], atom)
            else:
                self._test_entering([atom], op)
        made: list[Atom | None] = [None] * len(op.outputs)
        for position, var in enumerate(op.outputs if self.spread.may_make_a_nan(op) else ()):
            if operations.can_be_nan(var):
                found = new_nans.made_nan(self.analysis, self.builder, op, var, self._own_copy)
                made[position] = self.builder.emit(code_ops.where, found, self.code_now(op, EventKind.NAN))
        return made

    def _test_entering(self, atoms: Iterable[Atom], op: Op) -> None:
        tested = self.builder.memo.setdefault(Screen._test_entering, set())
        for var in variables(atoms):
            if self.spread.needs_a_test_to_enter(var) and var not in tested:
                tested.add(var)
                self._add(op, self._where_nan(var, op))

    def _register_for_nans(self, atom: Atom, op: Op | None) -> Hashable:
        return DOUBTED if isinstance(atom, Var) and atom in self.spread.values else self.register_for(op)

    def _follow(self, op: Op) -> Codes:
        tolerated_too = not self._may_tolerate.isdisjoint(op.outputs)
        is_tested = op in self.placement.swallowed or op in self.analysis.hazards
        is_reached = self.spread.reaches(op) and not self.is_skipped(op)
        if not (tolerated_too or is_tested or is_reached or any(map(self.codes_of, op.inputs))):
            return ()
        given = [self._with_own_nans(atom, op) if tolerated_too else self.codes_of(atom) for atom in op.inputs]
        for atom in self.placement.swallowed.get(op, ()):
            failed = self._where_nan(atom, op)
            if (register := self._register_for_nans(atom, op)) == DOUBTED or not self.placement.is_deferred(op):
                self._add(op, failed, register=register)
                continue
            position = next(i for i, operand in enumerate(op.inputs) if operand is atom)
            given[position] = self.step(op, given).largest([given[position], failed], atom)
        made = self._test_new_nans(op, given) if is_reached else ()

        # A zero mask makes a NaN of a spoilt infinity, so codes can be dropped unseen only if NaNs are tested.
        exact = tolerated_too or not self.analysis.settings(op).nan
        step = self.step(op, given, None if exact else Zeros(self.graph, self.builder, self._own_copy))
        found = self._with_hazard(step, self.carried_over(step))
        if any(made):
            found = [step.largest([entry, own], var) for entry, own, var in zip(found, made, op.outputs)]
        return self.with_nans(step, found, tolerated_too=True) if tolerated_too else found

    def _with_hazard(self, step: Step, found: Codes) -> Codes:
        op, hazard = step.op, self.analysis.hazard(step.op)
        if hazard is None or self.placement.stands_for_its_divisor(op):
            return found
        [result], keep, infinite, strict = op.outputs, True, False, self.analysis.settings(op).strict
        if isinstance(hazard, Divisor):
            infinite = operations.can_be_nan(result)
            keep = self.graph.producer(hazard.value) is None
            hazard = dataclasses.replace(hazard, value=self._own_copy(hazard.value))
        # Looking for rows of zeros among a scatter's updates may take a pass over them.
        adds_rows = isinstance(hazard, Index) and hazard.addends is not None and bool(hazard.addends[1])
        bad = hazard.find(self.builder) if adds_rows and not self._precise else self.failures(hazard, step.zeros)
        stamped = self.builder.emit(code_ops.where, bad, self.code_now(op, EventKind.HAZARD))
        if self.placement.may_discard(result, infinite=infinite) and not strict:
            return self.with_failures(step, found, hazard, stamped)
        self._add(op, stamped, keep=keep)
        return found

    def _with_own_nans(self, atom: Atom, op: Op | None) -> Atom | None:
        """The codes of a value that meets others whose NaNs may be no fault, and so has to tell its own."""
        entry = self.codes_of(atom)
        if isinstance(atom, Literal) or atom in self._may_tolerate or not self.analysis.may_be_nan(atom):
            return entry
        if self.is_library_nan(atom):
            return entry
        code = self.code_now(op, EventKind.NAN) if atom in self.placement.fresh else codes.constant(codes.NAN_INPUT)
        return self.builder.emit(code_ops.with_new_nans, entry, atom, code, None)

    def _test_results(self, values: Sequence[Var], op: Op | None) -> None:
        for var in values:
            if var in self.placement.results or var in self.overflow_tests.results:
                self.test_result(var, op)
            if var in self.overflow_tests.values:
                self._add(
                    op, self.builder.emit(_if_infinite, self._divisor_copy(var, op), codes.constant(SAW_OVERFLOW))
                )

    def _divisor_copy(self, var: Var, op: Op | None) -> Atom:
        """A model has a sum of squares in each layer, and a copy of each would slow the compiling."""
        if op is None or op.name not in operations.REDUCTIONS:
            return self._own_copy(var)
        is_cheap = operations.is_small(op.inputs[0]) and len(self.overflow_tests.values) <= _MOST_COPIED_SUMS
        return self._own_copy(var, _COPIED_DEPTH_OF_A_SUM) if is_cheap else var

    def test_result(self, var: Var, op: Op | None, *, is_written: bool = True) -> None:
        """A result that `is_written` is read back for the test. XLA would otherwise compute it a second time."""
        trace, if_infinite = self.if_infinite(var, op)
        named = op
        if op and var in self._outputs:  # Outputs that are alike share a code, and so a test.
            named = self._first_alike.setdefault((var.aval, op.name, provenance.expression_of(op)), op)
        if_nan = self.flag_for(named, EventKind.NAN) if var in self.placement.results else 0
        is_large = operations.size_of(var) >= _SUMMED
        if is_written and not (is_large or self._mesh) and trace is Trace.NAN:
            key = self._register_for_nans(var, op), var.aval, if_nan, if_infinite
            self.builder.memo.setdefault(_test_results, {}).setdefault(key, []).append(var)
            return
        value = self.builder.barrier(var) if is_written else var
        if is_written and is_large and type_of(var).dtype == np.float32 and not self._mesh:
            value = self.builder.emit(_total_magnitude, value)
        stamped = self.builder.emit(_test_result, value, if_nan=if_nan, if_infinite=if_infinite)
        self._add(op, stamped, keep=is_written, trace=trace, register=self._register_for_nans(var, op))

    def flag_for(self, op: Op | None, kind: EventKind) -> int:
        return flag_for(op, kind)

    def if_infinite(self, result: Var, op: Op | None) -> tuple[Trace, int]:
        """The trace and the flag of an infinity in a result."""
        if op and self.placement.stands_for_its_divisor(op):
            return Trace.NOT_FINITE, flag_for(op, EventKind.HAZARD)
        if not self.analysis.final:  # It is an overflow only if no argument was infinite already.
            return Trace.NAN, SAW_INFINITY
        return Trace.NAN, SAW_OVERFLOW * (result in self.overflow_tests.results)

    def _where_nan(self, atom: Atom, op: Op) -> Atom:
        return self.builder.emit(code_ops.where_nan, self._own_copy(atom), self.code_now(op, EventKind.NAN))

    def _own_copy(self, atom: Atom, depth: int = _COPIED_DEPTH) -> Atom:
        """The same float, computed again for the test.

        XLA rewrites `a / sqrt(b)`, and keeps extra precision, only where a value has one user. A second user in
        the middle of an expression would change the program's last bits.
        """
        if isinstance(atom, Literal) or not operations.can_be_nan(atom):
            return atom
        copies = self.builder.memo.setdefault(Screen._own_copy, {})
        if atom not in copies:
            op = self.graph.producer(atom)
            is_cheap = op and (all(map(operations.is_small, (atom, *op.inputs))) or op.name in ("sqrt", "rsqrt"))
            if op and depth and op.name in _RECOMPUTED and is_cheap:
                inputs, copy = [self._own_copy(x, depth - 1) for x in op.inputs], Var(atom.aval)
                self.builder.add(op.eqn.replace(invars=inputs, outvars=[copy]))
                copies[atom] = copy
            elif depth == _COPIED_DEPTH:
                return atom
            else:
                copies[atom] = self.builder.emit(lax.optimization_barrier, atom)
        return copies[atom]

    def _add(
        self,
        op: Op | None,
        stamped: Atom,
        *,
        keep: bool = False,
        trace: Trace = Trace.ANYTHING,
        register: Hashable = None,
    ) -> None:
        """A large array is reduced at once, unless it costs little to `keep`: an input, a result or indices."""
        self.trace = max(self.trace, trace)
        if not (keep or operations.is_small(stamped)):
            stamped = self._largest(stamped)
        self._unreduced[-1].setdefault((register or self.register_for(op), type_of(stamped).shape), []).append(stamped)

    def reduce_tests(self) -> None:
        for (register, _, if_nan, if_infinite), alike in self.builder.memo.pop(_test_results, {}).items():
            for part in itertools.batched(alike, _MOST_IN_A_KERNEL):
                stamped = self.builder.emit(_test_results, *part, if_nan=if_nan, if_infinite=if_infinite)
                if len(part) == _MOST_IN_A_KERNEL:
                    stamped = self._largest(stamped)
                self._unreduced[-1].setdefault((register, type_of(stamped).shape), []).append(stamped)
        scalars: dict[Hashable, list[Atom]] = {}
        for (register, _), group in self._unreduced[-1].items():
            scalars.setdefault(register, []).extend(
                self._largest(*part) for part in itertools.batched(group, _MOST_IN_A_KERNEL)
            )
        self._unreduced[-1].clear()
        for register, found in scalars.items():
            self.raise_register(register, found)

    def raise_register(self, register: Hashable, found: Sequence[Atom]) -> None:
        earlier = [] if self.registers[register] is _CLEAR else [self.registers[register]]
        self.registers[register] = self.builder.emit(code_ops.largest, *earlier, *found)


def _entering(op: Op, region: set[Var]) -> set[Var]:
    """The values outside a region that an operation's bodies hand into it."""
    if not region:
        return set()
    return set(variables(source for source, target in handovers(op) if target in region)) - region


def _unless_known(flag: Array, doubted: Array, known_nans: Array, infinities: Array) -> Array:
    return lax.max(flag, code_ops.cleared((known_nans != 0) & (infinities == 0), doubted))


def _total_magnitude(x: Array) -> Array:
    """NaN, or else infinite, only if an element is. XLA's CPU backend has a parallel kernel for it, ready compiled."""
    return lax.reduce_sum(lax.mul(lax.abs(x), np.float32(2**-64)), range(x.ndim))


def _if_infinite(x: Array, code: Array) -> Array:
    return code_ops.where(lax.eq(lax.abs(x), lax.full((), np.inf, x.dtype)), code)


def _test_result(x: Array, *, if_nan: int, if_infinite: int) -> Array:
    stamped = code_ops.where_nan(x, jnp.uint32(if_nan))
    if not if_infinite:
        return stamped
    return lax.select(code_ops.is_nan(x), stamped, code_ops.where_not_finite(x, jnp.uint32(if_infinite)))


def _test_results(*alike: Array, if_nan: int, if_infinite: int) -> Array:
    """One test for all, on the sum of their magnitudes. If only that overflows, it costs a replay."""
    first, *others = lax.optimization_barrier(alike)
    if others and jnp.issubdtype(first.dtype, jnp.floating):
        wide = np.float64 if first.dtype == np.float64 else np.float32
        first, others = functools.reduce(lax.add, (lax.abs(x.astype(wide)) for x in (first, *others))), []
    return functools.reduce(
        lax.max, (_test_result(x, if_nan=if_nan, if_infinite=if_infinite) for x in (first, *others))
    )
