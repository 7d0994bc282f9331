"""A finished run, as a report sees it."""

from dataclasses import dataclass
from pathlib import Path

from spdrf.base.files import Json
from spdrf.net.backend import Message
from spdrf.net.methods import Method
from spdrf.net.prototxt import PaceParameter, parse_prototxt
from spdrf.run import migration
from spdrf.run.outcomes import Outcome
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.results import describe_leaks, folds_run
from spdrf.run.run_folder import RunFolder


@dataclass(frozen=True)
class ReportedRun:
    name: str
    folder: RunFolder
    results: Json
    methods: dict[str, Method]
    outcomes: dict[str, Outcome]  # Of the methods that have test faces.
    net: Message

    @staticmethod
    def read(path: Path, name: str) -> "ReportedRun":
        folder = migration.open_run(path)
        results, defined = folder.read_json("results.json"), folder.methods()
        methods = {name: defined[name] for name in results["methods"] if name in defined}
        outcomes = {
            name: Outcome.of(folder, method, [x["fold"] for x in results["methods"][name]["folds"]])
            for name, method in methods.items()
            if results["methods"][name]["n"]
        }
        return ReportedRun(name, folder, results, methods, outcomes, folder.net())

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
