"""Tells whether labels are ages, and which of them cannot be."""

import numpy as np
from numpy.typing import NDArray

OLDEST = 122
SCORES_SHARE = 0.9  # Labels are scores if more than this share are 0 to 1.
NARROW_SPAN = 10  # Ages that span less may be classes or ratings.


def are_impossible(labels: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (labels < 0) | (labels > OLDEST)


def look_like_ages(labels: NDArray[np.float64]) -> bool:
    """Slips and codes such as 999, 2014 or -1 are few, or far off. An angle or a score runs on."""
    outside = are_impossible(labels)
    if outside.all() or (labels[~outside] <= 1).mean() > SCORES_SHARE:
        return False
    near = outside & (np.abs(labels) <= 3 * OLDEST)
    mostly_beyond = outside.mean() > 0.75 and len(np.unique(labels[outside])) >= 4
    runs_on = near.mean() > 0.25 and len(np.unique(labels[near])) >= 8
    return not (mostly_beyond or runs_on)


def are_years_apart(labels: NDArray[np.float64], are_ages: bool) -> bool:
    """Whether an error of five years means anything."""
    return are_ages and bool(np.ptp(labels) >= NARROW_SPAN)
