"""The pace loop of one fold: pre-train, then score, select and retrain."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spdrf.errors import SpdrfError
from spdrf.learner import Learner
from spdrf.metrics import summarise
from spdrf.progress import Progress
from spdrf.recipe import Recipe
from spdrf.run_folder import PaceFolder, RunFolder
from spdrf.selection import Scores, Selection, epsilon_for_share, pace_shares, select


@dataclass(frozen=True)
class Fold:
    number: int
    training: NDArray[np.bool_]
    labels: NDArray[np.float64]  # With any noise, which is on the training side only.
    seed: int

    def seed_of(self, purpose: int) -> int:
        """The same for every method, so that they differ only by what they select."""
        return int(np.random.default_rng([self.seed, purpose]).integers(2**31))


@dataclass(frozen=True)
class Pace:
    method: str
    number: int  # 0 is pre-training.
    share: float
    steps: int
    folder: PaceFolder
    previous: PaceFolder | None


def plan(recipe: Recipe, run: RunFolder, fold: int, methods: Sequence[str]) -> Iterator[Pace]:
    settings, usual_steps = recipe.pace, recipe.solver.max_iter
    pretraining = run.pace("drf", fold, 0)
    yield Pace("drf", 0, 1.0, settings.pretrain_steps or usual_steps, pretraining, None)
    shares = pace_shares(settings.first_share, settings.share_step)
    for method in (method for method in methods if method != "drf"):
        previous = pretraining
        for number, share in enumerate(shares, 1):
            steps = (number == len(shares) and settings.last_pace_steps) or usual_steps
            folder = run.pace(method, fold, number)
            yield Pace(method, number, share, steps, folder, previous)
            previous = folder


def run_fold(
    learner: Learner, recipe: Recipe, fold: Fold, paces: Sequence[Pace], progress: Progress
) -> None:
    """Run the unfinished paces. Each depends only on the one before, so a rerun resumes exactly."""
    model_in_memory: Path | None = None
    for pace in paces:
        if not pace.folder.finished:
            started = time.monotonic()
            if not pace.previous:
                learner.start(fold.seed_of(0))
            elif not pace.previous.model.exists():
                raise SpdrfError(
                    f"{pace.previous.model} is gone; to redo a pace, remove all of "
                    f"{pace.previous.path.parent}"
                )
            elif pace.previous.model != model_in_memory:
                learner.load(pace.previous.model)
            _run_pace(learner, recipe, fold, pace, progress, started)
            model_in_memory = pace.folder.model
        if pace.previous and pace.number > 1:
            pace.previous.model.unlink(missing_ok=True)
        progress.show(fold.number, pace.method, pace.folder.row())


def _selection(recipe: Recipe, pace: Pace, scores: Scores | None, fold: Fold) -> Selection:
    if not scores:
        return Selection(np.ones(np.count_nonzero(fold.training), bool))
    log_likelihood = scores.log_likelihood[fold.training]
    if pace.method != "sp-capped":
        epsilon = 0.0
    elif recipe.pace.HasField("epsilon"):
        epsilon = recipe.pace.epsilon
    else:
        epsilon = epsilon_for_share(log_likelihood, recipe.pace.capped_share)
    return select(log_likelihood, pace.share, epsilon)


def _run_pace(
    learner: Learner, recipe: Recipe, fold: Fold, pace: Pace, progress: Progress, started: float
) -> None:
    ranked_by = pace.previous.scores() if pace.previous else None
    selection = _selection(recipe, pace, ranked_by, fold)
    pace.folder.write_weights(fold.training, fold.labels, selection, ranked_by)
    learner.train(
        pace.folder.weights,
        selection.epsilon,
        pace.steps,
        recipe.pace.pace_rate_share if pace.previous else 1.0,
        fold.seed_of(1 + pace.number),
        progress.advance,
    )
    scores = learner.score(fold.labels)
    if not pace.previous:
        _refuse_a_dead_net(scores.mean[fold.training], fold.labels[fold.training])
    learner.save(pace.folder.model)
    row = {
        "pace": pace.number,
        "share": float(selection.selected.mean()),
        "lambda": selection.threshold if math.isfinite(selection.threshold) else None,
        "epsilon": selection.epsilon,
        "capped": selection.capped,
        **summarise(fold.labels[~fold.training], scores.mean[~fold.training]),
        "seconds": time.monotonic() - started,
    }
    pace.folder.finish(scores, row)


def _refuse_a_dead_net(predictions: NDArray[np.float32], labels: NDArray[np.float64]) -> None:
    """Too high a rate can silence every ReLU while all values stay finite."""
    if np.ptp(predictions) < 1e-5 * np.ptp(labels):
        raise SpdrfError(
            "after pre-training the net predicts the same age for every face; "
            "lower base_lr in solver.prototxt, or check the net's fillers and input scale"
        )
