"""Whole programs, which know nothing of jaxact. Each takes a scale of 1 or 10.

python -m benchmarks.support.checks.runs NAME SCALE
"""

import functools
import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.support.checks import training
from benchmarks.support.checks.training import Random, Step, Tree


def _train_donating(step: Step, state: Tree, batch: Array, steps: int) -> Array:
    step = jax.jit(step, donate_argnums=0)
    for _ in range(steps):
        state, loss = step(state, batch)
    return loss


def _width(megabytes: float, matrices: int) -> int:
    """Of square float32 matrices that take so much memory together."""
    return 16 * round((megabytes * 2**20 / 4 / matrices) ** 0.5 / 16)


def undonated_adam(scale: int) -> Array:
    """Python runs far ahead of the device, with 10 or 100 MB of state in each pending call."""
    random, width = Random(), _width(10 * scale, 3 * 5)
    step, state = training.adam(training.reconstruction_loss, training.perceptron(random, 5, width))
    step, x = jax.jit(step), random.uniform(48, width)
    for _ in range(120):
        state, loss = step(state, x)
    return loss


def deep_donated_model(scale: int) -> Array:
    """4 or 40 unrolled layers: mostly a first call."""
    random = Random()
    step, state = training.adam(training.language_loss, training.language_model(random, 4 * scale, 48))
    return _train_donating(step, state, random.integers(training.VOCABULARY, 2, 24), steps=25)


def donated_adam(scale: int) -> Array:
    """40 or 400 MB of state, and a small batch."""
    random, width = Random(), _width(40 * scale, 3 * 8)
    step, state = training.adam(training.reconstruction_loss, training.perceptron(random, 8, width))
    return _train_donating(step, state, random.uniform(32, width), steps=60)


def donated_sgd(scale: int) -> Array:
    """40 or 400 MB of state, and a small batch."""
    random, width = Random(), _width(40 * scale, 12)
    step, state = training.sgd(training.reconstruction_loss, training.perceptron(random, 12, width))
    return _train_donating(step, state, random.uniform(16, width), steps=40)


def cached_decoding(scale: int) -> Array:
    """Greedy decoding, which writes one row a layer into a donated cache of 38 or 375 MB."""
    random, layers, batch, length, width = Random(), 6, 8, 800 * scale, 128
    model = training.language_model(random, layers, width)

    @functools.partial(jax.jit, donate_argnums=1)
    def decode(model: Tree, cache: Tree, tokens: Array, position: int) -> tuple[Tree, Array]:
        x, written = model["table"][tokens], []
        for weights, (keys, values) in zip(model["blocks"], cache):
            h = training.normalized(x)
            keys = jax.lax.dynamic_update_index_in_dim(keys, h @ weights["key"], position, 1)
            values = jax.lax.dynamic_update_index_in_dim(values, h @ weights["value"], position, 1)
            scores = jnp.einsum("bd,btd->bt", h @ weights["query"], keys) * width**-0.5
            attention = jax.nn.softmax(scores, where=jnp.arange(length) <= position)
            x = training.feed_forward(x + jnp.einsum("bt,btd->bd", attention, values) @ weights["mix"], weights)
            written.append((keys, values))
        return written, jnp.argmax(x @ model["head"], -1)

    cache = [tuple(jnp.zeros((batch, length, width)) for _ in range(2)) for _ in range(layers)]
    tokens = random.integers(training.VOCABULARY, batch)
    for position in range(150):
        cache, tokens = decode(model, cache, tokens, position)
    return tokens


def scan_in_place(scale: int) -> Array:
    """Each iteration of a scan rewrites a few rows of a donated table of 39 or 391 MB."""
    random, rows = Random(), 80_000 * scale

    @functools.partial(jax.jit, donate_argnums=0)
    def epoch(table: Array, pairs: Array) -> tuple[Array, Array]:
        def attract(table: Array, pair: Array) -> tuple[Array, Array]:
            offset = table[pair[0]] - table[pair[1]] + 0.01
            distance = jnp.linalg.norm(offset, axis=-1, keepdims=True)
            return table.at[pair[0]].add(-0.05 * offset / (1 + distance)), distance.mean()

        table, distances = jax.lax.scan(attract, table, pairs)
        return table, distances.mean()

    table = jnp.ones((rows, 128))
    for _ in range(60):
        table, distance = epoch(table, random.integers(rows, 200, 2, 256))
    return distance


def host_work_overlaps(scale: int) -> Array:
    """Reading a NumPy batch of 1.2 or 12 MB takes about as long as a donating step. A short batch is traced anew."""
    random, rows, width = Random(), 600 * scale, 512

    def loss(layers: Tree, x: Array, epoch: int) -> Array:
        return training.reconstruction_loss(layers, x) / (epoch + 1)

    step, state = training.sgd(loss, training.perceptron(random, 4, width))
    step, data = jax.jit(step, donate_argnums=0), np.asarray(random.uniform(rows, width))
    for number in range(80):
        time.sleep(0.01 * scale)
        batch = np.roll(data, number, 0)[: rows - 40 if number % 10 == 3 else rows]
        state, value = step(state, batch, number // 10)
    return value


def eager_where_loop(scale: int) -> float:
    """Each round makes, and discards, NaNs in an array of 4 or 40 MB."""
    heights, total = Random().uniform(1024 * scale, 1024), 0.0
    for level in np.linspace(-0.5, 0.5, 150).tolist():
        depth = level - heights
        total += float(jnp.mean(jnp.where(depth > 0, jnp.sqrt(depth), 0.0)))
    return total


def late_fault(scale: int) -> Array:
    """The first of 120,000 or 1,200,000 tanks runs dry near the end of 2,000 steps."""

    @jax.jit
    def drain(levels: Array) -> Array:
        return jax.lax.fori_loop(0, 2000, lambda _, level: level - 1e-4 * jnp.sqrt(level) - 4.5e-4, levels)

    return drain(Random().uniform(120_000 * scale, low=1.0, high=2.0)).sum()


def many_compilations(scale: int) -> float:
    """As in a library's tests, nearly every operation and every small jit meets a new shape, and runs once."""
    random, total = Random(), 0.0

    def loss(w: Array, x: Array, labels: Array) -> Array:
        return training.cross_entropy(training.normalized(x) @ w, labels).mean()

    def smoothed(x: Array) -> Array:
        return jax.lax.scan(lambda mean, row: (0.9 * mean + 0.1 * row, mean), x[0], x)[1]

    for size in range(3, 3 + 2 * scale):
        x, w, labels = random.uniform(size, size + 1), random.weights(size + 1, 5), random.integers(5, size)
        results: list[Any] = [
            (x - x.mean(0)) / x.std(0),
            jnp.concatenate([x, x**2]).at[labels].add(1.0),
            jnp.sort(x)[:, ::2].cumsum(1),
            jax.grad(lambda w, x=x: jnp.tanh(x @ w).sum())(w),
            jax.jit(jax.grad(loss))(w, x, labels),
            jax.jit(jax.vmap(jnp.linalg.norm))(x),
            jax.jit(smoothed)(x),
        ]
        total += sum(float(np.sum(np.asarray(result))) for result in results)
    return total


RUNS = {
    program.__name__: program
    for program in (
        undonated_adam,
        deep_donated_model,
        donated_adam,
        donated_sgd,
        cached_decoding,
        scan_in_place,
        host_work_overlaps,
        eager_where_loop,
        late_fault,
        many_compilations,
    )
}
FAULTY = {late_fault.__name__}

if __name__ == "__main__":
    print(RUNS[sys.argv[1]](int(sys.argv[2])))
