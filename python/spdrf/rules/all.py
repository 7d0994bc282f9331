"""No paces: train once, on every sample."""

import numpy as np

from spdrf.rules import Evidence, Method, Rule, Stage
from spdrf.stats.scores import Values


class All(Rule):
    def stages(self, method: Method) -> list[Stage]:
        return [Stage("anew")]

    def select(self, evidence: Evidence) -> Values:
        return np.ones(len(evidence.labels))


RULE = All()
