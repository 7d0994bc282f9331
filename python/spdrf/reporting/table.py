"""The table of all methods of all runs, for the page, the terminal and CSV."""

import operator
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from spdrf.base.files import Json
from spdrf.base.progress import digits_for
from spdrf.reporting import differences
from spdrf.reporting.differences import Settings
from spdrf.reporting.reported_run import ReportedRun
from spdrf.run.outcomes import CONTROLS

Text = tuple[list[str], list[list[str]]]  # Headings, and rows of cells.

PLAIN = ("n", "fair", "coverage", "interval_width", "validation_mae", "bias", "unfamiliar")
OF_GROUPS = ("mae", "bias", "coverage")


def rows_of(runs: Sequence[ReportedRun], settings: Settings) -> list[Json]:
    rows, best = [], differences.best_by_validation(runs)
    for place, run in enumerate(runs):
        for method in run.results.methods:
            result = run.results.methods[method].figures
            row = {"run": run.name, "method": method, "folds": len(result["folds"])}
            row |= {
                name: run.results.settings[name] for name in ("protocol", "seed", "label_noise")
            }
            row |= _with_bounds(result, ["mae", "cs5", *CONTROLS.values()])
            row |= {name: result.get(name) for name in PLAIN}
            row["of_folds"] = run.results.settings["folds"]
            paired = differences.paired_with_first(runs, run, method)
            row["first_run"] = paired.get("first_run")
            row |= _with_bounds(paired, ["mae_minus_first"])
            row["best_by_validation"] = int((run.name, method) in best)
            rows.append(row | {x: values[place] for x, values in settings.items() if x not in row})
    return rows


def group_rows(runs: Sequence[ReportedRun]) -> list[Json]:
    return [
        {"run": run.name, "method": method, "column": column, "group": name, "n": own["n"]}
        | _with_bounds(own, OF_GROUPS)
        for run in runs
        for method in run.results.methods
        for column, groups in run.results.methods[method].figures.get("groups", {}).items()
        for name, own in groups.items()
    ]


def _with_bounds(result: Json, names: Sequence[str]) -> Json:
    cells: Json = {}
    for name in names:
        low, high = result.get(f"{name}_interval") or (None, None)
        cells |= {name: result.get(name), f"{name}_low": low, f"{name}_high": high}
    return cells


def has_several_runs(rows: Sequence[Json]) -> bool:
    return len({row["run"] for row in rows}) > 1


def is_sweep(rows: Sequence[Json], settings: Settings) -> bool:
    """A sweep's folders are named after its settings, which can therefore stand in for them."""
    return has_several_runs(rows) and all(
        any(f"{name}=" in row["run"] for name in settings) for row in rows
    )


def as_text(
    rows: Sequence[Json], settings: Settings, counted: str = "", brief: bool = False
) -> Text:
    """Headings and cells. A column shows only where it says something.

    `counted` is the heading of the test samples' number.
    """

    def of(name: str, sign: str = "") -> list[str]:
        return [_with_interval(row, name, sign + digits(row)) for row in rows]

    def plain(name: str, pattern: str = "") -> list[str]:
        return [number(row[name], pattern) for row in rows]

    several = has_several_runs(rows)
    differing = {name: plain(name) for name in settings}
    first = differing if is_sweep(rows, settings) else {"Run": plain("run")} if several else {}
    marks = (" (best)" if row["best_by_validation"] else "" for row in rows)
    validated = (number(x, digits_for(x)) for x in (row["validation_mae"] for row in rows))
    figures = {
        "Method": plain("method"),
        "Folds": list(map(_folds, rows)),
        counted: plain("n"),
        "MAE": of("mae"),
        "CS(5), %": [_with_interval(row, "cs5", ".1f") for row in rows],
        **{f"MAE - {control}": of(name, "+") for control, name in CONTROLS.items()},
        "MAE - first run": of("mae_minus_first", "+"),
        "FAIR": plain("fair", ".2f"),
        "Coverage, %": plain("coverage", ".1f"),
        "Unfamiliar, %": plain("unfamiliar", ".1f"),
        "Validation MAE": list(map(operator.add, validated, marks)),
    }
    needed = "Method", "Folds", "MAE", "MAE - first run", "Validation MAE"
    unwanted = [heading for heading in figures if brief and heading not in needed]
    shown = {
        heading: cells
        for heading, cells in (first | figures | differing).items()
        if heading not in unwanted and (any(cells) or heading == "Folds")
    }
    return list(shown), list(map(list, zip(*shown.values(), strict=True)))


def groups_as_text(rows: Sequence[Json], counted: str) -> Text:
    several = has_several_runs(rows)
    headings = ["Method", "Column", "Group", counted, "MAE", "Bias", "Coverage, %"]
    return ["Run"] * several + headings, [
        [row["run"]] * several
        + [row["method"], row["column"], row["group"], str(row["n"])]
        + [
            _with_interval(row, "mae", digits(row)),
            _with_interval(row, "bias", "+" + digits(row)),
        ]
        + [_with_interval(row, "coverage", ".1f")]
        for row in rows
    ]


def over_seeds(runs: Sequence[ReportedRun]) -> list[list[ReportedRun]]:
    """The runs, grouped where they differ by nothing but their seed."""
    groups = defaultdict(list)
    for run in runs:
        groups[alike(run, but=("seed",))].append(run)
    return list(groups.values())


def alike(run: ReportedRun, but: Sequence[str]) -> str:
    # Synthetic faces are drawn from the seed.
    ignored = {
        "format",
        "shards",
        "changes",
        "weights_revision",
        "frozen_layers",
        "frozen_card",
        *but,
        *(["data", "splits"] if run.results.is_synthetic else []),
    }
    settings = [x for x in run.results.settings.items() if x[0] not in ignored and x[1] is not None]
    folds = {fold for method in run.results.methods for fold in run.results.methods[method].folds}
    return repr((sorted(settings), sorted(folds)))


def maes_by_method(runs: Sequence[ReportedRun]) -> dict[str, list[float]]:
    """One for each seed, of the runs that define and finish the method as the first one does."""
    first: dict[str, object] = {}
    by_seed: dict[str, dict[int, float]] = defaultdict(dict)
    for run in runs:
        for method in run.results.outcomes:
            own = run.results.methods[method].method, len(run.results.methods[method].folds)
            if first.setdefault(method, own) == own:
                by_seed[method][run.results.settings["seed"]] = run.results.methods[method].figures[
                    "mae"
                ]
    return {method: list(maes.values()) for method, maes in by_seed.items()}


def seed_rows(runs: Sequence[ReportedRun]) -> list[list[str]]:
    return [
        [", ".join(run.name for run in group), method, str(len(maes)),
         f"{np.mean(maes):.3g} ± {np.std(maes, ddof=1):.2g}"]
        for group in over_seeds(runs)
        for method, maes in maes_by_method(group).items()
        if len(maes) > 1
    ]  # fmt: skip


def _folds(row: Json) -> str:
    return (
        f"{row['folds']} of {row['of_folds']}"
        if row["folds"] < row["of_folds"]
        else str(row["folds"])
    )


def digits(row: Json) -> str:
    return ".2f" if (row["mae"] or row.get("validation_mae") or 1) >= 1 else ".3g"


def number(value: float | None, pattern: str) -> str:
    """What rounds to zero has no sign."""
    text = "" if value is None else format(value, pattern)
    return text.lstrip("+-") if pattern and text and not float(text) else text


def value_and_bounds(row: Json, name: str, pattern: str) -> list[str]:
    return [number(row.get(name + end), pattern) for end in ("", "_low", "_high")]


def _with_interval(row: Json, name: str, pattern: str) -> str:
    value, low, high = value_and_bounds(row, name, pattern)
    return f"{value} [{low}, {high}]" if low else value
