"""Healthy functions that are hard to check cheaply: most make a bad value and discard it. Each takes a scale.

python -m benchmarks.support.checks.cliffs NAME SCALE plain|checked
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import io_callback

import jaxact
from benchmarks.support.checks import training
from benchmarks.support.checks.training import Random, Tree
from benchmarks.support.models import Model


def ignored_labels(scale: int) -> Model:
    """A label of -100 is out of range, and its loss has weight zero."""
    random, tokens, classes = Random(), 4000 * scale, 40

    def loss(w: Array, x: Array, labels: Array) -> Array:
        weights = (labels != -100).astype(x.dtype)
        log_likelihoods = jax.nn.log_softmax(x @ w)[jnp.arange(tokens), labels]
        return -jnp.sum(weights * log_likelihoods) / jnp.sum(weights)

    labels = random.integers(classes, tokens).at[::3].set(-100)
    return jax.jit(jax.value_and_grad(loss)), (random.weights(48, classes), random.uniform(tokens, 48), labels)


def expert_capacity(scale: int) -> Model:
    """Each group of 128 tokens sends more to some experts than they have slots for, and drops those."""
    random, experts, slots, width = Random(), 4, 28, 96

    def layer(x: Array, router: Array, weights: Array) -> Array:
        choice = jnp.argmax(x @ router, -1)
        routed = jax.nn.one_hot(choice, experts)
        place = jnp.sum(jnp.cumsum(routed, 1) * routed, -1).astype(jnp.int32) - 1
        dispatch = routed[..., None] * jax.nn.one_hot(place, slots)[..., None, :]
        dispatch *= (place < slots)[..., None, None]
        outputs = jnp.tanh(jnp.einsum("gtes,gtd->gesd", dispatch, x) @ weights)
        return x + jnp.einsum("gtes,gesd->gtd", dispatch, outputs)

    x = random.uniform(4 * scale, 128, width)
    return jax.jit(layer), (x, random.weights(width, experts), random.weights(experts, width, width))


def callback_result(scale: int) -> Model:
    """The host supplies one number, on which the whole backward pass depends."""
    random = Random()

    def loss(model: Tree, tokens: Array) -> Array:
        weight = io_callback(lambda: np.float32(0.5), jax.ShapeDtypeStruct((), np.float32))
        return weight * training.language_loss(model, tokens)

    model = training.language_model(random, 1, 96)
    return jax.jit(jax.value_and_grad(loss)), (model, random.integers(training.VOCABULARY, 4 * scale, 64))


def eager_where(scale: int) -> Model:
    def entropy(x: Array) -> Array:
        return -jnp.vdot(x, jnp.where(x > 0, jnp.log(x), 0))

    return entropy, (Random().uniform(2000 * scale),)


def eager_guarded_division(scale: int) -> Model:
    def means(totals: Array, counts: Array) -> Array:
        return jnp.where(counts > 0, totals / counts, 0)

    random = Random()
    return means, (random.uniform(2000 * scale), random.integers(4, 2000 * scale).astype(jnp.float32))


def _neighbour_energy(w: Array, features: Array, neighbours: Array) -> Array:
    messages = jnp.tanh(features[neighbours] @ w)
    return jnp.sum(jnp.where(neighbours[..., None] < len(features), messages, 0) ** 2)


def _padded_neighbours(scale: int) -> tuple[Array, Array, Array]:
    random, nodes = Random(), 500 * scale
    neighbours = random.integers(nodes, nodes, 10).at[::2, 7:].set(nodes)
    return random.weights(64, 64), random.uniform(nodes, 64), neighbours


def masked_after_product(scale: int) -> Model:
    """Lists of neighbours are padded with an index past the end, which is masked only after a matrix product."""
    return jax.jit(_neighbour_energy), _padded_neighbours(scale)


def masked_after_product_gradient(scale: int) -> Model:
    return jax.jit(jax.value_and_grad(_neighbour_energy, (0, 1))), _padded_neighbours(scale)


def empty_mean(scale: int) -> Model:
    """Some sequences have no tokens, so their mean is 0 / 0. `nan_to_num` comes only after a product."""
    random, sequences = Random(), 200 * scale

    def pooled(w: Array, head: Array, x: Array, lengths: Array) -> Array:
        present = jnp.arange(x.shape[1])[:, None] < lengths[:, None, None]
        means = jnp.sum(jnp.tanh(x @ w) * present, 1) / jnp.sum(present, 1)
        return jnp.nan_to_num(means @ head)

    lengths = random.integers(25, sequences).at[::7].set(0)
    return jax.jit(pooled), (random.weights(64, 64), random.weights(64, 8), random.uniform(sequences, 24, 64), lengths)


def nan_padding(scale: int) -> Model:
    """Forecasts past the end of each series are returned as NaN."""
    random, series = Random(), 200 * scale

    def forecast(w: Array, x: Array, lengths: Array) -> Array:
        return jnp.where(jnp.arange(x.shape[1])[:, None] < lengths[:, None, None], jnp.tanh(x @ w), jnp.nan)

    return jax.jit(forecast), (random.weights(64, 64), random.uniform(series, 24, 64), random.integers(25, series))


def lone_division(scale: int) -> Model:
    """One eager operation, with no other work to hide the test of its result behind."""
    random = Random()
    return (lambda x, y: x / y), (random.uniform(200 * scale, 2000), random.uniform(200 * scale, 2000, low=0.5))


CLIFFS = {
    build.__name__: build
    for build in (
        ignored_labels,
        expert_capacity,
        callback_result,
        eager_where,
        eager_guarded_division,
        masked_after_product,
        masked_after_product_gradient,
        empty_mean,
        nan_padding,
        lone_division,
    )
}


def _call_a_few_times(name: str, scale: str, contender: str) -> None:
    function, args = CLIFFS[name](int(scale))
    function = jaxact.checked(function) if contender == "checked" else function
    for _ in range(8):
        jax.block_until_ready(function(*args))


if __name__ == "__main__":
    _call_a_few_times(*sys.argv[1:])
