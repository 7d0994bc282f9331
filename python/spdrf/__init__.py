"""Self-Paced Deep Regression Forests for facial age estimation, in BVLC Caffe."""

from spdrf.auditing import audit
from spdrf.base.errors import SpdrfError
from spdrf.data.preparation import prepare
from spdrf.inference.model import Model
from spdrf.inference.prediction import Prediction, predict
from spdrf.net.backend import Hardware
from spdrf.reporting import report
from spdrf.stats.scores import Scores
from spdrf.training import train

__all__ = [
    "Hardware",
    "Model",
    "Prediction",
    "Scores",
    "SpdrfError",
    "audit",
    "predict",
    "prepare",
    "report",
    "train",
]
