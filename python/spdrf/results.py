"""results.json and predictions.csv, from every fold that a run has finished."""

import csv
import json
import platform
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
from numpy.typing import NDArray

from spdrf import backend
from spdrf.faces import Faces
from spdrf.files import replacing, write_text
from spdrf.metrics import summarise
from spdrf.run_folder import METHODS, Json, RunFolder

COLUMNS = ["path", "subject", "fold", "method", "label", "prediction", "std", "log_likelihood"]


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a file name as a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_results(
    run: RunFolder, faces: Faces, held_out: Sequence[NDArray[np.int64]], inputs: Json
) -> Json:
    methods: Json = {}
    with (
        replacing(run.path / "predictions.csv") as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
    ):
        table = csv.writer(file)
        table.writerow(COLUMNS)
        for method in METHODS:
            folds, labels, predictions = [], [], []
            for fold in run.finished_folds(method):
                paces, rows = run.paces(method, fold), held_out[fold]
                scores = paces[-1].scores()
                folds.append({"fold": fold, "paces": [pace.row() for pace in paces]})
                labels.append(faces.labels[rows])
                predictions.append(scores.mean[rows])
                numbers = faces.labels, scores.mean, np.sqrt(scores.variance), scores.log_likelihood
                for row in rows:
                    names = _as_text(faces.paths[row]), _as_text(faces.subjects[row])
                    table.writerow([*names, fold, method, *(column[row] for column in numbers)])
            if folds:
                overall = summarise(np.concatenate(labels), np.concatenate(predictions))
                methods[method] = {**overall, "folds": folds}
    versions = {
        "spdrf": version("spdrf-caffe"),
        "caffe": backend.CAFFE_VERSION,
        "python": platform.python_version(),
        "numpy": np.__version__,
    }
    results = {"methods": methods, **inputs, "settings": run.settings(), "versions": versions}
    write_text(run.path / "results.json", json.dumps(results, indent=2) + "\n")
    return results
