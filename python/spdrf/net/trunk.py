"""Computes the frozen start of a net once, so that training runs only the rest."""

import hashlib
import math
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from spdrf.base import hdf5
from spdrf.base.files import cached, require_space
from spdrf.data.faces import Faces
from spdrf.net import backend, nets
from spdrf.net.backend import Hardware, Message, Net, proto

FORMAT = 1
TRUNK_BATCH = 8  # Small, because a trunk's activations are what fills memory.


@dataclass(frozen=True)
class Cut:
    """A net's frozen layers, and the blobs through which they feed the others."""

    trunk: list[Message]
    shapes: dict[str, list[int]]  # One sample's.

    @property
    def row_length(self) -> int:
        return sum(math.prod(shape) for shape in self.shapes.values())


def find_cut(net: Message, model: Net) -> Cut | None:
    """None if no layer with weights can be computed ahead. `model` is an instance of `net`."""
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
    return Cut(trunk, {blob: shape[1:] for blob, shape in outputs.items()})


def _is_fixed_function(layer: Message, blob_count: int) -> bool:
    random = layer.type in ("Dropout", "Python") or (
        layer.pooling_param.pool == proto.PoolingParameter.STOCHASTIC
    )
    fixes_batch = any(size > 0 for size in layer.reshape_param.shape.dim[:1])
    conditional = layer.include or layer.exclude or layer.loss_weight or fixes_batch
    return (
        bool(layer.bottom) and not random and not conditional and nets.is_frozen(layer, blob_count)
    )


def head_net(net: Message, cut: Cut) -> Message:
    """The layers after the cut, fed by FeatureData."""
    head = nets.with_layers(net, [layer for layer in net.layer if layer not in cut.trunk])
    for layer in nets.layers_of(head, nets.FACE_DATA):
        layer.type = nets.FEATURE_DATA
        layer.top[:1] = list(cut.shapes)
        layer.ClearField("face_param")
        for shape in cut.shapes.values():
            layer.feature_param.shape.add(dim=shape)
    return head


def cached_features(
    net: Message, cut: Cut, model: Net, faces: Faces, views: int, hardware: Hardware
) -> Path:
    """The file that FeatureData reads, computed if the cache lacks it."""
    trunks = [trunk_net(net, cut, view) for view in range(views)]
    weights = hashlib.sha256()
    for layer in cut.trunk:
        for blob in model.params.get(layer.name, []):
            weights.update(blob.data.data)
    key = faces.digest, weights.hexdigest(), list(map(str, trunks)), hardware.gpu is None
    return cached(
        "features", (FORMAT, *key), lambda path: _write_features(path, trunks, cut, model, faces)
    )


def _write_features(path: Path, trunks: list[Message], cut: Cut, model: Net, faces: Faces) -> None:
    views = len(trunks)
    require_space(path.parent, cut.row_length * 4 * views * len(faces), "the frozen layers' cache")
    bar = tqdm(total=views * len(faces), desc="frozen layers", disable=None, leave=False)
    with bar, hdf5.writing(path) as (file, check):
        file["label"] = faces.labels
        rows = file.create_dataset("feature", (views * len(faces), cut.row_length), np.float32)
        for view, definition in enumerate(trunks):
            trunk = backend.make_net(nets.reading(definition, faces.file))
            trunk.share_with(model)
            for first in range(0, len(faces), TRUNK_BATCH):
                count = min(TRUNK_BATCH, len(faces) - first)
                with backend.caffe_errors():
                    trunk.forward()
                parts = [trunk.blobs[blob].data[:count].reshape(count, -1) for blob in cut.shapes]
                rows[first * views + view : (first + count) * views : views] = np.hstack(parts)
                check()
                bar.update(count)


def trunk_net(net: Message, cut: Cut, view: int) -> Message:
    """Views 0 and 1 are the TEST view and its mirror image; the others are drawn as in TRAIN."""
    training = nets.layers_of(nets.in_phase(net, "TRAIN"), nets.FACE_DATA)[0]
    mirrored = view == 1 and training.face_param.mirror
    phase = "TEST" if view == 0 or mirrored else "TRAIN"
    data = deepcopy(nets.layers_of(nets.in_phase(net, phase), nets.FACE_DATA)[0])
    for field in ("include", "exclude", "sample_param"):
        data.ClearField(field)
    del data.top[1:]
    data.phase = phase
    data.sample_param.MergeFrom(
        proto.SampleParameter(batch_size=TRUNK_BATCH, shuffle=False, seed=view, mirrored=mirrored)
    )
    # A reader keeps the engine from fusing these blobs away.
    reader = proto.LayerParameter(name="spdrf/outputs", type="Silence", bottom=list(cut.shapes))
    return nets.without_fillers(
        nets.in_phase(nets.with_layers(net, [data, *cut.trunk, reader]), "TEST")
    )
