"""Estimates which labels are wrong, from predictions by models that never saw the person.

A label is right, and then its root is the prediction's plus Laplace noise; or it is wrong, and
then it lies anywhere in the labels' range. EM fits the noise's width and the share of wrong ones.
Wrong labels pull predictions towards the middle, so it also fits a line that undoes that.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spdrf.stats.scores import Target, Values
from spdrf.stats.selection import Selection

EM_ITERATIONS = 100
MOST_FITTED = 200_000  # More would take time and memory, and tell no more of eight numbers.
LEAST_WIDTH = 1e-3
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
    density, ends = 1 / float(np.ptp(labels)), scale.of(np.array([labels.min(), labels.max()]))
    order = np.argsort(predictions, kind="stable")
    band = np.argsort(order) * np.clip(len(labels) // LABELS_A_BAND, 1, MOST_BANDS) // len(labels)

    def density_if_right(share: float, targets: Values, fitted: Values, width: Values) -> Values:
        # No label lies outside the range, so those inside have that much more of the noise's mass.
        inside = 1 - sum(np.exp(-np.abs(end - fitted) / width) for end in ends) / 2
        total = 2 * width * scale.stretch(targets) * np.maximum(inside, 0.5)
        return np.asarray((1 - share) * np.exp(-np.abs(targets - fitted) / width) / total)

    # Evenly over the predictions, so that every band has its share.
    step = math.ceil(len(labels) / MOST_FITTED)
    rows = order[::step] if step > 1 else slice(None)
    own, predicted, bands = labels[rows], predictions[rows], band[rows]
    targets, fitted = scale.of(own), scale.of(predicted)
    distance = np.abs(targets - fitted)
    share, widths = 0.1, np.full(MOST_BANDS, max(np.median(distance), LEAST_WIDTH))
    for _ in range(EM_ITERATIONS - 1):
        width = widths[bands]
        chance = (
            share * density / (share * density + density_if_right(share, targets, fitted, width))
        )
        share = float(np.clip(chance.mean(), 1e-6, MOST_WRONG))
        trust = 1 - chance + 1e-12
        # One step of least absolute deviations.
        pull = trust / np.maximum(distance, width / 4) / width / scale.stretch(fitted) ** 2
        line = _line(predicted, own, pull)
        fitted = scale.of(line(predicted))
        distance = np.abs(targets - fitted)
        widths = np.bincount(bands, trust * distance) / np.bincount(bands, trust)
        widths = np.maximum(widths, LEAST_WIDTH)
    right = density_if_right(share, scale.of(labels), scale.of(line(predictions)), widths[band])
    chance = share * density / (share * density + right)
    found = WrongLabels(chance, float(np.clip(chance.mean(), 1e-6, MOST_WRONG)), density)
    return found, float(np.log(found.share * density + right).sum())


def _line(predictions: Values, labels: Values, weights: Values) -> Callable[[Values], Values]:
    """The nearest straight function from the predictions to the labels."""
    shares = weights / weights.sum()
    centre, level = (shares * predictions).sum(), (shares * labels).sum()
    offsets = predictions - centre
    spread = (shares * offsets**2).sum()
    slope = (shares * offsets * labels).sum() / spread if spread > 0 else 0
    return lambda values: np.asarray(level + slope * (values - centre))
