"""Cuts a long program into groups of operations, so that a replay can look closely at a few of them."""

import itertools

from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.overwrites import last_steps
from jaxact._src.rewrite.walk import Graph, Op

GROUP_SIZE = 64  # Operations.


def groups_of(graph: Graph) -> list[tuple[Op, ...]]:
    """Each operation without bodies is in one group, with its neighbours in the same block.

    An optimizer takes each step for all parameters before the next. Its operations are grouped by the output that
    they lead to, so that few values pass between groups.
    """
    last = last_steps(graph, graph.main, lambda op: op.name in operations.ELEMENTWISE)
    by_output: dict[Op, None] = {}
    waiting = [*map(graph.producer, reversed(graph.main.outputs))]
    while waiting:
        if (op := waiting.pop()) and op in last and op not in by_output:
            by_output[op] = None
            waiting += map(graph.producer, op.inputs)

    runs = []
    for block in graph.blocks():
        early = (op for op in block.ops if op not in by_output)
        runs += [list(run) for nested, run in itertools.groupby(early, lambda op: bool(op.bodies)) if not nested]
    return [group for run in (*runs, by_output) for group in itertools.batched(run, GROUP_SIZE)]
