"""The ways in which a program visibly deals with a spoilt value: it rejects a candidate, or tests for NaN."""

import functools
import operator
from collections.abc import Iterable

from jax.extend.core import Var

from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.analysis.hazards import Index
from jaxact._src.rewrite.builder import Atom, type_of, variables
from jaxact._src.rewrite.flow import Flow
from jaxact._src.rewrite.walk import Block, Op
from jaxact._src.source import provenance
from jaxact._src.source.frames import Frame

_LOGIC = {"and", "not", "or", *operations.COPIES_OF_A_SCALAR, *operations.IDENTITIES}
_NAN_TESTS = (None, "isnan", "isfinite")


class Handling:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._graph = analysis, analysis.graph
        self._previous: dict[int, int | None] = {}  # By the id of a predicate.

    def is_variable(self, atom: Atom) -> bool:
        """A constant is no previous value: `where(h > 0, h, 0)` rejects nothing."""
        return isinstance(atom, Var) and atom in self._variables

    def previous_case(self, select: Op) -> int | None:
        """Which of two cases is the previous state, in this choice or in another by the same predicate."""
        predicate = self._predicate(select)
        if id(predicate) not in self._previous:
            found = (self._own_previous_case(op) for op in self._choices.get(id(predicate), ()))
            self._previous[id(predicate)] = next((case for case in found if case is not None), None)
        return self._previous[id(predicate)]

    def skipping_branches(self, cond: Op) -> tuple[int, ...]:
        """Those that return a variable as they got it, where another branch returns something else."""

        def slots(body: Block) -> list[int | None]:
            given = {id(var): slot for slot, var in enumerate(body.inputs) if self.is_variable(var)}
            return [given.get(id(self._source(atom))) for atom in body.outputs]

        by_branch = [*map(slots, cond.bodies)]
        differs = [len(set(column)) > 1 for column in zip(*by_branch)]
        kept = ([slot is not None for slot in row] for row in by_branch)
        return tuple(i for i, row in enumerate(kept) if any(map(operator.and_, row, differs)))

    def validates(self, comparison: Op) -> bool:
        """Whether a comparison has a say in a choice between its own operand and a variable fallback."""
        if comparison.name not in operations.ORDERINGS:
            return False
        candidates = [self._source(atom) for atom in variables(comparison.inputs)]
        waiting, seen = [*comparison.outputs], set[Op]()
        while waiting:
            for user in (op for op in self._graph.users.get(waiting.pop(), ()) if op not in seen):
                seen.add(user)
                if user.name == "select_n" and len(user.inputs) == 3:
                    cases = [self._source(atom) for atom in user.inputs[1:]]
                    pairs = (cases, cases[::-1])
                    if any(any(x is own for x in candidates) and self.is_variable(other) for own, other in pairs):
                        return True
                elif user.name in _LOGIC:
                    waiting += user.outputs
        return False

    def reads_behind(self, atom: Atom) -> list[Op]:
        """The operations whose bad index could spoil a value."""
        reads = [op for op in self._analysis.hazards if isinstance(self._analysis.hazard(op), Index)]
        behind = self._flow.upstream([atom]) if reads else ()
        return [op for op in reads if op.outputs[0] in behind]

    @functools.cached_property
    def nan_tests(self) -> list[Op]:
        """Those that the program's author wrote, not those inside JAX's functions, and whose answer is used."""
        tests = filter(self._analysis.handles_nan, self._graph.ops)
        own = [op for op in tests if _asks_outright(op) and is_own_test(provenance.stack_of(op))]
        used = self._flow.upstream(self._graph.main.outputs) if own else ()
        return [op for op in own if op.outputs[0] in used]

    @functools.cached_property
    def outputs_after_a_test(self) -> list[int]:
        after = self._flow.downstream(var for op in self.nan_tests for var in op.outputs) if self.nan_tests else ()
        return [i for i, atom in enumerate(self._graph.main.outputs) if isinstance(atom, Var) and atom in after]

    @functools.cached_property
    def _flow(self) -> Flow:
        return Flow(self._graph)

    @functools.cached_property
    def _variables(self) -> set[Var]:
        # A Python number that eager code passes to an operation is a literal.
        given = (v for v in self._graph.main.inputs if self._analysis.final or type_of(v).shape or not v.aval.weak_type)  # type: ignore[attr-defined]
        carried = (var for op in self._graph.ops for body in op.bodies for var in body.inputs[op.fixed :])
        return self._flow.downstream([*given, *carried])

    @functools.cached_property
    def _choices(self) -> dict[int, list[Op]]:
        found: dict[int, list[Op]] = {}
        for op in self._graph.ops:
            if op.name == "select_n" and len(op.inputs) == 3:
                found.setdefault(id(self._predicate(op)), []).append(op)
        return found

    def _predicate(self, select: Op) -> Atom:
        return self._source(select.inputs[0])

    def _source(self, atom: Atom) -> Atom:
        while (op := self._graph.producer(atom)) and len(op.inputs) == 1 and not op.bodies:
            if op.name not in operations.COPIES_OF_A_SCALAR and op.name not in operations.IDENTITIES:
                break
            atom = op.inputs[0]
        return atom

    def _own_previous_case(self, select: Op) -> int | None:
        cases = [self._source(atom) for atom in select.inputs[1:]]
        for case, (atom, other) in enumerate((cases, cases[::-1])):
            is_state = self._graph.producer(atom) is None and self.is_variable(atom)
            if is_state and (self._leads_to(atom, other) or self._is_carried_on(atom, select)):
                return case
        return None

    def _is_carried_on(self, state: Atom, select: Op) -> bool:
        """Whether a loop's next iteration gets the choice in the place of `state`."""
        if not (loop := select.parent) or not loop.is_loop:
            return False
        [body] = loop.bodies
        pairs = zip(body.inputs[loop.fixed : loop.fixed + loop.carried], body.outputs)
        return any(old is state and self._source(new) is select.outputs[0] for old, new in pairs)

    def _leads_to(self, state: Atom, candidate: Atom) -> bool:
        waiting, seen = variables([candidate]), set[Op]()
        while waiting:
            if (op := self._graph.producer(waiting.pop())) and op not in seen:
                if any(atom is state for atom in op.inputs):
                    return True
                seen.add(op)
                waiting += variables(op.inputs)
        return False


def is_own_test(stack: Iterable[Frame]) -> bool:
    return provenance.algorithm(stack) in _NAN_TESTS


def _asks_outright(op: Op) -> bool:
    """A comparison with an infinity may be about a mask."""
    return op.name == "is_finite" or op.inputs[0] is op.inputs[1]
