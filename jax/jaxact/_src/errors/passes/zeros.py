"""Finds the rows of a value that are all zeros, from the mask that made them so and without reading the value.

In a backward pass a masked token's gradient is zero in every layer. That is one bit for each token, and it can be
followed for almost nothing.
"""

import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal

from jaxact._src.errors.analysis import operations
from jaxact._src.errors.passes import axes, codes
from jaxact._src.rewrite.builder import Atom, Builder, literal, type_of
from jaxact._src.rewrite.rebuild import axes_of, widened
from jaxact._src.rewrite.walk import Graph, Op

_DEEPEST = 24  # Operations; what is found on the way is remembered, so a long chain is still followed whole.
_KEEP_ZEROS = operations.IDENTITIES | {"abs", "convert_element_type", "div", "neg", "square"}


class Zeros:
    """`read` gives the atom to use for a value of the program's."""

    def __init__(self, graph: Graph, builder: Builder, read: Callable[[Atom], Atom]) -> None:
        self._graph, self._builder, self._read = graph, builder, read

    def of(self, atom: Atom, kept: Collection[int], depth: int = _DEEPEST) -> Atom | None:
        """A boolean shadow that spans no more than the `kept` axes, or None if no part is known to be zero.

        Where it is true, all of the value is zero, unless a zero met an infinity and made a NaN.
        """
        if isinstance(atom, Literal):
            return None if np.any(atom.val) else widened(self._builder, literal(True, np.bool_), atom, ())
        spanned = axes_of(atom) or frozenset()
        key = Zeros, atom, spanned.intersection(kept)
        if key not in self._builder.memo:
            self._builder.memo[key] = self._find(atom, key[2], key[2] == spanned, depth)
        return self._builder.memo[key]

    def _find(self, atom: Atom, kept: frozenset[int], is_whole: bool, depth: int) -> Atom | None:
        op = self._graph.producer(atom)
        if op and (pairs := axes.moved_axes(op)) is not None:
            return self._through(op.inputs[0], pairs, atom, kept, depth)
        if op and depth and not is_whole and (rule := _RULES.get(op.name)):
            found = rule(self, op, kept, depth - 1)  # It may be that of a scalar operand.
            return found and widened(self._builder, found, atom, axes_of(found))
        is_float = jnp.issubdtype(type_of(atom).dtype, jnp.inexact)
        # Reading an activation or a weight would cost a pass, for zeros that it does not have.
        is_hopeless = is_float and (not kept or (op is not None and op.name in operations.ELEMENTWISE))
        if is_hopeless and not is_whole:
            return None
        return self._builder.emit(_all_zero, self._read(atom), kept=tuple(sorted(kept)))

    def _through(self, operand: Atom, pairs: axes.Pairs, result: Atom, kept: frozenset[int], depth: int) -> Atom | None:
        found = self.of(operand, [source for source, target in pairs if target in kept], depth)
        return found and self._builder.emit(_moved, found, dimensions=pairs, rank=type_of(result).ndim)

    def _either(self, found: Iterable[Atom | None]) -> Atom | None:
        present = list(filter(None, found))
        return self._builder.emit(_combined, *present, combine=lax.bitwise_or) if present else None

    def both(self, atoms: Iterable[Atom], kept: Collection[int], depth: int = _DEEPEST) -> Atom | None:
        found = [self.of(atom, kept, depth) for atom in atoms]
        return self._builder.emit(_combined, *found, combine=lax.bitwise_and) if all(found) else None

    def _kept(self, op: Op, kept: frozenset[int], depth: int) -> Atom | None:
        return self.of(op.inputs[0], kept, depth) if len(op.outputs) == 1 else None

    def _product(self, op: Op, kept: frozenset[int], depth: int) -> Atom | None:
        return self._either(self.of(atom, kept, depth) for atom in op.inputs)

    def _sum(self, op: Op, kept: frozenset[int], depth: int) -> Atom | None:
        return self.both(op.inputs, kept, depth)

    def _choice(self, op: Op, kept: frozenset[int], depth: int) -> Atom | None:
        chooser, *cases = op.inputs
        found = [self.both(cases, kept, depth)]
        if len(cases) == 2 and (if_false := self.of(cases[0], kept, depth)):
            false = self.of(chooser, kept, depth)
            found.append(false and self._builder.emit(_combined, false, if_false, combine=lax.bitwise_and))
        return self._either(found)

    def _reduction(self, op: Op, kept: frozenset[int], depth: int) -> Atom | None:
        return self._through(op.inputs[0], axes.kept_by_reduction(op), op.outputs[0], kept, depth)

    def _contraction(self, op: Op, kept: frozenset[int], depth: int) -> Atom | None:
        sides = zip(op.inputs, axes.kept_by_contraction(op))
        return self._either(self._through(atom, pairs, op.outputs[0], kept, depth) for atom, pairs in sides)

    def _reshape(self, op: Op, kept: frozenset[int], depth: int) -> Atom | None:
        groups = axes.reshaped_groups(op)
        whole = [(old, new) for old, new in groups if kept.issuperset(new)]
        found = self.of(op.inputs[0], [axis for old, _ in whole for axis in old], depth)
        return found and axes.reshaped(self._builder, found, op)


_RULES: dict[str, Callable[..., Atom | None]] = {
    **dict.fromkeys(_KEEP_ZEROS, Zeros._kept),
    **dict.fromkeys(["add", "add_any", "sub"], Zeros._sum),
    "and": Zeros._product,
    "dot_general": Zeros._contraction,
    "mul": Zeros._product,
    "reduce_sum": Zeros._reduction,
    "reshape": Zeros._reshape,
    "select_n": Zeros._choice,
}


def _all_zero(value: Array, *, kept: tuple[int, ...]) -> Array:
    nonzero = lax.convert_element_type(lax.ne(value, lax.full((), 0, value.dtype)), codes.DTYPE)
    return lax.eq(codes.spread_along(nonzero, dimensions=tuple(zip(kept, kept)), rank=value.ndim), np.uint32(0))


def _moved(found: Array, *, dimensions: axes.Pairs, rank: int) -> Array:
    kept = lax.squeeze(found, [axis for axis in range(found.ndim) if axis not in dict(dimensions)])
    return codes.moved_to(kept, dimensions=dimensions, rank=rank)


def _combined(*found: Array, combine: Any) -> Array:
    return functools.reduce(combine, found)
