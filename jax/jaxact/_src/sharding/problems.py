"""What a check can find."""

import difflib
import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from jaxact._src.sharding.source import Source

_new, _set = object.__new__, object.__setattr__


class Kind(enum.StrEnum):
    """The kinds of problem. Each equals its name in lower case."""

    UNKNOWN_AXIS = enum.auto()
    REPEATED_AXIS = enum.auto()
    AXIS_TYPE = enum.auto()
    TOO_LONG = enum.auto()
    INDIVISIBLE = enum.auto()
    FALSY_ENTRY = enum.auto()
    UNCONSTRAINED = enum.auto()
    REDUCTION = enum.auto()
    TREE_MISMATCH = enum.auto()
    NOT_A_SPEC = enum.auto()
    NOT_AN_ARRAY = enum.auto()
    OTHER_MESH = enum.auto()
    NO_RULE = enum.auto()
    RULE_CLASH = enum.auto()
    REPLICATED = enum.auto()
    OVER_BUDGET = enum.auto()
    NOT_REPLICATED = enum.auto()
    REFUSED = enum.auto()


class Severity(enum.StrEnum):
    """An error is refused by JAX or cannot be what was meant. A warning runs, and may be intended."""

    ERROR = enum.auto()
    WARNING = enum.auto()


@dataclass(frozen=True)
class Problem:
    """One mistake and its fix. `path` is written as `jax.tree_util.keystr` writes it."""

    kind: Kind
    message: str
    fix: str
    severity: Severity = Severity.ERROR
    path: str = ""
    source: Source | None = None

    def at(self, path: str, source: Source | None = None) -> "Problem":
        placed = _new(Problem)  # A frozen dataclass's own constructor is slower.
        placed.__dict__.update(self.__dict__, path=path, source=source)
        return placed

    @staticmethod
    def warning(kind: Kind, path: str, *wording: Any) -> "Problem":
        """`wording` is a function and its arguments, which give the message and the fix when one is first read."""
        problem = _new(Problem)
        _set(problem, "kind", kind)
        _set(problem, "severity", Severity.WARNING)
        _set(problem, "path", path)
        _set(problem, "_wording", wording)
        return problem

    def __getattr__(self, name: str) -> str:
        fields = self.__dict__
        if name not in ("message", "fix") or "_wording" not in fields:
            raise AttributeError(f"'Problem' object has no attribute {name!r}")
        words, *args = fields["_wording"]
        fields["message"], fields["fix"] = words(*args)
        return fields[name]

    def __str__(self) -> str:
        return ": ".join(str(part) for part in (self.source, self.path, f"{self.message} {self.fix}") if part)


class ShardingError(ValueError):
    """Raised by `Report.raise_if_problems`, with all of them in `problems`."""

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = tuple(problems)


def has_error(problems: Iterable[Problem]) -> bool:
    return any(problem.severity is Severity.ERROR for problem in problems)


def nearest[Name](name: object, candidates: Iterable[Name], similarity: float = 0.6) -> Name | None:
    """The candidate that `name` is most likely a misspelling of."""
    by_spelling = {str(candidate).casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(str(name).casefold(), by_spelling, n=1, cutoff=similarity)
    return by_spelling[matches[0]] if matches else None


def listed(names: Iterable[object]) -> str:
    """The names, quoted, as a phrase: `'a', 'b' and 'c'`."""
    *others, last = map(repr, names)
    return f"{', '.join(others)} and {last}" if others else last
