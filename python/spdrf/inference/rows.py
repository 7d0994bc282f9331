"""Scores for rows of features that have no labels."""

import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from spdrf.data.arrays import checked_features
from spdrf.data.features import FeatureSpace, write_rows
from spdrf.net.scoring import Scorer
from spdrf.stats.scores import Scores


def score_rows(scorer: Scorer, space: FeatureSpace, given: ArrayLike, name: str) -> Scores:
    """`name` is what errors call the array."""
    array = checked_features(given, name)
    labels = np.zeros(len(array))
    with tempfile.TemporaryDirectory() as scratch:
        write_rows(
            file := Path(scratch, "features.h5"), space.rows(array, name), space.width, labels
        )
        return scorer.score(file, labels)
