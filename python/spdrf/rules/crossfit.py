"""Weighs each sample by the chance that its label is right, by models that never saw its person."""

import numpy as np

from spdrf.rules import Evidence, Method, Rule, Selection, Stage
from spdrf.stats.scores import Values
from spdrf.stats.wrong_labels import find_wrong_labels


class Crossfit(Rule):
    def stages(self, method: Method) -> list[Stage]:
        return [*[Stage("round")] * method.crossfit_rounds, Stage("anew")]

    def select(self, evidence: Evidence) -> Values | Selection:
        if evidence.is_first:
            return np.ones(len(evidence.labels))
        any_scale = evidence.method.any_error_scale
        return find_wrong_labels(evidence.labels, evidence.scores.age, any_scale).selection()


RULE = Crossfit()
