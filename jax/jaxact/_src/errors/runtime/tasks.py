"""Keeps a scope to the asyncio task that opened it, and to the tasks that it starts, while other tasks take turns."""

import functools
from collections.abc import Callable
from typing import Any

from jaxact._src.errors.runtime.state import local, task_position


def _in_its_own_scopes(stock: Callable[[Any], None]) -> Callable[[Any], None]:
    @functools.wraps(stock)
    def run(handle: Any) -> None:
        state = local.state
        if state.in_a_turn:  # A loop that is run from inside another's callback.
            return stock(handle)
        state.step_out()  # The turn that installed this was not watched to its end.
        position = handle.get_context().get(task_position)
        if position and position.is_open:
            state.step_into(position)
        state.in_a_turn = True
        try:
            return stock(handle)
        finally:
            state.in_a_turn = False
            state.step_out()

    return run


PATCHES = {"run a turn of an event loop": _in_its_own_scopes}
