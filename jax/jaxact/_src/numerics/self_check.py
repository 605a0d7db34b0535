"""The self-test of the accurate functions."""

from typing import Any

import jax
import numpy as np

from jaxact import numerics
from jaxact._src.compat import self_checks

_X = np.linspace(-30, 30, 4001, dtype=np.float32)
_TAIL = np.exp(-abs(_X.astype(float)))


def _is_within(ulps: float, got: Any, truth: np.ndarray) -> bool:
    return bool(np.all(abs(np.asarray(got) - truth) <= ulps * np.spacing(abs(truth).astype(np.float32))))


if __name__ == "__main__":
    _slopes = jax.vmap(jax.grad(numerics.accurate(jax.nn.sigmoid)))
    self_checks.run(
        {
            "exp misses its bound": lambda: _is_within(1, numerics.exp(_X), np.exp(_X.astype(float))),
            "tanh misses its bound": lambda: _is_within(1, numerics.tanh(_X), np.tanh(_X.astype(float))),
            "accurate changes no gradient": lambda: _is_within(2, _slopes(_X), _TAIL / (1 + _TAIL) ** 2),
        }
    )
