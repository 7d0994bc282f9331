"""A finished run, as a report sees it."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from spdrf.base.files import Json
from spdrf.data import names
from spdrf.net import nets
from spdrf.net.backend import Message
from spdrf.net.pace_pb2 import PaceParameter
from spdrf.net.recipe import parse_prototxt, read_net
from spdrf.run.outcomes import Outcome
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.run_folder import RunFolder
from spdrf.stats.splits import linked_groups


@dataclass(frozen=True)
class ReportedRun:
    name: str
    folder: RunFolder
    results: Json
    methods: dict[str, Message]
    outcomes: dict[str, Outcome]  # Of the methods that have test faces.
    net: Message

    @staticmethod
    def read(path: Path, name: str) -> "ReportedRun":
        folder = RunFolder(path)
        folder.settings()
        results, defined = folder.read_json("results.json"), folder.methods()
        methods = {name: defined[name] for name in results["methods"] if name in defined}
        outcomes = {
            name: Outcome.of(folder, method, [x["fold"] for x in results["methods"][name]["folds"]])
            for name, method in methods.items()
            if results["methods"][name]["n"]
        }
        if results["settings"]["format"] == 1:
            _complete_format_1(results, outcomes, path / "predictions.csv")
        return ReportedRun(name, folder, results, methods, outcomes, read_net(folder.net))

    @property
    def settings(self) -> Json:
        return dict(self.results["settings"])

    @property
    def examples(self) -> Json | None:
        stored = (self.folder.path / "examples.json").exists()
        return self.folder.read_json("examples.json") if stored else None

    @property
    def recipe_files(self) -> dict[str, str]:
        files = sorted(self.folder.path.glob("recipe/[!.]*.prototxt"))
        return {file.name: file.read_text(encoding="utf-8") for file in files}

    @property
    def pace_settings(self) -> Message:
        return parse_prototxt(self.folder.path / "recipe/pace.prototxt", PaceParameter())

    @property
    def forest(self) -> Message:
        return nets.layers_of(self.net, nets.ROUTING)[0]

    def folds(self, method: str) -> list[Json]:
        return list(self.results["methods"][method]["folds"])

    def first_paces(self, method: str) -> list[PaceFolder]:
        return self.folder.paces(self.methods[method], self.folds(method)[0]["fold"])

    def first_outcome(self, method: str) -> PaceFolder:
        return self.folder.outcome(self.methods[method], self.folds(method)[0]["fold"])


def _complete_format_1(results: Json, outcomes: dict[str, Outcome], predictions: Path) -> None:
    """Its results.json has no intervals, but its predictions.csv has all that they need."""
    with predictions.open(encoding="utf-8", newline="") as file:
        table = list(csv.DictReader(file))
    paths, subjects = ([row[column] for row in table] for column in ("path", "subject"))
    faces = 0
    if outcomes:
        rows = np.concatenate([outcome.row for outcome in outcomes.values()])
        faces = int(rows.max()) + 1
        people = np.zeros(faces, np.int64)
        people[rows] = linked_groups(subjects, paths)
        for name, outcome in outcomes.items():
            results["methods"][name] |= outcome.figures(people, outcomes.get("drf"))
    results |= {"data_set": names.kind_of(paths), "faces": faces}
