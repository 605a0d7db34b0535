"""Tells the integer arithmetic that a user wrote from that which JAX does for its own ends, by JAX's file names."""

import functools
import os

from jaxact._src.compat.jax_files import Provenance, is_jax_file, role_of

_BOOKKEEPING = ("/control_flow/", "/indexing.py", "/scatter.py", "/slicing.py", "/prng.py", "/state/", "/pallas/")
_SPELT_OUT = ("/reductions.py", "/tensor_contractions.py", "/einsum.py", "/array_constructors.py", "/numpy/util.py")


@functools.lru_cache(maxsize=4096)
def is_bookkeeping(filename: str, function: str) -> bool:
    if not is_jax_file(filename):
        return False
    path = filename.replace(os.sep, "/")
    if any(part in path for part in _BOOKKEEPING):
        return True
    return role_of(filename, function) is not Provenance.USER and not path.endswith(_SPELT_OUT) and function != "astype"
