"""The table of block formats."""

import dataclasses
import functools
import operator

import _jaxact
import jax

from jaxact._src.dtypes.type_info import TypeInfo, info


@dataclasses.dataclass(frozen=True, eq=False)
class BlockFormat:
    row: int | None  # In the table of the kernels. An integer format has none.
    name: str
    element: TypeInfo
    scale: TypeInfo
    block_size: int
    has_tensor_scale: bool

    def part_shapes(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shapes of the packed elements and of the scales."""
        outer, blocks = shape[:-1], -(-shape[-1] // self.block_size)
        return (*outer, self.element.packed_bytes(blocks * self.block_size)), (*outer, blocks)


BLOCK_FORMATS = {
    name: BlockFormat(row, name, info(element), info(scale), block_size, has_tensor_scale)
    for row, (name, element, scale, block_size, has_tensor_scale) in enumerate(_jaxact.block_formats())
}
_ALIASES = {"mxfp8": "mxfp8_e4m3", "mxfp6": "mxfp6_e2m3", "mxfp4_e2m1": "mxfp4"}
_BY_NAME = BLOCK_FORMATS | {alias: BLOCK_FORMATS[name] for alias, name in _ALIASES.items()}
_INTEGERS = ("int8", "int4")


def block_format(name: str, row_length: int, block: int | None = None) -> BlockFormat:
    if block is not None and (block := operator.index(block)) < 1:
        raise ValueError(f"A block has at least one element, not {block}.")
    if (lowercase := str(name).lower()) in _INTEGERS:
        a_byte = 8 // info(lowercase).bits
        if block is not None and block % a_byte:
            raise ValueError(f"A block of {lowercase} fills whole bytes, so its size must be even, not {block}.")
        whole = jax.core.max_dim(row_length + -row_length % a_byte, a_byte)
        return _integer_format(lowercase, jax.core.min_dim(block, whole) if block else whole)
    if (found := _BY_NAME.get(lowercase)) is None:
        raise ValueError(f"{name!r} is not a block format. They are {', '.join([*BLOCK_FORMATS, *_INTEGERS])}.")
    if block not in (None, found.block_size):
        raise ValueError(f"A block of {found.name} has {found.block_size} elements, not {block}.")
    return found


@functools.lru_cache(1024)
def _integer_format(name: str, block_size: int) -> BlockFormat:
    return BlockFormat(None, name, info(name), info("float32"), block_size, has_tensor_scale=False)
