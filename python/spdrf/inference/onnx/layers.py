"""Caffe's own layers, in ONNX operators."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from spdrf.inference.onnx import forest, transformer
from spdrf.inference.onnx.call import Call
from spdrf.net import nets
from spdrf.net.backend import Message, proto


def convert(call: Call) -> list[str]:
    """Its tops."""
    kind = call.layer.type
    several = {"Slice": _slice, nets.ROUTING: forest.routing, nets.PREDICTION: forest.prediction}
    if kind in several:
        return several[kind](call)
    call.require(kind in CONVERTERS, f"its type {kind} is not among {', '.join(CONVERTERS)}")
    return [CONVERTERS[kind](call)] * len(call.layer.top)


def _slice(call: Call) -> list[str]:
    settings, count = call.layer.slice_param, len(call.layer.top)
    call.require(not settings.slice_point, "its pieces are not equal")
    return call.graph.several("Split", count, call.x, axis=settings.axis)


def _pair(settings: Message, name: str, default: int) -> list[int]:
    """Caffe gives a height and a width once, twice, or as NAME_h and NAME_w."""
    short = name.removesuffix("_size")
    if name != "dilation" and settings.HasField(f"{short}_h"):
        return [getattr(settings, f"{short}_{axis}") for axis in "hw"]
    given = getattr(settings, name)
    given = [given] if isinstance(given, int) else list(given) or [default]
    return [given[0], given[-1]]


def _convolution(call: Call) -> str:
    settings = call.layer.convolution_param
    call.require(len(call.bottom) == 4 and len(call.inputs) == 1, "it is not one 2D convolution")
    return call.graph(
        "Conv",
        call.x,
        *call.values,
        pads=2 * _pair(settings, "pad", 0),
        strides=_pair(settings, "stride", 1),
        dilations=_pair(settings, "dilation", 1),
        group=settings.group,
    )


def _inner_product(call: Call) -> str:
    settings = call.layer.inner_product_param
    if settings.axis != 1:
        is_last = settings.axis % len(call.bottom) == len(call.bottom) - 1
        call.require(is_last, "its axis is neither 1 nor the last")
        weights, *bias = call.values
        product = call.graph("MatMul", call.x, weights if settings.transpose else weights.T)
        return call.graph("Add", product, *bias) if bias else product
    flat = call.graph("Flatten", call.x)
    return call.graph("Gemm", flat, *call.values, transB=int(not settings.transpose))


def _pooling(call: Call) -> str:
    settings, graph = call.layer.pooling_param, call.graph
    call.require(settings.pool != settings.STOCHASTIC, "it is stochastic")
    kernel = call.bottom[2:] if settings.global_pooling else _pair(settings, "kernel_size", 0)
    pad, stride = _pair(settings, "pad", 0), _pair(settings, "stride", 1)
    # Caffe rounds the output's size up, so its last window can pass even the padding.
    reach = (np.array(call.top[2:]) - 1) * stride + kernel - call.bottom[2:] - pad
    window: dict[str, Any] = {"kernel_shape": kernel, "strides": stride}
    if settings.pool == settings.MAX:
        return graph("MaxPool", call.x, pads=[*pad, *reach.clip(0).tolist()], **window)
    # Its average counts the padding, but not what is beyond.
    padded = graph("Pad", call.x, [0, 0, *pad, 0, 0, *pad]) if any(pad) else call.x
    return graph("AveragePool", padded, pads=[0, 0, *(reach - pad).clip(0).tolist()], **window)


def _batch_norm(call: Call) -> str:
    mean, variance, count = call.values
    share = 1 / count[0] if count[0] else 0
    deviation = np.sqrt(variance * share + call.layer.batch_norm_param.eps)
    centred = call.graph("Sub", call.x, call.from_axis(mean * share))
    return call.graph("Div", centred, call.from_axis(deviation))


def _affine(call: Call) -> str:
    call.require(len(call.inputs) == 1, "it has two bottoms")
    scales = call.layer.type == "Scale"
    axis, x = (call.layer.scale_param if scales else call.layer.bias_param).axis, call.x
    for operator, values in zip(["Mul", "Add"][not scales :], call.values, strict=False):
        x = call.graph(operator, x, call.from_axis(values, axis))
    return x


def _standardise(call: Call) -> str:
    mean, scale = call.values[0].reshape(2, *call.bottom[1:])
    return call.graph("Mul", call.graph("Sub", call.x, mean), scale)


def _eltwise(call: Call) -> str:
    settings, inputs = call.layer.eltwise_param, call.inputs
    if settings.coeff:
        inputs = [call.graph("Mul", *pair) for pair in zip(inputs, settings.coeff, strict=True)]
    operator = {settings.SUM: "Add", settings.PROD: "Mul", settings.MAX: "Max"}[settings.operation]
    result = inputs[0]
    for other in inputs[1:]:
        result = call.graph(operator, result, other)
    return result


def _power(call: Call) -> str:
    settings, graph = call.layer.power_param, call.graph
    inner = _scaled_and_shifted(call, settings)
    return inner if settings.power == 1 else graph("Pow", inner, settings.power)


def _exp(call: Call) -> str:
    settings, graph = call.layer.exp_param, call.graph
    inner = _scaled_and_shifted(call, settings)
    return graph("Exp", graph("Mul", inner, _log_of_base(settings)))


def _log(call: Call) -> str:
    settings, graph = call.layer.log_param, call.graph
    inner = _scaled_and_shifted(call, settings)
    return graph("Div", graph("Log", inner), _log_of_base(settings))


def _scaled_and_shifted(call: Call, settings: Message) -> str:
    return call.graph("Add", call.graph("Mul", call.x, settings.scale), settings.shift)


def _log_of_base(settings: Message) -> float:
    return 1.0 if settings.base == -1 else math.log(settings.base)


def _reduction(call: Call) -> str:
    settings, graph = call.layer.reduction_param, call.graph
    axes = list(range(settings.axis % len(call.bottom), len(call.bottom)))
    call.require(axes[0], "it sums over the faces of a batch")
    x = graph("Abs", call.x) if settings.operation == settings.ASUM else call.x
    x = graph("Mul", x, x) if settings.operation == settings.SUMSQ else x
    count = math.prod(call.bottom[axes[0] :]) if settings.operation == settings.MEAN else 1
    return graph("Mul", graph("ReduceSum", x, axes, keepdims=0), settings.coeff / count)


def _mvn(call: Call) -> str:
    settings, graph = call.layer.mvn_param, call.graph
    rows = graph("Reshape", call.x, [0, 1 if settings.across_channels else call.bottom[1], -1])
    rows = graph("Sub", rows, graph("ReduceMean", rows, axes=[2]))
    if settings.normalize_variance:
        deviation = graph("Sqrt", graph("ReduceMean", graph("Mul", rows, rows), axes=[2]))
        rows = graph("Div", rows, graph("Add", deviation, settings.eps))
    return graph("Reshape", rows, [0, *call.top[1:]])


def _lrn(call: Call) -> str:
    given = call.layer.lrn_param
    call.require(given.norm_region == proto.LRNParameter.ACROSS_CHANNELS, "it is within channels")
    return call.graph(
        "LRN", call.x, size=given.local_size, alpha=given.alpha, beta=given.beta, bias=given.k
    )


def _relu(call: Call) -> str:
    slope = call.layer.relu_param.negative_slope
    return call.graph("LeakyRelu", call.x, alpha=slope) if slope else call.graph("Relu", call.x)


def _reshape(call: Call) -> str:
    return call.graph("Reshape", call.x, [-1, *call.top[1:]])


CONVERTERS: dict[str, Callable[[Call], str]] = {
    "AbsVal": lambda call: call.graph("Abs", call.x),
    "Attention": transformer.attention,
    "BatchNorm": _batch_norm,
    "Bias": _affine,
    "BNLL": lambda call: call.graph("Softplus", call.x),
    "Concat": lambda call: call.graph("Concat", *call.inputs, axis=call.layer.concat_param.axis),
    "Convolution": _convolution,
    "Dropout": lambda call: call.x,
    "ELU": lambda call: call.graph("Elu", call.x, alpha=call.layer.elu_param.alpha),
    "Eltwise": _eltwise,
    "Exp": _exp,
    "Flatten": _reshape,
    "GELU": transformer.gelu,
    "InnerProduct": _inner_product,
    "LayerNorm": transformer.layer_norm,
    "LRN": _lrn,
    "Log": _log,
    "MVN": _mvn,
    "PReLU": lambda call: call.graph("PRelu", call.x, call.from_axis(call.values[0].ravel())),
    "Pooling": _pooling,
    "Power": _power,
    "ReLU": _relu,
    "Reduction": _reduction,
    "Reshape": _reshape,
    "Scale": _affine,
    "Standardise": _standardise,
    "Sigmoid": lambda call: call.graph("Sigmoid", call.x),
    "Softmax": lambda call: call.graph("Softmax", call.x, axis=call.layer.softmax_param.axis),
    "Split": lambda call: call.x,
    "TanH": lambda call: call.graph("Tanh", call.x),
    "Tokens": transformer.tokens,
    "TokenSummary": transformer.token_summary,
}
