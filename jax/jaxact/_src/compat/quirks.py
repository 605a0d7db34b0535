"""What differs between the versions of JAX and of XLA."""

from typing import Any

import jax
import jaxlib.version

_JAX, _JAXLIB = jax.__version_info__, jaxlib.version.__version_info__

# The library kernels that these versions use for large arrays take the other operand of a NaN in a maximum or minimum.
LOSES_NANS_IN_BULK = _JAXLIB < (0, 12, 1)

# These versions multiply by the reciprocal of a divisor that is broadcast.
INVERTS_BROADCAST_DIVISORS = _JAXLIB < (0, 12, 1)

HAS_FLOAT8_E5M3FNU = min(_JAX, _JAXLIB) >= (0, 12, 2)
COMPILES_6_BIT_FLOATS = _JAXLIB >= (0, 12)

# The fields of a `PartitionSpec` that only an explicit mesh takes.
NEED_AN_EXPLICIT_MESH = ("reduced",) if _JAX >= (0, 12) else ("reduced", "unreduced")


def _with_the_fields_of_named_tuples(node: Any) -> Any:
    """This jaxlib gives every field the name of the first."""
    keyed, data = jax.tree_util.flatten_one_level_with_keys(node)
    if isinstance(node, tuple) and data is type(node) and hasattr(node, "_fields"):
        keyed = [(jax.tree_util.GetAttrKey(name), child) for name, (_, child) in zip(node._fields, keyed)]
    return keyed, data


flatten_one_level_with_keys: Any = (
    jax.tree_util.flatten_one_level_with_keys if _JAXLIB >= (0, 11, 1) else _with_the_fields_of_named_tuples
)
