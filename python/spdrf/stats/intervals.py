"""90% intervals, calibrated on people that a model never saw (split conformal prediction)."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from spdrf.stats.scores import Scores, Values

LEVEL = 0.9
DEVIATIONS = NormalDist().inv_cdf((1 + LEVEL) / 2)
FEWEST_FACES = 20
FACES_A_GROUP, MOST_GROUPS = 35, 6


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
    shape = _straight(errors, predictions, weights)
    groups = min(int(weights.sum()) // FACES_A_GROUP, MOST_GROUPS)
    if groups > 1:
        shape = _bent(shape, errors, predictions, weights, groups)
    level = min(LEVEL * (1 + 1 / float(weights.sum())), 1)
    factor = _quantile(errors / shape.half_width(predictions), level, weights)
    base, slope, least, *bends = (
        factor * x for x in (shape.base, shape.slope, shape.least, *shape.bends)
    )
    return Calibration(base, slope, least, shape.knots, bends)


def _straight(errors: Values, predictions: Values, weights: Values) -> Calibration:
    (spread, joint), _ = np.cov(predictions, errors, aweights=weights)
    slope = float(joint / spread) if spread > 0 else 0.0
    mean_error = float(np.average(errors, weights=weights))
    base = mean_error - slope * float(np.average(predictions, weights=weights))
    return Calibration(base, slope, max(mean_error / 8, 1e-12))


def _bent(
    line: Calibration, errors: Values, predictions: Values, weights: Values, groups: int
) -> Calibration:
    """Through the width that each group of predictions needs; beyond them, as steep as `line`."""
    order = np.argsort(predictions, kind="stable")
    below = np.cumsum(weights[order]) - weights[order]
    group = np.minimum((below / weights.sum() * groups).astype(int), groups - 1)
    ratios, knots, factors = errors / line.half_width(predictions), [], []
    for rows in (order[group == number] for number in range(groups)):
        knots.append(float(np.average(predictions[rows], weights=weights[rows])))
        factors.append(_quantile(ratios[rows], LEVEL, weights[rows]))
    if np.diff(knots).min() <= 1e-6 * np.ptp(knots) or not min(factors):
        return line
    widths = factors * line.half_width(np.array(knots))
    slopes = [factors[0] * line.slope, *np.diff(widths) / np.diff(knots), factors[-1] * line.slope]
    base = float(widths[0] - slopes[0] * knots[0])
    return Calibration(base, slopes[0], float(widths.min()) / 4, knots, np.diff(slopes).tolist())


def _quantile(values: Values, level: float, weights: Values) -> float:
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))


def bounds(scores: Scores, calibration: Calibration | None, signed: bool) -> tuple[Values, Values]:
    """Uncalibrated, the forest's own spread stands in. It is too narrow once the net overfits.

    Unless labels are `signed`, an interval stops at 0.
    """
    half = calibration.half_width(scores.age) if calibration else DEVIATIONS * scores.variance**0.5
    floor = -np.inf if signed else np.minimum(scores.age, 0)
    return np.maximum(scores.age - half, floor), scores.age + half
