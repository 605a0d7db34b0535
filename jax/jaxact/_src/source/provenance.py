"""Which of JAX's functions and transformations an operation came through, read from what JAX records of it."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from jaxact._src.compat import jax_internals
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
    return [frame.function for frame in _inside_jax(stack)]


def algorithm(stack: Iterable[Frame]) -> str | None:
    """The name of the algorithm of JAX's that the user called to get this operation, if they did."""
    names = [frame.function for frame in _inside_jax(stack) if _role(frame) is not Provenance.USER]
    return names[-1].lstrip("_") if names else None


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
    return frozenset(entry.name for entry in entries if isinstance(entry, jax_internals.Transform))


def transformations_of(op: Op) -> frozenset[str]:
    return transformations(eqn.source_info.name_stack for eqn in (op.eqn, *op.enclosing))


def _inside_jax(stack: Iterable[Frame]) -> Iterator[Frame]:
    return itertools.takewhile(lambda frame: owner_of(frame.file) <= Owner.JAX, stack)


def _role(frame: Frame) -> Provenance:
    return role_of(frame.file, frame.function)


def _is_telling(frame: Frame) -> bool:
    return owner_of(frame.file) > Owner.JAX or _role(frame) is not Provenance.USER
