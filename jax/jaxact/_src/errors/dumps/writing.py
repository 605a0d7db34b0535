"""Saves a failing call: its arguments, its report, and as exports the program and the replays that explain it."""

import contextlib
import dataclasses
import errno
import itertools
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr
from jax.sharding import NamedSharding

from jaxact._src.compat import jax_internals, jaxpr_internals
from jaxact._src.errors.analysis.arrays import to_host
from jaxact._src.errors.diagnose import explain, replays
from jaxact._src.errors.diagnose.findings import Finding
from jaxact._src.errors.diagnose.questions import Questions
from jaxact._src.errors.diagnose.record import Record
from jaxact._src.errors.dumps import manifest as files
from jaxact._src.errors.dumps.manifest import Argument, Manifest, MeshShape, Recipe
from jaxact._src.errors.passes import code_ops, codes, portable, recall
from jaxact._src.errors.report.exceptions import JaxValueError, full_report
from jaxact._src.rewrite.builder import type_of


def save(error: JaxValueError, finding: Finding | None, folder: Path) -> Path | None:
    """The new dump, in the next free number under `folder`. Of the processes that share a call, the first writes it."""
    record = finding.suspect.replay.record if finding else None
    is_exact = record is not None and record.can_replay and not record.has_stand_ins
    with jaxpr_internals.top_level(), jax.transfer_guard("allow"), jax.enable_x64(bool(record and record.function.x64)):
        arguments = _arguments(record) if record and is_exact else None
        manifest = Manifest(error.origin, jax.__version__, jax.config.jax_enable_x64, arguments)
        programs: dict[str, bytes] = {}
        if finding and record and is_exact:
            manifest, programs = _with_programs(manifest, finding)
        else:
            manifest = dataclasses.replace(manifest, shortfall="the call's arguments were not to be had")
        arrays = _host_arrays(record) if record and is_exact else iter(())
        try:
            if record and _first_process(record) != jax.process_index():
                return None
            return _write(folder, manifest, programs | {files.REPORT: f"{full_report(error)}\n".encode()}, arrays)
        finally:
            for _ in arrays if jax.process_count() > 1 else ():  # The other processes wait to gather each.
                pass


def _first_process(record: Record) -> int:
    shardings: list[Any] = [arg.sharding for arg in record.args or () if isinstance(arg, jax.Array)]
    processes = (device.process_index for sharding in shardings for device in sharding.device_set)
    return min(processes, default=jax.process_index())


def _write(folder: Path, manifest: Manifest, contents: dict[str, bytes], arrays: Iterator[np.ndarray]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(prefix=".partial-", dir=folder))
    try:
        for name, data in contents.items():
            (partial / name).write_bytes(data)
        with zipfile.ZipFile(partial / files.ARGUMENTS, "w") as archive:  # As `np.savez`, but one array at a time.
            for position, array in enumerate(arrays):
                with archive.open(f"{position}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, _in_a_numpy_type(array), allow_pickle=False)
        checksums = tuple((name, files.checksum(data)) for name, data in contents.items())
        (partial / files.MANIFEST).write_text(files.to_json(dataclasses.replace(manifest, checksums=checksums)))
        for path in partial.iterdir():
            with path.open("rb") as written:
                os.fsync(written)
        return _publish(partial)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _publish(partial: Path) -> Path:
    last = max((int(path.name) for path in partial.parent.iterdir() if path.name.isdecimal()), default=0)
    for number in itertools.count(last + 1):
        try:
            return partial.rename(partial.with_name(str(number)))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # Otherwise another process took that number.
                raise
    raise AssertionError


def _in_a_numpy_type(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.type.__module__ == "numpy" else array.view(f"u{array.itemsize}")


def _arguments(record: Record) -> tuple[Argument, ...]:
    own, found = record.function.debug_info.arg_names or (), {}
    for position, (var, arg) in enumerate(zip(record.function.analysis.graph.main.inputs, record.args or ())):
        aval = type_of(var)
        name = record.names.get(position, "").removeprefix("argument ") if record.function.is_operation else ""
        name = name or (own[position] if position < len(own) else "")
        name = name if name and name not in found else f"argument_{position}"
        is_key = jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key)
        own_dtype = str(jax.random.key_impl(arg)) if is_key else aval.dtype.name
        spec = tuple(sharding.spec.partitions) if (sharding := _named_sharding(arg, record)) else ()
        found[name] = Argument(name, portable.encoded_type(aval.shape, aval.dtype).dtype.name, own_dtype, is_key, spec)
    return tuple(found.values())


def _host_arrays(record: Record) -> Iterator[np.ndarray]:
    for var, arg in zip(record.function.analysis.graph.main.inputs, record.args or ()):
        if isinstance(arg, jax.Array):
            # An array keeps the copy that NumPy reads, and on jax 0.11 can then no longer be donated.
            is_key = jax.dtypes.issubdtype(arg.dtype, jax.dtypes.prng_key)
            arg = to_host(jax_internals.copy_on_device(jax.random.key_data(arg) if is_key else arg))
        yield np.asarray(arg).astype(portable.encoded_type((), type_of(var).dtype).dtype, copy=False)


def _mesh_of(record: Record) -> Any:
    """The abstract mesh that the call ran on; None for one device."""
    shardings = (getattr(arg, "sharding", None) for arg in record.args or ())
    meshes = [sharding.mesh for sharding in shardings if isinstance(sharding, NamedSharding)]
    meshes += [
        record.function.jit_params["ctx_mesh"],
        *(op.params["mesh"] for op in record.ops if op.name == "shard_map"),
    ]
    return next((mesh.abstract_mesh for mesh in meshes if not mesh.empty and mesh.size > 1), None)


def _named_sharding(arg: Any, record: Record) -> NamedSharding | None:
    sharding = getattr(arg, "sharding", None)
    is_named = isinstance(sharding, NamedSharding) and sharding.mesh.abstract_mesh == _mesh_of(record)
    return sharding if is_named else None


def _with_programs(manifest: Manifest, finding: Finding) -> tuple[Manifest, dict[str, bytes]]:
    replay, record = finding.suspect.replay, finding.suspect.replay.record
    if mesh := _mesh_of(record):
        shape = MeshShape(mesh.axis_names, mesh.axis_sizes, tuple(kind.name for kind in mesh.axis_types))
        manifest = dataclasses.replace(manifest, mesh=shape)
    programs = {}
    try:
        programs[files.PROGRAM] = _exported(manifest, record, *replays.plain_program(record))
        if manifest.origin.certainty != "exact":
            return dataclasses.replace(manifest, shortfall="no replay repeated the fault"), programs
        questions = Questions(finding)
        code = questions.code()
        answer = questions.ask(code_ops.question(code))[0] if questions.spans_calls else 0
        element = codes.FOCUS_TOP - answer if answer >= codes.FOCUS else None
        programs[files.FOLLOWING] = _exported(manifest, record, *replays.following_program(replay, code))
        capturing, more, layout = replays.capturing_program(replay, record.event(code))
        programs[files.CAPTURING] = _exported(manifest, record, capturing, more)
    except Exception as error:  # A library's own lowering may refuse an export in any way.
        return dataclasses.replace(manifest, shortfall=f"jax.export refused the program: {error}"), programs
    recipe = Recipe(explain.reader_for(finding, code), code, codes.FOCUS_TOP, codes.FOCUS, element, len(layout.values))
    return dataclasses.replace(manifest, recipe=recipe), programs


def _exported(manifest: Manifest, record: Record, jaxpr: Jaxpr, more: Sequence[Any]) -> bytes:
    """A function of the stored arrays alone. It is for a CPU too, unless it holds a kernel that has no such form."""
    inputs, mesh = record.function.analysis.graph.main.inputs, _mesh_of(record)
    types = []
    for var, argument in zip(inputs, manifest.arguments or ()):
        encoded = portable.encoded_type(type_of(var).shape, type_of(var).dtype)
        sharding = mesh and NamedSharding(mesh, jax.P(*argument.spec))
        types.append(jax.ShapeDtypeStruct(encoded.shape, encoded.dtype, sharding=sharding))

    def program(*stored: Any) -> list[Any]:
        args = [portable.decode(array, type_of(var).dtype) for array, var in zip(stored, inputs)]
        return [*map(portable.encode, jaxpr_internals.call(jaxpr, *args, *more))]

    def export(*platforms: str) -> bytes:
        # A dump is mostly replayed where it was made, so kernels that JAX does not promise to keep will do.
        checks = [jax.export.DisabledSafetyCheck.custom_call("ALL")]
        with recall.lending(record.callback_results):
            exported = jax.export.export(jax.jit(program), platforms=platforms, disabled_checks=checks)(*types)
        return bytes(exported.serialize())

    own = jax.export.default_export_platform()
    with contextlib.suppress(Exception):
        return export(*dict.fromkeys([own, "cpu"]))
    return export(own)
