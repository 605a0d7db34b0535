"""Visits the states of a loop last to first, while keeping only a few of them: Griewank's binomial checkpointing."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_FREE_BYTES, _MOST_SLOTS = 1 << 23, 1 << 14
_SLOTS_OF_A_WHILE = 12
_TABULATED = 64  # Slots, and repetitions.


def in_reverse[State, Result](
    count: int | Array,
    first: State,
    advance: Callable[[Array, State], State],
    visit: Callable[[Array, State, Result], Result],
    result: Result,
) -> Result:
    """Calls `visit(i, state, result)` for each iteration, with the state that it began in."""
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(first))
    fewest = count.bit_length() + 1 if isinstance(count, int) else _SLOTS_OF_A_WHILE
    slots = max(fewest, min(_FREE_BYTES // max(size, 1), _MOST_SLOTS))
    slots = max(1, min(slots, count)) if isinstance(count, int) else slots

    def state_at(states: State, top: Array) -> State:
        return jax.tree.map(lambda stack: lax.dynamic_index_in_dim(stack, top, keepdims=False), states)

    def push(target: Array, stack: Any) -> Any:
        top, times, states = stack
        time = times[top] + _stride(target - times[top], slots - 1 - top)
        state = lax.fori_loop(times[top], time, advance, state_at(states, top))
        pushed = jax.tree.map(lambda stack, x: lax.dynamic_update_index_in_dim(stack, x, top + 1, 0), states, state)
        return top + 1, times.at[top + 1].set(time), pushed

    def step(done: Array, both: Any) -> Any:
        target, (stack, result) = (count - 1 - done).astype(np.int32), both
        top, times, states = lax.while_loop(lambda s: s[1][s[0]] < target, functools.partial(push, target), stack)
        return (top - 1, times, states), visit(target, state_at(states, top), result)

    stack = np.int32(0), np.zeros(slots, np.int32), jax.tree.map(lambda x: lax.broadcast(x, [slots]), first)
    return lax.fori_loop(np.int32(0), jnp.int32(count), step, (stack, result))[1]


def _stride(distance: Array, free: Array) -> Array:
    """How far to go before keeping a state. With `f` slots and `r` repetitions, C(f + r, r) steps can be reversed."""
    reach = jnp.asarray(_reach())[jnp.minimum(free, _TABULATED - 1)]
    repetitions = jnp.sum(reach < distance + 1, dtype=np.float32)
    binomial = distance * repetitions / (free + repetitions)
    # With many slots, evenly spaced states leave enough for each stretch.
    stride = jnp.where(free >= _TABULATED, jnp.ceil(2 * distance / free), binomial).astype(np.int32)
    return jnp.where(free >= distance, 1, jnp.where(free <= 1, distance, jnp.clip(stride, 1, distance)))


@functools.cache
def _reach() -> np.ndarray:
    rows = [[min(math.comb(free + r, r), 2**31 - 1) for r in range(_TABULATED)] for free in range(_TABULATED)]
    return np.array(rows, np.int32)
