"""Holds a function to its error bounds in a test."""

import re
import unittest
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxact._src.numerics.harness.measure import floating_dtype, measure_ulp
from jaxact._src.numerics.harness.reference import Function
from jaxact._src.numerics.harness.report import UlpReport

type Platforms = str | Sequence[str]
type ByPlatform[T] = Sequence[tuple[Platforms, T | Mapping[DTypeLike, T]]]

_CORRECTLY_ROUNDED = 0.5
_TPU_NAMES = {"v5": "v5p", "v5lite": "v5e", "v6lite": "v6e"}


def check_unary_precision(
    test: unittest.TestCase,
    fn: Function,
    numpy_reference: Function,
    mpmath_reference: Function,
    dtype: DTypeLike,
    *,
    bounds: ByPlatform[float] = (),
    interesting_points: Sequence[float] = (),
    ignore_inputs: ByPlatform[Sequence[int]] = (),
    check_signed_zeros: bool | ByPlatform[bool] = True,
    output_ftz: bool | ByPlatform[bool] | None = None,
    exhaustive: bool = False,
) -> UlpReport:
    """Fails `test`, showing the worst inputs in hex, if `fn` is further from its reference than `bounds` allows.

    A setting is a list of `(platform or platforms, {dtype: value})`. A platform is "cpu", "gpu", "tpu", or a kind of
    TPU such as "tpu_v5p", which takes precedence over "tpu".

    >>> import unittest, mpmath
    >>> test, bounds = unittest.TestCase(), [("cpu", {np.float32: 6})]
    >>> report = check_unary_precision(test, jax.numpy.exp, np.exp, mpmath.exp, np.float32, bounds=bounds)

    Args:
      test: the running test.
      fn: the function under test.
      numpy_reference: the true function on float64 arrays, which judges results of up to 32 bits.
      mpmath_reference: the true function on mpmath numbers, which judges float64 results.
      dtype: the floating-point type of the inputs and results.
      bounds: the largest error in ULP. A dtype that is left out must be correctly rounded.
      interesting_points: more inputs to try, with their neighbours.
      ignore_inputs: the bit patterns of inputs to leave out.
      check_signed_zeros: whether a zero must have the right sign: a boolean, or `(platforms, boolean)` pairs.
      output_ftz: whether a subnormal result may be flushed to zero. By default, for bfloat16, float32 and float64.
      exhaustive: try all 2**32 inputs, if `dtype` is float32.

    Returns:
      The measurement.

    Raises:
      AssertionError: if the bound is broken.
    """
    dtype = floating_dtype(dtype)
    bound = _setting(bounds, dtype, _CORRECTLY_ROUNDED)
    report = measure_ulp(
        fn,
        numpy_reference,
        dtype,
        mpmath_reference=mpmath_reference,
        exhaustive=exhaustive and dtype == np.float32,
        interesting_points=interesting_points,
        ignore_bits=_setting(ignore_inputs, dtype, ()),
        check_signed_zeros=_setting(check_signed_zeros, dtype, True),
        output_ftz=_setting(output_ftz, dtype, None),
    )
    if report.max_ulp > bound:
        cases = "".join(f"\n  {case}" for case in report.worst if case.ulp > bound)
        test.fail(
            f"{getattr(fn, '__name__', fn)} on {dtype} is off by {report.max_ulp:.6g} ULP, and the bound for "
            f"{platform_names()[0]} is {bound}. The worst of {report.count} inputs:{cases}"
        )
    return report


def platform_names() -> list[str]:
    """The names of the default device, most specific first."""
    device = jax.devices()[0]
    if device.platform != "tpu":
        return [device.platform]
    kind = re.sub(r"tpu|\s", "", device.device_kind.lower())
    return [f"tpu_{_TPU_NAMES.get(kind, kind)}", "tpu"]


def _setting(setting: Any, dtype: np.dtype, default: Any) -> Any:
    if setting is None:
        return default
    if isinstance(setting, Mapping):
        raise TypeError(f"A setting is a list of (platform, {{dtype: value}}), such as [('cpu', {setting})].")
    if not isinstance(setting, Sequence):
        return setting
    for name in platform_names():
        for platforms, values in setting:
            if name in ([platforms] if isinstance(platforms, str) else platforms):
                if not isinstance(values, Mapping):
                    return values
                for key, value in values.items():
                    if np.dtype(key) == dtype:
                        return value
    return default
