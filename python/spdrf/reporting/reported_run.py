"""One of a report's runs or evaluations, with the name that it has there."""

from dataclasses import dataclass

from spdrf.run.results import Results
from spdrf.run.stored_results import Definitions


@dataclass(frozen=True)
class ReportedRun:
    name: str
    results: Results
    definitions: Definitions | None  # None for an evaluation, which trained nothing.

    @property
    def distinct(self) -> list[str]:
        """Its methods, but for those that only repeat another."""
        repeats = self.results.repeats
        return [name for name in self.results.methods if name not in repeats]

    @property
    def unit(self) -> str:
        return ", years" if self.results.settings["labels_are_ages"] else ""
