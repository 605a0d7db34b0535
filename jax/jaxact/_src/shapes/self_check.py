"""The self-test of the symbolic dimensions."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxact import shapes
from jaxact._src.compat import self_checks


def _exported() -> jax.export.Exported:
    argument = jax.ShapeDtypeStruct(shapes.symbolic_shape("b", constraints=["b <= 8"]), np.float32)
    return shapes.export(jax.jit(lambda x: jnp.reshape(x[: 2 * (x.size // 2)], (-1, 2)).sum(1)))(argument)


def _refuses_a_wrong_size() -> bool:
    try:
        _exported().call(np.ones(9, np.float32))
    except ValueError:
        return True
    return False


if __name__ == "__main__":
    self_checks.run(
        {
            "an export is wrong": lambda: _exported().call(np.arange(5, dtype=np.float32)).tolist() == [1, 5],
            "an export does not check its constraints": _refuses_a_wrong_size,
        }
    )
