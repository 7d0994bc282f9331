"""The table of all methods of all runs, for the page, CSV and LaTeX."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from spdrf.base.files import Json, write_csv
from spdrf.base.outputs import Outputs
from spdrf.reporting.reported_run import ReportedRun

WITH_INTERVALS = ("mae", "cs5", "mae_minus_drf")
LATER_WITH_INTERVALS = ("mae_minus_drf_long",)
PLAIN = ("n", "fair", "coverage", "interval_width", "validation_mae")
HEADINGS = ["Method", "Folds", "Images", "MAE", "CS(5), %", "MAE - drf"]
LATEX_WORDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum",
               "<": "textless", ">": "textgreater", "|": "textbar"}  # fmt: skip


def rows_of(runs: Sequence[ReportedRun]) -> list[Json]:
    rows = []
    for run in runs:
        for method in run.methods:
            result = run.results["methods"][method]
            row = {"run": run.name, "method": method, "folds": len(result["folds"])}
            row |= {name: run.settings[name] for name in ("protocol", "seed", "label_noise")}
            row |= _with_bounds(result, WITH_INTERVALS) | {x: result.get(x) for x in PLAIN}
            row |= _with_bounds(result, LATER_WITH_INTERVALS)
            rows.append(row | {"of_folds": run.settings["folds"]})
    return rows


def _with_bounds(result: Json, names: Sequence[str]) -> Json:
    cells: Json = {}
    for name in names:
        low, high = result.get(f"{name}_interval") or (None, None)
        cells |= {name: result.get(name), f"{name}_low": low, f"{name}_high": high}
    return cells


def as_text(rows: Sequence[Json]) -> tuple[list[str], list[list[str]]]:
    """Headings and cells. The run and the validation error show only where they say something."""
    several = len({row["run"] for row in rows}) > 1
    validated = any(row["validation_mae"] is not None for row in rows)
    controlled = any(row["mae_minus_drf_long"] is not None for row in rows)
    cells = [
        [row["run"]] * several
        + [row["method"], _folds(row), str(row["n"])]
        + [_with_interval(row, "mae", _digits(row)), _with_interval(row, "cs5", ".1f")]
        + [_with_interval(row, "mae_minus_drf", "+" + _digits(row))]
        + [_with_interval(row, "mae_minus_drf_long", "+" + _digits(row))] * controlled
        + [_number(row["fair"], ".2f"), _number(row["coverage"], ".1f")]
        + [_number(row["validation_mae"], _digits(row))] * validated
        for row in rows
    ]
    return ["Run"] * several + HEADINGS + ["MAE - drf-long"] * controlled + [
        "FAIR",
        "Coverage, %",
    ] + ["Validation MAE"] * validated, cells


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
        "weights_revision",
        *but,
        *["data", "splits"] * (run.results["data"] == "synthetic"),
    }
    settings = [x for x in run.settings.items() if x[0] not in ignored and x[1] is not None]
    folds = {fold["fold"] for method in run.methods for fold in run.folds(method)}
    return repr((sorted(settings), sorted(folds)))


def maes_by_method(runs: Sequence[ReportedRun]) -> dict[str, list[float]]:
    """One for each seed, of the runs that define and finish the method as the first one does."""
    first: dict[str, object] = {}
    by_seed: dict[str, dict[int, float]] = defaultdict(dict)
    for run in runs:
        for method in run.outcomes:
            own = run.methods[method], len(run.folds(method))
            if first.setdefault(method, own) == own:
                by_seed[method][run.settings["seed"]] = run.results["methods"][method]["mae"]
    return {method: list(maes.values()) for method, maes in by_seed.items()}


def seed_rows(runs: Sequence[ReportedRun]) -> list[list[str]]:
    return [
        [", ".join(run.name for run in group), method, str(len(maes)),
         f"{np.mean(maes):.3g} ± {np.std(maes, ddof=1):.2g}"]
        for group in over_seeds(runs)
        for method, maes in maes_by_method(group).items()
        if len(maes) > 1
    ]  # fmt: skip


def write_tables(rows: Sequence[Json], outputs: Outputs) -> None:
    with outputs.writing("table.csv") as scratch:
        write_csv(scratch, list(rows[0]) if rows else [], (row.values() for row in rows))
    headings, cells = as_text(rows)
    names = headings.index("Folds")
    lines = [" & ".join(map(_latex, row)) + r" \\" for row in (headings, *cells)]
    start = r"\begin{tabular}{" + "l" * names + "r" * (len(headings) - names) + "}"
    whole = [start, r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", r"\end{tabular}", ""]
    outputs.write_text("table.tex", "\n".join(whole))


def _folds(row: Json) -> str:
    return (
        f"{row['folds']} of {row['of_folds']}"
        if row["folds"] < row["of_folds"]
        else str(row["folds"])
    )


def _digits(row: Json) -> str:
    return ".2f" if (row["mae"] or row["validation_mae"] or 1) >= 1 else ".3g"


def _number(value: float | None, pattern: str) -> str:
    return "" if value is None else format(value, pattern)


def _with_interval(row: Json, name: str, pattern: str) -> str:
    value, low, high = (_number(row[name + end], pattern) for end in ("", "_low", "_high"))
    return f"{value} [{low}, {high}]" if low else value


def _latex(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return rf"\{LATEX_WORDS[match[0]]}{{}}" if match[0] in LATEX_WORDS else "\\" + match[0]

    # After a row's end, LaTeX would read a leading [ or * as an argument.
    return "{}" * text.startswith(("[", "*")) + re.sub(r"[\\~^<>|&%$#_{}]", escape, text)
