"""`--precision`: analyses a few calls of each jitted function, and at exit shows those that lose many digits."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxact._src.compat import jaxpr_internals, written_constants
from jaxact._src.errors.runtime import sampling
from jaxact._src.errors.runtime.state import unchecked
from jaxact._src.rounding import call
from jaxact._src.rounding.report import RoundingReport

_ZERO_BUT_FOR_ROUNDING = 1e3  # The relative error of an output such as the gradient of a bias that has no effect.


class PrecisionSampler(sampling.Sampler):
    def __init__(self) -> None:
        self._worst: dict[str, tuple[float, str]] = {}  # By function.
        self._skipped: dict[str, str] = {}
        self._analysed = 0
        written_constants.install()
        written_constants.noting.set_global(True)

    def wants(self, number: int) -> bool:
        return number == 10 ** round(math.log10(number))

    def take(self, name: str, number: int, jaxpr: Any, args: Sequence[Any]) -> None:
        try:
            with unchecked(), jaxpr_internals.top_level(), jax.transfer_guard("allow"):
                self._analyse(name, number, jaxpr, args)
        except Exception as error:  # Whatever goes wrong here, the run has to go on.
            self._skipped[name] = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"

    def _analyse(self, name: str, number: int, jaxpr: Any, args: Sequence[Any]) -> None:
        reference = "float32" if jax.default_backend() == "tpu" else "float64"
        analysis, _ = call.analysis_of(jaxpr, reference)
        if analysis.program.callbacks:
            self._skipped[name] = "it uses the result of a callback, which would have to be called again"
            return
        if not analysis.program.measured:
            return
        given = call.with_refs_read(jaxpr, reference, args)
        report, subject = analysis.report(given), ""
        error = report.relative_error
        if not _is_far_off(report, error):  # A small output may be, beside a large state that is not.
            errors = [output.relative_error or 0 for output in report.outputs]
            error, worst = max(((e, i) for i, e in enumerate(errors) if e < _ZERO_BUT_FOR_ROUNDING), default=(0, 0))
            if error > _half_the_digits(jnp.float32):
                report, subject = analysis.report(given, only=worst), f", for {report.outputs[worst].name}"
        self._analysed += 1
        if _is_far_off(report, error) and error > self._worst.get(name, (0,))[0]:
            self._worst[name] = error, f"call {number} of {name}{subject}: {report}"

    def summary(self) -> list[str]:
        count = len(self._worst)
        found = f"{count} function{'s' * (count > 1)} lost" if count else "no function lost"
        lines = [f"jaxact: {found} over half of the digits, in {self._analysed} calls that were analysed"]
        lines += [text for _, text in sorted(self._worst.values(), reverse=True)]
        return [*lines, *(f"jaxact: {name} was not analysed: {reason}" for name, reason in self._skipped.items())]


def _half_the_digits(dtype: Any) -> float:
    return math.sqrt(jnp.finfo(dtype).eps)


def _is_far_off(report: RoundingReport, error: float) -> bool:
    """For the type in which most of the error is made."""
    return error > _half_the_digits(report.lines[0].dtype if report.lines else jnp.float32)
