"""table.tex and groups.tex, which fit one column of a paper and need no package."""

import itertools
import re
from collections.abc import Callable, Sequence

from spdrf.base.files import Json
from spdrf.reporting import table
from spdrf.reporting.charts import printed_name
from spdrf.reporting.differences import Settings
from spdrf.reporting.reported_run import ReportedRun

WORDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum",
         "<": "textless", ">": "textgreater", "|": "textbar"}  # fmt: skip
NAMES_SHARE = 0.36  # Of the width. A longer name wraps.

Columns = dict[str, Callable[[Json], str]]


def of_methods(runs: Sequence[ReportedRun], rows: Sequence[Json], settings: Settings) -> str:
    """There is room for one interval, which goes to the paired difference if there is one."""

    def has(name: str) -> bool:
        return any(row[name] is not None for row in rows)

    gaps = {"mae_minus_first": "MAE $-$ first run", "mae_minus_drf": "MAE $-$ DRFs"}
    gap = next(filter(has, gaps), None)
    columns: Columns = {}
    if chooses := has("validation_mae") and (len(runs) > 1 or not has("mae")):
        columns["Val."] = lambda row: _figure(row, "validation_mae")
    if has("mae"):
        columns["MAE"] = lambda row: _figure(row, "mae", interval=not gap)
    if has("cs5") and not chooses:
        columns["CS(5)"] = lambda row: table.number(row["cs5"], ".1f")
    if gap:
        columns[gaps[gap]] = lambda row: _figure(row, gap, "+", interval=True)

    swept = table.is_sweep(rows, settings)
    lists_runs = len(runs) > 1 and len({row["method"] for row in rows}) == 1

    def run_of(row: Json) -> str:
        if swept:
            return ", ".join(f"{x} {row[x]}" for x in settings)
        return str(row["run"]) if len(runs) > 1 else ""

    def method_of(row: Json) -> str:
        return printed_name(row["method"])

    title_of, name_of = (method_of, run_of) if lists_runs else (run_of, method_of)
    notes = [
        f"{printed_name(name)}: nothing was capped, so it equals {printed_name(twin)}"
        + (f" in {run.name}." if len(runs) > 1 else ".")
        for run in runs
        for name, twin in run.results.repeats.items()
    ]
    partial = {(x["folds"], x["of_folds"]) for x in rows if x["folds"] < x["of_folds"]}
    notes += [f"* Only {done} of {folds} folds." for done, folds in sorted(partial)]
    return _tabular(
        "Run" if lists_runs else "Method",
        columns,
        rows,
        title_of,
        lambda row: name_of(row) + "*" * (row["folds"] < row["of_folds"]),
        notes,
    )


def of_groups(rows: Sequence[Json], counted: str) -> str:
    several = table.has_several_runs(rows)
    columns: Columns = {
        counted: lambda row: str(row["n"]),
        "MAE": lambda row: _figure(row, "mae", interval=True),
        "Bias": lambda row: _figure(row, "bias", "+"),
    }

    def title_of(row: Json) -> str:
        title = f"{printed_name(row['method'])}, by {row['column']}"
        return f"{row['run']}: {title}" if several else title

    return _tabular("Group", columns, rows, title_of, lambda row: str(row["group"]))


def _figure(row: Json, name: str, sign: str = "", interval: bool = False) -> str:
    value, low, high = table.value_and_bounds(row, name, sign + table.digits(row))
    text = rf"{value} {{\scriptsize[{low},\,{high}]}}" if interval and low else value
    return re.sub(r"(?<!e)-", "$-$", text)


def _tabular(
    heading: str,
    columns: Columns,
    rows: Sequence[Json],
    title_of: Callable[[Json], str],
    name_of: Callable[[Json], str],
    notes: Sequence[str] = (),
) -> str:
    def across(text: str) -> str:
        """With no width of its own, or the last column would take all the slack."""
        box = rf"\parbox[t]{{\linewidth}}{{\raggedright\strut {text}\strut}}"
        return rf"\multicolumn{{1}}{{@{{}}l}}{{\rlap{{{box}}}}} \\"

    lines = [" & ".join([heading, *columns]) + r" \\"]
    for title, own in itertools.groupby(rows, title_of):
        lines += [r"\hline", *([across(rf"\emph{{{_escaped(title)}}}")] if title else [])]
        for row in own:
            cells = [rf"\raggedright {_escaped(name_of(row))}", *(x(row) for x in columns.values())]
            lines.append(" & ".join(cells) + r" \tabularnewline")
    layout = rf"@{{\extracolsep{{\fill}}}}p{{{NAMES_SHARE}\linewidth}}{'r' * len(columns)}@{{}}"
    return "\n".join([
        r"{\footnotesize\setlength{\tabcolsep}{2pt}\noindent",
        rf"\begin{{tabular*}}{{\linewidth}}{{{layout}}}",
        r"\hline", *lines, r"\hline",
        *(across(rf"\scriptsize {_escaped(note)}") for note in notes),
        r"\end{tabular*}}", "",
    ])  # fmt: skip


def _escaped(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return rf"\{WORDS[match[0]]}{{}}" if match[0] in WORDS else "\\" + match[0]

    escaped = re.sub(r"[\\~^<>|&%$#_{}]", escape, " ".join(text.split()))
    return re.sub(r"(?<=[/,])(?=\S)", r"\\allowbreak{}", escaped)  # A run's name has no spaces.
