"""Reads a jaxpr into a graph in which every operation stands once.

Plain calls are inlined, since JAX shares one inner jaxpr between call sites. What stays nested (loops, branches,
`shard_map`, and calls that tell the compiler something) is brought to one layout, which `Op` describes.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive, Var, subjaxprs

from jaxact._src.compat import jaxpr_internals
from jaxact._src.rewrite.builder import Atom, Builder, substitute, type_of

# Calls that mean nothing but their body once differentiation and batching are done, and the parameter that holds it.
_PLAIN_CALLS = {
    "call": "call_jaxpr",
    "closed_call": "call_jaxpr",
    "composite": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
    "eval_jaxpr": "call_jaxpr",
    "jit": "jaxpr",
    "linear_call": "callee",
    "program_order": "call_jaxpr",
    "remat_opt": "fwd_jaxpr",
}
_NESTED_CALLS = {"compute_on", "jit", "remat2", "shard_map", "xla_metadata_call"}
# Every operation that the walk enters.
CALLS = frozenset([*_PLAIN_CALLS, *_NESTED_CALLS, "cond", "custom_linear_solve", "scan", "while"])

# Stands for the equation in its parameter `real`, and takes that one's operands and then the results of its model.
MODELLED = Primitive("jaxact_modelled")


@dataclasses.dataclass(frozen=True)
class Expansion:
    """What an equation computes, in other operations.

    A model is read ahead of the equation, which still gives the results. So only as much of a model is run as the
    code that a pass adds has a use for.
    """

    jaxpr: Jaxpr
    is_model: bool


type Expander = Callable[[JaxprEqn, Sequence[JaxprEqn]], Expansion | None]  # Also given the enclosing equations.


@dataclasses.dataclass(eq=False, slots=True)
class Op:
    """One equation at one place in the program.

    Where there are bodies, `operands` and each body's inputs are `fixed` values, then `carried` ones, then the
    slices that a scan takes. The outputs of both are the carried values, then the rest. A `while` has one body,
    and carries its predicate first.
    """

    eqn: JaxprEqn
    inputs: list[Atom]
    outputs: list[Var]
    enclosing: tuple[JaxprEqn, ...]  # The calls and control flow around it, outermost first.
    parent: "Op | None" = None
    index: int = 0
    bodies: tuple["Block", ...] = ()
    fixed: int = 0
    carried: int = 0

    @property
    def name(self) -> str:
        return self.eqn.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        return self.eqn.params

    @property
    def operands(self) -> list[Atom]:
        """The inputs that the bodies take: all but the index of a `cond`."""
        return self.inputs[1:] if self.name == "cond" else self.inputs

    @property
    def is_loop(self) -> bool:
        return self.name in ("scan", "while")

    def parents(self) -> list["Op"]:
        """The operations in whose bodies this one stands, outermost first."""
        return [*self.parent.parents(), self.parent] if self.parent else []


@dataclasses.dataclass(eq=False, slots=True)
class Block:
    inputs: list[Var]
    constants: dict[Var, Any] = dataclasses.field(default_factory=dict)
    ops: list[Op] = dataclasses.field(default_factory=list)
    outputs: list[Atom] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False)
class Graph:
    main: Block
    debug_info: Any
    ops: list[Op] = dataclasses.field(default_factory=list)  # Nested ones too, in the order that they run.
    producers: dict[Var, Op] = dataclasses.field(default_factory=dict)
    # By the id of a literal: the equation that was written with it, and the debug information of that jaxpr.
    literal_owners: dict[int, tuple[JaxprEqn, Any]] = dataclasses.field(default_factory=dict)

    def producer(self, atom: Atom) -> Op | None:
        return None if isinstance(atom, Literal) else self.producers.get(atom)

    @functools.cached_property
    def users(self) -> dict[Var, list[Op]]:
        found: dict[Var, list[Op]] = {}
        for op in self.ops:
            for atom in op.inputs:
                if isinstance(atom, Var):
                    found.setdefault(atom, []).append(op)
        return found

    def blocks(self) -> Iterator[Block]:
        yield self.main
        for op in self.ops:
            yield from op.bodies


def flatten(
    jaxpr: Jaxpr, *, keep_whole: Callable[[JaxprEqn], bool] = lambda _: False, expand: Expander = lambda *_: None
) -> Graph:
    """The graph of a jaxpr that uses no Refs. It does not look inside the equations that `keep_whole` picks."""
    graph = Graph(Block([]), jaxpr.debug_info)
    graph.main = _Reader(graph, keep_whole, expand).block(jaxpr, (), None)
    return graph


def contains(jaxpr: Jaxpr, is_wanted: Callable[[JaxprEqn], bool]) -> bool:
    """Whether an equation at any depth is wanted. The answer for each jaxpr is remembered."""
    known = _answers.setdefault(jaxpr, {})
    if is_wanted not in known:
        known[is_wanted] = any(map(is_wanted, jaxpr.eqns)) or any(contains(j, is_wanted) for j in subjaxprs(jaxpr))
    return known[is_wanted]


_answers: weakref.WeakKeyDictionary[Jaxpr, dict[Any, bool]] = weakref.WeakKeyDictionary()


@dataclasses.dataclass
class _Reader:
    graph: Graph
    keep_whole: Callable[[JaxprEqn], bool]
    expand: Expander

    def block(self, jaxpr: Jaxpr, enclosing: tuple[JaxprEqn, ...], parent: Op | None) -> Block:
        block = Block([Var(var.aval) for var in jaxpr.invars])
        block.outputs = self.inline(block, jaxpr, block.inputs, enclosing, parent)
        return block

    def inline(
        self, block: Block, jaxpr: Jaxpr, args: Sequence[Atom], enclosing: tuple[JaxprEqn, ...], parent: Op | None
    ) -> list[Atom]:
        atoms: dict[Var, Atom] = dict(zip(jaxpr.invars, args, strict=True))
        for var, value in zip(jaxpr.constvars, jaxpr.consts, strict=True):
            atoms[var] = constant = Var(var.aval)
            block.constants[constant] = value
        for eqn in jaxpr.eqns:
            for atom in eqn.invars:
                if isinstance(atom, Literal):
                    self.graph.literal_owners[id(atom)] = eqn, jaxpr.debug_info
            atoms.update(zip(eqn.outvars, self.equation(block, eqn, substitute(eqn.invars, atoms), enclosing, parent)))
        return substitute(jaxpr.outvars, atoms)

    def equation(
        self, block: Block, eqn: JaxprEqn, args: list[Atom], enclosing: tuple[JaxprEqn, ...], parent: Op | None
    ) -> Sequence[Atom]:
        name, params, inside = eqn.primitive.name, eqn.params, (*enclosing, eqn)
        if self.keep_whole(eqn):
            return self.append(block, eqn, args, enclosing, parent).outputs
        if name == "while":
            return self.while_loop(block, eqn, args, enclosing, parent)
        if expansion := self.expand(eqn, enclosing):
            results = self.call(block, eqn, jaxpr_internals.simplified(expansion.jaxpr), args, enclosing, parent)
            return self.modelled(block, eqn, args, results, enclosing, parent) if expansion.is_model else results
        # What a sparse core is left to compute can have no more results, so it is modelled where it is awaited.
        if name == "compute_on_done" and (start := self.graph.producer(args[0])) and start.parent is parent:
            results = self.call(block, start.eqn, start.params["jaxpr"], start.inputs, enclosing, parent)
            return self.modelled(block, eqn, args, results, enclosing, parent)
        if call := _plain_call(eqn, args):
            return self.call(block, eqn, *call, enclosing, parent)
        if name == "cond":
            bodies = params["branches"]
        else:
            is_entered = name == "scan" or (name in _NESTED_CALLS and not params.get("is_async"))
            bodies = [params["jaxpr"]] if is_entered else []
        op = self.append(block, eqn, args, enclosing, parent)
        op.fixed, op.carried = jaxpr_internals.scan_layout(params) if name == "scan" else (len(op.operands), 0)
        op.bodies = tuple(self.block(body, inside, op) for body in bodies)
        return op.outputs

    def modelled(
        self,
        block: Block,
        eqn: JaxprEqn,
        args: list[Atom],
        results: Sequence[Atom],
        enclosing: tuple[JaxprEqn, ...],
        parent: Op | None,
    ) -> Sequence[Atom]:
        modelled = eqn.replace(primitive=MODELLED, params={"real": eqn})
        return self.append(block, modelled, [*args, *results], enclosing, parent).outputs

    def call(
        self,
        block: Block,
        eqn: JaxprEqn,
        callee: Jaxpr,
        args: list[Atom],
        enclosing: tuple[JaxprEqn, ...],
        parent: Op | None,
    ) -> Sequence[Atom]:
        callee, inside = jaxpr_internals.simplified(callee) if callee.is_high else callee, (*enclosing, eqn)
        # `shard_map` and `remat` cannot hold constants, so a call that has some keeps them, unless it is outermost.
        if not callee.consts or parent is None:
            return self.inline(block, callee, args, inside, parent)
        eqn = eqn.replace(primitive=jaxpr_internals.call_p, params={"call_jaxpr": callee})
        op = self.append(block, eqn, args, enclosing, parent)
        op.fixed, op.bodies = len(args), (self.block(callee, inside, op),)
        return op.outputs

    def append(
        self, block: Block, eqn: JaxprEqn, args: list[Atom], enclosing: tuple[JaxprEqn, ...], parent: Op | None
    ) -> Op:
        op = Op(eqn, args, [Var(var.aval) for var in eqn.outvars], enclosing, parent, len(self.graph.ops))
        block.ops.append(op)
        self.graph.ops.append(op)
        self.graph.producers.update(dict.fromkeys(op.outputs, op))
        return op

    def while_loop(
        self, block: Block, eqn: JaxprEqn, args: list[Atom], enclosing: tuple[JaxprEqn, ...], parent: Op | None
    ) -> Sequence[Atom]:
        """Moves the test to before the loop and to the end of its body, where it can have more results than one."""
        test, step, inside = eqn.params["cond_jaxpr"], eqn.params["body_jaxpr"], (*enclosing, eqn)
        for_test = eqn.params["cond_nconsts"]
        fixed = for_test + eqn.params["body_nconsts"]
        [predicate] = self.test(block, test, args[:for_test] + args[fixed:], inside, parent)
        loop = eqn.replace(outvars=[Var(test.outvars[0].aval), *eqn.outvars])
        op = self.append(block, loop, [*args[:fixed], predicate, *args[fixed:]], enclosing, parent)
        op.fixed, op.carried = fixed, len(op.outputs)

        body = Block([Var(atom.aval) for atom in (*args[:fixed], *op.outputs)])
        running, old = body.inputs[fixed], body.inputs[fixed + 1 :]
        new = self.inline(body, step, body.inputs[for_test:fixed] + old, inside, op)
        if type_of(running).shape:  # Under vmap, a lane that has finished keeps its values.
            new = [self.advance_lanes(body, running, *pair, inside, op) for pair in zip(old, new)]
        body.outputs = self.test(body, test, [*body.inputs[:for_test], *new], inside, op) + new
        op.bodies = (body,)
        return op.outputs[1:]

    def test(
        self, block: Block, test: Jaxpr, args: list[Atom], enclosing: tuple[JaxprEqn, ...], parent: Op | None
    ) -> list[Atom]:
        """Barriers stand where the loop's edge did, so that XLA fuses and rounds as it would have."""
        used = {atom for eqn in test.eqns for atom in eqn.invars if isinstance(atom, Var)}
        for position, (var, arg) in enumerate(zip(test.invars, args)):
            if var in used and jnp.issubdtype(type_of(var).dtype, jnp.inexact):
                barrier = enclosing[-1].replace([arg], [var], lax.optimization_barrier_p, {}, frozenset())
                [args[position]] = self.append(block, barrier, [arg], enclosing[:-1], parent).outputs
        return self.inline(block, test, args, enclosing, parent)

    def advance_lanes(
        self, body: Block, running: Var, old: Var, new: Atom, enclosing: tuple[JaxprEqn, ...], parent: Op
    ) -> Atom:
        if new is old:
            return old
        builder = Builder()
        builder.emit(_select_lanes, running, old, new)
        [call] = builder.equations
        result = self.inline(body, call.params["jaxpr"], call.invars, enclosing, parent)[0]
        result.aval = old.aval
        return result


def _select_lanes(running: jax.Array, old: jax.Array, new: jax.Array) -> jax.Array:
    return lax.select(lax.broadcast_in_dim(running, old.shape, range(running.ndim)), new, old)


def _plain_call(eqn: JaxprEqn, args: list[Atom]) -> tuple[Jaxpr, list[Atom]] | None:
    name, params = eqn.primitive.name, eqn.params
    if name == "custom_linear_solve":
        lengths = params["const_lengths"]
        start = lengths.matvec + lengths.vecmat
        return params["jaxprs"].solve, args[start : start + lengths.solve] + args[sum(lengths) :]
    if name not in _PLAIN_CALLS or (name == "jit" and _instructs_xla(params)):
        return None
    return body_of(eqn), args


def body_of(call: JaxprEqn) -> Jaxpr:
    """Of a plain call. Older versions of JAX have more of them under the name `jaxpr`."""
    key = _PLAIN_CALLS[call.primitive.name]
    return call.params[key if key in call.params else "jaxpr"]


def _instructs_xla(params: dict[str, Any]) -> bool:
    shardings = (*params["in_shardings"], *params["out_shardings"])
    layouts = (*params["in_layouts"], *params["out_layouts"])
    specified = any(not isinstance(sharding, jaxpr_internals.UnspecifiedValue) for sharding in shardings)
    is_inlined_by_xla = params["inline"] in (jax.Inline.XLA_EARLY, jax.Inline.XLA_LATE)
    return specified or is_inlined_by_xla or any(layout is not None for layout in layouts)
