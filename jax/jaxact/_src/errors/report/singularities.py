"""Where each of JAX's functions has no value or no gradient, and what to do about it. The first row that fits wins."""

import dataclasses
import enum
import math
from collections.abc import Callable

from jaxact._src.errors.report.origin import Origin


class Sign(enum.Flag):
    """How a fault came about inside a function."""

    DOMAIN = enum.auto()  # Finite numbers made a NaN at once.
    POLE = enum.auto()  # It divided by zero, or took the logarithm of zero.
    OVERFLOW = enum.auto()  # It made an infinity in some other way.
    INFINITY = enum.auto()  # It was given one.
    FINITE = DOMAIN | POLE
    OWN = FINITE | OVERFLOW


@dataclasses.dataclass(frozen=True)
class Singularity:
    functions: str
    why: str
    fix: str
    signs: Sign = Sign.FINITE
    when: Callable[[Origin], bool] = lambda _: True


def _is_minus_infinity(origin: Origin) -> bool:
    return -math.inf in origin.operands and math.inf not in origin.operands


_DIAGONAL = "add a little to its diagonal"
_TRIANGULAR = "cho_solve lu_solve solve_triangular triangular_solve"
_SOLVERS = f"inv matrix_power solve tensorinv tensorsolve {_TRIANGULAR}"
_SOFTMAXES = "dot_product_attention log_softmax logmeanexp logsumexp softmax"
_MARGIN = "keep a margin, as in"
_INSIDE_ONE = "clip it strictly inside, with a margin, as in jnp.clip(x, -1 + 1e-6, 1 - 1e-6)"

VALUES = (
    Singularity(
        "sqrt rsqrt log power standardize",
        "a variance computed as mean(x**2) - mean(x)**2 was rounded to below 0",
        "subtract the mean before squaring, as jnp.var does, or clamp it with jnp.maximum(variance, 0)",
        Sign.DOMAIN,
        lambda origin: origin.from_moments,
    ),
    Singularity(
        "sqrt rsqrt",
        "the operand is negative",
        "if it can fall below 0 by design or by rounding, clamp it, as in jnp.maximum(x, 1e-12)",
        Sign.DOMAIN,
    ),
    Singularity(
        "log log2 log10 loggamma spence exp1 expn kn yn",
        "the operand is negative",
        "keep it positive, as in jnp.maximum(x, 1e-12)",
        Sign.DOMAIN,
        lambda origin: (origin.called, origin.operation) != ("spence", "log"),
    ),
    Singularity("log1p boxcox1p", "the operand is below -1", "keep it above, as in jnp.maximum(x, -1 + 1e-6)"),
    Singularity("boxcox", "the operand is not positive", "shift the data, or clamp it, as in jnp.maximum(x, 1e-12)"),
    Singularity("log1mexp", "the operand is negative", "it computes log(1 - exp(-x)): pass -x for a log-probability"),
    Singularity("xlogy", "y is negative", "keep it positive, as in jnp.maximum(y, 1e-12)", Sign.DOMAIN),
    Singularity("xlog1py", "y is below -1", "keep it above, as in jnp.maximum(y, -1 + 1e-6)", Sign.DOMAIN),
    Singularity(
        "arccos arcsin arctanh erfinv",
        "the operand is outside [-1, 1]",
        _INSIDE_ONE,
        Sign.DOMAIN,
    ),
    Singularity("arccosh", "the operand is below 1", f"{_MARGIN} jnp.maximum(x, 1 + 1e-6)", Sign.DOMAIN),
    Singularity("erfcinv", "the operand is outside [0, 2]", f"{_MARGIN} jnp.clip(x, 1e-6, 2 - 1e-6)", Sign.DOMAIN),
    Singularity(
        "logit ndtri norm.ppf",
        "the probability is outside [0, 1]",
        f"{_MARGIN} jnp.clip(p, 1e-6, 1 - 1e-6)",
        Sign.DOMAIN,
    ),
    Singularity("ndtri_exp", "the log-probability is above 0", f"{_MARGIN} jnp.minimum(x, -1e-6)", Sign.DOMAIN),
    Singularity(
        "betainc betaincinv gammaincinv gammainccinv",
        "a shape parameter is not positive, or the last operand is outside [0, 1]",
        "make the parameters with jax.nn.softplus, and use jnp.clip(x, 1e-6, 1 - 1e-6)",
        Sign.DOMAIN,
    ),
    Singularity(
        "gammainc gammaincc",
        "a is not positive, or x is negative",
        "keep both positive, as in jnp.maximum(x, 1e-12)",
        Sign.DOMAIN,
    ),
    Singularity(
        "beta betaln digamma gamma gammasgn multigammaln poch polygamma zeta",
        "the gamma function and its relatives have poles at 0, -1, -2 and so on",
        "keep the operands positive, as in jax.nn.softplus(x) + 1e-6",
    ),
    Singularity(
        "power float_power",
        "a negative base has no real power with a fractional exponent",
        "keep the base positive, or use jnp.sign(x) * jnp.abs(x) ** y",
        Sign.DOMAIN,
        lambda origin: origin.operation == "pow",
    ),
    Singularity(
        "geomspace", "the ends differ in sign, or one is 0", "give ends of one sign, or use jnp.linspace", Sign.OWN
    ),
    Singularity(
        "divmod floor_divide fmod remainder",
        "the divisor is 0",
        "guard it, as in jnp.where(y == 0, 1, y)",
        when=lambda origin: origin.is_piece,
    ),
    Singularity(
        "reciprocal",
        "the operand is 0",
        "guard it, as in jnp.where(x == 0, 1, x)",
        when=lambda origin: not origin.differentiated,
    ),
    Singularity("cos sin tan", "the operand is infinite", "bound it where it is computed", Sign.INFINITY),
    Singularity(
        "gelu hard_silu mish silu soft_sign",
        "the operand is infinite",
        "mask with a finite value such as -1e9, or mask after the activation",
        Sign.INFINITY,
    ),
    Singularity(
        _SOFTMAXES,
        "a row is fully masked: all of it is -inf",
        "mask with a finite value such as -1e9, or use jax.nn.softmax(x, where=mask)",
        Sign.INFINITY | Sign.OVERFLOW,
        _is_minus_infinity,
    ),
    Singularity(
        _SOFTMAXES,
        "a logit is +inf",
        "bound the logits, as in 30 * jnp.tanh(x / 30), or compute them in float32",
        Sign.INFINITY | Sign.OVERFLOW,
        lambda origin: math.inf in origin.operands,
    ),
    Singularity(
        "logsumexp",
        "the weights b make the sum negative",
        "pass return_sign=True",
        Sign.DOMAIN,
        lambda origin: not origin.infinity_source,
    ),
    Singularity(
        "mean",
        "there is nothing to average: the axis is empty, or where= leaves out all of it",
        "divide the sum by jnp.maximum(count, 1)",
    ),
    Singularity("average", "the weights sum to 0", "divide the weighted sum by jnp.maximum(weights.sum(), 1e-12)"),
    Singularity(
        "cov std var",
        "there are no more elements than ddof",
        "lower ddof, or give it more elements",
        when=lambda origin: origin.derivative_of is None and not origin.backward and not origin.infinity_source,
    ),
    Singularity(
        "corrcoef",
        "a variable is constant, so its variance is 0",
        "divide jnp.cov by standard deviations that have an epsilon added",
    ),
    Singularity(
        "standardize", "the variance is 0, or was rounded to below 0", "raise epsilon, or centre the data first"
    ),
    Singularity(
        "histogram histogram2d histogramdd",
        "no sample is in range, so there is no density",
        "widen the range, or leave out density=True",
    ),
    Singularity("gradient", "two sample points coincide", "give distinct coordinates"),
    Singularity(
        "cho_factor cholesky multivariate_normal.logpdf multivariate_normal.pdf",
        "the matrix is not positive definite",
        f"symmetrize it, and {_DIAGONAL}",
        when=lambda origin: origin.operation == "cholesky",
    ),
    Singularity(
        _SOLVERS,
        "the matrix is singular",
        f"{_DIAGONAL}, or use jnp.linalg.lstsq or pinv",
    ),
    Singularity(
        "solve_sylvester",
        "A and -B share an eigenvalue, so there is no single solution",
        "add a little to the diagonal of A",
    ),
    Singularity("sqrtm", "the matrix is singular, and may have no square root", _DIAGONAL),
    Singularity("expm", "the matrix's norm is too large", "scale it down, or raise max_squarings", Sign.OWN),
)

GRADIENTS = (
    Singularity(
        "sqrt cbrt rsqrt",
        "the operand is 0, where the slope is infinite",
        "add an epsilon under the root, as in jnp.sqrt(jnp.sum(x**2) + 1e-12)",
    ),
    Singularity(
        "norm vector_norm matrix_norm",
        "the norm is 0, where it has no slope",
        "add an epsilon under the root, as in jnp.sqrt(jnp.sum(x**2) + 1e-12)",
    ),
    Singularity(
        "std nanstd",
        "all the elements are equal, and the root of a variance of 0 has no slope",
        "add an epsilon under the root, as in jnp.sqrt(jnp.var(x) + 1e-12)",
    ),
    Singularity(
        "hypot",
        "both operands are 0, where it has no slope",
        "add an epsilon under the root, as in jnp.sqrt(x**2 + y**2 + 1e-12)",
    ),
    Singularity(
        "arctan2 angle",
        "the point is the origin, which has no angle",
        "move such points off it first, as in x = jnp.where((x == 0) & (y == 0), 1.0, x)",
    ),
    Singularity("arccos arcsin arctanh", "the operand is 1 or -1, where the slope is infinite", _INSIDE_ONE),
    Singularity("erfinv", "the operand is 1 or -1, where the slope is infinite", _INSIDE_ONE, Sign.OWN),
    Singularity("arccosh", "the operand is 1, where the slope is infinite", f"{_MARGIN} jnp.maximum(x, 1 + 1e-6)"),
    Singularity(
        "erfcinv",
        "the operand is 0 or 2, where the slope is infinite",
        f"{_MARGIN} jnp.clip(x, 1e-6, 2 - 1e-6)",
        Sign.OWN,
    ),
    Singularity(
        "log log2 log10",
        "the operand is 0, where the slope is infinite",
        "keep it positive, as in jnp.log(x + 1e-12) or jnp.log(jnp.where(ok, x, 1.0)), or use jax.nn.log_softmax",
    ),
    Singularity(
        "log1p boxcox1p", "the operand is -1, where the slope is infinite", f"{_MARGIN} jnp.maximum(x, -1 + 1e-6)"
    ),
    Singularity(
        "boxcox entr exp1 expi expn kn log1mexp sici yn",
        "the operand is 0, where the slope is infinite",
        "keep it away from 0, as in jnp.maximum(x, 1e-6)",
        Sign.OWN,
    ),
    Singularity("reciprocal", "the operand is 0", "guard it, as in jnp.where(x == 0, 1, x)"),
    Singularity(
        "xlogy rel_entr kl_div",
        "a probability is 0, where the slope is infinite",
        "keep both operands positive, as in jnp.maximum(p, 1e-12)",
    ),
    Singularity("xlog1py", "y is -1, where the slope is infinite", f"{_MARGIN} jnp.maximum(y, -1 + 1e-6)"),
    Singularity(
        "betainc betaincinv gammaincinv gammainccinv logit ndtri norm.ppf",
        "the operand is 0 or 1, where the slope is not finite",
        f"{_MARGIN} jnp.clip(p, 1e-6, 1 - 1e-6)",
        Sign.OWN,
    ),
    Singularity(
        "ndtri_exp", "the operand is 0, where the slope is infinite", f"{_MARGIN} jnp.minimum(x, -1e-6)", Sign.OWN
    ),
    Singularity("gammainc gammaincc", "x is 0, where the slope is not finite", f"{_MARGIN} jnp.maximum(x, 1e-12)"),
    Singularity(
        "beta betaln digamma gamma gammaln loggamma multigammaln poch polygamma zeta",
        "the gamma function and its relatives have poles at 0, -1, -2 and so on",
        "keep the operands positive, as in jax.nn.softplus(x) + 1e-6",
    ),
    Singularity(
        "hyp1f1",
        "b is 0 or a negative integer, where it has a pole",
        "keep b positive, as in jax.nn.softplus(b) + 1e-6",
    ),
    Singularity(
        "spence",
        "JAX's formula takes the logarithm of a negative number in a branch that it does not use",
        "give it the derivative log(x) / (1 - x) with jax.custom_jvp",
    ),
    Singularity(
        "power float_power",
        "the base is negative, so there is no slope in the exponent",
        "keep the base positive, or put the exponent in jax.lax.stop_gradient",
        Sign.DOMAIN,
        lambda origin: origin.operation == "log",
    ),
    Singularity(
        "power float_power",
        "the base is 0, where derivatives of a higher order than the exponent are not finite",
        "add an epsilon to the base, as in (x + 1e-12) ** y, and write a whole exponent as an int",
    ),
    Singularity(
        "logaddexp logaddexp2",
        "both operands are infinite",
        "stand for log(0) with a finite value such as -1e9",
        Sign.INFINITY,
    ),
    Singularity(
        "eig eigh",
        "two eigenvalues are equal, so their eigenvectors have no derivative",
        "use eigvalsh or eigvals if the eigenvalues are enough, or part them, as in a + jnp.diag(1e-4 * jnp.arange(n))",
    ),
    Singularity(
        "lstsq",
        "the fit is exact, and the residuals come from a norm, which has no slope at 0",
        "compute them yourself, as in jnp.sum((a @ x - b) ** 2)",
        when=lambda origin: bool((origin.infinity_source or origin).derivative_of),
    ),
    Singularity(
        "lstsq polar polyfit svd",
        "two singular values are equal, or one is 0, so the singular vectors have no derivative",
        "use svdvals, pinv or solve if one will do, or part them by adding small unequal numbers to the diagonal",
    ),
    Singularity("qr qr_multiply", "the columns are linearly dependent", f"drop the redundant ones, or {_DIAGONAL}"),
    Singularity(
        f"cholesky cond det lu lu_factor slogdet {_SOLVERS}",
        "the matrix is singular",
        _DIAGONAL,
    ),
)
