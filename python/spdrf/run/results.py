"""What a run or an evaluation found: results.json, predictions.csv, and all that a report reads."""

import platform
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spdrf.base.files import Json
from spdrf.data import names
from spdrf.data.people import person_keys
from spdrf.data.samples import SKIPPED, Samples
from spdrf.net import backend
from spdrf.rules import Method
from spdrf.run.curves import Curves
from spdrf.run.outcomes import Outcome
from spdrf.stats.scores import Values
from spdrf.stats.splits import linked_groups

NUMBERS = ["label", "prediction", "std", "log_likelihood", "low", "high"]
PREDICTION_COLUMNS = ["path", "subject", "fold", "method", *NUMBERS]
BOX_COLUMNS = ["left", "top", "right", "bottom"]
UNFAMILIAR = "unfamiliar"
SYNTHETIC = "synthetic"


def versions() -> Json:
    return {
        "spdrf": version("spdrf-caffe"),
        "caffe": backend.CAFFE_VERSION,
        "python": platform.python_version(),
        "numpy": np.__version__,
    }


def people_known(subjects: list[str]) -> str:
    known = person_keys(subjects)
    return "known" if all(known) else "partly unknown" if any(known) else "unknown"


@dataclass(frozen=True)
class MethodResults:
    method: Method
    figures: Json  # Its entry in results.json.
    outcome: Outcome
    paths: list[str]  # Of the outcome's samples.
    subjects: list[str]
    curves: Curves | None = None  # None in an evaluation.
    boxes: list[tuple[float, ...]] = field(default_factory=list)

    @staticmethod
    def of(
        method: Method,
        figures: Json,
        outcome: Outcome,
        faces: Samples,
        curves: Curves | None = None,
    ) -> "MethodResults":
        paths, subjects = ([x[row] for row in outcome.row] for x in (faces.paths, faces.subjects))
        boxes = [faces.boxes[row] for row in outcome.row]
        return MethodResults(method, figures, outcome, paths, subjects, curves, boxes)

    @property
    def folds(self) -> list[int]:
        return [fold["fold"] for fold in self.figures["folds"]]

    def predicted_in(self, fold: int) -> Values:
        return self.outcome.prediction[self.outcome.fold == fold]

    def people(self) -> NDArray[np.int64]:
        return linked_groups(person_keys(self.subjects), self.paths)


@dataclass(frozen=True)
class Data:
    data: str  # As it was given, or SYNTHETIC.
    data_set: str | None  # The public one that its files are named after.
    faces: int
    skipped: list[str]
    people: str  # Whether they are "known", "partly unknown" or "unknown".
    seen_in_training: Json | None  # Of the test images. None where that cannot be told.

    @staticmethod
    def of(source: str, faces: Samples, people: str, seen: Json | None) -> "Data":
        kind = names.kind_of(faces.paths)
        return Data(source, kind, len(faces), faces.noted(SKIPPED), people, seen)


@dataclass(frozen=True)
class Trained:
    test_data: str | None
    validation_data: str | None
    recipe: str
    weights: str | None
    weights_revision: str | None
    frozen_layers: list[str]


@dataclass(frozen=True)
class Evaluated:
    model: str
    model_method: Json
    model_label_range: list[float]
    left_out_as_seen: int


@dataclass(frozen=True)
class Results:
    methods: dict[str, MethodResults]
    data: Data
    origin: Trained | Evaluated
    device: str
    precision: str
    settings: Json
    versions: Json = field(default_factory=versions)

    @staticmethod
    def from_json(stored: Json, methods: dict[str, MethodResults]) -> "Results":
        def part(kind: Any) -> Any:
            return kind(**{each.name: stored[each.name] for each in fields(kind)})

        origin = part(Evaluated if "model" in stored else Trained)
        rest = (stored[name] for name in ("device", "precision", "settings", "versions"))
        return Results(methods, part(Data), origin, *rest)

    def to_json(self) -> Json:
        return {
            "methods": {name: each.figures for name, each in self.methods.items()},
            **self.about,
            "settings": self.settings,
            "versions": self.versions,
        }

    @property
    def about(self) -> Json:
        where = {"device": self.device, "precision": self.precision}
        return asdict(self.data) | asdict(self.origin) | where

    @property
    def outcomes(self) -> dict[str, Outcome]:
        """Of the methods that have test faces."""
        return {name: x.outcome for name, x in self.methods.items() if x.figures["n"]}

    @property
    def is_synthetic(self) -> bool:
        return self.data.data == SYNTHETIC

    @property
    def is_of_features(self) -> bool:
        return bool(self.settings.get("features"))

    @property
    def noun(self) -> str:
        """What it was tested on."""
        return "samples" if self.is_of_features else "images"

    def predictions(self) -> tuple[list[str], Iterator[list[object]]]:
        """The columns and the rows of predictions.csv."""
        has_boxes = any(any(each.boxes) for each in self.methods.values())
        no_box = [""] * len(BOX_COLUMNS) if has_boxes else []

        def rows() -> Iterator[list[object]]:
            for name, each in self.methods.items():
                numbers = (getattr(each.outcome, column) for column in NUMBERS)
                marks = ("" if np.isnan(x) else int(x) for x in each.outcome.unfamiliar)
                columns = each.paths, each.subjects, each.boxes, each.outcome.fold, marks, *numbers
                for path, subject, box, fold, mark, *values in zip(*columns, strict=True):
                    yield [path, subject, fold, name, *values, *(box or no_box), mark]

        return [*PREDICTION_COLUMNS, *(BOX_COLUMNS if has_boxes else []), UNFAMILIAR], rows()

    def folds_run(self, method: str) -> str:
        """Empty if the method has run every fold."""
        done, folds = len(self.methods[method].folds), self.settings["folds"]
        return f"only {done} of {folds} folds" if done < folds else ""

    def uncapped_twin(self, name: str) -> tuple[str, int] | None:
        """The same method without its cap, and the number of folds where the two are equal."""
        own = self.methods[name]
        if not (own.method.capped and own.figures["n"]):
            return None
        idle = [x["fold"] for x in own.figures["folds"] if not any(y["capped"] for y in x["paces"])]
        for twin, other in self.methods.items():
            if other.method == replace(own.method, name=twin, capped=False):
                same = sum(np.array_equal(own.predicted_in(x), other.predicted_in(x)) for x in idle)
                return (twin, same) if same else None
        return None

    @property
    def repeats(self) -> dict[str, str]:
        """Each method that is wholly another's repeat, since it capped nothing, and that other."""
        twins = {name: twin for name in self.methods if (twin := self.uncapped_twin(name))}
        return {
            name: twin
            for name, (twin, same) in twins.items()
            if same == len(self.methods[name].folds) == len(self.methods[twin].folds)
        }

    @property
    def coincidences(self) -> list[str]:
        lines = []
        for name, each in self.methods.items():
            if found := self.uncapped_twin(name):
                twin, same = found
                folds = len(each.folds)
                where = f" in {same} of {folds} folds, so there" if same < folds else ", so"
                lines.append(f"{name} capped nothing{where} it equals {twin}")
        return lines

    @property
    def warnings(self) -> list[str]:
        """Of what may flatter the test figures."""
        seen, people, lines = self.data.seen_in_training, self.data.people, []
        if seen and seen["images"]:
            count = seen["images"] if people == "known" else f"At least {seen['images']}"
            lines.append(
                f"{count} of the {seen['of']} test {self.noun} ({seen['images'] / seen['of']:.1%}) "
                f"{'have a subject that' if self.is_of_features else 'show a person who'} is in "
                "training, which flatters these figures"
            )
        if self.is_of_features:
            if people != "known" or not seen:
                why = "are not all known" if people != "known" else "cannot be matched"
                lines.append(f"Subjects {why}, so a test sample may share one with a training one")
        elif people != "known" and not self.is_synthetic:
            lines.append(
                f"People are {people}, so a test image may show a person who is in training"
            )
        elif not seen and not self.is_synthetic:
            lines.append(
                "These people cannot be matched with those that the model or its starting weights "
                "trained on, so a test image may show one of them"
            )
        return lines if self.outcomes else []
