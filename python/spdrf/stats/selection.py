"""Which samples a pace trains on."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from spdrf.base.errors import SpdrfError
from spdrf.stats.scores import Values


@dataclass(frozen=True)
class Selection:
    weight: Values
    capped: NDArray[np.bool_]
    # The last sample selected has merit + threshold = 0. This is the paper's lambda.
    threshold: float = math.inf
    epsilon: float = 0.0
    repeats: NDArray[np.int64] | None = None
    wrong_share: float | None = None  # Of the labels, where the method estimates it.

    @staticmethod
    def of(chosen: NDArray[np.bool_]) -> "Selection":
        return Selection(chosen.astype(np.float32), np.zeros_like(chosen))

    @property
    def selected(self) -> NDArray[np.bool_]:
        return self.weight > 0


def pace_shares(first: float, step: float) -> list[float]:
    later_paces = math.ceil(round((1 - first) / step, 3))
    return [round(first + pace * step, 9) for pace in range(later_paces)] + [1.0]


def epsilon_for_share(log_likelihood: Values, share: float) -> float:
    """The density that caps the least likely `share` of the samples."""
    count = min(round(share * len(log_likelihood)), len(log_likelihood) - 1)
    if count == 0:
        return 0.0
    ordered = np.sort(log_likelihood).astype(np.float64)
    # Samples that tie with the first one kept are kept too.
    below = ordered[ordered < ordered[count]]
    if not len(below):
        return 0.0
    return max(math.exp((below[-1] + ordered[count]) / 2), np.finfo(np.float64).tiny.item())


def select(
    log_likelihood: Values,
    share: float,
    epsilon: float,
    merit: Values | None = None,
    staying: NDArray[np.bool_] | None = None,
    soft_share: float = 0.0,
) -> Selection:
    """Take the best `share` of the samples, at least one, but none that is capped.

    They rank by `merit`, or else by likelihood; those `staying` come first. The weights of the
    last `soft_share` of them fall towards 0.
    """
    scores = (log_likelihood if merit is None else merit).astype(np.float64)
    capped = np.zeros(len(scores), bool)
    if epsilon > 0:
        capped = log_likelihood.astype(np.float64) <= math.log(epsilon)
    if capped.all():
        raise SpdrfError(
            f"epsilon {epsilon:g} caps every training sample: the highest likelihood is "
            f"{math.exp(log_likelihood.max()):g}. Lower it in pace.prototxt, or use capped_share"
        )
    count = min(max(round(share * len(scores)), 1), int((~capped).sum()))
    best = np.lexsort((-scores, capped if staying is None else ~staying, capped))[:count]
    weight = np.zeros(len(scores), np.float32)
    weight[best] = np.minimum(np.arange(count, 0, -1) / (round(soft_share * count) + 1), 1)
    return Selection(weight, capped, float(-scores[best[-1]]), epsilon)


def with_repeats(selection: Selection, entropy: Values, share: float) -> Selection:
    """Draw the most uncertain `share` of the selected samples twice in an epoch."""
    rows = np.flatnonzero(selection.selected)
    repeats = np.ones(len(entropy), np.int64)
    repeats[rows[np.argsort(-entropy[rows], kind="stable")[: round(share * len(rows))]]] = 2
    return replace(selection, repeats=repeats)
