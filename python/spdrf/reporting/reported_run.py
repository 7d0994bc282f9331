"""A finished run or an evaluation, as a report sees it."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json, read_csv, read_json
from spdrf.data.people import person_keys
from spdrf.net.backend import Message
from spdrf.net.methods import Method
from spdrf.net.prototxt import MethodParameter, PaceParameter, parse_prototxt
from spdrf.net.recipe import read_fields
from spdrf.net.recipe_fields import RecipeFields
from spdrf.run import migration
from spdrf.run.outcomes import Outcome
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.results import NUMBERS, describe_leaks, folds_run
from spdrf.run.run_folder import RunFolder
from spdrf.stats.splits import linked_groups


@dataclass(frozen=True)
class ReportedRun:
    name: str
    folder: RunFolder
    results: Json
    methods: dict[str, Method]
    outcomes: dict[str, Outcome]  # Of the methods that have test faces.
    net: Message  # None for an evaluation, which trained nothing.

    @staticmethod
    def read(path: Path, name: str) -> "ReportedRun":
        if not RunFolder(path).exists and (path / "results.json").exists():
            return ReportedRun._of_evaluation(path, name)
        folder = migration.open_run(path)
        results, defined = folder.read_json("results.json"), folder.methods()
        methods = {name: defined[name] for name in results["methods"] if name in defined}
        outcomes = {
            name: Outcome.of(folder, method, [x["fold"] for x in results["methods"][name]["folds"]])
            for name, method in methods.items()
            if results["methods"][name]["n"]
        }
        return ReportedRun(name, folder, results, methods, outcomes, folder.net())

    @staticmethod
    def _of_evaluation(path: Path, name: str) -> "ReportedRun":
        results = read_json(path / "results.json")
        try:
            method = Method.of(MethodParameter(**results["model_method"]))
            rows = read_csv(path / "predictions.csv")
            numbers = (np.array([float(row[x] or "nan") for row in rows]) for x in NUMBERS)
            outcome = Outcome(np.arange(len(rows)), np.zeros(len(rows), int), *numbers)
            if len(rows) != results["methods"][method.name]["n"]:
                raise ValueError("rows are missing")
        except (KeyError, ValueError, TypeError) as error:
            raise SpdrfError(
                f"{path} is not the folder of a run, nor a whole evaluation"
            ) from error
        return ReportedRun(
            name, RunFolder(path), results, {method.name: method}, {method.name: outcome}, None
        )

    @cached_property
    def _predictions(self) -> list[dict[str, str]]:
        return read_csv(self.folder.path / "predictions.csv")

    def tested(self, method: str) -> list[tuple[str, str]]:
        """Each test face's path and fold, in the order of the method's outcome."""
        rows = (row for row in self._predictions if row["method"] == method)
        return [(row["path"], row["fold"] if self.net else "") for row in rows]

    def people(self, method: str) -> NDArray[np.int64]:
        rows = [row for row in self._predictions if row["method"] == method]
        return linked_groups(person_keys([x["subject"] for x in rows]), [x["path"] for x in rows])

    @cached_property
    def recipe_fields(self) -> RecipeFields | None:
        with suppress(SpdrfError):
            return read_fields(self.folder.path / "recipe")[0]
        return None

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
    def unit(self) -> str:
        return ", years" if self.settings["labels_are_ages"] else ""

    @property
    def warnings(self) -> list[str]:
        return describe_leaks(self.results)

    def folds_run(self, method: str) -> str:
        return folds_run(self.results, method)

    def folds(self, method: str) -> list[Json]:
        return list(self.results["methods"][method]["folds"])

    def first_paces(self, method: str) -> list[PaceFolder]:
        return self.folder.paces(self.methods[method], self.folds(method)[0]["fold"])

    def first_outcome(self, method: str) -> PaceFolder:
        return self.folder.outcome(self.methods[method], self.folds(method)[0]["fold"])
