"""A method's test predictions over all its finished folds, and the figures that sum them up."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spdrf.base.files import Json
from spdrf.data.groups import Groups
from spdrf.rules import Method
from spdrf.run.pace_folder import calibration_in
from spdrf.run.run_folder import RunFolder
from spdrf.stats import familiarity, intervals, metrics
from spdrf.stats.scores import Scores, Values
from spdrf.stats.splits import Mask

# The methods that the others are compared with, and the names of those differences.
CONTROLS = {
    "drf": "mae_minus_drf",
    "drf-long": "mae_minus_drf_long",
    "drf-median": "mae_minus_drf_median",
    "drf-capped": "mae_minus_drf_capped",
}


def controls_of(method: Method) -> list[str]:
    applies = {
        "drf-median": method.cross_fits,
        "drf-capped": method.capped,
    }
    return [name for name in CONTROLS if applies.get(name, True)]


@dataclass(frozen=True)
class Outcome:
    """One entry for each test face of each fold."""

    row: NDArray[np.int64]  # In the data set.
    fold: NDArray[np.int64]
    label: Values
    prediction: Values
    std: Values
    log_likelihood: Values
    low: Values
    high: Values
    unfamiliar: Values  # 1 or 0, or NaN where the model cannot tell.

    @staticmethod
    def of(run: RunFolder, method: Method, folds: list[int]) -> "Outcome":
        parts = []
        for fold in folds:
            pace = run.outcome(method, fold)
            labels, training, test = pace.columns("given_label", "training", "test")
            scores, signed = pace.scores(), labels[training].min() < 0
            row = pace.row()
            bounds = intervals.bounds(scores, calibration_in(row), signed)
            own = Outcome.of_scores(
                test, fold, labels, scores, bounds, row.get("farthest_familiar")
            )
            parts.append(vars(own).values())
        return Outcome(*map(np.concatenate, zip(*parts, strict=True)))

    @staticmethod
    def of_scores(
        test: Mask,
        fold: int,
        labels: Values,
        scores: Scores,
        bounds: tuple[Values, Values],
        farthest_familiar: float | None,
    ) -> "Outcome":
        rows, marks = np.flatnonzero(test), familiarity.marks(scores.distance, farthest_familiar)
        deviation = np.sqrt(scores.variance)
        columns = labels, scores.age, deviation, scores.log_likelihood, *bounds, marks
        return Outcome(rows, np.full(len(rows), fold), *(column[rows] for column in columns))

    @property
    def biases(self) -> Values:
        return self.prediction.astype(np.float64) - self.label

    @property
    def errors(self) -> Values:
        return np.abs(self.biases)

    @property
    def covered(self) -> Values:
        """100 or 0, or NaN where there is no interval."""
        inside = (self.low <= self.label) & (self.label <= self.high)
        return np.where(np.isnan(self.low), np.nan, 100.0 * inside)

    def figures(
        self,
        people: NDArray[np.int64],
        others: Mapping[str, "Outcome"],
        groups: Groups,
        in_years: bool = True,
    ) -> Json:
        """`people`, and each column of `groups`, has an entry for each face of the data set."""
        figures: Json = metrics.summarise(self.label, self.prediction, in_years)
        if not len(self.row):
            return figures
        errors, person = self.errors, people[self.row]
        by_group = metrics.means_by_group(errors, self.label, metrics.age_group_edges(self.label))
        figures |= {
            "mae_interval": metrics.bootstrap(errors, person),
            "cs5_interval": metrics.bootstrap(100.0 * (errors <= 5), person) if in_years else None,
            "fair": metrics.fair(by_group),
            "bias": float(self.biases.mean()),
        }
        if not np.isnan(self.unfamiliar).any():
            figures["unfamiliar"] = 100 * float(self.unfamiliar.mean())
        if not np.isnan(self.low).any():
            figures["coverage"] = float(self.covered.mean())
            quarters = np.array_split(
                self.covered[np.argsort(self.prediction)], min(4, len(errors))
            )
            figures["coverage_by_quarter"] = [float(quarter.mean()) for quarter in quarters]
            figures["interval_width"] = float((self.high - self.low).mean())
        for control, name in CONTROLS.items():
            other = others.get(control, self)
            if other is not self and (shared := np.isin(self.fold, other.fold)).any():
                gap = errors[shared] - other.errors[np.isin(other.fold, self.fold)]
                figures[name] = float(gap.mean())
                figures[f"{name}_interval"] = metrics.bootstrap(gap, person[shared])
        if groups:
            figures["groups"] = {
                column: self._by_group(np.array(values)[self.row], person)
                for column, values in groups.items()
            }
        return figures

    def _by_group(self, group: NDArray[np.str_], person: NDArray[np.int64]) -> Json:
        measures = {"mae": self.errors, "bias": self.biases, "coverage": self.covered}
        found: Json = {}
        for name in np.unique(group).tolist():
            own = group == name
            found[name] = {"n": int(own.sum())}
            for measure, values in measures.items():
                if not np.isnan(values[own]).any():
                    found[name][measure] = float(values[own].mean())
                    found[name][f"{measure}_interval"] = metrics.bootstrap(values[own], person[own])
        return found
