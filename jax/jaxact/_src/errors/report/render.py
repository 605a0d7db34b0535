"""Writes an origin as a report: plain text, the same in a terminal, a log file and a notebook."""

import dataclasses
import math
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from jaxact._src.errors.report.hints import hint
from jaxact._src.errors.report.origin import BadIndex, Effect, Location, Number, Origin, Source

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
_MOST_CALLERS = 3


def report(origin: Origin) -> str:
    """The report, from its headline on."""
    lines = [_headline(origin)]
    if origin.location:
        lines.append(f"  {_place(origin.location)} in {origin.location.function}")
        lines += [f"      {origin.location.source}"] if origin.location.source else []
    lines += [f"  {label + ':':<9} {text}" for label, text in _details(origin)]
    return "\n".join(map(_printable, lines))


def as_json(origin: Origin) -> dict[str, Any]:
    """The origin in JSON's types. Operands are text, since JSON has no NaN, infinity or complex number."""
    extras = {"operands": [str(value) for value in origin.operands], "file": origin.file, "line": origin.line}
    return dataclasses.asdict(origin) | extras | {"summary": _headline(origin), "fix": hint(origin)}


def _headline(origin: Origin) -> str:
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
    if origin.derivative_of:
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
    return operation_name(origin) + (f"({', '.join(values)})" if values else "")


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
    yield "where", _where(origin)
    if origin.device or origin.process is not None:
        process = [] if origin.process is None else [f"process {origin.process}"]
        yield "on", ", ".join([*process, f"device {origin.device}" if origin.device else "every device"])
    if origin.infinity_source and not origin.surfaced_at:
        yield "infinity", _source(origin.infinity_source)
    elif origin.operand_source and not (origin.nan_source or origin.surfaced_at):
        yield "operand", _source(origin.operand_source, by=False)
    if origin.effect:
        yield "effect", _effect(origin.effect)
    if fix := hint(origin):
        yield "fix", fix
    if origin.certainty != "exact" and origin.kind != "user":
        yield "note", _NOTES[origin.certainty]


def _where(origin: Origin) -> str:
    number = f"call {origin.call}" if origin.call else "a call"
    steps = [f"{number} of {origin.function}" if origin.function else "eager code"]
    for iteration in origin.iterations:
        length = "" if iteration.length is None else f" of {iteration.length}"
        steps.append(f"{iteration.loop}, iteration {iteration.index}{length}")
    steps.append("backward pass" if origin.backward else "forward pass")
    return " > ".join(steps) + (f", element {list(origin.element)}" if origin.element else "")


def _source(source: Source, *, by: bool = True) -> str:
    if source.operation is None:
        return f"came in {source.argument}"
    maker = f"the gradient of {source.derivative_of}" if source.derivative_of else operation_name(source)
    return (f"made by {maker}" if by or not source.location else "made") + (
        f" at {_place(source.location)}, {source.location.source}" if source.location else ""
    )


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
    in_package = re.search(r"(?:(?:site|dist)-packages[/\\]|[/\\](?=jax[/\\]_src))(?!.*-packages)(.*)", file)
    return in_package[1] if in_package else file.removeprefix(os.getcwd() + os.sep)


def _place(location: Location) -> str:
    return f"{short_path(location.file)}:{location.line}"


def _number(value: Number) -> str:
    if isinstance(value, float) and math.isfinite(value):
        # 1.0000001 is outside arccos's domain and 1 is not, so a value is not rounded to a whole number.
        return f"{value:.4g}" if value.is_integer() or not float(f"{value:.4g}").is_integer() else f"{value:.8g}"
    return f"{value:.4g}" if isinstance(value, complex) else str(value)


def _printable(line: str) -> str:
    """Source lines and messages must not be able to steer a terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in line)
