"""Generation with a pretrained model. Downloads 350 MB from Hugging Face, and prints the cost of the checks."""

import functools

import jax.numpy as jnp
import safetensors.numpy
from absl.testing import absltest, parameterized
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import jaxact
from benchmarks.support.timing import time_side_by_side
from jaxact.numerics import rounding_error
from tests.evidence import gpt2

MODEL = "distilbert/distilgpt2"
TEXT = "The river rose through the night, and by morning the road to the village was under two feet of water."


class Distilgpt2Test(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        stored = safetensors.numpy.load_file(hf_hub_download(MODEL, "model.safetensors"))
        cls.weights = {name.removeprefix("transformer."): jnp.asarray(array) for name, array in stored.items()}
        cls.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
        cls.prompt = cls.tokenizer.encode("Monday, Tuesday, Wednesday, Thursday,").ids

    @parameterized.parameters((1, 128), (4, 512))
    def test_the_same_tokens(self, batch, cache_length):
        plain = functools.partial(gpt2.generate, self.weights, [self.prompt] * batch, 24, cache_length)
        checked = jaxact.checked(plain)
        tokens = plain()
        self.assertStartsWith(self.tokenizer.decode(tokens[0]), " Friday")
        self.assertEqual(checked(), tokens)
        seconds = time_side_by_side({"plain": plain, "checked": checked}, rounds=5)
        ratio = seconds["checked"] / seconds["plain"]
        print(f"batch {batch}, cache {cache_length}: {seconds['plain']:.3f} s plain, {ratio:.2f}x checked")

    def test_widening_the_top_lines_removes_their_share(self):
        weights = {name: array.astype(jnp.bfloat16) for name, array in self.weights.items()}
        tokens = jnp.array([self.tokenizer.encode(TEXT).ids])
        narrow, wide = (
            rounding_error(functools.partial(gpt2.log_probabilities, head_dtype=dtype), weights, tokens)
            for dtype in (jnp.bfloat16, jnp.float32)
        )
        share = sum(share for layer, share in narrow.by_layer if layer.startswith("head"))
        removed = 1 - (wide.relative_error / narrow.relative_error) ** 2
        print(
            f"{narrow}\nin float32, the head's {share:.0%} removes {removed:.0%}, and leaves {wide.relative_error:.2g}"
        )
        self.assertEqual(narrow.lines[0].scope[:1], ("head",))
        self.assertAlmostEqual(removed, share, delta=0.1)

    def test_a_cache_that_is_too_short(self):
        with self.assertRaises(jaxact.BoundsError) as raised:
            jaxact.checked(gpt2.generate)(self.weights, [self.prompt], 12, 16)
        origin = raised.exception.origin
        self.assertIn("dynamic_update_slice_in_dim", origin.location.source)
        self.assertEqual((origin.index.value, origin.index.size), (16, 16))

    def test_a_damaged_checkpoint(self):
        name = "h.3.mlp.c_fc.bias"
        damaged = self.weights | {name: self.weights[name].at[7].set(jnp.nan)}
        with self.assertRaisesRegex(jaxact.NaNError, name):
            jaxact.checked(gpt2.generate)(damaged, [self.prompt], 4, 128)


if __name__ == "__main__":
    absltest.main()
