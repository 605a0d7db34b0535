"""Where a value can grow past its type, and the fewest tests that show whether one did to any effect."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Collection, Iterable

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Var

from jaxact._src.compat.arithmetic import is_bookkeeping
from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.analysis.in_place import before_offloading, history_of
from jaxact._src.errors.analysis.operations import names
from jaxact._src.rewrite.builder import Atom, type_of, variables
from jaxact._src.rewrite.flow import Flow, handovers
from jaxact._src.rewrite.walk import Op
from jaxact._src.source import provenance

# These overflow by so much that the reciprocal is zero, to the last bit.
EXPONENTIALS = names("accurate_exp accurate_exp2 accurate_expm1 cosh exp exp2 expm1 sinh")
_ARITHMETIC = names("""
    add add_any convert_element_type cumprod cumsum dot_general integer_pow mul reduce_prod reduce_sum square sub""")
_FLOAT_MAKERS = EXPONENTIALS | _ARITHMETIC | operations.SUMS_OVER_DEVICES
_FLOAT_MAKERS |= names("conv_general_dilated div pow ragged_dot_general reduce_window_sum scaled_dot")
_FLOAT_MAKERS |= names("scatter-add scatter-mul scatter-sub")
_INTEGER_MAKERS = _ARITHMETIC | names("abs neg")
# An integer that these take was meant to wrap.
HASHING = names("and bitcast_convert_type or rem shift_left shift_right_arithmetic shift_right_logical xor")
# An infinite operand leaves an infinity or a NaN in the result...
_KEEPING = names("abs add add_any cbrt cumsum dot_general log log1p mul neg reduce_sum sqrt square sub")
# ...or may.
_PASSING = (
    _KEEPING
    | _FLOAT_MAKERS
    | {operations.MODELLED}
    | names("clamp cummax cummin max min reduce_max reduce_min sort top_k")
)
POLES = names("accurate_log accurate_log1p atanh div erf_inv lgamma log log1p log2 pow rsqrt")


def is_float(atom: Atom) -> bool:
    return operations.is_array(atom) and _has_infinity(type_of(atom).dtype)


@functools.cache
def _has_infinity(dtype: np.dtype) -> bool:
    return jnp.issubdtype(dtype, jnp.floating) and bool(np.isinf(np.array(np.inf).astype(dtype)))


def _is_signed(atom: Atom) -> bool:
    return operations.is_array(atom) and jnp.issubdtype(type_of(atom).dtype, jnp.signedinteger)


def hidden_operand(op: Op) -> int | None:
    """The operand, if any, in which an infinity gives a finite result that is far from the true one."""
    if op.name == "div":
        return 1
    is_reciprocal = op.name in ("pow", "rsqrt") or (op.name == "integer_pow" and op.params["y"] < 0)
    return 0 if is_reciprocal and not (op.name == "pow" and _is_positive(op.inputs[1])) else None


def _is_positive(atom: Atom) -> bool:
    return isinstance(atom, Literal) and bool(np.all(atom.val > 0))


@dataclasses.dataclass(frozen=True)
class OverflowTests:
    results: Collection[Var] = ()  # Tested for infinity where they are made, as outputs are for NaN.
    values: Collection[Var] = ()  # Others that are tested for infinity.
    makers: Collection[Op] = ()  # Tested for an overflow of their own.
    floats: Collection[Op] = ()  # All that can make an infinity.


class Overflows:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._graph = analysis, analysis.graph
        watched = [op for op in self._graph.ops if not op.bodies and op.outputs and analysis.settings(op).overflow]
        watched = [op for op in watched if op not in analysis.exempt.overflows]
        self.floats = {op for op in watched if op.name in _FLOAT_MAKERS and self._can_be_infinite(op)}
        integers = [op for op in watched if op.name in _INTEGER_MAKERS and self._can_wrap(op)]
        self.integers = {op for op in integers if op.outputs[0] not in self._hashed and not _is_jaxs_own(op)}

    def __bool__(self) -> bool:
        return bool(self.floats or self.integers)

    def _can_be_infinite(self, op: Op) -> bool:
        [result, *_], bounds = op.outputs, self._analysis.ranges[op.outputs[0]]
        if not (is_float(result) and operations.size_of(result)) or math.isfinite(bounds.high - bounds.low):
            return False
        if op.name == "convert_element_type":
            source = type_of(op.inputs[0]).dtype
            largest = (
                jnp.iinfo(source).max if jnp.issubdtype(source, jnp.integer) else 1 if source == np.bool_ else None
            )
            return float(largest or jnp.finfo(source).max) > 1.01 * float(jnp.finfo(type_of(result).dtype).max)
        return op.name != "integer_pow" or op.params["y"] > 1

    def _can_wrap(self, op: Op) -> bool:
        [result] = op.outputs
        if not (_is_signed(result) and operations.size_of(result)):
            return False
        limits, bounds = jnp.iinfo(type_of(result).dtype), self._analysis.ranges[result]
        if op.name == "convert_element_type":
            source = op.inputs[0]
            fits = self._analysis.ranges[source].within(limits.min, limits.max)
            return (_is_signed(source) or is_float(source)) and not fits
        return (bounds.low, bounds.high) == (limits.min, limits.max) and all(map(_is_signed, op.inputs))

    @functools.cached_property
    def _hashed(self) -> set[Var]:
        def is_arithmetic(op: Op) -> bool:
            moves = op.name in operations.REARRANGEMENTS or op.name in operations.IDENTITIES
            return (moves or op.name in _INTEGER_MAKERS) and all(map(_is_signed, op.inputs))

        mixers = (op for op in self._graph.ops if op.name in HASHING - {"rem"} and not _is_jaxs_own(op))
        mixed = [atom for op in mixers for atom in op.inputs if _is_signed(atom)]
        return Flow(self._graph, is_arithmetic, decisions=False).upstream(mixed) if mixed else set()

    def tests(self, tested_anyway: Collection[Var], infinite_inputs: Collection[int] | None = None) -> OverflowTests:
        """With `infinite_inputs`, a value that may hold a deliberate infinity is not tested, but its makers are."""
        if not self.floats:
            return OverflowTests(makers=self.integers)
        passing = Flow(self._graph, may_pass_an_infinity, decisions=False)
        reached = passing.downstream(op.outputs[0] for op in self.floats)
        outputs = [var for atom in self._graph.main.outputs for var in self._written(atom) if var in reached]
        hidden = [var for op in self._graph.ops for var in self._hidden_in(op) if var in reached]
        makers = set(self.integers)
        if infinite_inputs is not None:
            region = passing.downstream(self._deliberate(infinite_inputs)) & passing.upstream([*outputs, *hidden])
            inside = [op for op in self._graph.ops if not op.bodies and not region.isdisjoint(op.outputs)]
            makers.update(self.floats.intersection(inside))
            handed = (pair for op in self._graph.ops for pair in handovers(op) if pair[1] in region)
            entering = variables([*(atom for op in inside for atom in op.inputs), *(source for source, _ in handed)])
            outputs, hidden = ([v for v in found if v not in region] for found in (outputs, [*hidden, *entering]))

        results = {var for var in outputs if var in tested_anyway}
        covered = self._covered(results)
        results.update(var for var in outputs if var not in covered)
        covered = self._covered(results)
        values = {var for var in hidden if var in reached and var not in covered and not self._shows_in(var, results)}
        return OverflowTests(results, values, makers, self.floats)

    def _written(self, output: Atom) -> list[Var]:
        """An output; or of a buffer that is updated in place, the updates; or what a `shard_map` computes for it."""
        history = history_of(self._graph, output)
        maker = self._graph.producer(history.start)
        if maker and maker.name == "shard_map":
            starts = self._written(maker.bodies[0].outputs[maker.outputs.index(history.start)])  # type: ignore[arg-type]
        elif maker and (inside := before_offloading(self._graph, history.start)) is not None:  # type: ignore[arg-type]
            starts = [var for atom in inside for var in self._written(atom)]
        elif maker and history.updates:
            return variables([output])
        else:
            starts = variables([history.start])
        return [*filter(is_float, [*starts, *variables(map(operations.update_of, history.updates))])]

    def _hidden_in(self, op: Op) -> Iterable[Var]:
        position = None if op.bodies or not self._analysis.settings(op).overflow else hidden_operand(op)
        if position is None or not is_float(atom := op.inputs[position]):
            return ()
        while (maker := self._graph.producer(atom)) and (source := self._same_infinities(maker)):
            atom = source
        bounds = self._analysis.ranges[atom]
        is_bounded = math.isfinite(bounds.high - bounds.low)
        return () if is_bounded or (maker and maker.name in EXPONENTIALS) else variables([atom])

    def _same_infinities(self, op: Op) -> Atom | None:
        """The one operand that is infinite wherever the result is."""
        unbounded = [atom for atom in op.inputs if is_float(atom) and not self._analysis.ranges[atom].finite]
        if op.name == "div" and isinstance(op.inputs[1], Literal) and np.all(np.abs(op.inputs[1].val) >= 1):
            return op.inputs[0]
        spreads = op.name in ("abs", "add", "broadcast_in_dim", "neg", "pvary", "reshape", "sqrt", "sub")
        if not spreads or len(unbounded) != 1:
            return None
        # A test of a product would keep XLA from fusing it with its sum, and so change the last bit.
        maker = self._graph.producer(unbounded[0])
        return None if op.name in ("add", "sub") and maker and maker.name == "mul" else unbounded[0]

    def _shows_in(self, var: Var, results: Collection[Var]) -> bool:
        """Whether a value is a tested result but for a scalar factor, as a corrected moment is."""
        op = self._graph.producer(var)
        is_scaled = op is not None and op.name in ("div", "mul") and not type_of(op.inputs[1]).shape
        return is_scaled and any(atom in results for atom in variables(op.inputs[:1]))  # type: ignore[union-attr]

    def _covered(self, tested: Collection[Var]) -> set[Var]:
        """The values whose infinities are sure to leave an infinity or a NaN in one that is tested."""
        covered = set(tested)
        for op in reversed(self._graph.ops):
            if not op.bodies and op.outputs and covered.issuperset(op.outputs):
                moves = op.name in operations.REARRANGEMENTS or op.name in operations.IDENTITIES
                keeps = moves or op.name in _KEEPING or operations.only_converts(op)
                covered.update(variables(op.inputs if keeps else op.inputs[:1] if op.name == "div" else ()))
        return covered

    def _deliberate(self, infinite_inputs: Collection[int]) -> Iterable[Var]:
        yield from (self._graph.main.inputs[position] for position in infinite_inputs)
        for op in self._graph.ops:
            if (
                op.name in POLES
                or op in self._analysis.exempt.overflows
                or any(map(self._is_infinite_constant, op.inputs))
            ):
                yield from op.outputs if not op.bodies else itertools.chain(op.outputs, *(b.inputs for b in op.bodies))

    def _is_infinite_constant(self, atom: Atom) -> bool:
        is_constant = isinstance(atom, Literal) or atom in self._graph.main.constants
        return is_constant and is_float(atom) and not self._analysis.ranges[atom].finite


def may_pass_an_infinity(op: Op) -> bool:
    return (op.name in _PASSING or operations.moved_operands(op) is not None) and all(map(is_float, op.outputs[:1]))


def _is_jaxs_own(op: Op) -> bool:
    inside = provenance.inside_jax(provenance.stack_of(op))
    return any(is_bookkeeping(frame.file, frame.function) for frame in inside)
