"""Runs a net over every face, without dropout or augmentation."""

import math

from spdrf import backend, nets
from spdrf.backend import Net
from spdrf.selection import Scores


def score(scorer: Net, count: int) -> Scores:
    """`scorer` is an instance of nets.for_scoring, whose source has `count` faces."""
    batches = math.ceil(count / scorer.blobs[nets.SCORE_BLOBS[0]].count)
    return Scores(*backend.collect_outputs(scorer, nets.SCORE_BLOBS, batches)[:, :count])
