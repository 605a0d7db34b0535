"""Puts a scope around the body of a generator or a coroutine, so that it holds only while that body runs."""

import contextlib
import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from typing import Any, Protocol

from jaxact._src.errors.runtime.state import Position, local


class BodyScope(Protocol):
    def __enter__(self) -> None: ...
    def __exit__(self, kind: Any, raised: BaseException | None, traceback: Any) -> None: ...
    def hand_out(self, value: Any, *, is_last: bool) -> None:
        """Called inside the scope with each value that the body yields or returns. It may raise."""


def can_suspend(function: Callable[..., Any]) -> bool:
    tests = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    return any(test(function) for test in tests)


def scoped(function: Callable[..., Any], make_scope: Callable[[Any, Any], BodyScope]) -> Any:
    """A function of the same kind as one that `can_suspend`. `make_scope` is given the arguments of each call."""

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with _Body(make_scope(args, kwargs)) as body:
            return body.hand_out((yield from body.drive(function(*args, **kwargs), hands_out=True)), is_last=True)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with _Body(make_scope(args, kwargs)) as body:
            return body.hand_out(await body.drive(function(*args, **kwargs)), is_last=True)

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with _Body(make_scope(args, kwargs)) as body:
            inner = function(*args, **kwargs)
            try:
                step = inner.asend(None)
                while True:
                    value = body.hand_out(await body.drive(step), is_last=False)
                    try:
                        step = inner.asend((yield value))
                    except GeneratorExit:
                        raise
                    except BaseException as thrown:
                        step = inner.athrow(thrown)
            except StopAsyncIteration:
                body.hand_out(None, is_last=True)
            finally:
                await body.drive(inner.aclose())

    is_async = inspect.iscoroutinefunction(function)
    wrapper = generator if inspect.isgeneratorfunction(function) else coroutine if is_async else async_generator
    return functools.update_wrapper(wrapper, function, updated=())


class _Body:
    def __init__(self, scope: BodyScope) -> None:
        self._scope = scope
        self._position: Position | None = None

    def __enter__(self) -> "_Body":
        with self._running():
            self._scope.__enter__()
        return self

    def __exit__(self, *raised: Any) -> None:
        with self._running():
            self._scope.__exit__(*raised)

    def hand_out(self, value: Any, *, is_last: bool) -> Any:
        with self._running():
            self._scope.hand_out(value, is_last=is_last)
        return value

    @types.coroutine
    def drive(self, steps: Any, *, hands_out: bool = False) -> Generator[Any, Any, Any]:
        """As `yield from steps`."""
        resume, given = steps.send, None
        try:
            while True:
                with self._running():
                    try:
                        value = resume(given)
                    except StopIteration as end:
                        return end.value
                if hands_out:
                    self.hand_out(value, is_last=False)
                try:
                    resume, given = steps.send, (yield value)
                except GeneratorExit:
                    raise
                except BaseException as thrown:
                    resume, given = steps.throw, thrown
        finally:
            with self._running():
                steps.close()

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        state = local.state
        outer = state.swap(self._position or state.position())
        try:
            yield
        finally:
            self._position = state.swap(outer)
