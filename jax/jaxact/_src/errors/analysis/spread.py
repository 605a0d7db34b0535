"""Where known NaNs spread, and the tests that tell a new NaN from them without a code for each element.

A NaN in a value that they reach says nothing in a call that has them. So other values are tested as they enter that
region, and inside it the operations that can make a NaN are tested for one that no operand had.
"""

import functools
import math

from jax.extend.core import Literal, Var

from jaxact._src.errors.analysis import nan_flow, operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.analysis.exemptions import Exemption
from jaxact._src.errors.analysis.overflow import EXPONENTIALS, POLES, is_float, may_pass_an_infinity
from jaxact._src.rewrite.builder import Atom, type_of, variables
from jaxact._src.rewrite.flow import Flow
from jaxact._src.rewrite.walk import Op

_TINY = 1 << 10  # Elements.
_SUMS = operations.names("conv_general_dilated dot_general ragged_dot_general reduce_window_sum scaled_dot")
_SUMS |= operations.REDUCTIONS | operations.CUMULATIONS | operations.SCATTERS
# A device cannot see the NaNs in the others' operands.
_COLLECTIVES = operations.REDUCTIONS_OVER_DEVICES | operations.SCATTERED_REDUCTIONS | operations.EXCHANGES
_NEED_AN_INFINITY = _SUMS | operations.OVERFLOWING | operations.names("convert_element_type integer_pow")


class Spread:
    def __init__(self, analysis: Analysis, exempt: Exemption) -> None:
        self._analysis, self._graph = analysis, analysis.graph
        sources = [self._graph.main.inputs[position] for position in exempt.inputs]
        sources += filter(operations.can_be_nan, (var for op in exempt.nan_makers for var in op.outputs))
        self.values = nan_flow.downstream_floats(analysis, sources)

    def reaches(self, op: Op) -> bool:
        return bool(self.values) and not self.values.isdisjoint([*op.outputs, *variables(op.inputs)])

    def needs_a_test_to_enter(self, atom: Atom) -> bool:
        analysis = self._analysis
        is_outside = isinstance(atom, Var) and atom not in self.values
        return is_outside and analysis.may_be_nan(atom) and not analysis.is_library_nan(atom)

    def may_make_a_nan(self, op: Op) -> bool:
        """A large array is taken to hold an infinity only near a literal one, or after the `infinity_makers`."""
        analysis = self._analysis
        if analysis.excuses_nans_of(op) or not any(map(analysis.may_be_nan, op.outputs)):
            return False
        if operations.moved_operands(op) is not None or operations.is_tame(op) or op.name in _COLLECTIVES:
            return any(map(analysis.is_library_nan, op.inputs))
        is_wide = all(type_of(var).dtype.itemsize > 1 for var in op.outputs)  # One byte overflows to NaN.
        needs_an_infinity = is_wide and (op.name in _NEED_AN_INFINITY or self._has_a_tested_divisor(op))
        return is_tiny(op) or not needs_an_infinity or any(map(self._may_be_infinite, op.inputs))

    def _has_a_tested_divisor(self, op: Op) -> bool:
        return op.name in ("div", "integer_pow") and (
            op not in self._analysis.hazards or bool(self._analysis.hazard(op))
        )

    def _may_be_infinite(self, atom: Atom) -> bool:
        is_near = isinstance(atom, Literal) or atom in self._near_infinities
        return is_near and operations.can_be_nan(atom) and self._is_unbounded(atom)

    def _is_unbounded(self, atom: Atom) -> bool:
        bounds = self._analysis.ranges[atom]
        return math.inf in (bounds.high, -bounds.low)

    @functools.cached_property
    def _near_infinities(self) -> set[Var]:
        def passes_one_on(op: Op) -> bool:
            is_local = op.name in operations.ELEMENTWISE | operations.REDUCTIONS
            is_float = any(operations.can_be_nan(var) and self._is_unbounded(var) for var in op.outputs)
            return is_float and (is_local or operations.moved_operands(op) is not None)

        written = (
            op for op in self._graph.ops if any(isinstance(x, Literal) and self._may_be_infinite(x) for x in op.inputs)
        )
        sources = (var for op in written if passes_one_on(op) for var in op.outputs)
        return Flow(self._graph, passes_one_on, decisions=False).downstream(sources)

    @functools.cached_property
    def infinity_makers(self) -> set[Op]:
        """The poles and exponentials whose infinities could make a NaN in the region that no other test sees."""
        large = [
            var
            for op in self._graph.ops
            if self.reaches(op) and (op.name in _COLLECTIVES or not is_tiny(op))
            for var in op.outputs
        ]
        leading = Flow(self._graph, may_pass_an_infinity, decisions=False).upstream(large) if large else set()
        makers = (
            op for op in self._graph.ops if op.name in POLES | EXPONENTIALS and not self._has_a_tested_divisor(op)
        )
        return {
            op
            for op in makers
            if op.outputs[0] in leading and is_float(op.outputs[0]) and self._is_unbounded(op.outputs[0])
        }


def is_tiny(op: Op) -> bool:
    return all(operations.size_of(atom) <= _TINY for atom in (*op.inputs, *op.outputs))
