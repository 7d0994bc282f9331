"""The forest's layers, in ONNX operators."""

import numpy as np

from spdrf.inference.onnx.call import Call

BISECTIONS = 24


def routing(call: Call) -> list[str]:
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


def prediction(call: Call) -> list[str]:
    call.require(len(call.layer.top) <= 2, "only its first two tops can be exported")
    graph, (reach, leaves) = call.graph, call.inputs
    means, variances = (graph("Gather", leaves, [row]) for row in (0, 1))

    def expected(values: str) -> str:
        return graph("ReduceSum", graph("Mul", reach, values), [1])

    if not call.layer.forest_prediction_param.HasField("quantile"):
        mean = expected(means)
        offsets = graph("Sub", means, mean)
        variance = expected(graph("Add", graph("Mul", offsets, offsets), variances))
        return [graph("Reshape", x, [-1]) for x in (mean, variance)][: len(call.layer.top)]
    is_median = call.layer.forest_prediction_param.quantile == 0.5 and len(call.layer.top) == 1
    call.require(is_median, "of the quantiles, only the median alone can be exported")
    # The median is between the least and the greatest mean, where the expected erf is 0.
    least, greatest = graph("ReduceMin", means), graph("ReduceMax", means)
    span, widths = graph("Sub", greatest, least), graph("Sqrt", graph("Mul", variances, 2.0))
    middle = graph("Add", least, graph("Mul", span, 0.5))
    for bisection in range(BISECTIONS):
        side = expected(graph("Erf", graph("Div", graph("Sub", middle, means), widths)))
        step = graph("Mul", span, 0.5 ** (bisection + 2))
        middle = graph("Sub", middle, graph("Mul", graph("Sign", side), step))
    return [graph("Reshape", middle, [-1])]
