"""Finds out all that can be known of one fault, by asking replays of its call."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from jaxact._src.compat import jax_internals, jax_names
from jaxact._src.errors.analysis import hazards, nan_flow, operations
from jaxact._src.errors.analysis.arrays import to_host
from jaxact._src.errors.analysis.hazards import Index
from jaxact._src.errors.diagnose import describe, magnitudes, replays, search
from jaxact._src.errors.diagnose.findings import Finding
from jaxact._src.errors.diagnose.questions import Questions
from jaxact._src.errors.diagnose.values import IndexedAxis, Loop, ValueReader
from jaxact._src.errors.passes import code_ops, codes, infinity
from jaxact._src.errors.passes.capture import Captured
from jaxact._src.errors.passes.codes import EventKind
from jaxact._src.errors.report.causes import cause_of
from jaxact._src.errors.report.origin import Magnitude, Origin, Source
from jaxact._src.rewrite.builder import type_of
from jaxact._src.rewrite.rebuild import manual_axes
from jaxact._src.rewrite.walk import Op
from jaxact._src.source import provenance


def explain(finding: Finding) -> Origin:
    """If a replay runs out of memory, the origin has what was known without it."""
    suspect = finding.suspect
    if suspect.certainty == "exact" and suspect.replay.record.can_replay:
        try:
            questions = Questions(finding)
            return _Inquiry(finding, questions.code(), questions).origin()
        except (MemoryError, jax.errors.JaxRuntimeError) as error:
            if not replays.is_out_of_memory(error):
                raise
    certainty = "unreplayed" if suspect.certainty == "exact" else suspect.certainty
    return dataclasses.replace(_Inquiry(finding, suspect.code, None).origin(), certainty=certainty)


def reader_for(finding: Finding, code: int) -> ValueReader:
    return _Inquiry(finding, code, None).reader()


class _Inquiry:
    def __init__(self, finding: Finding, code: int, questions: Questions | None) -> None:
        self.finding, self.code, self.questions = finding, code, questions
        self.replay = finding.suspect.replay
        self.record, self.function = self.replay.record, self.replay.record.function
        self.analysis, self.graph = self.function.analysis, self.function.analysis.graph
        self.event = self.record.event(code)
        self.op = self.graph.ops[self.event.op_index]
        self.hazard = self.analysis.hazards.get(self.op) if self.event.kind is EventKind.HAZARD else None

    def origin(self) -> Origin:
        suspect, effect, ended_as_nan = self.finding.suspect, self.finding.effect, self.finding.ended_as_nan
        origin = describe.origin_of(self.analysis, self.event, self.record.stack)
        facts: dict[str, Any] = {"backward": origin.backward or "transpose" in self.record.transformations}
        facts["differentiated"] = origin.differentiated or "jvp" in self.record.transformations
        facts["scope"] = self.record.scope + origin.scope
        if not self.function.is_operation:
            facts |= {"function": self.function.name, "call": self.record.number}
            facts["recent"] = magnitudes.histories(self.record)
            if self.questions and self._arguments:
                facts["largest_argument"] = max(self._arguments, key=lambda argument: argument.largest)
        if jax.process_count() > 1:
            facts["process"] = jax.process_index()
        swallowed_by = suspect.swallowed_by
        if self.questions and self._every_nan_mattered():
            facts |= self._values(None)
        elif self.questions:
            answer, own = self.questions.ask(code_ops.question(self.code))
            facts |= self._values(codes.FOCUS_TOP - answer if answer >= codes.FOCUS else None)
            if own.swallower is not None and own.swallower != self.op.index:
                swallowed_by = self._source(self.graph.ops[own.swallower])
        if effect:
            effect = dataclasses.replace(
                effect,
                swallowed_by=None if ended_as_nan else swallowed_by,
                inputs_finite=bool(self.questions) and not self.function.is_operation and self._inputs_finite(),
                backward_only=effect.backward_only or suspect.went_backward,
            )
            facts["under_where"] = describe.has_where(self.analysis)
            facts["masked_by"] = describe.masking_reduction(self.analysis)
        origin = dataclasses.replace(origin, effect=effect, **facts)
        if imported := self.op.params.get("imported"):
            return imported.origin(origin)
        return _at_the_pole(self._with_kind(origin, ended_as_nan))

    def _every_nan_mattered(self) -> bool:
        """If so, the first NaN in the operation's result is the element to name, and no replay need be asked."""
        analysis, outputs = self.analysis, self.op.outputs
        if not (
            analysis.final and self.finding.ended_as_nan and self.event.kind is EventKind.NAN and len(outputs) == 1
        ):
            return False
        sources = nan_flow.literal_nans(analysis), nan_flow.excused_nans(analysis), nan_flow.nan_constants(analysis)
        is_alone = self.replay.extent.nan_inputs == () and not any(any(found) for found in sources)
        return is_alone and outputs[0] in nan_flow.sure_to_surface(analysis, self.graph.main.outputs)

    def _with_kind(self, origin: Origin, ended_as_nan: bool) -> Origin:
        """A zero divisor counts as a NaN if that is what it made, or what it made of a gradient."""
        if origin.kind != "divide" or not self.analysis.settings(self.op).nan:
            return origin
        zero_over_zero = origin.operands[:1] == (0,) and origin.operation == "div"
        at_once = operations.can_be_nan(self.op.outputs[0]) and (zero_over_zero or origin.operation == "rem")
        in_gradient = origin.backward or (origin.effect is not None and origin.effect.backward_only)
        return dataclasses.replace(origin, kind="nan") if at_once or (ended_as_nan and in_gradient) else origin

    def _values(self, flat_element: int | None) -> dict[str, Any]:
        on_device = replays.capture(self.replay, self.event)
        seen: Captured[np.ndarray] = on_device.like([to_host(array) for array in on_device.flat()])
        if not seen.found:
            return {}
        reader = self.reader()
        element = reader.element(seen, flat_element)
        facts = reader.facts(seen, element) | self._device(on_device, seen, element)
        facts.update(self._cause(bool(seen.infinite)))
        if reader.shows == "operands" and reader.power is None and all(map(np.isfinite, facts["operands"])):
            facts.pop("infinity_source", None)  # The infinity is in another element.
        return facts | {"operand_source": None if reader.shows == "predicate" else self._operand_source(element)}

    def reader(self) -> ValueReader:
        op, index = self.op, self.hazard
        loops = tuple(self._loop(parent) for parent in op.parents() if parent.is_loop)
        common = loops, magnitudes.types_of_operands(op)
        if isinstance(index, Index):
            axes = tuple(self._indexed_axis(index, which) for which in range(len(index.axes)))
            return ValueReader("index", *common, axes, index.axes[0] if op.name == "eq" else None)
        if op.name not in operations.ELEMENTWISE or op.name == "select_n":
            return ValueReader("predicate" if op.name == operations.REPORT else "nothing", *common)
        power = int(op.params["y"]) if op.name == "integer_pow" else None
        return ValueReader("operands", *common, has_zero_modulus=bool(self.hazard) and op.name == "rem", power=power)

    def _cause(self, has_infinite_operand: bool) -> dict[str, Source]:
        """The argument that held the NaN already, or the infinity that it was made from."""
        if self.event.kind is not EventKind.NAN or self.questions is None:
            return {}
        if self.questions.may_come_from_an_input():
            answer, _ = self.questions.ask(code_ops.question(self.code, about_cause=True))
            if answer >= codes.FOCUS:
                return {"nan_source": self._argument(answer - codes.FOCUS - codes.NAN_INPUT)}
        found = (replays.first_infinity(self.replay, self.event, window) for window in self._windows_before())
        code = next(code for code in found if code != infinity.BEFORE_THE_WINDOW) if has_infinite_operand else 0
        if code > codes.FAULT_TOP:
            position = codes.INHERITED_TOP - code
            return {"infinity_source": self.record.infinities.get(position) or self._argument(position)}
        return {"infinity_source": self._source(self.graph.ops[self.record.event(code).op_index])} if code else {}

    def _windows_before(self) -> Iterator[frozenset[Op]]:
        """More and more of the operations that lead up to the faulty one, and at last the whole program."""
        ops, end, size = self.graph.ops, self.op.index, search.SMALLEST_WINDOW
        while len(ops) > 2 * size:
            yield frozenset(ops[max(end - size, 0) : end])
            if size >= end:
                break
            size *= 6
        yield frozenset(ops)

    def _argument(self, position: int) -> Source:
        name = self.record.names.get(position)
        if name or not self.function.is_operation:
            return Source(argument=name or describe.argument_name(self.function.debug_info, position))
        return Source(argument="an operand")

    def _source(self, op: Op) -> Source:
        source = describe.source_of(self.analysis, op, self.record.stack)
        return dataclasses.replace(source, scope=self.record.scope + source.scope)

    def _operand_source(self, element: tuple[int, ...]) -> Source | None:
        """Where the operand at fault was computed, if not on the same line."""
        atom: Any
        if isinstance(self.hazard, Index):
            atom = self.hazard.parts[element[-1] * self.hazard.stacked]
        else:
            atom = (
                self.hazard.value
                if self.hazard
                else next((x for x in self.op.inputs if not isinstance(x, Literal)), None)
            )
        here = describe.location_of(self.op, self.record.stack)
        while atom is not None and (maker := self.graph.producer(atom)):
            if maker.bodies:
                return None
            if maker.name not in operations.IDENTITIES and (source := self._source(maker)).location != here:
                return source
            variables = [x for x in operations.moved_operands(maker) or () if not isinstance(x, Literal)]
            by_axis = isinstance(self.hazard, Index) and maker.name == "concatenate" and len(variables) > element[-1]
            atom = variables[element[-1] if by_axis else 0] if variables else None
        position = next((i for i, var in enumerate(self.graph.main.inputs) if var is atom), None)
        return None if position is None or self.function.is_operation else self._argument(position)

    def _indexed_axis(self, index: Index, which: int) -> IndexedAxis:
        numbers = index.axes[which] - self._mapped_axes(index), index.sizes[which], index.windows[which]
        axis, size, window = map(int, numbers)
        return IndexedAxis(axis, size, window, self._wraps_negatives(index.parts[which * index.stacked]))

    def _mapped_axes(self, index: Index) -> int:
        """How many axes `vmap` put before those of the array that the user indexed."""
        op, numbers = self.op, self.op.params.get("dimension_numbers")
        if numbers is None:
            return 0
        shape, paired = type_of(op.inputs[0]).shape, numbers.operand_batching_dims
        if op.name == "gather":
            taken = dict(enumerate(op.params["slice_sizes"]))
        else:
            taken = {axis: type_of(op.inputs[2]).shape[d] for axis, d in hazards.scatter_windows(op).items()}
        free = set(range(len(shape))) - set(index.axes)
        whole = {axis: axis in paired or taken.get(axis) == shape[axis] for axis in free}
        # Of the maps around the call, it is known only that there are some.
        outer = max(1, len(paired)) if "vmap" in self.record.transformations else 0
        return jax_names.mapped_axes(numbers, whole, provenance.vmap_depth(op) + outer)

    def _wraps_negatives(self, atom: Any) -> bool:
        """Whether JAX added the axis's size to a negative index. It does, unless the graph shows otherwise."""
        while maker := self.graph.producer(atom):
            moved = operations.moved_operands(maker) or (maker.inputs if maker.name == "convert_element_type" else ())
            if maker.name == "select_n" or maker.bodies or not moved:
                return maker.name in ("select_n", "max", "min", "clamp") or bool(maker.bodies)
            atom = moved[0]
        return self.function.is_operation or not any(atom is var for var in self.graph.main.inputs)

    def _loop(self, loop: Op) -> Loop:
        length = loop.params.get("length")
        written = provenance.jax_functions(provenance.stack_of(loop, self.record.stack))
        name = next((n for n in ("fori_loop", "map") if n in written), "scan" if loop.name == "scan" else "while_loop")
        return Loop(name, length and int(length), bool(loop.params.get("reverse")))

    def _device(self, arrays: Captured[Any], seen: Captured[np.ndarray], element: tuple[int, ...]) -> dict[str, Any]:
        sharding = arrays.subject.sharding
        if mapped := [op for op in self.op.parents() if op.name == "shard_map"]:
            mesh, axes = mapped[0].params["mesh"], manual_axes(mapped[0])
            place = dict(zip(axes, np.unravel_index(int(seen.shard), [mesh.shape[axis] for axis in axes])))
            flat = np.ravel_multi_index([place.get(axis, 0) for axis in mesh.axis_names], mesh.axis_sizes)
            device = jax_internals.devices_in_order(sharding)[int(flat)]
        elif sharding.is_fully_replicated:
            return {}
        else:
            holders = sharding.devices_indices_map(seen.subject.shape).items()
            extents = seen.subject.shape
            device = next(d for d, cut in holders if all(i in range(n)[s] for i, n, s in zip(element, extents, cut)))
        return {"device": str(device), "process": device.process_index if jax.process_count() > 1 else None}

    @functools.cached_property
    def _arguments(self) -> list[Magnitude]:
        """Those that are floating-point; none if any cannot be read."""
        inputs = enumerate(zip(self.record.args or (), self.graph.main.inputs))
        floats = [(position, arg, var) for position, (arg, var) in inputs if operations.can_be_nan(var)]
        found = [magnitudes.of_argument(arg, var, self._argument(position).argument) for position, arg, var in floats]
        return [*filter(None, found)] if all(found) else []

    def _inputs_finite(self) -> bool:
        return bool(self._arguments) and not any(found.has_infinity or found.has_nan for found in self._arguments)


def _at_the_pole(origin: Origin) -> Origin:
    """A gradient that is infinite becomes a NaN on whichever line next multiplies it by zero. The first is at fault."""
    source = origin.infinity_source
    if not (origin.backward and source and source.location) or source.location == origin.location:
        return origin
    if not (source.has_pole or ((cause := cause_of(origin)) and cause.owns_infinity)):
        return origin
    return dataclasses.replace(
        origin,
        location=source.location,
        scope=source.scope or origin.scope,
        library=None,
        callers=(),
        surfaced_at=origin.location,
    )
