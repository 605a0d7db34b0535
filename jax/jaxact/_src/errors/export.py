"""Carries the checks through `jax.export`.

The wrapped function returns `(outputs, {catalog: code})`. The code is a `uint32`, zero unless there was a fault.
The catalog is JSON that says what each code means; as a dictionary key it is serialized by stock JAX.
"""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr

from jaxact._src.compat import jax_internals, jaxpr_internals
from jaxact._src.errors import scopes
from jaxact._src.errors.analysis import operations, settings
from jaxact._src.errors.analysis.analysis import Analysis
from jaxact._src.errors.diagnose import describe
from jaxact._src.errors.hooks import interception
from jaxact._src.errors.passes import codes
from jaxact._src.errors.passes.base import Effects
from jaxact._src.errors.passes.codes import EventKind
from jaxact._src.errors.passes.taint import Extent, Taint
from jaxact._src.errors.report.origin import Location, Origin
from jaxact._src.errors.report.render import operation_name, short_path
from jaxact._src.errors.runtime.primitives import report_p

FORMAT = "jaxact.checks"
FORMAT_VERSION = 1


def wrap_for_export(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with its checks and their source lines built in, to be jitted and exported.

    The checks are those of the enclosing scope, or all of them if there is none.

    >>> import jax, jax.numpy as jnp
    >>> from jaxact import errors
    >>> x = jnp.array([1.0, -1.0])
    >>> data = jax.export.export(jax.jit(errors.wrap_for_export(jnp.log)))(x).serialize()
    >>> y = errors.unwrap_from_import(jax.export.deserialize(data).call)(x)
    >>> errors.raise_if_error()
    Traceback (most recent call last):
    jaxact.NaNError: log made a NaN...

    Args:
      function: any function that JAX can trace.

    Returns:
      A function that returns `(outputs, {catalog: code})`, where a `code` other than 0 stands for a fault.
    """
    interception.install()
    name = getattr(function, "__name__", type(function).__name__)

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        scoped = settings.recorded_in(jax_internals.current_xla_metadata()) is not None
        previous = settings.push(() if scoped else settings.ALL_ON)
        try:
            ambient = settings.current()
            closed, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        finally:
            settings.pop(previous)
        # The arguments were closed over, so that static ones stay Python values; now they become inputs.
        inputs = closed.constvars
        jaxpr = Jaxpr([], inputs, closed.outvars, closed.eqns, closed.effects, jaxpr_internals.unnamed(name))
        if jaxpr_internals.uses_refs(jaxpr):
            jaxpr, _ = jaxpr_internals.discharge_refs(jaxpr)
        analysis = Analysis(jaxpr, ambient, final=True)
        taint = Taint(analysis, Extent(), Effects.HAPPEN)
        checked = taint.finish([*analysis.graph.main.outputs, taint.worst])
        *outputs, code = jaxpr_internals.call(checked, *closed.consts)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs), {_write_catalog(analysis, name): code}

    return functools.update_wrapper(wrapped, function, updated=())


def unwrap_from_import(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that `wrap_for_export` was given, from `exported.call`.

    Its faults are recorded as `set_error_if` records them. `wrap_for_export` has an example.

    Args:
      function: the `call` of an export of a wrapped function.

    Returns:
      A function that returns the outputs alone. It raises `ValueError` if the export has no checks.
    """
    interception.install()

    def unwrapped(*args: Any, **kwargs: Any) -> Any:
        with scopes.ignore("nan"):  # The program's own checks know more than a test of its outputs.
            result = function(*args, **kwargs)
        match result:
            case (outputs, dict() as checks) if len(checks) == 1:
                [(catalog, code)] = checks.items()
                imported = _read_catalog(catalog)
            case _:
                raise ValueError("This function has no checks: it was exported without jaxact.errors.wrap_for_export.")
        report_p.bind(code, kind="user", message=f"{imported.function} recorded an error", imported=imported)
        return outputs

    return unwrapped


def _write_catalog(analysis: Analysis, name: str) -> str:
    locations: dict[Location | None, int] = {None: 0}
    sites = {}
    for op in analysis.graph.ops:
        has_nan = any(map(operations.can_be_nan, (*op.inputs, *op.outputs)))
        has_hazard = op in analysis.hazards or op.name == operations.REPORT
        for event_kind, possible in ((EventKind.HAZARD, has_hazard), (EventKind.NAN, has_nan)):
            if possible and not op.bodies:
                origin = describe.origin_of(analysis, codes.Event(op.index, event_kind))
                library = origin.library and dataclasses.replace(origin.library, file=short_path(origin.library.file))
                places = [locations.setdefault(place, len(locations)) for place in (origin.location, library)]
                site = codes.site_tick(op.index, event_kind)
                kind = "nan" if origin.derivative_of else origin.kind
                sites[site] = [kind, operation_name(origin), origin.message, origin.backward, *places]
    catalog = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "function": name,
        "top": codes.FAULT_TOP,
        "period": codes.period(len(analysis.graph.ops)),
        "locations": [place and dataclasses.astuple(place) for place in locations],
        "sites": sites,
    }
    return json.dumps(catalog, separators=(",", ":"))


@dataclasses.dataclass(frozen=True, eq=False)
class _Imported:
    catalog: dict[str, Any]

    @property
    def function(self) -> str:
        return str(self.catalog["function"])

    def origin(self, report: Origin) -> Origin:
        """The origin inside the imported function, from that of the report whose operand was its code."""
        if not report.operands:
            return report
        site = (self.catalog["top"] - report.operands[0]) % self.catalog["period"]
        kind, operation, message, backward, *places = self.catalog["sites"][str(site)]
        location, library = (place and Location(*place) for place in (self.catalog["locations"][i] for i in places))
        callers = (report.location, *report.callers) if report.location else ()
        facts = {"divides_by_zero": kind == "divide", "function": self.function, "backward": backward}
        return Origin(kind, operation, location, callers, library, message, element=report.element, **facts)


@functools.lru_cache(maxsize=64)
def _read_catalog(text: str) -> _Imported:
    if not text.startswith(f'{{"format":"{FORMAT}"'):
        raise ValueError("This function has no checks: it was exported without jaxact.errors.wrap_for_export.")
    catalog = json.loads(text)
    if catalog["version"] > FORMAT_VERSION:
        raise ValueError(
            f"These checks are stored in format {catalog['version']}, and this jaxact reads formats up to "
            f"{FORMAT_VERSION}. Upgrade jaxact."
        )
    return _Imported(catalog)
