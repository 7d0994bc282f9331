"""Tells whether labels are ages, and which of them cannot be."""

import numpy as np
from numpy.typing import NDArray

OLDEST = 122


def are_impossible(labels: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (labels < 0) | (labels > OLDEST)


def look_like_ages(labels: NDArray[np.float64]) -> bool:
    """Slips and codes such as 999, 2014 or -1 are few, or far off. An angle or a score runs on."""
    outside = are_impossible(labels)
    if outside.mean() > 0.75 or labels[~outside].max() <= 1:
        return False
    near = labels[outside & (labels >= -3 * OLDEST) & (labels <= 3 * OLDEST)]
    distinct, share = len(np.unique(near)), len(near) / len(labels)
    return not ((distinct >= 8 and share > 0.05) or (distinct >= 3 and share > 1 / 3))
