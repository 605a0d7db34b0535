"""Block formats on a model's weights: any axis, integers, stacks of layers and checkpoints."""

import dataclasses
import functools
import tempfile

import flax.serialization
import jax
import numpy as np
import orbax.checkpoint
from absl.testing import absltest, parameterized

from jaxact.dtypes import cast, dequantize, quantize
from tests.dtypes import support

FORMATS = [*support.FORMATS, "int8", "int4"]


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def by_the_recipe(x, largest, block):
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block)
    scales = abs(blocks).max(-1, keepdims=True) / np.float32(largest)
    return (np.round(blocks / scales) * scales + 0).reshape(len(x), -1)[:, : x.shape[1]], scales[..., 0]


class IntegerTest(support.BitsTestCase):
    @parameterized.product(
        format=["int8", "int4"],
        shape=[(3, 1), (5, 33), (700, 250), (300, 1024), (2, 150_001), (1, 1 << 21)],
        block=[None, 2, 32, 100],
    )
    def test_they_follow_the_recipe(self, format, shape, block):
        x = normal(*shape)
        values, scales = by_the_recipe(x, 127 if format == "int8" else 7, block or shape[1])
        for name in support.each_instruction_set():
            quantized = quantize(x, format, block=block)
            self.assert_same_bits(quantized.scales, scales, name)
            self.assert_same_bits(dequantize(quantized), values, name)

    @parameterized.product(format=["int8", "int4"], block=[None, 6], dtype=["f32", "bf16"])
    def test_jit_gives_the_same_bits(self, format, block, dtype):
        x = normal(300, 51) * np.exp2(np.linspace(-140, 124, 300, dtype="f"))[:, None]
        x[0], x[1, 3], x[2, 3], x[3], x[4] = 0, np.nan, -np.inf, np.finfo("f").max, np.arange(51) / 2
        x, encode = cast(x, dtype), functools.partial(quantize, format=format, block=block)
        native, traced = encode(x), jax.jit(encode)(x)
        self.assert_same_bits(np.asarray(traced.data), native.data)
        self.assert_same_bits(np.asarray(traced.scales), native.scales)
        values = dequantize(native, dtype).astype("f")
        np.testing.assert_array_equal(jax.jit(dequantize, static_argnums=1)(traced, dtype).astype("f"), values)
        self.assertTrue((values[0] == 0).all() and np.isnan(values[1:3, 3]).all() and np.isfinite(values[4:]).all())

    @parameterized.product(format=["int8", "int4"], shape=[(0, 5), (5, 0)])
    def test_empty(self, format, shape):
        self.assertEqual(dequantize(quantize(np.ones(shape), format)).shape, shape)


class LayersTest(support.BitsTestCase):
    @parameterized.product(format=FORMATS, axis=[0, -2])
    def test_any_axis(self, format, axis):
        x = normal(64, 5, 8)
        expected = np.moveaxis(dequantize(quantize(np.moveaxis(x, axis, -1).copy(), format)), -1, axis)
        self.assertEqual(quantize(x, format, axis=axis).shape, x.shape)
        self.assert_same_bits(dequantize(quantize(x, format, axis=axis)), expected)
        self.assert_same_bits(np.asarray(jax.jit(lambda x: dequantize(quantize(x, format, axis=axis)))(x)), expected)

    @parameterized.product(format=FORMATS, axis=[1, 2])
    def test_a_stack(self, format, axis):
        stack = quantize(jax.numpy.asarray(normal(3, 40, 32)), format, axis=axis)
        whole = dequantize(stack)
        np.testing.assert_array_equal(jax.vmap(dequantize)(stack), whole)
        np.testing.assert_array_equal(jax.lax.map(dequantize, stack), whole)
        np.testing.assert_array_equal([*map(dequantize, stack)], whole)
        np.testing.assert_array_equal(dequantize(stack[1:]), whole[1:])

    def test_each_layer_may_have_its_own_tensor_scale(self):
        x = normal(3, 32) * np.float32([[1], [100], [1e4]])
        stack = jax.vmap(lambda row: quantize(row, "nvfp4"))(x)
        expected = [dequantize(quantize(row, "nvfp4")) for row in x]
        np.testing.assert_array_equal(dequantize(stack), expected)
        np.testing.assert_array_equal(jax.jit(dequantize)(stack), expected)

    def test_a_stack_with_one_scalar_tensor_scale(self):
        stack = quantize(normal(3, 4, 32), "nvfp4")
        with_one = dataclasses.replace(stack, tensor_scale=stack.tensor_scale[0])
        self.assert_same_bits(dequantize(with_one), dequantize(stack))

    @parameterized.parameters(FORMATS)
    def test_flax(self, format):
        stack = quantize(normal(3, 40, 32), format, axis=1)
        restored = flax.serialization.from_bytes(quantize(normal(1), "int8"), flax.serialization.to_bytes(stack))
        self.assert_same_bits(dequantize(restored), dequantize(stack))

    @parameterized.parameters(FORMATS)
    def test_orbax(self, format):
        state = {"layers": quantize(jax.numpy.asarray(normal(3, 40, 32)), format, axis=1)}
        with tempfile.TemporaryDirectory() as folder, orbax.checkpoint.StandardCheckpointer() as checkpointer:
            checkpointer.save(f"{folder}/step", state)
            checkpointer.wait_until_finished()
            restored = checkpointer.restore(f"{folder}/step", state)
        np.testing.assert_array_equal(dequantize(restored["layers"]), dequantize(state["layers"]))

    def test_refusals(self):
        x = normal(4, 64)
        by_columns = quantize(x, "int8", axis=0)
        for error, message, call in [
            (ValueError, "axis 2 is out of bounds", lambda: quantize(x, "int8", axis=2)),
            (ValueError, "at least one element", lambda: quantize(x, "int8", block=0)),
            (ValueError, "must be even", lambda: quantize(x, "int4", block=3)),
            (ValueError, "has 32 elements", lambda: quantize(x, "mxfp4", block=16)),
            (TypeError, "not blocked", lambda: by_columns[0]),
            (ValueError, "cannot be mapped", lambda: jax.vmap(dequantize)(by_columns)),
        ]:
            with self.assertRaisesRegex(error, message):
                call()


if __name__ == "__main__":
    absltest.main()
