"""Finds `shard_map` outputs that `out_specs` calls replicated, but which differ between devices.

Under `check_vma=False` JAX takes such an output from one device and says nothing. This follows, for every value of the
mapped function, the mesh axes along which it may differ.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jax.extend.core import Jaxpr, Literal
from jax.sharding import PartitionSpec

from jaxact._src.compat import jaxpr_internals
from jaxact._src.rewrite.walk import Block, Graph, Op, flatten
from jaxact._src.sharding.problems import Kind, Problem, Severity, listed
from jaxact._src.sharding.source import Source, source_of
from jaxact._src.sharding.split import named_axes


@dataclass(frozen=True)
class Unreplicated:
    """Output `index` of the `shard_map` at `source`, whose flat `out_specs` are `specs`."""

    problem: Problem
    source: Source | None
    specs: tuple[Any, ...]
    index: int


def not_replicated(axes: Sequence[Hashable], made_at: Source | None = None, certain: bool = True) -> Problem:
    output = f"This output, made at {made_at}," if made_at else "This output"
    if certain:
        message = f"{output} differs along {listed(axes)}, but its spec says that it is replicated."
    else:
        message = f"{output} is replicated along {listed(axes)} only if a hand-written exchange makes it so."
    over = axes[0] if len(axes) == 1 else tuple(axes)
    fix = f"Reduce it, as with jax.lax.psum(..., {over!r}) or pmean, or name {listed(axes)} in out_specs."
    return Problem(Kind.NOT_REPLICATED, message, fix, Severity.ERROR if certain else Severity.WARNING)


def unreplicated_outputs(jaxpr: Jaxpr) -> list[Unreplicated]:
    if jaxpr.is_high:
        jaxpr = jaxpr_internals.simplified(jaxpr)
    if jaxpr_internals.uses_refs(jaxpr):
        jaxpr, _ = jaxpr_internals.discharge_refs(jaxpr)
    graph = flatten(jaxpr)
    flow = _Flow()
    flow.through(graph.main, [])
    unchecked = [op for op in graph.ops if op.name == "shard_map" and not op.params["check_vma"]]
    return [output for op in unchecked for output in _broken_promises(graph, op, flow.read(op.bodies[0].outputs))]


@dataclass(frozen=True)
class _Variation:
    """How a value differs between devices."""

    axes: frozenset[Hashable] = frozenset()
    # The axes along which devices have exchanged it by hand, as a ring all-reduce does: it may be equal after all.
    exchanged: frozenset[Hashable] = frozenset()

    def __or__(self, other: "_Variation") -> "_Variation":
        return self if other is _NONE else _Variation(self.axes | other.axes, self.exchanged | other.exchanged)

    def equalized(self, axes: frozenset[Hashable]) -> "_Variation":
        return _Variation(self.axes - axes, self.exchanged - axes)

    def after_exchange(self, axes: frozenset[Hashable]) -> "_Variation":
        return _Variation(self.axes, self.exchanged | (self.axes & axes))


_NONE = _Variation()


def _joined(variations: Iterable[_Variation]) -> _Variation:
    return functools.reduce(operator.or_, variations, _NONE)


class _Flow:
    """The variation of each value. A loop's body is visited until nothing changes, and the last visit holds."""

    def __init__(self) -> None:
        self._known: dict[Any, _Variation] = {}

    def read(self, atoms: Sequence[Any]) -> list[_Variation]:
        return [_NONE if isinstance(atom, Literal) else self._known.get(atom, _NONE) for atom in atoms]

    def through(self, block: Block, inputs: Sequence[_Variation]) -> list[_Variation]:
        self._known.update(zip(block.inputs, inputs))
        for op in block.ops:
            self._known.update(zip(op.outputs, self._outputs(op, self.read(op.inputs))))
        return self.read(block.outputs)

    def _outputs(self, op: Op, inputs: list[_Variation]) -> list[_Variation]:
        if op.is_loop:
            return self._loop(op, inputs)
        if op.name == "cond":
            branches = [self.through(body, inputs[1:]) for body in op.bodies]
            return [inputs[0] | _joined(alternatives) for alternatives in zip(*branches)]
        if op.name == "shard_map":
            shards = [value | _Variation(_free_axes(spec)) for value, spec in zip(inputs, op.params["in_specs"])]
            return [output.equalized(op.params["newly_manual_axes"]) for output in self.through(op.bodies[0], shards)]
        if op.bodies:
            return self.through(op.bodies[0], inputs)
        if op.name in ("optimization_barrier", "device_put"):
            return inputs
        value = _joined(inputs)
        return [_RULES[op.name](op, value) if op.name in _RULES else value] * len(op.outputs)

    def _loop(self, op: Op, inputs: list[_Variation]) -> list[_Variation]:
        carry = slice(op.fixed, op.fixed + op.carried)
        while True:
            outputs = self.through(op.bodies[0], inputs)
            carried = list(map(operator.or_, inputs[carry], outputs))
            if carried == inputs[carry]:
                # A while loop may not run at all, and runs for as long as each device's own predicate says.
                return [value | carried[0] for value in carried] if op.name == "while" else outputs
            inputs[carry] = carried


type _Rule = Callable[[Op, _Variation], _Variation]
_RULES: dict[str, _Rule] = {}


def _rule(*primitives: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def _collective_axes(op: Op) -> frozenset[Hashable]:
    axes = op.params.get("axes", op.params.get("axis_name"))
    return frozenset(axes if isinstance(axes, tuple) else (axes,))


@_rule("psum", "pmax", "pmin", "pxor", "psum_invariant", "unreduced_psum", "unreduced_pmax", "unreduced_pmin")
@_rule("all_gather", "all_gather_invariant", "all_gather_reduced", "pbroadcast", "pbroadcast_dynamic")
@_rule("all_gather_start", "all_gather_reduced_start", "psum_invariant_start")
def _equalizing(op: Op, value: _Variation) -> _Variation:
    in_groups = len(op.params.get("axis_index_groups") or ()) > 1
    return value.after_exchange(_collective_axes(op)) if in_groups else value.equalized(_collective_axes(op))


@_rule("axis_index", "all_to_all", "ragged_all_to_all", "all_to_all_start")
@_rule("reduce_scatter", "unreduced_reduce_scatter", "pmax_scatter", "pmin_scatter", "reduce_scatter_start")
def _scattering(op: Op, value: _Variation) -> _Variation:
    return value | _Variation(_collective_axes(op))


@_rule("ppermute", "ppermute_start", "precv")
def _permuting(op: Op, value: _Variation) -> _Variation:
    axes = _collective_axes(op)
    sizes: dict[Hashable, int] = next(
        (outer.params["mesh"].shape for outer in op.parents() if outer.name == "shard_map"), {}
    )
    # A device that is sent nothing gets zeros.
    if len(op.params["perm"]) < math.prod(sizes.get(axis, 1) for axis in axes):
        value |= _Variation(axes)
    return value.after_exchange(axes)


@_rule("pallas_call")
def _kernel(op: Op, value: _Variation) -> _Variation:
    return value.after_exchange(value.axes)


def _free_axes(spec: Any) -> frozenset[Hashable]:
    return named_axes(spec) if isinstance(spec, PartitionSpec) else frozenset()


def _broken_promises(graph: Graph, op: Op, outputs: Sequence[_Variation]) -> Iterator[Unreplicated]:
    specs, manual = tuple(op.params["out_specs"]), op.params["newly_manual_axes"]
    mapped = [axis for axis, size in op.params["mesh"].shape.items() if size > 1 and axis in manual]
    for index, (atom, output, spec) in enumerate(zip(op.bodies[0].outputs, outputs, specs)):
        if axes := [axis for axis in mapped if axis in output.axes - _free_axes(spec)]:
            problem = not_replicated(axes, _line_of(graph.producer(atom)), not output.exchanged.issuperset(axes))
            yield Unreplicated(problem, source_of(op.eqn.source_info), specs, index)


def _line_of(op: Op | None) -> Source | None:
    """The user's line for an operation, which is that of the call around it if it stands in a library function."""
    equations = () if op is None else (op.eqn, *reversed(op.enclosing))
    inside = itertools.takewhile(lambda equation: equation.primitive.name != "shard_map", equations)
    return next(filter(None, (source_of(equation.source_info) for equation in inside)), None)
