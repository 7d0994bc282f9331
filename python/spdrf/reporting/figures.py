"""The report's figures. Each returns None where a run has nothing to show."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from spdrf.net import backend
from spdrf.net.methods import Method, Rule
from spdrf.reporting import table
from spdrf.reporting.reported_run import ReportedRun
from spdrf.run.pace_folder import target_in
from spdrf.stats import metrics
from spdrf.stats.intervals import LEVEL
from spdrf.stats.scores import Values

# Okabe and Ito's colours, which the colour-blind can tell apart.
COLOURS = {
    "drf": "#000000", "sp": "#0072B2", "sp-capped": "#009E73", "sp-crossfit": "#D55E00",
    "sp-authors": "#56B4E9", "spu": "#CC79A7", "l1": "#E69F00", "drf-oracle": "#999999",
    "drf-long": "#666666",
}  # fmt: skip
OTHER_COLOURS = ("#882255", "#999933", "#332288", "#44AA99")
WIDTH, PANEL_HEIGHT, PANELS_A_ROW = 7.2, 2.1, 3


def mae_by_pace(run: ReportedRun) -> Figure | None:
    if not any(len(run.folds(name)[0]["paces"]) > 1 for name in run.outcomes):
        return None
    figure, axes = _chart("Pace", "Test MAE")
    for name, style in _styles(run.outcomes):
        paces = list(zip(*(fold["paces"] for fold in run.folds(name)), strict=True))
        rows = [[row for row in pace if row["n"]] for pace in paces]
        maes = [
            np.average([x["mae"] for x in each], weights=[x["n"] for x in each]) for each in rows
        ]
        if run.methods[name].stages[-1].number == 0:
            axes.axhline(maes[0], label=name, color=style["color"], linestyle="--")
        else:
            axes.plot([pace[0]["pace"] for pace in paces], maes, **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _with_legend(figure)


def cs_curves(run: ReportedRun) -> Figure | None:
    if not run.outcomes:
        return None
    figure, axes = _chart(f"Error level{run.unit}", "Cumulative score, %")
    for name, style in _styles(run.outcomes):
        errors = run.outcomes[name].errors
        axes.plot(range(11), [metrics.cumulative_score(errors, x) for x in range(11)], **style)
    axes.set(ylim=(0, 101), xticks=range(11))
    return _with_legend(figure)


def error_by_age(run: ReportedRun) -> Figure | None:
    return _by_age(run, "MAE", {name: x.errors for name, x in run.outcomes.items()})


def coverage_by_age(run: ReportedRun) -> Figure | None:
    covered = {name: x.covered for name, x in run.outcomes.items() if not np.isnan(x.low).any()}
    if figure := _by_age(run, "Labels inside the interval, %", covered):
        figure.axes[0].axhline(100 * LEVEL, color="grey", linestyle=":", zorder=0)
        figure.axes[0].set_ylim(-2, 102)
    return figure


def selected_ages(run: ReportedRun) -> Figure | None:
    paced = [name for name in run.methods if _selects(run.methods[name])]
    if not paced:
        return None
    figure, panels = _panels(paced, "Pace", "Training label")
    for name, axes in zip(paced, panels, strict=True):
        paces = run.first_paces(name)
        training = paces[0].column("training")
        labels = paces[0].column("given_label")[training]
        edges = metrics.age_group_edges(labels)
        chosen = [100.0 * (pace.column("weight")[training] > 0) for pace in paces]
        shares = np.array([metrics.means_by_group(each, labels, edges) for each in chosen])
        across = run.methods[name].stages[0].number + np.arange(len(paces) + 1) - 0.5
        mesh = axes.pcolormesh(across, edges, shares.T, vmin=0, vmax=100, cmap="viridis")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    bar = figure.add_axes((0.9, 0.25, 0.015, 0.6))
    figure.colorbar(mesh, bar, label="Selected, %").solids.set_rasterized(False)  # type: ignore[union-attr]
    return figure


def leaves(run: ReportedRun) -> Figure | None:
    mixtures = {}
    for name, method in run.methods.items():
        if (pace := run.first_outcome(name)).model.exists():
            parameters = backend.read_caffemodel(pace.model).parameters
            if gaussians := method.model_head.gaussians(run.net, parameters):
                mixtures[name] = target_in(pace.row()), *gaussians
    if not mixtures:
        return None
    figure, panels = _panels(list(mixtures), "Label", "Density")
    for (name, style), axes in zip(_styles(mixtures), panels, strict=True):
        target, means, variances = mixtures[name]
        spreads = np.sqrt(variances)
        deviations = np.linspace(-3, 3, 31)
        bell = np.array([*map(NormalDist().pdf, deviations), np.nan])  # NaN lifts the pen.
        at = means[:, None] + spreads[:, None] * np.append(deviations, np.nan)
        if target.root:
            at[at < spreads[:, None]] = np.nan  # The density has a pole at 0.
        density = bell / spreads[:, None] / target.stretch(at)
        axes.plot(target.label(at).ravel(), density.ravel(), color=style["color"], linewidth=0.5)
        axes.set_ylim(0)
    return figure


def mae_by_noise(runs: Sequence[ReportedRun]) -> Figure | None:
    """Of the largest family of runs that differ only by seed and label noise."""
    families: dict[str, dict[float, list[ReportedRun]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        families[table.alike(run, but=("seed", "label_noise"))][run.settings["label_noise"]].append(
            run
        )
    family = max(families.values(), key=len)
    maes = {noise: table.maes_by_method(family[noise]) for noise in sorted(family)}
    names = list(dict.fromkeys(itertools.chain(*maes.values())))
    if len(family) < 2 or not names:
        return None
    figure, axes = _chart("Training labels that are random, %", "Test MAE")
    for name, style in _styles(names):
        points = {100 * noise: np.mean(each[name]) for noise, each in maes.items() if name in each}
        axes.plot(list(points), list(points.values()), **style)
    axes.set_xticks([100 * noise for noise in maes])
    return _with_legend(figure)


def _selects(method: Method) -> bool:
    return len(method.stages) > 1 and method.selection != Rule.ALL_IN_PACES


def _by_age(run: ReportedRun, what: str, values: dict[str, Values]) -> Figure | None:
    if not values:
        return None
    group = "Age" if run.settings["labels_are_ages"] else "Label"
    figure, axes = _chart(f"{group} group, with its test images", what)
    fullest = max((run.outcomes[name].label for name in values), key=len)
    edges = metrics.age_group_edges(np.concatenate([run.outcomes[name].label for name in values]))
    for name, style in _styles(values):
        axes.plot(metrics.means_by_group(values[name], run.outcomes[name].label, edges), **style)
    counts = np.histogram(fullest, edges)[0]
    axes.set_xticks(
        range(len(counts)), [f"{x:g}+\n{n}" for x, n in zip(edges, counts, strict=False)]
    )
    axes.set_ylim(0)
    return _with_legend(figure)


def _styles(names: Iterable[str]) -> Iterable[tuple[str, dict[str, Any]]]:
    others = itertools.cycle(OTHER_COLOURS)
    for name, marker in zip(names, itertools.cycle("os^Dv<>PX")):
        colour = COLOURS.get(name) or next(others)
        yield name, {"label": name, "color": colour, "marker": marker, "markersize": 4}


def _chart(across: str, up: str) -> tuple[Figure, Axes]:
    # Fixed margins: an automatic layout would draw each figure twice more.
    figure = Figure((WIDTH, 3.3))
    axes = figure.add_axes((0.09, 0.19, 0.69, 0.77), xlabel=across, ylabel=up)
    axes.grid(color="#e4e4e4")
    return figure, axes


def _panels(titles: Sequence[str], across: str, up: str) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(len(titles) / PANELS_A_ROW)
    figure = Figure((WIDTH, rows * PANEL_HEIGHT))
    figure.subplots_adjust(0.1, 0.22 / rows, 0.88, 1 - 0.13 / rows, wspace=0.32, hspace=0.6)
    columns = min(len(titles), PANELS_A_ROW)
    return figure, [
        figure.add_subplot(
            rows, columns, place + 1, title=title, xlabel=across, ylabel=up * (place % columns == 0)
        )
        for place, title in enumerate(titles)
    ]


def _with_legend(figure: Figure) -> Figure:
    figure.legend(loc="upper left", bbox_to_anchor=(0.785, 0.97), frameon=False)
    return figure
