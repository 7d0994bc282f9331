"""Builds an ONNX graph one operator at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 17
PRODUCER = "spdrf-caffe"

Tensor = str | float | Sequence[int] | np.ndarray  # A node's name, or a constant.
Shape = Sequence[int | str | None]


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *inputs: Tensor, **attributes: Any) -> str:
        return self.several(operator, 1, *inputs, **attributes)[0]

    def several(self, operator: str, count: int, *inputs: Tensor, **attributes: Any) -> list[str]:
        """An operator with `count` outputs."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = [f"{operator}_{len(self._nodes)}_{place}" for place in range(count)]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def constant(self, values: Tensor) -> str:
        array = np.asarray(values)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name

    def model(
        self,
        source: str,
        kind: int,
        shape: Shape,
        outputs: dict[str, str],
        output_shape: Shape | None,
    ) -> onnx.ModelProto:
        """`outputs` gives the node behind each name."""
        ends = [helper.make_node("Identity", [node], [name]) for name, node in outputs.items()]
        graph = helper.make_graph(
            self._nodes + ends,
            "spdrf",
            [helper.make_tensor_value_info(source, kind, shape)],
            [
                helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, output_shape)
                for x in outputs
            ],
            self._constants,
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name=PRODUCER)
