"""What is timed, and how a contender's process answers the referee."""

import json
import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

# Convolutions in each of the five blocks.
VGG_BLOCKS = {"vgg11": (1, 1, 2, 2, 2), "vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}
VGG_WIDTHS = (64, 128, 256, 512, 512)
# Residual blocks in each of the four stages.
RESNET_BLOCKS = {
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet50_clip": (3, 4, 6, 3),
}
# Each one's width, blocks and patch. The last four blocks are read.
VITS = {
    "vit_base_patch16_clip_224": (768, 12, 16),
    "vit_base_patch32_clip_224": (768, 12, 32),
    "vit_large_patch14_clip_224": (1024, 24, 14),
}
BLOCKS_READ, BLOCKS_TRAINED = 4, 2
TREES, DEPTH, FEATURES = 5, 6, 128
FOLDS, CACHED_FEATURES, NARROW = 82, 2048, 32
LEAF_UPDATE_BATCHES, LEAF_UPDATE_ITERATIONS = 50, 20


@dataclass(frozen=True)
class Workload:
    """`net` is a backbone under the forest, the "forest" alone, the update of its "leaves",
    or the "heads" of `FOLDS` folds on cached features. Of a ViT, only the last blocks train."""

    net: str = "vgg16"
    training: bool = True
    batch: int = 32
    side: int = 224
    width: float = 1  # Of a ResNet, as a multiple of the usual.
    precision: str = "fp32"
    gpu: int | None = None
    variant: str = ""  # An engine of ours, or a way to run a peer.


def timed(
    step: Callable[[], object], synchronize: Callable[[], object] = lambda: None, warm_up: int = 1
) -> Callable[[int], float]:
    def seconds_a_step(steps: int) -> float:
        synchronize()
        started = time.perf_counter()
        for _ in range(steps):
            step()
        synchronize()
        return (time.perf_counter() - started) / steps

    seconds_a_step(warm_up)
    return seconds_a_step


def serve(build: Callable[[Workload], Callable[[int], float]]) -> None:
    """For each number of steps read, print the seconds that a step took and the peak memory."""
    seconds_a_step = build(Workload(**json.loads(sys.argv[1])))
    for line in sys.stdin:
        seconds = seconds_a_step(int(line))
        print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, flush=True)
