"""Keeps what the starting weights have seen out of every role that needs unseen faces."""

from collections.abc import Sequence

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.data.identities import Identities
from spdrf.net.pretrained import Pretrained
from spdrf.rules import Method
from spdrf.run.data_split import DataSplit
from spdrf.run.options import Options
from spdrf.stats.splits import Mask


def seen_before(
    options: Options,
    data: DataSplit,
    folds: Sequence[int],
    methods: list[Method],
    start: Pretrained | None,
) -> tuple[Mask, bool]:
    """The faces of people whom the weights have seen, and whether all test people were checked.

    Those faces neither validate nor calibrate. A run that would test or cross-fit them is refused.
    """
    if not (start and start.seen):
        return np.zeros(len(data.samples), bool), True
    exposure = Identities(data.samples).exposure(start.seen, options.other_people)
    tested, sides = data.tested_in(list(folds)), data.sides
    if found := exposure.describe(tested, "test"):
        raise SpdrfError(
            f"{start.name} has trained on {found}, so the test would flatter it. Test on others, "
            f"or use --protocol none{exposure.doubt(tested)}"
        )
    judged = ~(sides.unused | sides.validation)
    cross_fitting = [method.name for method in methods if method.cross_fits]
    if cross_fitting and (found := exposure.describe(judged, "given")):
        who = "an audit" if options.scores_only else f"method {cross_fitting[0]}"
        others = "" if options.scores_only else ", or choose other methods with --method"
        raise SpdrfError(
            f"{start.name} has trained on {found}, but {who} needs models that never saw them. "
            f"Start from other weights{others}{exposure.doubt(judged)}"
        )
    seen = np.isin(sides.people, sides.people[exposure.seen])
    return seen, bool(exposure.checked[tested].all())
