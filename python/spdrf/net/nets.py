"""Derives the nets that the driver runs from the one in a recipe."""

from copy import deepcopy
from pathlib import Path

from spdrf.net import backend
from spdrf.net.backend import Message

FACE_DATA = "FaceData"
FEATURE_DATA = "FeatureData"
ROUTING = "ForestRouting"
LOSS = "CappedLikelihoodLoss"
PREDICTION = "ForestPrediction"
AGE = "spdrf/age"
FOREST_SCORES = [f"spdrf/{name}" for name in ("mean", "variance", "entropy", "log_likelihood")]
# The layers with a weight_filler, and where they keep it.
FILLED = {
    "Convolution": "convolution_param",
    "Deconvolution": "convolution_param",
    "InnerProduct": "inner_product_param",
}


def layers_of(net: Message, *types: str) -> list[Message]:
    return [layer for layer in net.layer if layer.type in types]


def with_layers(net: Message, layers: list[Message]) -> Message:
    result = deepcopy(net)
    del result.layer[:]
    result.layer.extend(layers)
    return result


def in_phase(net: Message, phase: str) -> Message:
    result = deepcopy(net)
    result.state.phase = phase
    return backend.filter_by_state(result)


def reading(net: Message, source: Path, weights: Path | None = None) -> Message:
    result = deepcopy(net)
    for layer in layers_of(result, FACE_DATA, FEATURE_DATA):
        layer.sample_param.source = str(source.absolute())
        layer.sample_param.ClearField("weights")
        if weights:
            layer.sample_param.weights = str(weights.absolute())
    return result


def with_batch_size(net: Message, most: int) -> Message:
    result = deepcopy(net)
    if not any(size > 0 for x in net.layer for size in x.reshape_param.shape.dim[:1]):
        for layer in layers_of(result, FACE_DATA):
            layer.sample_param.batch_size = min(layer.sample_param.batch_size, most)
    return result


def without_fillers(net: Message) -> Message:
    """For a net that will share another's weights: drawing VGG-16's takes seconds."""
    result = deepcopy(net)
    for layer in layers_of(result, *FILLED):
        getattr(layer, FILLED[layer.type]).ClearField("weight_filler")
    return result


def lacks_filler(layer: Message) -> bool:
    """Whether the layer starts as all zeros, and so never learns, unless it is loaded."""
    return layer.type in FILLED and not getattr(layer, FILLED[layer.type]).HasField("weight_filler")


def is_frozen(layer: Message, blob_count: int) -> bool:
    """Whether training leaves all of the layer's `blob_count` blobs as they are."""
    if layer.type == "BatchNorm":
        return bool(layer.batch_norm_param.use_global_stats)
    if layer.type in (ROUTING, LOSS):
        return False
    return len(layer.param) >= blob_count and all(spec.lr_mult == 0 for spec in layer.param)


def label_of(net: Message) -> str:
    data = layers_of(net, FACE_DATA, FEATURE_DATA)[0]
    return str(data.top[len(data.feature_param.shape) or 1])


def with_l1_head(net: Message) -> Message:
    """One linear output, AGE, and its mean absolute error, in place of the forest."""
    result = with_layers(net, [x for x in net.layer if x.type not in (ROUTING, LOSS, PREDICTION)])

    def add(name: str, kind: str, *bottoms: str, **settings: object) -> str:
        top = f"spdrf/{name}"
        result.layer.add(name=top, type=kind, bottom=bottoms, top=[top], **settings)
        return top

    one_output = {"num_output": 1, "weight_filler": {"type": "xavier"}}
    features = layers_of(net, ROUTING)[0].bottom[0]
    output = add("output", "InnerProduct", features, inner_product_param=one_output)
    age = add("age", "Reshape", output, reshape_param={"shape": {"dim": [-1]}})
    error = add("error", "Eltwise", age, label_of(net), eltwise_param={"coeff": [1, -1]})
    loss = add("distance", "AbsVal", error)
    for weight in layers_of(net, LOSS)[0].bottom[3:4]:
        loss = add("weighted", "Eltwise", loss, weight, eltwise_param={"operation": "PROD"})
    add("loss", "Reduction", loss, reduction_param={"operation": "MEAN"}, loss_weight=[1])
    return result


def with_head(net: Message, method: Message) -> Message:
    return with_l1_head(net) if method.head == method.L1 else net


def for_scoring(net: Message, median: bool = False, mirrored: bool = False) -> Message:
    """The TEST net, whose prediction is AGE. A forest also gives FOREST_SCORES."""
    result = without_fillers(in_phase(net, "TEST"))
    result = with_layers(result, [layer for layer in result.layer if layer.type != LOSS])
    for layer in layers_of(result, "BatchNorm"):
        layer.batch_norm_param.use_global_stats = True  # A batch mixes training and test faces.
    layers_of(result, FACE_DATA, FEATURE_DATA)[0].sample_param.mirrored = mirrored
    for forest in layers_of(result, ROUTING):
        # The mean is AGE itself, unless the median is.
        tops = FOREST_SCORES if median else [AGE, *FOREST_SCORES[1:]]
        bottoms = [*forest.top, label_of(result)]
        result.layer.add(name="spdrf/scores", type=PREDICTION, bottom=bottoms, top=tops)
        if median:
            age = result.layer.add(name=AGE, type=PREDICTION, bottom=forest.top, top=[AGE])
            age.forest_prediction_param.quantile = 0.5
    return result
