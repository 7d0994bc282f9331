"""The CPU engine against PyTorch at its best and against stock Caffe, on the same threads."""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from referee import Contender, race
from workload import VGG_BLOCKS, VGG_WIDTHS, Workload

TORCH_VARIANTS = ("tuned", "default")  # The latter is torch.compile's default mode.
ROWS = {
    "VGG-16 training, batch 16": Workload(batch=16),
    "VGG-16 training, batch 32": Workload(),
    "VGG-16 forward, batch 32": Workload(training=False),
    "VGG-16 forward, batch 1": Workload(training=False, batch=1),
    "VGG-16 training, batch 16, bf16": Workload(batch=16, precision="bf16"),
    "VGG-16 forward, batch 32, bf16": Workload(training=False, precision="bf16"),
    "VGG-11 training, 64 px, batch 13": Workload("vgg11", batch=13, side=64),
    "VGG-19 training, 160 px, batch 7": Workload("vgg19", batch=7, side=160),
    "VGG-16 training, 100 px, batch 21": Workload(batch=21, side=100),
    "ResNet-18 training, batch 16": Workload("resnet18", batch=16),
    "Forest, batch 32": Workload("forest"),
    "Leaf update, 1,600 samples": Workload("leaves"),
}


def product_flops(work: Workload) -> float | None:
    """What one step of a VGG leaves to matrix products, after Winograd's saving."""
    if work.net not in VGG_BLOCKS:
        return None
    total, channels, side = 0.0, 3, work.side
    for count, width in zip(VGG_BLOCKS[work.net], VGG_WIDTHS, strict=True):
        for _ in range(count):
            total += side**2 * channels * width * (9 if channels == 3 else 9 / 4)
            channels = width
        side = (side + 1) // 2
    total += (channels * side**2 + 4096) * 4096
    return 2 * total * work.batch * (3 if work.training else 1)


def peak_flops() -> float:
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("peak.cpp"), Path(folder, "peak")
        subprocess.check_call(["g++", "-O2", "-march=native", "-fopenmp", source, "-o", program])
        return float(subprocess.check_output(program))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", metavar="TEXT", help="the rows that contain this")
    options = parser.parse_args()
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # Huge pages for PyTorch, as we have.

    def ours(work: Workload, engine: str) -> Contender:
        return Contender(sys.executable, "caffe_contender.py", replace(work, variant=engine))

    def peer(work: Workload, variant: str) -> Contender:
        return Contender(options.peer_python, "torch_contender.py", replace(work, variant=variant))

    peak = peak_flops()
    print(f"{len(os.sched_getaffinity(0))} threads, with a peak of {peak / 1e9:.0f} GFLOP/s")
    print(
        "| Work | Ours, ms | PyTorch, ms | Stock Caffe, ms | Speed-up | Of peak "
        "| GB, ours / PyTorch |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, work in ROWS.items():
        if options.only not in name:
            continue
        variants = ("tuned", "numpy") if work.net == "leaves" else TORCH_VARIANTS
        has_stock = work.precision == "fp32" and work.net not in ("forest", "leaves")
        contenders = [ours(work, "fast"), *(peer(work, variant) for variant in variants)]
        own, *others = race(contenders + [ours(work, "caffe")] * has_stock, options.rounds)
        best = min(others[: len(variants)], key=lambda result: result.seconds)
        flops = product_flops(work)
        cells = [
            name,
            f"{1000 * own.seconds:.4g}",
            f"{1000 * best.seconds:.4g}",
            f"{1000 * others[-1].seconds:.0f}" if has_stock else "-",
            f"{best.seconds / own.seconds:.2f}x",
            f"{flops / own.seconds / peak:.0%}" if flops else "-",
            f"{own.peak_bytes / 1e9:.2f} / {best.peak_bytes / 1e9:.2f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
