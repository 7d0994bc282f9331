"""Seeded training and test sides, and label noise."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from spdrf.errors import SpdrfError

PROTOCOLS = ("lopo", "random", "subject", "none")
DEFAULT_FOLDS = 5
RANDOM_TEST_SHARE = 0.2


def linked_groups(*keys: Sequence[str]) -> NDArray[np.int64]:
    """Number the samples so that any two that share a key, even through others, are equal.

    An empty key links nothing.
    """
    parent = list(range(len(keys[0])))

    def root(sample: int) -> int:
        while parent[sample] != sample:
            parent[sample] = parent[parent[sample]]
            sample = parent[sample]
        return sample

    for column in keys:
        first_with: dict[str, int] = {}
        for sample, key in enumerate(column):
            if key:
                low, high = sorted((root(first_with.setdefault(key, sample)), root(sample)))
                parent[high] = low
    return np.unique([root(sample) for sample in range(len(parent))], return_inverse=True)[1]


def held_out_rows(
    protocol: str, folds: int | None, subjects: Sequence[str], photos: Sequence[str], seed: int
) -> list[NDArray[np.int64]]:
    """Each fold's test rows; all others train. Copies of a photograph always stay together."""
    if protocol not in PROTOCOLS:
        raise SpdrfError(f"protocol must be one of {', '.join(PROTOCOLS)}, not '{protocol}'")
    if folds is not None and protocol in ("lopo", "none"):
        raise SpdrfError(f"protocol {protocol} takes no number of folds")
    if protocol == "none":
        return [np.empty(0, np.int64)]
    if protocol == "lopo" and not all(subjects):
        raise SpdrfError("protocol lopo needs every face's person, which this data set lacks")

    groups = linked_groups(photos) if protocol == "random" else linked_groups(subjects, photos)
    count = int(groups.max()) + 1
    folds = count if protocol == "lopo" else DEFAULT_FOLDS if folds is None else folds
    if folds < (1 if protocol == "random" else 2) and protocol != "lopo":
        raise SpdrfError(f"{folds} is too few folds for protocol {protocol}")
    needed = 2 if protocol == "random" else max(folds, 2)
    if count < needed:
        raise SpdrfError(
            f"protocol {protocol} needs {needed} people or distinct photographs, but there are "
            f"{count}; use fewer --folds, or --protocol none"
        )
    random = np.random.default_rng(seed)
    if protocol == "random":
        held_out = max(1, round(RANDOM_TEST_SHARE * count))
        return [np.flatnonzero(random.permutation(count)[groups] < held_out) for _ in range(folds)]
    fold_of = groups if protocol == "lopo" else random.permutation(count)[groups] % folds
    return np.split(np.argsort(fold_of, kind="stable"), np.cumsum(np.bincount(fold_of))[:-1])


def with_label_noise(
    labels: NDArray[np.float64], training: NDArray[np.bool_], share: float, seed: int
) -> NDArray[np.float64]:
    """Give `share` of the training samples a label drawn evenly from the training labels' range."""
    random = np.random.default_rng(seed)
    rows = np.flatnonzero(training)
    corrupted = random.choice(rows, round(share * len(rows)), replace=False)
    noisy = labels.copy()
    noisy[corrupted] = random.uniform(labels[rows].min(), labels[rows].max(), len(corrupted))
    # Fractions among whole years would give the corrupted ones away.
    return noisy.round() if np.array_equal(labels, labels.round()) else noisy
