"""What each operation of a program means for its rounding error."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var, jaxprs_in_params

from jaxact._src.compat import jax_files, jaxpr_internals
from jaxact._src.compat.written_constants import as_written
from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.operations import names
from jaxact._src.rewrite import walk
from jaxact._src.rewrite.builder import Atom, type_of, variables
from jaxact._src.rewrite.flow import Flow
from jaxact._src.rewrite.walk import Op
from jaxact._src.source import provenance
from jaxact._src.source.frames import frames_of

_STEPS = names("ceil floor round sign")
_EXACT = _STEPS | names("""
    abs clamp complex conj cummax cummin imag max min neg pmax pmin real reduce_max reduce_min reduce_window_max
    reduce_window_min select_and_gather_add sort top_k""")
# These have no form in another precision.
_OPAQUE = operations.KERNELS | operations.PER_LEADING_INDEX | operations.UNREPEATABLE
_OPAQUE |= names("call_exported empty nextafter pure_callback rng_bit_generator")


def is_float(atom: Atom) -> bool:
    return operations.is_array(atom) and jnp.issubdtype(type_of(atom).dtype, jnp.inexact)


def is_narrow(atom: Atom) -> bool:
    """Whether XLA may compute it in float32, and round it only when it is stored."""
    return is_float(atom) and type_of(atom).dtype.itemsize < 4


def rounded_constants(op: Op) -> dict[int, Any]:
    """By position, the literals of an operation that are not the numbers which were written."""
    written = {i: as_written(x) for i, x in enumerate(op.inputs) if isinstance(x, Literal) and is_float(x)}
    held = {i: np.asarray(op.inputs[i].val).astype(type_of(op.inputs[i]).dtype).item() for i in written}  # type: ignore[union-attr]
    return {i: x for i, x in written.items() if isinstance(x, float) and np.isfinite(x) and x != held[i]}


class Program:
    """`measured` operations may round. The `inexact` values are those that their errors can reach."""

    def __init__(self, jaxpr: Jaxpr, reference: Any) -> None:
        self.reference = np.dtype(reference)
        self.graph = walk.flatten(jaxpr_internals.simplified(jaxpr), keep_whole=_is_a_sampler)
        rounding = [op for op in self.graph.ops if not (op.bodies or self.is_opaque(op)) and _may_round(op)]
        # A random draw is an input like any other, the same in both runs.
        sources = (var for op in rounding if not _is_in_random(op.eqn, *op.enclosing) for var in op.outputs)
        self.inexact = Flow(self.graph).downstream(sources)
        self.measured = {op for op in rounding if not self.inexact.isdisjoint(op.outputs)}
        self.measured.update(op for op in self.graph.ops if self._may_round_by_moving(op))
        self.decisions = {op for op in self.graph.ops if self._decides(op)}
        self.callbacks = [op for op in self.graph.ops if not operations.can_repeat(op)]

    def is_opaque(self, op: Op) -> bool:
        holds_a_program = op.name in walk.CALLS and not op.bodies
        return holds_a_program or op.name in _OPAQUE or operations.leaves_the_program(op)

    def is_inexact(self, atom: Atom) -> bool:
        return isinstance(atom, Var) and atom in self.inexact

    def carries_error(self, atom: Atom) -> bool:
        return self.is_inexact(atom) and is_float(atom)

    @functools.cached_property
    def stored(self) -> set[Var]:
        """The values that XLA has to write out in their own type."""
        passed = [atom for op in self.graph.ops if op.bodies for atom in op.inputs]
        return set(variables([*passed, *(atom for block in self.graph.blocks() for atom in block.outputs)]))

    def maker(self, op: Op) -> Op:
        """The operation that computed what this one may have rounded only by moving it."""
        while op.name not in ("reduce_precision", "convert_element_type") and not _may_round(op):
            sources = (self.graph.producer(atom) for atom in op.inputs if self.carries_error(atom))
            if (source := next((found for found in sources if found and not found.bodies), None)) is None:
                break
            op = source
        return op

    def within(self, op: Op) -> Sequence[Op]:
        """The operations in its bodies, at any depth."""
        return [inner for body in op.bodies for own in body.ops for inner in (own, *self.within(own))]

    def _may_round_by_moving(self, op: Op) -> bool:
        is_plain = not (op.bodies or self.is_opaque(op)) and len(op.outputs) == 1
        return is_plain and is_narrow(op.outputs[0]) and any(map(self.carries_error, op.inputs))

    def _decides(self, op: Op) -> bool:
        if op.bodies:
            return op.name in ("cond", "while") and self.is_inexact(
                op.inputs[0] if op.name == "cond" else op.outputs[0]
            )
        is_discrete = op.name in _STEPS or any(is_countable(var) for var in op.outputs)
        return is_discrete and any(map(self.carries_error, op.inputs))


def is_countable(atom: Atom) -> bool:
    return operations.is_array(atom) and (
        type_of(atom).dtype == bool or jnp.issubdtype(type_of(atom).dtype, jnp.integer)
    )


def _may_round(op: Op) -> bool:
    if not any(is_float(var) and operations.size_of(var) for var in op.outputs):
        return False
    if rounded_constants(op):
        return True
    if op.name == "convert_element_type":
        return not _holds_every_value(type_of(op.outputs[0]).dtype, type_of(op.inputs[0]).dtype)
    if op.name == "reduce_precision":
        info = jnp.finfo(type_of(op.outputs[0]).dtype)
        return bool(op.params["mantissa_bits"] < info.nmant or op.params["exponent_bits"] < info.nexp)
    return op.name not in _EXACT and operations.moved_operands(op) is None


def _holds_every_value(new: Any, old: Any) -> bool:
    if not jnp.issubdtype(old, jnp.inexact):
        return old == np.bool_ or jnp.iinfo(old).bits <= jnp.finfo(new).nmant
    return bool(jnp.finfo(new).nmant >= jnp.finfo(old).nmant and jnp.finfo(new).nexp >= jnp.finfo(old).nexp)


def _is_in_random(*equations: JaxprEqn) -> bool:
    frames = provenance.inside_jax(frames_of(eqn.source_info.traceback for eqn in equations))
    return any(jax_files.is_random_file(frame.file) for frame in frames)


def _is_a_sampler(eqn: JaxprEqn) -> bool:
    return any(True for _ in jaxprs_in_params(eqn.params)) and _is_in_random(eqn)
