"""Tells whether labels are ages, and which of them cannot be."""

import numpy as np
from numpy.typing import NDArray

OLDEST = 122


def are_impossible(labels: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (labels < 0) | (labels > OLDEST)


def look_like_ages(labels: NDArray[np.float64]) -> bool:
    """Slips and codes such as 999, 2014 or -1 are few, or far off. An angle or a score runs on."""
    outside = are_impossible(labels)
    if outside.all() or labels[~outside].max() <= 1:
        return False
    near = outside & (np.abs(labels) <= 3 * OLDEST)
    mostly_beyond = outside.mean() > 0.75 and len(np.unique(labels[outside])) >= 4
    runs_on = near.mean() > 0.25 and len(np.unique(labels[near])) >= 8
    return not (mostly_beyond or runs_on)
