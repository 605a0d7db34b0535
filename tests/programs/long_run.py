"""Trains a small Flax model with donation and checkpoints. Three batches and one token are bad."""

import resource
import sys
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp

VOCABULARY, WIDTH = 96, 128


class Model(nn.Module):
    @nn.compact
    def __call__(self, tokens, counts):
        table = self.param("table", nn.initializers.normal(), (VOCABULARY, WIDTH))
        x = table[tokens]  # The bad token.
        x *= jnp.log(counts)[:, None]  # The bad batches.
        return nn.Dense(VOCABULARY)(nn.gelu(nn.Dense(WIDTH)(x)))


def batch(number):
    random = np.random.default_rng(number)
    tokens, counts = random.integers(0, VOCABULARY, 16, np.int32), random.uniform(2, 5, 16).astype(np.float32)
    labels = (tokens * 7 + 1) % VOCABULARY
    counts[3] *= -1 if number in (300, 900, 1100) else 1
    tokens[5] += VOCABULARY * (number == 1000)
    return tokens, counts, labels


model, optimizer = Model(), optax.adam(1e-3)
skips_bad_batches = "--skip" in sys.argv


@jax.jit(donate_argnums=0)
def step(state, tokens, counts, labels):
    def loss_of(params):
        return optax.softmax_cross_entropy_with_integer_labels(model.apply(params, tokens, counts), labels).mean()

    loss, gradient = jax.value_and_grad(loss_of)(state["params"])
    if skips_bad_batches:
        gradient = jax.tree.map(jnp.nan_to_num, gradient)
    updates, moments = optimizer.update(gradient, state["moments"])
    return {"params": optax.apply_updates(state["params"], updates), "moments": moments}, loss


params = model.init(jax.random.key(0), *batch(0)[:2])
state, losses = {"params": params, "moments": optimizer.init(params)}, []
with ocp.CheckpointManager(Path(sys.argv[1]).absolute()) as checkpoints:
    for number in range(1, 2001):
        state, loss = step(state, *batch(number))
        losses.append(loss)
        if number % 400 == 0:
            checkpoints.save(number, args=ocp.args.StandardSave(state))
            checkpoints.wait_until_finished()
            print(f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}", file=sys.stderr)
    state = checkpoints.restore(2000, args=ocp.args.StandardRestore(state))
np.save(f"{sys.argv[1]}.npy", np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves((state, losses))]))
