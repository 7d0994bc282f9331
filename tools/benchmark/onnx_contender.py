"""ONNX Runtime and OpenVINO, on PyTorch's nets. They are spared the data and the forest."""

import contextlib
import importlib
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np
from workload import Workload, serve, timed


def export(work: Workload, path: Path) -> None:
    import warnings

    import torch
    from torch_models import network

    warnings.simplefilter("ignore", DeprecationWarning)
    images = torch.zeros(work.batch, 3, work.side, work.side)
    torch.onnx.export(network(work).backbone.eval(), images, path, input_names=["in"], dynamo=False)
    if work.precision == "int8":
        quantise(work, path)


def import_openvino() -> ModuleType:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It would call home.
    return importlib.import_module("openvino")


def quantise(work: Workload, path: Path) -> None:
    """Each by its makers' own tool. OpenVINO's scales are fixed ahead, which is the quicker."""
    if work.variant == "onnxruntime":
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(path, path, op_types_to_quantize=["MatMul"], per_channel=True)
        return
    openvino = import_openvino()
    import nncf

    nncf.disable_logging()
    model, examples = openvino.Core().read_model(path), nncf.Dataset([random_images(work)])
    with contextlib.redirect_stdout(None):  # The referee reads it.
        model = nncf.quantize(model, examples, model_type=nncf.ModelType.TRANSFORMER, subset_size=1)
    openvino.save_model(model, path.with_suffix(".xml"), compress_to_fp16=False)


def random_images(work: Workload) -> np.ndarray:
    shape = work.batch, 3, work.side, work.side
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def load(work: Workload, path: Path) -> Callable[[dict[str, np.ndarray]], object]:
    threads = len(os.sched_getaffinity(0))
    if work.variant == "openvino":
        openvino = import_openvino()
        settings: dict[str, object] = {"INFERENCE_NUM_THREADS": threads}
        if work.precision == "int8":  # What remains is in the precision that it prefers.
            path = path.with_suffix(".xml")
        else:
            settings["INFERENCE_PRECISION_HINT"] = {"fp32": "f32"}.get(
                work.precision, work.precision
            )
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
    inputs = {"in": random_images(work)}
    return timed(lambda: run(inputs))


if __name__ == "__main__":
    serve(build)
