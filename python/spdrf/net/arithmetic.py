"""Scoring's arithmetic in stock layers, for the nets that run without the driver."""

from spdrf.net import nets
from spdrf.net.backend import Message
from spdrf.stats.scores import Target


class Arithmetic:
    """Each method adds layers to `net`, and names their top. A batch holds each view in turn."""

    def __init__(self, net: Message, target: Target, views: int) -> None:
        self.net, self.target, self._views = net, target, views

    def answer(self, age: str) -> str:
        """In the labels' units, as the mean of the views."""
        return self.mean(self.by_view(self.in_labels(age)))

    def in_labels(self, x: str) -> str:
        target = self.target
        x = self.power(self.relu(x), 2) if target.root else x
        return self.line(x, target.unit, target.origin)

    def by_view(self, x: str) -> list[str]:
        name = self.add("Slice", x, slice_param={"axis": 0})
        self.net.layer[-1].top[:] = [f"{name}/{view}" for view in range(self._views)]
        return list(self.net.layer[-1].top)

    def mean(self, blobs: list[str]) -> str:
        return self.sum(blobs, [1 / len(blobs)] * len(blobs))

    def sum(self, blobs: list[str], factors: list[float]) -> str:
        if len(blobs) == 1:
            return self.line(blobs[0], factors[0])
        return self.add("Eltwise", *blobs, eltwise_param={"coeff": factors})

    def line(self, x: str, slope: float, shift: float = 0) -> str:
        return self.add("Power", x, power_param={"scale": slope, "shift": shift})

    def power(self, x: str, power: float) -> str:
        return self.add("Power", x, power_param={"power": power})

    def relu(self, x: str) -> str:
        return self.add("ReLU", x)

    def reshaped(self, x: str, *shape: int) -> str:
        return self.add("Reshape", x, reshape_param={"shape": {"dim": [-1, *shape]}})

    def add(self, kind: str, *bottoms: str, **settings: object) -> str:
        name = f"deploy/{kind.lower()}{len(self.net.layer)}"
        return nets.add(self.net, name, kind, *bottoms, **settings)

    def silence(self, *blobs: str) -> None:
        """Those that nothing reads, which would count among the net's outputs."""
        read = {blob for layer in self.net.layer for blob in layer.bottom}
        if unread := sorted(set(blobs) - read):
            self.net.layer.add(name="spdrf/unused", type="Silence", bottom=unread)
