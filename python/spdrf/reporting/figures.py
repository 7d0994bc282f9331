"""The figures of one run. Each returns None where a run has nothing to show."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from spdrf.net import backend
from spdrf.net.methods import Method, Rule
from spdrf.reporting import charts
from spdrf.reporting.reported_run import ReportedRun
from spdrf.run.pace_folder import target_in
from spdrf.stats import metrics
from spdrf.stats.intervals import LEVEL
from spdrf.stats.scores import Values


def mae_by_pace(run: ReportedRun) -> Figure | None:
    if not any(len(run.folds(name)[0]["paces"]) > 1 for name in run.outcomes):
        return None
    figure, axes = charts.chart("Pace", f"Test MAE{run.unit}")
    plot_paces(axes, run, list(run.outcomes))
    return charts.with_legend(figure, axes)


def plot_paces(axes: Axes, run: ReportedRun, methods: Sequence[str]) -> None:
    for name, style in charts.styles(methods):
        paces = list(zip(*(fold["paces"] for fold in run.folds(name)), strict=True))
        rows = [[row for row in pace if row["n"]] for pace in paces]
        maes = [
            np.average([x["mae"] for x in each], weights=[x["n"] for x in each]) for each in rows
        ]
        if run.methods[name].stages[-1].number == 0:
            style["marker"] = ""
            axes.axhline(maes[0], **style)
        else:
            axes.plot([pace[0]["pace"] for pace in paces], maes, **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def training_loss(run: ReportedRun) -> Figure | None:
    curves = {name: paces for name in run.methods if (paces := _losses_by_pace(run, name))}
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


def _losses_by_pace(run: ReportedRun, name: str) -> list[tuple[Values, Values]]:
    """Each is the mean over folds and parts, whose steps may differ a little."""
    folds = [run.folder.paces(run.methods[name], fold["fold"]) for fold in run.folds(name)]
    curves = []
    for paces in zip(*folds, strict=True):
        listed = (each.losses() for pace in paces for each in pace.solver_runs())
        if own := [np.transpose(losses) for losses in listed if losses]:
            steps = own[0][0]
            aligned = [np.interp(steps / steps[-1], x / x[-1], y) for x, y in own]
            curves.append((steps, np.mean(aligned, 0)))
    return curves


def cs_curves(run: ReportedRun) -> Figure | None:
    if not run.outcomes:
        return None
    figure, axes = charts.chart(f"Error level{run.unit}", "Cumulative score, %")
    for name, style in charts.styles(run.outcomes):
        errors = run.outcomes[name].errors
        axes.plot(range(11), [metrics.cumulative_score(errors, x) for x in range(11)], **style)
    axes.set(ylim=(0, 101), xticks=range(11))
    return charts.with_legend(figure, axes, "lower right")


def error_by_age(run: ReportedRun) -> Figure | None:
    return _by_age(run, "MAE", {name: x.errors for name, x in run.outcomes.items()})


def coverage_by_age(run: ReportedRun) -> Figure | None:
    covered = {name: x.covered for name, x in run.outcomes.items() if not np.isnan(x.low).any()}
    if figure := _by_age(run, "Labels inside the interval, %", covered, "lower left"):
        figure.axes[0].axhline(100 * LEVEL, color="grey", linestyle=":", zorder=0)
        figure.axes[0].set_ylim(-2, 102)
    return figure


def selected_ages(run: ReportedRun) -> Figure | None:
    paced = [name for name in run.methods if _selects(run.methods[name])]
    if not paced:
        return None
    figure, panels = charts.panels(paced, "Pace", "Training label", right=0.8)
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
    bar = figure.add_axes((0.84, 0.25, 0.02, 0.6))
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


def _selects(method: Method) -> bool:
    return len(method.stages) > 1 and method.selection != Rule.ALL_IN_PACES


def _by_age(
    run: ReportedRun, what: str, values: dict[str, Values], legend: charts.Place = "upper left"
) -> Figure | None:
    if not values:
        return None
    group = "Age" if run.settings["labels_are_ages"] else "Label"
    figure, axes = charts.chart(f"{group} group, with its test images", what)
    fullest = max((run.outcomes[name].label for name in values), key=len)
    edges = metrics.age_group_edges(np.concatenate([run.outcomes[name].label for name in values]))
    for name, style in charts.styles(values):
        axes.plot(metrics.means_by_group(values[name], run.outcomes[name].label, edges), **style)
    counts = np.histogram(fullest, edges)[0]
    axes.set_xticks(
        range(len(counts)), [f"{x:g}+\n{n}" for x, n in zip(edges, counts, strict=False)]
    )
    axes.set_ylim(0)
    return charts.with_legend(figure, axes, legend)
