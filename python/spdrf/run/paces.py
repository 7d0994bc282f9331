"""The pace loop, which every method shares: select, train, score."""

import math
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json
from spdrf.base.progress import Progress
from spdrf.data.identities import Seen
from spdrf.net import backend
from spdrf.net.backend import Message
from spdrf.net.learner import Learner
from spdrf.net.methods import Rule
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.run_folder import CONSTANT_LAYERS, RunFolder
from spdrf.run.schedule import Pace, Schedule
from spdrf.run.selecting import Selector, unseen_faces
from spdrf.stats import intervals
from spdrf.stats.metrics import summarise
from spdrf.stats.scores import Scores, Target, Values, averaged
from spdrf.stats.selection import Selection
from spdrf.stats.wrong_labels import find_wrong_labels

# With more folds than this, or with --set, no model repeats the frozen layers.
MOST_FOLDS_KEPT_WHOLE = 10


@dataclass
class PaceLoop:
    """Each pace depends only on files of the one before, so a rerun resumes exactly."""

    learner: Learner
    settings: Message  # pace.prototxt
    run: RunFolder
    schedule: Schedule
    seen: Seen
    progress: Progress

    def __post_init__(self) -> None:
        self.method, self.fold = self.schedule.method, self.schedule.fold
        labels = self.fold.labels[self.fold.training]
        self.target = self.method.model_head.target(labels, self.method.square_root)
        self._model_in_memory: Path | None = None

    def finish(self) -> None:
        with self.run.writing_fold(self.method.name, self.fold.number):
            for pace in self.schedule.work:
                row = pace.folder.row() if pace.folder.finished else self._run(pace)
                if pace is not self.schedule.calibration:
                    self.progress.show(self.fold.number, self.method.name, row)
                    self._remove_spent_models(pace)

    def _run(self, pace: Pace) -> Json:
        started = time.monotonic()
        ranked_by = pace.ranked_by.scores() if pace.ranked_by else None
        selection = Selector(self.settings, self.schedule).select(pace, ranked_by)
        pace.folder.write_sample_weights(self.fold, self.target, selection, ranked_by)
        if pace.parts:
            scores = self._cross_fit(pace, selection)
        else:
            scores = self._train(pace, pace.folder, selection, self.fold.seed_of(0))
        row = self._row(pace, selection, scores)
        if not pace.parts:
            self._save(pace, row)
        row["seconds"] = time.monotonic() - started
        pace.folder.finish(scores, row)
        return row

    def _save(self, pace: Pace, row: Json) -> None:
        note = None
        if is_kept(self.schedule, pace):
            preprocessing = self.learner.preprocessing
            card = self.run.card(self.method, self.fold.number, pace.folder, row, preprocessing)
            note = replace(card, seen=self.seen).to_json()
        whole = keeps_whole(self.schedule, pace, self.run.settings(), self.learner)
        self.learner.save(pace.folder.model_file(whole), whole, note)
        self._model_in_memory = pace.folder.model
        if note and self.fold.test.any():
            models = [self.run.path / CONSTANT_LAYERS] * (not whole) + [pace.folder.model]
            scorer, source = self.learner.scorer(self.method, self.target)
            pace.folder.write_test_net(self.fold, scorer, source, models)

    def _train(self, pace: Pace, folder: PaceFolder, selection: Selection, seed: int) -> Scores:
        if not pace.continues:
            self.learner.start(seed, self.target, self.fold.labels, self.fold.training)
        elif not pace.continues.model.exists():
            raise SpdrfError(
                f"{pace.continues.model} is gone; to redo a pace, remove all of "
                f"{pace.continues.path.parent}"
            )
        elif pace.continues.model != self._model_in_memory:
            self.learner.load(pace.continues.model)
        backend.label_log(folder.path.relative_to(self.run.path).as_posix())
        self.learner.train(
            folder.sample_weights,
            selection.log_epsilon if self.method.capped else -math.inf,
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
        for number, (part, folder) in enumerate(zip(pace.parts, pace.part_folders, strict=True)):
            if not folder.finished:
                rest = replace(selection, weight=selection.weight * ~part[training])
                folder.write_sample_weights(self.fold, self.target, rest, None)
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
            "log_epsilon": selection.log_epsilon if math.isfinite(selection.log_epsilon) else None,
            "capped": int(selection.capped.sum()),
            **summarise(fold.labels[fold.test], scores.age[fold.test]),
            "device": self.learner.hardware.device,
            "precision": backend.precision_of(self.learner.net),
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
        unseen, crossfit = (
            unseen_faces(self.schedule, scores),
            self.method.selection == Rule.CROSSFIT,
        )
        if not unseen and crossfit and pace.ranked_by:
            unseen = self.fold.training, pace.ranked_by.scores()
        if not unseen or unseen[0].sum() < intervals.FEWEST_FACES:
            return None
        labels, predictions = self.fold.labels[unseen[0]], unseen[1].age[unseen[0]]
        trust = 1 - find_wrong_labels(labels, predictions).chance if crossfit else 1.0
        return intervals.calibrate(labels, predictions, trust * np.ones(len(labels)))

    def _remove_spent_models(self, latest: Pace) -> None:
        done = [pace for pace in self.schedule.paces if pace.number <= latest.number]
        best = latest
        if self.method.stop_on_validation:
            finished = (pace for pace in self.schedule.paces if pace.folder.finished)
            best = min(finished, key=lambda pace: pace.folder.row()["validation_mae"])
        for pace in done:
            if pace.number and pace is not latest and pace is not best:
                pace.folder.remove_model()


def is_kept(schedule: Schedule, pace: Pace) -> bool:
    """Whether the pace's model may outlast the run."""
    return pace.number == 0 or pace is schedule.paces[-1] or schedule.method.stop_on_validation


def keeps_whole(schedule: Schedule, pace: Pace, settings: Json, learner: Learner) -> bool:
    few = settings["folds"] <= MOST_FOLDS_KEPT_WHOLE and not settings.get("changes")
    return not learner.constant or (is_kept(schedule, pace) and few)


def _refuse_a_dead_net(predictions: Values, labels: Values) -> None:
    """Too high a rate can silence every ReLU while all values stay finite."""
    if np.ptp(predictions) < 1e-5 * np.ptp(labels):
        raise SpdrfError(
            "after pre-training the net predicts the same age for every face; "
            "lower base_lr in solver.prototxt, or check the net's fillers and input scale"
        )
