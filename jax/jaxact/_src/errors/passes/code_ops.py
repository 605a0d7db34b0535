"""The arithmetic on codes (see `codes`) that the passes add to a program.

A replay adds some of this to every operation, and XLA's compile time grows faster than the program. So it is
written in as few `lax` operations as will do.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxact._src.errors.passes import codes

_ABOUT_CAUSE = codes.FOCUS
_LARGEST_FOLDED = 1 << 12  # Elements. XLA takes seconds to reduce a large constant as it compiles.
_CLEAR = np.uint32(0)


def question(code: int = 0, *, about_cause: bool = False) -> np.ndarray:
    """Asks a replay which element of the fault with this code mattered, or which input held its NaN already."""
    return np.asarray(code + _ABOUT_CAUSE * about_cause, codes.DTYPE)


def is_nan(x: Array) -> Array:
    return lax.ne(x, x)


def is_finite(x: Array) -> Array:
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        return lax.bitwise_and(lax.is_finite(lax.real(x)), lax.is_finite(lax.imag(x)))
    return lax.is_finite(x) if jnp.issubdtype(x.dtype, jnp.floating) else lax.full(x.shape, True)


def _choose(*parts: Any) -> Array:
    shape = lax.broadcast_shapes(*map(np.shape, parts))
    return lax.select(*(jnp.broadcast_to(part, shape) for part in parts))


def cleared(condition: Array, entry: Array) -> Array:
    return _choose(condition, _CLEAR, entry)


def split(entry: Array, condition: Array) -> tuple[Array, Array]:
    """The codes where a condition holds, and the others."""
    return _choose(condition, entry, _CLEAR), cleared(condition, entry)


def is_overflow(entry: Array) -> Array:
    return lax.bitwise_and(codes.at_least(entry, codes.OVERFLOW), codes.below(entry, codes.FAULT))


def without_nans(entry: Array, value: Array) -> Array:
    return cleared(is_nan(value), entry)


def unless_capped(entry: Array, operand: Array, result: Array) -> Array:
    is_infinite = lax.bitwise_not(lax.bitwise_or(is_finite(operand), is_nan(operand)))
    return cleared(lax.bitwise_and(is_infinite, is_finite(result)), entry)


def of_rejections(
    entry: Array, predicate: Array, *cases: Array | None, previous: int | None, fallbacks: tuple[int, ...]
) -> tuple[Array, Array]:
    """Splits the codes of a predicate into those where it took a sound previous value, and the others.

    `cases` are the codes of the two cases, and then their values if those may be a constant in disguise.
    """
    spoilt = [np.False_ if case is None else codes.at_least(case, codes.FAULT) for case in cases[:2]]
    rejects: list[Any] = [np.False_, np.False_]
    for i in {*fallbacks, previous} - {None}:
        assert i is not None
        is_previous = np.True_ if i == previous else spoilt[1 - i]
        if (value := cases[2 + i]) is not None and not jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            is_previous = is_previous & (value != 0).any()
        rejects[i] = is_previous & ~spoilt[i]
    rejected = _choose(predicate, rejects[1], rejects[0])
    return split(entry, rejected)


def of_failed_candidates(entry: Array, candidate: Array) -> tuple[Array, Array]:
    """Splits the codes of a candidate into those where it is not finite, and the others."""
    return where_not_finite(candidate, entry), _choose(is_finite(candidate), entry, _CLEAR)


def in_branches(entry: Array, index: Array, *, branches: tuple[int, ...]) -> tuple[Array, Array]:
    """Splits the codes of a `cond`'s index, by whether it took one of these branches."""
    taken = functools.reduce(lax.bitwise_or, [index == branch for branch in branches])
    return split(entry, taken)


def keeping_sites(ended: Array, kept: Array, *, sites: tuple[int, ...], period: int) -> tuple[Array, Array]:
    """Moves the codes of these sites back among the kept ones."""
    site = (np.uint32(codes.FAULT_TOP) - ended) % np.uint32(period)
    is_own = codes.below(ended, codes.FAULT_TOP + 1)
    stays = is_own & functools.reduce(lax.bitwise_or, [site == np.uint32(own) for own in sites])
    return cleared(stays, ended), lax.max(kept, _choose(stays, ended, _CLEAR))


def unless_zero(bad: Array, zero: Array, *, window: tuple[int, ...]) -> Array:
    """The bad indices of a scatter that changes something, given which of its windows are `zero`."""
    return lax.bitwise_and(bad, lax.bitwise_not(lax.reduce_and(zero, window))[..., None])


def _code_or_element(shape: tuple[Any, ...], code: Array, asked: Array | None) -> Array:
    everywhere = lax.broadcast(code, shape)
    if asked is None:
        return everywhere
    element = lax.bitwise_not(lax.reshape(lax.iota(codes.DTYPE, everywhere.size), shape))
    return lax.select(lax.eq(asked, code), element, everywhere)


def where(bad: Array, code: Array, asked: Array | None = None) -> Array:
    return _choose(lax.convert_element_type(bad, np.bool_), _code_or_element(bad.shape, code, asked), _CLEAR)


def where_nan(value: Array, code: Array) -> Array:
    return where(is_nan(value), code)


def where_not_finite(value: Array, code: Array) -> Array:
    return cleared(is_finite(value), code)


def with_new_nans(entry: Array | None, value: Array, code: Array, asked: Array | None) -> Array:
    """A NaN that came from an operand keeps its code, which is earlier and so larger."""
    if entry is None:
        return where(is_nan(value), code, asked)
    if asked is None:
        return lax.max(entry, where_nan(value, code))
    return _choose(
        lax.bitwise_and(is_nan(value), codes.below(entry, codes.FAULT)), where(is_nan(value), code, asked), entry
    )


def with_all_nans(
    entry: Array | None, value: Array | None, code: Array, asked: Array | None, *, tolerated: int, least_used: int
) -> tuple[Array, Array]:
    """The codes of a result, and those of the NaNs that it made. A NaN gets the code `tolerated`, if that is set.

    Computing with a NaN is a fault too, if its code is from `least_used` on and was not excused; 0 for none.
    """
    shape = next(x.shape for x in (value, entry) if x is not None)
    entry = jnp.broadcast_to(_CLEAR if entry is None else entry, shape)
    overflows, entry = split(entry, is_overflow(entry))
    nan = lax.full(shape, False) if value is None else is_nan(value)
    fault = _choose(nan, np.uint32(tolerated), _CLEAR) if tolerated else _code_or_element(shape, code, asked)
    made = lax.bitwise_and(nan, lax.eq(entry, _CLEAR))
    result = lax.select(made, fault, _choose(nan, entry, overflows))
    if least_used:
        from_an_input = codes.at_least(entry, codes.NAN_INPUT)
        if asked is not None and not tolerated:
            about_cause = lax.bitwise_and(lax.eq(asked, lax.add(code, np.uint32(_ABOUT_CAUSE))), from_an_input)
            fault = lax.select(about_cause, lax.add(entry, np.uint32(codes.FOCUS)), fault)
        is_literal = lax.bitwise_and(nan, lax.eq(entry, np.uint32(least_used)))
        result = lax.select(lax.bitwise_or(from_an_input, is_literal), fault, result)
    return lax.select(codes.at_least(entry, codes.FAULT), entry, result), _choose(made, result, _CLEAR)


def with_infinities(entry: Array | None, value: Array, code: Array) -> Array:
    return _choose(is_finite(value), _CLEAR, code if entry is None else lax.max(entry, code))


def by_nan(value: Array, if_nan: Array | None, otherwise: Array | None) -> Array:
    return _choose(is_nan(value), *(_CLEAR if entry is None else entry for entry in (if_nan, otherwise)))


def admitted(value: Array, given: Array | None, code: Array) -> Array:
    found = where_nan(value, code)
    return found if given is None else lax.select(lax.eq(given, _CLEAR), found, given)


def faults(entry: Array) -> Array:
    """Overflows among them."""
    return _choose(codes.at_least(entry, codes.OVERFLOW), entry, _CLEAR)


def decided_by(decision: Array, *, rank: int) -> Array:
    return lax.expand_dims(faults(decision), range(decision.ndim, rank))


def largest_on_nans(entry: Array, value: Array) -> Array:
    return largest(by_nan(value, entry, None))


def mark(entry: Array, serial: Array) -> Array:
    """The codes that mean something after the call: faults, and the NaNs that are none.

    Its own faults all get the call's serial number. If that is 0 they are put in focus, and keep their ticks.
    """
    shift = _choose(codes.below(entry, codes.FAULT), np.uint32(codes.FAULT), _CLEAR)
    own = lax.bitwise_and(codes.at_least(entry, codes.OVERFLOW), codes.below(entry + shift, codes.FAULT_TOP + 1))
    lasting = lax.select(codes.below(entry, codes.NAN_INPUT), entry, faults(entry))
    # Serial numbers are odd, and an overflow's code keeps its parity.
    renamed = serial - shift - _choose(shift != 0, 1 - entry % 2, _CLEAR)
    return _choose(own, _choose(lax.eq(serial, _CLEAR), lax.add(entry, np.uint32(codes.FOCUS)), renamed), lasting)


def with_worst(register: Array, entry: Array) -> Array:
    """The register, or the worst fault among some codes. XLA would copy a chain of these into each of its users."""
    if not isinstance(entry.size, int) or entry.size > _LARGEST_FOLDED:
        entry = lax.max(entry, lax.optimization_barrier(_CLEAR))
    return lax.optimization_barrier(lax.max(register, faults(largest(entry))))


def with_worst_at(register: Array, place: Array, entry: Array, index: Array) -> tuple[Array, Array]:
    worst = with_worst(register, entry)
    return worst, lax.optimization_barrier(lax.select(lax.eq(worst, register), place, lax.optimization_barrier(index)))


def swallowing(register: Array, value: Array, entry: Array, asked: Array, code: Array) -> Array:
    asked_about = lax.bitwise_or(codes.at_least(entry, codes.FOCUS), lax.eq(entry, asked))
    return with_worst(register, where(lax.bitwise_and(is_nan(value), asked_about), lax.optimization_barrier(code)))


def largest(*entries: Array) -> Array:
    merged = functools.reduce(lax.max, entries)
    return codes.largest_along(merged, range(merged.ndim))


def at_largest(keys: Array, values: Array) -> Array:
    return lax.dynamic_index_in_dim(values, lax.argmax(keys, 0, np.int32), keepdims=False)


def vector(*scalars: Array) -> Array:
    return lax.concatenate([lax.reshape(scalar, (1,)) for scalar in scalars], 0)


def worst(*scalars: Array) -> Array:
    return faults(largest(*scalars))
