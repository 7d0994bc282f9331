"""`spdrf evaluate`: a trained model's error on any labelled faces."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from spdrf import reporting
from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json, read_json, write_csv, write_json
from spdrf.base.outputs import Outputs
from spdrf.base.progress import Progress, digits_for
from spdrf.data.ages import are_years_apart
from spdrf.data.groups import groups_of, parse_by
from spdrf.data.identities import Exposure, Identities, Seen
from spdrf.data.people import person_keys
from spdrf.data.photos import Reading
from spdrf.data.samples import Samples
from spdrf.inference.model import Model
from spdrf.net import backend, methods
from spdrf.net.backend import Hardware
from spdrf.net.precision import precision_of
from spdrf.run import briefing, concluding
from spdrf.run.outcomes import Outcome
from spdrf.run.results import (
    Data,
    Evaluated,
    MethodResults,
    Results,
    people_known,
)
from spdrf.stats.splits import TEST, Mask, linked_groups

OUTPUTS = "predictions.csv", "results.json", "report.html", "table.csv", "table.tex"


def evaluate(
    model: Model | Path | str,
    data: Path | str,
    out: Path | str = "evaluation",
    *,
    method: str | None = None,
    fold: int | None = None,
    images: Path | str | None = None,
    columns: str | Mapping[str, str] | None = None,
    skip_bad: bool = False,
    min_face: int | None = None,
    other_people: bool = False,
    skip_seen: bool = False,
    by: str | Sequence[str] | None = None,
    hardware: Hardware | None = None,
    report: bool = True,
    quiet: bool = False,
) -> Json:
    """Test a trained model on any labelled faces, as `spdrf evaluate` does.

    Args:
        model: A run, an exported folder, "builtin:utkface" or a Model.
        data: A data set's folder or zip, a label file, a faces.h5, or an .npz of features.
        out: The folder for predictions.csv, results.json and report.html.
        method: Which of the run's methods, as for Model.
        fold: Which of its folds.
        images: The folder or zip to search for a label file's images.
        columns: A label file's column for each role, as in {"age": "years"}.
        skip_bad: Leave out the lines and images that cannot be used.
        min_face: The width of the smallest face to search for, in pixels.
        other_people: Whether these people differ from those with the same names or numbers in
            another label file, or in what the model or the starting weights trained on.
        skip_seen: Leave out the faces and people that the model trained on, and do not refuse.
        by: The columns by whose groups to give the error.
        hardware: The device, engine and precision.
        report: Whether to write report.html.
        quiet: Whether to print nothing.

    Returns:
        What results.json holds.
    """
    outputs, source = Outputs(Path(out)), Path(data)
    outputs.refuse_users(OUTPUTS)
    with Progress(quiet) as progress:
        model = model if isinstance(model, Model) else Model(model, method, fold, hardware)
        progress.say(f"Model: {model}")
        _refuse_another(outputs.folder, model, source)
        reading = Reading.of(images, columns, skip_bad, min_face, parse_by(by))
        faces = model.card.loader.load(source, reading)
        reading.refuse_unused(faces.options_used, source)
        exposure = Identities(faces).exposure(model.seen() or Seen.unrecorded(), other_people)
        tested, left_out = _faces_to_test(model, exposure, skip_seen)
        groups = groups_of(faces, reading.by, tested, source)
        progress.say(_describe(faces, source, tested, left_out))
        scores = model.score_cut(faces)
        bounds, farthest = model.interval(scores), model.card.farthest_familiar
        outcome = Outcome.of_scores(tested, model.fold, faces.labels, scores, bounds, farthest)
        people = linked_groups(person_keys(faces.subjects), faces.copies)
        in_years = are_years_apart(np.array(model.card.label_range), model.card.labels_are_ages)
        figures = outcome.figures(people, {}, groups, in_years) | {
            "calibrated": bool(model.card.calibration),
            "folds": [{"fold": model.fold, "paces": []}],
        }
        own = MethodResults.of(model.method, figures, outcome, faces)
        results = _results(model, own, _data(source, exposure, tested), faces, left_out)
        with outputs.writing("predictions.csv") as scratch:
            write_csv(scratch, *results.predictions())
        with outputs.writing("results.json") as scratch:
            write_json(scratch, results.to_json())
        progress.say(concluding.describe(results, reading.by))
        progress.say(_describe_trust(figures, faces.noun))
        if report:
            reporting.report_own([outputs.folder], outputs.folder)
        progress.say(reporting.describe_written(outputs.folder, report, OUTPUTS[:2]))
    return results.to_json()


def _refuse_another(out: Path, model: Model, source: Path) -> None:
    if (out / "results.json").exists():
        stored = read_json(out / "results.json")
        [(method, figures)] = stored["methods"].items()
        theirs = stored["model"], method, figures["folds"][0]["fold"], stored["data"]
        if theirs != (str(model.path), model.method.name, model.fold, str(source)):
            whose = "{}, method {}, fold {}, on {}".format(*theirs)
            raise SpdrfError(f"{out} has the evaluation of {whose}. Choose another --out")


def _faces_to_test(model: Model, exposure: Exposure, skip_seen: bool) -> tuple[Mask, int]:
    """And how many are left out because the model has seen them."""
    faces = exposure.faces
    if model.card.labels_are_ages and not faces.labels_are_ages:
        raise SpdrfError(
            f"the model gives ages, but these labels, from {faces.labels.min():g} to "
            f"{faces.labels.max():g}, are not ages"
        )
    if faces.labels_are_ages and not model.card.labels_are_ages:
        raise SpdrfError(
            "the model does not give ages, but these labels read as ages; name the right ones "
            "with --columns label=NAME"
        )
    marks = np.array(faces.splits)
    tested = marks == TEST if TEST in faces.splits else np.ones(len(faces), bool)
    unseen = tested & ~exposure.seen
    if not unseen.any() or (not skip_seen and (unseen != tested).any()):
        skipping = f"--skip-seen tests it on the other {unseen.sum()} {faces.noun}"
        raise SpdrfError(
            f"the model has trained on {exposure.describe(tested, 'test')}, so the test would "
            f"flatter it. {skipping if unseen.any() else 'Test it on other people'}"
            + exposure.doubt(tested)
        )
    return unseen, int((tested & ~unseen).sum())


def _describe(faces: Samples, source: Path, tested: Mask, left_out: int) -> str:
    said = [briefing.describe_faces(faces, source), *briefing.remarks_on(faces)]
    if unmarked := len(faces) - int(tested.sum()) - left_out:
        said.append(f"{unmarked} that are not marked test are left out")
    if left_out:
        said.append(f"{left_out} are left out, as the model has seen them or their person")
    return "Data: " + "; ".join(said)


def _describe_trust(figures: Json, noun: str) -> str:
    digits = digits_for(figures["mae"])
    said = [f"The bias, which is prediction less label, is {figures['bias']:+z{digits}}"]
    if "coverage" in figures:
        said.append(f"The intervals hold {figures['coverage']:.1f}% of the labels")
    if "unfamiliar" in figures:
        said.append(f"{figures['unfamiliar']:.1f}% of the {noun} are unlike those in training")
    else:
        said.append(f"This model cannot tell whether {noun} are unlike those in training")
    return ". ".join(said)


def _data(source: Path, exposure: Exposure, tested: Mask) -> Data:
    subjects = [exposure.faces.subjects[row] for row in np.flatnonzero(tested)]
    seen = {"images": 0, "of": len(subjects)} if exposure.checked[tested].all() else None
    return Data.of(str(source), exposure.faces, people_known(subjects), seen)


def _results(
    model: Model, own: MethodResults, data: Data, faces: Samples, left_out: int
) -> Results:
    card = model.card
    origin = Evaluated(
        str(model.path), methods.to_block(model.method), list(card.label_range), left_out
    )
    with backend.running(model.hardware):
        precision = precision_of(model.net)
    settings = {
        "data": faces.digest,
        "protocol": "evaluate",
        "folds": 1,
        "seed": None,
        "label_noise": 0.0,
        "labels_are_ages": card.labels_are_ages,
        "features": card.space and card.space.to_json(),
    }
    return Results(
        {card.method.name: own}, data, origin, model.hardware.device, precision, settings
    )
