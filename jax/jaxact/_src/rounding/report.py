"""What `rounding_error` found, and how it is shown."""

import dataclasses
import html
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from jaxact._src import imports
from jaxact._src.errors.report.origin import Location
from jaxact._src.errors.report.render import printable, short_path

type Cause = Literal["cancellation", "absorption", "narrowing cast", "underflow", "inaccurate function", "rounding"]

_ROWS, _LEAST_SHOWN, _MOST_NOTED = 6, 0.02, 3
_HEADER = ("share", "line", "pass", "dtype", "cause")
_WORDS = {"absorption": "a small term is absorbed"}


@dataclasses.dataclass(frozen=True)
class Line:
    """A line's part in the error. The other facts are those of its operation with the largest part."""

    location: Location | None
    share: float  # Negative if its error offsets that of others.
    scope: tuple[str, ...]  # The `jax.named_scope`s around it, outermost first.
    backward: bool
    dtype: str
    operation: str
    cause: Cause
    fix: str | None
    cancels_at: Location | None = None
    library: Location | None = None  # The line inside a library, if it is in one.


@dataclasses.dataclass(frozen=True)
class Output:
    name: str
    dtype: str
    relative_error: float | None  # None for integers, booleans and keys...
    differing: int = 0  # ...of which so many elements differ. Of floats, so many are finite in only one run.


@dataclasses.dataclass(frozen=True)
class Divergence:
    """A decision that the two runs made differently, so many times."""

    kind: Literal["branch", "iteration count", "index", "comparison"]
    operation: str
    location: Location | None
    count: int


@dataclasses.dataclass(frozen=True)
class RoundingReport:
    """The rounding error of one call. Print it for a short table."""

    relative_error: float  # Over all floating-point outputs together.
    outputs: tuple[Output, ...]
    lines: tuple[Line, ...]  # The largest share first.
    divergences: tuple[Divergence, ...]
    notes: tuple[str, ...]
    reference: str
    by_layer: tuple[tuple[str, float], ...]  # Shares by named scope, or else by line, in the order that they run.
    by_iteration: tuple[tuple[int, float], ...]  # In the outermost loop with the largest share, from that iteration.
    result: Any = dataclasses.field(default=None, compare=False)  # What the function returned.

    def plot(self, by: Literal["layer", "iteration"] = "layer", path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib figure of how the error builds up, which is also saved if a `path` is given.

        Args:
          by: "layer" or "iteration".
          path: a file to save it to.

        Returns:
          The figure.

        Raises:
          ValueError: if no line, or no loop, has a share of the error.
          ImportError: without `jaxact[plots]`.
        """
        if by not in ("layer", "iteration"):
            raise ValueError(f"by must be 'layer' or 'iteration', not {by!r}.")
        points: Sequence[tuple[Any, float]] = self.by_layer if by == "layer" else self.by_iteration
        if not points:
            raise ValueError(
                f"There is no error by {by} to plot: no {'line' if by == 'layer' else 'loop'} has a share."
            )
        figure = imports.from_extra("matplotlib.figure", "plots").Figure(figsize=(7, 4), layout="constrained")
        axes, places = figure.subplots(), [place for place, _ in points]
        errors = [share * self.relative_error for share in itertools.accumulate(share for _, share in points)]
        axes.plot(range(len(places)) if by == "layer" else places, errors, marker=".")
        if by == "layer":
            ticks = range(0, len(places), 1 + len(places) // 30)
            axes.set_xticks(ticks, [places[i] for i in ticks], rotation=90, parse_math=False)
        axes.set(xlabel=by, ylabel="relative error that is due to the work so far")
        if path is not None:
            figure.savefig(path)
        return figure

    def __repr__(self) -> str:
        rows = [_HEADER, *(row for row, _ in self._rows())]
        widths = [max(map(len, column)) for column in zip(*rows)]
        header, *table = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        body = [text for row, (_, more) in zip(table, self._rows()) for text in (row, *(f"       {x}" for x in more))]
        return "\n".join(map(printable, [self._headline(), *[header] * bool(body), *body, *self._remarks()]))

    def _repr_html_(self) -> str:
        def cell(tag: str, *texts: str) -> str:
            return f"<{tag} style='text-align: left'>{'<br>'.join(map(html.escape, texts))}</{tag}>"

        header = "".join(cell("th", name) for name in (*_HEADER, ""))
        rows = ["".join([*(cell("td", text) for text in row), cell("td", *more)]) for row, more in self._rows()]
        table = "".join(f"<tr>{row}</tr>" for row in [header, *rows]) if rows else ""
        return f"{cell('p', self._headline())}<table>{table}</table>{cell('p', *self._remarks())}"

    def _headline(self) -> str:
        floats = [output for output in self.outputs if output.relative_error is not None]
        worst = max(floats, key=lambda output: output.relative_error or 0) if len(floats) > 1 else None
        most = f"; the most is {worst.relative_error:.2g}, in {worst.name}" if worst and worst.relative_error else ""
        return f"relative error {self.relative_error:.2g} against {self.reference}{most}"

    def _rows(self) -> Iterator[tuple[tuple[str, ...], list[str]]]:
        shown = [line for line in self.lines if abs(line.share) >= _LEAST_SHOWN] or self.lines[:1]
        fixes: set[str | None] = {None}
        for line in sorted(sorted(shown, key=lambda line: -abs(line.share))[:_ROWS], key=lambda line: -line.share):
            cause = _WORDS.get(line.cause, line.cause) + (f" at {place(line.cancels_at)}" if line.cancels_at else "")
            more = [line.location.source] if line.location and line.location.source else []
            more += [f"inside: {place(line.library)}: {line.library.source}"] if line.library else []
            more += [f"layer:  {'/'.join(line.scope)}"] if line.scope else []
            more += [f"fix:    {line.fix}"] * (line.fix not in fixes)
            fixes.add(line.fix)
            yield (
                (
                    f"{line.share:.0%}",
                    place(line.location),
                    "backward" if line.backward else "forward",
                    line.dtype,
                    cause,
                ),
                more,
            )

    def _remarks(self) -> Iterator[str]:
        for found in self.divergences[:_MOST_NOTED]:
            what = {"branch": "take different branches", "iteration count": "loop a different number of times"}
            source = f": {found.location.source}" if found.location and found.location.source else ""
            difference = what.get(
                found.kind, f"differ in {found.count} of the results of a{'n' * (found.kind == 'index')} {found.kind}"
            )
            yield f"note: the two runs {difference}, from {found.operation} at {place(found.location)}{source}"
        yield from (f"note: {note}" for note in self.notes)


def place(location: Location | None) -> str:
    return f"{short_path(location.file)}:{location.line}" if location else "JAX's own code"
