"""Small programs of a vector, one for each way to nest operations, with the number of sines that each runs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax

from jaxact._src.rewrite import walk

jax.config.update("jax_num_cpu_devices", 2)

X = np.array([0.5, 1.0, 1.5, 2.0], np.float32)
MESH = jax.make_mesh((2,), ("devices",), (jax.sharding.AxisType.Auto,))

shared = jax.jit(lambda x: jnp.sin(x) * 2)
with_rule = jax.custom_jvp(lambda x: jnp.sin(x))
with_rule.defjvps(lambda tangent, _, x: tangent * jnp.cos(x))


def scanned(x):
    total, rows = lax.scan(lambda total, row: (total + jnp.sin(row * x), total * 2), x, jnp.stack([x, x + 1, x + 2]))
    return total + rows[-1]


def counted(x):
    return lax.while_loop(lambda state: state[0] < 3, lambda state: (state[0] + 1, jnp.sin(state[1])), (0, x))[1]


def until_large(x):
    return lax.while_loop(lambda v: jnp.abs(v).max() < 10, lambda v: 2 * v + 0 * jnp.sin(v), x)


def nested(x):
    def outer(_, v):
        return lax.cond(v[0] > 0, counted, jnp.cos, v)

    return lax.fori_loop(0, 2, outer, x)


PROGRAMS = {
    "shared_call": (lambda x: shared(shared(x)), 2),
    "custom_rule": (with_rule, 1),
    "remat": (jax.checkpoint(lambda x: jnp.sin(x) + 1), 1),
    "scan": (scanned, 3),
    "counted_while": (counted, 3),
    "tested_while": (until_large, 3),
    "while_that_never_runs": (lambda x: until_large(100 * x), 0),
    "while_under_vmap": (jax.vmap(until_large), 5),
    "switch": (lambda x: lax.switch(x[1].astype(int), [jnp.cos, lambda v: jnp.sin(jnp.sin(v)), jnp.sin], x), 2),
    "nested": (nested, 6),
    "constant_in_a_branch": (lambda x: lax.cond(x[0] > 0, jax.jit(lambda v: jnp.sin(v + X)), jnp.cos, x), 1),
    "shard_map": (jax.shard_map(counted, mesh=MESH, in_specs=P("devices"), out_specs=P("devices")), 3),
}
EACH = [(name, *case) for name, case in PROGRAMS.items()]


def graph_of(function, *args, **options):
    return walk.flatten(jax.make_jaxpr(function)(*args or [X]), **options)
