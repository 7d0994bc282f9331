"""What is timed, and how a contender's process answers the referee."""

import json
import resource
import sys
from collections.abc import Callable
from dataclasses import dataclass

# Convolutions in each of the five blocks.
VGG_BLOCKS = {"vgg11": (1, 1, 2, 2, 2), "vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}
VGG_WIDTHS = (64, 128, 256, 512, 512)
RESNET_WIDTHS = (64, 128, 256, 512)
TREES, DEPTH, FEATURES = 5, 6, 128
LEAF_UPDATE_BATCHES, LEAF_UPDATE_ITERATIONS = 50, 20


@dataclass(frozen=True)
class Workload:
    """`net` is a backbone under the forest, the "forest" alone, or the update of its "leaves"."""

    net: str = "vgg16"
    training: bool = True
    batch: int = 32
    side: int = 224
    precision: str = "fp32"
    gpu: int | None = None
    variant: str = ""  # An engine of ours, or a way to run PyTorch.


def serve(build: Callable[[Workload], Callable[[int], float]]) -> None:
    """For each number of steps read, print the seconds that a step took and the peak memory."""
    seconds_a_step = build(Workload(**json.loads(sys.argv[1])))
    for line in sys.stdin:
        seconds = seconds_a_step(int(line))
        print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, flush=True)
