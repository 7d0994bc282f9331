"""VGG-16 with the forest on a GPU: ours against PyTorch, in images a second."""

import argparse
import sys
from dataclasses import replace

from referee import Contender, race
from workload import Workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--gpu", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--net", default="vgg16")
    parser.add_argument("--compile", nargs="*", default=["reduce-overhead"], metavar="MODE")
    parser.add_argument("--rehearse", action="store_true", help="the same steps, tiny, on the CPU")
    options = parser.parse_args()

    base = Workload(options.net, batch=options.batch, side=options.side, gpu=options.gpu)
    low = "bf16"
    if options.rehearse:
        base, low, options.compile, options.rounds = Workload(batch=2, side=32), "fp32", [], 1
    rows = [
        ("ours, bf16", "caffe", "fast", low),
        ("ours, TF32", "caffe", "fast", "fp32"),
        ("stock Caffe", "caffe", "caffe", "fp32"),
        ("PyTorch, defaults", "torch", "eager", "fp32"),
        ("PyTorch, bf16, tuned", "torch", "tuned", low),
        *((f"PyTorch, bf16, {mode}", "torch", mode, low) for mode in options.compile),
    ]
    pythons = {"caffe": sys.executable, "torch": options.peer_python}
    speeds = []
    for training in (True, False):
        contenders = [
            Contender(
                pythons[side],
                f"{side}_contender.py",
                replace(base, training=training, variant=variant, precision=precision),
            )
            for _, side, variant, precision in rows
        ]
        speeds.append([base.batch / result.seconds for result in race(contenders, options.rounds)])

    print("REHEARSAL on the CPU, in fp32: not GPU figures" if options.rehearse else __doc__)
    print(f"{f'{base.net}, {base.side} px, batch {base.batch}':<40}{'training':>10}{'scoring':>10}")
    for row, training_speed, scoring_speed in zip(rows, *speeds, strict=True):
        print(f"{row[0]:<40}{training_speed:>10.0f}{scoring_speed:>10.0f}")
    for name, ours, peers in (
        ("TF32 / PyTorch's defaults", 1, slice(3, 4)),
        ("bf16 / PyTorch's defaults", 0, slice(3, 4)),
        ("bf16 / PyTorch's best", 0, slice(3, None)),
    ):
        print(f"{name:<40}" + "".join(f"{s[ours] / max(s[peers]):>9.2f}x" for s in speeds))


if __name__ == "__main__":
    main()
