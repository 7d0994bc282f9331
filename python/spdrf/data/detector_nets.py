"""MTCNN's three nets (Zhang et al., 2016), with the weights that the `mtcnn` package installs.

That package runs them in TensorFlow. ONNX Runtime is far smaller, and lets threads share a net.
"""

import io
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.base.files import cached

# Raise this with any change to the graphs or their weights.
VERSION = 1
SAME, VALID = "SAME_UPPER", "VALID"
# The pooling, if any, after each convolution: its size and padding.
POOLINGS = {
    "pnet": [(2, SAME), None, None],
    "rnet": [(3, SAME), (3, VALID), None],
    "onet": [(3, SAME), (3, VALID), (2, SAME), None],
}


def load(name: str) -> Any:
    """From N x H x W x RGB, to the boxes' corrections, [five landmarks,] and face or not."""
    import onnxruntime  # Slow to import, and training seldom needs it.

    try:
        key = VERSION, name
        model = cached("detector", key, lambda x: x.write_bytes(_graph(name)), ".onnx").read_bytes()
    except (OSError, SpdrfError):  # Predicting needs no cache that can be written.
        model = _graph(name)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3  # Photographs run in parallel.
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _graph(name: str) -> bytes:
    import joblib  # These imports take longer than a whole prediction.
    import lz4.frame
    import onnx

    from spdrf.base.onnx_graph import Graph

    file = distribution("mtcnn").locate_file(f"mtcnn/assets/weights/{name}.lz4")
    # Left to unpack it, joblib prints a traceback as it closes the file.
    unpacked = io.BytesIO(lz4.frame.decompress(Path(str(file)).read_bytes()))
    weights: Iterator[np.ndarray] = iter(joblib.load(unpacked))
    graph = Graph()

    def convolve(x: str, kernel: np.ndarray) -> str:
        return graph("Conv", x, kernel.transpose(3, 2, 0, 1), next(weights))

    x = graph("Transpose", graph("Div", graph("Sub", "rgb", 127.5), 128.0), perm=[0, 3, 1, 2])
    for pooling in POOLINGS[name]:
        x = graph("PRelu", convolve(x, next(weights)), next(weights).reshape(-1, 1, 1))
        if pooling:
            size, padding = pooling
            x = graph("MaxPool", x, kernel_shape=[size, size], strides=[2, 2], auto_pad=padding)
    if name == "pnet":
        heads = [convolve(x, kernel) for kernel in weights]
    else:
        x = graph("Flatten", graph("Transpose", x, perm=[0, 3, 2, 1]))
        x = graph("PRelu", graph("Gemm", x, next(weights), next(weights)), next(weights))
        heads = [graph("Gemm", x, matrix, next(weights)) for matrix in weights]
    heads[-1] = graph("Softmax", heads[-1], axis=1)
    outputs = {f"head_{place}": head for place, head in enumerate(heads)}
    model = graph.model("rgb", onnx.TensorProto.FLOAT, [None, None, None, 3], outputs, None)
    return model.SerializeToString()
