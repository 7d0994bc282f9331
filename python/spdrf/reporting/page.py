"""Gathers what report.html shows, and writes the files that go beside it."""

import base64
import io
import re
from collections.abc import Sequence

import matplotlib
from matplotlib.figure import Figure

from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json, write_csv
from spdrf.base.outputs import Outputs
from spdrf.reporting import charts, comparisons, differences, figures, latex, published, table
from spdrf.reporting.face_figure import paces_with_faces
from spdrf.reporting.reported_run import ReportedRun

MOST_RUNS_IN_FULL = 4
FIGURES = [
    (figures.mae_by_pace, "MAE by pace",
     "The test error over all finished folds, which chooses nothing. A band is the 95% interval of "
     "the paired change since pre-training, so the change is significant where the band leaves "
     "that level. It needs 20 test people."),
    (figures.training_loss, "Training loss",
     "The mean over folds, with every other pace shaded. A pace's loss is of the samples that it "
     "selected, so it rises as harder ones enter. Cross-fitting's rounds are only in losses.csv."),
    (figures.cs_curves, "Cumulative score", "The share of test errors of at most each level."),
    (figures.error_by_age, "Error by {age} group", "These are the groups that FAIR compares."),
    (figures.coverage_by_age, "Coverage of the 90% intervals",
     "An interval is calibrated by the predicted {age}, so rare true {age}s can fall short. Wrong "
     "training labels widen the intervals of every method that does not cross-fit."),
    (figures.selected_ages, "The {age}s selected at each pace",
     "The share of each {age} group that a pace trains on, in the first fold."),
]  # fmt: skip
OF_PREDICTIONS = figures.cs_curves, figures.error_by_age, figures.coverage_by_age


def contents(runs: Sequence[ReportedRun], outputs: Outputs, faces: bool) -> Json:
    settings = differences.differing_settings(runs)
    rows, groups = table.rows_of(runs, settings), table.group_rows(runs)
    of_faces = not all(run.results.is_of_features for run in runs)
    counted = "Images" if of_faces else "Samples"
    text, groups_text = (
        table.as_text(rows, settings, counted),
        table.groups_as_text(groups, counted),
    )
    _write_table("table", rows, latex.of_methods(runs, rows, settings), outputs)
    if groups:
        _write_table("groups", groups, latex.of_groups(groups, counted), outputs)
    by_prefix = {
        f"run{number}-" if len(runs) > 1 else "": run for number, run in enumerate(runs, 1)
    }
    with matplotlib.rc_context(charts.STYLE):
        if faces:
            _save_faces(by_prefix, outputs)
        in_full = by_prefix if len(runs) <= MOST_RUNS_IN_FULL else {}
        drawn = [_figures_of(run, outputs, prefix) for prefix, run in in_full.items()]
        noise = _saved(comparisons.mae_by_noise(runs), outputs, "mae-by-noise")
        swept = {
            name: _saved(
                comparisons.mae_by_setting(runs, settings, name),
                outputs,
                "mae-by-" + re.sub(r"[^\w.-]", "_", name),
            )
            for name in settings
            if "." in name
        }
    outputs.remove_outdated(r"groups\.(csv|tex)|figures/(?!.*with-faces)[^/]*\.pdf")
    trained = [run for run in runs if run.definitions]
    on_faces = [run for run in trained if not run.results.is_of_features]
    return {
        "runs": runs,
        "of_faces": of_faces,
        "noun": "faces" if of_faces else "samples",
        "people": "people" if of_faces else "subjects",
        "figures": drawn,
        "table": text,
        "groups": groups and groups_text,
        "firsts": list(dict.fromkeys(row["first_run"] for row in rows if row["first_run"])),
        "seeds": table.seed_rows(trained),
        "noise": noise,
        "swept": {name: figure for name, figure in swept.items() if figure},
        "benchmarks": [found for x in published.BENCHMARKS if (found := _beside(x, on_faces))],
        "look_alikes": [(run, sizes) for run in on_faces if (sizes := published.other_sizes(run))],
        "printed_name": charts.printed_name,
    }


def _write_table(name: str, rows: Sequence[Json], in_latex: str, outputs: Outputs) -> None:
    with outputs.writing(f"{name}.csv") as scratch:
        write_csv(scratch, list(rows[0]) if rows else [], (row.values() for row in rows))
    outputs.write_text(f"{name}.tex", in_latex)


def _save_faces(runs: dict[str, ReportedRun], outputs: Outputs) -> None:
    saved = [
        _saved(paces_with_faces(run, method), outputs, f"{prefix}paces-with-faces-{method}")
        for prefix, run in runs.items()
        for method in run.results.methods
    ]
    if not any(saved):
        raise SpdrfError(
            "--faces needs a run with test faces and ranked paces, such as those of sp"
        )


def _figures_of(run: ReportedRun, outputs: Outputs, prefix: str) -> list[Json]:
    age = "age" if run.results.settings["labels_are_ages"] else "label"
    return [
        saved | {"title": title.format(age=age), "caption": caption.format(age=age)}
        for draw, title, caption in FIGURES
        if run.definitions or draw in OF_PREDICTIONS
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


def _beside(benchmark: published.Benchmark, runs: Sequence[ReportedRun]) -> Json | None:
    ours = [
        (run, published.differences(run, benchmark)) for run in runs if benchmark.is_data_of(run)
    ]
    return {"benchmark": benchmark, "runs": ours} if ours else None
