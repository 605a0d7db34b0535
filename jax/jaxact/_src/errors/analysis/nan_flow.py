"""Where a program's NaNs can come from, and where they are sure to go."""

from collections.abc import Iterable, Iterator

from jax.extend.core import Var

from jaxact._src.compat.jax_files import Provenance
from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.analysis.arrays import holds_nan
from jaxact._src.rewrite.builder import Atom, type_of, variables
from jaxact._src.rewrite.flow import Flow, handovers
from jaxact._src.rewrite.walk import Block, Op

_DEEPEST_CASE = 8  # Operations between a value and the `where` whose every case is made from it.


def fresh_values(analysis: Analysis) -> set[Var]:
    """The values that can hold a NaN which was not just moved there from an input."""
    graph = analysis.graph
    # A NaN scalar given to an eager operation is a literal, which has to be remembered.
    fresh = {
        var for var in graph.main.inputs if not (analysis.final or type_of(var).shape) and analysis.may_be_nan(var)
    }

    def is_fresh(atom: Atom) -> bool:
        return atom in fresh if isinstance(atom, Var) else operations.is_nan_literal(atom)

    def visit(block: Block) -> None:
        for op in block.ops:
            for body in op.bodies:
                fresh.update(inner for outer, inner in zip(op.operands, body.inputs) if is_fresh(outer))
                # What a loop carries may have been computed in the iteration before.
                fresh.update(filter(operations.can_be_nan, body.inputs[op.fixed : op.fixed + op.carried]))
                visit(body)
                fresh.update(outer for outer, inner in zip(op.outputs, body.outputs) if is_fresh(inner))
            fresh.update(filter(operations.can_be_nan, op.outputs[: op.carried]))
            if not op.bodies and ((moved := operations.moved_operands(op)) is None or any(map(is_fresh, moved))):
                fresh.update(filter(analysis.may_be_nan, op.outputs))

    visit(graph.main)
    return fresh


def literal_nans(analysis: Analysis) -> Iterator[Var]:
    """The first values to hold a NaN that the user wrote, or asked for as the filling of a read."""
    for op in analysis.graph.ops:
        if op.bodies:
            yield from (target for source, target in handovers(op) if _is_own_nan(analysis, source))
        elif any(_is_own_nan(analysis, atom) for atom in op.inputs) or (
            operations.fills_with_nan(op) and op in analysis.hazards and not analysis.hazard(op)
        ):
            yield from op.outputs


def excused_nans(analysis: Analysis, caller: Provenance = Provenance.USER) -> Iterator[Var]:
    """The results of operations in which NaNs are ignored, and the inputs that are exempt."""
    yield from (analysis.graph.main.inputs[position] for position in analysis.exempt.inputs)
    for op in analysis.graph.ops:
        if not op.bodies and analysis.excuses_nans_of(op, caller):
            yield from filter(analysis.may_be_nan, op.outputs)


def nan_constants(analysis: Analysis) -> Iterator[Var]:
    for block in analysis.graph.blocks():
        yield from (var for var, value in block.constants.items() if analysis.may_be_nan(var) and holds_nan(value))


def downstream_floats(analysis: Analysis, sources: Iterable[Var]) -> set[Var]:
    """The values that a NaN in these can get to as a NaN, and the results of the operations that swallow it."""
    sources = list(sources)
    if not sources:
        return set()
    flow = Flow(analysis.graph, lambda op: any(map(operations.can_be_nan, op.inputs)), decisions=False)
    return flow.downstream(sources)


def _is_own_nan(analysis: Analysis, atom: Atom) -> bool:
    return operations.is_nan_literal(atom) and not analysis.is_library_nan(atom)


class Coverage:
    """Walks backwards, and finds the values whose NaNs are sure to reach one that is `covered` already."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.graph = analysis, analysis.graph

    def visit(self, block: Block, covered: set[Var], *, for_real: bool = True) -> None:
        """Adds to `covered`. A visit that is not `for_real` only tries a loop's body out."""
        for op in reversed(block.ops):
            self.visit_op(op, covered, for_real=for_real)

    def visit_op(self, op: Op, covered: set[Var], *, for_real: bool) -> None:
        if op.bodies:
            self._visit_bodies(op, covered, for_real=for_real)
        elif op.outputs and all(var in covered for var in op.outputs):
            covered.update(self.kept_operands(op))

    def kept_operands(self, op: Op) -> Iterable[Var]:
        """The values whose every NaN leaves one in the operation's outputs."""
        if op.name == "select_n":
            return set.intersection(*(self._aligned_sources(case, _DEEPEST_CASE) for case in op.inputs[1:]))
        if op.name == operations.MODELLED:
            return variables(operations.model_results(op))
        return variables(op.inputs) if operations.keeps_every_nan(op) else ()

    def _aligned_sources(self, atom: Atom, depth: int) -> set[Var]:
        """The values whose every NaN is a NaN in the same element of this one."""
        found, op = set(variables([atom])), self.graph.producer(atom)
        if op and depth and op.name in operations.ELEMENTWISE and operations.keeps_every_nan(op):
            alike = (x for x in op.inputs if type_of(x).shape == type_of(atom).shape)
            found.update(*(self._aligned_sources(x, depth - 1) for x in alike))
        return found

    def _visit_bodies(self, op: Op, covered: set[Var], *, for_real: bool) -> None:
        for body in op.bodies:
            seen = [var in covered for var in op.outputs]
            carried_inputs = body.inputs[op.fixed : op.fixed + op.carried]
            # A carried value is covered only if the next iteration is as sure to pass a NaN on as the last is.
            # Nested loops are assumed to lose the NaN, which keeps this linear in depth.
            while any(seen[: op.carried]):
                trial = set(variables(atom for atom, flag in zip(body.outputs, seen) if flag))
                if for_real:
                    self.visit(body, trial, for_real=False)
                narrowed = [flag and for_real and var in trial for flag, var in zip(seen, carried_inputs)]
                if narrowed == seen[: op.carried]:
                    break
                seen[: op.carried] = narrowed
            covered.update(variables(atom for atom, flag in zip(body.outputs, seen) if flag))
            self.visit(body, covered, for_real=for_real)
        if len(op.bodies) == 1 and op.name != "while" and op.params.get("length") != 0:
            covered.update(
                variables(outer for outer, inner in zip(op.operands, op.bodies[0].inputs) if inner in covered)
            )


def sure_to_surface(analysis: Analysis, outputs: Iterable[Atom]) -> set[Var]:
    """The values in which any NaN is sure to end up in one of these outputs."""
    covered = set(variables(outputs))
    if covered:
        Coverage(analysis).visit(analysis.graph.main, covered)
    return covered
