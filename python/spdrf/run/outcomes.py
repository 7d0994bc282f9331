"""A method's test predictions over all its finished folds, and the figures that sum them up."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spdrf.base.files import Json
from spdrf.net.methods import Method
from spdrf.run.pace_folder import calibration_in
from spdrf.run.run_folder import RunFolder
from spdrf.stats import intervals, metrics
from spdrf.stats.scores import Values

# The methods that the others are compared with, and the names of those differences.
CONTROLS = {"drf": "mae_minus_drf", "drf-long": "mae_minus_drf_long"}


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

    @staticmethod
    def of(run: RunFolder, method: Method, folds: list[int]) -> "Outcome":
        parts = []
        for fold in folds:
            pace = run.outcome(method, fold)
            labels, training, test = pace.columns("given_label", "training", "test")
            scores, rows = pace.scores(), np.flatnonzero(test)
            bounds = intervals.bounds(
                scores, calibration_in(pace.row()), labels[training].min() < 0
            )
            spread = np.sqrt(scores.variance), scores.log_likelihood, *bounds
            columns = labels, scores.age, *spread
            parts.append([rows, np.full(len(rows), fold), *(column[rows] for column in columns)])
        return Outcome(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def errors(self) -> Values:
        return np.abs(self.prediction.astype(np.float64) - self.label)

    @property
    def covered(self) -> Values:
        """100 or 0, or NaN where there is no interval."""
        inside = (self.low <= self.label) & (self.label <= self.high)
        return np.where(np.isnan(self.low), np.nan, 100.0 * inside)

    def figures(self, people: NDArray[np.int64], others: Mapping[str, "Outcome"]) -> Json:
        """`people` has an entry for each face of the data set."""
        figures: Json = metrics.summarise(self.label, self.prediction)
        if not len(self.row):
            return figures
        errors, person = self.errors, people[self.row]
        by_group = metrics.means_by_group(errors, self.label, metrics.age_group_edges(self.label))
        figures |= {
            "mae_interval": metrics.bootstrap(errors, person),
            "cs5_interval": metrics.bootstrap(100.0 * (errors <= 5), person),
            "fair": metrics.fair(by_group),
        }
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
        return figures
