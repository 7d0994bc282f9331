"""Estimates which labels are wrong, from predictions by models that never saw the person.

A label is right, and then its root is the prediction's plus Laplace noise; or it is wrong, and
then it lies anywhere in the labels' range. EM fits the noise's width and the share of wrong ones.
Wrong labels pull predictions towards the middle, so it also fits a line that undoes that.
"""

import math
from dataclasses import dataclass

import numpy as np

from spdrf.stats.scores import Target, Values
from spdrf.stats.selection import Selection

EM_ITERATIONS = 100
# A sample that is less likely than this to be right is capped.
LEAST_WEIGHT = 0.1
# Past this share, a poor model is likelier than so many wrong labels.
MOST_WRONG = 0.75
# The noise has a width of its own in each band of predictions.
LABELS_A_BAND, MOST_BANDS = 250, 5


@dataclass(frozen=True)
class WrongLabels:
    chance: Values  # That each label is wrong.
    share: float
    density: float  # Of a wrong label.

    def selection(self) -> Selection:
        """A sample weighs its chance of being right, which is a soft form of the paper's cap."""
        right = 1 - self.chance
        capped = right < min(LEAST_WEIGHT, float(right.max()))
        odds = LEAST_WEIGHT / (1 - LEAST_WEIGHT) * self.share / (1 - self.share)
        weight = np.where(capped, 0, right)
        log_epsilon = math.log(odds * self.density) if self.density else -math.inf
        return Selection(weight, capped, log_epsilon=log_epsilon, wrong_share=self.share)


def find_wrong_labels(labels: Values, predictions: Values, any_scale: bool = False) -> WrongLabels:
    """With `any_scale`, the noise may be on the labels themselves, if that is likelier."""
    if not np.ptp(labels):
        return WrongLabels(np.zeros(len(labels)), 0.0, 0.0)
    # Errors grow with age; on roots they have about one width.
    scales = [Target.square_root(labels), *([Target.standardised(labels)] if any_scale else [])]
    return max((_fit(labels, predictions, scale) for scale in scales), key=lambda fit: fit[1])[0]


def _fit(labels: Values, predictions: Values, scale: Target) -> tuple[WrongLabels, float]:
    """With the labels' log-likelihood."""
    targets, fitted = scale.of(labels), scale.of(predictions)
    density, stretch = 1 / float(np.ptp(labels)), scale.stretch(targets)
    ranks = np.argsort(np.argsort(predictions, kind="stable"))
    band = ranks * np.clip(len(labels) // LABELS_A_BAND, 1, MOST_BANDS) // len(labels)
    distance = np.abs(targets - fitted)
    share, width = 0.1, np.full(len(labels), np.median(distance))
    for _ in range(EM_ITERATIONS):
        width = np.maximum(width, 1e-3)
        # No label lies outside the range, so those inside have that much more of the noise's mass.
        inside = (
            1
            - sum(np.exp(-np.abs(end - fitted) / width) for end in (targets.min(), targets.max()))
            / 2
        )
        right = (
            (1 - share)
            * np.exp(-distance / width)
            / (2 * width * stretch * np.maximum(inside, 0.5))
        )
        chance = share * density / (share * density + right)
        share = float(np.clip(chance.mean(), 1e-6, MOST_WRONG))
        trust = 1 - chance + 1e-12
        # One step of least absolute deviations.
        pull = trust / np.maximum(distance, width / 4) / width / scale.stretch(fitted) ** 2
        fitted = scale.of(_line(predictions, labels, pull))
        distance = np.abs(targets - fitted)
        width = (np.bincount(band, trust * distance) / np.bincount(band, trust))[band]
    return WrongLabels(chance, share, density), float(np.log(share * density + right).sum())


def _line(predictions: Values, labels: Values, weights: Values) -> Values:
    """The labels, as the nearest straight function of the predictions."""
    shares = weights / weights.sum()
    offsets = predictions - (shares * predictions).sum()
    spread = (shares * offsets**2).sum()
    slope = (shares * offsets * labels).sum() / spread if spread > 0 else 0
    return np.asarray((shares * labels).sum() + slope * offsets)
