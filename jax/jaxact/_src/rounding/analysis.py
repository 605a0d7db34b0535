"""The compiled runs of one program, and the report that they lead to."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxact._src.compat import jaxpr_internals
from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.arrays import to_host
from jaxact._src.errors.runtime.state import unchecked
from jaxact._src.rewrite.builder import type_of
from jaxact._src.rounding import comparison
from jaxact._src.rounding.callbacks import Callbacks
from jaxact._src.rounding.lines import Attribution
from jaxact._src.rounding.lockstep import OVERFLOWED, Lockstep, Value
from jaxact._src.rounding.precisions import widened
from jaxact._src.rounding.program import Program, is_float
from jaxact._src.rounding.report import RoundingReport, place
from jaxact._src.rounding.residuals import Part
from jaxact._src.rounding.sweep import BINS, BY_ITERATION, Sweep

_LINEAR = 0.25  # How far from 1 the shares may sum.


class Analysis:
    """Of a jaxpr with no Refs, whose first outputs have these `names`."""

    def __init__(self, jaxpr: Jaxpr, names: Sequence[str], reference: Any) -> None:
        self.program, self._names = Program(jaxpr, reference), names
        self._outputs = self.program.graph.main.outputs[: len(names)]
        self._attribution = Attribution(self.program)
        self._recorded: dict[tuple[int, ...], Sequence[np.ndarray]] = {}
        self._jitted = functools.cache(self._jit)
        self._keys: dict[Any, list[Hashable]] = {}
        self.lock = threading.Lock()  # For the results of callbacks.

    def run_and_record(self, args: Sequence[Any]) -> list[Any]:
        """All the outputs of the program's own run, with its side effects, for a program that has `callbacks`."""
        self._recorded.clear()
        outputs = self._run(self._recording, args)
        jax.effects_barrier()
        return outputs

    def report(
        self, args: Sequence[Any], outputs: Sequence[Any] | None = None, only: int | None = None
    ) -> RoundingReport:
        """`outputs` are those of the program's own run. With `only`, the lines are those of one output's error."""
        weights = np.array([only in (None, i) for i in range(len(self._outputs))], np.float32)
        own, reference, sums = self._read(self._weighing, args, weights)
        divergences = self._attribution.divergences(sums)
        whole = float(sums["whole"])
        if any(found.kind in ("branch", "iteration count") for found in divergences):
            free = self._run(self._free_reference, args)
            whole += comparison.along(own, reference, free, weights.tolist()) / float(sums["scale"])
            reference = free
        own = own if outputs is None else outputs
        compared = comparison.compare(self._names, self._outputs, own, reference)
        notes = [*compared.notes, *self._notes(args, compared)]
        total = sum(value for key, value in sums.items() if isinstance(key, tuple) and key[1] is Part.TOTAL)
        if whole and total and abs(total / whole - 1) > _LINEAR and not divergences:
            notes.append(f"the error is far from linear: the shares summed to {total / whole:.0%}, and were rescaled")
            whole = total
        has_lines = bool(whole) and math.isfinite(whole) and compared.relative_error != 0
        return RoundingReport(
            compared.relative_error,
            compared.outputs,
            self._attribution.lines(sums, whole) if has_lines else (),
            divergences,
            tuple(notes),
            self.program.reference.name,
            self._attribution.by_layer(sums, whole) if has_lines else (),
            self._by_iteration(sums, whole) if has_lines else (),
        )

    def _notes(self, args: Sequence[Any], compared: comparison.Comparison) -> Iterator[str]:
        program, locate = self.program, self._attribution.location
        if compared.is_lost:
            *_, counts = self._read(self._watching_overflow, args)
            if op := next((op for op in program.graph.ops if counts.get((op, OVERFLOWED))), None):
                dtype, where = type_of(op.outputs[0]).dtype, locate(op)
                source = f": {where.source}" if where else ""
                yield f"{op.name} in {dtype} first gave a NaN or an infinity at {place(where)}{source}"
        if any(
            is_float(x) and jnp.finfo(type_of(x).dtype).bits >= 8 * program.reference.itemsize for x in self._outputs
        ):
            yield f"what is computed in {program.reference.name} already has no reference, and shows no error"
        opaque = (
            op
            for op in program.graph.ops
            if op.name in operations.KERNELS | {"call_exported"} or op in program.callbacks
        )
        for op in {locate(op): op for op in opaque if any(map(is_float, op.outputs))}.values():
            yield f"{op.name} at {place(locate(op))} cannot be widened: no error is followed into it or through it"

    def _by_iteration(self, sums: Any, whole: float) -> tuple[tuple[int, float], ...]:
        loops = [op for op in self.program.graph.main.ops if (op, BY_ITERATION) in sums]
        if (loop := max(loops, key=lambda op: abs(sums[op, BY_ITERATION].sum()), default=None)) is None:
            return ()
        count = int(sums[loop, "iterations"])
        shares = sums[loop, BY_ITERATION][: min(count, BINS)] / whole
        return tuple((i * max(count, BINS) // BINS, float(share)) for i, share in enumerate(shares))

    # Compiling and running

    def _read(self, function: Any, args: Sequence[Any], *more: Any) -> tuple[Any, Any, dict[Hashable, Any]]:
        own, reference, scalars, arrays = self._run(function, args, *more)
        return own, reference, dict(zip(self._keys[function], [*to_host(scalars).tolist(), *map(to_host, arrays)]))

    def _packed(self, function: Any, tallies: dict[Hashable, Any]) -> tuple[Any, list[Any]]:
        scalars = {key: value for key, value in tallies.items() if not np.ndim(value)}
        arrays = {key: value for key, value in tallies.items() if np.ndim(value)}
        self._keys[function] = [*scalars, *arrays]
        return jnp.array([*scalars.values()], self.program.reference), [*arrays.values()]

    def _run(self, function: Any, args: Sequence[Any], *more: Any) -> Any:
        mesh, inputs = self._mesh(args), self.program.graph.main.inputs
        args = [x if isinstance(x, jax.Array) else np.asarray(x).astype(type_of(v).dtype) for x, v in zip(args, inputs)]
        is_wide = self.program.reference == np.float64 or jax.config.jax_enable_x64
        with (
            unchecked(),
            jaxpr_internals.own_tracing(),
            jax.set_mesh(mesh),
            jax.enable_x64(is_wide),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.transfer_guard("allow"),
        ):
            placed = [jax.device_put(x, _automatic(x, mesh)) for x in args] if mesh else args
            return jax.block_until_ready(self._jitted(function, mesh)(placed, *more))

    def _jit(self, function: Callable[..., Any], mesh: Mesh | None) -> Any:
        forward = Lockstep(self.program, Callbacks(self._recorded), mesh)
        return jax.jit(lambda args, *more: function(forward, [*map(Value, args)], *more))

    def _mesh(self, args: Sequence[Any]) -> Mesh | None:
        """The call's own, with every axis left to XLA."""
        meshes = [arg.sharding.mesh for arg in args if isinstance(getattr(arg, "sharding", None), NamedSharding)]
        meshes += [
            jax.sharding.get_mesh(),
            *(op.params["mesh"] for op in self.program.graph.ops if op.name == "shard_map"),
        ]
        mesh = next((mesh for mesh in meshes if isinstance(mesh, Mesh) and not mesh.empty), None)
        return Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names)) if mesh else None

    # The runs

    def _recording(self, forward: Lockstep, args: Sequence[Value]) -> list[Any]:
        main = self.program.graph.main
        frame = dataclasses.replace(forward, has_reference=False, callbacks=Callbacks(self._recorded, True)).run(
            main, args
        )
        return [*map(frame.own, main.outputs)]

    def _free_reference(self, forward: Lockstep, args: Sequence[Value]) -> list[Any]:
        frame = dataclasses.replace(forward, reference_leads=True).run(self.program.graph.main, args)
        return [forward.reference(frame, atom) for atom in self._outputs]

    def _watching_overflow(self, forward: Lockstep, args: Sequence[Value]) -> Any:
        frame = dataclasses.replace(forward, watches_overflow=True).run(self.program.graph.main, args)
        return (), (), *self._packed(self._watching_overflow, frame.tallies)

    def _weighing(self, forward: Lockstep, args: Sequence[Value], weights: jax.Array) -> Any:
        main, sweep = self.program.graph.main, Sweep(dataclasses.replace(forward, has_reference=False))
        frame = forward.run(main, args)
        own, reference = [*map(frame.own, self._outputs)], [forward.reference(frame, atom) for atom in self._outputs]
        errors = {
            i: weights[i]
            * comparison.finite(widened(jax.lax.optimization_barrier(own[i]), self.program.reference) - reference[i])
            for i, atom in enumerate(self._outputs)
            if self.program.carries_error(atom) and operations.size_of(atom)
        }
        # The adjoints are in float32, whatever the size of the error.
        largest = jnp.max(jnp.array([0, *(abs(error).max() for error in errors.values())], self.program.reference))
        scale = jnp.where(largest > 0, largest, 1)
        whole = sum(jnp.sum(abs(error / scale) * abs(error)) for error in errors.values())
        adjoints = [
            sweep.as_adjoint(self._outputs[i], errors[i].conj() / scale) if i in errors else None
            for i in range(len(own))
        ]
        _, tallies = sweep.run(main, frame, adjoints)
        tallies |= {(op, "iterations"): count for op, count in frame.iterations.items()}
        return own, reference, *self._packed(self._weighing, tallies | frame.tallies | {"whole": whole, "scale": scale})


def _automatic(array: Any, mesh: Mesh) -> NamedSharding:
    sharding = getattr(array, "sharding", None)
    is_on_it = isinstance(sharding, NamedSharding) and sharding.mesh.shape == mesh.shape
    return NamedSharding(mesh, PartitionSpec(*sharding.spec.partitions) if sharding and is_on_it else PartitionSpec())
