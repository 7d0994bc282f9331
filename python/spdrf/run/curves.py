"""What a method's paces show of its training. Each is read only when a report draws it."""

from dataclasses import dataclass

import numpy as np

from spdrf.rules import Method
from spdrf.run.outcomes import Outcome
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.run_folder import RunFolder
from spdrf.stats import metrics
from spdrf.stats.scores import Values


@dataclass(frozen=True)
class Curves:
    run: RunFolder
    method: Method
    folds: list[int]

    def _in_each_fold(self, number: int) -> list[PaceFolder]:
        return [self.run.folder_of(self.method, fold, number) for fold in self.folds]

    def errors(self, outcome: Outcome) -> dict[int, Values]:
        """Of the outcome's faces, after each pace and any pre-training."""
        rows = [outcome.row[outcome.fold == fold] for fold in self.folds]

        def after(number: int) -> Values:
            paces = zip(self._in_each_fold(number), rows, strict=True)
            ages = np.concatenate([pace.ages()[tested] for pace, tested in paces])
            return np.abs(ages.astype(np.float64) - outcome.label)

        return {number: after(number) for number in self.method.modelled}

    def losses(self) -> list[tuple[Values, Values]]:
        """Each pace's steps and loss: the mean over folds, whose steps may differ."""
        curves = []
        for number in self.method.own_models:
            listed = (pace.losses() for pace in self._in_each_fold(number))
            if own := [np.transpose(losses) for losses in listed if losses]:
                steps = own[0][0]
                aligned = [np.interp(steps / steps[-1], x / x[-1], y) for x, y in own]
                curves.append((steps, np.mean(aligned, 0)))
        return curves

    def selected(self) -> tuple[Values, Values]:
        """The edges of some age groups, and the percentage of each that each pace selected."""
        paces = [self.run.folder_of(self.method, self.folds[0], x) for x in self.method.own_models]
        labels, training = paces[0].columns("given_label", "training")
        edges = metrics.age_group_edges(labels[training])
        chosen = (100.0 * (pace.column("weight")[training] > 0) for pace in paces)
        return edges, np.array([metrics.means_by_group(x, labels[training], edges) for x in chosen])
