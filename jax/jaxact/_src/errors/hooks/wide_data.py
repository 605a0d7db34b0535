"""Unless x64 is on, JAX takes NumPy's int64 data as int32, and drops the upper half without a word."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from jaxact._src.compat import jax_internals, jaxpr_internals
from jaxact._src.errors.analysis import settings
from jaxact._src.errors.diagnose import describe
from jaxact._src.errors.report.origin import Origin
from jaxact._src.errors.runtime import policy
from jaxact._src.errors.runtime.state import local
from jaxact._src.source import provenance
from jaxact._src.source.frames import frames_of

_LIMITS = np.iinfo(np.int32)


def is_wide(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype == np.int64


def check(values: Iterable[Any]) -> None:
    for data in filter(is_wide, values):
        if not data.size or _LIMITS.min <= data.min() <= data.max() <= _LIMITS.max:
            continue
        found, stack = settings.current(), list(frames_of([jaxpr_internals.Traceback.get_traceback()]))
        # A seed's upper half is dropped on purpose.
        if found.overflow and not (jax.config.jax_enable_x64 or local.state.judging or _is_for_random(stack)):
            element = tuple(map(int, np.argwhere((data < _LIMITS.min) | (data > _LIMITS.max))[0]))
            facts = {"operands": (int(data[element]),), "element": element, "dtype": "int32"}
            policy.handle_origin(Origin("overflow", "int64_data", describe.location_of(None, stack), **facts), found)  # type: ignore[arg-type]


def _is_for_random(stack: Any) -> bool:
    return provenance.provenance(stack) is provenance.Provenance.FORMULA


def _making_an_array(stock: Callable[..., Any], object: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if is_wide(object) and (dtype is None or jax.dtypes.canonicalize_dtype(dtype) == np.int32):
        check([object])
    return stock(object, dtype, *args, **kwargs)


def _putting(stock: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Any:
    if type(x) is not jax_internals.ArrayImpl and settings.current().overflow:
        check(jax.tree.leaves(x))
    return stock(x, *args, **kwargs)


PATCHES = {"make an array": _making_an_array, "put on a device": _putting}
