"""Each singular point of JAX's functions: its report names the function and the cause, and its fix works."""

import dataclasses
import os
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized
from jax import lax, nn
from jax.numpy import linalg
from jax.scipy import linalg as scipy_linalg
from jax.scipy import special, stats

from jaxact._src.errors.report import causes, render, singularities
from jaxact._src.errors.report.origin import History, Magnitude
from tests.errors.support import error_of

# Their series take seconds to compile. Set JAXACT_SLOW_TESTS=1 to try them too.
SLOW = re.compile("beta|(beta|gamma)incc?inv|exp[1in]|gamma|hyp1f1|[ky]n|poch|sici")
SAFE_IN_SOME = ("hypot", "lstsq", "ndtri", "soft_sign")  # Versions of JAX.
IS_0_11 = jax.__version_info__ < (0, 12)
NEWER = ("erfcinv", "ndtri_exp")
QUICKLY = {"xla_backend_optimization_level": 0}

INF = np.inf
SINGULAR = [[1.0, 1.0], [1.0, 1.0]]
INDEFINITE = [[1.0, 1.01], [1.01, 1.0]]
IDENTITY = np.eye(2, dtype="f")


@dataclasses.dataclass(frozen=True)
class Mend:
    """Words of the fix, and what they say to do: to the operand, or with `instead` in place of the function."""

    words: str
    apply: Callable
    instead: bool = False


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    function: Callable
    operand: Any
    why: str
    mend: Mend
    order: int = 0  # Of the derivative.
    eager: bool = False


def instead(words, function):
    return Mend(words, function, instead=True)


POSITIVE = Mend("1e-12", lambda x: jnp.maximum(x, 1e-12))
OFF_ZERO = Mend("1e-6", lambda x: jnp.maximum(x, 1e-6))
NEGATIVE = Mend("jnp.minimum(x, -1e-6)", lambda x: jnp.minimum(x, -1e-6))
ABOVE_MINUS_ONE = Mend("-1 + 1e-6", lambda x: jnp.maximum(x, -1 + 1e-6))
ABOVE_ONE = Mend("1 + 1e-6", lambda x: jnp.maximum(x, 1 + 1e-6))
INSIDE_ONE = Mend("-1 + 1e-6, 1 - 1e-6", lambda x: jnp.clip(x, -1 + 1e-6, 1 - 1e-6))
BELOW_TWO = Mend("2 - 1e-6", lambda x: jnp.clip(x, 1e-6, 2 - 1e-6))
PROBABILITY = Mend("1e-6, 1 - 1e-6", lambda p: jnp.clip(p, 1e-6, 1 - 1e-6))
SOFTPLUS = Mend("softplus", lambda x: nn.softplus(x) + 1e-6)
NONZERO = Mend("== 0, 1,", lambda y: jnp.where(y == 0, 1, y))
FINITE_MASK = Mend("-1e9", lambda x: jnp.maximum(x, -1e9))
BOUNDED = Mend("bound", lambda x: 30 * jnp.tanh(x / 30))
DIAGONAL = Mend("diagonal", lambda a: a + 0.1 * jnp.eye(*a.shape))
PARTED = Mend("part them", lambda a: a + jnp.eye(*a.shape) * 1e-2 * jnp.arange(1, a.shape[1] + 1))
OFF_THE_ORIGIN = Mend("move such points", lambda x: jnp.where(x == 0, 1.0, x))
SMOOTH_NORM = instead("epsilon under the root", lambda x: jnp.sqrt(jnp.sum(x**2) + 1e-12))
SMOOTH_STD = instead("jnp.var(x) + 1e-12", lambda x: jnp.sqrt(jnp.var(x) + 1e-12))
SIGNED_POWER = instead("jnp.sign(x)", lambda x: jnp.sign(x) * jnp.abs(x) ** 0.3)
LIFTED_BASE = Mend("(x + 1e-12)", lambda x: x + 1e-12)
FAR_FROM_ZERO = [4097.0, 4097.001, 4097.002]


def call(function, *before, after=(), **options):
    """Calls a function by its name, as a program would: JAX keeps no other trace of one that it inlines."""
    name = function.rpartition(".")[2]
    return name, eval(f"lambda x: {function}(*before, x, *after, **options)", globals() | locals())


def value(called, *facts, **options):
    return Case(*(call(called) if isinstance(called, str) else called), *facts, **options)


def gradient(*facts, order=1, **options):
    return value(*facts, order=order, **options)


def by_moments(x):
    return jnp.sqrt(jnp.mean(x**2) - jnp.mean(x) ** 2)


def residuals(a):
    return jnp.sum((a @ linalg.lstsq(a, a[0])[0] - a[0]) ** 2)


def attend(bias):
    x = jnp.ones((1, 2, 1, 2))
    return nn.dot_product_attention(x, x, x, bias=jnp.broadcast_to(bias, (1, 1, 2, 2)))


spence = jax.custom_jvp(special.spence)
spence.defjvps(lambda tangent, _, x: tangent * jnp.log(x) / (1 - x))


CASES = [
    # Values
    value("jnp.sqrt", -1, "negative", POSITIVE, eager=True),
    value("lax.rsqrt", -1, "negative", POSITIVE),
    value(("sqrt", by_moments), FAR_FROM_ZERO, "mean(x**2) - mean(x)**2", instead("jnp.var", jnp.std)),
    *(value(f"jnp.{name}", -1, "negative", POSITIVE) for name in ("log", "log2", "log10")),
    *(value(f"special.{name}", -0.5, "negative", POSITIVE) for name in ("loggamma", "spence", "exp1")),
    *(value(call(f"special.{name}", 0), -0.5, "negative", POSITIVE) for name in ("kn", "yn")),
    value(call("special.expn", 2), -0.5, "negative", POSITIVE),
    value("jnp.log1p", -2, "below -1", ABOVE_MINUS_ONE),
    value(call("special.boxcox1p", after=[0.5]), -2, "below -1", ABOVE_MINUS_ONE),
    value(call("special.boxcox", after=[0.5]), -2, "not positive", POSITIVE),
    value("nn.log1mexp", -1, "negative", Mend("pass -x", jnp.negative)),
    value(call("special.xlogy", 1.0), -1, "negative", POSITIVE),
    value(call("special.xlog1py", 1.0), -2, "below -1", ABOVE_MINUS_ONE),
    *(value(f"jnp.{name}", 2, "outside [-1, 1]", INSIDE_ONE) for name in ("arccos", "arcsin", "arctanh")),
    value("special.erfinv", 2, "outside [-1, 1]", INSIDE_ONE),
    value("jnp.arccosh", 0, "below 1", ABOVE_ONE),
    value("special.erfcinv", -1, "outside [0, 2]", BELOW_TWO),
    value("special.logit", 2, "outside [0, 1]", PROBABILITY, eager=True),
    value("special.ndtri", 2, "outside [0, 1]", PROBABILITY),
    value(("norm.ppf", stats.norm.ppf), 2, "outside [0, 1]", PROBABILITY),
    value("special.ndtri_exp", 1, "above 0", NEGATIVE),
    *(value(call(f"special.{n}", 2.0, 2.0), 2, "outside [0, 1]", PROBABILITY) for n in ("betainc", "betaincinv")),
    *(value(call(f"special.{n}", 2.0), 2, "outside [0, 1]", PROBABILITY) for n in ("gammaincinv", "gammainccinv")),
    *(value(call(f"special.{name}", 2.0), -1, "negative", POSITIVE) for name in ("gammainc", "gammaincc")),
    *(value(f"special.{name}", -1, "poles", SOFTPLUS) for name in ("digamma", "gamma", "gammasgn")),
    value(call("special.beta", 2.0), -1, "poles", SOFTPLUS),
    value(call("special.poch", after=[2.0]), -1, "poles", SOFTPLUS),
    value(call("special.polygamma", 2), -1, "poles", SOFTPLUS),
    value(call("special.zeta", 2.5), -1.5, "poles", SOFTPLUS),
    value(("power", lambda x: x**0.3), -1, "negative base", SIGNED_POWER, eager=True),
    value(call("jnp.float_power", after=[0.3]), -1, "negative base", SIGNED_POWER),
    value("jnp.reciprocal", 0, "is 0", NONZERO),
    value(call("jnp.geomspace", 1.0, num=3), -1, "differ in sign", Mend("one sign", jnp.abs)),
    *(value(call(f"jnp.{name}", 0.0), 0, "divisor is 0", NONZERO) for name in ("floor_divide", "fmod", "divmod")),
    *(value(f"jnp.{name}", INF, "infinite", BOUNDED) for name in ("sin", "cos", "tan")),
    *(
        value(f"nn.{name}", -INF, "infinite", FINITE_MASK)
        for name in ("gelu", "hard_silu", "mish", "silu", "soft_sign")
    ),
    value("nn.softmax", [-INF, -INF], "fully masked", FINITE_MASK, eager=True),
    value("nn.log_softmax", [-INF, -INF], "fully masked", FINITE_MASK),
    value(("dot_product_attention", attend), [-INF, -INF], "fully masked", FINITE_MASK),
    value("nn.softmax", [INF, 0], "+inf", BOUNDED),
    value(call("nn.logsumexp", b=-1.0), [1, 2], "negative", instead("sign", call("nn.logsumexp", return_sign=True)[1])),
    value(
        ("mean", lambda x: x.mean(where=x > 9)),
        [1, 2],
        "nothing to average",
        instead("jnp.maximum(count, 1)", lambda x: x.sum(where=x > 9) / jnp.maximum((x > 9).sum(), 1)),
        eager=True,
    ),
    value(
        ("average", lambda w: jnp.average(w + 1, weights=w)),
        [0, 0],
        "weights sum to 0",
        instead("jnp.maximum", lambda w: ((w + 1) * w).sum() / jnp.maximum(w.sum(), 1e-12)),
    ),
    *(value(call(f"jnp.{n}", ddof=1), [1], "ddof", instead("lower ddof", jnp.var)) for n in ("var", "std", "cov")),
    value(
        "jnp.corrcoef",
        [[1, 1], [1, 2]],
        "constant",
        instead("epsilon", lambda x: jnp.cov(x) / jnp.outer(*[x.std(1, ddof=1) + 1e-6] * 2)),
    ),
    value(call("nn.standardize", epsilon=0.0), [1, 1], "variance is 0", instead("raise epsilon", nn.standardize)),
    value(
        call("jnp.histogram", range=(0, 1), density=True),
        [5, 6],
        "no sample",
        instead("leave out density", lambda x: jnp.histogram(x, range=(0, 1))),
    ),
    value(call("jnp.gradient", jnp.ones(3)), [0, 0, 1], "coincide", Mend("distinct", lambda x: x + jnp.arange(3))),
    value("linalg.cholesky", INDEFINITE, "positive definite", DIAGONAL, eager=True),
    value("scipy_linalg.cho_factor", INDEFINITE, "positive definite", DIAGONAL),
    value(
        ("multivariate_normal.logpdf", lambda a: stats.multivariate_normal.logpdf(a[0], a[1], a)),
        INDEFINITE,
        "positive definite",
        DIAGONAL,
    ),
    value(("solve", lambda a: linalg.solve(a, a[0])), SINGULAR, "singular", DIAGONAL, eager=True),
    value(("solve_triangular", lambda a: scipy_linalg.solve_triangular(a, a[0])), 0 * IDENTITY, "singular", DIAGONAL),
    value(("cho_solve", lambda a: scipy_linalg.cho_solve((a, True), a[0])), 0 * IDENTITY, "singular", DIAGONAL),
    value(("tensorsolve", lambda a: linalg.tensorsolve(a, a[0])), SINGULAR, "singular", DIAGONAL),
    value("linalg.inv", 0 * IDENTITY, "singular", DIAGONAL),
    value(call("linalg.tensorinv", ind=1), 0 * IDENTITY, "singular", DIAGONAL),
    value(call("linalg.matrix_power", after=[-1]), 0 * IDENTITY, "singular", DIAGONAL),
    value(call("scipy_linalg.solve_sylvester", after=[-IDENTITY, IDENTITY]), IDENTITY, "eigenvalue", DIAGONAL),
    value("scipy_linalg.sqrtm", [[0, 1], [0, 0]], "singular", DIAGONAL),
    value("scipy_linalg.expm", -1e7 * IDENTITY, "too large", Mend("scale it down", lambda a: a / 1e6)),
    value(
        ("a cast to float8_e4m3fn", lambda x: x.astype(jnp.float8_e4m3fn)),
        1000,
        "out of range",
        Mend("clip it", lambda x: jnp.minimum(x, float(jnp.finfo(jnp.float8_e4m3fn).max))),
        eager=True,
    ),
    # Gradients
    gradient("jnp.sqrt", 0, "is 0", Mend("epsilon", lambda x: x + 1e-12), eager=True),
    *(gradient(name, 0, "is 0", Mend("epsilon", lambda x: x + 1e-12)) for name in ("jnp.cbrt", "lax.rsqrt")),
    gradient("linalg.norm", [0, 0], "norm is 0", SMOOTH_NORM, eager=True),
    *(gradient(f"linalg.{name}", 0 * IDENTITY, "norm is 0", SMOOTH_NORM) for name in ("vector_norm", "matrix_norm")),
    gradient("jnp.std", [1, 1], "are equal", SMOOTH_STD, eager=True),
    gradient("jnp.nanstd", [1, 1], "are equal", SMOOTH_STD),
    gradient(call("jnp.hypot", 0.0), 0, "are 0", SMOOTH_NORM),
    gradient(call("jnp.arctan2", 0.0), 0, "origin", OFF_THE_ORIGIN, eager=True),
    gradient(("angle", lambda x: jnp.angle(x + 0j)), 0, "origin", OFF_THE_ORIGIN),
    gradient("jnp.arccos", 1, "1 or -1", INSIDE_ONE, eager=True),
    gradient(("arccos", lambda x: jnp.acos(x)), 1, "1 or -1", INSIDE_ONE),
    *(gradient(name, 1, "1 or -1", INSIDE_ONE) for name in ("jnp.arcsin", "jnp.arctanh", "special.erfinv")),
    gradient("jnp.arccosh", 1, "is 1", ABOVE_ONE),
    gradient("special.erfcinv", 0, "0 or 2", BELOW_TWO),
    *(
        gradient(f"jnp.{name}", 0, "is 0", POSITIVE, eager=name == "log" and not IS_0_11)
        for name in ("log", "log2", "log10")
    ),
    gradient("jnp.log1p", -1, "is -1", ABOVE_MINUS_ONE),
    gradient(call("special.boxcox1p", after=[0.5]), -1, "is -1", ABOVE_MINUS_ONE),
    gradient(call("special.boxcox", after=[0.5]), 0, "is 0", OFF_ZERO),
    *(gradient(f"special.{name}", 0, "is 0", OFF_ZERO) for name in ("entr", "exp1", "expi", "sici")),
    *(gradient(call(f"special.{name}", 0), 0, "is 0", OFF_ZERO) for name in ("kn", "yn")),
    gradient("nn.log1mexp", 0, "is 0", OFF_ZERO),
    gradient("jnp.reciprocal", 0, "is 0", NONZERO),
    gradient(call("special.xlogy", 0.0), 0, "is 0", POSITIVE),
    gradient(call("special.xlog1py", 0.0), -1, "is -1", ABOVE_MINUS_ONE),
    *(gradient(f"special.{name}", 1, "0 or 1", PROBABILITY) for name in ("logit", "ndtri")),
    gradient(call("special.betainc", 2.0, 0.5), 1, "0 or 1", PROBABILITY),
    gradient(call("special.betaincinv", 2.0, 2.0), 0, "0 or 1", PROBABILITY),
    gradient(call("special.gammaincinv", 2.0), 0, "0 or 1", PROBABILITY),
    gradient("special.ndtri_exp", 0, "is 0", NEGATIVE),
    *(gradient(call(f"special.{name}", 1.0), 0, "x is 0", POSITIVE) for name in ("gammainc", "gammaincc")),
    *(gradient(f"special.{name}", 0, "poles", SOFTPLUS) for name in ("digamma", "gamma", "gammaln", "loggamma")),
    gradient(call("special.multigammaln", after=[1]), 0, "poles", SOFTPLUS),
    gradient(("hyp1f1", lambda b: special.hyp1f1(2.0, lax.stop_gradient(b), b + 1)), 0, "pole", SOFTPLUS),
    gradient("special.spence", 2, "formula", instead("custom_jvp", spence)),
    gradient(("power", lambda x: x**0.5), 0, "base is 0", LIFTED_BASE),
    gradient(("power", lambda x: x**1.5), 0, "higher order", LIFTED_BASE, order=2, eager=True),
    gradient(("power", lambda x: x**1.0), 0, "higher order", instead("as an int", lambda x: x**1), order=2),
    gradient(
        ("power", lambda y: (y - 3) ** y),
        2,
        "negative",
        instead("stop_grad", lambda y: (y - 3) ** lax.stop_gradient(y)),
    ),
    *(gradient(call(f"jnp.{n}", -INF), -INF, "both", FINITE_MASK) for n in ("logaddexp", "logaddexp2")),
    gradient(("eigh", lambda a: linalg.eigh(a)[1]), IDENTITY, "eigenvalues are equal", PARTED, eager=True),
    gradient(("eigh", lambda a: scipy_linalg.eigh(a)[1]), IDENTITY, "are equal", instead("eigvalsh", linalg.eigvalsh)),
    gradient(("svd", lambda a: linalg.svd(a)[0]), IDENTITY, "singular values are equal", PARTED, eager=True),
    gradient(("lstsq", lambda a: linalg.lstsq(a, a[0])[0]), IDENTITY, "singular values are equal", PARTED),
    gradient(call("scipy_linalg.polar", method="svd"), IDENTITY, "singular values are equal", PARTED),
    gradient(
        ("lstsq", lambda a: linalg.lstsq(a, a[0])[1]), [[1, 0], [0, 2]], "fit is exact", instead("yourself", residuals)
    ),
    gradient("linalg.cond", 0 * IDENTITY, "singular", DIAGONAL),
    gradient("linalg.qr", [[1, 0], [0, 0]], "linearly dependent", DIAGONAL),
    gradient(("slogdet", lambda a: linalg.slogdet(a)[1]), SINGULAR, "singular", DIAGONAL),
    gradient(("lu", lambda a: scipy_linalg.lu(a)[1]), 0 * IDENTITY, "singular", DIAGONAL),
]


def program(function, order):
    """A derivative is taken through a product with zero, which turns an infinite slope into a NaN."""

    def total(x):
        results = [y for y in jax.tree.leaves(function(x * jnp.ones_like(x))) if jnp.issubdtype(y.dtype, jnp.inexact)]
        return sum(y.real.sum() for y in results)

    def scaled(scale, x):
        return total(x + scale * jnp.zeros_like(x))

    if order == 0:
        return lambda x: function(x)
    return lambda x: (jax.grad if order == 1 else jax.hessian)(scaled)(1.0, x)


def is_finite(results):
    return all(np.isfinite(result).all() for result in jax.tree.leaves(results))


def report_of(function, *args):
    return error_of(lambda: jax.device_get(function(*args)))


class SingularPointsTest(parameterized.TestCase):
    @parameterized.named_parameters((f"{case.name}_{case.order}_{i}", case) for i, case in enumerate(CASES))
    def test_cause_and_fix(self, case):
        if SLOW.fullmatch(case.name) and not os.environ.get("JAXACT_SLOW_TESTS"):
            self.skipTest("It is slow.")
        operand, faulty = jnp.asarray(case.operand, jnp.float32), program(case.function, case.order)
        if case.name in NEWER and not hasattr(special, case.name):
            self.skipTest("This version of JAX does not have it.")
        error = report_of(jax.jit(faulty), operand)
        if error is None and case.name in SAFE_IN_SOME and is_finite(jax.jit(faulty)(operand)):
            self.skipTest("This version of JAX gives a finite result.")
        self.assertIsNotNone(error)
        cause = causes.cause_of(error.origin)
        self.assertIsNotNone(cause, error)
        self.assertEqual((cause.function, cause.in_gradient), (case.name, case.order > 0), error)
        self.assertIn(case.why, cause.why)
        self.assertIn(case.mend.words, cause.fix)
        for text in (cause.why, cause.fix):
            self.assertIn(text, str(error))
        self.assertRegex(str(error).splitlines()[0], rf"{case.name}|\*\*")
        if case.eager:
            eager = report_of(faulty, operand)
            self.assertEqual(causes.cause_of(eager.origin), cause, eager)

        mend = case.mend.apply
        mended = program(mend if case.mend.instead else lambda x: case.function(mend(x)), case.order)
        self.assertTrue(is_finite(jax.jit(mended, compiler_options=QUICKLY)(operand)))

    def test_every_row_has_a_case(self):
        for table, in_gradient in ((singularities.VALUES, False), (singularities.GRADIENTS, True)):
            cases = [case for case in CASES if (case.order > 0) == in_gradient]
            for row in table:
                self.assertTrue(any(c.name in row.functions.split() and c.why in row.why for c in cases), row)


def fix_in(error):
    return next((line for line in str(error).splitlines() if line.startswith("  fix:")), "")


class MasksTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("sum", lambda y, ok: jnp.sum(y, where=ok), "sum(where=)"),
        ("mean", lambda y, ok: y.mean(where=ok), "mean(where=)"),
        ("nansum", lambda y, ok: jnp.nansum(y), "nansum"),
        ("where", lambda y, ok: jnp.where(ok, y, 0).sum(), "`where`"),
    )
    def test_a_mask_hides_a_nan_from_the_value_alone(self, reduce, words):
        def entropy(p, guard):
            q = guard(p > 0, p)
            return reduce(q * jnp.log(q), p > 0)

        p = jnp.array([0.5, 0.0, 0.5])
        step = jax.jit(jax.value_and_grad(entropy), static_argnums=1)
        fix = fix_in(report_of(step, p, lambda ok, x: x))
        self.assertIn(words, fix)
        self.assertIn("jnp.where(ok, x, 1.0)", fix)
        self.assertIsNone(report_of(step, p, lambda ok, x: jnp.where(ok, x, 1.0)))

    def test_nan_padding_in_a_gradient(self):
        origin = report_of(jax.jit(lambda x: x / x), 0.0).origin
        origin = dataclasses.replace(origin, operands=(0.0, np.nan), backward=True, divides_by_zero=False)
        self.assertIn("replace it before computing", fix_in(render.report(origin)))


class OtherCausesTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("overflow_in_a_norm", jax.grad(lambda x: linalg.norm(x * 1e30) ** 2)),
        ("infinity_given_to_std", lambda x: jnp.std(jnp.exp(99 * x))),
        ("overflow_of_a_square", jax.grad(lambda x: ((x * 1e30) ** 2 * (x - x)).sum())),
        ("infinite_gradient_given_to_arccos", jax.grad(lambda x: (jnp.arccos(x * 0) * jnp.exp(99 * x)).sum())),
    )
    def test_an_overflow_is_not_taken_for_a_singular_point(self, function):
        error = report_of(jax.jit(function), jnp.ones(2))
        self.assertIsNone(causes.cause_of(error.origin), error)

    def test_a_function_with_no_row_is_named_too(self):
        error = report_of(jax.jit(lambda x: jnp.trapezoid(x)), jnp.array([INF, -INF]))
        self.assertEndsWith(str(error).splitlines()[0], "made a NaN, in trapezoid")


class LayersTest(parameterized.TestCase):
    @parameterized.product(
        wrap=[
            lambda f: f,
            jax.jit,
            jax.checkpoint,
            lambda f: lambda x: lax.scan(lambda x, _: (f(x), 0), x, length=1)[0],
        ],
        shift=[-9.0, -0.5],
    )
    def test_the_scope_is_named_in_both_passes(self, wrap, shift):
        def block(x):
            with jax.named_scope("norm"):
                return jnp.sqrt(x)

        def model(x):
            for i, offset in enumerate([0.0, shift]):
                with jax.named_scope(f"block_{i}"):
                    x = wrap(block)(x + offset)
            return (x * x).sum()

        error = report_of(jax.jit(jax.value_and_grad(model)), jnp.full(2, 0.25))
        self.assertIn("layer:    block_1/norm\n", str(error))

    def test_the_scope_is_named_in_eager_code(self):
        def model(x):
            with jax.named_scope("block"), jax.named_scope("norm"):
                return jnp.sqrt(x * x - 1)

        for function, x in ((model, 0.0), (jax.grad(model), 1.0)):
            self.assertEqual(report_of(function, jnp.float32(x)).origin.scope, ("block", "norm"))

    def test_nnx_parameters_have_their_owners_names(self):
        try:
            from flax import nnx
        except (AttributeError, ImportError):
            self.skipTest("NNX does not import on this version of JAX.")

        class Model(nnx.Module):
            def __init__(self):
                self.blocks = nnx.List([nnx.Dict(down=nnx.Linear(2, 2, rngs=nnx.Rngs(i))) for i in range(3)])

        def apply(model, x):
            return sum(block.down(x) for block in model.blocks)

        model = Model()
        model.blocks[2].down.kernel[...] = jnp.full((2, 2), jnp.nan)
        for jit in (nnx.jit, jax.jit):
            origin = report_of(jit(apply), model, jnp.ones(2)).origin
            self.assertEqual(origin.nan_source.argument, "argument model.blocks[2].down.kernel")
            self.assertIn(origin.effect.name, ("", "result"))

    @parameterized.named_parameters(
        ("both_mapped", jax.vmap(lambda x, i: x[i]), 0, 3),
        ("array_mapped", lambda x, i: jax.vmap(lambda x: x[i])(x), 0, 3),
        ("index_mapped", lambda x, i: jax.vmap(lambda i: x[:, i])(i), 1, 3),
        ("second_axis", jax.vmap(lambda x, i: x[:, i]), 1, 4),
        ("update", jax.vmap(lambda x, i: x.at[i].set(0)), 0, 3),
        ("update_of_a_mapped_array", lambda x, i: jax.vmap(lambda x: x.at[:, i].add(1))(x), 1, 4),
        ("take", jax.vmap(lambda x, i: jnp.take(x, i, axis=1) > 0), 1, 4),
        ("twice", jax.vmap(jax.vmap(lambda x, i: x[i], (0, None))), 0, 4),
        ("not_mapped", lambda x, i: jnp.take_along_axis(x, i[:, None, None], 2) > 0, 2, 4),
    )
    def test_the_axis_is_as_written_under_vmap(self, function, axis, size):
        for form in (jax.jit(function), function)[: 1 if self._testMethodName.endswith("twice") else 2]:
            index = report_of(form, jnp.ones((2, 3, 4)), jnp.array([0, 7])).origin.index
            self.assertEqual((index.value, index.axis, index.size), (7, axis, size))


class DivergenceTest(absltest.TestCase):
    def test_a_learning_rate_that_is_too_high(self):
        def loss(params, x):
            return jnp.mean((x @ params["first"] @ params["second"] - 1) ** 2)

        @jax.jit
        def step(params, x):
            value, grads = jax.value_and_grad(loss)(params, x)
            return jax.tree.map(lambda p, g: p - 5 * g, params, grads), value

        def train():
            params = {"first": jnp.eye(4) - 0.3, "second": jnp.eye(4)[::-1] - 0.6}
            for _ in range(20):
                params, _ = step(params, jnp.linspace(-1, 2, 32).reshape(8, 4))

        error = report_of(train)
        self.assertRegex(str(error), r"operands: float32\[\d,\d\] ")
        self.assertRegex(str(error), r"largest:  argument params\['\w+'\], float32\[4,4\] up to \S+e\+")
        self.assertIn("learning rate", fix_in(error))

        origin = dataclasses.replace(error.origin, recent=(History("result[1]", (2.5, 1e9, INF)),) * 9)
        self.assertIn("recent:   result[1] was 2.5, 1e+09, inf", render.report(origin))
        self.assertLessEqual(len(render.report(origin).splitlines()), 24)

    def test_magnitudes_leave_out_what_is_not_finite(self):
        error = report_of(jax.jit(lambda x: x.sum()), jnp.array([INF, -3, -INF], jnp.bfloat16))
        self.assertEqual(error.origin.magnitudes, (Magnitude("float32", (3,), 3.0, True),))
        self.assertEqual(error.origin.largest_argument, Magnitude("bfloat16", (3,), 3.0, True, name="argument x"))


if __name__ == "__main__":
    absltest.main()
