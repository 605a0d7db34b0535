import concurrent.futures
import functools

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import P, lax
from jax.lax import with_sharding_constraint
from jax.sharding import AbstractMesh, NamedSharding

from jaxact.sharding import check_function
from tests.sharding.support import array, auto_mesh, found

SIZES = {"data": 4, "model": 2}
MESH = auto_mesh(**SIZES)
RING = [(0, 1), (1, 2), (2, 3), (3, 0)]


def marked(report):
    """Each problem's kind, and the comment on the line that it points at."""
    return sorted((problem.kind, problem.source.text.partition("# ")[2]) for problem in report.problems)


def unchecked(body, in_specs=None, out_specs=None):
    in_specs, out_specs = in_specs or P("data"), out_specs or P()
    return jax.shard_map(body, in_specs=in_specs, out_specs=out_specs, check_vma=False)


@jax.jit
def faulty(x):
    x = with_sharding_constraint(x, P("dta"))  # unknown_axis
    x = lax.with_sharding_constraint(x, NamedSharding(MESH, P("data", "data")))  # repeated_axis
    x = with_sharding_constraint(x, P(0))  # falsy_entry
    x = with_sharding_constraint({"x": x}, {"x": P(None, None, "data")})["x"]  # too_long
    x = with_sharding_constraint([x], (P(),))[0]  # tree_mismatch
    x = with_sharding_constraint(x, P(P.UNCONSTRAINED, "model"))
    x = jax.shard_map(jnp.sin, in_specs=P("data", "modle"), out_specs=P("data", "model"))(x)  # unknown_axis

    def step(total, _):
        return total + unchecked(jnp.sum)(x), None  # not_replicated

    total, _ = lax.scan(step, 0.0, length=2)
    return total + with_sharding_constraint(x[:3], P("data")).sum()  # indivisible


def through_ref(x, reduce):
    total = jax.new_ref(jnp.zeros(()))
    lax.fori_loop(0, 2, lambda _, __: jax.ref.addupdate(total, (), reduce(x.sum())), None)
    return total[...]


def overwritten_ref(x):
    ref = jax.new_ref(x)
    ref[...] = psum(ref[...])
    return ref[...]


def ring_sum(x):
    total = x
    for _ in range(3):
        x = lax.ppermute(x, "data", RING)
        total += x
    return total


def device():
    return lax.axis_index("data")


psum = functools.partial(lax.psum, axis_name="data")

# The body of a shard_map over "data" whose output is declared replicated, and the severity of the report.
BODIES = {
    "forgotten_psum": (jnp.sum, "error"),
    "psum": (psum, None),
    "psum_over_the_wrong_axis": (lambda x: lax.psum(x, "model"), "error"),
    "local_term_after_psum": (lambda x: psum(x) + x, "error"),
    "pmax": (lambda x: lax.pmax(x, "data"), None),
    "all_gather": (lambda x: lax.all_gather(x, "data", tiled=True), None),
    "constant": (lambda x: jnp.ones(3), None),
    "key_folded_by_device": (lambda x: jax.random.normal(jax.random.fold_in(jax.random.key(0), device())), "error"),
    "branch_chosen_by_device": (lambda x: lax.cond(device() == 0, lambda: 1.0, lambda: 2.0), "error"),
    "one_branch_forgets": (lambda x: lax.cond(psum(x.sum()) > 0, psum, lambda v: v, x), "error"),
    "both_branches_reduce": (lambda x: lax.cond(psum(x.sum()) > 0, psum, lambda v: -psum(v), x), None),
    "trip_count_by_device": (lambda x: lax.fori_loop(0, device(), lambda _, c: c + 1, 0), "error"),
    "loop_that_may_not_run": (lambda x: lax.while_loop(lambda c: psum(c.sum()) < 0, psum, x), "error"),
    "ref": (lambda x: through_ref(x, lambda v: v), "error"),
    "ref_with_psum": (lambda x: through_ref(x, psum), None),
    "ref_overwritten": (overwritten_ref, None),
    "barrier": (lambda x: lax.optimization_barrier((psum(x), x))[0], None),
    "solve": (lambda x: jnp.linalg.solve(jnp.eye(2), psum(x)), None),
    "ring_all_reduce": (ring_sum, "warning"),
    "rotated_equal_values": (lambda x: lax.ppermute(psum(x), "data", RING), None),
    "partial_permutation": (lambda x: lax.ppermute(psum(x), "data", RING[:2]), "warning"),
    "psum_in_groups": (lambda x: psum(x, axis_index_groups=[[0, 1], [2, 3]]), "warning"),
}


class CheckFunctionTest(parameterized.TestCase):
    @parameterized.parameters(lambda f: f, jax.grad, jax.checkpoint)
    def test_every_mistake_is_found_at_its_line(self, transform):
        kinds = ["falsy_entry", "indivisible", "not_replicated", "repeated_axis", "too_long", "tree_mismatch"]
        expected = [(kind, kind) for kind in [*kinds, "unknown_axis", "unknown_axis"]]
        for mesh in (SIZES, MESH, MESH.abstract_mesh):
            self.assertEqual(marked(check_function(transform(faulty), mesh, array(8, 8))), expected)

    @parameterized.named_parameters((name, *case) for name, case in BODIES.items())
    def test_replication(self, body, severity):
        report = check_function(unchecked(body), SIZES, array(8))
        self.assertEqual(
            [(p.kind, p.severity) for p in report.problems], [("not_replicated", severity)] * bool(severity)
        )

    @parameterized.parameters(True, False)
    def test_an_unreplicated_output_is_named(self, check_vma):
        def body(x):
            return {"count": psum(x.sum()), "loss": x.sum(), "rows": x}

        out_specs = {"count": P(), "loss": P(), "rows": P("data")}
        mapped = jax.shard_map(body, in_specs=P("data"), out_specs=out_specs, check_vma=check_vma)
        self.assertEqual(found(check_function(mapped, SIZES, array(8))), [("out_specs['loss']", "not_replicated")])

    def test_a_data_parallel_step_and_its_gradient_are_clean(self):
        def loss(w, x):
            return lax.pmean(jnp.tanh(x @ w).sum(), "data")

        mapped = unchecked(loss, (P(), P("data")))
        for function in (mapped, jax.value_and_grad(mapped, (0, 1)), jax.hessian(mapped), jax.jacfwd(mapped)):
            self.assertEmpty(check_function(function, SIZES, array(2, 2), array(8, 2)).problems)
        local_gradient = unchecked(jax.grad(lambda w, x: (x @ w).sum()), (P(), P("data")))
        self.assertEqual(
            found(check_function(local_gradient, SIZES, array(2), array(8, 2))), [("out_specs", "not_replicated")]
        )

    def test_a_constraint_in_a_backward_pass(self):
        def backward(_, gradient):
            return (with_sharding_constraint(gradient, P("dta")),)  # unknown_axis

        identity = jax.custom_vjp(lambda x: x)
        identity.defvjp(lambda x: (x, None), backward)
        report = check_function(jax.grad(lambda x: identity(x).sum()), SIZES, array(8))
        self.assertEqual(marked(report), [("unknown_axis",) * 2])

    @parameterized.product(
        (
            {"rows": 2, "spec": P("data"), "kind": "indivisible"},
            {"rows": 6, "spec": P(("data", "model")), "kind": "indivisible"},
            {"rows": 8, "spec": P(None, None, "data"), "kind": "too_long"},
            {"rows": 8, "spec": P("batch"), "kind": "unknown_axis"},
        ),
        check_vma=(True, False),
        axis_type=(jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit),
    )
    def test_shapes_stay_true_after_a_bad_input_spec(self, rows, spec, kind, check_vma, axis_type):
        def function(x):
            def body(x):
                return jnp.sin(x) * psum(x.sum())

            y = jax.shard_map(body, in_specs=spec, out_specs=P("data"), check_vma=check_vma)(x)
            return with_sharding_constraint(y, P())

        report = check_function(function, AbstractMesh((4, 2), tuple(SIZES), (axis_type,) * 2), array(rows, 4))
        self.assertEqual(found(report), [("in_specs[0]", kind)])
        self.assertEqual([leaf.shape for leaf in report.leaves], [(rows, 4)] * 3)

    def test_an_axis_of_one_device_is_replicated(self):
        self.assertEmpty(check_function(unchecked(jnp.sum), {"data": 1}, array(8)).problems)

    def test_nested_shard_maps(self):
        def outer(x):
            x = with_sharding_constraint(x, P("data"))  # axis_type
            return jax.shard_map(
                lambda v: lax.psum(v, "model"),
                in_specs=P("model"),
                out_specs=P(),
                axis_names={"model"},
                check_vma=False,
            )(x)

        def function(x):
            mapped = jax.shard_map(outer, in_specs=P("data"), out_specs=P(), axis_names={"data"}, check_vma=False)
            return mapped(x)  # not_replicated

        self.assertEqual(
            marked(check_function(function, SIZES, array(8))), [("axis_type",) * 2, ("not_replicated",) * 2]
        )

    def test_a_plan_for_more_devices_than_there_are(self):
        mapped = jax.shard_map(jnp.sin, in_specs=P("data"), out_specs=P("data"))
        with jax.set_mesh(MESH):
            placed = jax.device_put(np.ones(4096, "float32"), P("data"))
            report = check_function(mapped, {"data": 2048, "model": 2}, placed)
            self.assertEqual((found(report), [leaf.shard_shape for leaf in report.leaves]), ([], [(2,), (2,)]))
            np.testing.assert_allclose(mapped(placed), np.sin(1.0), rtol=1e-6)

    def test_explicit_meshes(self):
        mesh = jax.make_mesh((4, 2), tuple(SIZES))
        value = array(8, sharding=NamedSharding(mesh, P("data")))
        inferred = jax.shard_map(jnp.sum, mesh=mesh, out_specs=P(), check_vma=False)
        for planned in (mesh, SIZES):
            self.assertEqual(found(check_function(inferred, planned, value)), [("out_specs", "not_replicated")])
        asserted = check_function(lambda x: with_sharding_constraint(x, P("model")), mesh, value)
        self.assertEqual(found(asserted), [("with_sharding_constraint", "refused")])

    def test_checking_goes_on_past_an_input_that_is_sharded_otherwise(self):
        report = check_function(unchecked(jnp.sum), jax.make_mesh((8,), ("data",)), array(8))
        self.assertEqual(found(report), [("in_specs[0]", "axis_type"), ("out_specs", "not_replicated")])

    def test_a_dict_serves_a_function_written_for_explicit_axes(self):
        report = check_function(lambda x: unchecked(jnp.sum)(jax.reshard(x, P("data"))), SIZES, array(8))
        self.assertEqual(found(report), [("out_specs", "not_replicated")])

    def test_jit_with_bare_specs(self):
        function = jax.jit(unchecked(psum), in_shardings=P("data"), out_shardings=P())
        for mesh in (SIZES, MESH):
            self.assertEmpty(check_function(function, mesh, array(8)).problems)

    def test_a_mapped_function_that_is_checked_directly_has_a_line(self):
        def body(x):  # not_replicated
            return x.sum()

        report = check_function(unchecked(body), SIZES, array(8))
        self.assertEqual(marked(report), [("not_replicated",) * 2])
        self.assertIn(f"check_function_test.py:{report.problems[0].source.line + 1},", report.problems[0].message)

    def test_a_ref_as_an_argument(self):
        def clear(ref):
            ref[...] = with_sharding_constraint(jnp.zeros(8), P("data"))

        self.assertEmpty(check_function(clear, SIZES, jax.new_ref(jnp.ones(8))).problems)

    def test_a_function_with_a_mesh_of_other_axes(self):
        mapped = jax.shard_map(jnp.sin, mesh=auto_mesh(all=8), in_specs=P("all"), out_specs=P("all"))
        self.assertEqual(found(check_function(mapped, SIZES, array(8))), [("", "other_mesh")])

    def test_arguments_that_are_not_arrays_are_passed_as_they_are(self):
        def function(x, axis, *, repeats):
            return with_sharding_constraint(jnp.tile(x, repeats), P(axis)), "a label"

        report = check_function(function, SIZES, array(2), "data", repeats=6)
        self.assertEqual((found(report), report.leaves[0].shard_shape), ([], (3,)))

    def test_large_replicated_values(self):
        def gather(x):
            return with_sharding_constraint(x, P())

        self.assertEqual(
            found(check_function(gather, SIZES, array(2**24))), [("with_sharding_constraint", "replicated")]
        )
        self.assertEmpty(check_function(gather, SIZES, array(2**24), replication_limit=None).problems)

    def test_a_function_that_cannot_be_traced_is_not_passed(self):
        def function(x):
            x = with_sharding_constraint(x, P("dta"))  # unknown_axis
            return x @ jnp.ones(3)  # refused

        self.assertEqual(marked(check_function(function, SIZES, array(8))), [("refused",) * 2, ("unknown_axis",) * 2])

    def test_a_bad_sharding_that_reaches_no_constraint(self):
        def function():
            NamedSharding(MESH, P("dta"))  # unknown_axis

        self.assertEqual(marked(check_function(function, SIZES)), [("unknown_axis",) * 2])

    def test_mismatched_shard_map_specs(self):
        report = check_function(unchecked(jnp.add, (P(),)), SIZES, array(8), array(8))
        self.assertEqual(found(report), [("in_specs[1]", "tree_mismatch")])
        self.assertIn("the rest of the function was not checked", report.text())

    def test_jax_refuses_as_before_afterwards(self):
        check_function(faulty, MESH, array(8, 8))
        with jax.set_mesh(MESH):
            self.assertRaisesRegex(ValueError, "dta", faulty.trace, array(8, 8))
        self.assertRaisesRegex(Exception, "duplicate", NamedSharding, MESH, P("data", "data"))

    def test_a_function_that_has_been_traced_is_still_checked(self):
        function = jax.jit(lambda x: with_sharding_constraint(x, P("data")))
        with jax.sharding.use_abstract_mesh(MESH.abstract_mesh):
            function.trace(array(3))
        for _ in range(2):
            self.assertEqual(
                found(check_function(function, MESH, array(3))), [("with_sharding_constraint", "indivisible")]
            )

    def test_other_threads_get_jaxs_own_behaviour(self):
        def elsewhere():
            self.assertRaisesRegex(ValueError, "typo", NamedSharding, AbstractMesh((2,), ("x",)), P("typo"))
            return with_sharding_constraint(jnp.ones(8), NamedSharding(MESH, P("data"))).sharding.spec

        def function():
            with concurrent.futures.ThreadPoolExecutor() as pool:
                self.assertEqual(pool.submit(elsewhere).result(), P("data"))

        report = check_function(function, SIZES)
        self.assertEqual((report.problems, report.leaves), ((), ()))


if __name__ == "__main__":
    absltest.main()
