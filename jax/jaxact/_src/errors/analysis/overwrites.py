"""Plans how a call that overwrites its inputs can still save them, once it knows that its flag is set.

XLA would keep each input intact by building its successor elsewhere, which is what donation is meant to avoid. Two
things spare that. The last, elementwise steps are computed once for the tests, and for real only after the saving.
And a buffer that is updated in parts is saved as it ends up, with what each update overwrote.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Collection, Sequence

from jax.extend.core import Var

from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.in_place import history_of
from jaxact._src.rewrite.builder import Atom, type_of, variables
from jaxact._src.rewrite.rebuild import manual_axes
from jaxact._src.rewrite.walk import Block, Graph, Op

# XLA folds a transpose into the product before it, if nothing comes between them.
_LIGHT = operations.ELEMENTWISE | operations.REARRANGEMENTS - {"transpose"} | operations.IDENTITIES | operations.UPDATES
_WORTH_SPARING = 1 << 12  # Bytes; XLA copies a smaller input faster than a test could be computed twice.
_TINY_STATE, _MODEST_STATE, _MODEST_ARRAY = 1 << 16, 1 << 25, 1 << 18  # Bytes.
_WORTH_A_PRODUCT = 1 << 24  # Bytes of overwritten inputs.


@dataclasses.dataclass(frozen=True)
class SavedInput:
    position: int  # Among the program's inputs.
    value: Atom  # What is saved: the input itself, or what `updates` have made of it.
    updates: tuple[Op, ...] = ()
    slot: int | None = None  # Among the operands of the plan's `shard_map`.


@dataclasses.dataclass(frozen=True)
class SavingPlan:
    """The inputs are saved at the end of the program, or of the `shard_map` that is all of it."""

    shard_map: Op | None
    inputs: tuple[SavedInput, ...]
    postponed: tuple[Op, ...]
    # Each starts with a postponed product, and goes on with what can then be done. XLA has to be told to take them
    # one by one, or it would have all the products in memory at once.
    rounds: tuple[tuple[Op, ...], ...]


def is_cheaper_to_return(graph: Graph, donated: Sequence[int]) -> bool:
    """Whether a program had better return its donated inputs untouched, and build its outputs elsewhere.

    That holds for a tiny state, and for a modest one with so many arrays that saving would slow the compiling.
    """
    inputs, outputs = [graph.main.inputs[i] for i in donated], graph.main.outputs
    wanted, offered = (
        collections.Counter((type_of(x).shape, type_of(x).dtype) for x in atoms if operations.is_array(x))
        for atoms in (inputs, outputs)
    )
    if not wanted <= offered:  # JAX has to see for itself that a donation is of no use, to warn of it.
        return False
    size = sum(map(operations.bytes_of, inputs))
    if size <= _TINY_STATE:
        return True
    kept = set(variables(history_of(graph, atom).start for atom in outputs))
    rewritten = sum(operations.bytes_of(var) for var in inputs if var not in kept)
    return size - rewritten <= _TINY_STATE and size <= min(_MODEST_STATE, _MODEST_ARRAY * len(inputs))


def plan_saving(graph: Graph, overwritten: Collection[int], others: Collection[int]) -> SavingPlan | None:
    """`others` are inputs to save that this program leaves alone."""
    main, returned = graph.main, set(variables(graph.main.outputs))
    used = [i for i in sorted({*overwritten, *others}) if main.inputs[i] in graph.users or main.inputs[i] in returned]
    positions = [i for i in used if operations.size_of(main.inputs[i])]
    if not positions:
        return None
    mapped = _only_shard_map(graph, [main.inputs[i] for i in positions])
    block = mapped.bodies[0] if mapped else main
    slots = {i: _slot(mapped, main.inputs[i]) if mapped else None for i in positions}
    starts = {i: block.inputs[i if slot is None else slot] for i, slot in slots.items()}
    large = {starts[i] for i in positions if i in overwritten and operations.bytes_of(starts[i]) > _WORTH_SPARING}

    ends = {}
    last = last_steps(graph, block, lambda op: op.name in _LIGHT)
    for end in variables(block.outputs):
        history = history_of(graph, end)
        is_early = not last.issuperset(history.updates)
        if history.start in large and is_early and not history.sliced and _can_undo(history.updates, end, mapped):
            ends[history.start] = end, history.updates
    inputs = tuple(SavedInput(i, *ends.get(start, (start, ())), slots[i]) for i, start in starts.items())
    undone = {op for saved in inputs for op in (*saved.updates, graph.producer(saved.value)) if op}
    postponed = _postponed(graph, block, large - ends.keys(), undone)
    return SavingPlan(mapped, inputs, postponed, _rounds(graph, block, postponed))


def last_steps(graph: Graph, block: Block, is_step: Callable[[Op], bool], *, reductions: bool = True) -> set[Op]:
    """The steps whose results go, through others like them, only to the block's outputs and to any `reductions`."""
    last: set[Op] = set()
    ends = operations.REDUCTIONS if reductions else ()
    for op in filter(is_step, reversed(block.ops)):
        users = (user for var in op.outputs for user in graph.users.get(var, ()))
        last.update([op] * all(user in last or user.name in ends for user in users))
    return last


def executions(op: Op) -> float:
    """How often a call runs an operation, at most."""
    return math.prod(parent.params.get("length", math.inf) for parent in op.parents() if parent.is_loop)


def _only_shard_map(graph: Graph, inputs: Sequence[Var]) -> Op | None:
    """The `shard_map` over a whole mesh, if any, that alone uses these inputs, and after which nothing is computed."""
    busy = [op for op in graph.main.ops if op.name not in operations.IDENTITIES | operations.REARRANGEMENTS]
    if not busy or (op := busy[-1]).name != "shard_map" or manual_axes(op) != op.params["mesh"].axis_names:
        return None
    return op if all(graph.users.get(var) == [op] for var in inputs) else None


def _slot(op: Op, var: Var) -> int:
    return next(i for i, atom in enumerate(op.operands) if atom is var)


def _can_undo(updates: Sequence[Op], buffer: Var, mapped: Op | None) -> bool:
    if any(parent.name == "shard_map" and parent is not mapped for op in updates for parent in op.parents()):
        return False
    written = sum(executions(op) * max(operations.size_of(operations.update_of(op)), 1) for op in updates)
    return 2 * written <= operations.size_of(buffer)


def _thin_products(graph: Graph, block: Block) -> set[Op]:
    """The products among the last steps, such as a small batch's gradients, that are far larger than their factors."""

    def is_thin(op: Op) -> bool:
        factors = sum(map(operations.bytes_of, op.inputs))
        return op.name == "dot_general" and 4 * factors <= operations.bytes_of(op.outputs[0])

    last = last_steps(
        graph, block, lambda op: op.name in _LIGHT or op.name == "transpose" or is_thin(op), reductions=False
    )
    products = set(filter(is_thin, last))
    return products | {op for op in last if op.name == "transpose" and graph.producer(op.inputs[0]) in products}


def _rounds(graph: Graph, block: Block, postponed: Sequence[Op]) -> tuple[tuple[Op, ...], ...]:
    products = [op for op in postponed if op.name == "dot_general"]
    turns = {op: turn for turn, op in enumerate(products)}
    rounds: list[list[Op]] = [[] for _ in products]
    for op in block.ops if products else ():
        earlier = (turns[source] for source in (op, *map(graph.producer, op.inputs)) if source in turns)
        if (turn := max(earlier, default=None)) is not None:
            turns[op] = turn
            rounds[turn].append(op)
    return tuple(map(tuple, rounds))


def _postponed(graph: Graph, block: Block, inputs: Collection[Var], excluded: set[Op]) -> tuple[Op, ...]:
    """The last steps towards the outputs that can take the place of these inputs."""
    sizes = {operations.size_of(var) for var in inputs}
    products = _thin_products(graph, block) if sum(map(operations.bytes_of, inputs)) > _WORTH_A_PRODUCT else set()

    def is_step(op: Op) -> bool:
        return op in products or (op.name in _LIGHT and op not in excluded)

    # What is postponed keeps its operands in memory, so a step that merges other large arrays is not.
    last, sources = last_steps(graph, block, is_step), dict[Var, frozenset[Var]]()
    for op in (op for op in block.ops if op in last and op not in products):
        large = [var for var in variables(op.inputs) if operations.bytes_of(var) > _WORTH_SPARING]
        behind = frozenset().union(*(sources.get(var, {var}) for var in large))
        is_large = any(operations.bytes_of(var) > _WORTH_SPARING for var in op.outputs)
        if not is_large or (len(behind) > 1 and behind.isdisjoint(inputs)):
            excluded.add(op)
        else:
            sources.update(dict.fromkeys(op.outputs, behind))
    last = last_steps(graph, block, is_step)

    wanted = {var for var in variables(block.outputs) if operations.size_of(var) in sizes}
    chosen: set[Op] = set()
    for op in reversed(block.ops):
        follows = any(user in chosen for var in op.outputs for user in graph.users.get(var, ()))
        if op in last and (follows or not wanted.isdisjoint(op.outputs)):
            chosen.add(op)
    return tuple(op for op in block.ops if op in chosen)
