"""A jaxpr as a graph, and the flow of values through it."""

import jax
import jax.numpy as jnp
from absl.testing import absltest, parameterized
from jax import lax

from jaxact._src.rewrite import walk
from jaxact._src.rewrite.builder import variables
from jaxact._src.rewrite.flow import Flow
from tests.rewrite import programs
from tests.rewrite.programs import X, graph_of


class WalkTest(parameterized.TestCase):
    @parameterized.named_parameters(programs.EACH)
    def test_each_value_is_made_once_and_before_it_is_used(self, function, _):
        graph, made = graph_of(function), []
        self.assertEqual([op.index for op in graph.ops], list(range(len(graph.ops))))
        for block in graph.blocks():
            known = [*block.inputs, *block.constants]
            for op in block.ops:
                self.assertContainsSubset(variables(op.inputs), known)
                self.assertEqual({graph.producer(var) for var in op.outputs}, {op})
                known += op.outputs
            self.assertContainsSubset(variables(block.outputs), known)
            made += known
        self.assertLen(set(made), len(made))

    @parameterized.named_parameters(programs.EACH)
    def test_bodies_have_one_layout(self, function, _):
        for op in graph_of(function).ops:
            for body in op.bodies:
                self.assertEqual((len(body.inputs), len(body.outputs)), (len(op.operands), len(op.outputs)))
                carried = body.inputs[op.fixed : op.fixed + op.carried]
                self.assertEqual([v.aval.shape for v in carried], [v.aval.shape for v in body.outputs[: op.carried]])
                self.assertEqual({inner.parent for inner in body.ops} - {op}, set())

    def test_a_shared_call_stands_once_for_each_use(self):
        sines = [op for op in graph_of(programs.PROGRAMS["shared_call"][0]).ops if op.name == "sin"]
        self.assertLen({op.enclosing[0].outvars[0] for op in sines}, 2)

    def test_a_call_can_be_kept_whole(self):
        graph = graph_of(programs.shared, keep_whole=lambda eqn: eqn.primitive.name == "jit")
        self.assertEqual([(op.name, op.bodies) for op in graph.ops], [("jit", ())])

    @parameterized.parameters((False, ["sin", "cos", "div"]), (True, ["sin", "cos", "div", walk.MODELLED.name]))
    def test_an_expansion_takes_the_place_of_an_equation(self, is_model, names):
        spelt_out = walk.Expansion(jax.make_jaxpr(lambda x: lax.sin(x) / lax.cos(x))(X), is_model)
        graph = graph_of(lax.tan, expand=lambda eqn, _: spelt_out if eqn.primitive is lax.tan_p else None)
        self.assertEqual([op.name for op in graph.ops], names)

    def test_contains_looks_at_every_depth(self):
        jaxpr = jax.make_jaxpr(programs.nested)(X)
        self.assertTrue(walk.contains(jaxpr, lambda eqn: eqn.primitive is lax.sin_p))
        self.assertFalse(walk.contains(jaxpr, lambda eqn: eqn.primitive is lax.tan_p))


def rotating(a, b, c, d):
    return lax.fori_loop(0, 5, lambda _, v: (v[1], v[2], v[2], v[3]), (a, b, c, d))[0]


def chosen(a, b, c, d):
    return lax.cond(a > 0, lambda: b, lambda: jnp.exp(c))


def ended(a, b, c, d):
    return lax.while_loop(lambda v: v[0] < b, lambda v: (v[0] + 1, v[1] * 2), (a, c))[1]


class FlowTest(parameterized.TestCase):
    @parameterized.parameters(
        (rotating, {}, "abc"),
        (chosen, {}, "abc"),
        (chosen, {"decisions": False}, "bc"),
        (chosen, {"crosses": lambda op: op.name != "exp"}, "ab"),
        (ended, {}, "abc"),
        (ended, {"decisions": False}, "c"),
    )
    def test_inputs_that_have_a_part_in_the_result(self, function, options, expected):
        graph = graph_of(function, 1.0, 2.0, 3.0, 4.0)
        flow, inputs, [result] = Flow(graph, **options), dict(zip("abcd", graph.main.inputs)), graph.main.outputs
        self.assertEqual("".join(name for name, var in inputs.items() if var in flow.upstream([result])), expected)
        self.assertEqual("".join(name for name, var in inputs.items() if result in flow.downstream([var])), expected)


if __name__ == "__main__":
    absltest.main()
