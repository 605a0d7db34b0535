"""Whose line a frame of the stack is."""

import enum
import functools
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxact._src.compat import jax_files, jaxpr_internals

_JAXACT = str(Path(__file__).parents[2]) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_FRAMEWORKS = {"equinox", "flax"}


class Frame(NamedTuple):
    file: str
    function: str
    line: int
    offset: int  # Of the instruction, which tells the expressions of a line apart.


class Owner(enum.IntEnum):
    """From the furthest from the user to the nearest."""

    PLUMBING = 0  # The standard library, and jaxact.
    JAX = 1
    FRAMEWORK = 2  # An installed package that mostly passes on what its caller wrote.
    LIBRARY = 3
    USER = 4


def frames_of(tracebacks: Iterable[Any]) -> Iterator[Frame]:
    """The frames of JAX's tracebacks, innermost first."""
    for traceback in tracebacks:
        for code, offset in () if traceback is None else zip(*traceback.raw_frames()):
            yield Frame(code.co_filename, code.co_name, jaxpr_internals.Traceback.code_addr2line(code, offset), offset)


@functools.lru_cache(maxsize=4096)
def owner_of(file: str) -> Owner:
    if jax_files.is_jax_file(file):
        return Owner.JAX
    if file.startswith(_JAXACT):
        return Owner.PLUMBING
    if package := next((path for path in (Path(file), *Path(file).parents) if _holds_packages(path.parent)), None):
        return Owner.FRAMEWORK if package.name in _FRAMEWORKS else Owner.LIBRARY
    return Owner.PLUMBING if file.startswith((_STANDARD_LIBRARY, "<frozen ")) else Owner.USER


@functools.cache
def _holds_packages(folder: Path) -> bool:
    if folder.name in ("site-packages", "dist-packages"):
        return True
    # Packages can be installed anywhere on the path; but the program's own folder is its own, whatever it holds.
    return str(folder) in sys.path[1:] and folder != Path.cwd() and any(folder.glob("*.dist-info"))
