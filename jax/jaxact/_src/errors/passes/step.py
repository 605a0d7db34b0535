"""What the rules of `propagation` are given, and the table that holds them."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Literal

from jaxact._src.errors.passes import codes
from jaxact._src.errors.passes.zeros import Zeros
from jaxact._src.rewrite.builder import Atom, Builder, bare_var, type_of
from jaxact._src.rewrite.rebuild import axes_of, shape_spanning, widened
from jaxact._src.rewrite.walk import Graph, Op

type Codes = Sequence[Atom | None]


@dataclasses.dataclass(frozen=True)
class Step:
    """One operation, with the codes of its operands. None stands for all zeros.

    With `zeros`, a code is kept in the shape of its cause: it is discarded only where a whole row is known to be
    masked, and a NaN that the masking makes is for a test to find. Without, every element is looked at.
    """

    graph: Graph
    builder: Builder
    op: Op
    given: Codes
    zeros: Zeros | None = None

    def largest(self, entries: Codes, like: Atom) -> Atom | None:
        return largest(self.builder, entries, like)

    def along(self, entry: Atom | None, dimensions: Iterable[tuple[int, int]], like: Atom) -> Atom | None:
        pairs, rank = tuple(dimensions), type_of(like).ndim
        return entry and self.builder.emit(codes.spread_along, entry, dimensions=pairs, rank=rank)

    def spanning(self, position: int, spanned: Collection[int] | None = None) -> Atom:
        """The codes of an operand, written out along these axes, or along all."""
        return widened(self.builder, self.given[position] or codes.constant(0), self.op.inputs[position], spanned)

    def spanned(self, *positions: int) -> set[int]:
        return {axis for position in positions for axis in axes_of(self.given[position]) or ()}

    def applied(self, inputs: Sequence[Atom], spanned: Collection[int] | None = None, **changes: Any) -> list[Atom]:
        """Applies the operation itself to codes."""
        op = self.op
        shapes = (type_of(var).shape if spanned is None else shape_spanning(var, spanned) for var in op.outputs)
        outputs = [bare_var(shape, codes.DTYPE) for shape in shapes]
        primitive = changes.pop("primitive", None)
        unsharded = {name: None for name in ("sharding", "out_sharding") if name in op.params}
        params = changes.pop("params", None) or op.params | unsharded | changes
        self.builder.add(op.eqn.replace(list(inputs), outputs, primitive, params))
        return [*outputs]


type Rule = Callable[[Step], Codes]

RULES: dict[str, Rule] = {}


def largest(builder: Builder, entries: Codes, like: Atom) -> Atom | None:
    """The elementwise maximum, as a shadow of `like`."""
    present: list[Atom] = list(dict.fromkeys(entry for entry in entries if entry and not isinstance(entry, Literal)))
    present += [entry for entry in entries if isinstance(entry, Literal)]
    if not present:
        return None
    merged = present[0] if len(present) == 1 else builder.emit(maximum, *present)
    return merged if type_of(merged).ndim else widened(builder, merged, like, ())


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def maximum(*given: Array) -> Array:
    return functools.reduce(lax.max, given)


def equals(value: Array, expected: int) -> Array:
    return lax.eq(value, lax.full((), expected, value.dtype))


def select_among(which: Array, *cases: Any) -> Array:
    shape = lax.broadcast_shapes(which.shape, *(case.shape for case in cases))
    return lax.select_n(*(jnp.broadcast_to(x, shape) for x in (which, *cases)))
