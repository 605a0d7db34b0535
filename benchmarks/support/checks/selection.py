"""Which cases of a section the command line asks for."""

import dataclasses
from collections.abc import Iterator, Mapping

# What each case multiplies its main dimension by.
SCALES = {"small": 1, "large": 10}


@dataclasses.dataclass(frozen=True)
class Selection:
    """`small` or `large` picks a size. Any other word picks the cases whose label contains it."""

    words: tuple[str, ...] = ()

    def __contains__(self, label: str) -> bool:
        sizes, names = set(self.words) & set(SCALES), set(self.words) - set(SCALES)
        return all(any(word in label for word in words) for words in (sizes, names) if words)

    def at_each_scale(self, cases: Mapping[str, object]) -> Iterator[tuple[str, str, int]]:
        """The label, name and scale of each chosen case."""
        for name in cases:
            for size, scale in SCALES.items():
                if (label := f"{name}, {size}") in self:
                    yield label, name, scale
