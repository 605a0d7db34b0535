"""A language model's training step as it is run on an accelerator: bfloat16 products, fused attention and AdamW."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

type Tree = Any

_HEAD_WIDTH = 128


@dataclasses.dataclass(frozen=True)
class LargeModel:
    layers: int = 20
    width: int = 2048
    vocabulary: int = 32768
    length: int = 2048
    batch: int = 12
    is_scanned: bool = False  # The layers are one `scan`, and are recomputed in the backward pass.

    def first_state(self) -> Tree:
        shapes = {"qkv": (1, 3), "mix": (1, 1), "up": (1, 4), "down": (4, 1)}

        @functools.partial(jax.jit, static_argnums=1)
        def weights(seed: int, shape: tuple[int, ...]) -> Array:
            return jax.random.normal(jax.random.key(seed, impl="rbg"), shape) * 0.02

        def block(seed: int, *stacked: int) -> Tree:
            sizes = {name: (*stacked, *(self.width * n for n in shape)) for name, shape in shapes.items()}
            matrices = {name: weights(len(sizes) * seed + i, size) for i, (name, size) in enumerate(sizes.items())}
            return matrices | {name: jnp.ones((*stacked, self.width)) for name in ("first_gain", "second_gain")}

        blocks = block(1, self.layers) if self.is_scanned else [block(1 + i) for i in range(self.layers)]
        parameters = {"table": weights(0, (self.vocabulary, self.width)), "blocks": blocks}
        return parameters, *(jax.tree.map(jnp.zeros_like, parameters) for _ in range(2)), jnp.zeros((), jnp.int32)

    def first_batch(self) -> tuple[Array, Array]:
        """Tokens, and what each layer's norms add under their root."""
        tokens = jax.random.randint(jax.random.key(1), (self.batch, self.length + 1), 0, self.vocabulary)
        return tokens, jnp.full(self.layers, 1e-6)

    def step(self, state: Tree, tokens: Array, epsilons: Array) -> tuple[Tree, Array]:
        parameters, mean, square, count = state
        loss, gradient = jax.value_and_grad(self._loss)(parameters, tokens, epsilons)
        norm = jnp.sqrt(sum(jnp.sum(g * g) for g in jax.tree.leaves(gradient)))
        gradient, count = jax.tree.map(lambda g: g / jnp.maximum(norm, 1), gradient), count + 1
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = jax.tree.map(lambda v, g: 0.95 * v + 0.05 * g * g, square, gradient)

        def updated(p: Array, m: Array, v: Array) -> Array:
            return p - 1e-5 * (m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.95**count)) + 1e-8) + 0.1 * p)

        return (jax.tree.map(updated, parameters, mean, square), mean, square, count), loss

    def _loss(self, parameters: Tree, tokens: Array, epsilons: Array) -> Array:
        parameters = jax.tree.map(lambda p: p.astype(jnp.bfloat16), parameters)
        x = parameters["table"][tokens[:, :-1]]
        if self.is_scanned:
            layer = jax.checkpoint(lambda x, inputs: (_block(x, *inputs), None))
            x, _ = jax.lax.scan(layer, x, (parameters["blocks"], epsilons))
        else:
            for weights, epsilon in zip(parameters["blocks"], epsilons):
                x = _block(x, weights, epsilon)
        logits = (_normalized(x, 1e-6) @ parameters["table"].T).astype(jnp.float32)
        return jnp.mean(jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, tokens[:, 1:, None], -1)[..., 0])


def _normalized(x: Array, epsilon: Array | float) -> Array:
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + epsilon)).astype(x.dtype)


def _block(x: Array, weights: Tree, epsilon: Array) -> Array:
    heads = (_normalized(x, epsilon) * weights["first_gain"]) @ weights["qkv"]
    query, key, value = jnp.unstack(heads.reshape(*x.shape[:2], 3, -1, _HEAD_WIDTH), axis=2)
    implementation = "cudnn" if jax.default_backend() == "gpu" else "xla"
    attended = jax.nn.dot_product_attention(query, key, value, is_causal=True, implementation=implementation)
    x += attended.reshape(x.shape) @ weights["mix"]
    return x + jax.nn.gelu((_normalized(x, epsilon) * weights["second_gain"]) @ weights["up"]) @ weights["down"]
