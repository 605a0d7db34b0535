"""Lets a running program copy arrays to the host, where they are filed under a ticket.

JAX runs a CPU program that holds a Python callback synchronously, even if the callback never fires. So on a CPU
this is a handler of XLA's foreign function interface (`xla/ffi/api/c_api.h`), which costs nothing until it is called.
"""

import ctypes
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxact._src.compat import jax_internals

type Key = tuple[int, int]
type Copies = dict[Key, list[np.ndarray] | None]  # The bytes of each array; None if the host had no room for them.

NATIVE_PLATFORMS = ("cpu",)

_TARGET = "jaxact_copy_to_host"
_ALIGNMENT = 64  # XLA's CPU backend uses a NumPy buffer in place if it is so aligned.
_WORD = np.dtype(np.uint32)

_tickets = itertools.count()
_filed: dict[int, Copies] = {}


def copy_to_host(ticket: jax.Array, key: Sequence[jax.Array], arrays: Sequence[jax.Array]) -> jax.Array:
    """Files `arrays` under a ticket and a key of two numbers. Returns the ticket, which is a new one if it was 0."""
    return _copy_p.bind(jax.numpy.stack([ticket, *key]), *arrays)


def take(ticket: int) -> Copies:
    return _filed.pop(ticket, {})


def _file(header: Sequence[int], buffers: Sequence[np.ndarray]) -> int:
    ticket = header[0] or next(_tickets) % np.iinfo(_WORD).max + 1
    try:
        copies = [_aligned_copy(buffer) for buffer in buffers]
    except MemoryError:
        copies = None
    _filed.setdefault(ticket, {})[header[1], header[2]] = copies
    return ticket


def _aligned_copy(data: np.ndarray) -> np.ndarray:
    room = np.empty(data.size + _ALIGNMENT, np.uint8)
    copy = room[-room.ctypes.data % _ALIGNMENT :][: data.size]
    copy[:] = data
    return copy


def _callback(header: Any, *arrays: Any) -> tuple[np.ndarray]:
    buffers = [np.ravel(array).view(np.uint8) for array in arrays]
    return (np.asarray(_file(header.tolist(), buffers), _WORD),)


def _lower(context: Any, *operands: Any) -> Any:
    if all(platform in NATIVE_PLATFORMS for platform in context.module_context.platforms):
        _register_handler()
        return jax.ffi.ffi_lowering(_TARGET)(context, *operands)
    return jax_internals.lower_to_callback(context, _callback, operands)


_copy_p = Primitive(_TARGET)
_copy_p.def_abstract_eval(lambda *_: ShapedArray((), _WORD))
mlir.register_lowering(_copy_p, _lower, cacheable=False)


# The leading fields of the interface's structures.


def _structure(**fields: Any) -> Any:
    common = [("struct_size", ctypes.c_size_t), ("extension", ctypes.c_void_p)]
    return type("Structure", (ctypes.Structure,), {"_fields_": [*common, *fields.items()]})


_Buffer = _structure(dtype=ctypes.c_int, data=ctypes.c_void_p, rank=ctypes.c_int64, dims=ctypes.POINTER(ctypes.c_int64))
_Buffers = _structure(size=ctypes.c_int64, types=ctypes.c_void_p, items=ctypes.POINTER(ctypes.POINTER(_Buffer)))
_CallFrame = _structure(api=ctypes.c_void_p, context=ctypes.c_void_p, stage=ctypes.c_int, args=_Buffers, rets=_Buffers)
_Version = _structure(major=ctypes.c_int, minor=ctypes.c_int)


class _Metadata(ctypes.Structure):
    _fields_ = (("struct_size", ctypes.c_size_t), ("version", _Version), ("traits", ctypes.c_uint32))


class _MetadataRequest(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("type", ctypes.c_int),
        ("next", ctypes.c_void_p),
        ("metadata", ctypes.POINTER(_Metadata)),
    )


# The bytes of an element by the number of its type, for those with more than one.
_WIDTHS = {3: 2, 4: 4, 5: 8, 7: 2, 8: 4, 9: 8, 10: 2, 11: 4, 12: 8, 15: 8, 16: 2, 18: 16}
_METADATA_REQUEST = 1
_INTERFACE_VERSION = 0, 3  # That of the oldest jaxlib. Later ones take it too.


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.POINTER(_CallFrame))
def _handler(pointer: Any) -> None:
    frame = pointer.contents
    if frame.extension and (request := _MetadataRequest.from_address(frame.extension)).type == _METADATA_REQUEST:
        metadata = request.metadata.contents
        (metadata.version.major, metadata.version.minor), metadata.traits = _INTERFACE_VERSION, 0
        return
    header, *arrays = (_view(item.contents) for item in frame.args.items[: frame.args.size])
    ticket = _file(header.view(_WORD).tolist(), arrays)
    ctypes.c_uint32.from_address(frame.rets.items[0].contents.data).value = ticket


def _view(buffer: Any) -> np.ndarray:
    size = _WIDTHS.get(buffer.dtype, 1) * math.prod(buffer.dims[: buffer.rank])
    return np.frombuffer((ctypes.c_uint8 * size).from_address(buffer.data) if size else b"", np.uint8)


@functools.cache
def _register_handler() -> None:
    jax.ffi.register_ffi_target(_TARGET, jax.ffi.pycapsule(_handler), platform="cpu")
