"""What the driver asks of a backbone family, and the layers that families are built from."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any

import numpy as np

from spdrf.base.files import Json
from spdrf.net.backend import Message, Parameters, proto
from spdrf.net.views import Preprocessing

Tensors = dict[str, np.ndarray]  # Under timm's names.


class Builder:
    """Each method adds a layer, and returns its top."""

    def __init__(self) -> None:
        self.layers: list[tuple[Message, int]] = []  # With the number of each one's blobs.

    def add(
        self, name: str, kind: str, *bottoms: str, top: str = "", blobs: int = 0, **settings: Any
    ) -> str:
        top = top or name
        layer = proto.LayerParameter(name=name, type=kind, bottom=bottoms, top=[top], **settings)
        self.layers.append((layer, blobs))
        return top

    def convolve(
        self, name: str, blob: str, width: int, kernel: int, stride: int = 1, bias: bool = True
    ) -> str:
        settings: Json = {"num_output": width, "kernel_size": [kernel]}
        settings |= {"pad": [kernel // 2]} if kernel > 1 else {}
        settings |= {"stride": [stride]} if stride > 1 else {}
        settings |= {} if bias else {"bias_term": False}
        return self.add(name, "Convolution", blob, blobs=1 + bias, convolution_param=settings)

    def rectify(self, blob: str, name: str = "") -> str:
        return self.add(name or f"{blob}.relu", "ReLU", blob, top=blob)

    def halve(self, name: str, blob: str, pool: str, **settings: Any) -> str:
        settings = {"pool": pool, "kernel_size": 2, "stride": 2} | settings
        return self.add(name, "Pooling", blob, pooling_param=settings)


class Family(ABC):
    pattern: str  # Matches timm's name for each architecture whose weights it converts.
    architectures: Collection[str]  # Those that it can also build.

    @abstractmethod
    def build(self, net: Builder, image: str, architecture: str) -> str:
        """Add its layers, without any classifier, and return the last blob."""

    @abstractmethod
    def convert(self, tensors: Tensors) -> Parameters:
        """timm's tensors under the names of those layers, starting with the one that sees RGB."""

    def preprocessing(self, config: Json) -> Preprocessing:
        """From timm's config.json.

        It stays in the data layer: folded into the first convolution, it would change that
        layer's effective learning rate and the meaning of its zero padding.
        """
        mean, std = (config["pretrained_cfg"][name][::-1] for name in ("mean", "std"))
        return Preprocessing(tuple(255 * x for x in mean), tuple(1 / (255 * x) for x in std))
