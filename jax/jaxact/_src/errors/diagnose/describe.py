"""What can be said of an operation from the program alone, without running it."""

import linecache
from collections.abc import Sequence
from typing import Any

from jaxact._src.compat import jax_files, jax_names
from jaxact._src.errors.analysis import operations
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.passes.codes import Event, EventKind
from jaxact._src.errors.report.origin import Kind, Location, Origin, Source
from jaxact._src.rewrite.builder import Atom, type_of
from jaxact._src.rewrite.walk import Op
from jaxact._src.source import provenance
from jaxact._src.source.frames import Frame

_DETAILS = ("broadcast_in_dim", "eq", "ge", "gt", "le", "le_to", "lt", "lt_to", "ne", "select_n")
_ROOTS = ("sqrt", "rsqrt", "cbrt")
_MASKED_REDUCTIONS = ("max", "mean", "min", "prod", "std", "sum", "var")
_POLES = operations.POLES | {"atanh", "digamma", "erf_inv", "lgamma", "log1p", "polygamma", "triangular_solve", "zeta"}


def origin_of(analysis: Analysis, event: Event, stack: Sequence[Frame] = ()) -> Origin:
    """`stack` is that of the call."""
    op = analysis.graph.ops[event.op_index]
    hazard = analysis.hazards.get(op) if event.kind is EventKind.HAZARD else None
    own, library = provenance.locate(provenance.stack_of(op, stack))
    lines = list(dict.fromkeys(map(_location, own)))
    kind: Kind = hazard.category if hazard else "overflow" if event.kind is EventKind.OVERFLOW else "nan"
    called = _called(analysis, op, stack)
    derivative_of = _derivative_of(analysis, op, called)
    return Origin(
        kind=op.params["kind"] if op.name == operations.REPORT else kind,
        operation=_name(op, hazard is not None, stack),
        location=lines[0] if lines else None,
        callers=tuple(lines[1:]),
        library=library and _location(library),
        message=op.params["message"] if op.name == operations.REPORT else None,
        divides_by_zero=kind == "divide",
        derivative_of=derivative_of if hazard else None,
        operand_makers=tuple(_maker(analysis, atom) for atom in op.inputs),
        backward="transpose" in provenance.transformations_of(op) or bool(hazard and derivative_of),
        dtype=_dtype(op),
        called=called,
        is_piece=_is_piece(op, called),
        differentiated="jvp" in provenance.transformations_of(op),
        scope=provenance.scope_of(op),
        from_moments=op.name in (*_ROOTS, "log", "pow") and _is_from_moments(analysis, op.inputs[0]),
    )


def source_of(analysis: Analysis, op: Op, stack: Sequence[Frame]) -> Source:
    called = _called(analysis, op, stack)
    return Source(
        operation=_name(op, False, stack),
        location=location_of(op, stack),
        derivative_of=_derivative_of(analysis, op, called),
        dtype=_dtype(op),
        called=called,
        is_piece=_is_piece(op, called),
        scope=provenance.scope_of(op),
        has_pole=op.name.removeprefix("accurate_") in _POLES and op.params.get("y", -1) < 0,
        is_written=operations.moved_operands(op) is not None,
    )


def location_of(op: Op | None, stack: Sequence[Frame]) -> Location | None:
    own, _ = provenance.locate(provenance.stack_of(op, stack) if op else stack)
    return _location(own[0]) if own else None


def lines_of(op: Op) -> tuple[Location | None, Location | None]:
    """The user's line, and that inside a library other than JAX."""
    own, library = provenance.locate(provenance.stack_of(op))
    is_shown = library is not None and not jax_files.is_jax_file(library.file)
    return _location(own[0]) if own else None, _location(library) if library and is_shown else None


def argument_name(debug_info: Any, position: int) -> str:
    names = debug_info.arg_names
    return f"argument {names[position]}" if names and position < len(names) else "an array that the function uses"


def backward_outputs(analysis: Analysis) -> list[bool]:
    """For each output, whether a backward pass had a part in it."""
    backward: set[Any] = set()
    for op in analysis.graph.main.ops:
        # Literals cannot be hashed.
        if "transpose" in provenance.transformations_of(op) or any(id(atom) in backward for atom in op.inputs):
            backward.update(map(id, op.outputs))
    return [id(atom) in backward for atom in analysis.graph.main.outputs]


def has_where(analysis: Analysis) -> bool:
    """Whether a `where` of the user's, or a branch that `vmap` made into one, is differentiated."""
    for op in analysis.graph.ops:
        if op.name == "select_n" and "jvp" in provenance.transformations_of(op):
            stack = list(provenance.stack_of(op))
            if provenance.algorithm(stack) == "where" or {"cond", "switch"} & {*provenance.jax_functions(stack)}:
                return True
    return False


def masking_reduction(analysis: Analysis) -> str | None:
    """A differentiated reduction that leaves elements out, by `where=` or for being NaN."""
    for op in analysis.graph.ops:
        is_a_where = op.name == "select_n" and any(eqn.params.get("name") == jax_files.WHERE for eqn in op.enclosing)
        if is_a_where and "jvp" in provenance.transformations_of(op):
            called = provenance.function_called(op) or ""
            if called.removeprefix("nan") in _MASKED_REDUCTIONS:
                return called
    return None


def _location(frame: Frame) -> Location:
    return Location(frame.file, frame.line, frame.function, linecache.getline(frame.file, frame.line).strip())


def _dtype(op: Op) -> str | None:
    return next((type_of(var).dtype.name for var in op.outputs if operations.is_array(var)), None)


def _maker(analysis: Analysis, atom: Atom) -> str | None:
    op = _computation(analysis, atom)
    return op.name if op else None


def _computation(analysis: Analysis, atom: Atom) -> Op | None:
    while (op := analysis.graph.producer(atom)) and (
        op.name in operations.COPIES_OF_A_SCALAR or op.name in operations.IDENTITIES
    ):
        atom = op.inputs[0]
    return op


def _is_from_moments(analysis: Analysis, atom: Atom) -> bool:
    """Whether this is `a - b**2`, with or without an epsilon added."""
    op = _computation(analysis, atom)
    if op and op.name == "add":
        op = next(filter(None, (_computation(analysis, term) for term in op.inputs)), None)
    square = _computation(analysis, op.inputs[1]) if op and op.name == "sub" else None
    if square is None or not (square.name in ("square", "mul") or square.params.get("y") == 2):
        return False
    makers = {_maker(analysis, factor) for factor in square.inputs}
    return makers in ({"div"}, {"reduce_sum"}, {"dot_general"})


def _called(analysis: Analysis, op: Op, stack: Sequence[Frame]) -> str | None:
    if called := provenance.function_called(op, stack):
        return called
    whole = analysis.graph.debug_info  # In eager code, this is the function of JAX's.
    if called := jax_names.function_in(whole.func_filename or "", whole.func_name):
        return called
    # It may have been inlined, and called by another name. Other functions' derivatives use `div` and `rsqrt` too.
    name, is_differentiated = op.name.removeprefix("accurate_"), "jvp" in provenance.transformations_of(op)
    if name in operations.PARTIAL and not (is_differentiated and name in ("div", "rsqrt")):
        return jax_names.function_named(name) or None
    return _derivative_of(analysis, op, None)


def _is_piece(op: Op, called: str | None) -> bool:
    return called is not None and not jax_names.is_whole(called, op.name.removeprefix("accurate_"))


def _name(op: Op, is_hazard: bool, stack: Sequence[Frame]) -> str:
    """The primitive, or the function that the user called where the primitive is only a detail of it."""
    if op.name in _DETAILS and (function := provenance.algorithm(provenance.stack_of(op, stack))):
        return function
    if op.name == operations.REPORT:
        return "set_error_if"
    if op.name == operations.MODELLED:
        return str(op.params["real"].primitive.name)
    return "one_hot" if is_hazard and op.name == "eq" else op.name.removeprefix("accurate_")


def _derivative_of(analysis: Analysis, op: Op, called: str | None) -> str | None:
    """The function whose root this division is the derivative of: JAX gives both the same traceback."""
    if op.name not in ("div", "integer_pow"):
        return None
    for root in filter(None, map(analysis.graph.producer, op.inputs)):
        if root.name in _ROOTS and provenance.expression_of(root) == provenance.expression_of(op):
            return called or root.name
    return None
