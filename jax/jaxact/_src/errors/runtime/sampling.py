"""Shows some calls of each jitted function to a `Sampler`, just before they run."""

from collections.abc import Sequence
from typing import Any


class Sampler:
    def wants(self, number: int) -> bool:
        """Calls are counted from 1."""
        raise NotImplementedError

    def take(self, name: str, number: int, jaxpr: Any, args: Sequence[Any]) -> None:
        raise NotImplementedError


sampler: Sampler | None = None
