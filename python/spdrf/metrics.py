"""How far predictions are from labels."""

import numpy as np
from numpy.typing import NDArray


def summarise(labels: NDArray[np.floating], predictions: NDArray[np.floating]) -> dict[str, float]:
    """The mean absolute error, and CS(5): the percentage of errors of at most 5."""
    if not len(labels):
        return {"n": 0}
    errors = np.abs(predictions.astype(np.float64) - labels)
    return {"mae": float(errors.mean()), "cs5": float(100 * (errors <= 5).mean()), "n": len(errors)}
