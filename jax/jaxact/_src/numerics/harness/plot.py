"""Draws error against input."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxact._src import imports
from jaxact._src.numerics import grid
from jaxact._src.numerics.harness.report import Trials, UlpReport

_COLUMNS = 500
_LINEAR_BELOW = 0.1
_NEGLIGIBLE_ULP = 0.01


def plot(reports: Mapping[str, UlpReport], title: str, path: str) -> None:
    """Saves a chart of the worst error in each column. An infinite error is drawn at the top."""
    figure = imports.from_extra("matplotlib.figure", "plots").Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.set_xscale("symlog", linthresh=_LINEAR_BELOW)
    points = {label: _worst_by_column(report.trials, axes.xaxis.get_transform()) for label, report in reports.items()}
    top = max(errors[np.isfinite(errors)].max(initial=1) for _, errors in points.values())
    for label, (x, errors) in points.items():
        legend = f"{_plain(label)}: {reports[label].max_ulp:.3g} ULP at worst"
        axes.plot(x, np.minimum(errors, top), ".", markersize=3, label=legend)
    if top > 16:
        axes.set_yscale("symlog", linthresh=1)
    axes.axhline(0.5, color="gray", linewidth=0.8, linestyle="--", label="correctly rounded")
    axes.set(title=_plain(title), xlabel="input", ylabel="error (ULP)", ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=3, frameon=False, markerscale=3, fontsize="small")
    figure.savefig(path, dpi=100)


def _worst_by_column(trials: Trials, scale: Any) -> tuple[np.ndarray, np.ndarray]:
    x = grid.convert(trials.inputs, np.float64)
    # matplotlib's axes overflow near the largest float64.
    shown = (abs(x) < 1e250) & (trials.errors > _NEGLIGIBLE_ULP)
    order = np.argsort(-trials.errors[shown])
    x, errors = x[shown][order], trials.errors[shown][order]
    position = scale.transform(x)
    _, first = np.unique(np.digitize(position, np.histogram_bin_edges(position, _COLUMNS)), return_index=True)
    return x[first], errors[first]


def _plain(text: str) -> str:
    return text.replace("$", r"\$")
