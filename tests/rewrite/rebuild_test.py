"""A graph written back as a jaxpr, with registers and shadows led through its control flow."""

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax
from jax.extend.core import jaxpr_as_fun

from jaxact._src.rewrite.builder import Builder, bare_var, literal
from jaxact._src.rewrite.rebuild import Rewriter, widened
from tests.rewrite import programs
from tests.rewrite.programs import X, graph_of


def results(rewriter, more=lambda: (), *args):
    rewriter.run(rewriter.graph.main)
    jaxpr = rewriter.finish([*rewriter.outputs_of(rewriter.graph.main), *more()])
    return jax.jit(jaxpr_as_fun(jaxpr))(*args or [X])


class SineCounter(Rewriter):
    def __init__(self, graph):
        super().__init__(graph)
        self.registers["sines"] = literal(0, np.int32)

    def leaf(self, op):
        self.keep(op)
        if op.name == "sin":
            self.registers["sines"] = self.builder.emit(lax.add, self.registers["sines"], literal(1, np.int32))


class SineMarker(Rewriter):
    """Shadows each value with the number of sines on the longest way to it."""

    shadow_dtype = np.int32

    def __init__(self, graph):
        super().__init__(graph)
        self.depths = {}

    def shadow(self, atom):
        return self.depths.get(id(atom))

    def set_shadow(self, var, shadow):
        self.depths[id(var)] = shadow

    def forget(self, values):
        for var in values:
            self.depths.pop(id(var), None)

    def leaf(self, op):
        self.keep(op)
        given = [*filter(None, map(self.shadow, op.inputs))]
        for var in op.outputs if given or op.name == "sin" else ():
            self.set_shadow(var, self.builder.emit(deepest, *given, more=int(op.name == "sin"), rank=var.aval.ndim))


def deepest(*depths, more, rank):
    return jnp.full((1,) * rank, jnp.array([0, *map(jnp.max, depths)]).max() + more, np.int32)


def delayed(x):
    """A shadow that reaches the result only in the third iteration."""
    return lax.fori_loop(0, 3, lambda _, v: (v[1], v[2], jnp.sin(v[2])), (x, x, x))[0]


class RebuildTest(parameterized.TestCase):
    @parameterized.named_parameters(programs.EACH)
    def test_by_itself_it_changes_nothing(self, function, _):
        np.testing.assert_array_equal(results(Rewriter(graph_of(function)))[0], jax.jit(function)(X))

    @parameterized.named_parameters(programs.EACH)
    def test_a_register_sees_each_operation_that_runs(self, function, sines):
        counter = SineCounter(graph_of(function))
        value, count = results(counter, lambda: counter.registers.values())
        np.testing.assert_array_equal(value, jax.jit(function)(X))
        self.assertEqual(count, sines)

    @parameterized.parameters(
        (delayed, 1),
        (programs.scanned, 1),
        (programs.nested, 6),
        *(programs.PROGRAMS[name] for name in ("switch", "remat", "shard_map", "while_that_never_runs")),
    )
    def test_a_shadow_follows_its_value(self, function, depth):
        marker = SineMarker(graph_of(function))
        [output] = marker.graph.main.outputs
        _, shadow = results(marker, lambda: [widened(marker.builder, marker.shadow(output), output)])
        np.testing.assert_array_equal(shadow, np.full(X.shape, depth))

    def test_added_code_is_traced_once_for_each_set_of_types(self):
        traced, builder = [], Builder()

        def double(x):
            traced.append(x.shape)
            return 2 * x

        for shape in (2,), (2,), (3,):
            self.assertEqual(builder.emit(double, bare_var(shape, np.float32)).aval.shape, shape)
        self.assertEqual((traced, len(builder.equations)), ([(2,), (3,)], 3))


if __name__ == "__main__":
    absltest.main()
