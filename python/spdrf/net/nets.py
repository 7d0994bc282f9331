"""Derives the nets that the driver runs from the one in a recipe."""

from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path

from spdrf.net import backend
from spdrf.net.backend import Message

FACE_DATA = "FaceData"
FEATURE_DATA = "FeatureData"
DATA = FACE_DATA, FEATURE_DATA
ROUTING = "ForestRouting"
LOSS = "CappedLikelihoodLoss"
PREDICTION = "ForestPrediction"
STANDARDISE = "Standardise"
# The layers with a weight_filler, and where they keep it.
FILLED = {
    "Convolution": "convolution_param",
    "Deconvolution": "convolution_param",
    "InnerProduct": "inner_product_param",
}


def layers_of(net: Message, *types: str) -> list[Message]:
    return [layer for layer in net.layer if layer.type in types]


def data_layer(net: Message) -> Message:
    return layers_of(net, *DATA)[0]


def reads_features(net: Message) -> bool:
    return bool(data_layer(net).type == FEATURE_DATA)


def with_layers(net: Message, layers: list[Message]) -> Message:
    result = deepcopy(net)
    del result.layer[:]
    result.layer.extend(layers)
    return result


def in_phase(net: Message, phase: str) -> Message:
    result = deepcopy(net)
    result.state.phase = phase
    return backend.filter_by_state(result)


def reading(net: Message, source: Path, sample_weights: Path | None = None) -> Message:
    result = deepcopy(net)
    for layer in layers_of(result, *DATA):
        layer.sample_param.source = str(source.absolute())
        layer.sample_param.ClearField("weights")
        if sample_weights:
            layer.sample_param.weights = str(sample_weights.absolute())
    return result


def fixes_batch(*layers: Message) -> bool:
    return any(size > 0 for x in layers for size in x.reshape_param.shape.dim[:1])


def free_batch(*layers: Message) -> None:
    for layer in filter(fixes_batch, layers):
        layer.reshape_param.shape.dim[0] = 0


def with_batch_size(net: Message, most: int) -> Message:
    result = deepcopy(net)
    if not fixes_batch(*net.layer):
        for layer in layers_of(result, FACE_DATA):
            layer.sample_param.batch_size = min(layer.sample_param.batch_size, most)
    return result


def without_fillers(net: Message) -> Message:
    """For a net that will share another's parameters: drawing VGG-16's takes seconds."""
    result = deepcopy(net)
    for layer in layers_of(result, *FILLED):
        remove_filler(layer)
    return result


def remove_filler(layer: Message) -> None:
    getattr(layer, FILLED[layer.type]).ClearField("weight_filler")


def can_train(net: Message) -> bool:
    """A prototxt that was cut short may parse, but then lacks its data layer or its loss."""
    return bool(layers_of(net, *DATA) and layers_of(net, LOSS))


def lacks_filler(layer: Message) -> bool:
    """Whether the layer starts as all zeros, and so never learns, unless it is loaded."""
    return layer.type in FILLED and not getattr(layer, FILLED[layer.type]).HasField("weight_filler")


def is_frozen(layer: Message, blob_count: int) -> bool:
    """Whether training leaves all of the layer's `blob_count` blobs as they are."""
    if layer.type == "BatchNorm":
        return bool(layer.batch_norm_param.use_global_stats)
    if layer.type in (ROUTING, LOSS, STANDARDISE):
        return False
    return len(layer.param) >= blob_count and all(spec.lr_mult == 0 for spec in layer.param)


def is_loss(layer: Message) -> bool:
    return layer.type.endswith("Loss") or any(layer.loss_weight)


def weighs_samples(net: Message) -> bool:
    """Whether any loss of a recipe's net depends on the sample weights."""
    trained = in_phase(net, "TRAIN")
    losses = [blob for layer in trained.layer if is_loss(layer) for blob in layer.bottom]
    read = {*losses, *(x for layer in layers_behind(trained, losses, []) for x in layer.bottom)}
    return not read.isdisjoint(data_layer(trained).top[2:3])


def label_of(net: Message) -> str:
    data = data_layer(net)
    return str(data.top[len(data.feature_param.shape) or 1])


def tops_of(net: Message) -> set[str]:
    return {top for layer in net.layer for top in layer.top}


def python_modules(layers: Iterable[Message]) -> list[str]:
    return [layer.python_param.module for layer in layers if layer.type == "Python"]


def features_of(net: Message) -> str:
    """The blob that a recipe's forest reads, and that any other head reads in its place."""
    return str(layers_of(net, ROUTING)[0].bottom[0])


def face_settings(net: Message, phase: str) -> Message:
    return data_layer(in_phase(net, phase)).face_param


def mirrors(net: Message) -> bool:
    """Whether training mirrors faces."""
    return not reads_features(net) and bool(face_settings(net, "TRAIN").mirror)


def add(net: Message, name: str, kind: str, *bottoms: str, **settings: object) -> str:
    """Add a layer with one top to the end of a net.

    Args:
        net: A NetParameter.
        name: The layer and its top are both called "spdrf/" and this.
        kind: The layer's type, such as "InnerProduct".
        bottoms: The blobs that it reads.
        settings: Other fields of its LayerParameter, with a dictionary for each message.

    Returns:
        The name of its top.
    """
    top = f"spdrf/{name}"
    net.layer.add(name=top, type=kind, bottom=bottoms, top=[top], **settings)
    return top


def layers_behind(net: Message, wanted: Iterable[str], given: Iterable[str]) -> list[Message]:
    """The layers that compute the `wanted` blobs from the `given` ones."""
    needed, layers = set(wanted), []
    for layer in reversed(net.layer):
        if needed.intersection(layer.top):
            needed.update(set(layer.bottom).difference(given))
            layers.append(layer)
    return layers[::-1]


def for_testing(net: Message) -> Message:
    """The TEST net without its losses, for one that will share another's parameters."""
    result = without_fillers(in_phase(net, "TEST"))
    kept = [x for x in result.layer if not is_loss(x)]
    result = with_layers(result, kept)
    for layer in layers_of(result, "BatchNorm"):
        layer.batch_norm_param.use_global_stats = True  # A batch mixes training and test faces.
    return result
