"""The CPU engine against the fastest of its peers, on the same threads."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from referee import Contender, race
from workload import VITS, Workload

from spdrf.net.backend import cpu_has_bf16

PEERS = {
    "PyTorch": ("torch_contender.py", "tuned"),
    "torch.compile": ("torch_contender.py", "default"),
    "NumPy": ("torch_contender.py", "numpy"),
    "ONNX Runtime": ("onnx_contender.py", "onnxruntime"),
    "OpenVINO": ("onnx_contender.py", "openvino"),
}
B16, B32, L14 = VITS
IN_ALL_PRECISIONS = {
    "ViT-B/16 forward, batch 16": Workload(B16, False, 16),
    "ViT-B/16 forward, batch 1": Workload(B16, False, 1),
    "ViT-B/16 forward, 160 px, batch 7": Workload(B16, False, 7, 160),
    "ViT-B/16 forward, 320 px, batch 4": Workload(B16, False, 4, 320),
    "ViT-B/32 forward, batch 24": Workload(B32, False, 24),
    "ViT-L/14 forward, 168 px, batch 3": Workload(L14, False, 3, 168),
}
IN_BOTH_PRECISIONS = {
    "ViT-B/16 training its last two blocks, batch 16": Workload(B16, batch=16),
    "CLIP ResNet-50 forward, batch 32": Workload("resnet50_clip", training=False),
    "CLIP ResNet-50 training, batch 16": Workload("resnet50_clip", batch=16),
    "ResNet-18 forward, batch 32": Workload("resnet18", training=False),
    "ResNet-18 training, batch 16": Workload("resnet18", batch=16),
    "ResNet-50 forward, 176 px, batch 11": Workload("resnet50", False, 11, 176),
    "ResNet-101 forward, 144 px, batch 6": Workload("resnet101", False, 6, 144),
    "ResNet-50 training, 176 px, batch 11": Workload("resnet50", True, 11, 176),
    "ResNet-34 of 3/4 width forward, 136 px, batch 20": Workload("resnet34", False, 20, 136, 0.75),
    "ResNet-34 of 3/4 width training, 136 px, batch 20": Workload("resnet34", True, 20, 136, 0.75),
    "VGG-16 forward, batch 32": Workload(training=False),
    "VGG-16 training, batch 16": Workload(batch=16),
}
ROWS = {
    **{
        f"{name}, {precision}": replace(work, precision=precision)
        for name, work in (IN_ALL_PRECISIONS | IN_BOTH_PRECISIONS).items()
        for precision in ("fp32", "bf16", "int8")[: 2 + (name in IN_ALL_PRECISIONS)]
    },
    "CLIP ResNet-50 forward, 160 px, batch 1, fp32": Workload("resnet50_clip", False, 1, 160),
    "VGG-16 forward, batch 1, fp32": Workload(training=False, batch=1),
    "VGG-11 training, 64 px, batch 13, fp32": Workload("vgg11", batch=13, side=64),
    "VGG-19 training, 160 px, batch 7, fp32": Workload("vgg19", batch=7, side=160),
    "One step of 82 heads on cached features": Workload("heads"),
    "Forest, batch 32": Workload("forest"),
    "Leaf update, 1,600 samples": Workload("leaves"),
}


def peers_of(work: Workload) -> list[str]:
    if work.net == "leaves":
        return ["PyTorch", "NumPy"]
    if work.precision == "int8":  # torch.compile does not take PyTorch's quantised layers.
        return ["PyTorch", "OpenVINO", "ONNX Runtime"]
    # ONNX Runtime has no bf16 convolutions on a CPU.
    scorers = ["OpenVINO", *["ONNX Runtime"] * (work.precision == "fp32")]
    return ["PyTorch", "torch.compile", *scorers * (not work.training)]


def peak_flops() -> float:
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("peak.cpp"), Path(folder, "peak")
        subprocess.check_call(["g++", "-O2", "-march=native", "-fopenmp", source, "-o", program])
        return float(subprocess.check_output(program))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows that match this")
    parser.add_argument("--stock", action="store_true", help="time Caffe's own code too")
    options = parser.parse_args()
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # Huge pages for PyTorch, as we have.

    def ours(work: Workload, engine: str) -> Contender:
        return Contender(sys.executable, "caffe_contender.py", replace(work, variant=engine))

    def peer(work: Workload, script: str, variant: str) -> Contender:
        return Contender(options.peer_python, script, replace(work, variant=variant))

    print(f"{len(os.sched_getaffinity(0))} threads, peak {peak_flops() / 1e9:.0f} GFLOP/s in fp32")
    print("| Work | Ours, ms | Fastest peer | Its ms | Speed-up | GB, ours / its | Others' ms |")
    print("|---|--:|---|--:|--:|--:|---|")
    for name, work in ROWS.items():
        if not re.search(options.only, name):
            continue
        if work.precision == "bf16" and not cpu_has_bf16():
            print(f"| {name} | This processor has no bf16 |", flush=True)
            continue
        rivals = {each: peer(work, *PEERS[each]) for each in peers_of(work)}
        if options.stock and work.precision == "fp32" and work.net.startswith(("vgg", "resnet")):
            rivals["Caffe"] = ours(work, "caffe")
        own, *results = race([ours(work, "fast"), *rivals.values()], options.rounds)
        (fastest, best), *others = sorted(
            zip(rivals, results, strict=True), key=lambda x: x[1].seconds
        )
        cells = [
            name,
            f"{1000 * own.seconds:.4g}",
            fastest,
            f"{1000 * best.seconds:.4g}",
            f"{best.seconds / own.seconds:.2f}x",
            f"{own.peak_bytes / 1e9:.2f} / {best.peak_bytes / 1e9:.2f}",
            ", ".join(f"{other} {1000 * result.seconds:.4g}" for other, result in others),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
