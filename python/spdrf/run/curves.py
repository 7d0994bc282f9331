"""What a method's paces show of its training. Each is read only when a report draws it."""

from dataclasses import dataclass

import numpy as np

from spdrf.net import backend, nets
from spdrf.rules import Method
from spdrf.run.pace_folder import target_in
from spdrf.run.run_folder import RunFolder
from spdrf.stats import metrics
from spdrf.stats.scores import Target, Values


@dataclass(frozen=True)
class Curves:
    run: RunFolder
    method: Method
    folds: list[int]

    def losses(self) -> list[tuple[Values, Values]]:
        """Each pace's steps and loss: the mean over folds and parts, whose steps may differ."""
        curves = []
        for paces in zip(*(self.run.paces(self.method, x) for x in self.folds), strict=True):
            listed = (each.losses() for pace in paces for each in pace.solver_runs())
            if own := [np.transpose(losses) for losses in listed if losses]:
                steps = own[0][0]
                aligned = [np.interp(steps / steps[-1], x / x[-1], y) for x, y in own]
                curves.append((steps, np.mean(aligned, 0)))
        return curves

    def selected(self) -> tuple[Values, Values]:
        """The edges of some age groups, and the percentage of each that each pace selected."""
        paces = self.run.paces(self.method, self.folds[0])
        labels, training = paces[0].columns("given_label", "training")
        edges = metrics.age_group_edges(labels[training])
        chosen = (100.0 * (pace.column("weight")[training] > 0) for pace in paces)
        return edges, np.array([metrics.means_by_group(x, labels[training], edges) for x in chosen])

    def leaves(self) -> tuple[Target, Values, Values] | None:
        """The means and variances of the first tree's, if the model has a forest."""
        pace = self.run.outcome(self.method, self.folds[0])
        forests = nets.layers_of(self.run.scoring_net(self.method.name), nets.ROUTING)
        if not (forests and pace.model.exists()):
            return None
        means, variances = backend.read_caffemodel(pace.model).parameters[forests[0].name][1][:, 0]
        return target_in(pace.row()), means, variances
