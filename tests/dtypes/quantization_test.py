import dataclasses

import gfloat
import gfloat.formats
import jax
import ml_dtypes
import numpy as np
from absl.testing import absltest, parameterized

from jaxact._src.dtypes.traced_quantization import rounded_correctly
from jaxact.dtypes import cast, dequantize, info, quantize, unpack
from tests.dtypes import support
from tests.dtypes.support import FORMATS, bits_of, each_instruction_set

GFLOAT = {
    "mxfp8_e4m3": (gfloat.formats.format_info_mxfp8_e4m3, "f8e4m3fn"),
    "mxfp8_e5m2": (gfloat.formats.format_info_mxfp8_e5m2, "f8e5m2"),
    "mxfp6_e2m3": (gfloat.formats.format_info_mxfp6_e2m3, "f6e2m3fn"),
    "mxfp6_e3m2": (gfloat.formats.format_info_mxfp6_e3m2, "f6e3m2fn"),
    "mxfp4": (gfloat.formats.format_info_mxfp4_e2m1, "f4e2m1fn"),
}


class QuantizationTest(support.BitsTestCase):
    def assert_same_parts(self, actual, expected):
        self.assert_same_bits(actual.data, expected.data)
        self.assert_same_bits(actual.scales, expected.scales)
        np.testing.assert_array_equal(actual.tensor_scale, expected.tensor_scale)

    @parameterized.parameters(*GFLOAT)
    def test_mx_agrees_with_gfloat(self, format):
        description, element = GFLOAT[format]
        x = support.blocks_of_every_size()
        codes, values = [], []
        for block in x.astype(np.float64):
            scale = float(gfloat.compute_scale_amax(description.etype.emax, block))
            codes.append(list(gfloat.encode_block(description, scale, block / scale)))
            values.append(list(gfloat.decode_block(description, codes[-1])))
        for name in each_instruction_set():
            quantized = quantize(x, format)
            elements = quantized.data if info(element).bits == 8 else unpack(quantized.data, element, x.shape)
            np.testing.assert_array_equal(np.hstack([bits_of(quantized.scales), bits_of(elements)]), codes, name)
            self.assert_same_bits(dequantize(quantized), support.reference_cast(np.array(values), np.float32), name)

    def test_mx_example_worked_from_the_specification(self):
        # floor(log2(100)) - 2 = 4, so the elements are x / 16: 6.25 clamps, -2.5 and 0.25 tie to even, 0.3125 goes up.
        quantized = quantize(np.float32([100, -40, 4, 5]), "mxfp4")
        self.assertEqual(bits_of(quantized.scales).tolist(), [127 + 4])
        self.assertEqual(quantized.data.tobytes(), bytes([0xC7, 0x10] + [0] * 14))
        self.assertEqual(dequantize(quantized).tolist(), [96, -32, 0, 8])

    @parameterized.parameters(None, 1.0, 0.37)
    def test_nvfp4_follows_its_recipe(self, given_scale):
        rng = np.random.default_rng(0)
        x = (rng.standard_normal((300, 16)) * 2.0 ** rng.integers(-14, 13, (300, 1))).astype(np.float32)
        x[::2] = x[::2].astype(ml_dtypes.float8_e5m2)  # Few digits make ties.
        tensor_scale = np.abs(x).max() / np.float32(6 * 448) if given_scale is None else np.float32(given_scale)
        wanted = np.abs(x).max(-1, keepdims=True) / (6 * tensor_scale)
        scales = gfloat.round_ndarray(gfloat.formats.format_info_ocp_e4m3, wanted.astype(float), sat=True).clip(2**-9)
        quotients = x / (scales.astype(np.float32) * tensor_scale)
        elements = gfloat.round_ndarray(gfloat.formats.format_info_ocp_e2m1, quotients.astype(float), sat=True)
        for name in each_instruction_set():
            quantized = quantize(x, "nvfp4", tensor_scale=given_scale)
            self.assertEqual(quantized.tensor_scale, tensor_scale)
            self.assert_same_bits(quantized.scales, scales.astype(ml_dtypes.float8_e4m3fn), name)
            np.testing.assert_array_equal(unpack(quantized.data, "f4e2m1fn", x.shape).astype(float), elements, name)
            self.assert_same_bits(dequantize(quantized), (elements * scales * tensor_scale).astype(np.float32), name)

    @parameterized.parameters(FORMATS)
    def test_nan_and_infinity_stay_visible_and_in_their_block(self, format):
        x = np.full((3, 32), 6, np.float32)
        x[0, 3], x[1, 3] = np.nan, -np.inf
        for _ in each_instruction_set():
            result = dequantize(quantize(x, format))
            self.assertTrue(np.isnan(result[0, :16]).all())
            self.assertFalse(np.isfinite(result[1, 3]))
            np.testing.assert_allclose(result[2], 6, rtol=1e-6)

    @parameterized.product(format=FORMATS, value=(0.0, 1e-30, info("f32").max))
    def test_extreme_tensors(self, format, value):
        x = np.full(32, value, np.float32)
        np.testing.assert_allclose(dequantize(quantize(x, format)), x, rtol=0.25)

    @parameterized.product(format=FORMATS, shape=[(1,), (0, 5), (5, 0), (7, 33), (2, 3, 64), (3000, 50), (2, 150_001)])
    def test_rows_are_padded_with_zeros(self, format, shape):
        x = np.random.default_rng(0).standard_normal(shape[::-1], np.float32).T
        padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -shape[-1] % (16 if format == "nvfp4" else 32))])
        quantized, expected = quantize(x, format), quantize(np.ascontiguousarray(padded), format)
        self.assertEqual(quantized.shape, shape)
        self.assert_same_parts(quantized, expected)
        self.assert_same_bits(dequantize(quantized), dequantize(expected)[..., : shape[-1]])

    @parameterized.product(format=("mxfp8", "MXFP6", "nvfp4"), dtype=("bf16", "f16", "f64", "s8"))
    def test_other_value_types(self, format, dtype):
        x = cast(np.random.default_rng(0).standard_normal((50, 96), np.float32) * 20, dtype)
        quantized = quantize(x, format)
        self.assert_same_parts(quantized, quantize(x.astype(np.float32), format))
        self.assert_same_bits(dequantize(quantized, dtype), cast(dequantize(quantized), dtype))

    def test_float64_is_rounded_once(self):
        self.assertEqual(dequantize(quantize(np.array([6, 2.5 + 2**-40]), "mxfp4")).tolist(), [6, 3])

    def test_refusals(self):
        x = np.ones((2, 64), np.float32)
        good = quantize(x, "mxfp4")
        for error, message, call in [
            (ValueError, "They are mxfp8_e4m3, ", lambda: quantize(x, "fp4")),
            (ValueError, "scalar has no axis", lambda: quantize(1.0, "mxfp4")),
            (TypeError, "complex", lambda: quantize(x * 1j, "mxfp4")),
            (ValueError, "has no tensor scale", lambda: quantize(x, "mxfp4", tensor_scale=2)),
            (ValueError, "must be from", lambda: quantize(x, "nvfp4", tensor_scale=0)),
            (ValueError, "must be from", lambda: quantize(x, "nvfp4", tensor_scale=np.nan)),
            (ValueError, "must be a scalar", lambda: quantize(x, "nvfp4", tensor_scale=x)),
            (TypeError, "Quantized", lambda: dequantize(x)),
            (TypeError, "view", lambda: dequantize(dataclasses.replace(good, scales=bits_of(good.scales)))),
            (ValueError, r"not \(2, 31\)", lambda: dequantize(dataclasses.replace(good, data=good.data[:, 1:]))),
            (ValueError, "shape", lambda: dequantize(dataclasses.replace(good, row_length=65))),
        ]:
            with self.assertRaisesRegex(error, message):
                call()

    def test_a_rough_quotient_is_rounded_correctly(self):
        random = np.random.default_rng(0)
        a, b = (
            (random.integers(40 << 23, 200 << 23, (2, 1 << 16), np.int32) | [[0], [-(1 << 31)]])
            .astype(np.int32)
            .view("f")
        )
        a[:4096] = (b[:4096].view(np.int32) + random.integers(-3, 4, 4096, np.int32)).view("f")  # Near a power of two.
        with np.errstate(all="ignore"):
            exact = a / b
        is_inside = (abs(exact) > 1e-37) & (abs(exact) < 1e38)
        a, b, exact = a[is_inside], b[is_inside], exact[is_inside]
        for error in range(-3, 4):
            rough = (exact.view(np.int32) + np.int32(error)).view("f")
            np.testing.assert_array_equal(jax.jit(rounded_correctly)(rough, a, b), exact)


if __name__ == "__main__":
    absltest.main()
