"""The regression forest, which recipes spell out."""

from copy import deepcopy

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.net import nets
from spdrf.net.backend import Message, Parameters
from spdrf.net.heads.interface import Head
from spdrf.net.onnx_call import Call
from spdrf.stats.scores import Target, Values

BISECTIONS = 24


class Forest(Head):
    has_distribution = True

    def attach(self, net: Message) -> Message:
        return deepcopy(net)

    def add_scores(self, net: Message, median: bool, label: str | None) -> dict[str, str]:
        forest = list(_routing_of(net).top)
        fields = ["mean", "variance", *["entropy", "log_likelihood"] * bool(label)]
        blobs = {field: f"spdrf/{field}" for field in fields}
        bottoms = [*forest, label] if label else forest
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

    def gaussians(self, net: Message, parameters: Parameters) -> tuple[Values, Values]:
        means, variances = parameters[_routing_of(net).name][1][:, 0]  # The first tree's.
        return means, variances

    def export(self, call: Call) -> list[str] | None:
        converters = {nets.ROUTING: _export_routing, nets.PREDICTION: _export_prediction}
        return converters[call.layer.type](call) if call.layer.type in converters else None


def _routing_of(net: Message) -> Message:
    return nets.layers_of(net, nets.ROUTING)[0]


def _export_routing(call: Call) -> list[str]:
    """Each leaf's share of the forest, N x TL, and the leaves, 2 x TL."""
    graph, (index, gaussians) = call.graph, call.values
    _, trees, leaves = gaussians.shape
    # Each leaf's path from the root: its nodes, and at each 1 for left or -1 for right.
    steps = np.arange(leaves.bit_length() - 1, 0, -1)
    places = leaves + np.arange(leaves)[:, None]
    nodes, turns = (places >> steps) - 1, 1.0 - 2 * (places >> (steps - 1) & 1)
    on_path = index[:, nodes].astype(np.int64).reshape(trees * leaves, -1)
    odds = graph("Gather", graph("Flatten", call.x), on_path, axis=1)
    branches = graph("Sigmoid", graph("Mul", odds, np.tile(turns, (trees, 1))))
    reach = graph("Div", graph("ReduceProd", branches, axes=[2], keepdims=0), float(trees))
    return [reach, graph.constant(gaussians.reshape(2, -1))]


def _export_prediction(call: Call) -> list[str]:
    graph, (reach, leaves) = call.graph, call.inputs
    means, variances = (graph("Gather", leaves, [row]) for row in (0, 1))

    def expected(values: str) -> str:
        return graph("ReduceSum", graph("Mul", reach, values), [1])

    if not call.layer.forest_prediction_param.HasField("quantile"):
        mean = expected(means)
        offsets = graph("Sub", means, mean)
        variance = expected(graph("Add", graph("Mul", offsets, offsets), variances))
        return [graph("Reshape", x, [-1]) for x in (mean, variance)]
    # The median is between the least and the greatest mean, where the expected erf is 0.
    least, greatest = graph("ReduceMin", means), graph("ReduceMax", means)
    span, widths = graph("Sub", greatest, least), graph("Sqrt", graph("Mul", variances, 2.0))
    middle = graph("Add", least, graph("Mul", span, 0.5))
    for bisection in range(BISECTIONS):
        side = expected(graph("Erf", graph("Div", graph("Sub", middle, means), widths)))
        step = graph("Mul", span, 0.5 ** (bisection + 2))
        middle = graph("Sub", middle, graph("Mul", graph("Sign", side), step))
    return [graph("Reshape", middle, [-1])]


HEAD = Forest()
