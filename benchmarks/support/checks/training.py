"""The networks and optimizers that the programs at scale are built from."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

type Tree = Any
type Step = Callable[..., tuple[Tree, Array]]  # From a state and a batch to the next state and the loss.

VOCABULARY = 384


class Random:
    """Made in NumPy, so that building a program compiles nothing."""

    def __init__(self, dtype: DTypeLike = np.float32) -> None:
        self._generator = np.random.default_rng(0)
        self._dtype = dtype

    def uniform(self, *shape: int, low: float = -1.0, high: float = 1.0) -> Array:
        values = self._generator.random(shape, np.float32)
        values *= high - low
        values += low
        return jax.device_put(values.astype(self._dtype, copy=False))

    def weights(self, *shape: int) -> Array:
        limit = (3 / shape[-2]) ** 0.5
        return self.uniform(*shape, low=-limit, high=limit)

    def integers(self, limit: int, *shape: int, low: int = 0) -> Array:
        return jax.device_put(self._generator.integers(low, limit, shape, np.int32))


def cross_entropy(logits: Array, labels: Array) -> Array:
    """One loss for each label."""
    return jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[..., None], -1)[..., 0]


def perceptron(random: Random, layers: int, width: int) -> Tree:
    return [random.weights(width, width) for _ in range(layers)]


def reconstruction_loss(layers: Tree, x: Array) -> Array:
    hidden = x
    for w in layers:
        hidden = hidden + 0.1 * jax.nn.silu(hidden @ w)
    return jnp.mean((hidden - x[:, ::-1]) ** 2)


def block_weights(random: Random, width: int, *stacked: int) -> Tree:
    shapes = dict.fromkeys(("query", "key", "value", "mix"), (width, width))
    shapes |= {"up": (width, 3 * width), "down": (3 * width, width)}
    return {name: random.weights(*stacked, *shape) for name, shape in shapes.items()}


def normalized(x: Array) -> Array:
    return x / jnp.sqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-3)


def feed_forward(x: Array, weights: Tree) -> Array:
    return x + jax.nn.silu(normalized(x) @ weights["up"]) @ weights["down"]


def block(x: Array, weights: Tree) -> Array:
    """Causal attention with one head, then a feed-forward layer."""
    h = normalized(x)
    scores = (h @ weights["query"]) @ (h @ weights["key"]).mT * x.shape[-1] ** -0.5
    attention = jax.nn.softmax(scores, where=jnp.tri(x.shape[-2], dtype=bool))
    return feed_forward(x + attention @ (h @ weights["value"]) @ weights["mix"], weights)


def language_model(random: Random, layers: int, width: int) -> Tree:
    blocks = [block_weights(random, width) for _ in range(layers)]
    return {"table": random.uniform(VOCABULARY, width), "blocks": blocks, "head": random.weights(width, VOCABULARY)}


def next_token_loss(model: Tree, x: Array, tokens: Array) -> Array:
    return cross_entropy((normalized(x) @ model["head"]).astype(jnp.float32)[:, :-1], tokens[:, 1:]).mean()


def language_loss(model: Tree, tokens: Array) -> Array:
    x = model["table"][tokens]
    for weights in model["blocks"]:
        x = block(x, weights)
    return next_token_loss(model, x, tokens)


def sgd(loss: Callable[..., Array], parameters: Tree) -> tuple[Step, Tree]:
    """A step, and its first state."""

    def step(parameters: Tree, *batch: Any) -> tuple[Tree, Array]:
        value, gradient = jax.value_and_grad(loss)(parameters, *batch)
        return jax.tree.map(lambda p, g: p - 1e-3 * g, parameters, gradient), value

    return step, parameters


def adam(loss: Callable[..., Array], parameters: Tree) -> tuple[Step, Tree]:
    """A step, and its first state, which is three times the size of the parameters."""

    def step(state: Tree, *batch: Any) -> tuple[Tree, Array]:
        parameters, mean, square, count = state
        value, gradient = jax.value_and_grad(loss)(parameters, *batch)
        count += 1
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, square, gradient)

        def updated(p: Array, m: Array, v: Array) -> Array:
            return p - 1e-4 * (m / (1 - 0.9**count)) / (jnp.sqrt(v / (1 - 0.99**count)) + 1e-8)

        return (jax.tree.map(updated, parameters, mean, square), mean, square, count), value

    moments = [jax.tree.map(jnp.zeros_like, parameters) for _ in range(2)]
    return step, (parameters, *moments, jnp.zeros((), jnp.int32))
