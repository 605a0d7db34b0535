"""What differs between the versions of JAX and of XLA."""

import jax
import jaxlib.version

_JAX, _JAXLIB = jax.__version_info__, jaxlib.version.__version_info__

# The library kernels that these versions use for large arrays take the other operand of a NaN in a maximum or minimum.
LOSES_NANS_IN_BULK = _JAXLIB < (0, 12, 1)

HAS_FLOAT8_E5M3FNU = min(_JAX, _JAXLIB) >= (0, 12, 2)
COMPILES_6_BIT_FLOATS = _JAXLIB >= (0, 12)

# The fields of a `PartitionSpec` that only an explicit mesh takes.
NEED_AN_EXPLICIT_MESH = ("reduced",) if _JAX >= (0, 12) else ("reduced", "unreduced")
