"""90% intervals, calibrated on people that a model never saw (split conformal prediction)."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from spdrf.stats.scores import Scores, Values

LEVEL = 0.9
DEVIATIONS = NormalDist().inv_cdf((1 + LEVEL) / 2)
FEWEST_FACES = 20


@dataclass(frozen=True)
class Calibration:
    """An interval's half-width is `base + slope * prediction`, but no less than `least`.

    Past each of the `knots`, the slope changes by that knot's value in `bends`.
    """

    base: float
    slope: float
    least: float
    knots: Sequence[float] = ()
    bends: Sequence[float] = ()

    def half_width(self, predictions: Values) -> Values:
        width = self.base + self.slope * predictions
        for knot, bend in zip(self.knots, self.bends, strict=True):
            width = width + bend * np.maximum(predictions - knot, 0)
        return np.maximum(width, self.least)


def calibrate(labels: Values, predictions: Values, weights: Values) -> Calibration:
    """`weights` say how far each label is trusted."""
    predictions = predictions.astype(np.float64)
    errors = np.abs(labels - predictions)
    (spread, joint), _ = np.cov(predictions, errors, aweights=weights)
    slope = joint / spread if spread > 0 else 0.0
    mean_error = np.average(errors, weights=weights)
    base = mean_error - slope * np.average(predictions, weights=weights)
    least = max(mean_error / 4, 1e-12)
    ratios = errors / Calibration(base, slope, least).half_width(predictions)
    level = min(LEVEL * (1 + 1 / weights.sum()), 1)
    factor = np.quantile(ratios, level, weights=weights, method="inverted_cdf")
    return Calibration(float(factor * base), float(factor * slope), float(factor * least))


def bounds(scores: Scores, calibration: Calibration | None, signed: bool) -> tuple[Values, Values]:
    """Uncalibrated, the forest's own spread stands in. It is too narrow once the net overfits.

    Unless labels are `signed`, an interval stops at 0.
    """
    half = calibration.half_width(scores.age) if calibration else DEVIATIONS * scores.variance**0.5
    floor = -np.inf if signed else np.minimum(scores.age, 0)
    return np.maximum(scores.age - half, floor), scores.age + half
