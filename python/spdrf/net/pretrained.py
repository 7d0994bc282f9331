"""Starting weights, from a .caffemodel or from Hugging Face, and a check that they fit a net."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spdrf.base.errors import SpdrfError, refuse_if_any
from spdrf.net import backend, hub, nets
from spdrf.net.backend import Message, Net, Weights


@dataclass(frozen=True)
class Pretrained:
    name: str
    layers: Weights
    # The input that the weights expect, in BGR, where their source says.
    mean: list[float] | None = None
    scale: list[float] | None = None

    def digest(self) -> str:
        digest = hashlib.sha256(repr(list(self.layers)).encode())
        for blobs in self.layers.values():
            for blob in blobs:
                digest.update(blob.data)
        return digest.hexdigest()

    def set_input(self, net: Message) -> None:
        if self.mean and self.scale:
            for layer in nets.layers_of(net, nets.FACE_DATA):
                layer.face_param.mean_value[:] = self.mean
                layer.face_param.scale[:] = self.scale


def read_pretrained(source: str) -> Pretrained:
    if source.startswith("hf:"):
        return Pretrained(source, *hub.download(source))
    return Pretrained(source, backend.read_caffemodel(Path(source)))


def _shapes(blobs: list[np.ndarray] | Net) -> list[tuple[int, ...]]:
    """Without the leading ones to which Caffe's old format pads every shape."""
    return [tuple(map(int, np.trim_zeros(np.array(list(b.shape)) - 1, "f") + 1)) for b in blobs]


def check_fit(pretrained: Pretrained | None, net: Message, model: Net) -> list[str]:
    """Return the layers that will be loaded. Caffe itself would skip a misnamed one in silence."""
    stored = pretrained.layers if pretrained else {}
    # The loss holds only its labels' variance, which each run measures anew.
    layers = [each for each in net.layer if each.name in model.params and each.type != nets.LOSS]
    loaded = [layer.name for layer in layers if layer.name in stored]
    if pretrained and not loaded:
        raise SpdrfError(
            f"{pretrained.name} matches no layer of the net; it has: {', '.join(stored) or 'none'}"
        )
    unused = {name: _shapes(blobs) for name, blobs in stored.items() if name not in loaded}
    problems = []
    for place, layer in enumerate(layers):
        name, shapes = layer.name, _shapes(model.params[layer.name])
        if name in stored:
            if shapes != _shapes(stored[name]):
                problems.append(
                    f"layer '{name}' has shapes {shapes}, but the weights have "
                    f"{_shapes(stored[name])}; rename it to start it anew"
                )
            continue
        twins = [other for other, other_shapes in unused.items() if other_shapes == shapes]
        hint = f" (is it '{twins[0]}', mistyped?)" if twins else ""
        if nets.lacks_filler(layer):
            problems.append(f"layer '{name}' is not loaded{hint}, and has no weight_filler")
        elif pretrained and nets.is_frozen(layer, len(shapes)):
            problems.append(f"layer '{name}' is not loaded{hint}, but is frozen")
        elif twins and any(later.name in stored for later in layers[place:]):
            problems.append(f"layer '{name}' is not loaded{hint}, but layers after it are")
    heading = f"{pretrained.name} does not fit the net" if pretrained else "the net needs --weights"
    refuse_if_any(problems, heading)
    return loaded


def check_label_scale(pretrained: Pretrained, net: Message, labels: NDArray[np.float64]) -> None:
    """A loaded forest keeps its leaves, and those far from every label would never recover."""
    forest = nets.layers_of(net, nets.ROUTING)[0].name
    if forest not in pretrained.layers:
        return
    means = pretrained.layers[forest][1][0]
    span = max(labels.max(), means.max()) - min(labels.min(), means.min())
    if np.ptp(labels) and min(np.ptp(labels), np.ptp(means)) < span / 10:
        raise SpdrfError(
            f"the forest in {pretrained.name} predicts {means.min():.3g} to {means.max():.3g}, but "
            f"the labels run from {labels.min():g} to {labels.max():g}; rename layer '{forest}' "
            "to start it anew"
        )


def load_into(model: Net, weights: Weights) -> None:
    for name, blobs in model.params.items():
        for blob, values in zip(blobs, weights.get(name, []), strict=False):
            blob.data[...] = values.reshape(blob.data.shape)
