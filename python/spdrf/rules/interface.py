"""What the driver asks of a rule, and what it shows to one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spdrf.base.plugins import Plugin
from spdrf.rules.method import Method, Stage
from spdrf.stats.scores import Scores, Values
from spdrf.stats.selection import Selection, pace_shares
from spdrf.stats.splits import Mask


@dataclass(frozen=True)
class Evidence:
    """All that a rule may select by. Each array has one entry for each training sample.

    Attributes:
        method: The method's settings.
        number: The number of the pace that is about to train.
        share: The share of the samples that its stage asks for.
        labels: The labels, with any noise.
        people: A number that is equal for samples of one person.
        previous: The weights that the stage before trained with, or ones in the first stage.
        capped: The samples that the cap leaves out, whatever the rule says.
        corrupted: The labels that --label-noise changed. Only a yardstick may look at this.
        random: A generator that follows from the run's seed, the fold and the pace.
        scores_after: Gives the scores after the pace of that number, for any earlier pace.
    """

    method: Method
    number: int
    share: float
    labels: Values
    people: NDArray[np.int64]
    previous: Values
    capped: Mask
    corrupted: Mask
    random: np.random.Generator
    scores_after: Callable[[int], Scores]

    @property
    def is_first(self) -> bool:
        """Whether this is the method's first stage, which has no scores to select by."""
        return self.number == min(self.method.numbered)

    @property
    def scores(self) -> Scores:
        """The scores after the stage before."""
        return self.scores_after(self.number - 1)


class Rule(Plugin, ABC):
    """Gives a method its stages, and selects the samples of each.

    A rule keeps nothing from one pace to the next, since a resumed run has a new one.

    Attributes:
        settings: Its own numbers, with their defaults. A method's `setting` changes them.
        reads: Which of a method's keep_selected, entropy_weight, soft_share and repeat_share it
            reads. A method that sets another is refused.
    """

    reads: Sequence[str] = ()

    def stages(self, method: Method) -> Sequence[Stage]:
        """By default the paper's: pre-training, then paces from `first_share` up to all.

        Args:
            method: The method's settings.
        """
        shares = pace_shares(method.first_share, method.share_step)
        paces = [Stage("last pace" if share == 1 else "pace", share) for share in shares]
        if method.restart:
            paces[0] = Stage("anew", shares[0])
        return [Stage("pretraining"), *paces]

    @abstractmethod
    def select(self, evidence: Evidence) -> ArrayLike | Selection:
        """Choose what one stage trains on.

        Args:
            evidence: The training samples' scores, labels and people, and the selection before.

        Returns:
            For each training sample, True or False or a weight of at least 0; or a Selection.
        """
