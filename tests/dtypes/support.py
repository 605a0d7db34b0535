"""Inputs, an exact oracle, and bitwise comparison."""

import bisect
import functools
import math
from fractions import Fraction

import _jaxact
import jax
import ml_dtypes
import numpy as np
from absl.testing import parameterized

from jaxact import dtypes

REAL = [dtypes.info(t) for t in dtypes.PrimitiveType if t.name == "PRED" or t.name[:2] == "BF" or t.name[0] in "FSU"]
NARROW = [row for row in REAL if row.bits <= 16]
WIDE = [row for row in REAL if row.bits > 16]
NARROW_FLOATS = [row for row in NARROW if row.kind == "float"]
SUB_BYTE = [row for row in REAL if row.bits < 8]
_UNTRACEABLE = ["s1", "u1", *(["f6e2m3fn", "f6e3m2fn"] if jax.__version_info__ < (0, 12) else [])]
_UNTRACEABLE += ["f8e5m3fnu"] if jax.__version_info__ < (0, 12, 2) else []
TRACEABLE = [row for row in REAL if row.name not in _UNTRACEABLE]
FORMATS = ["mxfp8_e4m3", "mxfp8_e5m2", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4", "nvfp4"]


def names(rows):
    return [row.name for row in rows]


def bits_of(x):
    x = np.asarray(x)
    return x.view(f"u{x.itemsize}")


def every_value(row):
    return np.arange(2**row.bits, dtype=f"u{row.dtype.itemsize}").view(row.dtype)


def random_values(row, shape, seed=0):
    """Uniformly random bit patterns."""
    return np.random.default_rng(seed).integers(2**row.bits, size=shape, dtype=f"u{row.dtype.itemsize}").view(row.dtype)


def each_instruction_set():
    """Switches to each in turn, and ends on the best."""
    for name in reversed(_jaxact.instruction_sets()):
        _jaxact.use_instruction_set(name)
        yield name


def reference_cast(x, dtype):
    """ml_dtypes' cast. It has none between some of its own types, so those go through float32, which is exact."""
    with np.errstate(all="ignore"):
        return (x.astype(np.float32) if x.itemsize == 1 and x.dtype.kind not in "biu" else x).astype(dtype)


@functools.cache
def ladder(row):
    """A float type's finite magnitudes by code, and then the one that would come next."""
    values = reference_cast(every_value(row), np.float64)
    top = int(np.flatnonzero(values == float(ml_dtypes.finfo(row.dtype).max))[0])
    finite = [Fraction(value) for value in values[: top + 1].tolist()]
    return [*finite, 2 * finite[-1] - (finite[-2] if row.significand_width > 1 else 0)]


def round_exactly(value, row, saturate=False):
    """The narrow float nearest to a Python number, found with rationals, as a Python float."""
    steps = ladder(row)
    if value != value:
        return math.nan
    if row.min >= 0 and (value < 0 or (value == 0 and row.min > 0)):
        return row.min if saturate else math.nan
    magnitude = steps[-1] if abs(value) >= steps[-1] else abs(Fraction(value))
    code = bisect.bisect_left(steps, magnitude)
    if code > 0:
        below, above = magnitude - steps[code - 1], steps[code] - magnitude
        is_odd = code % 2 == 1 and row.significand_width > 1
        code -= below < above or (below == above and is_odd)
    if code < len(steps) - 1:
        result = float(steps[code])
    elif saturate or not row.has_nan:
        result = row.max
    else:
        result = math.inf if row.has_infinity else math.nan
    return math.copysign(result, value)


def hard_cases(source, target, count=300):
    """Values of a wide type at and beside the target's ties, with the extremes of the source and random ones."""
    rng = np.random.default_rng(1)
    if target in NARROW_FLOATS:
        steps = ladder(target)
        codes = {0, 1, len(steps) - 3, len(steps) - 2, *rng.integers(len(steps) - 1, size=count).tolist()}
        ties = [float(steps[code] + steps[code + 1]) / 2 for code in codes]
    elif target.name == "f32":
        lows = np.abs(np.append(random_values(target, count), np.float32([0, 1e-45, 1e-39, 2**24, 2**53])))
        lows = lows[lows < target.max]
        ties = [*(lows + np.spacing(lows).astype(np.float64) / 2).tolist(), 2.0**128 - 2.0**103]
    else:
        ties = [
            0.5,
            1.5,
            2.5,
            *(2.0**bits + nudge for bits in (1, 3, 7, 8, 15, 16, 31, 32, 63, 64) for nudge in (-0.5, 0)),
        ]
    ties += [-tie for tie in ties]
    if source.kind == "float":
        with np.errstate(over="ignore"):
            centres = np.array([*ties, source.max, source.min, 0.0, -0.0, np.inf, -np.inf], source.dtype)
            near = [centres, np.nextafter(centres, np.inf), np.nextafter(centres, -np.inf), [np.nan, -np.nan]]
    else:
        centres = [int(tie) for tie in ties] + [source.min, source.max]
        near = [[n + nudge for n in centres for nudge in (-1, 0, 1) if source.min <= n + nudge <= source.max]]
    return np.concatenate([*(np.array(part, source.dtype) for part in near), random_values(source, count)])


def blocks_of_every_size():
    """Rows of 32 float32: at each exponent, subnormal ones too, some with ties, and zeros, infinity and the largest."""
    rng = np.random.default_rng(2)
    mantissas = rng.uniform(-1, 1, (280, 32)) * 2.0 ** -rng.choice([0, 0, 1, 3, 9, 17, 30], (280, 32))
    mantissas[::2] = np.rint(mantissas[::2] * 64) / 128
    blocks = (mantissas * 2.0 ** np.arange(-151, 129)[:, None]).astype(np.float32)
    blocks[0], blocks[-1, 7], blocks[-2, 9] = 0, np.finfo(np.float32).max, -np.inf
    return blocks


class BitsTestCase(parameterized.TestCase):
    def assert_same_bits(self, actual, expected, note=""):
        self.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape), note)
        if not np.array_equal(bits_of(actual), bits_of(expected)):
            np.testing.assert_array_equal(bits_of(actual), bits_of(expected), note)

    def assert_same_but_for_nan_payloads(self, actual, expected, note=""):
        actual, expected = (np.where(x != x, np.copysign(np.nan, x).astype(x.dtype), x) for x in (actual, expected))
        self.assert_same_bits(actual, expected, note)

    def assert_jit_casts_alike(self, source, targets, **options):
        x = every_value(source) if source.bits <= 16 else np.concatenate([hard_cases(source, row) for row in targets])
        results = jax.jit(lambda x: [dtypes.cast(x, row, **options) for row in targets])(x)
        for row, result in zip(targets, results):
            self.assert_same_bits(result, dtypes.cast(x, row, **options), f"{source.name} to {row.name}")
