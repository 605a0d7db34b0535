"""Hooks on what the host does with an array: reads, waits, callbacks, copies and deletion."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from jaxact._src.compat import jax_files
from jaxact._src.errors.runtime import eager_taint, pending
from jaxact._src.errors.runtime.state import local


class _Interruption(threading.local):
    """NumPy discards what `__buffer__` raises and tries `__array__`, so that has to raise it again."""

    error: BaseException | None = None


_interruption = _Interruption()


def _watching_reads(stock: property) -> property:
    def value(array: Any) -> Any:
        if _interruption.error is not None:
            error, _interruption.error = _interruption.error, None
            raise error
        if eager_taint.marks or local.state.pending:
            pending.read(array)
        return stock.__get__(array)

    return property(value)


def _watching_buffers(stock: Callable[..., Any]) -> Callable[..., Any]:
    def buffer(array: Any, flags: int) -> Any:
        if eager_taint.marks or local.state.pending:
            try:
                pending.read(array)
            except BaseException as error:
                _interruption.error = error
                raise
        return stock(array, flags)

    return buffer


def _watching_exports(stock: Callable[..., Any]) -> Callable[..., Any]:
    """For a method that gives an array's memory to an object which bears no mark."""

    def export(array: Any, *args: Any, **kwargs: Any) -> Any:
        if eager_taint.marks and not jax_files.is_jax_file(sys._getframe(1).f_code.co_filename):
            pending.read(array)
        return stock(array, *args, **kwargs)

    return export


def _reading_operands(stock: Callable[..., Any]) -> Callable[..., Any]:
    def callback(*operands: Any, **params: Any) -> Any:
        for operand in operands:
            pending.read(operand)
        return stock(*operands, **params)

    return callback


def _judging_what_is_awaited(stock: Callable[..., Any], arrays_in: Callable[[Any], Any]) -> Callable[..., Any]:
    def block_until_ready(awaited: Any) -> Any:
        if local.state.pending:
            pending.wait_for(arrays_in(awaited))
        return stock(awaited)

    return block_until_ready


def _passing_marks_on(stock: Callable[..., Any]) -> Callable[..., Any]:
    def device_put(*arrays: Any, **params: Any) -> Any:
        copies = stock(*arrays, **params)
        for array, copy in zip(arrays, copies) if eager_taint.marks else ():
            if (output := eager_taint.marks.get(id(array))) and copy is not array and array.is_fully_addressable:
                eager_taint.mark(output[0], [(output[1], copy)])
        return copies

    return device_put


def _judging_first(stock: Callable[..., Any]) -> Callable[..., Any]:
    def delete(array: Any) -> None:
        pending.before_losing(array)
        stock(array)

    return delete


PATCHES: dict[str, Callable[[Any], Any]] = {
    "read an array": _watching_reads,
    "export a buffer": _watching_buffers,
    "export by DLPack": _watching_exports,
    "take a shard": _watching_exports,
    "wait for an array": lambda stock: _judging_what_is_awaited(stock, lambda array: [array]),
    "wait for arrays": lambda stock: _judging_what_is_awaited(stock, lambda arrays: arrays),
    "delete an array": _judging_first,
    "copy arrays": _passing_marks_on,
    **dict.fromkeys(["debug callback", "debug print", "pure callback", "io callback"], _reading_operands),
}
