"""The rule in the authors' code: each pace takes the samples with the least error."""

import numpy as np

from spdrf.rules import Evidence
from spdrf.rules.likelihood import Likelihood
from spdrf.stats.scores import Values


class AbsoluteError(Likelihood):
    def merit(self, evidence: Evidence) -> Values:
        return -np.abs(evidence.scores.age - evidence.labels)


RULE = AbsoluteError()
