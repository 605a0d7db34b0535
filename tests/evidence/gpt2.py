"""GPT-2 in plain JAX, on weights as Hugging Face stores them, with a donated cache of keys and values."""

import itertools

import jax
import jax.numpy as jnp

HEAD_SIZE = 64


def _dense(weights, name, x):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _norm(weights, name, x):
    return jax.nn.standardize(x, epsilon=1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _attend(weights, name, x, cache, start):
    batch, count, _ = x.shape
    query, *fresh = jnp.unstack(_dense(weights, f"{name}.c_attn", x).reshape(batch, count, 3, -1, HEAD_SIZE), axis=2)
    keys, values = (
        jax.lax.dynamic_update_slice_in_dim(old, new.swapaxes(1, 2), start, axis=2) for old, new in zip(cache, fresh)
    )
    visible = jnp.arange(keys.shape[2]) <= start + jnp.arange(count)[:, None]
    scores = jnp.where(visible, jnp.einsum("bqhd,bhkd->bhqk", query, keys) / HEAD_SIZE**0.5, -jnp.inf)
    mixed = jnp.einsum("bhqk,bhkd->bqhd", jax.nn.softmax(scores), values)
    return _dense(weights, f"{name}.c_proj", mixed.reshape(x.shape)), (keys, values)


def _block(weights, layer, x, cache, start):
    attended, cache = _attend(weights, f"h.{layer}.attn", _norm(weights, f"h.{layer}.ln_1", x), cache, start)
    x += attended
    hidden = jax.nn.gelu(_dense(weights, f"h.{layer}.mlp.c_fc", _norm(weights, f"h.{layer}.ln_2", x)))
    return x + _dense(weights, f"h.{layer}.mlp.c_proj", hidden), cache


@jax.jit(donate_argnames="caches")
def _next_tokens(weights, caches, tokens, start):
    x, updated = weights["wte.weight"][tokens] + weights["wpe.weight"][start + jnp.arange(tokens.shape[1])], []
    for layer, cache in enumerate(caches):
        x, cache = _block(weights, layer, x, cache, start)
        updated.append(cache)
    logits = jnp.einsum("bd,vd->bv", _norm(weights, "ln_f", x[:, -1]), weights["wte.weight"])
    return logits.argmax(axis=-1, keepdims=True), updated


def generate(weights, prompts, count, cache_length):
    """The `count` likeliest tokens after each prompt, chosen one at a time."""
    shape = len(prompts), weights["wte.weight"].shape[1] // HEAD_SIZE, cache_length, HEAD_SIZE
    caches = [(jnp.zeros(shape), jnp.zeros(shape)) for name in weights if name.endswith("ln_1.weight")]
    tokens, chosen = jnp.array(prompts), []
    for start in itertools.islice(itertools.chain([0], itertools.count(len(prompts[0]))), count):
        tokens, caches = _next_tokens(weights, caches, tokens, start)
        chosen.append(tokens)
    return jnp.concatenate(chosen, axis=1).tolist()


def log_probabilities(weights, tokens, head_dtype):
    """Of each next token. The layers have the weights' type, and the last norm and all after it have `head_dtype`."""
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: tokens.shape[1]]
    empty = jnp.zeros((len(tokens), x.shape[-1] // HEAD_SIZE, tokens.shape[1], HEAD_SIZE), x.dtype)
    for layer in range(sum(name.endswith("ln_1.weight") for name in weights)):
        with jax.named_scope(f"h.{layer}"):
            x, _ = _block(weights, layer, x, (empty, empty), 0)
    with jax.named_scope("head"):
        logits = jnp.einsum("btd,vd->btv", _norm(weights, "ln_f", x.astype(head_dtype)), weights["wte.weight"])
        return jax.nn.log_softmax(logits)
