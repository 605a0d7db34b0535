"""What some versions of XLA get wrong."""

import jaxlib.version

# The library kernels that these versions use for large arrays take the other operand of a NaN in a maximum or minimum.
LOSES_NANS_IN_BULK = jaxlib.version.__version_info__ < (0, 12, 1)
