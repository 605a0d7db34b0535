"""The two primitives that users' programs hold for the checks to read."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jaxact._src.compat import jax_internals
from jaxact._src.errors.analysis import operations
from jaxact._src.errors.report.origin import Effect
from jaxact._src.errors.runtime import pending
from jaxact._src.errors.runtime.state import local


class _Reporting(jax_internals.Effect):
    """Keeps a report, which has no result, from being removed as dead code."""


jax_internals.allow_everywhere(_Reporting)
_REPORTING = _Reporting()

# An error of `kind` wherever the operand is not zero. With `imported`, the operand is a code of that program's.
report_p = Primitive(operations.REPORT)
report_p.multiple_results = True
report_p.def_effectful_abstract_eval(lambda predicate, **params: ([], {_REPORTING}))


@functools.partial(jax.jit, static_argnames=("kind", "message", "imported"))
def set_error_if(predicate: jax.Array, **params: Any) -> Sequence[Any]:
    return report_p.bind(predicate, **params)


@report_p.def_impl
def _report_eagerly(predicate: jax.Array, **params: Any) -> Sequence[Any]:
    with jax.disable_jit(False):
        return set_error_if(predicate, **params)


def _batch_report(args: Sequence[Any], axes: Sequence[int], **params: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    return report_p.bind(jax.numpy.moveaxis(args[0], axes[0], 0), **params), []


def _lower(context: Any, operand: Any, **params: Any) -> list[Any]:
    """Checked programs hold neither primitive, so this is for a program that is shown or exported as it is."""
    if jax_internals.lowers_for_export(context):
        raise ValueError(
            "Its checks would be lost: to export a function that uses `checked` or `set_error_if`, "
            "pass it through jaxact.errors.wrap_for_export first."
        )
    return [operand][: len(context.avals_out)]


batching.primitive_batchers[report_p] = _batch_report
mlir.register_lowering(report_p, _lower)


# The identity, where a value crosses the edge of a `checked` function under a transformation. A spoilt value is an
# error on its way `outward`; transposition turns arguments into results, so that gradients are checked too.
boundary_p = Primitive(operations.BOUNDARY)
boundary_p.def_abstract_eval(lambda value, **params: value)


@boundary_p.def_impl
def _cross_eagerly(value: Any, *, outward: bool, function: str) -> Any:
    if outward:
        pending.wait_for([value])
        pending.reach(value, Effect("output", function=function))
        if error := pending.collect(local.state, unused=False):
            raise error
    return value


def _transpose_boundary(cotangent: Any, _: Any, *, outward: bool, function: str) -> list[Any]:
    return [boundary_p.bind(cotangent, outward=not outward, function=function)]


ad.deflinear2(boundary_p, _transpose_boundary)
batching.defvectorized(boundary_p)
mlir.register_lowering(boundary_p, _lower)
