"""Which of JAX's functions and transformations an operation came through, read from what JAX records of it."""

import dis
import functools
import itertools
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any

from jaxact._src.compat import jax_names, jaxpr_internals
from jaxact._src.compat.jax_files import Provenance, role_of
from jaxact._src.rewrite.walk import Op
from jaxact._src.source.frames import Frame, Owner, frames_of, owner_of


def stack_of(op: Op, call: Iterable[Frame] = ()) -> Iterator[Frame]:
    """The frames that lead to an operation, innermost first.

    JAX ends each traceback at the function being traced, so those of the `call` of that function come last.
    """
    return itertools.chain(frames_of(eqn.source_info.traceback for eqn in (op.eqn, *reversed(op.enclosing))), call)


def provenance(stack: Iterable[Frame], otherwise: Provenance = Provenance.USER) -> Provenance:
    """Judges by JAX's frames up to the first that is not JAX's, and by `otherwise` too if there is none."""
    found = Provenance.USER
    for frame in stack:
        if owner_of(frame.file) > Owner.JAX:
            return found
        found = max(found, _role(frame))
    return max(found, otherwise)


def function_provenance(debug_info: Any) -> Provenance:
    """The provenance of everything in a traced function."""
    return role_of(debug_info.func_filename or "", debug_info.func_name)


def jax_functions(stack: Iterable[Frame]) -> list[str]:
    """The names of JAX's functions between an operation and the code that called them, innermost first."""
    return [frame.function for frame in inside_jax(stack)]


def algorithm(stack: Iterable[Frame]) -> str | None:
    """The name of the algorithm of JAX's that the user called to get this operation, if they did."""
    names = [frame.function for frame in inside_jax(stack) if _role(frame) is not Provenance.USER]
    return names[-1].lstrip("_") if names else None


def function_called(op: Op, call: Iterable[Frame] = ()) -> str | None:
    """The public function of JAX's that was called from outside JAX to get this operation; None for an operator."""
    names = (jax_names.function_in(frame.file, frame.function) for frame in inside_jax(stack_of(op, call)))
    found = [name for name in names if name is not None]
    # Neither an inlined function nor a derivative's rule need leave a frame, but the caller's code has the name.
    return (found[-1] if found else None) or _name_written(op) or None


def scope_of(op: Op) -> tuple[str, ...]:
    """The `jax.named_scope`s around an operation, outermost first."""
    return scopes(eqn.source_info.name_stack for eqn in (*op.enclosing, op.eqn))


def scopes(name_stacks: Iterable[Any]) -> tuple[str, ...]:
    return tuple(name for name_stack in name_stacks for name in jax_names.scopes_in(name_stack))


def vmap_depth(op: Op) -> int:
    entries = (entry for eqn in (op.eqn, *op.enclosing) for entry in eqn.source_info.name_stack.stack)
    return sum(isinstance(entry, jaxpr_internals.Transform) and entry.name == "vmap" for entry in entries)


def locate(stack: Iterable[Frame]) -> tuple[list[Frame], Frame | None]:
    """The frames of the user's own code, innermost first, and the one inside a library if it is in one."""
    frames = list(filter(_is_telling, stack))
    outside = [frame for frame in frames if owner_of(frame.file) > Owner.JAX]
    own = [frame for frame in outside if owner_of(frame.file) is Owner.USER] or outside[:1]
    library = outside[0] if outside and outside[0] is not own[0] else frames[0] if frames else None
    return own, None if library in own else library


def expression_of(op: Op) -> Frame | None:
    """Identifies the expression that an operation comes from, in the user's code or in one of JAX's algorithms."""
    return next(filter(_is_telling, stack_of(op)), None)


def transformations(name_stacks: Iterable[Any]) -> frozenset[str]:
    """Which of `jvp`, `transpose` and `vmap` an operation went through."""
    entries = (entry for name_stack in name_stacks for entry in name_stack.stack)
    return frozenset(entry.name for entry in entries if isinstance(entry, jaxpr_internals.Transform))


def transformations_of(op: Op) -> frozenset[str]:
    return transformations(eqn.source_info.name_stack for eqn in (op.eqn, *op.enclosing))


def inside_jax(stack: Iterable[Frame]) -> Iterator[Frame]:
    return itertools.takewhile(lambda frame: owner_of(frame.file) <= Owner.JAX, stack)


def _name_written(op: Op) -> str | None:
    tracebacks: list[Any] = [eqn.source_info.traceback for eqn in (op.eqn, *reversed(op.enclosing))]
    for traceback in (traceback for traceback in tracebacks if traceback is not None):
        for code, offset in zip(*traceback.raw_frames()):
            if owner_of(code.co_filename) > Owner.JAX:
                name = _callees(code).get(_span_at(code, offset))
                return jax_names.function_named(name) if name else None
    return None


def _span_at(code: CodeType, offset: int) -> Any:
    return next(itertools.islice(code.co_positions(), offset // 2, None), None)


@functools.lru_cache(maxsize=256)
def _callees(code: CodeType) -> dict[Any, str]:
    """By the span of each call in the source, the name before its bracket, unless that is a local variable."""
    found: dict[Any, str] = {}
    latest: dict[Any, dis.Instruction] = {}  # By where an expression starts.
    for instruction in dis.get_instructions(code):
        if instruction.positions is None or instruction.positions.col_offset is None:
            continue
        start = instruction.positions.lineno, instruction.positions.col_offset
        if instruction.opname in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            callee = latest.get(start)
            if callee and callee.opname in ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_NAME"):
                found[tuple(instruction.positions)] = callee.argval
            latest[start] = instruction
        elif instruction.opname.startswith(("LOAD_", "BINARY_")) and instruction.opname != "LOAD_CONST":
            latest[start] = instruction
    return found


def _role(frame: Frame) -> Provenance:
    return role_of(frame.file, frame.function)


def _is_telling(frame: Frame) -> bool:
    return owner_of(frame.file) > Owner.JAX or _role(frame) is not Provenance.USER
