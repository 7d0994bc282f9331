"""A vision transformer's layers, in ONNX operators."""

import math

import numpy as np

from spdrf.inference.onnx.call import Call
from spdrf.net import backend
from spdrf.net.backend import proto

QUICK_GELU_SLOPE = 1.702


def tokens(call: Call) -> str:
    graph, channels = call.graph, call.top[2]
    patches = graph("Transpose", graph("Reshape", call.x, [0, channels, -1]), perm=[0, 2, 1])
    return graph("Add", graph("Pad", patches, [0, 1, 0, 0, 0, 0]), _of_blank_patches(call))


def _of_blank_patches(call: Call) -> np.ndarray:
    """The class token and the positions, as the layer itself resizes them."""
    layer, shape = call.layer, {"shape": [{"dim": [1, *call.bottom[1:]]}]}
    blank = proto.LayerParameter(name="spdrf/in", type="Input", top=layer.bottom, input_param=shape)
    net = backend.make_net(proto.NetParameter(layer=[blank, layer], state={"phase": "TEST"}))
    backend.set_parameters(net, {layer.name: call.values})
    return np.array(net.forward()[layer.top[0]])


def layer_norm(call: Call) -> str:
    values = call.values or [np.ones(call.bottom[-1], np.float32)]
    return call.graph(
        "LayerNormalization", call.x, *values, epsilon=call.layer.layer_norm_param.epsilon
    )


def attention(call: Call) -> str:
    graph, heads = call.graph, call.layer.attention_param.heads
    size = call.top[2] // heads
    parts = graph.several("Split", 3, graph("Reshape", call.x, [0, 0, 3 * heads, size]), axis=2)
    orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
    queries, keys, values = (
        graph("Transpose", x, perm=order) for x, order in zip(parts, orders, strict=True)
    )
    scores = graph("Mul", graph("MatMul", queries, keys), 1 / math.sqrt(size))
    mixed = graph("MatMul", graph("Softmax", scores, axis=-1), values)
    return graph("Reshape", graph("Transpose", mixed, perm=orders[0]), [0, 0, heads * size])


def gelu(call: Call) -> str:
    graph, x = call.graph, call.x
    if call.layer.gelu_param.form == proto.GELUParameter.QUICK:
        return graph("Mul", x, graph("Sigmoid", graph("Mul", x, QUICK_GELU_SLOPE)))
    doubled = graph("Add", graph("Erf", graph("Div", x, math.sqrt(2))), 1.0)
    return graph("Mul", graph("Mul", x, doubled), 0.5)


def token_summary(call: Call) -> str:
    graph = call.graph
    first, rest = graph.several("Split", 2, call.x, [1, call.bottom[1] - 1], axis=1)
    return graph("Flatten", graph("Concat", first, graph("ReduceMean", rest, axes=[1]), axis=1))
