"""The line of the user's code that is behind a call, an equation or an exception."""

import functools
import inspect
import linecache
import os
import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from jax.extend import source_info_util

from jaxact._src.source.frames import Owner, frames_of, owner_of


@dataclass(frozen=True, slots=True)
class Source:
    """A line of the user's code."""

    file: str
    line: int

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.file.removeprefix(os.getcwd() + os.sep)}:{self.line}"


def source_of(info: source_info_util.SourceInfo) -> Source | None:
    return _innermost((frame.file, frame.line) for frame in frames_of([info.traceback]))


def current_source() -> Source | None:
    return _innermost((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe()))


def source_of_exception(error: BaseException) -> Source | None:
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return _innermost(reversed(lines))


def source_of_function(function: Any) -> Source | None:
    """Where `function` is defined, if the user wrote it."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    code = getattr(function, "__code__", None)
    return _innermost([(code.co_filename, code.co_firstlineno)] if code else [])


def _innermost(lines: Iterable[tuple[str, int]]) -> Source | None:
    return next((Source(file, line) for file, line in lines if owner_of(file) > Owner.FRAMEWORK), None)
