"""The timed cases. Each takes an engine, does its setup, and returns the work to time.

Given a random generator, a case uses a new scope, new names and new constants for every repeat, so no cache can help.
"""

import itertools
import operator
import random
import string
import types
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jaxact import shapes
from jaxact._src.compat import shapes_internals

ENGINES = {
    "jax": types.SimpleNamespace(
        symbolic_shape=jax.export.symbolic_shape,
        max_dim=shapes_internals.max_dim,
        min_dim=shapes_internals.min_dim,
        canonicalize_slice=shapes_internals.canonicalize_slice,
        leading_term=operator.attrgetter("_leading_term"),
    ),
    "jaxact": types.SimpleNamespace(
        symbolic_shape=shapes.symbolic_shape,
        max_dim=shapes.max_dim,
        min_dim=shapes.min_dim,
        canonicalize_slice=shapes.canonicalize_slice,
        leading_term=operator.attrgetter("leading_term"),
    ),
}

type Work = Callable[[], object]


def _names(rng: random.Random | None) -> Sequence[str]:
    return rng.sample(string.ascii_letters, 3) if rng else "abc"


def _number(rng: random.Random | None, usual: int) -> int:
    return rng.randint(2, 9) if rng else usual


def _repeats(engine: Any, rng: random.Random | None, count: int) -> list[tuple[Any, ...]]:
    """For each repeat, three variables and two constants."""

    def variables() -> tuple[Any, ...]:
        return engine.symbolic_shape(", ".join(_names(rng)))

    shared = variables()
    return [(*(variables() if rng else shared), _number(rng, 3), _number(rng, 4)) for _ in range(count)]


def parse(engine: Any, rng: random.Random | None) -> Work:
    (a, b, _), k = _names(rng), _number(rng, 2)
    text = f"{a}, {b}, max({a}, {b}), min(max({a}, {b}), {b}), floordiv({a}, {k}), mod({b}, floordiv({a}, {k}))"
    return lambda: engine.symbolic_shape(text)


def builder_arith(engine: Any, rng: random.Random | None) -> Work:
    repeats = _repeats(engine, rng, 1000)

    def work() -> None:
        for a, b, c, three, four in repeats:
            left = a + b // a + c % a + three
            right = b // a - a - c % a + four
            _ = left + right, left * right

    return work


def builder_linear_arith(engine: Any, rng: random.Random | None) -> Work:
    ((a, b, c, three, four),) = _repeats(engine, rng, 1)
    lefts = [a, three * a, a + 2 * b, a + three * b + four * c]
    rights = [b, -1 * a, a - 2 * b, a + 2 * c]
    scales = [1, _number(rng, 2), -_number(rng, 2)]
    combinations = list(itertools.product(lefts, rights, scales, scales))
    leading_term = engine.leading_term

    def work() -> None:
        for left, right, k, m in combinations:
            total = left * k + right * m
            if not isinstance(total, int):
                leading_term(total)

    return work


def builder_min_max(engine: Any, rng: random.Random | None) -> Work:
    repeats = [(a, b * k if rng else b) for a, b, _, k, _ in _repeats(engine, rng, 100)]

    def work() -> None:
        for a, b in repeats:
            a.scope._clear_caches()
            _ = engine.max_dim(a, b) + engine.min_dim(a, a + b)

    return work


def load_constraints(engine: Any, rng: random.Random | None) -> Work:
    a, b, c = _names(rng)
    constraints = [f"{a} >= {c}", f"max(max({a}, {b}), {_number(rng, 2)}) >= max({a}, {b})"]
    text = f"{a}, {b}, {c}"
    return lambda: engine.symbolic_shape(text, constraints=constraints)


def inequalities_slice(engine: Any, rng: random.Random | None) -> Work:
    repeats = [(a, b, k - 1, step) for a, b, _, k, step in _repeats(engine, rng, 30)]
    if rng:  # JAX proves that the slice is inside only for the first few starts.
        repeats = [(a, b, min(start, 2), max(step, 4)) for a, b, start, step in repeats]

    def work() -> None:
        for a, b, first, step in repeats:
            a.scope._clear_caches()
            start, _, length = engine.canonicalize_slice(slice(first, a, step), b)
            if not (0 <= length <= b and start >= 0 and start + length <= b):
                raise AssertionError("the slice lies inside its axis")

    return work


def _one_off(rng: random.Random | None) -> tuple[Any, ...]:
    """Three names that few other repeats have, and two constants."""
    names = (f"{name}{rng.randrange(10**6)}" if rng else name for name in _names(rng))
    return *names, *(rng.randint(2, 999) if rng else usual for usual in (3, 8))


def five_dimensions(engine: Any, rng: random.Random | None) -> Work:
    a, b, c, k, m = _one_off(rng)
    text = f"{a}, {k}*{b} + {m}, floordiv({a} + {m}, {k}), mod({c}, {m}), max({a}, {k}*{b})"
    return lambda: engine.symbolic_shape(text)


def two_constraints(engine: Any, rng: random.Random | None) -> Work:
    a, b, c, k, m = _one_off(rng)
    text, constraints = f"{a}, {b}, {c}", [f"{a} >= {b} + {k}", f"{c} <= {m}*{b}"]
    return lambda: engine.symbolic_shape(text, constraints=constraints)


def one_slice(engine: Any, rng: random.Random | None) -> Work:
    a, _, _, k, m = _one_off(rng)

    def work() -> None:
        (size,) = engine.symbolic_shape(a)
        _, _, length = engine.canonicalize_slice(slice(k, None, m), size)
        if not length >= 0:
            raise AssertionError("a length is not negative")

    return work


def one_max_and_min(engine: Any, rng: random.Random | None) -> Work:
    a, b, _, k, m = _one_off(rng)
    text = f"{a}, {b}"

    def work() -> None:
        x, y = engine.symbolic_shape(text)
        _ = engine.max_dim(x, y * k) + engine.min_dim(x + m, y)

    return work


CASES = (parse, builder_arith, builder_linear_arith, builder_min_max, load_constraints, inequalities_slice)
# Small jobs, whose time includes making their scope.
ONE_OFFS = (five_dimensions, two_constraints, one_slice, one_max_and_min)
