"""The rules that excuse a site, written `KIND:FILE_GLOB[:LINE_OR_FUNCTION]`."""

import dataclasses
import fnmatch
import os
import re
from collections.abc import Collection, Iterable
from typing import Protocol, Self

from jaxact._src.errors.report.origin import CATEGORIES

_FORM = "KIND:FILE_GLOB[:LINE_OR_FUNCTION], as in 'nan:train.py:41'"
_FUNCTION = re.compile(r"(?:[\w<>]+\.)*([^\W\d]\w*|<\w+>)")


class Place(Protocol):
    @property
    def file(self) -> str: ...
    @property
    def line(self) -> int: ...
    @property
    def function(self) -> str: ...


@dataclasses.dataclass(frozen=True)
class AllowRule:
    text: str
    kinds: frozenset[str]
    files: str  # A glob for a whole path, or for its last parts.
    within: int | str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        def refusal(reason: str) -> ValueError:
            return ValueError(f"The allow rule {text!r} {reason}. A rule is {_FORM}.")

        kind, *rest = (part.strip() for part in text.split(":"))
        if kind.lower() not in ("*", *CATEGORIES):
            raise refusal(f"starts with {kind!r}, and not with {', '.join(CATEGORIES)} or *")
        files, within = (":".join(rest[:-1]), rest[-1]) if len(rest) > 1 else ("".join(rest), None)
        if not files:
            raise refusal("names no file")
        files = os.path.abspath(files) if files.startswith(("./", "../")) else os.path.expanduser(files)
        files += "*" * files.endswith("/")
        kinds = frozenset(CATEGORIES if kind == "*" else [kind.lower()])
        if within is None or (within.isdecimal() and int(within) > 0):
            return cls(text, kinds, files, None if within is None else int(within))
        if not (function := _FUNCTION.fullmatch(within)):
            raise refusal(f"ends with {within!r}, which is neither a line number nor a function's name")
        return cls(text, kinds, files, function[1])

    def matches(self, kinds: Collection[str], places: Iterable[Place]) -> bool:
        return not self.kinds.isdisjoint(kinds) and any(map(self._covers, places))

    def _covers(self, place: Place) -> bool:
        is_within = self.within in (None, place.line, place.function)
        return is_within and any(fnmatch.fnmatchcase(place.file, glob) for glob in (self.files, f"*/{self.files}"))


def never_matched(rule: AllowRule) -> str:
    return f"jaxact: the allow rule {rule.text!r} never matched a fault"
