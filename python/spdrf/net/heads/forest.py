"""The regression forest, which recipes spell out."""

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.net import nets
from spdrf.net.backend import Message, Parameters
from spdrf.net.heads import Head
from spdrf.stats.scores import Target, Values


class Forest(Head):
    has_distribution = True

    def attach(self, net: Message) -> Message:
        return net

    def add_scores(self, net: Message, median: bool, label: str) -> dict[str, str]:
        forest = list(_routing_of(net).top)
        fields = ["mean", "variance", "entropy", "log_likelihood"]
        blobs = {field: f"spdrf/{field}" for field in fields}
        bottoms = [*forest, label]
        net.layer.add(name="spdrf/scores", type=nets.PREDICTION, bottom=bottoms, top=blobs.values())
        if not median:
            return blobs | {"age": blobs["mean"]}
        half = {"quantile": 0.5}
        age = nets.add(net, "median", nets.PREDICTION, *forest, forest_prediction_param=half)
        return blobs | {"age": age}

    def carry_over(
        self, net: Message, loaded: Parameters, old: Target, new: Target, labels: Values
    ) -> Parameters:
        name = _routing_of(net).name
        if name not in loaded:
            return loaded
        index, (means, variances) = loaded[name]
        centres = old.label(means)
        # Leaves far from every label would never recover.
        span = max(labels.max(), centres.max()) - min(labels.min(), centres.min())
        if np.ptp(labels) and min(np.ptp(labels), np.ptp(centres)) < span / 10:
            raise SpdrfError(
                f"the forest in the starting weights predicts {centres.min():.3g} to "
                f"{centres.max():.3g}, but the labels run from {labels.min():g} to "
                f"{labels.max():g}; rename layer '{name}' to start it anew"
            )
        if old == new:
            return loaded
        # A root is flat below its origin, so a leaf there is measured from the least label.
        spread = np.sqrt(variances) * old.stretch(means)
        centres = np.maximum(centres, labels.min()) if new.root else centres
        moved = new.of(centres), (spread / new.stretch(new.of(centres + spread / 2))) ** 2
        return loaded | {name: [index, np.array(moved, np.float32)]}


def _routing_of(net: Message) -> Message:
    return nets.layers_of(net, nets.ROUTING)[0]


HEAD = Forest()
