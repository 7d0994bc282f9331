"""One net that does all that scoring does, from cut faces to `age`, `low` and `high`.

Both exports are this net. Each view of the faces goes through the model in one batch, and stock
layers take the views, undo the target's transform, average, and set the interval.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.net import backend, nets
from spdrf.net.backend import Message, Net, Parameters
from spdrf.net.model_card import ModelCard
from spdrf.stats.intervals import DEVIATIONS

INPUT = "face"


@dataclass(frozen=True)
class Deployed:
    net: Message
    instance: Net  # With its parameters.
    outputs: list[str]


def deploy(net: Message, card: ModelCard, fill: Callable[[Net, Parameters], None]) -> Deployed:
    """`net` has its head attached. `fill` gives an instance the model's parameters, and others."""
    tested = nets.for_testing(net)
    scores = card.method.model_head.add_scores(tested, card.method.median, None)
    data = nets.layers_of(tested, nets.FACE_DATA)[0]
    model = [x for x in nets.layers_behind(tested, scores.values(), []) if x.type != nets.FACE_DATA]
    for layer in model:
        if set(layer.bottom) & set(data.top[1:]):
            raise SpdrfError(f"cannot export layer '{layer.name}': it reads the labels or weights")
        if nets.fixes_batch(layer):
            layer.reshape_param.shape.dim[0] = 0  # The batch is the caller's.

    builder = _Builder(backend.proto.NetParameter(name=net.name, state={"phase": "TEST"}), card)
    builder.add_views(data)
    builder.net.layer.extend(model)
    outputs = builder.add_answers(scores)
    instance = backend.make_net(builder.net)
    fill(instance, builder.parameters)
    builder.net.ClearField("state")
    return Deployed(builder.net, instance, outputs)


class _Builder:
    def __init__(self, net: Message, card: ModelCard) -> None:
        self.net, self._card = net, card
        self.parameters: Parameters = {}

    def add_views(self, data: Message) -> None:
        """In place of FaceData. A view is one matrix across each face, and one down it."""
        side, settings, views = self._card.face_size, data.face_param, []
        faces = {"shape": [{"dim": [1, 3, side, side]}]}
        self.net.layer.add(name=INPUT, type="Input", top=[INPUT], input_param=faces)
        for view in self._card.views:
            down, across = view.resampling(settings, side)
            crop = len(down)
            rows = {"num_output": crop, "axis": 3, "bias_term": False}
            x = self._add("InnerProduct", INPUT, inner_product_param=rows)
            self.parameters[x] = [across]
            x = self._reshaped(x, side, 1, crop)
            columns = {"num_output": crop, "kernel_size": [1], "bias_term": False}
            x = self._add("Convolution", x, convolution_param=columns)
            self.parameters[x] = [down]
            views.append(self._reshaped(x, 3, crop, crop))
        joined = self._add("Concat", *views, concat_param={"axis": 0})
        name = self._add("Scale", joined, scale_param={"bias_term": True})
        self.net.layer[-1].top[0] = data.top[0]
        mean, scale = np.resize(settings.mean_value or 0.0, 3), np.resize(settings.scale or 1.0, 3)
        self.parameters[name] = [scale.astype(np.float32), (-mean * scale).astype(np.float32)]

    def add_answers(self, scores: dict[str, str]) -> list[str]:
        age = self._mean(self._by_view(self._in_labels(scores["age"])))
        answers, half = {"age": age}, None
        if fitted := self._card.calibration:
            bent = [self._relu(self._line(age, 1, -knot)) for knot in fitted.knots]
            half = self._sum([age, *bent], [fitted.slope, *fitted.bends])
            half = self._line(
                self._relu(self._line(half, 1, fitted.base - fitted.least)), 1, fitted.least
            )
        elif "variance" in scores:
            half = self._line(self._deviation(scores["mean"], scores["variance"]), DEVIATIONS)
        if half:
            low = self._sum([age, half], [1, -1])
            if not self._card.signed:
                floor = self._line(self._relu(self._line(age, -1)), -1)
                low = self._add("Eltwise", low, floor, eltwise_param={"operation": "MAX"})
            answers |= {"low": low, "high": self._sum([age, half], [1, 1])}
        read = {blob for layer in self.net.layer for blob in layer.bottom}
        if unread := sorted(set(scores.values()) - read):
            self.net.layer.add(name="spdrf/unused", type="Silence", bottom=unread)
        for name, blob in answers.items():
            self.net.layer.add(name=f"spdrf/answer/{name}", type="Power", bottom=[blob], top=[name])
        return list(answers)

    def _in_labels(self, x: str) -> str:
        target = self._card.target
        x = self._power(self._relu(x), 2) if target.root else x
        return self._line(x, target.unit, target.origin)

    def _deviation(self, mean: str, variance: str) -> str:
        """As Target.in_labels and scores.averaged give it."""
        target, centre = self._card.target, self._in_labels(mean)
        if target.root:
            centre = self._sum([centre, variance], [1, target.unit])
            slope = self._power(self._line(mean, 2), 2)
            variance = self._add("Eltwise", variance, slope, eltwise_param={"operation": "PROD"})
        centres = self._by_view(centre)
        middle = self._mean(centres)
        apart = self._mean([self._power(self._sum([x, middle], [1, -1]), 2) for x in centres])
        within = self._mean(self._by_view(variance))
        return self._power(self._sum([within, apart], [target.unit**2, 1]), 0.5)

    def _by_view(self, x: str) -> list[str]:
        name = self._add("Slice", x, slice_param={"axis": 0})
        self.net.layer[-1].top[:] = [f"{name}/{view}" for view in range(len(self._card.views))]
        return list(self.net.layer[-1].top)

    def _mean(self, blobs: list[str]) -> str:
        return self._sum(blobs, [1 / len(blobs)] * len(blobs))

    def _sum(self, blobs: list[str], factors: list[float]) -> str:
        if len(blobs) == 1:
            return self._line(blobs[0], factors[0])
        return self._add("Eltwise", *blobs, eltwise_param={"coeff": factors})

    def _line(self, x: str, slope: float, shift: float = 0) -> str:
        return self._add("Power", x, power_param={"scale": slope, "shift": shift})

    def _power(self, x: str, power: float) -> str:
        return self._add("Power", x, power_param={"power": power})

    def _relu(self, x: str) -> str:
        return self._add("ReLU", x)

    def _reshaped(self, x: str, *shape: int) -> str:
        return self._add("Reshape", x, reshape_param={"shape": {"dim": [-1, *shape]}})

    def _add(self, kind: str, *bottoms: str, **settings: object) -> str:
        name = f"deploy/{kind.lower()}{len(self.net.layer)}"
        return nets.add(self.net, name, kind, *bottoms, **settings)
