"""Lets a call that overwrites its inputs hand them to the host first, if its flag is set. It then goes on as usual."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal, Var
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from jaxact._src.compat import host_copies, jax_internals
from jaxact._src.errors.analysis import hazards, operations, overwrites
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.analysis.overwrites import SavingPlan
from jaxact._src.errors.passes import portable
from jaxact._src.errors.passes.base import TICKET
from jaxact._src.errors.passes.screen import DOUBTED, FLAG, KNOWN_NANS, Screen
from jaxact._src.rewrite.builder import Atom, literal, type_of, variables
from jaxact._src.rewrite.rebuild import manual_axes
from jaxact._src.rewrite.walk import Block, Op

KEY = (0, 0)  # Under a ticket. The results of callbacks are counted from 1.

_UPDATES_MADE = "updates made"


class SavingScreen(Screen):
    """`shardings` are those of the program's inputs.

    Each device hands over the plan's inputs, and then a log for each of their updates. A log has a row for each
    execution: when that was (from 1, or else 0), what it overwrote, and its indices.
    """

    def __init__(self, analysis: Analysis, plan: SavingPlan, shardings: Mapping[int, Any], **options: Any) -> None:
        super().__init__(analysis, **options)
        self._plan, self._postponed = plan, set(plan.postponed)
        self._block = plan.shard_map.bodies[0] if plan.shard_map else self.graph.main
        self._products = {ops[0] for ops in plan.rounds}
        self._waiting_for: list[Atom] = []
        self._in_rounds = {op for ops in plan.rounds for op in ops}
        self._logs = {op: self._empty_log(op) for saved in plan.inputs for op in saved.updates}
        self.registers[_UPDATES_MADE] = literal(0, np.int32)
        self.layout = _layout(plan, shardings, [self.registers[name] for log in self._logs.values() for name in log])

    def write(self) -> None:
        super().write()
        if not self._plan.shard_map:
            self._save(self.graph.main)

    def before(self, op: Op) -> None:
        super().before(op)
        if op is self._plan.shard_map:
            self.reduce_tests()

    def leave(self, op: Op, body: Block) -> None:
        if op is self._plan.shard_map:
            self.test_outputs(body)
            if self.spread.values:
                self._share(KNOWN_NANS, op)
                self.settle_doubts()
            if self.flag:
                self._share(FLAG, op)
            self._save(body)
        super().leave(op, body)

    def _share(self, register: str, mapped: Op) -> None:
        value, params = self.registers[register], {"axes": manual_axes(mapped), "axis_index_groups": None}
        [self.registers[register]] = self.builder.bind(lax.pmax_p, [value], [value.aval], **params)

    def leaf(self, op: Op) -> None:
        if op not in self._in_rounds:
            super().leaf(op)

    def test_outputs(self, block: Block) -> None:
        for product, *rest in self._plan.rounds if block is self._block else ():
            self.reduce_tests()
            self._waiting_for = [self.registers[FLAG], *[self.registers[DOUBTED]] * bool(self.spread.values)]
            for op in (product, *rest):
                super().leaf(op)
        super().test_outputs(block)

    def _held_back(self, op: Op) -> Op:
        """A product that starts a round, with factors that wait for the round before."""
        operands = [*op.inputs, *self._waiting_for]
        waited = self.builder.bind(lax.optimization_barrier_p, operands, [atom.aval for atom in operands])
        return dataclasses.replace(op, inputs=[*waited[: len(op.inputs)]])

    def test_result(self, var: Var, op: Op | None, *, is_written: bool = True) -> None:
        super().test_result(var, op, is_written=op not in self._postponed)

    def keep(self, op: Op) -> None:
        if op not in self._logs:
            super().keep(self._held_back(op) if op in self._products else op)
            return
        emit, registers, (operand, *rest) = self.builder.emit, self.registers, op.inputs
        position = 0 if op.name == "dynamic_update_slice" else 1
        update, indices = rest[position], rest[:position] + rest[position + 1 :]
        # The update has to wait for the read, or XLA would copy the buffer.
        old, rest[position] = emit(_after, emit(_overwritten, operand, update, *indices, window=_Window.of(op)), update)
        self.builder.add(op.eqn.replace([operand, *rest], op.outputs))
        registers[_UPDATES_MADE] = emit(lax.add, registers[_UPDATES_MADE], literal(1, np.int32))
        for name, value in zip(self._logs[op], [registers[_UPDATES_MADE], old, *indices]):
            registers[name] = emit(_with_row, registers[name], value, registers[op])
        registers[op] = emit(lax.add, registers[op], literal(1, np.int32))

    def _empty_log(self, op: Op) -> list[Any]:
        """The names of its registers."""
        indices = op.inputs[2:] if op.name == "dynamic_update_slice" else op.inputs[1:2]
        columns = [literal(0, np.int32), op.inputs[1 if op.name == "dynamic_update_slice" else 2], *indices]
        self.registers[op] = literal(0, np.int32)
        for number, column in enumerate(map(type_of, columns)):
            shape = (int(overwrites.executions(op)), *column.shape)
            self.registers[op, number] = self.builder.emit(jnp.zeros, shape=shape, dtype=column.dtype)
        return [(op, number) for number in range(len(columns))]

    def _save(self, block: Block) -> None:
        if self.flag is None:
            return
        arrays = [saved.value for saved in self._plan.inputs]
        arrays += [self.registers[name] for log in self._logs.values() for name in log]
        placed = None if self._plan.shard_map else self.layout.mesh and (self.layout.mesh, self.layout.specs)
        offloaded = tuple(map(operations.is_on_the_host, arrays))
        ticket = self.builder.emit(
            _save_if, self.flag, self.registers[TICKET], *arrays, placed=placed, offloaded=offloaded
        )

        # What was computed for the tests is computed again, from operands that wait for the ticket.
        made = {var for op in self._plan.postponed for var in op.outputs}
        operands = [*dict.fromkeys(v for op in self._plan.postponed for v in variables(op.inputs) if v not in made)]
        types = [ticket.aval, *(var.aval for var in operands)]
        ticket, *waited = self.builder.bind(lax.optimization_barrier_p, [ticket, *operands], types)
        self.registers[TICKET] = ticket
        again: dict[Var, Atom] = dict(zip(operands, waited))
        returned = set(variables(block.outputs))
        for ops in ([op for op in self._plan.postponed if op not in self._in_rounds], *self._plan.rounds):
            for op in filter(self._postponed.__contains__, ops):
                outputs = [Var(var.aval) for var in op.outputs]
                inputs = [atom if isinstance(atom, Literal) else again[atom] for atom in op.inputs]
                copy = dataclasses.replace(op, inputs=inputs, outputs=outputs)
                super().keep(self._held_back(copy) if op in self._products else copy)
                again.update(zip(op.outputs, outputs))
            self._waiting_for = [again[var] for op in ops for var in op.outputs if var in returned and var in again]
        self.replacements |= {var: again[var] for var in variables(block.outputs) if var in made}


@dataclasses.dataclass(frozen=True)
class _Window:
    """What a scatter writes. None stands for a `dynamic_update_slice`."""

    numbers: Any
    mode: Any
    dimensions: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, op: Op) -> "_Window | None":
        if op.name == "dynamic_update_slice":
            return None
        return cls(op.params["dimension_numbers"], op.params["mode"], tuple(hazards.scatter_windows(op).items()))


def _overwritten(buffer: Array, update: Array, *indices: Array, window: _Window | None) -> Array:
    if window is None:
        return lax.dynamic_slice(buffer, indices, update.shape, allow_negative_indices=False)
    numbers, sizes = window.numbers, {axis: update.shape[dimension] for axis, dimension in window.dimensions}
    reading = lax.GatherDimensionNumbers(
        numbers.update_window_dims,
        numbers.inserted_window_dims,
        numbers.scatter_dims_to_operand_dims,
        numbers.operand_batching_dims,
        numbers.scatter_indices_batching_dims,
    )
    return lax.gather(buffer, indices[0], reading, [sizes.get(axis, 1) for axis in range(buffer.ndim)], mode="clip")


@jax.jit(static_argnames="window", donate_argnums=0)
def _undo(buffer: Array, old: Array, *indices: Array, window: _Window | None) -> Array:
    if window is None:
        return lax.dynamic_update_slice(buffer, old, indices, allow_negative_indices=False)
    return lax.scatter(buffer, indices[0], old, window.numbers, mode=window.mode)


def _after(first: Array, second: Array) -> tuple[Array, Array]:
    return lax.optimization_barrier((first, second))


def _with_row(log: Array, row: Array, number: Array) -> Array:
    return lax.dynamic_update_index_in_dim(log, row, number, 0, allow_negative_indices=False)


def _save_if(
    flag: Array,
    ticket: Array,
    *arrays: Array,
    placed: tuple[AbstractMesh, tuple[Any, ...]] | None,
    offloaded: tuple[bool, ...],
) -> Array:
    def save(ticket: Array, *arrays: Array) -> Array:
        # A callback takes its operands from the device.
        fetched = [
            jax.device_put(x, jax.memory.Space.Device) if is_away else x for x, is_away in zip(arrays, offloaded)
        ]
        return host_copies.copy_to_host(ticket, [*map(jnp.uint32, KEY)], [*map(portable.encode, fetched)])

    if placed:  # Each device saves its own part; XLA would otherwise gather the whole on every one.
        mesh, specs = placed
        whole = PartitionSpec()
        save = jax.shard_map(save, mesh=mesh, in_specs=(whole, *specs), out_specs=whole, check_vma=False)
    return lax.cond(flag != 0, save, lambda ticket, *_: ticket, ticket, *arrays)


@dataclasses.dataclass(frozen=True)
class Layout:
    """How to put a call's inputs together again from what its devices saved."""

    plan: SavingPlan
    mesh: AbstractMesh | None
    specs: tuple[PartitionSpec, ...]  # Of all that is saved.
    types: tuple[Any, ...]

    def restore(self, parts: Mapping[Any, Sequence[np.ndarray]], devices: Sequence[Any]) -> dict[int, Any]:
        """The inputs by position, from the `parts` of this process's devices among all of the program's `devices`."""
        if self.mesh is None:
            return self._undone([_local(*pair, None) for pair in zip(next(iter(parts.values())), self.types)])
        mesh = Mesh(np.reshape(devices, self.mesh.axis_sizes), self.mesh.axis_names, self.mesh.axis_types)
        shardings = [NamedSharding(mesh, spec) for spec in self.specs]
        mapped = self.plan.shard_map
        shapes = [t.shape if mapped else sharding.shard_shape(t.shape) for t, sharding in zip(self.types, shardings)]
        types = [jax.ShapeDtypeStruct(shape, t.dtype) for shape, t in zip(shapes, self.types)]
        local = [[_local(*pair, device) for pair in zip(copies, types)] for device, copies in parts.items()]
        if not mapped:
            return self._undone([*map(_assembled, self.types, shardings, zip(*local))])
        undone = [self._undone(arrays) for arrays in local]
        return {
            saved.position: _assembled(
                mapped.operands[saved.slot or 0].aval, sharding, [u[saved.position] for u in undone]
            )
            for saved, sharding in zip(self.plan.inputs, shardings)
        }

    def _undone(self, arrays: Sequence[Any]) -> dict[int, Any]:
        logs, inputs = iter(arrays[len(self.plan.inputs) :]), {}
        for saved, array in zip(self.plan.inputs, arrays):
            rows = []
            for op in saved.updates:
                columns = 3 if op.name != "dynamic_update_slice" else len(op.inputs)
                times, *log = (jax_internals.local_value(next(logs)) for _ in range(columns))
                rows += [(time, _Window.of(op), row) for time, *row in zip(times, *log) if time]
            for _, window, row in sorted(rows, key=lambda entry: -entry[0]):
                array = _undo(array, *row, window=window)
            inputs[saved.position] = array
        return inputs


def _layout(plan: SavingPlan, shardings: Mapping[int, Any], logs: Sequence[Atom]) -> Layout:
    if plan.shard_map:
        mesh = plan.shard_map.params["mesh"]
        specs = [plan.shard_map.params["in_specs"][saved.slot] for saved in plan.inputs]
    else:
        named = {i: s for i, s in shardings.items() if isinstance(s, NamedSharding) and s.num_devices > 1}
        mesh = next((named[saved.position].mesh for saved in plan.inputs if saved.position in named), None)
        mesh = mesh or next((sharding.mesh for sharding in named.values()), None)
        own = (named.get(saved.position) for saved in plan.inputs)
        specs = [sharding.spec if sharding and sharding.mesh == mesh else PartitionSpec() for sharding in own]
    specs = [PartitionSpec(*spec.partitions) for spec in specs] + [PartitionSpec()] * len(logs)
    types = tuple(type_of(atom) for atom in (*(saved.value for saved in plan.inputs), *logs))
    return Layout(plan, mesh and automatic(mesh), tuple(specs), types)


def automatic(mesh: Any) -> AbstractMesh:
    return AbstractMesh(mesh.axis_sizes, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))


def _local(data: np.ndarray, aval: Any, device: Any) -> Array:
    encoded = portable.view(data, portable.encoded_type(aval.shape, aval.dtype))
    return portable.decode(jax.device_put(encoded, device), aval.dtype)


def _assembled(aval: Any, sharding: NamedSharding, parts: Sequence[Array]) -> Array:
    return jax.make_array_from_single_device_arrays(aval.shape, sharding, list(parts))
