"""Gathers what report.html shows, and writes the files that go beside it."""

import base64
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from spdrf.base.files import Json
from spdrf.base.outputs import Outputs
from spdrf.net import backend
from spdrf.reporting import figures, published, table
from spdrf.reporting.reported_run import ReportedRun

MOST_RUNS_IN_FULL = 4
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.hashsalt": "spdrf",
}
FIGURES = [
    (figures.mae_by_pace, "MAE by pace",
     "Over all finished folds; it chooses nothing. Dashed methods have no paces. A cross-fitting "
     "round shows the mean of its models."),
    (figures.cs_curves, "Cumulative score", "The share of test errors of at most each level."),
    (figures.error_by_age, "Error by age group",
     "FAIR, in the table, is the mean over pairs of these groups of the lesser error over the "
     "greater."),
    (figures.coverage_by_age, "Coverage of the 90% intervals",
     "An interval is calibrated by the predicted age, so rare true ages can fall short. Wrong "
     "training labels widen the intervals of every method that does not cross-fit."),
    (figures.selected_ages, "The ages selected at each pace",
     "The share of each age group that a pace trains on, in the first fold."),
    (figures.leaves, "The leaves' distributions", "The first tree of the first fold's model."),
]  # fmt: skip


def contents(paths: Sequence[Path], outputs: Outputs) -> Json:
    backend.log_to(os.devnull)
    common = os.path.commonpath([path.resolve().parent for path in paths])
    runs = [ReportedRun.read(path, str(path.resolve().relative_to(common))) for path in paths]
    rows = table.rows_of(runs)
    table.write_tables(rows, outputs)
    with matplotlib.rc_context(STYLE):
        drawn = [
            _figures_of(run, outputs, f"run{number}-" * (len(runs) > 1))
            for number, run in enumerate(runs if len(runs) <= MOST_RUNS_IN_FULL else [], 1)
        ]
        noise = _saved(figures.mae_by_noise(runs), outputs, "mae-by-noise")
    return {
        "runs": runs,
        "figures": drawn,
        "table": table.as_text(rows),
        "seeds": table.seed_rows(runs),
        "noise": noise,
        "benchmarks": [_beside(benchmark, runs) for benchmark in published.BENCHMARKS],
    }


def _figures_of(run: ReportedRun, outputs: Outputs, prefix: str) -> list[Json]:
    return [
        saved | {"title": title, "caption": caption}
        for draw, title, caption in FIGURES
        if (saved := _saved(draw(run), outputs, prefix + draw.__name__.replace("_", "-")))
    ]


def _saved(figure: Figure | None, outputs: Outputs, name: str) -> Json | None:
    if not figure:
        return None
    with outputs.writing(f"figures/{name}.pdf") as scratch:
        figure.savefig(scratch, format="pdf", metadata={"CreationDate": None})
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return {"pdf": f"figures/{name}.pdf", "svg": base64.b64encode(svg.getvalue()).decode()}


def _beside(benchmark: published.Benchmark, runs: Sequence[ReportedRun]) -> Json:
    named = [run for run in runs if run.results["data_set"] == benchmark.data_set]
    ours = list(filter(benchmark.is_data_of, named))
    matched = {name for row in benchmark.figures for name in row.ours}
    return {
        "benchmark": benchmark,
        "is_run": bool(ours),
        "others": sorted({name for run in ours for name in run.outcomes} - matched),
        "runs": [(run, published.differences(run, benchmark)) for run in ours],
        "look_alikes": [
            run
            for run in named
            if run.outcomes and not any(x.is_data_of(run) for x in published.BENCHMARKS)
        ],
    }
