"""A control: the paces' steps and rates, with every sample in each."""

import numpy as np

from spdrf.rules import Evidence, Rule
from spdrf.stats.scores import Values


class AllInPaces(Rule):
    def select(self, evidence: Evidence) -> Values:
        return np.ones(len(evidence.labels))


RULE = AllInPaces()
