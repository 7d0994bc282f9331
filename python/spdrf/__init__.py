"""Self-Paced Deep Regression Forests for facial age estimation, in BVLC Caffe."""

from spdrf.backend import Hardware
from spdrf.errors import SpdrfError
from spdrf.experiment import train
from spdrf.model import Model
from spdrf.preparation import prepare
from spdrf.selection import Scores

__all__ = ["Hardware", "Model", "Scores", "SpdrfError", "prepare", "train"]
