"""What JAX's own files and functions are for, by their names."""

import enum
import functools
import os
from pathlib import Path
from types import FrameType

import jax
from jax import lax

_JAX = str(Path(jax.__file__).parent) + os.sep

# The parts of JAX that are algorithms, whose indices and divisions are their own business...
_ALGORITHMS = (
    *(f"_src/{name}/" for name in ("image", "nn", "numpy", "scipy", "third_party")),
    "_src/lax/linalg.py",
    "_src/lax/other.py",
    "_src/ops/",
    "example_libraries/",
    "experimental/",
)
# ...except for the files that only spell out the operator or index that the caller wrote.
_OPERATORS = (
    *(f"_src/numpy/{name}.py" for name in ("array_methods", "indexing", "ufunc_api", "ufuncs", "vectorize")),
    "_src/ops/scatter.py",
)
_FORMULAS = (
    "_src/numpy/linalg.py",
    "_src/ops/special.py",
    "_src/random/",
    "_src/scipy/linalg",
    "_src/scipy/special",
    "_src/scipy/stats/",
)
_NAN_AWARE = ("nan", "fmax", "fmin", "isnan", "_isnan", "isinf")

_INDEXING_FILES = ("array_methods.py", "indexing.py", "scatter.py", "slicing.py", "traceback_util.py")
_NUMPY_INDEXERS = ("_IndexUpdateRef.", "_take", "take")
_LAX_INDEXERS = ("gather", "scatter")
_LENIENT_MODES = ("clip", "fill", "drop", lax.GatherScatterMode.CLIP, lax.GatherScatterMode.FILL_OR_DROP)

WHERE, ONE_HOT = "_where", "_one_hot"  # The jitted functions behind `jnp.where` and `jax.nn.one_hot`.


class Provenance(enum.IntEnum):
    """Who wrote an operation. Of several frames, the largest decides."""

    USER = 0  # Anyone but JAX.
    ALGORITHM = 1
    FORMULA = 2  # An algorithm whose NaN literals are all its own, since it takes no fill value.
    NAN_AWARE = 3


def is_jax_file(filename: str | None) -> bool:
    return filename is not None and filename.startswith(_JAX)


def is_random_file(filename: str) -> bool:
    return filename.startswith(os.path.join(_JAX, "_src", "random", ""))


def defines_an_operation(filename: str | None) -> bool:
    """What JAX itself jits is one eager operation, except for the function that `pmap` wraps around the user's."""
    return is_jax_file(filename) and not str(filename).endswith("pmap.py")


@functools.lru_cache(maxsize=4096)
def role_of(filename: str, function: str) -> Provenance:
    """What a frame says about the operations under it."""
    if not is_jax_file(filename):
        return Provenance.USER
    path = filename.removeprefix(_JAX).replace(os.sep, "/")
    if function.startswith(_NAN_AWARE):
        return Provenance.NAN_AWARE
    if path.startswith(_FORMULAS):
        return Provenance.FORMULA
    spells_out = (path in _OPERATORS and "segment" not in function) or function in ("one_hot", ONE_HOT)
    return Provenance.ALGORITHM if path.startswith(_ALGORITHMS) and not spells_out else Provenance.USER


def names_an_index_mode(frame: FrameType | None) -> bool:
    """Whether the call of JAX's indexing that leads to a frame says what to do with an index out of range."""
    indexing = []
    while frame and is_jax_file(filename := frame.f_code.co_filename) and filename.endswith(_INDEXING_FILES):
        indexing += [] if filename.endswith("traceback_util.py") else [frame]
        frame = frame.f_back
    for call in reversed(indexing):
        if call.f_code.co_qualname.startswith(_NUMPY_INDEXERS):
            return call.f_locals.get("mode") in _LENIENT_MODES or call.f_locals.get("fill_value") is not None
    # JAX's own rules call `lax.gather` and `lax.scatter` with the mode that they were given, default or not.
    if indexing and not (frame and is_jax_file(frame.f_code.co_filename)):
        return indexing[-1].f_code.co_name.startswith(_LAX_INDEXERS) and indexing[-1].f_locals["mode"] in _LENIENT_MODES
    return False
