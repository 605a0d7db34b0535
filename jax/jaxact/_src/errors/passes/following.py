"""Keeps a code beside each element of the program's values (see `codes`), through control flow too."""

import functools
from collections.abc import Collection, Iterable

from jax.extend.core import Literal, Var

from jaxact._src.compat import jax_files
from jaxact._src.compat.jax_files import Provenance
from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.handling import Handling
from jaxact._src.errors.analysis.hazards import Hazard, Index
from jaxact._src.errors.passes import code_ops, codes, propagation
from jaxact._src.errors.passes.base import Pass
from jaxact._src.errors.passes.codes import EventKind
from jaxact._src.errors.passes.propagation import Codes, Step
from jaxact._src.errors.passes.zeros import Zeros
from jaxact._src.rewrite.builder import Atom, type_of
from jaxact._src.rewrite.flow import decider
from jaxact._src.rewrite.walk import Block, Op
from jaxact._src.source import provenance

_CAPS = ("clamp", "max", "min")


class Following(Pass):
    """Subclasses make `codes`, and say with `code_now` which a fault gets."""

    codes: dict[Var, Atom]

    def code_now(self, op: Op, kind: EventKind) -> Atom:
        raise NotImplementedError

    def codes_of(self, atom: Atom) -> Atom | None:
        return None if isinstance(atom, Literal) else self.codes.get(atom)

    def shadow(self, atom: Atom) -> Atom | None:
        return self.codes_of(atom) if operations.size_of(atom) else None

    def set_shadow(self, var: Var, shadow: Atom) -> None:
        self.codes[var] = shadow

    def forget(self, values: Iterable[Var]) -> None:
        for var in values:
            self.codes.pop(var, None)

    def step(self, op: Op, given: Codes, zeros: Zeros | None = None) -> Step:
        return Step(self.graph, self.builder, op, given, zeros)


class FaultFollowing(Following):
    """Follows faults: it knows that a spoilt decision spoils what was decided, and which operations make a NaN."""

    caller = Provenance.USER  # Of an eager operation.
    follows_literals = False
    accepts_rejections = False  # Codes end where they only made the program reject a candidate or try again.
    is_backward = False  # The whole program is part of an eager backward pass.

    def question(self) -> Atom | None:
        return None

    def sink(self, op: Op, entry: Atom) -> None:
        """Called with codes that are an error there and then."""
        raise NotImplementedError

    def rejected(self, op: Op, entry: Atom) -> None:
        """Called with the codes that end in a rejection."""

    @functools.cached_property
    def handling(self) -> Handling:
        return Handling(self.analysis)

    def codes_of(self, atom: Atom) -> Atom | None:
        if self.follows_literals and operations.is_nan_literal(atom) and not self.analysis.is_library_nan(atom):
            return propagation.largest(self.builder, [codes.constant(codes.LITERAL)], atom)
        return super().codes_of(atom)

    def enter(self, op: Op, body: Block) -> None:
        super().enter(op, body)
        running = body.inputs[op.fixed] if op.name == "while" else None
        if running and (entry := self.codes_of(running)) and self.accepts_rejections:
            # A spoilt test that made the loop go on is a retry. One that ends it looks like convergence.
            self.codes[running] = self._reject(op, running, *self.builder.emit(code_ops.split, entry, running))

    def leave(self, op: Op, body: Block) -> None:
        super().leave(op, body)
        if op.name == "while" and isinstance(following := body.outputs[0], Var):
            # One spoilt test is enough to spoil the number of iterations.
            self._depend([following], self.codes_of(body.inputs[op.fixed]))

    def after(self, op: Op) -> None:
        super().after(op)
        if (decision := decider(op)) is None or not (entry := self.codes_of(decision)):
            return
        if op.name == "cond" and self.accepts_rejections and (skips := self.handling.skipping_branches(op)):
            entry = self._reject(
                op, decision, *self.builder.emit(code_ops.in_branches, entry, decision, branches=skips)
            )
        self._depend(op.outputs, entry)

    def _depend(self, values: Collection[Var], decision: Atom | None) -> None:
        for var in filter(operations.size_of, values if decision else ()):
            spread = self.builder.emit(code_ops.decided_by, decision, rank=type_of(var).ndim)
            self.codes[var] = propagation.largest(self.builder, [self.codes.get(var), spread], var) or spread

    def carried_over(self, step: Step) -> Codes:
        """The codes that the results get from the operands."""
        op, emit, given = step.op, self.builder.emit, list(step.given)
        settings = self.analysis.settings(op, self.caller)
        if settings.excusing and (operations.swallows_nan(op) or operations.is_sink(op)):
            for position, (atom, entry) in enumerate(zip(op.inputs, given)):
                if entry and operations.can_be_nan(atom):
                    given[position] = emit(code_ops.without_nans, entry, atom)
        for entry in filter(None, given if operations.is_sink(op) and settings.active else ()):
            self.sink(op, entry)
        if op.name in _CAPS:  # An infinite quotient that a finite bound replaces did no harm.
            for position, (atom, entry) in enumerate(zip(op.inputs, given)):
                if entry and operations.can_be_nan(atom):
                    given[position] = emit(code_ops.unless_capped, entry, atom, op.outputs[0])
        if any(given) and self.accepts_rejections and self.handling.validates(op):
            for position, (atom, entry) in enumerate(zip(op.inputs, given)):
                if entry and operations.can_be_nan(atom):
                    given[position] = self._reject(op, atom, *emit(code_ops.of_failed_candidates, entry, atom))
        if op.name == "select_n" and len(op.inputs) == 3 and given[0] and self.accepts_rejections:
            given[0] = self._unless_rejecting(op, given)
        return propagation.propagate(self.step(op, given, step.zeros))

    def _unless_rejecting(self, op: Op, given: Codes) -> Atom | None:
        previous, cases = self.handling.previous_case(op), op.inputs[1:]
        fallbacks = tuple(i for i, case in enumerate(cases) if given[2 - i] and self.handling.is_variable(case))
        if (previous is None and not fallbacks) or type_of(op.inputs[0]).dtype != bool:
            return given[0]
        # To an eager `where`, an array of zeros is an argument like any other.
        values = [None if self.analysis.final or not type_of(case).shape else case for case in cases]
        arguments = given[0], op.inputs[0], *given[1:], *values
        ended, kept = self.builder.emit(code_ops.of_rejections, *arguments, previous=previous, fallbacks=fallbacks)
        return self._reject(op, op.inputs[0], ended, kept)

    def _reject(self, op: Op, value: Atom, ended: Atom, kept: Atom) -> Atom:
        """The codes that go on. No program can have meant a bad index to decide what it rejects."""
        if reads := self.handling.reads_behind(value):
            sites = tuple(codes.site_tick(read.index, EventKind.HAZARD) for read in reads)
            period = codes.period(len(self.graph.ops))
            ended, kept = self.builder.emit(code_ops.keeping_sites, ended, kept, sites=sites, period=period)
        self.rejected(op, ended)
        return kept

    def failures(self, hazard: Hazard, zeros: Zeros | None = None) -> Atom:
        """Where in a hazard's subject it matters that it fails. A scatter that drops zeros loses nothing."""
        bad = hazard.find(self.builder)
        if isinstance(hazard, Index) and (back := hazard.write_back):
            return self.builder.emit(code_ops.unless_zero, bad, back.unchanged(self.builder), window=back.window)
        if isinstance(hazard, Index) and hazard.addends:
            addends, window = hazard.addends
            axes = set(range(type_of(addends).ndim))
            finder = zeros or Zeros(self.graph, self.builder, lambda atom: atom)
            if zero := finder.of(addends, axes - set(window) if zeros else axes):
                return self.builder.emit(code_ops.unless_zero, bad, zero, window=window)
        return bad

    def with_failures(self, step: Step, found: Codes, hazard: Hazard, stamped: Atom) -> Codes:
        [result] = step.op.outputs
        return [step.largest([found[0], step.along(stamped, hazard.result_dimensions, result)], result)]

    def with_nans(self, step: Step, found: Codes, *, tolerated_too: bool, in_doubt: bool = True) -> Codes:
        """Gives a code to each NaN that the operation made, and drops the codes that no longer hold.

        Where no NaN can be `tolerated`, that takes fewer operations; fewer still unless it is `in_doubt` which of
        several new NaNs mattered.
        """
        op = step.op
        has_library_nan = any(map(self.is_library_nan, op.inputs))
        moved, fills = operations.moved_operands(op) is not None, operations.fills_with_nan(op)
        if moved and not fills and not has_library_nan:
            return found
        if op.name == "select_n" and has_library_nan:
            found = [self._standing_for_earlier_nans(step, found[0])]
        settings = self.analysis.settings(op, self.caller)
        is_excused = self.analysis.excuses_nans_of(op, self.caller)
        is_literal = fills and op not in self.analysis.exempt.nan_makers
        tolerated = codes.LITERAL if is_literal else codes.EXCUSED * is_excused
        least_used = 0
        if not (moved or op.name in operations.SCATTERS or operations.only_converts(op)):
            # NaN padding is the user's to write, but not a gradient that it spoils.
            is_backward = tolerated_too and (self.is_backward or "transpose" in provenance.transformations_of(op))
            least_used = codes.LITERAL if is_backward else codes.NAN_INPUT

        def settled(var: Var, entry: Atom | None) -> Atom | None:
            value = var if self.analysis.may_be_nan(var) and operations.size_of(var) else None
            if not (tolerated_too or settings.strict):
                if value is None or fills or operations.is_tame(op):
                    return entry
                asked = self.question() if in_doubt else None
                return self.builder.emit(code_ops.with_new_nans, entry, value, self.code_now(op, EventKind.NAN), asked)
            if value is None and (entry is None or not any(map(operations.can_be_nan, op.inputs))):
                return entry
            arguments = entry, value, self.code_now(op, EventKind.NAN), self.question()
            entry, made = self.builder.emit(
                code_ops.with_all_nans, *arguments, tolerated=tolerated, least_used=least_used
            )
            if settings.strict and not (is_excused or moved):
                self.sink(op, made)
            return entry

        return [*map(settled, op.outputs, found)]

    def _standing_for_earlier_nans(self, step: Step, chosen: Atom | None) -> Atom:
        """As in `where(isnan(x), nan, x)`, JAX's literal may only stand for a NaN that was made before."""
        [result] = step.op.outputs
        tested = filter(None, map(self.codes_of, self.analysis.tested_for_nan(step.op.inputs[0])))
        earlier = [self.builder.emit(code_ops.largest, entry) for entry in tested]
        return self.builder.emit(code_ops.by_nan, result, step.largest([*step.given, *earlier], result), chosen)

    def is_skipped(self, op: Op) -> bool:
        """A test for NaN passes no code on, and a copy of JAX's own NaN literal is made where it is used."""
        awaits_use = any(self.is_library_nan(var) and self.graph.users.get(var) for var in op.outputs)
        return awaits_use or self.analysis.handles_nan(op)

    def is_library_nan(self, atom: Atom) -> bool:
        """Run eagerly, a formula passes its literal to `where` as an argument."""
        if self.caller is Provenance.FORMULA and self.graph.debug_info.func_name == jax_files.WHERE:
            scalar = self.analysis.scalar_behind(atom)
            return any(scalar is var and type_of(var).weak_type for var in self.graph.main.inputs[1:])
        return self.analysis.is_library_nan(atom)
