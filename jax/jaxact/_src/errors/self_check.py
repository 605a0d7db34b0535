"""The self-test of the run-time checks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxact
from jaxact._src.compat import self_checks

_SIZE = 1 << 17  # Large enough for the kernels of large arrays, and for a donation to be saved.
_GOOD, _BAD = np.ones(_SIZE, np.float32), np.where(np.arange(_SIZE) == 7, -1, 1).astype(np.float32)


def _finds(kind: str, function: Callable[[Any], Any], *, is_jitted: bool = True, **options: Any) -> Callable[[], bool]:
    """The fault has to be found at its line, and in a later call, which goes by JAX's fast path."""

    def check() -> bool:
        calling = eval("lambda x: function(x)", {"function": function})  # The lines of this file are not a user's.
        checked = jaxact.checked(jax.jit(calling, **options) if is_jitted else calling)
        for _ in range(2):
            checked(jnp.array(_GOOD))
        try:
            checked(jnp.array(_BAD))
        except jaxact.JaxValueError as error:
            return (error.origin.kind, error.origin.file, error.origin.certainty) == (kind, "<string>", "exact")
        return False

    return check


def _index(x: Any) -> Any:
    return (x[7] < 0) * x.size


def _in_control_flow(x: Any) -> Any:
    def body(carry: Any) -> Any:
        return carry[0] + 1, lax.cond(carry[0] > 0, jax.checkpoint(lambda: x[_index(x)]), lambda: carry[1])

    return lax.scan(lambda total, _: (lax.while_loop(lambda c: c[0] < 2, body, (0, total))[1], None), x[0], length=2)


def _in_a_ref(x: Any) -> Any:
    ref = jax.new_ref(x)
    ref[...] = jnp.log(ref[...])
    return ref[...]


def _leaves_alone(x: Any) -> Any:
    return jnp.where(x > 0, jnp.log(x), 0), x.at[_index(x)].get(mode="clip"), jnp.nanmean(jnp.sqrt(x))


if __name__ == "__main__":
    self_checks.run(
        {
            "a NaN was missed": _finds("nan", lambda x: jnp.log(x)),
            "an eager NaN was missed": _finds("nan", lambda x: jnp.sqrt(x) + 1, is_jitted=False),
            "a NaN in a maximum was missed": _finds("nan", lambda x: jnp.maximum(jnp.log(x), x).max()),
            "a NaN in a gradient was missed": _finds("nan", jax.grad(lambda x: jnp.linalg.norm(x[7:8] + 1))),
            "a NaN in a donating call was missed": _finds("nan", lambda x: jnp.sqrt(x), donate_argnums=0),
            "a NaN in a Ref was missed": _finds("nan", _in_a_ref),
            "a zero divisor was missed": _finds("divide", lambda x: 1 // (x > 0).astype(int)),
            "a bad read was missed": _finds("oob", lambda x: x[_index(x)[None]]),
            "a bad update was missed": _finds("oob", lambda x: x.at[_index(x)].add(1)),
            "a bad index in control flow was missed": _finds("oob", _in_control_flow),
            "a discarded fault was reported": lambda: jaxact.checked(jax.jit(_leaves_alone))(_BAD),
        }
    )
