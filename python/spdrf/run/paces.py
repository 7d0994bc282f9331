"""The pace loop, which every method shares: select, train, score."""

import math
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json, log
from spdrf.base.progress import Progress
from spdrf.net.backend import Message
from spdrf.net.learner import Learner
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.run_folder import RunFolder
from spdrf.run.schedule import Pace, Schedule
from spdrf.stats import intervals
from spdrf.stats.metrics import summarise
from spdrf.stats.scores import Scores, Target, Values, averaged
from spdrf.stats.selection import Selection, epsilon_for_share, select, with_repeats
from spdrf.stats.wrong_labels import find_wrong_labels

# With more folds than this, no model repeats the frozen layers.
MOST_FOLDS_KEPT_WHOLE = 10


@dataclass
class PaceLoop:
    """Each pace depends only on files of the one before, so a rerun resumes exactly."""

    learner: Learner
    settings: Message  # pace.prototxt
    run: RunFolder
    schedule: Schedule
    progress: Progress

    def __post_init__(self) -> None:
        self.method, self.fold = self.schedule.method, self.schedule.fold
        labels = self.fold.labels[self.fold.training]
        self.target = Target()
        if self.method.square_root:
            self.target = Target.square_root(labels)
        elif self.method.head == self.method.L1:
            self.target = Target.standardised(labels)
        self._model_in_memory: Path | None = None

    def finish(self) -> None:
        with self.run.writing_fold(self.method.name, self.fold.number):
            for pace in self.schedule.work:
                if not pace.folder.finished:
                    self._run(pace)
                if pace is not self.schedule.calibration:
                    self.progress.show(self.fold.number, self.method.name, pace.folder.row())
                    self._remove_spent_models(pace)

    def _run(self, pace: Pace) -> None:
        started = time.monotonic()
        ranked_by = pace.ranked_by.scores() if pace.ranked_by else None
        selection = self._select(pace, ranked_by)
        pace.folder.write_weights(self.fold, self.target, selection, ranked_by)
        if pace.parts:
            scores = self._cross_fit(pace, selection)
        else:
            scores = self._train(pace, pace.folder, selection, self.fold.seed_of(0))
            whole = keeps_whole(self.schedule, pace, self.run.settings()["folds"], self.learner)
            self.learner.save(pace.folder.model_file(whole), whole)
            self._model_in_memory = pace.folder.model
        row = self._row(pace, selection, scores)
        pace.folder.finish(scores, row | {"seconds": time.monotonic() - started})

    def _select(self, pace: Pace, scores: Scores | None) -> Selection:
        method, training = self.method, self.fold.training
        if not scores or not pace.ranked_by:
            known_wrong = self.fold.corrupted & (method.selection == method.UNCORRUPTED)
            return Selection.of(~known_wrong[training])
        labels, predictions = self.fold.labels[training], scores.age[training]
        if method.selection == method.CROSSFIT:
            return find_wrong_labels(labels, predictions).selection()

        log_likelihood, entropy = scores.log_likelihood[training], scores.entropy[training]
        epsilon = 0.0
        if method.capped and self.settings.HasField("epsilon"):
            epsilon = self.settings.epsilon
        elif method.capped:
            epsilon = epsilon_for_share(log_likelihood, self.settings.capped_share)
        by_error = method.selection == method.ABSOLUTE_ERROR
        merit = -np.abs(predictions - labels) if by_error else log_likelihood
        if method.entropy_weight:
            merit = merit + method.entropy_weight * entropy
        staying = None
        if method.keep_selected and pace.number > 1:
            staying = pace.ranked_by.column("weight")[training] > 0
        soft_share = method.soft_share if pace.share < 1 else 0
        selection = select(log_likelihood, pace.share, epsilon, merit, staying, soft_share)
        if method.repeat_share:
            return with_repeats(selection, entropy, method.repeat_share)
        return selection

    def _train(self, pace: Pace, folder: PaceFolder, selection: Selection, seed: int) -> Scores:
        if not pace.continues:
            self.learner.start(seed, self.target)
        elif not pace.continues.model.exists():
            raise SpdrfError(
                f"{pace.continues.model} is gone; to redo a pace, remove all of "
                f"{pace.continues.path.parent}"
            )
        elif pace.continues.model != self._model_in_memory:
            self.learner.load(pace.continues.model)
        self.learner.train(
            folder.weights,
            selection.epsilon if self.method.capped else 0.0,
            pace.steps,
            self.method.rate_share * (self.settings.pace_rate_share if pace.continues else 1.0),
            self.fold.seed_of(1 + pace.number),
            self.progress.advance,
        )
        scores = self.learner.score(self.fold.labels, self.method, self.target)
        if not pace.continues:
            trained_on = np.flatnonzero(self.fold.training)[selection.selected]
            _refuse_a_dead_net(scores.mean[trained_on], self.fold.labels[trained_on])
        return scores

    def _cross_fit(self, pace: Pace, selection: Selection) -> Scores:
        """Each part's faces are scored by the model that left them out; others by all models."""
        training, of_parts = self.fold.training, []
        for number, part in enumerate(pace.parts):
            folder = pace.folder.part(number)
            if not folder.finished:
                rest = replace(selection, weight=selection.weight * ~part[training])
                folder.write_weights(self.fold, self.target, rest, None)
                seed = self.fold.seed_of(0, pace.number, number)
                folder.finish(self._train(pace, folder, rest, seed), {})
            of_parts.append(folder.scores())
        scores = averaged(of_parts)
        for part, own in zip(pace.parts, of_parts, strict=True):
            for name, values in vars(scores).items():
                values[part] = getattr(own, name)[part]
        return scores

    def _row(self, pace: Pace, selection: Selection, scores: Scores) -> Json:
        fold = self.fold
        row: Json = {
            "pace": pace.number,
            "share": float(selection.selected.mean()),
            "lambda": selection.threshold if math.isfinite(selection.threshold) else None,
            "epsilon": selection.epsilon,
            "capped": int(selection.capped.sum()),
            **summarise(fold.labels[fold.test], scores.age[fold.test]),
        }
        if fold.validation.any():
            validated = summarise(fold.labels[fold.validation], scores.age[fold.validation])
            row["validation_mae"] = validated["mae"]
        if selection.wrong_share is not None:
            row["wrong_share"] = selection.wrong_share
        if self.target != Target():
            row["target"] = asdict(self.target)
        if not pace.parts and (calibration := self._calibrate(pace, scores)):
            row["calibration"] = asdict(calibration)
        return row

    def _calibrate(self, pace: Pace, scores: Scores) -> intervals.Calibration | None:
        """On faces that the model, or one trained like it, never saw."""
        unseen, twin = self.fold.validation, self.schedule.calibration
        crossfit = self.method.selection == self.method.CROSSFIT
        if twin and twin.folder.finished:
            unseen, scores = twin.parts[0], twin.folder.scores()
        elif crossfit and pace.ranked_by and unseen.sum() < intervals.FEWEST_FACES:
            unseen, scores = self.fold.training, pace.ranked_by.scores()
        if unseen.sum() < intervals.FEWEST_FACES:
            return None
        labels, predictions = self.fold.labels[unseen], scores.age[unseen]
        trust = 1 - find_wrong_labels(labels, predictions).chance if crossfit else 1.0
        return intervals.calibrate(labels, predictions, trust * np.ones(len(labels)))

    def _remove_spent_models(self, latest: Pace) -> None:
        if latest.number < 2:
            return
        outcome = self.run.outcome(self.method, self.fold.number)
        for pace in self.schedule.paces:
            if 0 < pace.number < latest.number and pace.folder != outcome:
                pace.folder.model.unlink(missing_ok=True)


def keeps_whole(schedule: Schedule, pace: Pace, folds: int, learner: Learner) -> bool:
    lasts = pace.number == 0 or pace is schedule.paces[-1] or schedule.method.stop_on_validation
    return not learner.constant or bool(lasts and folds <= MOST_FOLDS_KEPT_WHOLE)


def reopen_if_damaged(schedule: Schedule) -> None:
    """A fold with a damaged file is run again, which gives the same numbers."""
    paces = [*filter(None, [schedule.calibration]), *schedule.paces]
    folders = [pace.folder for pace in paces]
    folders += [pace.folder.part(number) for pace in paces for number in range(len(pace.parts))]
    for folder in (folder for folder in folders if folder.finished):
        try:
            folder.row(), folder.scores(), folder.column("weight")
            if folder.model_is_damaged():
                raise SpdrfError(f"{folder.model} is damaged")
        except SpdrfError:
            log.warning(f"{folder.path} holds a damaged file, so its fold is trained again")
            for each in folders:
                each.reopen()
            return


def _refuse_a_dead_net(predictions: Values, labels: Values) -> None:
    """Too high a rate can silence every ReLU while all values stay finite."""
    if np.ptp(predictions) < 1e-5 * np.ptp(labels):
        raise SpdrfError(
            "after pre-training the net predicts the same age for every face; "
            "lower base_lr in solver.prototxt, or check the net's fillers and input scale"
        )
