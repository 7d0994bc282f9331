"""results.json, predictions.csv and splits.csv, from every fold that a run has finished."""

import platform
from collections.abc import Iterator
from importlib.metadata import version

import numpy as np

from spdrf.base.files import Json, write_csv
from spdrf.data import names
from spdrf.data.faces import Faces
from spdrf.net import backend
from spdrf.run.examples import find_examples
from spdrf.run.experiment import Experiment
from spdrf.run.outcomes import Outcome
from spdrf.run.run_folder import RunFolder

NUMBERS = ["label", "prediction", "std", "log_likelihood", "low", "high"]


def write_results(run: RunFolder, experiment: Experiment) -> Json:
    faces, options, definitions = experiment.faces, experiment.options, run.methods()
    finished = {name: run.finished_folds(method) for name, method in definitions.items()}
    found = {x: Outcome.of(run, definitions[x], folds) for x, folds in finished.items() if folds}
    columns = ["path", "subject", "fold", "method", *NUMBERS]
    write_csv(run.path / "predictions.csv", columns, _predictions(faces, found))
    write_csv(run.path / "splits.csv", ["fold", "side", "path", "subject"], _splits(experiment))

    methods: Json = {}
    for name, outcome in found.items():
        folds = finished[name]
        rows = [run.outcome(definitions[name], fold).row() for fold in folds]
        methods[name] = outcome.figures(experiment.people, found.get("drf"))
        methods[name]["calibrated"] = all("calibration" in row for row in rows)
        if experiment.validation_share:
            methods[name]["validation_mae"] = float(np.mean([x["validation_mae"] for x in rows]))
        methods[name]["folds"] = [
            {"fold": fold, "paces": [pace.row() for pace in run.paces(definitions[name], fold)]}
            for fold in folds
        ]
    tested = sorted({fold for folds in finished.values() for fold in folds})
    results = {
        "methods": methods,
        "data": options.data or "synthetic",
        "data_set": names.kind_of(faces.paths),
        "faces": len(faces),
        "test_data": options.test_data,
        **_people_seen(experiment, tested),
        "recipe": options.recipe,
        "weights": experiment.weights_name,
        "frozen_layers": experiment.learner.constant,
        "device": "cpu" if options.hardware.gpu is None else f"gpu {options.hardware.gpu}",
        "settings": run.settings(),
        "versions": {
            "spdrf": version("spdrf-caffe"),
            "caffe": backend.CAFFE_VERSION,
            "python": platform.python_version(),
            "numpy": np.__version__,
        },
    }
    run.write_json("examples.json", find_examples(run, faces))
    run.write_json("results.json", results)
    return results


def _predictions(faces: Faces, found: dict[str, Outcome]) -> Iterator[list[object]]:
    for name, outcome in found.items():
        numbers = (getattr(outcome, column) for column in NUMBERS)
        for row, fold, *values in zip(outcome.row, outcome.fold, *numbers, strict=True):
            yield [faces.paths[row], faces.subjects[row], fold, name, *values]


def _splits(experiment: Experiment) -> Iterator[list[object]]:
    """Every face that does not train. Listing the others would grow with folds times faces."""
    faces = experiment.faces
    for fold in map(experiment.fold, range(len(experiment.held_out))):
        for row in np.flatnonzero(~fold.training):
            side = "test" if fold.test[row] else "validation" if fold.validation[row] else "unused"
            yield [fold.number, side, faces.paths[row], faces.subjects[row]]


def _people_seen(experiment: Experiment, folds: list[int]) -> Json:
    """How many test images show a person who is in training, where people are known."""
    if not any(experiment.faces.subjects):
        return {"seen_in_training": None}
    seen = tested = 0
    for fold in map(experiment.fold, folds):
        seen += int(np.isin(fold.people[fold.test], fold.people[fold.training]).sum())
        tested += int(fold.test.sum())
    return {"seen_in_training": {"images": seen, "of": tested}}


def describe_results(results: Json) -> str:
    lines = [""]
    for method, result in results["methods"].items():
        parts = []
        if result["n"]:
            parts.append(
                f"MAE {result['mae']:.3f}  CS(5) {result['cs5']:.1f}%  on {result['n']} test images"
            )
        if "mae_minus_drf" in result:
            parts.append(f"{result['mae_minus_drf']:+.3f} against drf")
        if "validation_mae" in result:
            parts.append(f"validation MAE {result['validation_mae']:.3f}")
        if parts:
            lines.append(f"{method:<11}  {'; '.join(parts)}")
    if (seen := results["seen_in_training"]) and seen["images"]:
        lines.append(
            f"{seen['images']} of the {seen['of']} test images ({seen['images'] / seen['of']:.1%}) "
            "show a person who is in training, which flatters these figures"
        )
    return "\n".join(lines)
