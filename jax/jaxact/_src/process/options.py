"""The settings of a whole process, from flags, arguments and `pyproject.toml`. Reading them does not import JAX."""

import dataclasses
import difflib
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from jaxact._src.errors.report.allow_rules import AllowRule
from jaxact._src.errors.report.origin import BEHAVIORS, CATEGORIES

_PATHS = ("log", "dump")
_KEYS = (*CATEGORIES, "strict", "allow", *_PATHS)


@dataclasses.dataclass(frozen=True)
class Options:
    nan: str = "raise"
    divide: str = "raise"
    oob: str = "raise"
    overflow: str | None = None  # A warning, unless that is `strict`.
    strict: bool = False
    allow: tuple[str, ...] = ()
    log: str | None = None
    dump: str | None = None
    json: str | None = None
    accurate: bool = False
    precision: bool = False

    @classmethod
    def of_the_project(cls, *starts: str | os.PathLike[str]) -> Self:
        """From the nearest `pyproject.toml` with a `[tool.jaxact]`, above one of `starts` or the working directory."""
        folders = [Path(start).absolute() for start in (*starts, ".")]
        for path in (above / "pyproject.toml" for folder in folders for above in (folder, *folder.parents)):
            try:
                if path.is_file() and (table := _table_in(path)) is not None:
                    return cls().updated(table, path.parent)
            except (OSError, ValueError) as error:
                raise ValueError(f"{path}: {error}") from None
        return cls()

    def updated(self, given: Mapping[str, Any], folder: Path = Path()) -> Self:
        """With the values that are not None. Rules are added, and paths are taken from `folder`."""
        changes = {key: _checked(key, value, folder) for key, value in given.items() if value is not None}
        changes["allow"] = tuple(dict.fromkeys([*self.allow, *changes.get("allow", ())]))
        return dataclasses.replace(self, **changes)

    @property
    def rules(self) -> list[AllowRule]:
        return [*map(AllowRule.parse, self.allow)]

    def check_paths(self) -> None:
        """A month into a run is too late to learn that its report cannot be written."""
        for name, path in (("log", self.log), ("json", self.json)):
            try:
                if path:
                    open(path, "a").close()
            except OSError as error:
                raise ValueError(f"cannot write the {name} file {path!r}: {error.strerror}") from None
        if self.dump:
            nearest = next(path for path in (Path(self.dump), *Path(self.dump).parents) if os.path.lexists(path))
            if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
                raise ValueError(f"cannot write dumps in {self.dump!r}: {str(nearest)!r} is not a writable folder")


def _table_in(path: Path) -> Mapping[str, Any] | None:
    tools = tomllib.loads(path.read_text("utf-8-sig")).get("tool")
    table = tools.get("jaxact") if isinstance(tools, dict) else None
    if not isinstance(table, dict | None):
        raise ValueError("tool.jaxact must be a table.")
    for key in table or ():
        if key not in _KEYS:
            advice = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(key.lower(), _KEYS, 1))
            raise ValueError(f"[tool.jaxact] has no setting {key!r}.{advice} The settings are {', '.join(_KEYS)}.")
    return table


def _checked(key: str, value: Any, folder: Path) -> Any:
    if key in CATEGORIES and not (isinstance(value, str) and value in BEHAVIORS):
        raise ValueError(f"{key} must be {' or '.join(map(repr, BEHAVIORS))}, not {value!r}.")
    if key == "strict" and not isinstance(value, bool):
        raise ValueError(f"strict must be true or false, not {value!r}.")
    if key == "allow":
        rules = [*value] if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]
        if not all(isinstance(rule, str) for rule in rules):
            raise ValueError(f"allow must be a list of rules, such as ['nan:train.py:41'], not {value!r}.")
        return [AllowRule.parse(rule).text for rule in rules]
    if key in (*_PATHS, "json"):
        if not (isinstance(value, str | os.PathLike) and os.fspath(value)):
            raise ValueError(f"{key} must be a path, not {value!r}.")
        return os.path.abspath(folder / os.path.expanduser(value))
    return value
