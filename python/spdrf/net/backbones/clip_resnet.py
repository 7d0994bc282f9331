"""CLIP's ResNet (Radford et al., 2021), without its attention pool.

It has a stem of three convolutions, and halves by averaging where a ResNet strides. Each batch
normalisation is folded into its convolution, so a block that trains keeps CLIP's statistics.
"""

import numpy as np

from spdrf.net.backbones.interface import Builder, Family, Tensors
from spdrf.net.backend import Parameters

DEPTHS = {"resnet50_clip": (3, 4, 6, 3), "resnet101_clip": (3, 4, 23, 3)}
NORM_EPSILON = 1e-5


class ClipResNet(Family):
    pattern, architectures = r"resnet(50|101)_clip", DEPTHS

    def build(self, net: Builder, image: str, architecture: str) -> str:
        blob = net.rectify(net.convolve("stem.conv1", image, 32, 3, stride=2))
        blob = net.rectify(net.convolve("stem.conv2", blob, 32, 3))
        blob = net.rectify(net.convolve("stem.conv3", blob, 64, 3))
        blob = net.halve("stem.pool", blob, "AVE", round_mode="FLOOR")
        for stage, depth in enumerate(DEPTHS[architecture]):
            for place in range(depth):
                name, width = f"stages.{stage}.{place}", 64 << stage
                halves = stage and not place
                branch = net.rectify(net.convolve(f"{name}.conv1", blob, width, 1))
                branch = net.rectify(net.convolve(f"{name}.conv2", branch, width, 3))
                if halves:
                    branch = net.halve(f"{name}.pool", branch, "AVE", round_mode="FLOOR")
                    blob = net.halve(f"{name}.shortcut.pool", blob, "AVE", round_mode="FLOOR")
                if not place:
                    blob = net.convolve(f"{name}.shortcut", blob, 4 * width, 1)
                branch = net.convolve(f"{name}.conv3", branch, 4 * width, 1)
                blob = net.rectify(net.add(name, "Eltwise", blob, branch))
        return blob

    def recognises(self, tensors: Tensors) -> bool:
        return "stages.0.0.conv1_1x1.bn.weight" in tensors and "stem.conv3.bn.weight" in tensors

    def convert(self, tensors: Tensors) -> Parameters:
        modules = {key.removesuffix(".bn.weight") for key in tensors if key.endswith(".bn.weight")}
        layers: Parameters = {}
        for module in ("stem.conv1", *sorted(modules)):
            gain, shift, mean, variance = (
                tensors[f"{module}.bn.{kind}"]
                for kind in ("weight", "bias", "running_mean", "running_var")
            )
            gain = gain / np.sqrt(variance + NORM_EPSILON)
            filters = tensors[f"{module}.conv.weight"] * gain[:, None, None, None]
            name = module.partition("_")[0].removesuffix(".conv")
            layers[name] = [np.asarray(x, np.float32) for x in (filters, shift - gain * mean)]
        return layers


FAMILY = ClipResNet()
