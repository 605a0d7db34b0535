"""Parts of a program whose faults are known already, so that the checks look past them."""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import Self

from jaxact._src.rewrite.walk import Op


@dataclasses.dataclass(frozen=True)
class Exemption:
    """Unlike `ignore`, it covers only faults that begin here: others are still followed through these operations."""

    nan_makers: frozenset[Op] = frozenset()
    checks: frozenset[Op] = frozenset()  # Those with a hazard, and reports.
    overflows: frozenset[Op] = frozenset()
    inputs: frozenset[int] = frozenset()  # Those that may hold NaNs.
    counted_as: Hashable = None  # If set, each call says whether one of these faults happened.
    holds_for_any_caller: bool = True

    @classmethod
    def union(cls, each: Iterable[Self]) -> Self:
        parts = [(one.nan_makers, one.checks, one.overflows, one.inputs) for one in each]
        return cls(*(frozenset().union(*column) for column in zip(*parts)))  # type: ignore[arg-type]

    @property
    def has_nans(self) -> bool:
        return bool(self.nan_makers or self.inputs)
