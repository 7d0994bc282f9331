"""The frozen start of a net, which can be computed ahead so that training runs only the rest."""

import math
from dataclasses import dataclass

from spdrf.net import nets
from spdrf.net.backend import Message, Net, proto


@dataclass(frozen=True)
class FrozenTrunk:
    """A net's frozen layers, and the blobs through which they feed the others."""

    layers: list[Message]
    outputs: dict[str, list[int]]  # With one sample's shape.

    @property
    def row_length(self) -> int:
        return sum(math.prod(shape) for shape in self.outputs.values())

    def rest_of(self, net: Message) -> Message:
        """The layers after the trunk, fed by FeatureData."""
        rest = self._without(net)
        for layer in nets.layers_of(rest, nets.FACE_DATA):
            layer.type = nets.FEATURE_DATA
            layer.top[:1] = list(self.outputs)
            layer.ClearField("face_param")
            for shape in self.outputs.values():
                layer.feature_param.shape.add(dim=shape)
        for layer in nets.layers_of(rest, nets.STANDARDISE):
            del layer.param[:]
            layer.param.add(lr_mult=0)  # Or Caffe would work out its diff, which nothing reads.
        return rest

    def left_out_of(self, net: Message) -> Message:
        """With an Input in the trunk's place: a net that has the other layers' parameters."""
        rest = self._without(net)
        data = nets.layers_of(rest, nets.FACE_DATA)[0]
        data.top[0], batch = "spdrf/unread", data.sample_param.batch_size
        shapes = {"shape": [{"dim": [batch, *shape]} for shape in self.outputs.values()]}
        fed = proto.LayerParameter(
            name="spdrf/in", type="Input", top=self.outputs, input_param=shapes
        )
        return nets.with_layers(rest, [fed, *rest.layer])

    def _without(self, net: Message) -> Message:
        frozen = {layer.name for layer in self.layers}
        return nets.with_layers(net, [layer for layer in net.layer if layer.name not in frozen])


def find_trunk(net: Message, model: Net) -> FrozenTrunk | None:
    """None if no layer with parameters can be computed ahead. `model` is an instance of `net`."""
    images = {layer.top[0] for layer in nets.layers_of(net, nets.FACE_DATA)}
    fixed = set(images)  # Blobs that depend on nothing but the image.
    trunk = []
    outputs: dict[str, list[int]] = {}
    for layer in net.layer:
        if layer.type == nets.FACE_DATA:
            continue
        if (
            _is_fixed_function(layer, len(model.params.get(layer.name, [])))
            and fixed.issuperset(layer.bottom)
            and outputs.keys().isdisjoint(layer.top)  # It would change what a later layer read.
        ):
            trunk.append(layer)
            fixed.update(layer.top)
        else:
            outputs.update({b: list(model.blobs[b].shape) for b in layer.bottom if b in fixed})
            fixed.difference_update(layer.top)
    samples = {model.blobs[image].shape[0] for image in images if image in model.blobs}
    per_sample = all(shape and shape[0] in samples for shape in outputs.values())
    if not per_sample or not any(layer.name in model.params for layer in trunk):
        return None
    return FrozenTrunk(trunk, {blob: shape[1:] for blob, shape in outputs.items()})


def _is_fixed_function(layer: Message, blob_count: int) -> bool:
    random = layer.type in ("Dropout", "Python") or (
        layer.pooling_param.pool == proto.PoolingParameter.STOCHASTIC
    )
    conditional = layer.include or layer.exclude or layer.loss_weight or nets.fixes_batch(layer)
    return (
        bool(layer.bottom) and not random and not conditional and nets.is_frozen(layer, blob_count)
    )
