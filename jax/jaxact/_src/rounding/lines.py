"""From the sums of each operation to the report's lines, with their causes."""

import collections
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp

from jaxact._src.errors.analysis import operations
from jaxact._src.errors.diagnose import describe
from jaxact._src.errors.report.origin import Location
from jaxact._src.rewrite.builder import type_of
from jaxact._src.rewrite.flow import Flow, decider
from jaxact._src.rewrite.walk import Op
from jaxact._src.rounding.lockstep import DIFFERED
from jaxact._src.rounding.program import Program, is_float, is_narrow, rounded_constants
from jaxact._src.rounding.report import Cause, Divergence, Line, place
from jaxact._src.rounding.residuals import ADDITIONS, Part
from jaxact._src.source import provenance

type Sums = Mapping[Hashable, Any]

_CANCELLATION = 16  # How many times a difference has to magnify its operands' errors.
_EXPLAINED = 12  # Lines.
_CAUSES: dict[Part, Cause] = {
    Part.UNDERFLOW: "underflow",
    Part.CONSTANT: "narrowing cast",
    Part.ABSORBED: "absorption",
    Part.INACCURATE: "inaccurate function",
}
_ACCUMULATIONS = operations.names("cumsum reduce_sum reduce_window_sum scatter-add")
_FIXES: dict[Cause, str] = {
    "cancellation": "avoid the difference of nearly equal numbers, as by subtracting the mean first, or widen both",
    "absorption": "keep the running value in a wider type, or count with integers, or sum with compensation",
    "narrowing cast": "keep this value in a wider type, and cast it after the steps that need its digits",
    "underflow": "scale it up, work with logarithms, or use a type with a wider range",
    "inaccurate function": "use jaxact.numerics.accurate, or compute it in a wider type",
}


class Attribution:
    def __init__(self, program: Program) -> None:
        self._program, self._graph = program, program.graph
        self._where = functools.cache(self._describe)

    def lines(self, sums: Sums, whole: float) -> tuple[Line, ...]:
        """`whole` is the sum that stands for all of the error."""
        groups: dict[Any, list[Op]] = collections.defaultdict(list)
        for op in self._weighed(sums):
            groups[self._where(self._program.maker(op))].append(op)
        totals = {key: sum(sums[op, Part.TOTAL] for op in ops) for key, ops in groups.items()}
        explained = sorted(totals, key=lambda key: -abs(totals[key]))[:_EXPLAINED]
        found = [self._line(ops, sums, totals[key] / whole, key in explained) for key, ops in groups.items()]
        return tuple(sorted(found, key=lambda line: -line.share))

    def by_layer(self, sums: Sums, whole: float) -> tuple[tuple[str, float], ...]:
        ops = self._weighed(sums)
        has_scopes = any(map(self._scope, ops))
        shares: dict[str, float] = collections.defaultdict(float)
        for op in ops:
            label = "/".join(self._scope(op)) or "outside" if has_scopes else place(self._where(op)[0])
            shares[label + " (backward)" * self._where(op)[2]] += sums[op, Part.TOTAL] / whole
        return tuple(shares.items())

    def divergences(self, sums: Sums) -> tuple[Divergence, ...]:
        """Those of control flow first, each under the comparison behind it."""
        differed = [op for op in self._graph.ops if sums.get((op, DIFFERED))]
        found: dict[Any, Divergence] = {}
        for op in sorted(differed, key=lambda op: not op.bodies):
            behind = self._flow.upstream([decider(op) or op.outputs[0]]) if op.bodies else ()
            causes = [other for other in differed if not other.bodies and other.outputs[0] in behind]
            cause = causes[-1] if causes else op
            is_index = any(jnp.issubdtype(type_of(var).dtype, jnp.integer) for var in op.outputs)
            kind: Any = {"cond": "branch", "while": "iteration count"}.get(
                op.name, "index" if is_index else "comparison"
            )
            location = self._where(cause)[0]
            found.setdefault(location, Divergence(kind, cause.name, location, int(sums[op, DIFFERED])))
        return tuple(found.values())

    def location(self, op: Op) -> Location | None:
        return self._where(op)[0]

    def _weighed(self, sums: Sums) -> list[Op]:
        return [op for op in self._graph.ops if sums.get((op, Part.TOTAL))]

    def _line(self, ops: Sequence[Op], sums: Sums, share: float, is_explained: bool) -> Line:
        largest = max(ops, key=lambda op: abs(sums[op, Part.TOTAL]))
        op = self._program.maker(largest)
        cause = self._cause(largest, sums)
        canceller = (
            self._canceller(largest, sums) if is_explained and cause not in ("underflow", "narrowing cast") else None
        )
        cause = "cancellation" if canceller else cause
        result = next(filter(is_float, op.outputs))
        fix = _FIXES.get(cause, "compute this line in float32" if is_narrow(result) else None)
        if cause == "narrowing cast" and (constants := rounded_constants(largest)):
            fix = f"{next(iter(constants.values())):.8g} has no exact form in this type: compute this in a wider one"
        location, library, backward = self._where(op)
        facts = self._scope(op), backward, type_of(result).dtype.name, op.name.removeprefix("accurate_")
        return Line(
            location, float(share), *facts, cause, fix, self.location(canceller) if canceller else None, library
        )

    def _cause(self, op: Op, sums: Sums) -> Cause:
        total = sums[op, Part.TOTAL]
        for part, cause in _CAUSES.items():
            if sums.get((op, part), 0) / total > 0.5:
                return cause
        if op.name in ("convert_element_type", "iota", "reduce_precision"):
            return "narrowing cast"
        # A sum that is off by several ULP has lost its small terms.
        unit = float(jnp.finfo(type_of(op.outputs[0]).dtype).eps) if op.name in _ACCUMULATIONS else None
        return "absorption" if unit and abs(total) > 2 * unit * sums[op, Part.SENSITIVITY] else "rounding"

    def _canceller(self, op: Op, sums: Sums) -> Op | None:
        """A later difference, to which the outputs are far less sensitive than to its operands and to this result."""

        def sensitivity(found: Op | None) -> float:
            return sums.get((found, Part.SENSITIVITY), 0)

        def magnifies(later: Op) -> bool:
            operands = max(map(sensitivity, self._measured_makers(later)), default=0)
            return 0 < _CANCELLATION * sensitivity(later) <= min(sensitivity(op), operands)

        differences = [later for later in self._graph.ops if later.name in ADDITIONS and magnifies(later)]
        after = self._flow.downstream(op.outputs) if differences else ()
        return next((later for later in differences if later is not op and later.outputs[0] in after), None)

    def _measured_makers(self, op: Op, depth: int = 4) -> Iterable[Op]:
        for maker in filter(None, map(self._graph.producer, op.inputs)):
            if maker in self._program.measured:
                yield maker
            elif depth and not maker.bodies:
                yield from self._measured_makers(maker, depth - 1)

    @functools.cached_property
    def _flow(self) -> Flow:
        return Flow(self._graph)

    @functools.cached_property
    def _scope(self) -> Callable[[Op], tuple[str, ...]]:
        return functools.cache(provenance.scope_of)

    def _describe(self, op: Op) -> tuple[Location | None, Location | None, bool]:
        """Its line, that inside a library other than JAX, and whether it is in a backward pass."""
        return *describe.lines_of(op), "transpose" in provenance.transformations_of(op)
