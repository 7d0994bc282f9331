"""VGG without batch normalisation, up to fc7, under Caffe's usual names."""

import re

from spdrf.net.backbones.interface import Builder, Family, Tensors
from spdrf.net.backend import Parameters

WIDTHS = 64, 128, 256, 512, 512
DEPTHS = {
    "vgg11": (1, 1, 2, 2, 2),
    "vgg13": (2, 2, 2, 2, 2),
    "vgg16": (2, 2, 3, 3, 3),
    "vgg19": (2, 2, 4, 4, 4),
}


class Vgg(Family):
    pattern, architectures = r"vgg\d+", DEPTHS

    def build(self, net: Builder, image: str, architecture: str) -> str:
        blob = image
        for block, (depth, width) in enumerate(zip(DEPTHS[architecture], WIDTHS, strict=True), 1):
            for place in range(1, depth + 1):
                blob = net.convolve(f"conv{block}_{place}", blob, width, 3)
                net.rectify(blob, f"relu{block}_{place}")
            blob = net.halve(f"pool{block}", blob, "MAX")
        for number in (6, 7):
            wide = {"num_output": 4096}
            blob = net.add(f"fc{number}", "InnerProduct", blob, blobs=2, inner_product_param=wide)
            net.rectify(blob, f"relu{number}")
            net.add(f"drop{number}", "Dropout", blob, top=blob)
        return blob

    def recognises(self, tensors: Tensors) -> bool:
        return "pre_logits.fc1.weight" in tensors and "features.1.running_mean" not in tensors

    def convert(self, tensors: Tensors) -> Parameters:
        places = sorted(
            int(m[1]) for key in tensors if (m := re.fullmatch(r"features\.(\d+)\.bias", key))
        )
        layers: Parameters = {}
        block, within = 1, 0
        for previous, place in zip([places[0], *places], places, strict=False):
            # timm numbers ReLUs and poolings too, so a gap of three has a pooling in it.
            block, within = (block + 1, 1) if place - previous == 3 else (block, within + 1)
            own = [tensors[f"features.{place}.{kind}"] for kind in ("weight", "bias")]
            layers[f"conv{block}_{within}"] = own
        for name, module in (("fc6", "pre_logits.fc1"), ("fc7", "pre_logits.fc2")):
            matrix = tensors[f"{module}.weight"]
            layers[name] = [matrix.reshape(len(matrix), -1), tensors[f"{module}.bias"]]
        return layers


FAMILY = Vgg()
