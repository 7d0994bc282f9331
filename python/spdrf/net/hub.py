"""timm's weights from Hugging Face, under Caffe's names and in Caffe's layout."""

import json
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from spdrf.base.errors import SpdrfError
from spdrf.net.backend import Weights

Tensors = dict[str, np.ndarray]


def download(source: str) -> tuple[Weights, list[float], list[float]]:
    """The layers, and the mean and scale of the input that they expect, in BGR."""
    from huggingface_hub import hf_hub_download  # Slow to import, and seldom needed.

    def fetch(name: str) -> Path:
        try:
            return Path(hf_hub_download(source.removeprefix("hf:"), name))
        except Exception as error:  # Its HTTP client's errors share no base class with its own.
            raise SpdrfError(f"cannot download {name} of {source}: {error}") from error

    config = json.loads(fetch("config.json").read_bytes())
    family = re.fullmatch(r"(vgg|resnet)\d+", config.get("architecture", ""))
    if not family:
        raise SpdrfError(
            f"{source} is not a plain VGG or ResNet of timm's, which are all we convert"
        )
    layers = convert(family[1], load_file(fetch("model.safetensors")))
    # The scaling stays in the data layer: folded into the first convolution, it would change that
    # layer's effective learning rate and the meaning of its zero padding.
    mean, std = (config["pretrained_cfg"][name][::-1] for name in ("mean", "std"))
    return layers, [255 * value for value in mean], [1 / (255 * value) for value in std]


def convert(family: str, tensors: Tensors) -> Weights:
    layers: Weights = {}
    for name, module in NAMES[family](tensors).items():
        own = [tensors[key] for key in (f"{module}.weight", f"{module}.bias") if key in tensors]
        if f"{module}.running_mean" in tensors:  # Caffe does this in two layers.
            moments = [tensors[f"{module}.running_{moment}"] for moment in ("mean", "var")]
            layers[name], layers[f"{name}.scale"] = [*moments, np.ones(1, np.float32)], own
        elif name.startswith("fc"):
            layers[name] = [own[0].reshape(len(own[0]), -1), own[1]]
        else:
            layers[name] = own
    first = next(iter(layers.values()))
    first[0] = np.ascontiguousarray(first[0][:, ::-1])  # From RGB to BGR.
    return layers


def _vgg_names(tensors: Tensors) -> dict[str, str]:
    places = sorted(
        int(m[1]) for key in tensors if (m := re.fullmatch(r"features\.(\d+)\.bias", key))
    )
    names = {}
    block, within = 1, 0
    for previous, place in zip([places[0], *places], places, strict=False):
        # timm numbers ReLUs and poolings too, so a gap of three has a pooling in it.
        block, within = (block + 1, 1) if place - previous == 3 else (block, within + 1)
        names[f"conv{block}_{within}"] = f"features.{place}"
    return names | {"fc6": "pre_logits.fc1", "fc7": "pre_logits.fc2"}


def _resnet_names(tensors: Tensors) -> dict[str, str]:
    """timm's own, without the classifier."""
    modules = sorted({key.rpartition(".")[0] for key in tensors} - {"fc"})
    return {module: module for module in ("conv1", *modules)}


# Caffe's name for each of timm's modules, the one that sees the image first.
NAMES: dict[str, Callable[[Tensors], dict[str, str]]] = {"vgg": _vgg_names, "resnet": _resnet_names}
