"""Bounds on every value of a program, so that checks which cannot fail are left out."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal, Var

from jaxact._src.errors.analysis import operations
from jaxact._src.rewrite.builder import Atom, type_of
from jaxact._src.rewrite.walk import Block, Graph, Op

_LARGEST_CONSTANT = 1 << 16  # Elements; reading larger constants would slow the first call.


@dataclasses.dataclass(frozen=True, slots=True)
class Range:
    """Every element is within `low` and `high`, or is a NaN if `nan`."""

    low: float
    high: float
    nan: bool = False

    @property
    def finite(self) -> bool:
        return not self.nan and math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def nonzero(self) -> bool:
        return self.low > 0 or self.high < 0

    def within(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high


ANYTHING = Range(-math.inf, math.inf, nan=True)


class Ranges:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[Var, Range] = {}
        self._block(graph.main)

    def __getitem__(self, atom: Atom) -> Range:
        if isinstance(atom, Literal):
            return _of_constant(atom.val, atom)
        return self._known.get(atom) or _of_type(atom)

    def _block(self, block: Block) -> None:
        for var, value in block.constants.items():
            self._known[var] = _of_constant(value, var)
        for op in block.ops:
            if op.bodies:
                self._nested(op)
            elif op.outputs and all(map(_is_real, op.outputs)) and (found := self._leaf(op)):
                self._known.update({var: _rounded(found, var) for var in op.outputs})

    def _nested(self, op: Op) -> None:
        for body in op.bodies:
            for position, (outer, inner) in enumerate(zip(op.operands, body.inputs)):
                carried = position - op.fixed
                if not 0 <= carried < op.carried:
                    self._known[inner] = self[outer]
                elif op.name == "scan" and (counter := self._counter(op, outer, inner, body.outputs[carried])):
                    self._known[inner] = _rounded(counter, inner)
            self._block(body)
        for position in range(op.carried, len(op.outputs)):
            self._known[op.outputs[position]] = _union(self[body.outputs[position]] for body in op.bodies)

    def _counter(self, scan: Op, start: Atom, inner: Var, following: Atom) -> Range | None:
        """The range of an integer that a scan advances by a constant, as `fori_loop` does."""
        step, length = self._graph.producer(following), scan.params["length"]
        if step is None or step.name != "add" or step.inputs[0] is not inner or not isinstance(length, int):
            return None
        if not isinstance(step.inputs[1], Literal) or not jnp.issubdtype(type_of(inner).dtype, jnp.integer):
            return None
        return _add(self[start], _multiply(self[step.inputs[1]], Range(0, max(length - 1, 0))))

    def _wrapped_index(self, select: Op) -> Range | None:
        """The range of `where(i < 0, i + size, i)`, which is how JAX reads a negative index."""
        test, index, shift = (
            self._graph.producer(select.inputs[0]),
            select.inputs[1],
            self._graph.producer(select.inputs[-1]),
        )
        if not (
            test and shift and (test.name, shift.name) == ("lt", "add") and test.inputs[0] is index is shift.inputs[0]
        ):
            return None
        if self[test.inputs[1]] != Range(0, 0) or not jnp.issubdtype(type_of(index).dtype, jnp.integer):
            return None
        return _union(
            [_maximum(self[index], Range(0, 0)), _add(_minimum(self[index], Range(-1, -1)), self[shift.inputs[1]])]
        )

    def _sums_a_softmax(self, total: Op) -> bool:
        """In `exp(x - x.max(axes, keepdims=True)).sum(axes)`, one term is 1 unless it is a NaN."""
        maker, axes, shape = self._graph.producer, total.params["axes"], type_of(total.inputs[0]).shape
        power = maker(total.inputs[0])
        shifted = maker(power.inputs[0]) if power and power.name in ("exp", "accurate_exp") else None
        if shifted is None or shifted.name != "sub" or not all(isinstance(shape[a], int) and shape[a] for a in axes):
            return False
        kept, step = tuple(axis for axis in range(len(shape)) if axis not in axes), maker(shifted.inputs[1])
        while step and step.name != "reduce_max":
            starts_low = step.name == "max" and self[step.inputs[0]].high == -math.inf
            lines_up = step.name == "broadcast_in_dim" and step.params["broadcast_dimensions"] == kept
            step = maker(step.inputs[-1]) if starts_low or lines_up or step.name == "stop_gradient" else None
        return step is not None and step.inputs[0] is shifted.inputs[0] and step.params["axes"] == axes

    def _leaf(self, op: Op) -> Range | None:
        name = op.name.removeprefix("accurate_")
        if name == "select_n" and (chooser := self[op.inputs[0]]).low == chooser.high:
            return self[op.inputs[1 + min(max(int(chooser.low), 0), len(op.inputs) - 2)]]
        if name == "select_n" and (wrapped := self._wrapped_index(op)):
            return wrapped
        if name == "ppermute" or (name == "gather" and op.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP):
            return None
        if (moved := operations.moved_operands(op)) is not None:
            return _union(self[atom] for atom in moved)
        if not all(map(_is_real, op.inputs)):
            return None
        if name in _POSITIONS:
            size = _POSITIONS[name](op)
            return Range(0, max(size - 1, 0)) if isinstance(size, int) else None
        operands = [self[atom] for atom in op.inputs]
        if name == "convert_element_type":
            return _convert(operands[0], op.params["new_dtype"])
        if name == "mul" and op.inputs[0] is op.inputs[1]:
            return _power(operands[0], 2)
        if name == "integer_pow":
            return _power(operands[0], op.params["y"])
        if name == "reduce_sum" and self._sums_a_softmax(op):
            return Range(0.5, 2 * math.prod(type_of(op.inputs[0]).shape[axis] for axis in op.params["axes"]), nan=True)
        if name == "reduce_sum":
            count = math.prod(type_of(op.inputs[0]).shape[axis] for axis in op.params["axes"])
            # Each addition rounds, so a sum of floats is only sure to be as far from zero as one term.
            times = Range(min(count, 1), math.inf) if isinstance(count, int) else None
            return times and _multiply(
                operands[0], times if operations.can_be_nan(op.outputs[0]) else Range(count, count)
            )
        return _RULES[name](*operands) if name in _RULES else None


def _is_real(atom: Atom) -> bool:
    return operations.is_array(atom) and _limits(type_of(atom).dtype) is not None


@functools.cache
def _limits(dtype: Any) -> Range | None:
    if dtype == np.bool_:
        return Range(0, 1)
    if jnp.issubdtype(dtype, jnp.integer):
        return Range(jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    return ANYTHING if jnp.issubdtype(dtype, jnp.floating) else None


def _of_type(atom: Atom) -> Range:
    return (_limits(type_of(atom).dtype) if operations.is_array(atom) else None) or ANYTHING


def _of_constant(value: Any, atom: Atom) -> Range:
    if not _is_real(atom) or not isinstance(value, np.ndarray | np.generic | int | float):
        return _of_type(atom)
    if not 0 < np.size(value) <= _LARGEST_CONSTANT:
        return _of_type(atom)
    with np.errstate(all="ignore"):
        values = np.asarray(value).astype(type_of(atom).dtype)
        values = values if values.dtype in (np.int64, np.uint64) else values.astype(np.float64)
    whole = _of_type(atom) is not ANYTHING
    low, high = (int(x) if whole else float(x) for x in (values.min(), values.max()))
    return ANYTHING if math.isnan(low) else _flushed(Range(low, high), atom)


def _rounded(exact: Range, atom: Atom) -> Range:
    """Allows for wrapping, rounding and overflow in the value's own type."""
    limits = _of_type(atom)
    if limits is not ANYTHING:
        fits = exact.within(limits.low, limits.high) and not exact.nan
        return Range(math.trunc(exact.low), math.trunc(exact.high)) if fits else limits
    if type_of(atom).dtype.itemsize == 1:
        return ANYTHING  # Some of these overflow to NaN, inside a function too.
    largest, slack, _ = _float_limits(type_of(atom).dtype)
    low, high = exact.low * (1 - math.copysign(slack, exact.low)), exact.high * (1 + math.copysign(slack, exact.high))
    low = min(low, largest) if low >= -largest else -math.inf
    high = max(high, -largest) if high <= largest else math.inf
    return _flushed(Range(low, high, exact.nan), atom)


def _flushed(bounds: Range, atom: Atom) -> Range:
    if _of_type(atom) is not ANYTHING:
        return bounds
    *_, tiny = _float_limits(type_of(atom).dtype)
    return Range(0 if 0 < bounds.low < tiny else bounds.low, 0 if -tiny < bounds.high < 0 else bounds.high, bounds.nan)


@functools.cache
def _float_limits(dtype: Any) -> tuple[float, float, float]:
    info = jnp.finfo(dtype)
    return float(info.max), min(8 * float(info.eps), 1.0), float(info.tiny)


def _union(ranges: Iterable[Range]) -> Range:
    lows, highs, nans = zip(*((r.low, r.high, r.nan) for r in ranges))
    return Range(min(lows), max(highs), any(nans))


def _spanning(corners: Iterable[float], nan: bool) -> Range:
    values = list(corners)
    return ANYTHING if any(map(math.isnan, values)) else Range(min(values), max(values), nan)


def _add(x: Range, y: Range) -> Range:
    return _spanning([x.low + y.low, x.high + y.high], x.nan or y.nan or not (x.finite or y.finite))


def _negate(x: Range) -> Range:
    return Range(-x.high, -x.low, x.nan)


def _multiply(x: Range, y: Range) -> Range:
    corners = (a * b if a and b else 0 for a in (x.low, x.high) for b in (y.low, y.high))
    return _spanning(corners, not (x.finite and y.finite))


def _divide(x: Range, y: Range) -> Range | None:
    if not y.nonzero:
        return None
    quotient = _multiply(x, Range(1 / y.high, 1 / y.low, y.nan))
    # Integer division rounds towards zero, and large integers lose digits as floats.
    return _multiply(_union([quotient, Range(0, 0)]), Range(1, 1 + 1e-12))


def _remainder(x: Range, y: Range) -> Range | None:
    if not (y.nonzero and x.finite and y.finite):
        return None
    most = max(-y.low, y.high)
    return Range(max(min(x.low, 0), -most), min(max(x.high, 0), most))


def _absolute(x: Range) -> Range:
    return Range(max(x.low, -x.high, 0), max(-x.low, x.high), x.nan)


def _power(x: Range, exponent: int) -> Range | None:
    if not 0 < exponent <= 8:
        return None
    base = x if exponent % 2 else _absolute(x)
    return Range(math.prod([base.low] * exponent), math.prod([base.high] * exponent), x.nan)


def _maximum(x: Range, y: Range) -> Range:
    return Range(max(x.low, y.low), max(x.high, y.high), x.nan or y.nan)


def _minimum(x: Range, y: Range) -> Range:
    return _negate(_maximum(_negate(x), _negate(y)))


def _less(x: Range, y: Range) -> Range | None:
    if x.low >= y.high:
        return Range(0, 0)
    return Range(1, 1) if x.high < y.low and not (x.nan or y.nan) else None


def _convert(x: Range, dtype: Any) -> Range | None:
    if jnp.issubdtype(dtype, jnp.floating):
        return x if operations.has_nan(dtype) and float(jnp.finfo(dtype).min) < 0 else None
    return Range(math.trunc(x.low), math.trunc(x.high)) if x.finite and dtype != np.bool_ else None


def _bounded(low: float, high: float) -> Callable[[Range], Range]:
    return lambda x: Range(low, high, not x.finite)


_RULES: dict[str, Callable[..., Range | None]] = {
    "abs": _absolute,
    "add": _add,
    "add_any": _add,
    "clamp": lambda low, x, high: _minimum(_maximum(x, low), high),
    "cos": _bounded(-1, 1),
    "div": _divide,
    "erf": _bounded(-1, 1),
    "exp": lambda x: Range(0, math.exp(x.high) if x.high < 700 else math.inf, x.nan),
    "logistic": _bounded(0, 1),
    "lt": _less,
    "max": _maximum,
    "min": _minimum,
    "mul": _multiply,
    "neg": _negate,
    "rem": _remainder,
    "scatter-add": lambda x, _, addends: _add(x, _multiply(addends, Range(0, math.inf))),
    "sin": _bounded(-1, 1),
    "sqrt": lambda x: Range(math.sqrt(max(x.low, 0)), math.sqrt(max(x.high, 0)), x.nan or x.low < 0),
    "square": lambda x: _power(x, 2),
    "sub": lambda x, y: _add(x, _negate(y)),
    "tanh": _bounded(-1, 1),
}

# Operations that give a position along an axis, and the size of that axis.
_POSITIONS: dict[str, Callable[[Op], Any]] = {
    "argmax": lambda op: type_of(op.inputs[0]).shape[op.params["axes"][0]],
    "argmin": lambda op: type_of(op.inputs[0]).shape[op.params["axes"][0]],
    "iota": lambda op: op.params["shape"][op.params["dimension"]],
}
