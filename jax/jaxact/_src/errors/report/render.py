"""Writes an origin as a report: plain text, the same in a terminal, a log file and a notebook."""

import dataclasses
import glob
import math
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from jaxact._src.errors.report.causes import Cause, cause_of, was_given_a_nan
from jaxact._src.errors.report.hints import fixes, overflowed
from jaxact._src.errors.report.origin import BadIndex, Effect, Kind, Location, Magnitude, Number, Origin, Source

_INFIX = {"add": "+", "add_any": "+", "div": "/", "mul": "*", "pow": "**", "rem": "%", "sub": "-"}
_INDEXING = {
    "dynamic_slice": "a read",
    "dynamic_update_slice": "an update",
    "gather": "a read",
    "one_hot": "one_hot",
}
_NOTES = {
    "unreplayed": "the call could not be run again, so there are no values, "
    "and the fault may have begun shortly before this line",
    "unreproduced": "the fault was flagged but not reproduced: the result depends on how XLA fuses "
    "or orders operations, and the fault is at or before this line",
}
FAULTS = {
    "nan": "a NaN",
    "divide": "a zero divisor",
    "oob": "an index out of range",
    "overflow": "an overflow",
    "user": "a failed check",
}
_MOST_CALLERS, _MOST_HISTORIES = 3, 3


def report(origin: Origin) -> str:
    """The report, from its headline on."""
    lines = [_headline(origin)]
    if origin.location:
        lines.append(f"  {_place(origin.location)} in {origin.location.function}")
        lines += [f"      {origin.location.source}"] if origin.location.source else []
    lines += [f"  {label + ':':<9} {text}" for label, text in _details(origin)]
    return "\n".join(map(printable, lines))


def as_json(origin: Origin) -> dict[str, Any]:
    """The origin in JSON's types. Operands are text, since JSON has no NaN, infinity or complex number."""
    extras = {"operands": [str(value) for value in origin.operands], "file": origin.file, "line": origin.line}
    cause = cause_of(origin)
    texts = {"summary": _headline(origin), "cause": cause and cause.why, "fix": next(iter(fixes(origin)), None)}
    texts["allow"] = allow_rule(origin)
    recent = [{"name": history.name, "values": [*map(str, history.values)]} for history in origin.recent]
    return dataclasses.asdict(origin) | extras | texts | {"recent": recent}


def tally(kind: Kind, location: Location | None, calls: int) -> str:
    place = f" at {_place(location)}" if location else ""
    return printable(f"{FAULTS[kind]}{place}, in {calls:,} call{'s' * (calls > 1)}")


def allow_rule(origin: Origin) -> str | None:
    """It names a library's own line if it can, which then holds wherever that is called from."""
    is_outside_jax = origin.library and not short_path(origin.library.file).startswith("jax/")
    place = origin.library if is_outside_jax else origin.location
    if place is None or origin.kind == "user":
        return None
    return f"{origin.kind}:{glob.escape(_relative_path(place.file))}:{place.line}"


def _headline(origin: Origin) -> str:
    cause = cause_of(origin)
    if cause and _leads(cause, origin):
        return f"{'the gradient of ' * cause.in_gradient}{cause.function}: {cause.why}"
    is_unnamed = origin.is_piece and not str(origin.called).endswith(origin.operation)
    if is_unnamed and origin.kind == "nan" and not (origin.nan_source or origin.surfaced_at or origin.message):
        return f"{_event(origin)}, in {'the gradient of ' * origin.backward}{origin.called}"
    return _event(origin)


def _leads(cause: Cause, origin: Origin) -> bool:
    """An operation that the user wrote makes the better headline, and a piece of JAX's the worse."""
    return cause.in_gradient or origin.is_piece or not origin.operands


def _event(origin: Origin) -> str:
    if origin.message is not None:
        return origin.message
    if origin.kind == "oob":
        action = _INDEXING.get(origin.operation, "an update")
        return f"{_bad_index(origin.index)}, in {action}" if origin.index else f"an index is out of range, in {action}"
    if origin.operation == "int64_data":
        return f"{origin.operands[0]} in int64 data does not fit the int32 that JAX takes it as"
    if origin.kind == "overflow":
        return f"{_expression(origin)} overflowed {origin.dtype}"
    if origin.nan_source:
        return f"already NaN in {origin.nan_source.argument}, and {operation_name(origin)} used it"
    if origin.surfaced_at:
        return f"an infinite gradient made a NaN: {_expression(origin)} at {_place(origin.surfaced_at)}"
    if origin.derivative_of and not cause_of(origin):
        outcome = "which made a NaN" if origin.kind == "nan" else "a division by zero"
        value = _expression(origin) if origin.operands else "not finite"
        return f"the gradient of {origin.derivative_of} at 0 is {value}, {outcome}"
    if origin.divides_by_zero:
        outcome = "" if origin.kind == "divide" else ", and that made a NaN"
        return f"{_expression(origin)} divided by zero{outcome}"
    if origin.certainty != "exact":
        return f"{operation_name(origin)} gave a NaN"
    return f"{_expression(origin)} made a NaN"


def _expression(origin: Origin) -> str:
    values = [_number(value) for value in origin.operands]
    if origin.operation in _INFIX and len(values) == 2:
        return f" {_INFIX[origin.operation]} ".join(values)
    name = origin.called if origin.called and not origin.is_piece else operation_name(origin)
    return name + (f"({', '.join(values)})" if values else "")


def operation_name(fact: Origin | Source) -> str:
    return f"a cast to {fact.dtype}" if fact.operation == "convert_element_type" else str(fact.operation)


def _bad_index(index: BadIndex) -> str:
    subject = f"index {index.value}" if index.window == 1 else f"a slice of {index.window} from index {index.value}"
    return f"{subject} is out of range for axis {index.axis} with size {index.size}"


def _details(origin: Origin) -> Iterator[tuple[str, str]]:
    if origin.library:
        yield "inside", f"{_place(origin.library)} in {origin.library.function}: {origin.library.source}"
    for caller in origin.callers[:_MOST_CALLERS]:
        yield "caller", f"{_place(caller)} in {caller.function}: {caller.source}"
    if origin.scope:
        yield "layer", "/".join(origin.scope)
    yield "where", _where(origin)
    if origin.device or origin.process is not None:
        process = [] if origin.process is None else [f"process {origin.process}"]
        yield "on", ", ".join([*process, f"device {origin.device}" if origin.device else "every device"])
    cause = cause_of(origin)
    if cause and not _leads(cause, origin):
        yield "cause", cause.why
    elif cause and (origin.surfaced_at or (origin.operands and not was_given_a_nan(origin))):
        yield "step", _event(origin)
    if origin.infinity_source:
        if not (origin.surfaced_at or (cause and cause.owns_infinity)):
            yield "infinity", _source(origin.infinity_source, origin)
    elif origin.operand_source and not origin.nan_source:
        yield "operand", _source(origin.operand_source, origin, by=False)
    if origin.kind not in ("oob", "user") and not origin.nan_source:
        yield from _growth(origin, cause)
    if origin.effect:
        yield "effect", _effect(origin.effect)
    yield from zip(("fix", "or"), fixes(origin))
    if origin.certainty != "exact" and origin.kind != "user":
        yield "note", _NOTES[origin.certainty]
    if rule := allow_rule(origin):
        yield "allow", rule


def _growth(origin: Origin, cause: Cause | None) -> Iterator[tuple[str, str]]:
    """The sizes of things, where they may be what went wrong."""
    is_overflow = overflowed(origin) and not (cause and cause.owns_infinity)
    if is_overflow and origin.magnitudes:
        yield "operands", "; ".join(map(_magnitude, origin.magnitudes))
    histories = [history for history in origin.recent if len(history.values) > 1][:_MOST_HISTORIES]
    if (is_overflow or histories) and (largest := origin.largest_argument):
        yield "largest", f"{largest.name}, {_magnitude(largest)}"
    for history in histories:
        yield "recent", f"{history.name} was {', '.join(f'{value:.4g}' for value in history.values)}"


def _magnitude(array: Magnitude) -> str:
    others = " and ".join(["inf"] * array.has_infinity + ["NaN"] * array.has_nan)
    kind = f"{array.dtype}[{','.join(map(str, array.shape))}]"
    if others and not array.largest:
        return f"{kind} with {others}"
    return f"{kind} up to {array.largest:.4g}" + (f", with {others}" if others else "")


def _where(origin: Origin) -> str:
    number = f"call {origin.call}" if origin.call else "a call"
    steps = [f"{number} of {origin.function}" if origin.function else "eager code"]
    for iteration in origin.iterations:
        length = "" if iteration.length is None else f" of {iteration.length}"
        steps.append(f"{iteration.loop}, iteration {iteration.index}{length}")
    steps.append("backward pass" if origin.backward else "forward pass")
    return " > ".join(steps) + (f", element {list(origin.element)}" if origin.element else "")


def _source(source: Source, origin: Origin, *, by: bool = True) -> str:
    if source.operation is None:
        return f"came in {source.argument}"
    maker = f"the gradient of {source.derivative_of}" if source.derivative_of else source.called
    made = f"made by {maker or operation_name(source)}" if by or not source.location else "made"
    layer = f" in {'/'.join(source.scope)}" if source.scope not in ((), origin.scope) else ""
    return made + layer + (f" at {_place(source.location)}, {source.location.source}" if source.location else "")


def _effect(effect: Effect) -> str:
    place = f" at {_place(effect.location)}" if effect.location else ""
    function = f" of {effect.function}" if effect.function else ""
    end = {
        "output": f"reached the output {effect.name}".rstrip() + function,
        "host": f"was read or printed{place}",
        "callback": f"reached {effect.name}{place}",
        "end": "was in a result that nothing used afterwards",
        "stored": f"was stored by {effect.function}, and outlived its call",
        "strict": "is an error under strict=True, whatever becomes of it",
    }[effect.reached]
    steps = [f"was already in {effect.argument}"] if effect.argument else []
    if swallower := effect.swallowed_by:
        at = f" at {_place(swallower.location)}" if swallower.location else ""
        steps.append(f"was swallowed by {operation_name(swallower)}{at}")
    text = ", then ".join([*steps, end]) + (", through the backward pass" if effect.backward_only else "")
    return text + ("; all inputs were finite" if effect.inputs_finite else "")


def short_path(file: str) -> str:
    """A notebook's name for a cell, or a path from the installed packages or from the working directory."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell and (cell := shell.compile.format_code_name(file)):
        return " ".join(cell)
    return _relative_path(file)


def _relative_path(file: str) -> str:
    in_package = re.search(r"(?:(?:site|dist)-packages[/\\]|[/\\](?=jax[/\\]_src))(?!.*-packages)(.*)", file)
    return in_package[1] if in_package else file.removeprefix(os.getcwd() + os.sep)


def _place(location: Location) -> str:
    return f"{short_path(location.file)}:{location.line}"


def _number(value: Number) -> str:
    if isinstance(value, float) and math.isfinite(value):
        # 1.0000001 is outside arccos's domain and 1 is not, so a value is not rounded to a whole number.
        return f"{value:.4g}" if value.is_integer() or not float(f"{value:.4g}").is_integer() else f"{value:.8g}"
    return f"{value:.4g}" if isinstance(value, complex) else str(value)


def printable(line: str) -> str:
    """Source lines and messages must not be able to steer a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in line)
