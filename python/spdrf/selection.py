"""Which samples a pace trains on."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spdrf.errors import SpdrfError


@dataclass(frozen=True)
class Scores:
    """What a model says of each face. The fields are ForestPrediction's tops, in order."""

    mean: NDArray[np.float32]
    variance: NDArray[np.float32]
    entropy: NDArray[np.float32]
    log_likelihood: NDArray[np.float32]


@dataclass(frozen=True)
class Selection:
    selected: NDArray[np.bool_]
    # Selected samples have ln p + threshold >= 0. This is the paper's lambda.
    threshold: float = math.inf
    epsilon: float = 0.0
    capped: int = 0


def pace_shares(first: float, step: float) -> list[float]:
    later_paces = math.ceil(round((1 - first) / step, 3))
    return [round(first + pace * step, 9) for pace in range(later_paces)] + [1.0]


def epsilon_for_share(log_likelihood: NDArray[np.floating], share: float) -> float:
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


def select(log_likelihood: NDArray[np.floating], share: float, epsilon: float) -> Selection:
    """Take the most likely `share` of the samples, at least one, but none that is capped."""
    scores = log_likelihood.astype(np.float64)
    capped = int(np.count_nonzero(scores <= math.log(epsilon))) if epsilon > 0 else 0
    if capped == len(scores):
        raise SpdrfError(
            f"epsilon {epsilon:g} caps every training sample: the highest likelihood is "
            f"{math.exp(scores.max()):g}. Lower it in pace.prototxt, or use capped_share"
        )
    count = min(max(round(share * len(scores)), 1), len(scores) - capped)
    best = np.argsort(-scores, kind="stable")[:count]
    selected = np.zeros(len(scores), bool)
    selected[best] = True
    return Selection(selected, float(-scores[best[-1]]), epsilon, capped)
