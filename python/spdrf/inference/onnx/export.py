"""A deploy net as one ONNX graph: from cut faces, as bytes, to `age`, `low` and `high`."""

from pathlib import Path

import numpy as np
import onnx

from spdrf.base.files import refuse_to_replace, replacing
from spdrf.base.onnx_graph import PRODUCER, Graph, Shape
from spdrf.inference.deploy import FEATURES_INPUT, INPUT, Deployed
from spdrf.inference.onnx.call import Call
from spdrf.inference.onnx.layers import convert
from spdrf.net.model_card import ModelCard

FORMAT = 1


def write_onnx(deployed: Deployed, card: ModelCard, path: Path) -> None:
    refuse_to_replace(path, PRODUCER.encode())
    graph, instance = Graph(), deployed.instance
    source, kind, shape, converted = _input(graph, card)
    blobs = {source: converted}
    for layer in (x for x in deployed.net.layer if x.bottom and x.top):
        values = [blob.data for blob in instance.params.get(layer.name, [])]
        bottom, top = (list(instance.blobs[x[0]].shape) for x in (layer.bottom, layer.top))
        call = Call(graph, layer, [blobs[name] for name in layer.bottom], values, bottom, top)
        blobs |= zip(layer.top, convert(call), strict=True)

    outputs = {name: blobs[name] for name in deployed.outputs}
    exported = graph.model(source, kind, shape, outputs, ["N"])
    about = {
        "method": card.method.name,
        "fold": str(card.fold),
        "label_range": str(list(card.label_range)),
        "format": str(FORMAT),
    }
    if not card.space:
        about |= {"framing": card.framing.to_json() if card.framing else "null", "channels": "BGR"}
    onnx.helper.set_model_props(exported, about)
    with replacing(path) as scratch:
        scratch.write_bytes(exported.SerializeToString())


def _input(graph: Graph, card: ModelCard) -> tuple[str, int, Shape, str]:
    """Its name, type and shape, and the node that has it as the deploy net takes it."""
    kinds, side = onnx.TensorProto, card.face_size
    if not card.space:
        faces = graph("Transpose", graph("Cast", INPUT, to=kinds.FLOAT), perm=[0, 3, 1, 2])
        return INPUT, kinds.UINT8, ["N", side, side, 3], faces
    if not card.space.origin:
        return FEATURES_INPUT, kinds.FLOAT, ["N", card.space.width], FEATURES_INPUT
    origin = graph("Constant", value=onnx.numpy_helper.from_array(np.array(card.space.origin)))
    rows = graph("Cast", graph("Sub", FEATURES_INPUT, origin), to=kinds.FLOAT)
    return FEATURES_INPUT, kinds.DOUBLE, ["N", card.space.width], rows
