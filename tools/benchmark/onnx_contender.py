"""ONNX Runtime and OpenVINO, on PyTorch's nets. They are spared the data and the forest."""

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from workload import Workload, serve, timed


def export(work: Workload, path: Path) -> None:
    import warnings

    import torch
    from torch_models import network

    warnings.simplefilter("ignore", DeprecationWarning)
    images = torch.zeros(work.batch, 3, work.side, work.side)
    torch.onnx.export(network(work).backbone.eval(), images, path, input_names=["in"], dynamo=False)


def load(work: Workload, path: Path) -> Callable[[dict[str, np.ndarray]], object]:
    threads = len(os.sched_getaffinity(0))
    if work.variant == "openvino":
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would call home.
        import openvino

        precision = {"fp32": "f32"}.get(work.precision, work.precision)
        settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda inputs: request.infer(inputs, share_inputs=True)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # In others' turns.
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: session.run(None, inputs)


def build(work: Workload) -> Callable[[int], float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "net.onnx")
        # In another process, so that PyTorch's memory does not count.
        exporter = multiprocessing.Process(target=export, args=(work, path))
        exporter.start()
        exporter.join()
        run = load(work, path)
    images = np.random.default_rng(0).normal(size=(work.batch, 3, work.side, work.side))
    inputs = {"in": images.astype(np.float32)}
    return timed(lambda: run(inputs))


if __name__ == "__main__":
    serve(build)
