"""Self-Paced Deep Regression Forests for facial age estimation, in BVLC Caffe."""

from spdrf.auditing import audit
from spdrf.backend import Hardware
from spdrf.errors import SpdrfError
from spdrf.model import Model
from spdrf.prediction import Prediction, predict
from spdrf.preparation import prepare
from spdrf.reporting import report
from spdrf.scores import Scores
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
