"""A yardstick: train once, without the samples that --label-noise corrupted."""

from spdrf.rules import Evidence, Method, Rule, Stage
from spdrf.stats.splits import Mask


class Uncorrupted(Rule):
    def stages(self, method: Method) -> list[Stage]:
        return [Stage("anew")]

    def select(self, evidence: Evidence) -> Mask:
        return ~evidence.corrupted


RULE = Uncorrupted()
