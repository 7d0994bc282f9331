"""Runs a net over every face, without dropout or augmentation."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spdrf.base import hdf5
from spdrf.net import backend, nets
from spdrf.net.backend import Message, Net
from spdrf.net.methods import Method
from spdrf.net.views import View
from spdrf.stats.scores import Scores, Target, Values, averaged


@contextmanager
def sample_file(**columns: NDArray[Any]) -> Iterator[Path]:
    """A passing file of sample weights. A data layer has read it once its net is made."""
    with tempfile.TemporaryDirectory() as scratch:
        with hdf5.writing(Path(scratch, "weights.h5")) as (file, _):
            file.update(columns)
        yield Path(scratch, "weights.h5")


@dataclass(frozen=True)
class Scorer:
    net: Message  # With the method's head attached.
    method: Method
    views: Sequence[View]  # Cached features have them in this order.
    target: Target
    fill: Callable[[Net], None]  # Gives an instance its parameters.

    def score(self, source: Path, labels: Values) -> Scores:
        """All of `source`, in the labels' units."""
        targets, of_views = self.target.of(labels), []
        with sample_file(weight=np.ones(len(labels), np.float32), label=targets) as every_face:
            for number in range(len(self.views)):
                definition, blobs = self._for_view(number, source, every_face)
                scores = _collect(self._instance(definition), blobs, len(labels))
                of_views.append(self.target.in_labels(scores, targets))
        return averaged(of_views)

    def density(self, source: Path, features: str, labels: Values) -> Values:
        """At each of `labels`, for the first face of `source`. The head reads `features`."""
        targets, of_views = self.target.of(labels), []
        for number in range(len(self.views)):
            definition, blobs = self._for_view(number, source, None)
            whole = self._instance(definition)
            whole.forward()
            repeated = whole.blobs[features].data[[0] * len(labels)]
            inputs = {features: repeated, nets.label_of(definition): targets}
            wanted = blobs["log_likelihood"]
            layers = nets.layers_behind(definition, [wanted], inputs)
            head = nets.with_layers(definition, [])
            shapes = [{"dim": values.shape} for values in inputs.values()]
            head.layer.add(name="spdrf/in", type="Input", top=inputs, input_param={"shape": shapes})
            head.layer.extend(layers)
            instance = self._instance(head)
            for name, values in inputs.items():
                instance.blobs[name].data[...] = values
            of_views.append(np.exp(instance.forward([wanted])[wanted]))
        density = np.mean(of_views, 0) / self.target.stretch(targets)
        return np.where(targets > 0 if self.target.root else True, density, 0)

    def _for_view(
        self, number: int, source: Path, sample_weights: Path | None
    ) -> tuple[Message, dict[str, str]]:
        net = nets.for_testing(nets.reading(self.net, source, sample_weights))
        for layer in nets.layers_of(net, nets.FACE_DATA):
            self.views[number].apply(layer)
        for layer in nets.layers_of(net, nets.FEATURE_DATA):
            layer.sample_param.view = number
        blobs = self.method.model_head.add_scores(net, self.method.median, nets.label_of(net))
        return nets.with_layers(net, nets.layers_behind(net, blobs.values(), [])), blobs

    def _instance(self, definition: Message) -> Net:
        instance = backend.make_net(definition)
        self.fill(instance)
        return instance


def _collect(scorer: Net, blobs: dict[str, str], count: int) -> Scores:
    batches = math.ceil(count / scorer.blobs[blobs["age"]].count)
    values = backend.collect_outputs(scorer, list(blobs.values()), batches)[:, :count]
    found = {"mean": values[list(blobs).index("age")]} | dict(zip(blobs, values, strict=True))
    unknown = np.full(count, np.nan, np.float32)
    return Scores(*(found.get(field.name, unknown) for field in fields(Scores)))
