"""Which samples each kind of method trains a pace on."""

import math
from dataclasses import dataclass, replace

import numpy as np

from spdrf.net.backend import Message
from spdrf.net.methods import Rule
from spdrf.run.schedule import Pace, Schedule
from spdrf.stats import intervals
from spdrf.stats.scores import Scores
from spdrf.stats.selection import Selection, balanced, log_epsilon_for_share, select, with_repeats
from spdrf.stats.splits import Mask
from spdrf.stats.wrong_labels import find_wrong_labels


def unseen_faces(schedule: Schedule, own: Scores) -> tuple[Mask, Scores] | None:
    """Enough faces, with their scores by a model that never saw them: `own`, or one like it."""
    twin, validation = schedule.calibration, schedule.fold.validation
    if twin and twin.folder.finished:
        return twin.parts[0], twin.folder.scores()
    return (validation, own) if validation.sum() >= intervals.FEWEST_FACES else None


@dataclass(frozen=True)
class Selector:
    settings: Message  # pace.prototxt
    schedule: Schedule

    def select(self, pace: Pace, scores: Scores | None) -> Selection:
        method, fold = self.schedule.method, self.schedule.fold
        labels = fold.labels[fold.training]
        if scores and method.is_ranked:
            selection = self._ranked(pace, scores)
        elif scores and method.selection == Rule.CROSSFIT:
            selection = find_wrong_labels(labels, scores.age[fold.training]).selection()
        else:
            known_wrong = fold.corrupted & (method.selection == Rule.UNCORRUPTED)
            selection = Selection.of(~known_wrong[fold.training])
        return balanced(selection, labels, method.balance) if method.balance else selection

    def _ranked(self, pace: Pace, scores: Scores) -> Selection:
        method, fold = self.schedule.method, self.schedule.fold
        training = fold.training
        log_likelihood, entropy = scores.log_likelihood[training], scores.entropy[training]
        log_epsilon, wrong_share = -math.inf, None
        if method.capped and self.settings.HasField("epsilon"):
            log_epsilon = math.log(self.settings.epsilon) if self.settings.epsilon else -math.inf
        elif method.capped:
            share = self.settings.capped_share
            if not self.settings.HasField("capped_share"):
                share = wrong_share = self._wrong_share(scores)
            log_epsilon = log_epsilon_for_share(log_likelihood, share)
        by_error = method.selection == Rule.ABSOLUTE_ERROR
        merit = -np.abs(scores.age - fold.labels)[training] if by_error else log_likelihood
        if method.entropy_weight:
            merit = merit + method.entropy_weight * entropy
        staying = None
        if method.keep_selected and pace.ranked_by and pace.number > 1:
            staying = pace.ranked_by.column("weight")[training] > 0
        soft_share = method.soft_share if pace.share < 1 else 0
        selection = select(log_likelihood, pace.share, log_epsilon, merit, staying, soft_share)
        if method.repeat_share:
            selection = with_repeats(selection, entropy, method.repeat_share)
        return replace(selection, wrong_share=wrong_share)

    def _wrong_share(self, scores: Scores) -> float:
        fold = self.schedule.fold
        rows, scores = unseen_faces(self.schedule, scores) or (fold.training, scores)
        return find_wrong_labels(fold.labels[rows], scores.age[rows]).share
