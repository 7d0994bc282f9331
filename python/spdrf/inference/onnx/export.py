"""A model as one ONNX graph: from cut faces, as bytes, to `age`, `low` and `high`."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx

from spdrf.base.files import refuse_to_replace, replacing
from spdrf.base.onnx_graph import PRODUCER, Graph
from spdrf.inference.onnx.onnx_layers import Call, convert
from spdrf.net import backend, nets, timing
from spdrf.net.backend import Message, Net
from spdrf.stats import intervals
from spdrf.stats.scores import Target

if TYPE_CHECKING:
    from spdrf.inference.model import Model

FORMAT = 1
BISECTIONS = 24


def write_onnx(model: "Model", path: Path) -> None:
    refuse_to_replace(path, PRODUCER.encode())
    definition = nets.for_scoring(model.net)
    data = nets.layers_of(definition, nets.FACE_DATA)[0]
    data.face_param.face_size = model.face_size
    instance = backend.make_net(timing.with_random_input(nets.with_batch_size(definition, 1)))
    model.fill(instance)

    graph, views = Graph(), 1 + model.method.average_mirror
    blobs = {data.top[0]: _pixels(graph, data.face_param, views)}
    forest = nets.layers_of(definition, nets.ROUTING)
    wanted = forest[0].bottom[0] if forest else nets.AGE
    for layer in _layers_behind(definition, wanted):
        values = [blob.data for blob in instance.params.get(layer.name, [])]
        whole = layer.type in ("Convolution", "InnerProduct")
        weights = list(map(graph.constant, values)) if whole else []
        inputs = [blobs.get(name, "") for name in layer.bottom]
        bottom, top = (
            list(instance.blobs[x[0]].shape) for x in (layer.bottom or layer.top, layer.top)
        )
        call = Call(graph, layer, inputs, weights, values, bottom, top)
        call.require(all(inputs), "it reads the labels or weights")
        blobs |= dict.fromkeys(layer.top, convert(call))

    age, variance, mean = blobs[wanted], None, blobs[wanted]
    if forest:
        age, mean, variance = _forest(
            graph, blobs[wanted], instance, forest[0], model.method.median
        )
    outputs = {"age": _over_views(graph, _in_labels(graph, age, model.target), views)}
    age, half = outputs["age"], None
    if fitted := model.calibration:
        half = graph(
            "Max", graph("Add", graph("Mul", age, fitted.slope), fitted.base), fitted.least
        )
    elif variance:
        deviation = _deviation(graph, mean, variance, model.target, views)
        half = graph("Mul", deviation, intervals.DEVIATIONS)
    if half:
        low = graph("Sub", age, half)
        outputs["low"] = low if model.signed else graph("Max", low, graph("Min", age, 0.0))
        outputs["high"] = graph("Add", age, half)

    shape: list[int | str] = ["N", model.face_size, model.face_size, 3]
    exported = graph.model("face", onnx.TensorProto.UINT8, shape, outputs, ["N"])
    framing = model.framing.to_json() if model.framing else "null"
    about = {"method": model.method.name, "fold": str(model.fold), "framing": framing}
    onnx.helper.set_model_props(exported, about | {"channels": "BGR", "format": str(FORMAT)})
    with replacing(path) as scratch:
        scratch.write_bytes(exported.SerializeToString())


def _layers_behind(net: Message, blob: str) -> list[Message]:
    needed, layers = {blob}, []
    for layer in reversed(net.layer):
        if needed & set(layer.top) and layer.type != nets.FACE_DATA:
            needed.update(layer.bottom)
            layers.append(layer)
    return layers[::-1]


def _pixels(graph: Graph, settings: Message, views: int) -> str:
    """FaceData in TEST. Mirror images follow the faces, in a batch of twice the size."""
    crop = settings.crop_size or settings.face_size
    first = (settings.face_size - crop) // 2
    x = graph(
        "Slice",
        graph("Cast", "face", to=onnx.TensorProto.FLOAT),
        [first] * 2,
        [first + crop] * 2,
        [1, 2],
    )
    if views == 2:
        x = graph("Concat", x, graph("Gather", x, np.arange(crop)[::-1], axis=2), axis=0)
    x = graph("Sub", x, np.array(settings.mean_value or [0.0]))
    return graph("Transpose", graph("Mul", x, np.array(settings.scale or [1.0])), perm=[0, 3, 1, 2])


def _forest(
    graph: Graph, features: str, instance: Net, layer: Message, median: bool
) -> tuple[str, str, str]:
    """The prediction, the mean and the variance, each N x 1."""
    index, (means, variances) = (blob.data for blob in instance.params[layer.name])
    trees, leaves = means.shape
    # Each leaf's path from the root: its nodes, and at each 1 for left or -1 for right.
    steps = np.arange(leaves.bit_length() - 1, 0, -1)
    places = leaves + np.arange(leaves)[:, None]
    nodes, turns = (places >> steps) - 1, 1.0 - 2 * (places >> (steps - 1) & 1)
    on_path = index[:, nodes].astype(np.int64).reshape(trees * leaves, -1)
    odds = graph("Gather", graph("Flatten", features), on_path, axis=1)
    branches = graph("Sigmoid", graph("Mul", odds, np.tile(turns, (trees, 1))))
    reach = graph("Div", graph("ReduceProd", branches, axes=[2], keepdims=0), float(trees))

    def expected(values: str | np.ndarray) -> str:
        return graph("ReduceSum", graph("Mul", reach, values), [1])

    centres, spreads = graph.constant(means.ravel()), np.sqrt(variances.ravel())
    mean = expected(centres)
    offsets = graph("Sub", centres, mean)
    variance = expected(graph("Add", graph("Mul", offsets, offsets), variances.ravel()))
    if not median:
        return mean, mean, variance
    # The median is between the least and the greatest mean, where the expected erf is 0.
    middle, step = graph.constant(float(means.max() + means.min()) / 2), float(np.ptp(means)) / 2
    widths = graph.constant(spreads * 2**0.5)
    for _ in range(BISECTIONS):
        step /= 2
        side = expected(graph("Erf", graph("Div", graph("Sub", middle, centres), widths)))
        middle = graph("Sub", middle, graph("Mul", graph("Sign", side), step))
    return middle, mean, variance


def _in_labels(graph: Graph, x: str, target: Target) -> str:
    if target.root:
        x = graph("Pow", graph("Relu", x), 2.0)
    return graph("Add", graph("Mul", x, target.unit), target.origin)


def _over_views(graph: Graph, x: str, views: int) -> str:
    return graph("ReduceMean", graph("Reshape", x, [views, -1]), axes=[0], keepdims=0)


def _deviation(graph: Graph, mean: str, variance: str, target: Target, views: int) -> str:
    """As Target.in_labels and scores.averaged give it."""
    centre = _in_labels(graph, mean, target)
    if target.root:
        centre = graph("Add", centre, graph("Mul", variance, target.unit))
        variance = graph("Mul", variance, graph("Pow", graph("Mul", mean, 2.0), 2.0))
    apart = graph("Sub", graph("Reshape", centre, [views, -1]), _over_views(graph, centre, views))
    within = _over_views(graph, graph("Mul", variance, target.unit**2), views)
    return graph("Sqrt", graph("Add", within, _over_views(graph, graph("Pow", apart, 2.0), views)))
