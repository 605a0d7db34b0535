"""Writes a graph back as a jaxpr, with whatever a subclass adds to each operation."""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, Var, subjaxprs
from jax.sharding import PartitionSpec

from jaxact._src.compat import jaxpr_internals
from jaxact._src.rewrite.builder import Atom, Builder, bare_var, literal, type_of
from jaxact._src.rewrite.walk import MODELLED, Block, Graph, Op

type Axes = frozenset[int] | None  # Those that a shadow spans; None where there is no shadow.

_COUNTERS = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")


@dataclasses.dataclass
class _Body:
    builder: Builder
    block: Block
    register_inputs: dict[Hashable, Var]
    registers: dict[Hashable, Atom]
    shadow_inputs: list[Var | None]
    shadow_outputs: list[Atom | None]


class Rewriter:
    """Rebuilds a graph. By itself it changes nothing; subclasses override `leaf`, and may keep two kinds of state.

    A register is a value that every operation may read and replace, such as "the first fault so far". A shadow is
    an array beside one of the program's values, with the same shape except for a 1 on the axes along which it is
    constant; a missing one stands for zeros. Both are led through loops, branches and calls here. A loop's body is
    written again until the shadows that it carries keep their shapes.
    """

    shadow_dtype: Any = None
    # Registers in which each device has a value of its own, although XLA is told that they are replicated.
    per_device: Collection[Hashable] = ()

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.builder = Builder()
        self.registers: dict[Hashable, Atom] = {}
        self.replacements: dict[Var, Atom] = {}  # Of the outputs of blocks.
        self._carried_axes: dict[Op, list[Axes]] = {}

    def leaf(self, op: Op) -> None:
        """Adds an operation that has no bodies."""
        self.keep(op)

    def before(self, op: Op) -> None:
        """Called ahead of an operation that has bodies."""

    def after(self, op: Op) -> None:
        """Called after an operation that has bodies."""

    def enter(self, op: Op, body: Block) -> None:
        """Called at the start of each body."""

    def leave(self, op: Op, body: Block) -> None:
        """Called at the end of each body."""

    def shadow(self, atom: Atom) -> Atom | None:
        """The shadow that goes with a value into or out of a body."""
        return None

    def set_shadow(self, var: Var, shadow: Atom) -> None:
        raise NotImplementedError

    def merge_devices(self, op: Op, stacked: dict[Hashable, Atom]) -> dict[Hashable, Atom]:
        """One value for each register, from those of a `shard_map`'s devices."""
        return {name: self.builder.emit(_largest, values) for name, values in stacked.items()}

    def forget(self, values: Iterable[Var]) -> None:
        """Drops the shadows of a body's values, before it is written again."""

    def keep(self, op: Op) -> None:
        if op.eqn.primitive is MODELLED:
            self.builder.add(op.params["real"].replace(invars=op.inputs[: -len(op.outputs)], outvars=op.outputs))
        else:
            self.builder.add(op.eqn.replace(invars=op.inputs, outvars=op.outputs))

    def run(self, block: Block) -> None:
        for op in block.ops:
            if op.bodies:
                self.before(op)
                self._nested(op)
                self.after(op)
            else:
                self.leaf(op)

    def outputs_of(self, block: Block) -> list[Atom]:
        return [self.replacements.get(atom, atom) if isinstance(atom, Var) else atom for atom in block.outputs]

    def finish(self, outputs: Sequence[Atom], more_inputs: Sequence[Var] = ()) -> Jaxpr:
        main = self.graph.main
        debug_info = self.graph.debug_info.with_unknown_names()
        return self.builder.jaxpr([*main.inputs, *more_inputs], outputs, main.constants, debug_info)

    def _bodies(self, op: Op, shadows: Sequence[Atom | None]) -> tuple[list[_Body], list[Axes], list[Axes]]:
        """The new bodies, and the axes of the shadows of the operation's operands and outputs."""
        operands = [_spanning_cuts(op, position, axes_of(shadow)) for position, shadow in enumerate(shadows)]
        carried = slice(op.fixed, op.fixed + op.carried)
        # An inner loop starts from what it carried the last time, which keeps the work linear in depth.
        settled = self._carried_axes.setdefault(op, operands[carried])
        while True:
            operands[carried] = settled[:] = [*map(_union, operands[carried], settled)]
            inner = [_without_first(axes) if i >= carried.stop else axes for i, axes in enumerate(operands)]
            bodies = [self._body(op, block, inner) for block in op.bodies]
            outputs = [_union(*map(axes_of, found)) for found in zip(*(body.shadow_outputs for body in bodies))]
            settled[:] = outputs[: op.carried] = [*map(_union, settled, outputs)]
            if settled == operands[carried]:
                specs = op.params["out_specs"] if op.name == "shard_map" else [()] * len(outputs)
                return bodies, operands, [*map(_spanning_spec, outputs, specs)]

    def _nested(self, op: Op) -> None:
        given = [self.shadow(atom) for atom in op.operands]
        bodies, operand_axes, output_axes = self._bodies(op, given)
        shadows = [*map(self._widened, given, op.operands, operand_axes)]
        written = [
            name for name in self.registers if any(b.registers[name] is not b.register_inputs[name] for b in bodies)
        ]
        used = {id(atom) for body in bodies for eqn in body.builder.equations for atom in eqn.invars}
        read = [name for name in self.registers if any(id(body.register_inputs[name]) in used for body in bodies)]
        read = [name for name in read if name not in written]
        stacked = [name for name in written if op.name == "shard_map" and name not in self.per_device]

        def lay_out_inputs(values: Sequence[Any], shadows: Sequence[Any], registers: Any) -> list[list[Any]]:
            """The fixed, the carried and the sliced inputs."""
            cuts = [slice(op.fixed), slice(op.fixed, op.fixed + op.carried), slice(op.fixed + op.carried, None)]
            groups = [[*values[cut], *(shadow for shadow in shadows[cut] if shadow is not None)] for cut in cuts]
            groups[0] += [registers[name] for name in read]
            groups[op.is_loop] += [registers[name] for name in written]
            return groups

        def lay_out_outputs(values: Sequence[Any], shadows: Sequence[Any], registers: Any) -> list[list[Any]]:
            """The carried outputs, and the rest."""
            cuts = [slice(op.carried), slice(op.carried, None)]
            groups = [[*values[cut], *(shadow for shadow in shadows[cut] if shadow is not None)] for cut in cuts]
            groups[not op.is_loop] += [registers[name] for name in written]
            return groups

        outer, jaxprs = self.builder, []
        for body in bodies:
            self.builder = body.builder
            output_shadows = [*map(self._widened, body.shadow_outputs, body.block.outputs, output_axes)]
            body.registers |= {name: self.builder.emit(_stackable, body.registers[name]) for name in stacked}
            inputs = _joined(lay_out_inputs(body.block.inputs, body.shadow_inputs, body.register_inputs))
            outputs = _joined(lay_out_outputs(self.outputs_of(body.block), output_shadows, body.registers))
            jaxprs.append(body.builder.jaxpr(inputs, outputs, body.block.constants, jaxpr_internals.unnamed(op.name)))
        self.builder = outer

        new_registers = {}
        for name in written:
            aval, lead = type_of(self.registers[name]), (_device_count(op),) if name in stacked else ()
            new_registers[name] = bare_var((*lead, *aval.shape), aval.dtype)
        if op.name == "scan":
            output_axes[op.carried :] = map(_with_first, output_axes[op.carried :])
        new_shadows = [*map(self._shadow_var, op.outputs, output_axes)]
        operands = lay_out_inputs(op.operands, shadows, self.registers)
        results = lay_out_outputs(op.outputs, new_shadows, new_registers)
        if op.name == "shard_map":
            specs = _shard_map_specs(op, shadows, new_shadows, len(read), [name in stacked for name in written])
            params = {"jaxpr": jaxprs[0], **specs}
        else:
            params = _PARAMS[op.name](op, jaxprs, operands, results)
        leading = params["cond_nconsts"] if op.name == "while" else len(op.inputs) - len(op.operands)
        invars = op.inputs[:leading] + _joined(operands)
        effects = op.eqn.effects & frozenset().union(*(jaxpr.effects for jaxpr in jaxprs))
        outer.add(op.eqn.replace(invars, _joined(results), params=op.params | params, effects=effects))

        for var, shadow in zip(op.outputs, new_shadows):
            if shadow is not None:
                self.set_shadow(var, shadow)
        self.registers |= new_registers
        if stacked:
            self.registers |= self.merge_devices(op, {name: new_registers[name] for name in stacked})

    def _body(self, op: Op, block: Block, axes: Sequence[Axes]) -> _Body:
        outer = self.builder, self.registers
        register_inputs = {name: bare_var(type_of(a).shape, type_of(a).dtype) for name, a in self.registers.items()}
        shadow_inputs = [*map(self._shadow_var, block.inputs, axes)]
        self.builder, self.registers = Builder(), dict(register_inputs)
        self.forget([*block.inputs, *block.constants, *(var for inner in block.ops for var in inner.outputs)])
        for var, shadow in zip(block.inputs, shadow_inputs):
            if shadow is not None:
                self.set_shadow(var, shadow)
        self.enter(op, block)
        self.run(block)
        self.leave(op, block)
        shadow_outputs = [self.shadow(atom) for atom in block.outputs]
        body = _Body(self.builder, block, register_inputs, self.registers, shadow_inputs, shadow_outputs)
        self.builder, self.registers = outer
        return body

    def _shadow_var(self, value: Atom, axes: Axes) -> Var | None:
        return None if axes is None else bare_var(shape_spanning(value, axes), self.shadow_dtype)

    def _widened(self, shadow: Atom | None, value: Atom, axes: Axes) -> Atom | None:
        return None if axes is None else widened(self.builder, shadow or literal(0, self.shadow_dtype), value, axes)


def axes_of(shadow: Atom | None) -> Axes:
    return None if shadow is None else frozenset(axis for axis, size in enumerate(type_of(shadow).shape) if size != 1)


def shape_spanning(value: Atom, axes: Collection[int]) -> tuple[Any, ...]:
    return tuple(size if axis in axes else 1 for axis, size in enumerate(type_of(value).shape))


def widened(builder: Builder, shadow: Atom, value: Atom, axes: Collection[int] | None = None) -> Atom:
    """A shadow, or a scalar, broadcast to span just these axes of its value; by default all."""
    shape = type_of(value).shape if axes is None else shape_spanning(value, axes)
    aval = type_of(shadow)
    if aval.shape == shape:
        return shadow
    params = {"shape": shape, "broadcast_dimensions": tuple(range(aval.ndim)), "sharding": None}
    return builder.bind(lax.broadcast_in_dim_p, [shadow], [bare_var(shape, aval.dtype).aval], **params)[0]


def _union(*each: Axes) -> Axes:
    present = [axes for axes in each if axes is not None]
    return frozenset().union(*present) if present else None


def _with_first(axes: Axes) -> Axes:
    return None if axes is None else frozenset([0, *(axis + 1 for axis in axes)])


def _without_first(axes: Axes) -> Axes:
    return None if axes is None else frozenset(axis - 1 for axis in axes if axis)


def _spanning_cuts(op: Op, position: int, axes: Axes) -> Axes:
    """With the axes along which the operation cuts an operand up."""
    if op.name == "shard_map":
        return _spanning_spec(axes, op.params["in_specs"][position])
    return axes | {0} if axes is not None and position >= op.fixed + op.carried else axes


def _spanning_spec(axes: Axes, spec: Any) -> Axes:
    return (
        None if axes is None else axes | {axis for axis, names in enumerate(getattr(spec, "partitions", ())) if names}
    )


def manual_axes(op: Op) -> tuple[str, ...]:
    """The mesh axes of a `shard_map`, in the order that its devices' registers are stacked."""
    return tuple(axis for axis in op.params["mesh"].axis_names if axis in op.params["newly_manual_axes"])


def _device_count(op: Op) -> int:
    return int(np.prod([op.params["mesh"].shape[axis] for axis in manual_axes(op)]))


def _joined(groups: Sequence[Sequence[Any]]) -> list[Any]:
    return [item for group in groups for item in group]


def _largest(values: jax.Array) -> jax.Array:
    return values.max(0)


def _stackable(value: jax.Array) -> jax.Array:
    return value[None]


def _any_lane(predicate: jax.Array) -> jax.Array:
    return jnp.any(predicate)


def _shard_map_specs(
    op: Op, input_shadows: Sequence[Any], output_shadows: Sequence[Any], read: int, stacked: Sequence[bool]
) -> dict[str, Any]:
    def with_shadows(specs: Sequence[PartitionSpec], shadows: Sequence[Any]) -> tuple[PartitionSpec, ...]:
        return (*specs, *(PartitionSpec(*spec.partitions) for spec, s in zip(specs, shadows) if s is not None))

    registers = tuple(PartitionSpec(manual_axes(op)) if flag else PartitionSpec() for flag in stacked)
    return {
        "in_specs": with_shadows(op.params["in_specs"], input_shadows) + (PartitionSpec(),) * (read + len(stacked)),
        "out_specs": with_shadows(op.params["out_specs"], output_shadows) + registers,
    }


type _Groups = Sequence[Sequence[Atom]]


def _scan(op: Op, jaxprs: Sequence[Jaxpr], operands: _Groups, results: _Groups) -> dict[str, Any]:
    fixed, carried, sliced = map(len, operands)
    return {"jaxpr": jaxprs[0], **jaxpr_internals.scan_params(fixed, carried, sliced, len(results[1]))}


def _while(op: Op, jaxprs: Sequence[Jaxpr], operands: _Groups, results: _Groups) -> dict[str, Any]:
    test, carry, own = Builder(), [Var(atom.aval) for atom in results[0]], op.params["cond_jaxpr"]
    constants = []
    if _only_counts(own):  # XLA can then work out the number of iterations, and a GPU need not wait for each test.
        constants = [Var(var.aval) for var in own.invars[: op.params["cond_nconsts"]]]
        [running] = test.splice(own, [*constants, *carry[1 : op.carried]])
    else:
        running = test.emit(_any_lane, carry[0]) if type_of(carry[0]).shape else carry[0]
    cond_jaxpr = test.jaxpr([*constants, *carry], [running], {}, jaxpr_internals.unnamed("test"))
    counts = {"cond_nconsts": len(constants), "body_nconsts": len(operands[0])}
    return {"cond_jaxpr": cond_jaxpr, "body_jaxpr": jaxprs[0], **counts}


def _only_counts(test: Jaxpr) -> bool:
    """Whether a loop's test is plain arithmetic on a few integers, which costs nothing to do twice."""
    avals: list[Any] = [atom.aval for eqn in test.eqns for atom in (*eqn.invars, *eqn.outvars)]
    is_plain = not (test.consts or test.effects or any(subjaxprs(test))) and not type_of(test.outvars[0]).shape
    return is_plain and all(getattr(aval, "shape", None) == () and aval.dtype in _COUNTERS for aval in avals)


def _padded(
    params: dict[str, Any], jaxpr: Jaxpr, per_input: dict[str, Any], per_output: dict[str, Any]
) -> dict[str, Any]:
    """A call's parameters for a new body, with those that have an entry for each input or output filled up."""
    padded = params | {"jaxpr": jaxpr}
    for fillers, count in ((per_input, len(jaxpr.invars)), (per_output, len(jaxpr.outvars))):
        for name, filler in fillers.items():
            if isinstance(entries := params[name], tuple):
                padded[name] = entries + (filler,) * (count - len(entries))
    return padded


def padded_jit_params(params: dict[str, Any], jaxpr: Jaxpr) -> dict[str, Any]:
    free = jaxpr_internals.UNSPECIFIED
    per_input = {"in_shardings": free, "in_layouts": None, "donated_invars": False}
    return _padded(params, jaxpr, per_input, {"out_shardings": free, "out_layouts": None})


_PARAMS: dict[str, Callable[[Op, Sequence[Jaxpr], _Groups, _Groups], dict[str, Any]]] = {
    "compute_on": lambda op, jaxprs, *_: _padded(
        op.params, jaxprs[0], {}, {"out_memory_spaces": jax.memory.Space.Device}
    ),
    "cond": lambda op, jaxprs, *_: {"branches": tuple(jaxprs)},
    jaxpr_internals.call_p.name: lambda op, jaxprs, *_: {"call_jaxpr": jaxprs[0]},
    "jit": lambda op, jaxprs, *_: padded_jit_params(op.params, jaxprs[0]),
    "remat2": lambda op, jaxprs, *_: _padded(op.params, jaxprs[0], {"prevent_cse": False}, {}),
    "scan": _scan,
    "while": _while,
    "xla_metadata_call": lambda op, jaxprs, *_: {"jaxpr": jaxprs[0]},
}
