"""One net that does all that scoring does, from cut faces to `age`, `low` and `high`.

Both exports are this net. Each view of the faces goes through the model in one batch, and stock
layers take the views, undo the target's transform, average, and set the interval.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.net import backend, nets
from spdrf.net.arithmetic import Arithmetic
from spdrf.net.backend import Message, Net, Parameters
from spdrf.net.model_card import ModelCard
from spdrf.net.scoring_net import without_labels
from spdrf.stats.intervals import DEVIATIONS

INPUT = "face"
FEATURES_INPUT, PREDICTION = "features", "prediction"  # In place of `face` and `age`.


@dataclass(frozen=True)
class Deployed:
    net: Message
    instance: Net  # With its parameters.
    outputs: list[str]


def deploy(net: Message, card: ModelCard, fill: Callable[[Net, Parameters], None]) -> Deployed:
    """Of a scoring net. `fill` gives an instance the model's parameters, and others."""
    needed, scores = without_labels(net)
    data = deepcopy(nets.data_layer(net))
    model = [layer for layer in needed if layer.type not in nets.DATA]
    for layer in model:
        if set(layer.bottom) & set(data.top[1:]):
            raise SpdrfError(f"cannot export layer '{layer.name}': it reads the labels or weights")
    nets.free_batch(*model)

    builder = _Builder(backend.proto.NetParameter(name=net.name, state={"phase": "TEST"}), card)
    if card.space:
        scores = _freeing_names([data, *model], scores)
        builder.add_features(data, card.space.width)
    else:
        builder.add_views(data)
    builder.net.layer.extend(model)
    outputs = builder.add_answers(scores)
    instance = backend.make_net(builder.net)
    fill(instance, builder.parameters)
    builder.net.ClearField("state")
    return Deployed(builder.net, instance, outputs)


def _freeing_names(layers: list[Message], scores: dict[str, str]) -> dict[str, str]:
    """Rename any blob that is called as the input or the output is. Returns the scores' blobs."""

    def renamed(blob: str) -> str:
        return f"spdrf/own/{blob}" if blob in (FEATURES_INPUT, PREDICTION) else blob

    for layer in layers:
        layer.bottom[:], layer.top[:] = map(renamed, layer.bottom), map(renamed, layer.top)
    return {score: renamed(blob) for score, blob in scores.items()}


class _Builder(Arithmetic):
    def __init__(self, net: Message, card: ModelCard) -> None:
        super().__init__(net, card.target, len(card.views))
        self._card = card
        self.parameters: Parameters = {}

    def add_features(self, data: Message, width: int) -> None:
        """In place of FeatureData."""
        rows = {"shape": [{"dim": [1, width]}]}
        self.net.layer.add(name="spdrf/in", type="Input", top=[FEATURES_INPUT], input_param=rows)
        self.reshaped(FEATURES_INPUT, *data.feature_param.shape[0].dim)
        self.net.layer[-1].top[0] = data.top[0]

    def add_views(self, data: Message) -> None:
        """In place of FaceData. A view is one matrix across each face, and one down it."""
        side, settings, views = self._card.face_size, data.face_param, []
        faces = {"shape": [{"dim": [1, 3, side, side]}]}
        self.net.layer.add(name=INPUT, type="Input", top=[INPUT], input_param=faces)
        for view in self._card.views:
            down, across = view.resampling(settings, side)
            crop = len(down)
            rows = {"num_output": crop, "axis": 3, "bias_term": False}
            x = self.add("InnerProduct", INPUT, inner_product_param=rows)
            self.parameters[x] = [across]
            x = self.reshaped(x, side, 1, crop)
            columns = {"num_output": crop, "kernel_size": [1], "bias_term": False}
            x = self.add("Convolution", x, convolution_param=columns)
            self.parameters[x] = [down]
            views.append(self.reshaped(x, 3, crop, crop))
        joined = self.add("Concat", *views, concat_param={"axis": 0})
        name = self.add("Scale", joined, scale_param={"bias_term": True})
        self.net.layer[-1].top[0] = data.top[0]
        mean, scale = np.resize(settings.mean_value or 0.0, 3), np.resize(settings.scale or 1.0, 3)
        self.parameters[name] = [scale.astype(np.float32), (-mean * scale).astype(np.float32)]

    def add_answers(self, scores: dict[str, str]) -> list[str]:
        age = self.answer(scores["age"])
        answers, half = {PREDICTION if self._card.space else "age": age}, None
        if fitted := self._card.calibration:
            bent = [self.relu(self.line(age, 1, -knot)) for knot in fitted.knots]
            half = self.sum([age, *bent], [fitted.slope, *fitted.bends])
            half = self.line(
                self.relu(self.line(half, 1, fitted.base - fitted.least)), 1, fitted.least
            )
        elif "variance" in scores:
            half = self.line(self._deviation(scores["mean"], scores["variance"]), DEVIATIONS)
        if half:
            low = self.sum([age, half], [1, -1])
            if not self._card.signed:
                floor = self.line(self.relu(self.line(age, -1)), -1)
                low = self.add("Eltwise", low, floor, eltwise_param={"operation": "MAX"})
            answers |= {"low": low, "high": self.sum([age, half], [1, 1])}
        self.silence(*scores.values())
        for name, blob in answers.items():
            self.net.layer.add(name=f"spdrf/answer/{name}", type="Power", bottom=[blob], top=[name])
        return list(answers)

    def _deviation(self, mean: str, variance: str) -> str:
        """As Target.in_labels and scores.averaged give it."""
        target, centre = self.target, self.in_labels(mean)
        if target.root:
            centre = self.sum([centre, variance], [1, target.unit])
            slope = self.power(self.line(mean, 2), 2)
            variance = self.add("Eltwise", variance, slope, eltwise_param={"operation": "PROD"})
        centres = self.by_view(centre)
        middle = self.mean(centres)
        apart = self.mean([self.power(self.sum([x, middle], [1, -1]), 2) for x in centres])
        within = self.mean(self.by_view(variance))
        return self.power(self.sum([within, apart], [target.unit**2, 1]), 0.5)
