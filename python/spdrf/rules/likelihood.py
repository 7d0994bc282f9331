"""The paper's rule: each pace takes the samples that the last model finds likeliest."""

from spdrf.rules import Evidence, Rule, Selection, take_best
from spdrf.stats.scores import Values
from spdrf.stats.selection import with_repeats


class Likelihood(Rule):
    reads = "keep_selected", "entropy_weight", "soft_share", "repeat_share"

    def merit(self, evidence: Evidence) -> Values:
        return evidence.scores.log_likelihood

    def select(self, evidence: Evidence) -> Selection:
        method, merit = evidence.method, self.merit(evidence)
        if method.entropy_weight:
            merit = merit + method.entropy_weight * evidence.scores.entropy
        staying = evidence.previous > 0 if method.keep_selected else None
        soft_share = method.soft_share if evidence.share < 1 else 0
        selection = take_best(merit, evidence.share, evidence.capped, staying, soft_share)
        if method.repeat_share:
            return with_repeats(selection, evidence.scores.entropy, method.repeat_share)
        return selection


RULE = Likelihood()
