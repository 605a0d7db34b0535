"""Opens a dump, and explains its fault again."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding

from jaxact._src.errors.dumps import manifest as files
from jaxact._src.errors.dumps.manifest import DumpError, Manifest, Recipe
from jaxact._src.errors.passes.capture import Captured
from jaxact._src.errors.report.origin import Origin


def load(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The arguments of a call that `--dump` saved, by the names that reports use, such as `params['w']`.

    Args:
      folder: one dump, or the folder that was given to `--dump`, which stands for its latest.

    Returns:
      Whole NumPy arrays, however they were sharded. Random keys are JAX's.

    Raises:
      DumpError: if there is no dump, or it is damaged, or it holds no arguments.
    """
    dump = Dump.open(folder)
    found: dict[str, Any] = {}
    for argument, array in zip(dump.manifest.arguments or (), dump.arrays()):
        if argument.is_key:
            found[argument.name] = jax.random.wrap_key_data(jnp.asarray(array), impl=argument.own_dtype)
        else:
            found[argument.name] = array.astype(jnp.dtype(argument.own_dtype), copy=False)
    return found


@dataclasses.dataclass(frozen=True)
class Dump:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, given: str | os.PathLike[str]) -> "Dump":
        folder = Path(given)
        if not folder.is_dir():
            raise DumpError(f"There is no dump in {str(folder)!r}: it is not a folder.")
        numbered = [path for path in folder.iterdir() if path.name.isdecimal() and path.is_dir()]
        folder = max(numbered, key=lambda path: int(path.name), default=folder)
        if not any((folder / name).exists() for name in (files.MANIFEST, files.ARGUMENTS)):
            raise DumpError(f"There is no dump in {str(folder)!r}: it has no {files.MANIFEST}.")
        with _reading(folder, files.MANIFEST):
            manifest = files.from_json((folder / files.MANIFEST).read_bytes())
        for name, checksum in manifest.checksums:
            with _reading(folder, name):
                files.verify((folder / name).read_bytes(), checksum)
        return cls(folder, manifest)

    @property
    def device_count(self) -> int:
        return math.prod(self.manifest.mesh.sizes) if self.manifest.mesh else 1

    def arrays(self) -> list[np.ndarray]:
        """As the programs take them."""
        if self.manifest.arguments is None:
            raise DumpError(f"The dump in {str(self.folder)!r} has only a report: {self.manifest.shortfall}.")
        with (
            _reading(self.folder, files.ARGUMENTS),
            np.load(self.folder / files.ARGUMENTS, allow_pickle=False) as saved,
        ):
            return [saved[str(i)].view(jnp.dtype(a.dtype)) for i, a in enumerate(self.manifest.arguments)]

    def explain(self, recipe: Recipe) -> Origin | None:
        """The origin, with the element and the values of a new run. None if the fault does not recur in that."""
        with jax.enable_x64(self.manifest.x64):
            following, capturing = map(self._program, (files.FOLLOWING, files.CAPTURING))
            args = self._placed(following)
            [answer] = map(int, jax.jit(following.call)(*args))
            if answer != recipe.code and answer < recipe.least_answer:
                return None
            results = [*map(np.asarray, jax.jit(capturing.call)(*args))]
        reader = recipe.reader
        layout = Captured(0, 0, 0, [0] * len(reader.loops), 0, [0] * recipe.value_count, [0] * len(reader.measured))
        if not (seen := layout.like(results)).found:
            return None
        answered = recipe.top - answer if answer >= recipe.least_answer else None
        facts = reader.facts(seen, reader.element(seen, answered if recipe.element is None else recipe.element))
        # The values of imported checks only say which line it was, and that is in the origin.
        return (
            self.manifest.origin if reader.shows == "predicate" else dataclasses.replace(self.manifest.origin, **facts)
        )

    def _program(self, name: str) -> jax.export.Exported:
        try:
            return jax.export.deserialize(bytearray((self.folder / name).read_bytes()))
        except (ValueError, NotImplementedError) as error:
            raise DumpError(
                f"jax {jax.__version__} cannot load the programs that jax {self.manifest.jax_version} saved ({error}). "
                f"The report is in {str(self.folder / files.REPORT)!r}."
            ) from error

    def _placed(self, program: jax.export.Exported) -> list[Any]:
        arrays, shape = self.arrays(), self.manifest.mesh
        if [(x.shape, x.dtype) for x in arrays] != [(aval.shape, aval.dtype) for aval in program.in_avals]:
            raise DumpError(f"The dump in {str(self.folder)!r} is damaged: its arguments do not fit its program.")
        devices = self._devices(program.platforms)
        if shape is None:
            return [jax.device_put(array, devices[0]) for array in arrays]
        mesh = Mesh(np.reshape(devices, shape.sizes), shape.names, tuple(AxisType[kind] for kind in shape.axis_types))
        specs = (jax.P(*argument.spec) for argument in self.manifest.arguments or ())
        return [jax.device_put(array, NamedSharding(mesh, spec)) for array, spec in zip(arrays, specs)]

    def _devices(self, platforms: Sequence[str]) -> Sequence[Any]:
        """Of the first platform that has enough."""
        for platform in platforms:
            with contextlib.suppress(RuntimeError):  # There is no such back end.
                if len(devices := jax.local_devices(backend=platform)) >= self.device_count:
                    return devices[: self.device_count]
        raise DumpError(f"This dump runs only on {self.device_count} of {' or '.join(platforms)} devices.")


@contextlib.contextmanager
def _reading(folder: Path, name: str) -> Iterator[None]:
    try:
        yield
    except (DumpError, MemoryError):
        raise
    except Exception as error:  # Parsers fail on bad bytes in many ways.
        reason = "it is missing" if isinstance(error, FileNotFoundError) else f"{type(error).__name__}: {error}"
        raise DumpError(f"The dump in {str(folder)!r} is damaged: {name} cannot be read ({reason}).") from error
