"""The figures of one run. Each returns None where a run has nothing to show."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from spdrf.reporting import charts
from spdrf.reporting.reported_run import ReportedRun
from spdrf.run.curves import Curves
from spdrf.run.outcomes import Outcome
from spdrf.stats import metrics
from spdrf.stats.intervals import LEVEL
from spdrf.stats.scores import Values

PACE = "Pace (0 is pre-training)"


def mae_by_pace(run: ReportedRun) -> Figure | None:
    paced = [x for x in _outcomes(run) if len(run.results.methods[x].method.modelled) > 1]
    if not paced:
        return None
    figure, axes = charts.chart(PACE, f"Test MAE{run.unit}")
    plot_paces(axes, run, paced)
    return charts.with_legend(figure, axes)


def plot_paces(axes: Axes, run: ReportedRun, methods: Sequence[str]) -> None:
    for name, style in _styles(run, ["drf"] * ("drf" in run.results.outcomes) + list(methods)):
        own = run.results.methods[name]
        assert own.curves
        plot_errors(axes, own.curves.errors(own.outcome), own.people(), style)


def plot_errors(
    axes: Axes, errors: dict[int, Values], people: NDArray[np.int64], style: charts.Style
) -> None:
    """One method's errors by pace. Without paces, that is a level line.

    The band is the interval of the paired change since the first point. That of the error itself
    would be as wide at every pace, and would hide a significant change.
    """
    first = next(iter(errors.values()))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if len(errors) == 1:
        axes.axhline(float(first.mean()), **style).set_marker("")
        return
    axes.plot(list(errors), [each.mean() for each in errors.values()], **style)
    changes = [metrics.bootstrap(each - first, people) for each in errors.values()]
    if all(changes):
        bounds = first.mean() + np.array(changes).T
        axes.fill_between(list(errors), *bounds, color=style["color"], alpha=0.15, linewidth=0)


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
    for name, style in _styles(run, _outcomes(run)):
        errors = run.results.outcomes[name].errors
        axes.plot(range(11), [metrics.cumulative_score(errors, x) for x in range(11)], **style)
    axes.set(ylim=(0, 101), xticks=range(11))
    return charts.with_legend(figure, axes, "lower right")


def error_by_age(run: ReportedRun) -> Figure | None:
    return _by_age(run, f"MAE{run.unit}", {name: x.errors for name, x in _outcomes(run).items()})


def coverage_by_age(run: ReportedRun) -> Figure | None:
    covered = {name: x.covered for name, x in _outcomes(run).items() if not np.isnan(x.low).any()}
    if figure := _by_age(run, "Labels inside the interval, %", covered, "lower left"):
        figure.axes[0].axhline(100 * LEVEL, color="grey", linestyle=":", zorder=0)
        figure.axes[0].set_ylim(-2, 102)
    return figure


def selected_ages(run: ReportedRun) -> Figure | None:
    paced = {
        name: x
        for name, x in _curves(run).items()
        if x.method.selects and len(x.method.own_models) > 1
    }
    if not paced:
        return None
    figure, panels = charts.panels(list(paced), "Pace", "Training label", right=0.8)
    for curves, axes in zip(paced.values(), panels, strict=True):
        edges, shares = curves.selected()
        across = curves.method.own_models[0] + np.arange(len(shares) + 1) - 0.5
        mesh = axes.pcolormesh(across, edges, shares.T, vmin=0, vmax=100, cmap="viridis")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    bar = figure.add_axes((0.84, 0.25, 0.02, 0.6))
    figure.colorbar(mesh, bar, label="Selected, %").solids.set_rasterized(False)  # type: ignore[union-attr]
    return figure


def _curves(run: ReportedRun) -> dict[str, Curves]:
    return {name: found for name in run.distinct if (found := run.results.methods[name].curves)}


def _outcomes(run: ReportedRun) -> dict[str, Outcome]:
    distinct = run.distinct
    return {name: each for name, each in run.results.outcomes.items() if name in distinct}


def _styles(run: ReportedRun, methods: Iterable[str]) -> Iterator[tuple[str, charts.Style]]:
    """One line stands for a method and for its repeat."""
    repeated = run.results.repeats.values()
    for name, style in charts.styles(methods):
        yield name, style | {"label": f"{style['label']} (= capped)"} if name in repeated else style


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
    for name, style in _styles(run, values):
        axes.plot(
            metrics.means_by_group(values[name], run.results.outcomes[name].label, edges), **style
        )
    counts = np.histogram(fullest, edges)[0]
    axes.set_xticks(
        range(len(counts)), [f"{x:g}+\n{n}" for x, n in zip(edges, counts, strict=False)]
    )
    axes.set_ylim(0)
    return charts.with_legend(figure, axes, legend)
