"""`Quantized`, and its place in Flax's serialization."""

import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxact._src import imports
from jaxact._src.dtypes.placement import Array

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Quantized:
    """An array in a block format. It is a pytree, so it passes through `jit`, `vmap` and `scan`.

    In its parts the blocked axis comes last. Indexing takes from the first axis, unless that is the blocked one.
    """

    data: Array
    """The packed elements: `uint8`, a whole number of blocks in each row."""
    scales: Array
    """One for each block of each row."""
    format: str = dataclasses.field(metadata=_STATIC)
    row_length: int = dataclasses.field(metadata=_STATIC)
    """The size of the blocked axis, before it was padded to whole blocks."""
    tensor_scale: Array | None = None
    """The float32 by which NVFP4 also multiplies, once for each matrix of a stack. None in the other formats."""
    axis: int = dataclasses.field(default=-1, metadata=_STATIC)
    """The blocked axis, counted from the end so that it holds for each layer of a stack."""
    block: int | None = dataclasses.field(default=None, metadata=_STATIC)
    """The size of a block of an integer format. None for the whole axis, and in the other formats."""

    @property
    def shape(self) -> tuple[int, ...]:
        others = self.scales.shape[:-1]
        if (position := len(others) + 1 + self.axis) < 0:
            raise ValueError("The first axis is the blocked one, so it cannot be mapped or scanned.")
        return (*others[:position], self.row_length, *others[position:])

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in jax.tree.leaves(self))

    def __getitem__(self, index: Any) -> "Quantized":
        if isinstance(index, tuple) or index is None or index is Ellipsis or -self.axis == self.scales.ndim:
            raise TypeError("Only the first axis of a `Quantized` can be indexed, and only if it is not blocked.")
        return jax.tree.map(lambda part: part[index] if np.ndim(part) else part, self)

    def __iter__(self) -> Iterator["Quantized"]:
        # Python would otherwise index until it got an error, which a JAX array never gives.
        return (self[i] for i in range(self.shape[0]))


def _register_with_flax() -> None:
    def to_state(quantized: Quantized) -> dict[str, Any]:
        return {field.name: getattr(quantized, field.name) for field in dataclasses.fields(quantized)}

    serialization = sys.modules["flax.serialization"]
    serialization.register_serialization_state(Quantized, to_state, lambda _, state: Quantized(**state))


imports.after_importing("flax.serialization", _register_with_flax)
