"""Which samples a pace trains on."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from spdrf.base.errors import SpdrfError
from spdrf.stats.scores import Values

# For ages, frequencies are smoothed over about two years each way.
BALANCE_BINS, BALANCE_SMOOTHING = 100, 3
FEWEST_REPEATS, MOST_REPEATS = 2, 40


@dataclass(frozen=True)
class Selection:
    """What one pace trains on. Each array has one entry for each training sample.

    Attributes:
        weight: The factor of each sample's loss. Those of weight 0 are never drawn.
        capped: Those that are left out as wrong, and that the report shows as such.
        threshold: The paper's lambda: the last sample selected has merit + threshold = 0.
        log_epsilon: The logarithm of the density at which samples were capped.
        repeats: How often each is drawn in an epoch, or None for once.
        wrong_share: The share of the labels that seem wrong, where that is estimated.
    """

    weight: Values
    capped: NDArray[np.bool_]
    threshold: float = math.inf
    log_epsilon: float = -math.inf
    repeats: NDArray[np.int64] | None = None
    wrong_share: float | None = None

    @property
    def epsilon(self) -> float:
        """The density at which samples were capped."""
        return math.exp(self.log_epsilon)

    @property
    def selected(self) -> NDArray[np.bool_]:
        """The samples whose weight is above 0."""
        return self.weight > 0


def pace_shares(first: float, step: float) -> list[float]:
    later_paces = math.ceil(round((1 - first) / step, 3))
    return [round(first + pace * step, 9) for pace in range(later_paces)] + [1.0]


def log_epsilon_for_share(log_likelihood: Values, share: float) -> float:
    """The logarithm of the density that caps the least likely `share` of the samples."""
    ordered = np.sort(log_likelihood).astype(np.float64)
    first_kept = ordered[min(round(share * len(ordered)), len(ordered) - 1)]
    below = ordered[ordered < first_kept]  # Samples that tie with that one are kept too.
    return float(below[-1] + first_kept) / 2 if len(below) else -math.inf


def capped_by(log_likelihood: Values, log_epsilon: float) -> NDArray[np.bool_]:
    capped = log_likelihood.astype(np.float64) <= log_epsilon
    if capped.all():
        raise SpdrfError(
            f"epsilon {math.exp(log_epsilon):g} caps every training sample: the highest "
            f"likelihood is {math.exp(log_likelihood.max()):g}. Lower it in pace.prototxt"
        )
    return capped


def take_best(
    merit: Values,
    share: float,
    capped: NDArray[np.bool_] | None = None,
    staying: NDArray[np.bool_] | None = None,
    soft_share: float = 0.0,
) -> Selection:
    """Select the samples of greatest merit.

    Args:
        merit: One number for each sample.
        share: The share of them to take. At least one is taken, unless all are capped.
        capped: Those that are never taken.
        staying: Those that rank first, whatever their merit.
        soft_share: The weights of this last-ranked share of the taken fall towards 0.
    """
    scores = merit.astype(np.float64)
    capped = np.zeros(len(scores), bool) if capped is None else capped
    count = min(max(round(share * len(scores)), 1), int((~capped).sum()))
    best = np.lexsort((-scores, capped if staying is None else ~staying, capped))[:count]
    weight = np.zeros(len(scores), np.float32)
    if not count:
        return Selection(weight, capped)
    weight[best] = np.minimum(np.arange(count, 0, -1) / (round(soft_share * count) + 1), 1)
    return Selection(weight, capped, float(-scores[best[-1]]))


def with_repeats(selection: Selection, entropy: Values, share: float) -> Selection:
    """Draw the most uncertain `share` of the selected samples twice in an epoch."""
    rows = np.flatnonzero(selection.selected)
    repeats = np.ones(len(entropy), np.int64)
    repeats[rows[np.argsort(-entropy[rows], kind="stable")[: round(share * len(rows))]]] = 2
    return replace(selection, repeats=repeats)


def balanced(selection: Selection, labels: Values, power: float) -> Selection:
    """Draw each sample as often as its label's frequency to the power of minus `power`."""
    bins = np.rint((labels - labels.min()) / (np.ptp(labels) or 1) * BALANCE_BINS).astype(int)
    apart = np.subtract.outer(*[np.arange(BALANCE_BINS + 1)] * 2) / BALANCE_SMOOTHING
    frequency = np.exp(-(apart**2) / 2) @ np.bincount(bins, selection.weight, BALANCE_BINS + 1)
    rarity = (frequency.max() / np.maximum(frequency[bins], 1e-9)) ** power
    repeats = np.rint(np.minimum(FEWEST_REPEATS * rarity, MOST_REPEATS)).astype(np.int64)
    return replace(
        selection, repeats=repeats * (1 if selection.repeats is None else selection.repeats)
    )
