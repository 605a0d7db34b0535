"""`quantize` and `dequantize`."""

from typing import Any

import _jaxact
import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jaxact._src.dtypes import placement, traced_cast, traced_quantization
from jaxact._src.dtypes.block_format import BlockFormat, block_format
from jaxact._src.dtypes.placement import Array
from jaxact._src.dtypes.quantized import Quantized
from jaxact._src.dtypes.type_info import TypeLike, real_info

_BYTE = np.dtype(np.uint8)


def _check_tensor_scale(tensor_scale: Any, layout: BlockFormat, stacked: tuple[int, ...] = ()) -> None:
    """It may have the first of the `stacked` axes."""
    if not layout.has_tensor_scale:
        raise ValueError(f"{layout.name} has no tensor scale.")
    if (shape := np.shape(tensor_scale)) != stacked[: len(shape)]:
        raise ValueError(f"The tensor scale must be a scalar{' for each layer' * bool(stacked)}, not of shape {shape}.")
    if isinstance(tensor_scale, jax.core.Tracer):
        return
    for value in np.asarray(tensor_scale, float).ravel().tolist():
        if not _jaxact.MIN_TENSOR_SCALE <= value <= _jaxact.MAX_TENSOR_SCALE:
            limits = f"{_jaxact.MIN_TENSOR_SCALE:.1e} to {_jaxact.MAX_TENSOR_SCALE:.1e}"
            raise ValueError(f"The tensor scale must be from {limits}, not {value}.")


def _moved(x: Array, source: int, destination: int) -> Array:
    if source == destination:
        return x
    return np.moveaxis(x, source, destination) if isinstance(x, np.ndarray) else jnp.moveaxis(x, source, destination)


def quantize(
    x: Any, format: str, *, axis: int = -1, block: int | None = None, tensor_scale: float | Array | None = None
) -> Quantized:
    """Scales, rounds and packs blocks of one axis.

    >>> weights = quantize(np.ones((4, 64), np.float32), "mxfp4")
    >>> weights.data.shape, weights.scales.shape, weights.nbytes
    ((4, 32), (4, 2), 136)

    Args:
        x: a NumPy or JAX array of a real type.
        format: "mxfp8_e4m3" (or "mxfp8"), "mxfp8_e5m2", "mxfp6_e2m3" (or "mxfp6"), "mxfp6_e3m2", "mxfp4", "nvfp4",
            "int8" or "int4".
        axis: the one to divide. It is padded with zeros to a whole number of blocks.
        block: the size of a block of "int8" or "int4". By default it is the whole axis.
        tensor_scale: for NVFP4. By default a first pass finds the one under which the largest finite element fits.

    Returns:
        A `Quantized`, whose parts are of the same kind as `x`.

    Raises:
        ValueError: if there is no such format or axis, or the format cannot have that block or tensor scale.
        TypeError: if `x` is not of a real type.
    """
    x = placement.as_array(x)
    if x.ndim == 0:
        raise ValueError("A scalar has no axis to divide into blocks.")
    axis = normalize_axis_index(axis, x.ndim) - x.ndim
    layout = block_format(format, x.shape[axis], block)
    if tensor_scale is not None:
        _check_tensor_scale(tensor_scale, layout)
    parts: Any
    if placement.needs_xla(x, tensor_scale):
        rows = _moved(traced_cast.checked_operand(x), axis, -1)
        *parts, used = traced_quantization.quantize(rows, tensor_scale, layout)
        parts.append(used if used is None else jnp.broadcast_to(used, rows.shape[:-2]))
    else:
        parts = _quantize_natively(x, axis, layout, tensor_scale)
    block = layout.block_size if block and layout.row is None else None
    return Quantized(parts[0], parts[1], layout.name, x.shape[axis], parts[2], axis, block)


def _quantize_natively(x: Array, axis: int, layout: BlockFormat, tensor_scale: Any) -> list[Array | None]:
    values = np.asarray(x)
    rows: Any = _moved(values, axis, -1)
    data_shape, scales_shape = layout.part_shapes(rows.shape)
    data, scales = placement.empty_for(x, data_shape, _BYTE), placement.empty_for(x, scales_shape, layout.scale.dtype)
    if layout.row is None:
        _jaxact.quantize_integers(rows, layout.element.type, layout.block_size, data, scales)
    else:
        if tensor_scale is None:
            tensor_scale = _jaxact.choose_tensor_scale(values, layout.row) if layout.has_tensor_scale else 1.0
        _jaxact.quantize(rows, layout.row, float(tensor_scale), data, scales)
    used = np.full(rows.shape[:-2], tensor_scale, np.float32) if layout.has_tensor_scale else None
    return [part if part is None else placement.same_kind(x, part) for part in (data, scales, used)]


def dequantize(quantized: Quantized, dtype: TypeLike = "float32", *, out: np.ndarray | None = None) -> Array:
    """Multiplies each element by its scales, in float32, and casts the product to `dtype`.

    >>> dequantize(quantize(np.array([0.1, 1.2, -2.9]), "mxfp4"))
    array([ 0.,  1., -3.], dtype=float32)

    Args:
        quantized: what `quantize` returned.
        dtype: a real type.
        out: a NumPy array to write to.

    Returns:
        `out`, or else a new array of the same kind as the parts.

    Raises:
        TypeError, ValueError: if the types or the shapes of the parts, or of `out`, do not fit.
    """
    if not isinstance(quantized, Quantized):
        raise TypeError(f"Expected the `Quantized` that `quantize` returns, not {type(quantized).__name__}.")
    layout, target = block_format(quantized.format, quantized.row_length, quantized.block), real_info(dtype)
    data, scales, tensor_scale, shape = quantized.data, quantized.scales, quantized.tensor_scale, quantized.shape
    _check_parts(quantized, layout)
    if out is None and (placement.needs_xla(data, tensor_scale) or placement.needs_xla(scales)):
        rows = traced_quantization.dequantize(data, scales, tensor_scale, layout, quantized.row_length, target)
        return _moved(rows, -1, quantized.axis)

    def kernel(out: np.ndarray | None) -> np.ndarray:
        out = _jaxact.checked_or_new(out, target.dtype, shape)
        _dequantize_natively(
            np.asarray(data), np.asarray(scales), tensor_scale, layout, _moved(out, quantized.axis, -1)
        )
        return out

    return placement.run_natively(kernel, data, shape, target.dtype, out)


def _check_parts(quantized: Quantized, layout: BlockFormat) -> None:
    data, scales, tensor_scale = quantized.data, quantized.scales, quantized.tensor_scale
    if data.dtype != _BYTE or scales.dtype != layout.scale.dtype:
        raise TypeError(
            f"{layout.name} has uint8 data and {layout.scale.dtype} scales, not {data.dtype} and {scales.dtype}. "
            "If they are raw bytes, `.view` them."
        )
    others = scales.shape[:-1]
    if (data.shape, scales.shape) != (needed := layout.part_shapes((*others, quantized.row_length))):
        raise ValueError(
            f"{layout.name} of shape {quantized.shape} has data of shape {needed[0]} and scales of shape {needed[1]}, "
            f"not {data.shape} and {scales.shape}."
        )
    if tensor_scale is not None:
        _check_tensor_scale(tensor_scale, layout, others)


def _dequantize_natively(
    data: np.ndarray, scales: np.ndarray, tensor_scale: Any, layout: BlockFormat, rows: Any
) -> None:
    if layout.row is None:
        return _jaxact.dequantize_integers(data, scales, layout.element.type, layout.block_size, rows)
    factors = np.asarray(1.0 if tensor_scale is None else tensor_scale)
    if factors.size > 1 and factors.min() == factors.max():
        factors = np.asarray(factors.flat[0])
    for i in np.ndindex(factors.shape) if factors.ndim else [()]:
        _jaxact.dequantize(data[i], scales[i], layout.row, float(factors[i]), rows.dtype, rows[i].shape, rows[i])
