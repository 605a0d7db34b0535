"""Training steps that are sound on one batch and faulty on the next. Each takes a scale of 1 or 10.

    python -m benchmarks.support.checks.faulty_steps NAME SCALE

It prints a line before each of the two calls, so that whoever reads its output can time them.
"""

import dataclasses
import sys

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.support.checks import training
from benchmarks.support.checks.training import VOCABULARY, Random, Step, Tree

FIRST_CALL, FAULTY_CALL = "first call", "faulty call"


@dataclasses.dataclass(frozen=True)
class Training:
    step: Step
    state: Tree
    sound_batch: tuple[Array, ...]
    faulty_batch: tuple[Array, ...]


def float16_overflow(scale: int) -> Training:
    """Three layers. The loss scale grows until the gradients overflow."""
    random = Random(jnp.float16)

    def loss(model: Tree, tokens: Array, loss_scale: Array) -> Array:
        return loss_scale * training.language_loss(model, tokens)

    step, state = training.sgd(loss, training.language_model(random, 3, 192))
    tokens = random.integers(VOCABULARY, 4 * scale, 128)
    return Training(jax.jit(step), state, (tokens, jnp.float32(1)), (tokens, jnp.float32(2**30)))


def deep_backward_nan(scale: int) -> Training:
    """4 or 40 unrolled layers, donated. Halfway up, a penalty takes the norm of a sequence with weight zero."""
    random = Random()

    def loss(model: Tree, tokens: Array, importance: Array) -> Array:
        x = model["table"][tokens]
        for number, weights in enumerate(model["blocks"]):
            x = training.block(x, weights)
            if number == 2 * scale:
                penalty = jnp.sqrt(jnp.sum((importance[:, None, None] * x) ** 2, (1, 2)))
        return training.next_token_loss(model, x, tokens) + 1e-3 * penalty.mean()

    step, state = training.adam(loss, training.language_model(random, 4 * scale, 48))
    tokens = random.integers(VOCABULARY, 2, 24)
    return Training(jax.jit(step, donate_argnums=0), state, (tokens, jnp.ones(2)), (tokens, jnp.array([1.0, 0.0])))


def deep_bad_token(scale: int) -> Training:
    """4 or 40 unrolled layers, donated. One token is past the end of the table."""
    random = Random()
    step, state = training.adam(training.language_loss, training.language_model(random, 4 * scale, 48))
    tokens = random.integers(VOCABULARY, 2, 24)
    return Training(jax.jit(step, donate_argnums=0), state, (tokens,), (tokens.at[1, 0].set(VOCABULARY + 5),))


def scanned_bfloat16(scale: int) -> Training:
    """A scan over 3 or 30 layers, donated. The last layer but one is given a negative variance."""
    random, layers, width = Random(jnp.bfloat16), 3 * scale, 256

    def loss(model: Tree, tokens: Array, variances: Array) -> Array:
        def layer(x: Array, inputs: Tree) -> tuple[Array, None]:
            weights, variance = inputs
            return training.block(x, weights) * jax.lax.rsqrt(variance), None

        x, _ = jax.lax.scan(layer, model["table"][tokens], (model["blocks"], variances))
        return training.next_token_loss(model, x, tokens)

    model = training.language_model(random, 0, width) | {"blocks": training.block_weights(random, width, layers)}
    step, state = training.sgd(loss, model)
    tokens, variances = random.integers(VOCABULARY, 8, 128), random.uniform(layers, width, low=1.0, high=2.0)
    return Training(jax.jit(step, donate_argnums=0), state, (tokens, variances), (tokens, variances.at[-2, 9].set(-1)))


FAULTY_STEPS = {f.__name__: f for f in (float16_overflow, deep_backward_nan, deep_bad_token, scanned_bfloat16)}


def _run(case: Training) -> None:
    state = jax.block_until_ready(case.state)
    for announcement, batch in ((FIRST_CALL, case.sound_batch), (FAULTY_CALL, case.faulty_batch)):
        print(announcement, flush=True)
        state, loss = jax.block_until_ready(case.step(state, *batch))
        float(loss)  # A loop that logs its loss learns of a fault here at the latest.


if __name__ == "__main__":
    _run(FAULTY_STEPS[sys.argv[1]](int(sys.argv[2])))
