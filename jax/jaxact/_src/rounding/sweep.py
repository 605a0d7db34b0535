"""Carries the adjoint of the outputs' error back through the program's own run, and weighs each residual by it."""

import dataclasses
import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Var
from jax.sharding import PartitionSpec

from jaxact._src.rewrite.builder import Atom, type_of
from jaxact._src.rewrite.rebuild import manual_axes
from jaxact._src.rewrite.walk import Block, Op
from jaxact._src.rounding import checkpoints, residuals
from jaxact._src.rounding.lockstep import (
    Frame,
    Lockstep,
    Tallies,
    Value,
    choose,
    mapped,
    on_this_device,
    split_operands,
)
from jaxact._src.rounding.precisions import Operation, widened, wider
from jaxact._src.rounding.program import is_float, is_narrow, rounded_constants
from jaxact._src.rounding.residuals import Part, Step

type Adjoints = Sequence[Array | None]

BY_ITERATION, BINS = "by iteration", 64  # An outermost loop's part of the error, in so many stretches.


@dataclasses.dataclass(frozen=True)
class Sweep:
    forward: Lockstep  # With no reference.

    @property
    def adjoint_type(self) -> np.dtype:
        return np.dtype(np.float32)

    def run(self, block: Block, frame: Frame, adjoints: Adjoints) -> tuple[list[Array | None], Tallies]:
        """The adjoints of the block's inputs from those of its outputs, and the sums by operation and `Part`."""
        program, tallies = self.forward.program, dict[Hashable, Array]()
        found: dict[Var, Array] = {}
        read = functools.cache(functools.partial(self._read, frame))

        def add(atoms: Sequence[Atom], more: Adjoints) -> None:
            for atom, adjoint in zip(atoms, more):
                if adjoint is not None and isinstance(atom, Var) and program.carries_error(atom):
                    found[atom] = found[atom] + adjoint if atom in found else adjoint

        add(block.outputs, adjoints)
        for op in reversed(block.ops):
            given = [found.pop(var, None) for var in op.outputs]
            if all(adjoint is None for adjoint in given) or (program.is_opaque(op) and not op.bodies):
                continue
            if op.bodies:
                add(op.operands, self._nested(op, frame, given, tallies))
                continue
            step = self.step(op)
            operands = [read(atom) if isinstance(atom, Var) else frame.own(atom) for atom in op.inputs]
            given = lax.optimization_barrier(given) if step.parts else given  # Or XLA would compute it twice.
            try:
                earlier, sums = residuals.take(step, operands, [*map(read, op.outputs)], given)
            except NotImplementedError:  # It has no derivative.
                earlier, sums = residuals.take(
                    dataclasses.replace(step, wanted=()), operands, [*map(read, op.outputs)], given
                )
            tallies.update(zip([(op, part) for part in step.parts], sums))
            add([op.inputs[i] for i in step.wanted], earlier)
        return [found.get(var) for var in block.inputs], tallies

    def as_adjoint(self, atom: Atom, x: Array) -> Array:
        return x.astype(wider(type_of(atom).dtype, self.adjoint_type))

    def step(self, op: Op) -> Step:
        program = self.forward.program
        dtype = next(type_of(var).dtype for var in op.outputs if is_float(var)) if op in program.measured else None
        wanted = tuple(i for i, atom in enumerate(op.inputs) if program.carries_error(atom))
        constants = tuple(rounded_constants(op).items())
        return Step(Operation.of(op), program.reference, self.adjoint_type, dtype, wanted, constants)

    def _read(self, frame: Frame, var: Var) -> Any:
        """A value as the program's own operations see it, the same wherever it is read."""
        program, value = self.forward.program, frame.own(var)
        if not program.carries_error(var):
            return value
        value = lax.optimization_barrier(value) if is_narrow(var) and var in program.stored else value
        value = widened(value, np.dtype(np.float32))
        return lax.optimization_barrier(value) if program.graph.producer(var) in program.measured else value

    def _nested(self, op: Op, frame: Frame, adjoints: Adjoints, tallies: Tallies) -> Adjoints:
        program = self.forward.program
        keys: list[Hashable] = [
            (inner, part) for inner in program.within(op) if not inner.bodies for part in self.step(inner).parts
        ]
        zero = np.zeros((), program.reference)
        sweep = (
            self._loop
            if op.is_loop
            else self._map
            if op.name == "shard_map"
            else self._cond
            if op.name == "cond"
            else self._call
        )
        args = [Value(frame.own(atom)) for atom in op.operands]
        earlier, sums, *curve = sweep(op, args, frame, adjoints, lambda found: [found.get(key, zero) for key in keys])
        tallies.update(zip([*keys, (op, BY_ITERATION)], [*sums, *curve]))
        return earlier

    def _filled(self, values: Sequence[Atom], adjoints: Adjoints) -> list[Array | None]:
        """With zeros for each value that carries an error and has none."""
        carries, zeros = (
            self.forward.program.carries_error,
            functools.partial(residuals.zero_adjoint, adjoint=self.adjoint_type),
        )
        return [
            None if not carries(x) else zeros(x.aval) if found is None else found for x, found in zip(values, adjoints)
        ]

    def _call(
        self, op: Op, args: Sequence[Value], frame: Frame, adjoints: Adjoints, listed: Any, branch: int = 0
    ) -> Any:
        body = op.bodies[branch]
        earlier, tallies = self.run(body, self.forward.run(body, args, frame.position), adjoints)
        return earlier, listed(tallies)

    def _cond(self, op: Op, args: Sequence[Value], frame: Frame, adjoints: Adjoints, listed: Any) -> Any:
        def branch(number: int) -> Any:
            earlier, sums = self._call(op, args, frame, adjoints, listed, number)
            return self._filled(op.operands, earlier), sums

        return choose(op, frame.own(op.inputs[0]), [functools.partial(branch, i) for i in range(len(op.bodies))])

    def _map(self, op: Op, args: Sequence[Value], frame: Frame, adjoints: Adjoints, listed: Any) -> Any:
        """Each device has a part of the adjoint of a value that they all hold."""
        in_specs, out_specs, sizes = [*op.params["in_specs"]], [*op.params["out_specs"]], op.params["mesh"].shape

        def copies(spec: PartitionSpec) -> tuple[str, ...]:
            return tuple(axis for axis in manual_axes(op) if axis not in jax.tree.leaves(tuple(spec.partitions)))

        def on_each(args: Sequence[Value], adjoints: Adjoints, position: Any) -> Any:
            parts = [
                x if x is None else x / math.prod(map(sizes.get, copies(spec))) for x, spec in zip(adjoints, out_specs)
            ]
            earlier, sums = self._call(op, args, Frame(on_this_device(op, position)), parts, listed)
            return [lax.psum(x, copies(spec)) for x, spec in zip(earlier, in_specs)], lax.psum(sums, manual_axes(op))

        whole = PartitionSpec()
        sweep = mapped(op, self.forward.mesh, on_each, (in_specs, out_specs, whole), (in_specs, whole))
        return sweep([*args], [*adjoints], frame.position)

    def _loop(self, op: Op, args: Sequence[Value], frame: Frame, adjoints: Adjoints, listed: Any) -> Any:
        [body], count = op.bodies, frame.iterations[op]
        fixed, first, sliced = split_operands(op, args)
        if isinstance(count, int) and not count:
            return [*[None] * op.fixed, *adjoints[: op.carried]], listed({})

        def row(i: Array) -> Array:
            return count - 1 - i if op.params.get("reverse") else i

        def rows(arrays: Any, i: Array) -> Any:
            return jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, row(i), keepdims=False), arrays)

        def iterate(i: Array, carry: Sequence[Value]) -> tuple[list[Value], Frame]:
            return self.forward.iterate(op, [*fixed, *carry, *rows(sliced, i)], (*frame.position, i))

        def visit(i: Array, carry: Sequence[Value], state: Any) -> Any:
            (of_fixed, of_carry, of_sliced), sums, curve = state
            found, tallies = self.run(body, iterate(i, carry)[1], [*of_carry, *rows([*adjoints[op.carried :]], i)])
            new_fixed, of_carry, new_rows = split_operands(op, found)
            of_fixed = [old if old is None or new is None else old + new for old, new in zip(of_fixed, new_fixed)]
            of_sliced = [
                old if old is None or new is None else old.at[row(i)].set(new) for old, new in zip(of_sliced, new_rows)
            ]
            total = sum(tallies.get((inner, Part.TOTAL), 0) for inner in self.forward.program.within(op))
            curve = curve.at[(i * (BINS / jnp.maximum(count, BINS))).astype(np.int32)].add(total)
            return (of_fixed, self._filled(carried, of_carry), of_sliced), [*map(jnp.add, sums, listed(tallies))], curve

        carried = split_operands(op, body.inputs)[1]
        of_fixed, _, of_sliced = split_operands(op, self._filled(op.operands, [None] * len(args)))
        start = (
            (of_fixed, self._filled(carried, adjoints), of_sliced),
            listed({}),
            jnp.zeros(BINS, self.forward.program.reference),
        )
        earlier, sums, curve = checkpoints.in_reverse(
            count, first, lambda i, c: iterate(i, c)[0][: op.carried], visit, start
        )
        return [adjoint for group in earlier for adjoint in group], sums, curve
