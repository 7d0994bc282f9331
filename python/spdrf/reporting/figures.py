"""The figures of one run. Each returns None where a run has nothing to show."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from spdrf.reporting import charts
from spdrf.reporting.reported_run import ReportedRun
from spdrf.run.curves import Curves
from spdrf.stats import metrics
from spdrf.stats.intervals import LEVEL
from spdrf.stats.scores import Values


def mae_by_pace(run: ReportedRun) -> Figure | None:
    if not any(
        len(run.results.methods[name].method.own_paces) > 1 for name in run.results.outcomes
    ):
        return None
    figure, axes = charts.chart("Pace", f"Test MAE{run.unit}")
    plot_paces(axes, run, list(run.results.outcomes))
    return charts.with_legend(figure, axes)


def plot_paces(axes: Axes, run: ReportedRun, methods: Sequence[str]) -> None:
    for name, style in charts.styles(methods):
        paces = list(
            zip(
                *(fold["paces"] for fold in run.results.methods[name].figures["folds"]), strict=True
            )
        )
        rows = [[row for row in pace if row["n"]] for pace in paces]
        maes = [
            np.average([x["mae"] for x in each], weights=[x["n"] for x in each]) for each in rows
        ]
        if run.results.methods[name].method.own_paces == [0]:
            style["marker"] = ""
            axes.axhline(maes[0], **style)
        else:
            axes.plot([pace[0]["pace"] for pace in paces], maes, **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def training_loss(run: ReportedRun) -> Figure | None:
    curves = {name: paces for name, each in _curves(run).items() if (paces := each.losses())}
    if not curves:
        return None
    figure, panels = charts.panels(list(curves), "Step", "Loss")
    for (name, style), axes in zip(charts.styles(curves), panels, strict=True):
        start = 0.0
        for place, (steps, losses) in enumerate(curves[name]):
            axes.plot(start + steps, losses, color=style["color"], linewidth=0.7)
            if place % 2:
                axes.axvspan(start, start + steps[-1], color="#eeeeee", linewidth=0)
            start += steps[-1]
        axes.set_xlim(0, start)
        axes.xaxis.set_major_locator(MaxNLocator(3))
    return figure


def cs_curves(run: ReportedRun) -> Figure | None:
    if all(each.figures.get("cs5") is None for each in run.results.methods.values()):
        return None
    figure, axes = charts.chart(f"Error level{run.unit}", "Cumulative score, %")
    for name, style in charts.styles(run.results.outcomes):
        errors = run.results.outcomes[name].errors
        axes.plot(range(11), [metrics.cumulative_score(errors, x) for x in range(11)], **style)
    axes.set(ylim=(0, 101), xticks=range(11))
    return charts.with_legend(figure, axes, "lower right")


def error_by_age(run: ReportedRun) -> Figure | None:
    return _by_age(run, "MAE", {name: x.errors for name, x in run.results.outcomes.items()})


def coverage_by_age(run: ReportedRun) -> Figure | None:
    covered = {
        name: x.covered for name, x in run.results.outcomes.items() if not np.isnan(x.low).any()
    }
    if figure := _by_age(run, "Labels inside the interval, %", covered, "lower left"):
        figure.axes[0].axhline(100 * LEVEL, color="grey", linestyle=":", zorder=0)
        figure.axes[0].set_ylim(-2, 102)
    return figure


def selected_ages(run: ReportedRun) -> Figure | None:
    paced = {
        name: x
        for name, x in _curves(run).items()
        if x.method.selects and len(x.method.own_paces) > 1
    }
    if not paced:
        return None
    figure, panels = charts.panels(list(paced), "Pace", "Training label", right=0.8)
    for curves, axes in zip(paced.values(), panels, strict=True):
        edges, shares = curves.selected()
        across = curves.method.own_paces[0] + np.arange(len(shares) + 1) - 0.5
        mesh = axes.pcolormesh(across, edges, shares.T, vmin=0, vmax=100, cmap="viridis")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    bar = figure.add_axes((0.84, 0.25, 0.02, 0.6))
    figure.colorbar(mesh, bar, label="Selected, %").solids.set_rasterized(False)  # type: ignore[union-attr]
    return figure


def leaves(run: ReportedRun) -> Figure | None:
    mixtures = {name: found for name, each in _curves(run).items() if (found := each.leaves())}
    if not mixtures:
        return None
    figure, panels = charts.panels(list(mixtures), "Label", "Density")
    for (name, style), axes in zip(charts.styles(mixtures), panels, strict=True):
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


def _curves(run: ReportedRun) -> dict[str, Curves]:
    return {name: each.curves for name, each in run.results.methods.items() if each.curves}


def _by_age(
    run: ReportedRun, what: str, values: dict[str, Values], legend: charts.Place = "upper left"
) -> Figure | None:
    if not values:
        return None
    group = "Age" if run.results.settings["labels_are_ages"] else "Label"
    figure, axes = charts.chart(f"{group} group, with its test {run.results.noun}", what)
    fullest = max((run.results.outcomes[name].label for name in values), key=len)
    edges = metrics.age_group_edges(
        np.concatenate([run.results.outcomes[name].label for name in values])
    )
    for name, style in charts.styles(values):
        axes.plot(
            metrics.means_by_group(values[name], run.results.outcomes[name].label, edges), **style
        )
    counts = np.histogram(fullest, edges)[0]
    axes.set_xticks(
        range(len(counts)), [f"{x:g}+\n{n}" for x, n in zip(edges, counts, strict=False)]
    )
    axes.set_ylim(0)
    return charts.with_legend(figure, axes, legend)
