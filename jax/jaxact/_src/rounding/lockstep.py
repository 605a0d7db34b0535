"""Runs a program as it is and in the reference type side by side, and counts the decisions on which they differ."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal, Var
from jax.sharding import PartitionSpec

from jaxact._src.compat.written_constants import as_written
from jaxact._src.errors.analysis import operations
from jaxact._src.rewrite.builder import Atom, type_of
from jaxact._src.rewrite.rebuild import manual_axes
from jaxact._src.rewrite.walk import Block, Op
from jaxact._src.rounding.callbacks import Callbacks
from jaxact._src.rounding.precisions import Operation, value_of, widened, wider
from jaxact._src.rounding.program import Program, is_countable, is_float

type Tallies = dict[Hashable, Array]
type Position = tuple[Array, ...]  # The iteration of each loop, and the device of each `shard_map`, around a block.

DIFFERED, OVERFLOWED = "differed", "overflowed"


class Value(NamedTuple):
    own: Any
    reference: Any = None  # None where it is only the same, widened.


@dataclasses.dataclass
class Frame:
    """One execution of a block."""

    position: Position
    values: dict[Var, Value] = dataclasses.field(default_factory=dict)
    iterations: dict[Op, Any] = dataclasses.field(default_factory=dict)
    tallies: Tallies = dataclasses.field(default_factory=dict)

    def own(self, atom: Atom) -> Any:
        return value_of(atom) if isinstance(atom, Literal) else self.values[atom].own


@dataclasses.dataclass(frozen=True)
class Lockstep:
    program: Program
    callbacks: Callbacks
    mesh: Any = None
    has_reference: bool = True
    reference_leads: bool = False  # It chooses the branches, and ends the loops.
    watches_overflow: bool = False

    def run(self, block: Block, args: Sequence[Value], position: Position = ()) -> Frame:
        frame = Frame(position, dict(zip(block.inputs, args, strict=True)))
        frame.values |= {var: Value(jnp.asarray(value, type_of(var).dtype)) for var, value in block.constants.items()}
        for op in block.ops:
            frame.values.update(zip(op.outputs, self._nested(op, frame) if op.bodies else self._leaf(op, frame)))
        return frame

    def reference(self, frame: Frame, atom: Atom) -> Any:
        if isinstance(atom, Literal):
            dtype = wider(type_of(atom).dtype, self.program.reference)
            return np.asarray(as_written(atom)).astype(dtype)
        own, reference = frame.values[atom]
        return widened(own, self.program.reference) if reference is None else reference

    def given(self, frame: Frame, atoms: Sequence[Atom], receivers: Sequence[Var]) -> list[Value]:
        """The values of atoms, with a reference wherever the variable that takes them has one."""
        wanted = (self.has_reference and self.program.is_inexact(var) for var in receivers)
        return [Value(frame.own(x), self.reference(frame, x) if has else None) for x, has in zip(atoms, wanted)]

    def iterate(self, loop: Op, args: Sequence[Value], position: Position) -> tuple[list[Value], Frame]:
        """The outputs of one iteration."""
        [body] = loop.bodies
        frame = self.run(body, args, position)
        receivers = [*body.inputs[loop.fixed : loop.fixed + loop.carried], *loop.outputs[loop.carried :]]
        return self.given(frame, body.outputs, receivers), frame

    def _leaf(self, op: Op, frame: Frame) -> list[Value]:
        program, args = self.program, [*map(frame.own, op.inputs)]
        if operations.leaves_the_program(op) or op.name == operations.REPORT:
            return [*map(Value, self.callbacks.results(op, args, frame.position))]
        operation = Operation.of(op)
        own = operation(args)
        if not self.has_reference or program.inexact.isdisjoint(op.outputs):
            return [*map(Value, own)]
        operands = [self.reference(frame, atom) for atom in op.inputs]
        if program.is_opaque(op):
            narrowed = [
                x.astype(like.dtype) if is_float(atom) else x for x, like, atom in zip(operands, args, op.inputs)
            ]
            reference = [widened(result, program.reference) for result in operation(narrowed)]
        else:
            reference = operation(operands, program.reference)
        if op in program.decisions:
            pairs = zip(own, reference, op.outputs)
            counted = [(widened(a, program.reference), b) for a, b, var in pairs if is_countable(var) or len(own) == 1]
            frame.tallies[op, DIFFERED] = jnp.array([_count((a != b) & (b == b)) for a, b in counted]).sum()
        if self.watches_overflow and op in program.measured:
            frame.tallies[op, OVERFLOWED] = _overflows(own[0], reference[0], args, operands)
        return [*map(Value, own, reference)]

    def _nested(self, op: Op, frame: Frame) -> Sequence[Value]:
        # Every branch takes the same operands.
        receivers = [
            next(filter(self.program.is_inexact, each), each[0]) for each in zip(*(b.inputs for b in op.bodies))
        ]
        args = self.given(frame, op.operands, receivers)
        keys = [key for inner in (op, *self.program.within(op)) for key in self._keys(inner)]
        run: Callable[..., tuple[Sequence[Value], Sequence[Array]]]
        run = {"scan": self._scan, "while": self._while, "cond": self._cond, "shard_map": self._map}.get(
            op.name, self._call
        )
        results, tallies = run(op, args, frame, lambda found: [found.get(key, np.float32(0)) for key in keys])
        frame.tallies.update(zip(keys, tallies))
        return results

    def _keys(self, op: Op) -> list[Hashable]:
        differed = [(op, DIFFERED)] * (op in self.program.decisions)
        return [
            *differed,
            *[(op, OVERFLOWED)] * (self.watches_overflow and op in self.program.measured),
        ] * self.has_reference

    def _call(self, op: Op, args: Sequence[Value], frame: Frame, listed: Any, branch: int = 0) -> Any:
        inner = self.run(op.bodies[branch], args, frame.position)
        return self.given(inner, op.bodies[branch].outputs, op.outputs), listed(inner.tallies)

    def _cond(self, op: Op, args: Sequence[Value], frame: Frame, listed: Any) -> Any:
        index = Value(frame.own(op.inputs[0]), self.reference(frame, op.inputs[0]))
        branches = [lambda i=i: self._call(op, args, frame, listed, i) for i in range(len(op.bodies))]
        results, tallies = choose(op, self._leader(index), branches)
        return results, _added(tallies, listed({(op, DIFFERED): _count(index.own != index.reference)}))

    def _scan(self, op: Op, args: Sequence[Value], frame: Frame, listed: Any) -> Any:
        fixed, first, sliced = split_operands(op, args)

        def step(state: Any, slices: Any) -> Any:
            count, carry, tallies = state
            outputs, inner = self.iterate(op, [*fixed, *carry, *slices], (*frame.position, count))
            return (count + 1, outputs[: op.carried], _added(tallies, listed(inner.tallies))), outputs[op.carried :]

        options = {name: op.params[name] for name in ("length", "reverse", "unroll")}
        (_, carry, tallies), stacked = lax.scan(step, (np.int32(0), first, listed({})), sliced, **options)
        frame.iterations[op] = op.params["length"]
        return [*carry, *stacked], tallies

    def _while(self, op: Op, args: Sequence[Value], frame: Frame, listed: Any) -> Any:
        fixed, first, _ = split_operands(op, args)

        def differs(running: Value) -> list[Array]:
            return listed(
                {} if running.reference is None else {(op, DIFFERED): _count(running.own != running.reference)}
            )

        def step(state: Any) -> Any:
            count, carry, tallies = state
            outputs, inner = self.iterate(op, [*fixed, *carry], (*frame.position, count))
            return count + 1, outputs, _added(tallies, listed(inner.tallies), differs(outputs[0]))

        start = np.int32(0), first, differs(first[0])
        frame.iterations[op], carry, tallies = lax.while_loop(lambda s: jnp.any(self._leader(s[1][0])), step, start)
        return carry, tallies

    def _map(self, op: Op, args: Sequence[Value], frame: Frame, listed: Any) -> Any:
        def on_each(args: Sequence[Value], position: Position) -> Any:
            results, tallies = self._call(op, args, Frame(on_this_device(op, position)), listed)
            return results, lax.psum(tallies, manual_axes(op))

        specs = ([*op.params["in_specs"]], PartitionSpec()), ([*op.params["out_specs"]], PartitionSpec())
        return mapped(op, self.mesh, on_each, *specs)([*args], frame.position)

    def _leader(self, decision: Value) -> Array:
        return decision.reference if self.reference_leads and decision.reference is not None else decision.own


def split_operands[T](loop: Op, operands: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
    end = loop.fixed + loop.carried
    return [*operands[: loop.fixed]], [*operands[loop.fixed : end]], [*operands[end:]]


def choose(cond: Op, index: Array, branches: Sequence[Callable[[], Any]]) -> Any:
    """Of the branches of `platform_dependent`, only one can be lowered."""
    if (platforms := cond.params.get("branches_platforms")) is None:
        return lax.switch(index, branches)
    named = {name: branch for names, branch in zip(platforms, branches) for name in names or ["default"]}
    return lax.platform_dependent(**named)


def mapped(op: Op, mesh: Any, function: Callable[..., Any], in_specs: Any, out_specs: Any) -> Callable[..., Any]:
    is_nested = any(parent.name == "shard_map" for parent in op.parents())
    options = {"in_specs": in_specs, "out_specs": out_specs, "axis_names": set(manual_axes(op)), "check_vma": False}
    return jax.shard_map(function, mesh=None if is_nested else mesh, **options)


def on_this_device(op: Op, position: Position) -> Position:
    return *position, lax.axis_index(manual_axes(op))


def _count(where: Array) -> Array:
    return jnp.sum(where, dtype=np.float32)


def _added(*tallies: Sequence[Array]) -> list[Array]:
    return [sum(each[1:], each[0]) for each in zip(*tallies)]


def _overflows(own: Array, reference: Array, own_operands: Sequence[Any], operands: Sequence[Any]) -> Array:
    """How many elements stopped being finite here, in the program's own run alone."""

    def is_lost(own: Any, reference: Any) -> Array:
        return ~jnp.isfinite(own.astype(reference.dtype)) & jnp.isfinite(reference)

    floats = (pair for pair in zip(own_operands, operands) if jnp.issubdtype(pair[0].dtype, jnp.inexact))
    return _count(is_lost(own, reference)) * ~jnp.array([is_lost(*pair).any() for pair in floats], bool).any()
