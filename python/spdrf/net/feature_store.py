"""A frozen trunk's outputs for each view of each face, computed once for all runs.

A row depends on the face's pixels, the view and the trunk, and on nothing else.
"""

import hashlib
import itertools
import math
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spdrf.base import hdf5
from spdrf.base.files import cached
from spdrf.base.store import KEY_BYTES, Store, check_rows
from spdrf.data.faces import Faces
from spdrf.net import backend, nets, prototxt, scoring
from spdrf.net.backend import Message, Net, proto
from spdrf.net.network import Network
from spdrf.net.precision import precision_of
from spdrf.net.views import View

# Raise this with any change to how rows are computed.
VERSION = 3
TRUNK_BATCH = 16  # More would take memory, and be no faster.


class FeatureStore:
    def __init__(self, network: Network, model: Net, faces: Faces) -> None:
        """`model` has the parameters. After the views that scoring takes come random ones."""
        net, trunk = network.net, network.trunk
        assert trunk
        self._net, self._trunk, self._model, self._faces = net, trunk, model, faces
        drawn = range(network.cached_views - len(network.views))
        self._readers = [_reader(net, view) for view in network.views]
        self._readers += [_reader(net, None, number) for number in drawn]
        parameters = hashlib.sha256()
        for layer in trunk.layers:
            for blob in model.params.get(layer.name, []):
                parameters.update(blob.data.data)
        definition = prototxt.digest(self.net_for(None))
        key = (
            VERSION,
            definition,
            parameters.hexdigest(),
            backend.on_gpu(),
            precision_of(net),
        )
        self._store = Store("features", key, np.float32, [trunk.row_length])

    def net_for(self, view: int | None) -> Message:
        # A reader keeps the engine from fusing these blobs away.
        outputs = list(self._trunk.outputs)
        last = proto.LayerParameter(name="spdrf/outputs", type="Silence", bottom=outputs)
        layers = [*([] if view is None else [self._readers[view]]), *self._trunk.layers, last]
        definition = nets.without_fillers(nets.with_layers(self._net, layers))
        definition.ClearField("name")
        return nets.in_phase(definition, "TEST")

    def count_missing(self) -> int:
        return self._store.count_missing(self._keys())

    def file(self) -> Path:
        """What FeatureData reads."""
        faces, keys = self._faces, self._keys()

        def compute(positions: list[int]) -> Iterator[tuple[NDArray[np.float32], int]]:
            for view, own in itertools.groupby(positions, lambda x: x // len(faces)):
                seeds = {x % len(faces): int.from_bytes(keys[x][:4]) for x in own}
                yield from ((row, 0) for row in self._computed(view, seeds))

        by_view, _ = self._store.fetch(keys, compute, "frozen features")
        places = by_view.reshape(-1, len(faces)).T.ravel()

        def write(path: Path) -> None:
            with hdf5.writing(path) as (file, _):
                file["label"] = faces.labels
                self._store.link(file, "feature", places)

        contents = hashlib.sha256(
            self._store.signature(places) + faces.labels.tobytes()
        ).hexdigest()
        return cached("features", (str(self._store.folder), contents), write)

    def _keys(self) -> list[bytes]:
        """View by view."""
        views = [prototxt.digest(reader).encode() for reader in self._readers]
        return [
            hashlib.sha256(view + pixels).digest()[:KEY_BYTES]
            for view in views
            for pixels in self._faces.pixel_digests
        ]

    def _computed(self, view: int, seeds: dict[int, int]) -> Iterator[NDArray[np.float32]]:
        """For the rows that `seeds` names, in order. A random view follows from its row's seed."""
        faces = self._faces
        weight, seed = np.zeros((2, len(faces)))
        weight[list(seeds)], seed[list(seeds)] = 1, list(seeds.values())
        with scoring.sample_file(weight=weight, seed=seed) as chosen:
            trunk = backend.make_net(nets.reading(self.net_for(view), faces.file, chosen))
        check_rows(faces.file)  # The net has opened the store, and holds that file from now on.
        backend.share(trunk, self._model)
        for batch in range(math.ceil(len(seeds) / TRUNK_BATCH)):
            with backend.caffe_errors():
                trunk.forward()
            outputs = [trunk.blobs[x].data.reshape(TRUNK_BATCH, -1) for x in self._trunk.outputs]
            rows = np.hstack(outputs)
            del outputs  # While NumPy can see a blob, the engine fuses less.
            yield from rows[: len(seeds) - batch * TRUNK_BATCH]


def _reader(net: Message, view: View | None, number: int = 0) -> Message:
    """The data layer for a view or, without one, for that number of those drawn as in TRAIN."""
    phase = "TEST" if view else "TRAIN"
    data = deepcopy(nets.layers_of(nets.in_phase(net, phase), nets.FACE_DATA)[0])
    for field in ("include", "exclude", "sample_param"):
        data.ClearField(field)
    del data.top[1:]
    data.phase = phase
    settings = proto.SampleParameter(batch_size=TRUNK_BATCH, shuffle=False, seed=number)
    data.sample_param.MergeFrom(settings)
    if view:
        for field in ("mirror", "max_rotation", "max_zoom", "max_gain", "grey_share"):
            data.face_param.ClearField(field)
        view.apply(data)
    return data
