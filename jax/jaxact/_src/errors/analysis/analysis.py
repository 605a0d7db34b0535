"""What every pass over a program needs to know of its operations."""

import copy
import math
from collections.abc import Sequence
from typing import Self

from jax.extend.core import Jaxpr

from jaxact._src.compat import jaxpr_internals
from jaxact._src.compat.jax_files import Provenance
from jaxact._src.errors.analysis import expansions, hazards, operations, settings
from jaxact._src.errors.analysis.exemptions import Exemption
from jaxact._src.errors.analysis.ranges import Ranges
from jaxact._src.errors.analysis.settings import Settings
from jaxact._src.rewrite import walk
from jaxact._src.rewrite.builder import Atom, type_of
from jaxact._src.rewrite.walk import Op
from jaxact._src.source import provenance
from jaxact._src.source.frames import frames_of


class Analysis:
    """A program without Refs, as it is called under `ambient` settings.

    `final` says that its outputs reach the user, as those of a function that they jitted do. The result of one
    eager operation, or of a call that `grad` or `vmap` makes, can still be discarded.
    """

    def __init__(self, jaxpr: Jaxpr, ambient: Settings, *, final: bool) -> None:
        self.graph = walk.flatten(jaxpr_internals.simplified(jaxpr), expand=expansions.expansion_of)
        self.ambient = ambient
        self.final = final
        self.ranges = Ranges(self.graph)
        self.hazards = {op: h for op in self.graph.ops if (h := hazards.hazard_of(op, self.graph, self.ranges))}
        self._function = provenance.function_provenance(jaxpr.debug_info)
        self._settings = {op: self._scope_of(op) for op in self.graph.ops}
        self.watches_nan = any(s.nan or s.excusing for s in (ambient, *self._settings.values()))
        self.exemptions: tuple[Exemption, ...] = ()
        self.exempt = Exemption()  # All of those together.

    def exempting(self, more: Sequence[Exemption]) -> Self:
        variant = copy.copy(self)
        variant.exemptions = (*self.exemptions, *more)
        variant.exempt = Exemption.union(variant.exemptions)
        return variant

    def excuses_nans_of(self, op: Op, caller: Provenance = Provenance.USER) -> bool:
        return op in self.exempt.nan_makers or not self.settings(op, caller).nan

    def is_report(self, op: Op) -> bool:
        return op.name == operations.REPORT and op not in self.exempt.checks

    def settings(self, op: Op, caller: Provenance = Provenance.USER) -> Settings:
        """The checks that apply to an operation. `caller` is whoever made the call, for eager operations."""
        found = self._settings[op]
        return found.updated(nan=False) if found.nan and caller is Provenance.NAN_AWARE else found

    def hazard(self, op: Op, caller: Provenance = Provenance.USER) -> hazards.Hazard | None:
        """The zero divisor or bad index to look for, unless that check is off or JAX's own algorithm is at work."""
        hazard = self.hazards.get(op)
        if hazard is None or op in self.exempt.checks or not getattr(self._settings[op], hazard.category):
            return None
        author = provenance.provenance(provenance.stack_of(op), max(caller, self._function))
        return hazard if author is Provenance.USER else None

    def may_be_nan(self, atom: Atom) -> bool:
        return operations.can_be_nan(atom) and self.ranges[atom].nan

    def handles_nan(self, op: Op) -> bool:
        """Whether the operation asks if a value is a NaN or an infinity."""
        if op.name not in ("eq", "ge", "gt", "le", "lt", "ne") or not operations.can_be_nan(op.inputs[0]):
            return op.name == "is_finite"
        left, right = op.inputs
        infinite = any(r.low == r.high and math.isinf(r.low) for r in (self.ranges[left], self.ranges[right]))
        return left is right or infinite

    def tested_for_nan(self, predicate: Atom) -> list[Atom]:
        """The values whose being NaN has a say in a predicate."""
        waiting, seen, found = [predicate], set(), []
        while waiting:
            op = self.graph.producer(waiting.pop())
            if op and op not in seen and not op.bodies:
                seen.add(op)
                found += op.inputs[:1] if self.handles_nan(op) else []
                waiting += [atom for atom in op.inputs if operations.is_array(atom) and type_of(atom).dtype == bool]
        return found

    def swallowed_operands(self, op: Op) -> list[Atom]:
        """The operands in which a NaN could change the result without showing in it."""
        if op.bodies or not operations.swallows_nan(op) or self.handles_nan(op):
            return []
        return [atom for atom in op.inputs if self.may_be_nan(atom)]

    def scalar_behind(self, atom: Atom) -> Atom:
        while (maker := self.graph.producer(atom)) and maker.name in operations.COPIES_OF_A_SCALAR:
            atom = maker.inputs[0]
        return atom

    def is_library_nan(self, atom: Atom) -> bool:
        """Whether this is the NaN literal that one of JAX's algorithms returns for bad arguments, or a copy of it."""
        atom = self.scalar_behind(atom)
        if not operations.is_nan_literal(atom) or id(atom) not in self.graph.literal_owners:
            return False
        eqn, function = self.graph.literal_owners[id(atom)]
        in_formula = provenance.provenance(frames_of([eqn.source_info.traceback])) is Provenance.FORMULA
        return in_formula or provenance.function_provenance(function) is not Provenance.USER

    def _scope_of(self, op: Op) -> Settings:
        equations = (op.eqn, *reversed(op.enclosing))
        found = next(filter(None, (settings.recorded_in(eqn.ctx.xla_metadata) for eqn in equations)), self.ambient)
        if op.name == operations.UNINITIALIZED:  # Every kernel has some, and it is a fault only if it is used.
            return found.updated(strict=False)
        callees = (eqn.params["jaxpr"].debug_info for eqn in op.enclosing if eqn.primitive.name == "jit")
        if found.nan and Provenance.NAN_AWARE in (self._function, *map(provenance.function_provenance, callees)):
            # Such a function deals with the NaNs in its values, and not with those in its gradient.
            return found if "transpose" in provenance.transformations_of(op) else found.updated(nan=False)
        return found
