"""The replay that tells a fault from a discarded value: the program, with a code beside each element."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from jax import lax
from jax.extend.core import Var

from jaxact._src.compat.jax_files import Provenance
from jaxact._src.errors.analysis import nan_flow, operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.analysis.check_placement import Placement
from jaxact._src.errors.analysis.overflow import EXPONENTIALS, Overflows
from jaxact._src.errors.passes import code_ops, codes, overflow
from jaxact._src.errors.passes.base import Effects
from jaxact._src.errors.passes.clock import ClockedPass
from jaxact._src.errors.passes.codes import Event, EventKind
from jaxact._src.errors.passes.following import FaultFollowing
from jaxact._src.rewrite.builder import Atom, bare_var, type_of, variables
from jaxact._src.rewrite.flow import Flow
from jaxact._src.rewrite.rebuild import widened
from jaxact._src.rewrite.walk import Block, Op

_QUESTION = "question"
_SCALARS = (
    "sunk",
    "sink",
    "swallower",
    "surfaces",
    "surfacer",
    "escaped",
    "recurred",
    "rejected",
    "rejecter",
    "tested",
)
_SUNK, _SINK, _SWALLOWER, _SURFACES, _SURFACER, _ESCAPED, _RECURRED, _REJECTED, _REJECTER, _TESTED = _SCALARS


@dataclasses.dataclass(frozen=True)
class Extent:
    """What a replay follows. Compiling takes several times longer for an operation that it does."""

    window: frozenset[Op] | None = None  # The operations that codes are followed through; None for all.
    nan_makers: frozenset[Op] | None = None  # Those of them that may have made a NaN; None for all.
    nan_inputs: tuple[tuple[int, int], ...] | None = None  # Those that hold NaNs, and their code; None for any.
    marked: tuple[int, ...] = ()  # The inputs that come with codes from an earlier call.
    caller: Provenance = Provenance.USER
    overflows: bool = False
    is_backward: bool = False  # The call is part of an eager backward pass.
    flagged: Event | None = None  # What the call's own flag named.


@dataclasses.dataclass(frozen=True)
class Summary:
    """The small results of a replay."""

    sunk: int  # The worst code that reached a callback or a report, or that strict settings refuse.
    sink: int  # Which operation that was.
    swallower: int | None  # The first operation to swallow the NaN that was asked about.
    surfaces: int  # The worst code of a NaN that left the window, and is sure to reach an output.
    surfacer: int  # Which operation's result that was.
    escaped: int  # The worst code that left the window.
    recurred: int  # Not zero if what the flag named happened again.
    rejected: int  # The worst code that only made the program reject a candidate or try again.
    rejecter: int  # Which operation that was.
    tested: int  # The worst code of a NaN or an infinity that the program tested for.
    tops: tuple[int, ...]  # The largest code in each output...
    nan_tops: tuple[int, ...]  # ...and among its NaNs.

    @classmethod
    def read(cls, vector: np.ndarray) -> "Summary":
        scalars, tops = dict(zip(_SCALARS, vector.tolist())), vector[len(_SCALARS) :].tolist()
        scalars[_SWALLOWER] = codes.FAULT_TOP - scalars[_SWALLOWER] if scalars[_SWALLOWER] else None
        return cls(**scalars, tops=tuple(tops[::2]), nan_tops=tuple(tops[1::2]))

    @property
    def worst(self) -> int:
        return max(self.sunk, self.surfaces, *self.tops)


class Taint(ClockedPass, FaultFollowing):
    """Gives `summary` (see `Summary`), `worst` (its largest code that matters) and `marks` (each output's codes).

    A replay takes as `more_inputs`, after the clock's: the codes of the marked inputs, a `code_ops.question`, and
    the serial number for `code_ops.mark`. An export runs with its `effects`, and takes none.
    """

    accepts_rejections = True

    def __init__(self, analysis: Analysis, extent: Extent, effects: Effects = Effects.ARE_RECALLED) -> None:
        super().__init__(analysis, effects)
        self.codes, self.caller, self._extent = {}, extent.caller, extent
        self.follows_literals = analysis.watches_nan and extent.nan_makers != frozenset()
        self.is_backward, self._placement = extent.is_backward, Placement(analysis)
        self._overflows = Overflows(analysis) if extent.overflows else None
        self._nan_tests = set(self.handling.nan_tests)
        self.registers |= dict.fromkeys(_SCALARS, codes.constant(0))

        main = self.graph.main
        given = {main.inputs[i]: bare_var(type_of(main.inputs[i]).shape, codes.DTYPE) for i in extent.marked}
        asked, serial = bare_var((), codes.DTYPE), bare_var((), codes.DTYPE)
        self.more_inputs += [*given.values(), asked, serial]
        if effects is Effects.ARE_RECALLED:
            self.registers[_QUESTION] = asked

        self._nan_codes = self._admitted_nans() if self.follows_literals else {}
        tolerated = [*self._nan_codes, *given, *nan_flow.literal_nans(analysis)]
        tolerated += nan_flow.excused_nans(analysis, self.caller)
        self._may_tolerate = nan_flow.downstream_floats(analysis, tolerated if self.follows_literals else ())
        self._surfacing = nan_flow.sure_to_surface(analysis, () if extent.window is None else main.outputs)
        self._leaving = self._values_that_leave()

        for var in (*main.inputs, *main.constants):
            self._admit(var, given.get(var))
        self.run(main)
        self._summarize(serial)

    def _admitted_nans(self) -> dict[Var, int]:
        """The code of a NaN in each input or constant that may hold one."""
        inputs = self.graph.main.inputs
        found = dict.fromkeys(nan_flow.nan_constants(self.analysis), codes.NAN_INPUT + len(inputs))
        known = dict(self._extent.nan_inputs or ())
        known |= {
            i: codes.EXCUSED for i in self.analysis.exempt.inputs if i in known or self._extent.nan_inputs is None
        }
        for position, var in enumerate(inputs):
            if self._extent.nan_inputs is not None and position not in known:
                continue
            if self.analysis.may_be_nan(var) and not self.is_library_nan(var):
                is_literal = not self.analysis.final and not type_of(var).shape
                found[var] = known.get(position) or (codes.LITERAL if is_literal else codes.NAN_INPUT + position)
        return found

    def _is_followed(self, op: Op) -> bool:
        """No test sees the NaNs of an input being moved, so that is always followed."""
        only_moves_inputs = operations.moved_operands(op) is not None and self._placement.fresh.isdisjoint(op.outputs)
        window = self._extent.window
        return window is None or op in window or (only_moves_inputs and not self._may_tolerate.isdisjoint(op.outputs))

    def _values_that_leave(self) -> set[Var]:
        outside = [op for op in self.graph.ops if not op.bodies and not self._is_followed(op)]
        used = (atom for op in outside if not self.analysis.handles_nan(op) for atom in op.inputs)
        return Flow(self.graph, lambda op: False).upstream(used) if outside else set()

    def _admit(self, var: Var, given: Var | None) -> None:
        if var in self._nan_codes:
            given = self.builder.emit(code_ops.admitted, var, given, codes.constant(self._nan_codes[var]))
        self._assign(var, given)

    def _assign(self, var: Var, entry: Atom | None) -> None:
        if entry is None:
            return
        if len(self.graph.users.get(var, ())) > 1:  # XLA would compute the codes again for each user.
            entry = self.builder.barrier(entry)
        self.codes[var] = entry
        if var in self._leaving:
            self._note(_ESCAPED, entry)
            if var in self._surfacing and operations.can_be_nan(var) and (op := self.graph.producer(var)):
                self._note_where(_SURFACES, _SURFACER, self.builder.emit(code_ops.by_nan, var, entry, None), op)

    def _note(self, register: str, entry: Atom) -> None:
        self.registers[register] = self.builder.emit(code_ops.with_worst, self.registers[register], entry)

    def _note_where(self, register: str, place: str, entry: Atom, op: Op) -> None:
        self.registers[register], self.registers[place] = self.builder.emit(
            code_ops.with_worst_at, self.registers[register], self.registers[place], entry, codes.constant(op.index)
        )

    def _summarize(self, serial: Var) -> None:
        emit, clear, outputs = self.builder.emit, codes.constant(0), self.graph.main.outputs
        results = [self.shadow(atom) for atom in outputs]
        tops: list[Atom] = []
        for atom, entry in zip(outputs, results):
            tops.append(emit(code_ops.largest, entry) if entry else clear)
            tops.append(emit(code_ops.largest_on_nans, entry, atom) if entry and operations.can_be_nan(atom) else clear)
        self.summary = emit(code_ops.vector, *(self.registers[name] for name in _SCALARS), *tops)
        self.worst = emit(code_ops.worst, self.registers[_SUNK], *tops[::2])
        self.marks = [
            widened(self.builder, emit(code_ops.mark, entry, serial), atom) if entry else clear
            for atom, entry in zip(outputs, () if self.analysis.final else results)
        ]

    def answer(self) -> Atom:
        """The largest code that mattered or was rejected."""
        return self.builder.emit(code_ops.worst, self.worst, self.registers[_SURFACES], self.registers[_REJECTED])

    def question(self) -> Atom | None:
        return self.registers.get(_QUESTION)

    def rejected(self, op: Op, entry: Atom) -> None:
        self._note_where(_REJECTED, _REJECTER, entry, op)

    def sink(self, op: Op, entry: Atom) -> None:
        self._note_where(_SUNK, _SINK, entry, op)

    def enter(self, op: Op, body: Block) -> None:
        super().enter(op, body)
        for var in body.constants:
            self._admit(var, None)
        self._watch_for_nan(op, body.inputs)

    def after(self, op: Op) -> None:
        super().after(op)
        self._watch_for_nan(op, op.outputs)

    def merge_devices(self, op: Op, stacked: dict[Any, Atom]) -> dict[Any, Atom]:
        merged = super().merge_devices(op, stacked)
        for register, place in ((_SUNK, _SINK), (_SURFACES, _SURFACER), (_REJECTED, _REJECTER)):
            if register in stacked:
                merged[place] = self.builder.emit(code_ops.at_largest, stacked[register], stacked[place])
        return merged

    def leaf(self, op: Op) -> None:
        self.keep(op)
        self._watch_for_nan(op, [*op.inputs, *op.outputs])
        if not self._is_followed(op):
            return
        if self.analysis.is_report(op):
            self.sink(op, self._stamp(op, op.inputs[0]))
        elif op in self._nan_tests and (entry := self.codes_of(op.inputs[0])):
            self._note(_TESTED, self.builder.emit(code_ops.where_not_finite, op.inputs[0], entry))
        elif not self.is_skipped(op):
            self._note_swallowing(op)
            for var, found in zip(op.outputs, self._follow(op)):
                self._assign(var, found)

    def _follow(self, op: Op) -> Iterable[Atom | None]:
        step = self.step(op, [self.codes_of(atom) for atom in op.inputs])
        if self._overflows is not None:
            step = self.step(op, overflow.without_harmless(self.builder, op, step.given))
        found = self.carried_over(step)
        if self._overflows and (op in self._overflows.floats or op in self._overflows.integers):
            found = [step.largest([found[0], self._own_overflows(op)], op.outputs[0]), *found[1:]]
        if hazard := self.analysis.hazard(op, self.caller):
            stamped = self._stamp(op, self.failures(hazard))
            if self.analysis.settings(op).strict and hazard.category == "divide":
                self.sink(op, stamped)
            found = self.with_failures(step, found, hazard, stamped)
        if self._extent.flagged == Event(op.index, EventKind.HAZARD) and op in self.analysis.hazards:
            self._watch_for_failure(op)

        makers, tolerated_too = self._extent.nan_makers, not self._may_tolerate.isdisjoint(op.outputs)
        if not self.follows_literals or not (makers is None or op in makers or tolerated_too):
            return found
        in_doubt = op.name in operations.PARTIAL or any(map(self._placement.may_discard, op.outputs))
        return self.with_nans(step, found, tolerated_too=tolerated_too, in_doubt=in_doubt)

    def _own_overflows(self, op: Op) -> Atom:
        tick = self.code_now(op, EventKind.HAZARD if op.name in EXPONENTIALS else EventKind.NAN)
        code = self.builder.emit(lax.sub, tick, codes.constant(codes.FAULT))
        return self.builder.emit(
            code_ops.where, overflow.overflowed(self.graph, self.builder, op), code, self.question()
        )

    def _stamp(self, op: Op, bad: Atom) -> Atom:
        return self.builder.emit(code_ops.where, bad, self.code_now(op, EventKind.HAZARD), self.question())

    def _seen(self) -> Atom:
        """XLA would take seconds to fold a test of a large constant."""
        return self.builder.barrier(codes.constant(codes.FAULT))

    def _watch_for_nan(self, op: Op, values: Iterable[Atom]) -> None:
        if self._extent.flagged == Event(op.index, EventKind.NAN):
            for var in filter(operations.can_be_nan, variables(values)):
                self._note(_RECURRED, self.builder.emit(code_ops.where_nan, var, self._seen()))
            if op in self._placement.additions:
                addends = operations.update_of(op)
                self._note(_RECURRED, self.builder.emit(code_ops.where_not_finite, addends, self._seen()))

    def _watch_for_failure(self, op: Op) -> None:
        hazard, seen = self.analysis.hazards[op], self._seen()
        self._note(_RECURRED, self.builder.emit(code_ops.where, hazard.find(self.builder), seen))
        if hazard.category == "divide":  # A flag may stand for any quotient that is not finite.
            self._note(_RECURRED, self.builder.emit(code_ops.where_not_finite, op.outputs[0], seen))

    def _note_swallowing(self, op: Op) -> None:
        asked = self.question()
        for atom in self._placement.swallowed.get(op, ()) if asked and not operations.is_sink(op) else ():
            if self.follows_literals and (entry := self.codes_of(atom)):
                arguments = self.registers[_SWALLOWER], atom, entry, asked, codes.constant(codes.FAULT_TOP - op.index)
                self.registers[_SWALLOWER] = self.builder.emit(code_ops.swallowing, *arguments)
