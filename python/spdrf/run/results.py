"""results.json, predictions.csv and splits.csv, from every fold that a run has finished."""

import platform
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import numpy as np

from spdrf.base.files import Json, write_csv
from spdrf.data import names
from spdrf.data.faces import SKIPPED, Faces
from spdrf.data.people import person_keys
from spdrf.net import backend
from spdrf.net.methods import Method
from spdrf.run.examples import find_examples
from spdrf.run.experiment import Experiment
from spdrf.run.outcomes import CONTROLS, Outcome
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.run_folder import RunFolder

NUMBERS = ["label", "prediction", "std", "log_likelihood", "low", "high"]
PREDICTION_COLUMNS = ["path", "subject", "fold", "method", *NUMBERS]
LOSS_COLUMNS = ["method", "fold", "pace", "part", "step", "loss"]


def write_results(run: RunFolder, experiment: Experiment) -> Json:
    faces, options, definitions = experiment.faces, experiment.options, run.methods()
    finished = {name: run.finished_folds(method) for name, method in definitions.items()}
    found = {x: Outcome.of(run, definitions[x], folds) for x, folds in finished.items() if folds}
    write_csv(run.path / "predictions.csv", PREDICTION_COLUMNS, prediction_rows(faces, found))
    write_csv(run.path / "losses.csv", LOSS_COLUMNS, _losses(run, definitions, finished))
    write_csv(run.path / "splits.csv", ["fold", "side", "path", "subject"], _splits(experiment))

    methods: Json = {}
    for name, outcome in found.items():
        folds = finished[name]
        rows = [run.outcome(definitions[name], fold).row() for fold in folds]
        methods[name] = outcome.figures(experiment.sides.people, found, experiment.groups)
        methods[name]["calibrated"] = all("calibration" in row for row in rows)
        if experiment.validates:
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
        "skipped": faces.noted(SKIPPED),
        "test_data": options.test_data,
        **_people_seen(experiment, tested),
        "recipe": options.recipe,
        "weights": experiment.weights_name,
        "weights_revision": experiment.weights_revision,
        "frozen_layers": experiment.learner.constant,
        "device": _recorded(methods, "device") or options.hardware.device,
        "precision": _recorded(methods, "precision"),
        "settings": run.settings(),
        "versions": versions(),
    }
    run.write_json("examples.json", find_examples(run, faces))
    run.write_json("results.json", results)
    return results


def _recorded(methods: Json, name: str) -> str:
    """Every value that the paces' rows have for it."""
    rows = (row for x in methods.values() for fold in x["folds"] for row in fold["paces"])
    return ", ".join(sorted({row[name] for row in rows if name in row}))


def versions() -> Json:
    return {
        "spdrf": version("spdrf-caffe"),
        "caffe": backend.CAFFE_VERSION,
        "python": platform.python_version(),
        "numpy": np.__version__,
    }


def _losses(
    run: RunFolder, methods: dict[str, Method], finished: dict[str, list[int]]
) -> Iterator[list[object]]:
    for name, method in methods.items():
        for fold in finished[name]:
            paces: dict[object, PaceFolder] = {
                x.number: run.folder_of(x, fold) for x in method.stages
            }
            paces["calibration"] = PaceFolder(run.fold(name, fold) / "calibration")
            for number, pace in paces.items():
                for part, own in enumerate(pace.solver_runs()):
                    place = [name, fold, number, "" if own is pace else part]
                    yield from ([*place, *point] for point in own.losses())


def prediction_rows(faces: Faces, found: dict[str, Outcome]) -> Iterator[list[object]]:
    for name, outcome in found.items():
        numbers = (getattr(outcome, column) for column in NUMBERS)
        for row, fold, *values in zip(outcome.row, outcome.fold, *numbers, strict=True):
            yield [faces.paths[row], faces.subjects[row], fold, name, *values]


def _splits(experiment: Experiment) -> Iterator[list[object]]:
    """Every face that does not train. Listing the others would grow with folds times faces."""
    faces = experiment.faces
    for fold in map(experiment.fold, range(experiment.fold_count)):
        for row in np.flatnonzero(~fold.training):
            side = "test" if fold.test[row] else "validation" if fold.validation[row] else "unused"
            yield [fold.number, side, faces.paths[row], faces.subjects[row]]


def people_known(subjects: list[str]) -> str:
    known = person_keys(subjects)
    return "known" if all(known) else "partly unknown" if any(known) else "unknown"


def _people_seen(experiment: Experiment, folds: list[int]) -> Json:
    """How many test images show a person who is in training. It is None where that is unknown."""
    people = people_known(experiment.faces.subjects)
    seen = tested = 0
    for fold in map(experiment.fold, folds):
        seen += int(np.isin(fold.people[fold.test], fold.people[fold.training]).sum())
        tested += int(fold.test.sum())
    counted = {"images": seen, "of": tested} if seen or people == "known" else None
    return {"people": people, "seen_in_training": counted}


def describe_leaks(results: Json) -> list[str]:
    seen, lines = results["seen_in_training"], []
    people = results.get("people", "known" if seen else "unknown")
    if seen and seen["images"]:
        lines.append(
            f"{'At least ' * (people != 'known')}{seen['images']} of the {seen['of']} test images "
            f"({seen['images'] / seen['of']:.1%}) show a person who is in training, which flatters "
            "these figures"
        )
    if people != "known" and results["data"] != "synthetic":
        lines.append(f"People are {people}, so a test image may show a person who is in training")
    return lines if any(result["n"] for result in results["methods"].values()) else []


def folds_run(results: Json, method: str) -> str:
    """Empty if the method has run every fold."""
    done, folds = len(results["methods"][method]["folds"]), results["settings"]["folds"]
    return f"only {done} of {folds} folds" if done < folds else ""


def describe_results(results: Json, by: Sequence[str] = ()) -> str:
    lines = [""]
    for method, result in results["methods"].items():
        pieces = []
        if result["n"]:
            pieces.append(
                f"MAE {result['mae']:.3f}  CS(5) {result['cs5']:.1f}%  on {result['n']} test images"
            )
        if "validation_mae" in result:
            pieces.append(f"validation MAE {result['validation_mae']:.3f}")
        if pieces and (some := folds_run(results, method)):
            pieces[-1] += f" ({some})"
        pieces += (
            f"{result[x]:+.3f} against {other}" for other, x in CONTROLS.items() if x in result
        )
        if pieces:
            lines.append(f"{method:<11}  {'; '.join(pieces)}")
        lines += (
            f"  {column} {name}: MAE {own['mae']:.3f}  bias {own['bias']:+.3f}  on {own['n']}"
            for column in by
            for name, own in result.get("groups", {}).get(column, {}).items()
        )
    if results["data"] != "synthetic" and any(folds_run(results, x) for x in results["methods"]):
        protocol = results["settings"]["protocol"]
        lines.append(f"Folds differ widely. --protocol {protocol} without --fold runs them all")
    return "\n".join(lines + describe_leaks(results))
