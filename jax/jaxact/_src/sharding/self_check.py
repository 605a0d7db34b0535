"""The self-test of the sharding checks."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import P

from jaxact import sharding
from jaxact._src.compat import self_checks

_MESH, _X = {"data": 4}, jax.ShapeDtypeStruct((8, 6), np.float32)


def _count(function: Callable[[Any], Any]) -> int:
    return len(sharding.check_function(function, _MESH, _X).problems)


def _mapped(in_specs: P, out_specs: P) -> Callable[[Any], Any]:
    return lambda x: jax.shard_map(lambda part: part * 2, in_specs=in_specs, out_specs=out_specs)(x)


if __name__ == "__main__":
    self_checks.run(
        {
            "P(0) was missed": lambda: sharding.check(P(0), _MESH, _X).problems,
            "a bad constraint was missed": lambda: _count(lambda x: jax.lax.with_sharding_constraint(x, P("absent"))),
            "a bad in_spec was missed": lambda: _count(_mapped(P(None, "data"), P(None, "data"))),
            "a bad out_spec was missed": lambda: _count(_mapped(P("data"), P())),
            "a sound shard_map was reported": lambda: not _count(_mapped(P("data"), P("data"))),
        }
    )
