"""Runs a net over every face, without dropout or augmentation."""

import math
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from spdrf.base import hdf5
from spdrf.net import backend, nets
from spdrf.net.backend import Message, Net
from spdrf.stats.scores import Scores, Target, Values, averaged


def score(
    net: Message,
    source: Path,
    labels: Values,
    method: Message,
    target: Target,
    fill: Callable[[Net], None],
) -> Scores:
    """Score all of `source`, in the labels' units. `fill` gives each instance its weights."""
    targets = target.of(labels)
    views = []
    with tempfile.TemporaryDirectory() as scratch:
        every_face = Path(scratch, "weights.h5")
        with hdf5.writing(every_face) as (file, _):
            file["weight"], file["label"] = np.ones(len(labels), np.float32), targets
        reading = nets.reading(net, source, every_face)
        for mirrored in (False, True)[: 1 + method.average_mirror]:
            scorer = backend.make_net(nets.for_scoring(reading, method.median, mirrored))
            fill(scorer)
            views.append(target.in_labels(_collect(scorer, len(labels)), targets))
    return averaged(views)


def density(
    net: Message, labels: Values, method: Message, target: Target, fill: Callable[[Net], None]
) -> Values:
    """The forest's density at each of `labels`, for the first face that `net` reads."""
    targets, views = target.of(labels), []
    for mirrored in (False, True)[: 1 + method.average_mirror]:
        scorer = backend.make_net(nets.for_scoring(net, mirrored=mirrored))
        fill(scorer)
        _collect(scorer, 1)
        routing, leaves = (scorer.blobs[x].data for x in nets.layers_of(net, nets.ROUTING)[0].top)
        inputs = {"routing": routing[[0] * len(labels)], "leaves": leaves, "label": targets}
        shapes = [{"dim": values.shape} for values in inputs.values()]
        head = backend.proto.NetParameter()
        head.layer.add(name="in", type="Input", top=inputs, input_param={"shape": shapes})
        head.layer.add(name="out", type=nets.PREDICTION, bottom=inputs, top=nets.FOREST_SCORES)
        instance = backend.make_net(head)
        for name, values in inputs.items():
            instance.blobs[name].data[...] = values
        views.append(np.exp(instance.forward()[nets.FOREST_SCORES[-1]]))
    return np.where(
        targets > 0 if target.root else True, np.mean(views, 0) / target.stretch(targets), 0
    )


def _collect(scorer: Net, count: int) -> Scores:
    batches = math.ceil(count / scorer.blobs[nets.AGE].count)
    if nets.FOREST_SCORES[-1] in scorer.blobs:
        blobs = [x if x in scorer.blobs else nets.AGE for x in (*nets.FOREST_SCORES, nets.AGE)]
        return Scores(*backend.collect_outputs(scorer, blobs, batches)[:, :count])
    age = backend.collect_outputs(scorer, [nets.AGE], batches)[0, :count]
    unknown = np.full_like(age, np.nan)
    return Scores(age, unknown, unknown, unknown, age)
