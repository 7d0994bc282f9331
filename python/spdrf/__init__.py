"""Self-Paced Deep Regression Forests for facial age estimation, in BVLC Caffe."""

import importlib.util
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spdrf.auditing import audit
    from spdrf.base.errors import SpdrfError
    from spdrf.data.preparation import prepare
    from spdrf.estimator import SelfPacedForestRegressor as SelfPacedForestRegressor
    from spdrf.evaluation import evaluate
    from spdrf.inference.model import Model
    from spdrf.inference.prediction import Prediction, predict
    from spdrf.net.backend import Hardware
    from spdrf.reporting import report
    from spdrf.stats.scores import Scores
    from spdrf.training import train

# Without SelfPacedForestRegressor, so that `import *` does not need scikit-learn.
__all__ = [
    "Hardware",
    "Model",
    "Prediction",
    "Scores",
    "SpdrfError",
    "audit",
    "evaluate",
    "predict",
    "prepare",
    "report",
    "train",
]

# OpenMP reads this as it loads. By default a waiting thread spins for milliseconds, which makes a
# small net many times slower whenever another program takes one of its cores.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")

_HOMES = {
    "Hardware": "net.backend",
    "Model": "inference.model",
    "Prediction": "inference.prediction",
    "Scores": "stats.scores",
    "SelfPacedForestRegressor": "estimator",
    "SpdrfError": "base.errors",
    "audit": "auditing",
    "evaluate": "evaluation",
    "predict": "inference.prediction",
    "prepare": "data.preparation",
    "report": "reporting",
    "train": "training",
}


def __getattr__(name: str) -> object:
    """Each name loads at its first use, so that the command can catch Ctrl-C while it starts."""
    if name not in _HOMES:
        raise AttributeError(f"module 'spdrf' has no attribute '{name}'")
    if name == "SelfPacedForestRegressor" and not importlib.util.find_spec("sklearn"):
        raise ImportError(f"{name} needs the extra `sklearn`: pip install scikit-learn")
    return getattr(importlib.import_module(f"spdrf.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [
        *__all__,
        *(["SelfPacedForestRegressor"] if importlib.util.find_spec("sklearn") else []),
    ]
