"""On a CPU, a few small outputs are tested by NumPy, and the program stays as it is.

That is all that most eager operations need, and a test in the program would take half as long again to compile.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxact._src.compat import jax_internals
from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.analysis.check_placement import Placement
from jaxact._src.errors.passes import codes
from jaxact._src.errors.passes.codes import EventKind
from jaxact._src.errors.passes.screen import SAW_INFINITY, Screen, Trace, flag_for, least_trace
from jaxact._src.rewrite.builder import Atom, type_of
from jaxact._src.rewrite.walk import Op

_MOST_OUTPUTS = 3
_DTYPES = (np.float32, np.float64)


@dataclasses.dataclass(frozen=True, slots=True)
class HostTest:
    position: int
    dtype: Any
    if_nan: int
    if_infinite: int


def host_tests(screen: Screen) -> tuple[list[HostTest], Trace] | None:
    """The tests that stand for a screen's flag, and their trace; None if it needs any other."""
    analysis, graph, placement, overflow = screen.analysis, screen.graph, screen.placement, screen.overflow_tests
    results = {*placement.results, *overflow.results}
    positions = {id(atom): position for position, atom in enumerate(graph.main.outputs)}
    if placement.swallowed or placement.made or placement.additions or overflow.values or overflow.makers:
        return None
    if not (
        0 < len(results) <= _MOST_OUTPUTS and all(id(var) in positions and _suits_the_host(var) for var in results)
    ):
        return None
    if not all(_needs_no_test(analysis, placement, op) for op in graph.ops):
        return None

    tests, trace = [], max((least_trace(analysis, op) for op in graph.ops), default=Trace.NAN)
    for var in results:
        own_trace, if_infinite = screen.if_infinite(var, op := graph.producer(var))
        if_nan = flag_for(op, EventKind.NAN) if var in placement.results else 0
        tests.append(HostTest(positions[id(var)], type_of(var).dtype, if_nan, if_infinite))
        trace = max(trace, own_trace)
    return tests, trace


def _needs_no_test(analysis: Analysis, placement: Placement, op: Op) -> bool:
    is_local = not (op.eqn.effects or op.name in operations.ACROSS_DEVICES or operations.is_sink(op))
    return is_local and (not analysis.hazard(op) or placement.stands_for_its_divisor(op))


def output_tests(analysis: Analysis) -> list[HostTest] | None:
    """Tests of every output that can hold a NaN, if those suit the host. They flag any that is not finite."""
    floats = [(i, atom) for i, atom in enumerate(analysis.graph.main.outputs) if operations.can_be_nan(atom)]
    if len(floats) > _MOST_OUTPUTS or not all(_suits_the_host(atom) for _, atom in floats):
        return None
    return [HostTest(i, type_of(atom).dtype, codes.FAULT, SAW_INFINITY) for i, atom in floats]


def _suits_the_host(atom: Atom) -> bool:
    return operations.is_small(atom) and type_of(atom).dtype in _DTYPES


def flag_of(tests: Sequence[HostTest], tested: Sequence[Any]) -> int:
    """Waits for the outputs that are tested."""
    flag = 0
    for test, array in zip(tests, tested):
        values = jax_internals.flat_view(array, test.dtype)
        if 0 in np.isfinite(values).tobytes():
            flag = max(flag, test.if_nan if 1 in np.isnan(values).tobytes() else test.if_infinite)
    return flag
