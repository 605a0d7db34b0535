"""XLA's primitive types, and narrow casts, packing and block formats at memory speed."""

from _jaxact import PrimitiveType

from jaxact._src.dtypes.casting import cast
from jaxact._src.dtypes.packing import pack, unpack
from jaxact._src.dtypes.quantization import dequantize, quantize
from jaxact._src.dtypes.quantized import Quantized
from jaxact._src.dtypes.type_info import TypeInfo, cast_preserves_values, higher_precision_type, info

__all__ = [
    "PrimitiveType",
    "Quantized",
    "TypeInfo",
    "cast",
    "cast_preserves_values",
    "dequantize",
    "higher_precision_type",
    "info",
    "pack",
    "quantize",
    "unpack",
]
