"""The figures that compare several runs. Each returns None where there is nothing to show."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from spdrf.reporting import charts, table
from spdrf.reporting.differences import Settings
from spdrf.reporting.reported_run import ReportedRun

MOST_LINES = 8


def mae_by_noise(runs: Sequence[ReportedRun]) -> Figure | None:
    """Of the largest family of runs that differ only by seed and label noise."""
    families: dict[str, dict[float, list[ReportedRun]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        family = table.alike(run, but=("seed", "label_noise"))
        families[family][run.results.settings["label_noise"]].append(run)
    largest = max(families.values(), key=len)
    maes = {noise: table.maes_by_method(largest[noise]) for noise in sorted(largest)}
    names = list(dict.fromkeys(itertools.chain(*maes.values())))
    if len(largest) < 2 or not names:
        return None
    figure, axes = charts.chart("Training labels that are random, %", f"Test MAE{runs[0].unit}")
    for name, style in charts.styles(names):
        points = {100 * noise: np.mean(each[name]) for noise, each in maes.items() if name in each}
        axes.plot(list(points), list(points.values()), **style)
    axes.set_xticks([100 * noise for noise in maes])
    return charts.with_legend(figure, axes, "upper left")


def mae_by_setting(runs: Sequence[ReportedRun], settings: Settings, name: str) -> Figure | None:
    """A line for each method and each choice of the other settings or, with many, for each method.

    Where the runs have validation faces it shows their error, since that is the one to choose by.
    """
    results = [
        (place, method, run.results.methods[method].figures)
        for place, run in enumerate(runs)
        for method in run.results.methods
    ]
    validated = all("validation_mae" in result for _, _, result in results)
    error, side = ("validation_mae", "Validation") if validated else ("mae", "Test")
    results = [each for each in results if error in each[2] and settings[name][each[0]]]
    values = list(dict.fromkeys(settings[name][place] for place, _, _ in results))
    if len(values) < 2:
        return None
    others = [x for x in settings if x not in (name, "seed") and len(set(settings[x])) > 1]
    one_method = len({method for _, method, _ in results}) == 1

    def line_of(place: int, method: str) -> str:
        parts = [f"{x.rpartition('.')[2]} {settings[x][place]}" for x in others]
        return (
            ", ".join([charts.printed_name(method)] * (not one_method) + parts) if parts else method
        )

    if len({line_of(place, method) for place, method, _ in results}) > MOST_LINES:
        others = []
    lines: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for place, method, result in results:
        lines[line_of(place, method)][settings[name][place]].append(result[error])
    values.sort(key=_number)
    figure, axes = charts.chart(name, f"{side} MAE{runs[0].unit}")
    for line, style in charts.styles(lines):
        axes.plot([np.mean(lines[line].get(value, math.nan)) for value in values], **style)
    axes.set_xticks(range(len(values)), values)
    return charts.with_legend(figure, axes)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.inf
