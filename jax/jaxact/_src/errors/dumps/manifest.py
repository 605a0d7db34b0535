"""What a dump says of itself, and its form in JSON. The manual describes the format."""

import dataclasses
import hashlib
import json
import math
from typing import Any

from jaxact._src.errors.diagnose import values
from jaxact._src.errors.diagnose.values import ValueReader
from jaxact._src.errors.report import origin
from jaxact._src.errors.report.origin import Origin

FORMAT = "jaxact.dump"
FORMAT_VERSION = 1

MANIFEST, REPORT, ARGUMENTS = "manifest.json", "report.txt", "arguments.npz"
PROGRAM, FOLLOWING, CAPTURING = "program.exported", "following.exported", "capturing.exported"


class DumpError(ValueError):
    """A folder holds no dump, or one that is damaged or too new."""

    __module__ = "jaxact.errors"


@dataclasses.dataclass(frozen=True)
class Argument:
    name: str
    dtype: str  # Of the array that the programs take, which for a key or a type under 8 bits is not `own_dtype`.
    own_dtype: str  # For a key, the name of its generator.
    is_key: bool
    spec: tuple[Any, ...] = ()  # Its axes of the mesh.


@dataclasses.dataclass(frozen=True)
class MeshShape:
    names: tuple[str, ...]
    sizes: tuple[int, ...]
    axis_types: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How to read the results of the two programs that explain the fault."""

    reader: ValueReader
    code: int  # What `FOLLOWING` gives if the fault recurs, unless it gives `top` less the flat index of the element.
    top: int
    least_answer: int  # The least result that is such an index.
    element: int | None  # The flat index, where later eager operations decided it.
    value_count: int  # Of `Captured.values`.


@dataclasses.dataclass(frozen=True)
class Manifest:
    origin: Origin
    jax_version: str
    x64: bool
    arguments: tuple[Argument, ...] | None  # None if they were lost.
    mesh: MeshShape | None = None
    recipe: Recipe | None = None
    shortfall: str | None = None  # Why there is no recipe.
    checksums: tuple[
        tuple[str, str], ...
    ] = ()  # The SHA-256 of each other file but the arguments, which have their own.


_CLASSES = {
    name: value
    for names in (vars(origin), vars(values), globals())
    for name, value in [*names.items()]
    if isinstance(value, type) and dataclasses.is_dataclass(value)
}


def to_json(manifest: Manifest) -> str:
    plain = _plain(manifest)
    stored = {"format": FORMAT, "version": FORMAT_VERSION, "sha256": checksum(json.dumps(plain).encode())}
    return json.dumps(stored | {"manifest": plain}, indent=1) + "\n"


def from_json(data: bytes) -> Manifest:
    stored = json.loads(data)
    if stored["format"] != FORMAT:
        raise ValueError(f"its format is {stored['format']!r}")
    if stored["version"] > FORMAT_VERSION:
        raise DumpError(
            f"This dump is stored in format {stored['version']}, and this jaxact reads formats up to "
            f"{FORMAT_VERSION}. Upgrade jaxact."
        )
    verify(json.dumps(stored["manifest"]).encode(), stored["sha256"])
    return _revived(stored["manifest"])


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def verify(data: bytes, expected: str) -> None:
    if checksum(data) != expected:
        raise ValueError("its checksum has changed")


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__, **fields}
    if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)):
        return {"type": "complex" if isinstance(value, complex) else "float", "text": str(value)}
    return [*map(_plain, value)] if isinstance(value, tuple | list) else value


def _revived(value: Any) -> Any:
    match value:
        case {"type": "complex" | "float" as kind, "text": text}:
            return complex(text) if kind == "complex" else float(text)
        case {"type": name, **fields}:
            return _CLASSES[name](**{str(key): _revived(field) for key, field in fields.items()})
    return tuple(map(_revived, value)) if isinstance(value, list) else value
