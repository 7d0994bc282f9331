"""Prints the tables of docs/paper.md from its two commands' runs, and draws its figure.

paper_claims.py CLEAN NOISY FIGURE.svg

CLEAN has several seeds, which all tested the same faces. NOISY is one run with --label-noise.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import matplotlib
import numpy as np
from numpy.typing import NDArray

from spdrf.reporting import charts, figures
from spdrf.run.run_folder import RunFolder
from spdrf.run.stored_results import read_results
from spdrf.stats import metrics
from spdrf.stats.scores import Values

PAIRS = [
    ("sp", "drf"),
    ("sp", "drf-long"),
    ("sp-capped", "drf"),
    ("sp-capped", "sp"),
    ("drf-capped", "drf-long"),
    ("sp-capped", "drf-capped"),
    ("drf-long", "drf"),
    ("sp-authors", "drf-long"),
]
WORST, CHILD = 100, 10


@dataclass(frozen=True)
class Seeds:
    runs: list[RunFolder]

    @cached_property
    def errors(self) -> dict[str, dict[int, Values]]:
        """By method and pace: seeds x test faces."""
        found: dict[str, dict[int, list[Values]]] = {}
        for run in self.runs:
            for name, own in read_results(run.path)[0].methods.items():
                assert own.curves
                for pace, errors in own.curves.errors(own.outcome).items():
                    found.setdefault(name, {}).setdefault(pace, []).append(errors)
        return {
            name: {pace: np.array(errors) for pace, errors in paces.items()}
            for name, paces in found.items()
            if len(paces[0]) == len(self.runs)
        }

    @cached_property
    def people(self) -> NDArray[np.int64]:
        return read_results(self.runs[0].path)[0].methods["drf"].people()

    def final(self, method: str) -> Values:
        return self.errors[method][max(self.errors[method])]

    def mean(self, values: Values, sign: str = "") -> str:
        """With its interval over the test faces."""
        return with_interval(values.mean(0), self.people, sign)


def with_interval(values: Values, people: NDArray[np.int64], sign: str = "") -> str:
    low, high = metrics.bootstrap(values, people) or (np.nan, np.nan)
    return f"{values.mean():{sign}z.2f} [{low:{sign}z.2f}, {high:{sign}z.2f}]"


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (headings, ["---", *["--:"] * (len(headings) - 1)], *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


def by_seed(values: Values, sign: str = "") -> str:
    return ", ".join(f"{x:{sign}z.2f}" for x in values.mean(1))


def compare(clean: Seeds, noisy: Seeds) -> None:
    def row(name: str, *methods: str) -> list[str]:
        def of(seeds: Seeds) -> Values:
            first, *others = map(seeds.final, methods)
            return np.asarray(first - sum(others))

        sign = "+" if len(methods) > 1 else ""
        under_noise = noisy.mean(of(noisy), sign) if set(methods) <= set(noisy.errors) else ""
        return [name, clean.mean(of(clean), sign), by_seed(of(clean), sign), under_noise]

    headings = ["Clean labels", "Each seed", "A fifth random"]
    print_table(["Test MAE", *headings], [row(f"`{x}`", x) for x in clean.errors])
    pairs = [pair for pair in PAIRS if set(pair) <= set(clean.errors)]
    print_table(["Difference", *headings], [row(f"`{a}` - `{b}`", a, b) for a, b in pairs])


def follow_the_paces(clean: Seeds) -> None:
    """A face's unseen error is that of another seed's drf, for which it only validated."""
    unseen = []
    for run in clean.runs:
        start = run.pace("drf", 0, 0)
        labels, training = start.columns("given_label", "training")
        unseen.append(np.where(training, np.nan, np.abs(start.ages() - labels)))
    rows = []
    for number in list(clean.errors["sp"])[1:]:
        children, worst, own = [], [], []
        for run in clean.runs:
            chosen = np.flatnonzero(run.pace("sp", 0, number).column("weight"))
            ranked_by = run.folder_of(run.methods()["sp"], 0, number - 1).scores()
            least = chosen[np.argsort(ranked_by.log_likelihood[chosen])[:WORST]]
            children.append(np.mean(labels[chosen] < CHILD))
            worst += least.tolist()
            own += np.abs(ranked_by.age - labels)[least].tolist()
        errors = np.array(unseen)[:, worst]
        faces = np.broadcast_to(worst, errors.shape)[~np.isnan(errors)]
        rows.append([
            number,
            f"{clean.errors['sp'][number].mean():.2f}",
            f"{np.mean(children):.0%}",
            f"{labels[worst].mean():.0f}",
            f"{np.mean(own):.1f}",
            with_interval(errors[~np.isnan(errors)], faces),
        ])  # fmt: skip
    of_worst = ["Worst faces: their age", "Their error as ranked", "Their error when unseen"]
    print_table(["Pace of `sp`", "Test MAE", f"Selected faces under {CHILD}", *of_worst], rows)


def draw(clean: Seeds, path: Path) -> None:
    with matplotlib.rc_context(charts.STYLE):
        figure, axes = charts.chart(figures.PACE, "Test MAE, years")
        for name, style in charts.styles(x for x in clean.errors if "capped" not in x):
            errors = {pace: each.mean(0) for pace, each in clean.errors[name].items()}
            figures.plot_errors(axes, errors, clean.people, style)
        charts.with_legend(figure, axes).savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    clean, noisy, figure = map(Path, sys.argv[1:])
    seeds = Seeds([RunFolder(path) for path in RunFolder(clean).inner_runs()])
    compare(seeds, Seeds([RunFolder(noisy)]))
    follow_the_paces(seeds)
    draw(seeds, figure)
