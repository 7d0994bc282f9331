"""Derives the nets that the driver runs from the one in a recipe."""

from copy import deepcopy
from dataclasses import fields
from pathlib import Path

from spdrf import backend
from spdrf.backend import Message
from spdrf.selection import Scores

FACE_DATA = "FaceData"
FEATURE_DATA = "FeatureData"
ROUTING = "ForestRouting"
LOSS = "CappedLikelihoodLoss"
SCORE_BLOBS = [f"spdrf/{field.name}" for field in fields(Scores)]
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


def for_scoring(net: Message) -> Message:
    """The TEST net, with SCORE_BLOBS in place of the loss."""
    result = without_fillers(in_phase(net, "TEST"))
    result = with_layers(result, [layer for layer in result.layer if layer.type != LOSS])
    for layer in layers_of(result, "BatchNorm"):
        layer.batch_norm_param.use_global_stats = True  # A batch mixes training and test faces.
    data = layers_of(result, FACE_DATA, FEATURE_DATA)[0]
    label = data.top[len(data.feature_param.shape) or 1]
    bottoms = [*layers_of(result, ROUTING)[0].top, label]
    result.layer.add(name="spdrf/scores", type="ForestPrediction", bottom=bottoms, top=SCORE_BLOBS)
    return result
