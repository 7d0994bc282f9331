"""VGG without batch normalisation, up to fc7, under Caffe's usual names."""

import re

from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json
from spdrf.net.backbones.interface import Builder, Family, Tensors
from spdrf.net.backend import Parameters
from spdrf.net.views import Preprocessing

WIDTHS = 64, 128, 256, 512, 512
DEPTHS = {
    "vgg11": (1, 1, 2, 2, 2),
    "vgg13": (2, 2, 2, 2, 2),
    "vgg16": (2, 2, 3, 3, 3),
    "vgg19": (2, 2, 4, 4, 4),
}
CAFFE_NAME = r"conv\d_\d|fc[67]"
VGG_FACE_INPUT = Preprocessing(mean=(93.5940, 104.7624, 129.1863), scale=(1.0,))


def _is_vgg_face_dag(tensors: Tensors) -> bool:
    """Albanie's port of VGG-FACE to PyTorch, which keeps Caffe's names but reads RGB."""
    return "conv1_1.weight" in tensors and "conv5_3.weight" in tensors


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
        is_timms = "pre_logits.fc1.weight" in tensors and "features.1.running_mean" not in tensors
        return is_timms or _is_vgg_face_dag(tensors)

    def preprocessing(self, config: Json, tensors: Tensors) -> Preprocessing | None:
        by_names = VGG_FACE_INPUT if _is_vgg_face_dag(tensors) else None
        return super().preprocessing(config, tensors) or by_names

    def origin(self, tensors: Tensors) -> str:
        return "taken for vgg_face_dag, which reads RGB" if _is_vgg_face_dag(tensors) else ""

    def convert(self, tensors: Tensors) -> Parameters:
        if _is_vgg_face_dag(tensors):
            if any(key.endswith(".running_mean") for key in tensors):
                raise SpdrfError("it has batch normalisation, and so is not vgg_face_dag")
            names = sorted({key.partition(".")[0] for key in tensors})
            return {
                name: [tensors[f"{name}.weight"], tensors[f"{name}.bias"]]
                for name in names
                if re.fullmatch(CAFFE_NAME, name)
            }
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
