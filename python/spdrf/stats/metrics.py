"""How far predictions are from labels, and how sure we can be of that."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spdrf.stats.scores import Values

RESAMPLINGS = 1000
# With fewer, a bootstrap's intervals are far too narrow.
FEWEST_PEOPLE = 20
# Beyond this many people the bootstrap draws blocks of them, which has the same spread.
MOST_BLOCKS = 4096
MOST_AGE_GROUPS = 12


def summarise(labels: Values, predictions: Values, in_years: bool = True) -> dict[str, Any]:
    """The mean absolute error and, for years, CS(5): the percentage of errors of at most 5."""
    if not len(labels):
        return {"n": 0}
    errors = np.abs(predictions.astype(np.float64) - labels)
    within_five = cumulative_score(errors, 5) if in_years else None
    return {"mae": float(errors.mean()), "cs5": within_five, "n": len(errors)}


def cumulative_score(errors: Values, level: float) -> float:
    return float(100 * (errors <= level).mean())


def bootstrap(values: Values, people: NDArray[np.int64]) -> list[float] | None:
    """A 95% interval of the mean, drawing whole people, whose errors go together."""
    distinct, person = np.unique(people, return_inverse=True)
    if len(distinct) < FEWEST_PEOPLE:
        return None
    random = np.random.default_rng(0)
    block = random.permutation(len(distinct))[person] % MOST_BLOCKS
    sums, counts = np.bincount(block, values), np.bincount(block)
    drawn = random.integers(len(sums), size=(RESAMPLINGS, len(sums)), dtype=np.int32)
    means = sums[drawn].sum(1) / counts[drawn].sum(1)
    return [float(bound) for bound in np.quantile(means, [0.025, 0.975])]


def age_group_edges(labels: Values) -> Values:
    """Decades, for ages; for other labels, the power of ten that gives a like number of groups."""
    width = 10 ** np.ceil(np.log10((float(np.ptp(labels)) or 1.0) / MOST_AGE_GROUPS))
    return np.asarray(
        width * np.arange(np.floor(labels.min() / width), np.floor(labels.max() / width) + 2)
    )


def means_by_group(values: Values, labels: Values, edges: Values) -> Values:
    """NaN for an empty group."""
    group = np.searchsorted(edges[1:-1], labels, side="right")
    counts = np.bincount(group, minlength=len(edges) - 1)
    return np.asarray(np.bincount(group, values, len(counts)) / np.where(counts, counts, np.nan))


def fair(group_errors: Values) -> float | None:
    """SPUDRFs' FAIR: the mean over pairs of groups of the lesser error over the greater."""
    pairs = itertools.combinations(np.sort(group_errors[~np.isnan(group_errors)]), 2)
    ratios = [low / high if high else 1.0 for low, high in pairs]
    return float(np.mean(ratios)) if ratios else None
