"""One layer of a net, as whatever writes it in ONNX sees it."""

from dataclasses import dataclass

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.base.onnx_graph import Graph
from spdrf.net.backend import Message


@dataclass(frozen=True)
class Call:
    graph: Graph
    layer: Message
    inputs: list[str]
    values: list[np.ndarray]  # The layer's parameters.
    bottom: list[int]  # The first one's shape.
    top: list[int]

    @property
    def x(self) -> str:
        return self.inputs[0]

    def from_axis(self, values: np.ndarray, axis: int = 1) -> np.ndarray:
        """Shaped to broadcast against the bottom, beginning at that axis."""
        later_axes = len(self.bottom) - axis % len(self.bottom) - values.ndim
        return values.reshape(*values.shape, *[1] * later_axes)

    def require(self, condition: object, what: str) -> None:
        if not condition:
            raise SpdrfError(f"cannot export layer '{self.layer.name}': {what}")
