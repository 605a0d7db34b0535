"""Fits the polynomials of the accurate functions, and writes kernels/coefficients.py.

Run `bazel run //tools/coefficients:generate`. Each polynomial gets the lowest degree that meets its tolerance.
"""

import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mpmath import mp, mpf

OUTPUT = "jax/jaxact/_src/numerics/kernels/coefficients.py"
PRECISIONS = {"float32": 24, "float64": 53}
LARGEST_GELU_ARGUMENT = {"float32": 15.1, "float64": 39}
# Past these, a float32 result no longer changes.
WIDENED_ENDS = {"TANH": 9.5, "ERF": 4.0, "NORMAL_TAIL": 15.0}
NODES = 160
REWEIGHTINGS = 6
RATIONAL_REWEIGHTINGS = 20

mp.dps = 120

type Function = Callable[[mpf], mpf]


@dataclass(frozen=True)
class Fit:
    """A function to approximate on an interval. The weighted error stays below `tolerance * 2**-precision`."""

    target: Function
    low: mpf
    high: mpf
    weight: Function
    tolerance: float

    def sampled(self, precision: int) -> tuple[list[mpf], list[mpf], list[mpf]]:
        """Chebyshev's nodes, the values there, and weights under which an error of 1 is just allowed."""
        middle, radius = (self.high + self.low) / 2, (self.high - self.low) / 2
        nodes = [middle + radius * mp.cospi((i + mpf(0.5)) / NODES) for i in range(NODES)]
        weights = [abs(self.weight(node)) * 2**precision / self.tolerance for node in nodes]
        return nodes, [self.target(node) for node in nodes], weights


def rounded(x: mpf, precision: int) -> mpf:
    with mp.workprec(precision):
        return +x


def least_squares(nodes: list[mpf], values: list[mpf], weights: list[mpf], terms: int, precision: int) -> list[mpf]:
    """Rounds the coefficients from the constant term up; the higher ones make up for each rounding (Babai's method)."""
    powers = [[weight * node**power for node, weight in zip(nodes, weights)] for power in range(2 * terms - 1)]
    moments = [mp.fsum(row) for row in powers]
    degrees = range(terms - 1, -1, -1)
    lower = mp.cholesky(mp.matrix([[moments[i + j] for j in degrees] for i in degrees]))
    projected: list[mpf] = []
    for i, degree in enumerate(degrees):
        known = mp.fsum(lower[i, j] * projected[j] for j in range(i))
        projected.append((mp.fdot(powers[degree], values) - known) / lower[i, i])
    solution: dict[int, mpf] = {}
    for i in reversed(range(terms)):
        known = mp.fsum(lower[j, i] * value for j, value in solution.items())
        solution[i] = rounded((projected[i] - known) / lower[i, i], precision)
    return list(solution.values())


def solve(fit: Fit, precision: int) -> list[mpf]:
    """Approaches the minimax polynomial by weighting least squares towards the worst nodes (Lawson's method)."""
    nodes, values, weights = fit.sampled(precision)
    for terms in range(2, 40):
        emphasis = [weight**2 for weight in weights]
        for _ in range(REWEIGHTINGS):
            coefficients = least_squares(nodes, values, emphasis, terms, precision)
            fitted = [mp.fsum(c * node**power for power, c in enumerate(coefficients)) for node in nodes]
            errors = [weight * abs(a - b) for weight, a, b in zip(weights, fitted, values)]
            if max(errors) < 1:
                return coefficients
            if max(errors) > 4:
                break
            emphasis = [old * error for old, error in zip(emphasis, errors)]
    raise ValueError(f"no polynomial meets a tolerance of {fit.tolerance} on [{float(fit.low)}, {float(fit.high)}]")


def solve_rational(fit: Fit, precision: int) -> tuple[list[mpf], list[mpf]]:
    """A numerator, and a denominator that starts with 1.

    Least squares on `numerator - target * denominator` is linear. Dividing by the last denominator turns that into the
    true error (Loeb's method), and Lawson's weights level it.
    """
    nodes, values, weights = fit.sampled(precision)
    for unknowns in range(6, 20):
        top = (unknowns + 1) // 2
        columns = [[node**power for node in nodes] for power in range(top)]
        columns += [[-v * node**power for node, v in zip(nodes, values)] for power in range(1, unknowns - top + 1)]
        emphasis, below = [weight**2 for weight in weights], [mpf(1)] * NODES
        for attempt in range(RATIONAL_REWEIGHTINGS):
            weighted = [[c * e / b**2 for c, e, b in zip(column, emphasis, below)] for column in columns]
            normal = mp.matrix([[mp.fdot(row, column) for column in columns] for row in weighted])
            solution = [*mp.lu_solve(normal, [mp.fdot(row, values) for row in weighted])]
            numerator, denominator = solution[:top], [mpf(1), *solution[top:]]
            above, below = ([mp.polyval(part, node, asc=True) for node in nodes] for part in (numerator, denominator))
            errors = [weight * abs(a / b - v) for weight, a, b, v in zip(weights, above, below, values)]
            if max(errors) < 1 and min(denominator) > 0:  # Then it has no pole between the nodes.
                return numerator, denominator
            if attempt >= 3:
                if max(errors) > 8:
                    break
                emphasis = [old * error for old, error in zip(emphasis, errors)]
    raise ValueError(f"no ratio meets a tolerance of {fit.tolerance} on [{float(fit.low)}, {float(fit.high)}]")


def erf_far_range(precision: int) -> list[mpf]:
    """From where erf is 3/4 to where it rounds to 1."""
    end = next(x for x in itertools.count(mpf(1), 0.125) if mp.erfc(x) < mpf(2) ** (-precision - 2))
    return [rounded(mp.erfinv(0.75), precision), end]


def erf_far_fit(start: mpf, end: mpf) -> Fit:
    """log2(4 * erfc), by the distance from `start`."""
    return Fit(lambda v: mp.log(4 * mp.erfc(start + v), 2), mpf(0), end - start, lambda v: mp.erfc(start + v), 0.08)


def gelu_fit(tail: Function, rational: Function, largest: float, tolerance: float) -> Fit:
    """ln(tail / (e**(-a*a/2) * rational)), by t = (a - 3) / (a + 3)."""

    def target(t: mpf) -> mpf:
        a = 3 * (1 + t) / (1 - t)
        return mp.log(tail(a) / rational(a)) + a * a / 2

    return Fit(target, mpf(-1), mpf(largest - 3) / (largest + 3), lambda _: mpf(1), tolerance)


def gelu_derivative_tail(a: mpf) -> mpf:
    return mp.ncdf(-a) - a * mp.npdf(a)


CONSTANTS = {
    "LN2": +mp.ln2,
    "TWO_OVER_SQRT_PI": 2 / mp.sqrt(mp.pi),
    "SQRT_TWO_OVER_PI": mp.sqrt(2 / mp.pi),
    "TANH_FAR_START": mp.atanh(0.75),
    "GELU_DERIVATIVE_ROOT": mp.findroot(gelu_derivative_tail, 0.75),
}


def tables(dtype: str) -> Iterator[tuple[str, list[mpf]]]:
    precision = PRECISIONS[dtype]
    erf_range = erf_far_range(precision)
    half, reduced = mpf(0.5), mp.ln2 / 2 + 0.001
    root, largest = CONSTANTS["GELU_DERIVATIVE_ROOT"], LARGEST_GELU_ARGUMENT[dtype]
    fits = {
        "EXP": Fit(lambda r: (mp.expm1(r) - r) / r**2, -reduced, reduced, lambda r: r**2 / mp.exp(r), 0.03),
        "EXP2": Fit(lambda f: (2**f - 1) / f - rounded(mp.ln2, precision // 2), -half, half, lambda f: f / 2**f, 0.05),
        "EXPM1": Fit(
            lambda r: (mp.expm1(r) - r - r * r / 2) / r**3, -reduced, reduced, lambda r: r**3 / mp.exp(r), 0.02
        ),
        "EXP2_ROUGH": Fit(lambda f: (2**f - 1) / f, -half, half, lambda f: f, 0.3),
        "LOG": Fit(
            lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
            mpf(0),
            (3 - mp.sqrt(8)) ** 2,
            lambda z: z / 2,
            0.04,
        ),
        "TANH_NEAR": Fit(
            lambda z: (mp.tanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z + 0.25,
            mpf(0),
            CONSTANTS["TANH_FAR_START"] ** 2,
            lambda z: z,
            0.08,
        ),
        "ERF_NEAR": Fit(lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, mpf(0), erf_range[0] ** 2, lambda _: 1, 0.15),
        "ERF_FAR": erf_far_fit(*erf_range),
        "GELU": gelu_fit(lambda a: mp.ncdf(-a), lambda a: (a + 2.25) / (2.5 * a * (a + 2.25) + 4.5), largest, 0.1),
        "GELU_DERIVATIVE": gelu_fit(gelu_derivative_tail, lambda a: (root - a) * (a + 2) / (2.5 * a + 3), largest, 0.7),
    }
    yield "ERF_FAR_RANGE", erf_range
    for name, fit in fits.items():
        yield name, solve(fit, precision)


def widened_tables() -> Iterator[tuple[str, list[mpf]]]:
    """For float32 results that are computed in float64."""
    precision, half = PRECISIONS["float32"], mpf(0.5)
    tolerance = 0.05 * 2 ** (PRECISIONS["float64"] - precision)
    power = Fit(lambda f: (2**f - 1) / f, -half, half, lambda f: f / 2**f, tolerance)
    yield "WIDENED_EXP2", [mpf(1), *solve(power, PRECISIONS["float64"])]
    ratios = {
        "TANH": (lambda z: mp.tanh(mp.sqrt(z)) / mp.sqrt(z), WIDENED_ENDS["TANH"] ** 2, 0.15),
        "ERF": (lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z), WIDENED_ENDS["ERF"] ** 2, 0.15),
        # The derivative of gelu subtracts from this, which magnifies its error.
        "NORMAL_TAIL": (lambda a: mp.ncdf(-a) * mp.exp(a * a / 2), WIDENED_ENDS["NORMAL_TAIL"], 0.02),
    }
    for name, (target, end, tolerance) in ratios.items():
        fit = Fit(target, mpf(0), mpf(end), lambda x, target=target: 1 / target(x), tolerance)
        yield from zip((f"WIDENED_{name}_ABOVE", f"WIDENED_{name}_BELOW"), solve_rational(fit, precision))


def rows(values: list[mpf], indent: int) -> Iterator[str]:
    for row in itertools.batched(values, 4):
        yield " " * indent + " ".join(f"{float(value)!r}," for value in row)


def source() -> Iterator[str]:
    yield '"""Constants and polynomials, constant term first. Written by //tools/coefficients:generate; do not edit."""'
    yield "\nfrom fractions import Fraction\n"
    for name, value in CONSTANTS.items():
        yield f'{name} = Fraction("{mp.nstr(value, 40)}")'
    yield "\n# fmt: off"
    by_dtype = {dtype: dict(tables(dtype)) for dtype in PRECISIONS}
    for name in by_dtype["float32"]:
        yield f"{name} = {{"
        for dtype, table in by_dtype.items():
            yield f'    "{dtype}": ('
            yield from rows(table[name], 8)
            yield "    ),"
        yield "}"
    for name, end in WIDENED_ENDS.items():
        yield f"WIDENED_{name}_END = {end}"
    for name, values in widened_tables():
        yield from (f"{name} = (", *rows(values, 4), ")")


if __name__ == "__main__":
    Path(os.environ.get("BUILD_WORKSPACE_DIRECTORY", "."), OUTPUT).write_text("\n".join(source()) + "\n")
