"""The result of a check."""

from dataclasses import dataclass

from jax.sharding import AbstractMesh

from jaxact._src.sharding import render
from jaxact._src.sharding.layout import Leaf
from jaxact._src.sharding.problems import Problem, Severity, ShardingError
from jaxact._src.sharding.totals import Totals

_DEFAULT_ROWS = 50


@dataclass(frozen=True, repr=False)
class Report:
    """The arrays and the problems that a check found. It prints as a table, in a terminal or a notebook.

    `totals` is `None` for a function, whose intermediate values do not all exist at once. `is_complete` is false if
    an error kept part of a function from being checked.

    >>> import jax
    >>> from jaxact.sharding import check
    >>> report = check(jax.P("data"), {"data": 4}, jax.ShapeDtypeStruct((1024, 8), "int4"))
    >>> report.problems, report.totals.bytes_per_device
    ((), 1024)
    """

    mesh: AbstractMesh
    leaves: tuple[Leaf, ...]
    problems: tuple[Problem, ...]
    totals: Totals | None = None
    is_complete: bool = True

    @property
    def errors(self) -> tuple[Problem, ...]:
        return tuple(problem for problem in self.problems if problem.severity is Severity.ERROR)

    @property
    def warnings(self) -> tuple[Problem, ...]:
        return tuple(problem for problem in self.problems if problem.severity is Severity.WARNING)

    def raise_if_problems(self, *, warnings: bool = True) -> None:
        """Raises one `ShardingError` that lists the problems. With `warnings=False`, only errors count.

        Args:
          warnings: whether they count.

        Raises:
          ShardingError: if there is a problem.
        """
        if problems := self.problems if warnings else self.errors:
            raise ShardingError(render.problems_text(problems, _DEFAULT_ROWS), problems)

    def text(self, max_rows: int | None = _DEFAULT_ROWS) -> str:
        """The report as text. Past `max_rows`, similar arrays share a row and the largest stay; `None` lists all.

        Args:
          max_rows: for the arrays, and for the problems.

        Returns:
          A table, and then the problems.
        """
        return render.text(self._page(max_rows))

    def html(self, max_rows: int | None = _DEFAULT_ROWS) -> str:
        """The same as `text`, as an HTML fragment.

        Args:
          max_rows: as for `text`.

        Returns:
          Markup in which the user's names are escaped.
        """
        return render.html(self._page(max_rows))

    def _page(self, max_rows: int | None) -> render.Page:
        return render.page(self.mesh, self.leaves, self.problems, self.totals, self.is_complete, max_rows)

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()
