"""Plans how a call that overwrites its inputs can still save them, once it knows that its flag is set.

XLA would keep each input intact by building its successor elsewhere, which is what donation is meant to avoid. Two
things spare that. The last, elementwise steps are computed once for the tests, and for real only after the saving.
And a buffer that is updated in parts is saved as it ends up, with what each update overwrote.
"""

import dataclasses
import math
from collections.abc import Collection, Sequence

from jax.extend.core import Var

from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.in_place import history_of
from jaxact._src.rewrite.builder import Atom, variables
from jaxact._src.rewrite.rebuild import manual_axes
from jaxact._src.rewrite.walk import Block, Graph, Op

_LIGHT = operations.ELEMENTWISE | operations.REARRANGEMENTS | operations.IDENTITIES | operations.UPDATES
_WORTH_SPARING = 1 << 12  # Bytes; XLA copies a smaller input faster than a test could be computed twice.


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
    last = last_steps(graph, block, _LIGHT)
    for end in variables(block.outputs):
        history = history_of(graph, end)
        is_early = not last.issuperset(history.updates)
        if history.start in large and is_early and not history.sliced and _can_undo(history.updates, end, mapped):
            ends[history.start] = end, history.updates
    inputs = tuple(SavedInput(i, *ends.get(start, (start, ())), slots[i]) for i, start in starts.items())
    undone = {op for saved in inputs for op in (*saved.updates, graph.producer(saved.value)) if op}
    return SavingPlan(mapped, inputs, _postponed(graph, block, large - ends.keys(), undone))


def last_steps(graph: Graph, block: Block, names: Collection[str], excluded: Collection[Op] = ()) -> set[Op]:
    """The operations with these names whose results go, through others like them, only to outputs and reductions."""
    last: set[Op] = set()
    for op in reversed(block.ops):
        if op.name in names and op not in excluded:
            users = (user for var in op.outputs for user in graph.users.get(var, ()))
            last.update([op] * all(user in last or user.name in operations.REDUCTIONS for user in users))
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


def _postponed(graph: Graph, block: Block, inputs: Collection[Var], excluded: set[Op]) -> tuple[Op, ...]:
    """The last steps towards the outputs that can take the place of these inputs."""
    sizes = {operations.size_of(var) for var in inputs}
    last = last_steps(graph, block, _LIGHT, excluded)
    # What is postponed keeps its operands in memory, so a step that merges other large arrays is not.
    sources: dict[Var, frozenset[Var]] = {}
    for op in (op for op in block.ops if op in last):
        large = [var for var in variables(op.inputs) if operations.bytes_of(var) > _WORTH_SPARING]
        behind = frozenset().union(*(sources.get(var, {var}) for var in large))
        sources.update(dict.fromkeys(op.outputs, behind))
        is_large = any(operations.bytes_of(var) > _WORTH_SPARING for var in op.outputs)
        if not is_large or (len(behind) > 1 and behind.isdisjoint(inputs)):
            excluded.add(op)
    last = last_steps(graph, block, _LIGHT, excluded)

    wanted = {var for var in variables(block.outputs) if operations.size_of(var) in sizes}
    chosen: set[Op] = set()
    for op in reversed(block.ops):
        follows = any(user in chosen for var in op.outputs for user in graph.users.get(var, ()))
        if op in last and (follows or not wanted.isdisjoint(op.outputs)):
            chosen.add(op)
    return tuple(op for op in block.ops if op in chosen)
