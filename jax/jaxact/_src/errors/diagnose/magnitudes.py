"""How large a call's values had grown, which is what tells a divergence from a bug."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxact._src.compat import jax_internals
from jaxact._src.errors.diagnose.record import Record
from jaxact._src.errors.passes import capture
from jaxact._src.errors.report.origin import History, Magnitude
from jaxact._src.rewrite.builder import Atom, type_of
from jaxact._src.rewrite.walk import Op


def types_of_operands(op: Op) -> tuple[Magnitude, ...]:
    return tuple(_magnitude(atom, 0, False, False) for atom in capture.measured(op))


def of_argument(value: Any, var: Atom, name: str | None) -> Magnitude | None:
    """None if the array is gone, or other processes hold part of it. It is read on the host, with no compiling."""
    if isinstance(value, jax.Array) and (
        isinstance(value, jax.core.Tracer)
        or value.is_deleted()
        or not (value.is_fully_addressable or value.is_fully_replicated)
    ):
        return None
    largest, has_infinity, has_nan = 0.0, False, False
    for part in _parts(value):
        sizes = np.abs(part if part.dtype.itemsize >= 4 else part.astype(np.float32))
        top = sizes.max(initial=0)
        if not np.isfinite(top):
            has_infinity, has_nan = has_infinity or bool(np.isinf(sizes).any()), has_nan or bool(np.isnan(top))
            top = sizes.max(initial=0, where=np.isfinite(sizes))
        largest = max(largest, float(top))
    return _magnitude(var, largest, has_infinity, has_nan, name)


def histories(record: Record) -> tuple[History, ...]:
    paths = record.function.debug_info.result_paths or ()
    names = {position: paths[position] if position < len(paths) else "" for position in record.recent}
    return tuple(History(names[i] or "result", tuple(values)) for i, values in sorted(record.recent.items()))


def _parts(value: Any) -> Iterator[np.ndarray]:
    if not isinstance(value, jax.Array):
        yield np.asarray(value)
        return
    for shard in {str(shard.index): shard for shard in value.addressable_shards}.values():
        # On jax 0.11, an array that NumPy has looked at can no longer be donated.
        yield jax_internals.local_value(jax.device_put(shard.data, shard.device, may_alias=False))


def _magnitude(atom: Atom, largest: Any, has_infinity: Any, has_nan: Any, name: str | None = None) -> Magnitude:
    aval = type_of(atom)
    return Magnitude(
        aval.dtype.name, tuple(map(int, aval.shape)), float(largest), bool(has_infinity), bool(has_nan), name
    )
