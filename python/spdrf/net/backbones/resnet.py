"""ResNet up to its last block, under timm's names.

Caffe's BatchNorm has no scale of its own, so each is followed by a Scale layer named NAME.scale.
"""

import numpy as np

from spdrf.net.backbones.interface import Builder, Family, Tensors
from spdrf.net.backend import Parameters

BASIC, BOTTLENECK = ((3, 1), (3, 1)), ((1, 1), (3, 1), (1, 4))  # Each kernel, and its widening.
SHAPES = {
    "resnet18": (BASIC, (2, 2, 2, 2)),
    "resnet34": (BASIC, (3, 4, 6, 3)),
    "resnet50": (BOTTLENECK, (3, 4, 6, 3)),
    "resnet101": (BOTTLENECK, (3, 4, 23, 3)),
    "resnet152": (BOTTLENECK, (3, 8, 36, 3)),
}


class ResNet(Family):
    pattern, architectures = r"resnet\d+", SHAPES

    def build(self, net: Builder, image: str, architecture: str) -> str:
        def unit(name: str, norm: str, blob: str, width: int, kernel: int, stride: int) -> str:
            blob = net.convolve(name, blob, width, kernel, stride, bias=False)
            quick = {"moving_average_fraction": 0.95}
            net.add(norm, "BatchNorm", blob, top=blob, blobs=3, batch_norm_param=quick)
            biased = {"bias_term": True}
            return net.add(f"{norm}.scale", "Scale", blob, top=blob, blobs=2, scale_param=biased)

        units, depths = SHAPES[architecture]
        blob = net.rectify(unit("conv1", "bn1", image, 64, 7, 2))
        blob = net.halve("pool1", blob, "MAX", kernel_size=3, pad=1, round_mode="FLOOR")
        for stage, depth in enumerate(depths):
            for place in range(depth):
                name, width, branch = f"layer{stage + 1}.{place}", 64 << stage, blob
                stride = strided = 2 if stage and not place else 1
                for n, (kernel, widening) in enumerate(units, 1):
                    names = f"{name}.conv{n}", f"{name}.bn{n}"
                    step, strided = (strided, 1) if kernel == 3 else (1, strided)
                    branch = unit(*names, branch, width * widening, kernel, step)
                    if n < len(units):
                        net.rectify(branch)
                if not place and (stage or widening > 1):
                    names = f"{name}.downsample.0", f"{name}.downsample.1"
                    blob = unit(*names, blob, width * widening, 1, stride)
                blob = net.rectify(net.add(name, "Eltwise", blob, branch))
        return blob

    def recognises(self, tensors: Tensors) -> bool:
        return "layer1.0.bn1.running_mean" in tensors

    def convert(self, tensors: Tensors) -> Parameters:
        layers: Parameters = {}
        for name in ("conv1", *sorted({key.rpartition(".")[0] for key in tensors} - {"fc"})):
            own = [tensors[key] for key in (f"{name}.weight", f"{name}.bias") if key in tensors]
            if f"{name}.running_mean" in tensors:
                moments = [tensors[f"{name}.running_{moment}"] for moment in ("mean", "var")]
                layers[name], layers[f"{name}.scale"] = [*moments, np.ones(1, np.float32)], own
            else:
                layers[name] = own
        return layers


FAMILY = ResNet()
