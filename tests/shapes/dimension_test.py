import copy
import itertools
import math
import pickle
import random
import re
import subprocess
import sys

import jax
import numpy as np
from absl.testing import absltest, parameterized
from jax.errors import InconclusiveDimensionOperation

from benchmarks.support import shape_claims
from benchmarks.support.shape_claims import evaluate
from jaxact.shapes import SymbolicScope, canonicalize_slice, max_dim, min_dim, symbolic_shape
from tests.shapes import properties
from tests.shapes.properties import value_at

SIMPLIFIED = [
    ("a + b - a - b + 3", [], "3"),
    ("(4*a + 6)//2", [], "2*a + 3"),
    ("(a*b + a)//(b + 1)", [], "a"),
    ("(6*a*b)//(4*a)", [], "floordiv(3*b, 2)"),
    ("((a - 1)//2 - 1)//2", [], "floordiv(a + 1, 4) - 1"),
    ("(a + -a%8)%4", [], "0"),
    ("max(max(a - 2, 0) - 2, 0)", [], "max(a - 4, 0)"),
    ("max(a - min(a, b) , 0)", [], "max(a - b, 0)"),
    ("min(max(b, a), b)", [], "b"),
    ("max(a, b)", ["a >= c", "c >= b"], "a"),
    ("a%4", ["a%8 == 0"], "0"),
    ("a//8", ["8 <= a < 16"], "1"),
    ("a%b + a//b", ["a < b"], "a"),
    ("a", ["b == c + 1", "a == 4*b"], "4*c + 4"),
    ("a", ["a == 4"], "4"),
]

UNDECIDED = ["a >= b", "a//4 > 2", "max(a - 5, 0)//2 < 3", "min(a, 9) <= 4", "a == b", "a%2 != 0", "a*b >= 7"]


def dimensions(constraints=()):
    return dict(zip("abc", symbolic_shape("a, b, c", constraints=constraints)))


def build(text, variables):
    return evaluate(text, variables, max=max_dim, min=min_dim)


class DimensionTest(parameterized.TestCase):
    @parameterized.parameters(SIMPLIFIED)
    def test_simplified(self, text, constraints, printed):
        size = build(text, dimensions(constraints))
        self.assertEqual(str(size), printed)
        self.assertEqual(type(size) is int, printed.isdecimal())

    @parameterized.parameters(*shape_claims.KINDS)
    def test_agrees_with_integers(self, kind):
        self.assertGreater(properties.check_dimensions(random.Random(0), kind, 120), 50)

    @parameterized.parameters(UNDECIDED)
    def test_undecided_comparison_gives_values_and_constraints(self, text):
        with self.assertRaises(InconclusiveDimensionOperation) as caught:
            build(text, dimensions())
        message = str(caught.exception)
        for verb, outcome in ("holds", True), ("fails", False):
            values = eval(f"dict({re.search(f'It {verb} for (.*)[.]', message)[1]})")
            self.assertEqual(evaluate(text, values), outcome)
            constraint = re.search(f"'([^']*)' to make it {str(outcome).lower()}", message)[1]
            self.assertEqual(build(text, dimensions([constraint])), outcome)

    def test_suggested_constraint_is_on_the_variable(self):
        (a,) = symbolic_shape("a")
        with self.assertRaisesRegex(InconclusiveDimensionOperation, "'a >= 11' to make it true"):
            _ = max_dim(a - 5, 0) // 2 >= 3

    def test_truth_is_never_guessed(self):
        a, b = symbolic_shape("a, b")
        self.assertIs(bool(a), True)
        self.assertIs(bool(max_dim(a, b) + min_dim(a, b) - a - b), False)
        for convert in bool, int:
            with self.assertRaises(InconclusiveDimensionOperation):
                convert(a - 1)

    def test_equal_dimensions_hash_alike(self):
        a, b = symbolic_shape("a, b", constraints=["a >= b", "a <= b"])
        for x, y in (a, b), (a // 2 + (a + 1) // 2, b), (a - b + 3, 3):
            self.assertIs(x == y, True)
            self.assertEqual(hash(x), hash(y))
        self.assertEqual(int(a - b + 3), 3)

    def test_containers_and_jax_look_for_the_same_dimension(self):
        a, b = symbolic_shape("a, b", constraints=["a <= 2", "b <= 2"])
        self.assertEqual([a, b].index(b), 1)
        self.assertLen({a, b, 1, 2, a + 0}, 4)
        self.assertIs(jax.ShapeDtypeStruct((a,), np.int8) == jax.ShapeDtypeStruct((b,), np.int8), False)

    def test_other_numbers(self):
        (a,) = symbolic_shape("a", constraints=["2 <= a <= 4"])
        self.assertEqual((np.int32(2) * a, a + np.int64(1), np.prod((a, 3)), abs(-a)), (2 * a, a + 1, 3 * a, a))
        self.assertEqual(divmod(2 * a + 1, 2), (a, 1))
        self.assertEqual(divmod(1, a), (0, 1))
        self.assertEqual((a > 1.5, a <= 4.5, a < math.inf, a >= 4.5, a == 2.5, a == "a"), (True,) * 3 + (False,) * 3)
        with self.assertRaises(InconclusiveDimensionOperation):
            _ = a >= 2.5
        with self.assertRaises(ZeroDivisionError):
            a // 0
        with self.assertRaisesRegex(ValueError, "power -1"):
            a**-1

    def test_leading_term(self):
        a, b = symbolic_shape("a, b")
        self.assertEqual((3 * a - 2 * b + 7).leading_term, (b, -2))
        self.assertEqual((5 * a * a + b).leading_term, (a * a, 5))

    def test_scopes_do_not_mix(self):
        (a,), (other,) = symbolic_shape("a"), symbolic_shape("a")
        self.assertNotIn(a, [other])
        for text in "a + other", "a >= other", "max(a, other)":
            with self.assertRaisesRegex(ValueError, "different scopes"):
                build(text, {"a": a, "other": other})
        with self.assertRaisesRegex(ValueError, "both"):
            symbolic_shape("a", scope=SymbolicScope(), constraints=["a > 1"])

    def test_copies_are_equal(self):
        (size,) = symbolic_shape("max(a%3, b)*a")
        self.assertEqual([copy.copy(size), copy.deepcopy(size), pickle.loads(pickle.dumps(size))], [size] * 3)

    def test_separate_pickles_share_their_scope_in_another_process(self):
        pickles = [pickle.dumps(size) for size in symbolic_shape("a//2, max(b, 3)", constraints=["a >= 2*b + 6"])]
        program = f"import sys, pickle; sys.path = {sys.path}; x, y = map(pickle.loads, {pickles}); print(x, x > y)"
        self.assertEqual(subprocess.check_output([sys.executable, "-c", program], text=True), "floordiv(a, 2) True\n")

    @parameterized.parameters(
        (lambda dim: dim * 0.5, "dim // 2"),
        (lambda dim: round(0.75 * dim), "dim * 3 // 4"),
        (lambda dim: dim / 3 + 1, "dim // 3"),
        (lambda dim: dim * 2.0, "dim * 2"),
    )
    def test_an_inexact_size_gets_its_line_and_a_remedy(self, size, remedy):
        with self.assertRaisesRegex(TypeError, r"from line \S*dimension_test.py") as caught:
            jax.eval_shape(lambda x: x[: int(size(x.shape[0]))], jax.ShapeDtypeStruct(symbolic_shape("a"), "f"))
        self.assertEqual(re.findall("write `(.*?)`", str(caught.exception)), [remedy])

    @absltest.skipUnless(hasattr(jax.export, "symbolic_dim_bounds"), "This version of JAX does not have it.")
    def test_jax_reads_the_bounds(self):
        (size,) = symbolic_shape("a//2 + 1", constraints=["a <= 64"])
        self.assertEqual(jax.export.symbolic_dim_bounds(size), (1, 33))

    @parameterized.parameters("None", "1", "3", "-1", "-2", "c", "-c")
    def test_slices_mean_what_python_means(self, step):
        variables = dimensions()
        ends = ["None", "0", "2", "-3", "a", "-a", "a - 3"]
        for start, stop in itertools.product(ends, repeat=2):
            parts = f"{start}, {stop}, {step}"
            result = canonicalize_slice(slice(*evaluate(parts, variables)), variables["b"] - 1)
            for a, b, c in itertools.product((1, 3, 5), (1, 2, 4, 9), (2,)):
                values = {"a": a, "b": b, "c": c}
                expected = range(b - 1)[slice(*evaluate(parts, values))]
                self.assertEqual(value_at(result, values), (expected.start, expected.step, len(expected)), parts)

    def test_slice_needs_the_sign_of_its_step(self):
        a, b = symbolic_shape("a, b")
        with self.assertRaises(InconclusiveDimensionOperation):
            canonicalize_slice(slice(None, None, a - b), a)
        with self.assertRaisesRegex(ValueError, "zero"):
            canonicalize_slice(slice(None, None, 0), a)


if __name__ == "__main__":
    absltest.main()
