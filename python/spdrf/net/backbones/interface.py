"""What the driver asks of a backbone family, and the layers that families are built from."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from spdrf.base.files import Json
from spdrf.net.backend import Message, Parameters, proto
from spdrf.net.views import Preprocessing

Tensors = Mapping[str, np.ndarray]  # Under the names that their file gives them.


class Builder:
    """Each method adds a layer, and returns its top."""

    def __init__(self, settings: Message) -> None:
        self.settings = settings  # The layer's backbone_param.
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
    fields: Collection[str] = ()  # Of backbone_param, those that not every family reads.
    files: tuple[str, ...] = ("model.safetensors",)  # A hub's repository has one of these.

    @abstractmethod
    def build(self, net: Builder, image: str, architecture: str) -> str:
        """Add its layers, without any classifier, and return the last blob."""

    @abstractmethod
    def convert(self, tensors: Tensors) -> Parameters:
        """The tensors under the names of those layers, starting with the one that sees RGB."""

    def recognises(self, tensors: Tensors) -> bool:
        """Whether a file that comes with no config.json is of this family."""
        return False

    def preprocessing(self, config: Json, tensors: Tensors) -> Preprocessing | None:
        """From timm's config.json, which is empty if there is none."""
        own = config.get("pretrained_cfg")
        return preprocessing_of(own["mean"], own["std"]) if own else None

    def origin(self, tensors: Tensors) -> str:
        """A note on the file's format, if only its tensors' names show it."""
        return ""

    def gelu(self, config: Json) -> str | None:
        """The form of GELU that the weights were trained with, where that is certain."""
        return None


def preprocessing_of(mean: Sequence[float], std: Sequence[float]) -> Preprocessing:
    """From PyTorch's, which is for red, green and blue between 0 and 1.

    It stays in the data layer: folded into the first convolution, it would change that layer's
    effective learning rate and the meaning of its zero padding.
    """
    return Preprocessing(
        tuple(255 * x for x in mean[::-1]), tuple(1 / (255 * x) for x in std[::-1])
    )
