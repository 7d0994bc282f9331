"""A deploy net as one ONNX graph: from cut faces, as bytes, to `age`, `low` and `high`."""

from pathlib import Path

import onnx

from spdrf.base.files import refuse_to_replace, replacing
from spdrf.base.onnx_graph import PRODUCER, Graph
from spdrf.inference.deploy import INPUT, Deployed
from spdrf.inference.onnx.call import Call
from spdrf.inference.onnx.layers import convert
from spdrf.net.model_card import ModelCard

FORMAT = 1


def write_onnx(deployed: Deployed, card: ModelCard, path: Path) -> None:
    refuse_to_replace(path, PRODUCER.encode())
    graph, instance = Graph(), deployed.instance
    pixels = graph("Cast", INPUT, to=onnx.TensorProto.FLOAT)
    blobs = {INPUT: graph("Transpose", pixels, perm=[0, 3, 1, 2])}
    for layer in (x for x in deployed.net.layer if x.bottom and x.top):
        values = [blob.data for blob in instance.params.get(layer.name, [])]
        bottom, top = (list(instance.blobs[x[0]].shape) for x in (layer.bottom, layer.top))
        call = Call(graph, layer, [blobs[name] for name in layer.bottom], values, bottom, top)
        blobs |= zip(layer.top, convert(call), strict=True)

    shape: list[int | str] = ["N", card.face_size, card.face_size, 3]
    outputs = {name: blobs[name] for name in deployed.outputs}
    exported = graph.model(INPUT, onnx.TensorProto.UINT8, shape, outputs, ["N"])
    about = {
        "method": card.method.name,
        "fold": str(card.fold),
        "framing": card.framing.to_json() if card.framing else "null",
        "label_range": str(list(card.label_range)),
        "channels": "BGR",
        "format": str(FORMAT),
    }
    onnx.helper.set_model_props(exported, about)
    with replacing(path) as scratch:
        scratch.write_bytes(exported.SerializeToString())
