"""Writes test files in keras-vggface's and vgg_face_dag's formats, through Keras and PyTorch.

It also stores the fc7 that each of them computes. Run it with our `spdrf` on PATH:

    build/peer/bin/pip install keras h5py
    build/peer/bin/python tools/benchmark/vgg_reference.py python/tests/net/vgg_face_files
    build/peer/bin/python tools/benchmark/vgg_reference.py FOLDER --imagenet

The first net is narrow and random, so that it can be committed. The second has ImageNet's real
weights; the tests read it too if SPDRF_TEST_VGG_FILES names its folder.
"""

import argparse
import os
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

os.environ["KERAS_BACKEND"] = "torch"

import h5py
import keras
import numpy as np
import timm
import torch
from keras.src.legacy.saving.legacy_h5_format import save_weights_to_hdf5_group
from torch import nn

DEPTHS, MEAN_RGB = (2, 2, 3, 3, 3), np.float32([129.1863, 104.7624, 93.5940])
CONVOLUTIONS = [
    f"conv{block}_{place + 1}" for block, depth in enumerate(DEPTHS, 1) for place in range(depth)
]


def in_pytorch(widths: tuple[int, ...], wide: int, side: int) -> nn.Sequential:
    """With vgg_face_dag's names."""
    layers, before = OrderedDict(), 3
    for block, (depth, width) in enumerate(zip(DEPTHS, widths, strict=True), 1):
        for place in range(1, depth + 1):
            layers[f"conv{block}_{place}"] = nn.Conv2d(before, width, 3, padding=1)
            layers[f"relu{block}_{place}"], before = nn.ReLU(), width
        layers[f"pool{block}"] = nn.MaxPool2d(2)
    layers |= {"flatten": nn.Flatten(), "fc6": nn.Linear(before * (side // 32) ** 2, wide)}
    layers |= {"relu6": nn.ReLU(), "fc7": nn.Linear(wide, wide), "relu7": nn.ReLU()}
    return nn.Sequential(layers | {"fc8": nn.Linear(wide, 10)})


def with_imagenets_weights() -> nn.Sequential:
    model, real = in_pytorch((64, 128, 256, 512, 512), 4096, 224), timm.create_model("vgg16", True)
    stored = [x for x in real.modules() if isinstance(x, nn.Conv2d)]  # Its fc6 and fc7 are too.
    for name, source in zip([*CONVOLUTIONS, "fc6", "fc7"], stored, strict=True):
        layer = getattr(model, name)
        layer.weight.copy_(source.weight.reshape(layer.weight.shape))
        layer.bias.copy_(source.bias)
    return model


def with_random_weights() -> nn.Sequential:
    model = in_pytorch((4, 5, 6, 7, 8), 12, 64)
    for layer in model:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return model


def in_keras(source: nn.Sequential, side: int) -> keras.Model:
    """The same net with keras-vggface's names, reading BGR."""
    image = blob = keras.Input((side, side, 3))
    for name, layer in source.named_children():
        if isinstance(layer, nn.MaxPool2d):
            blob = keras.layers.MaxPooling2D(name=name)(blob)
        elif isinstance(layer, nn.Flatten):
            blob = keras.layers.Flatten(name=name)(blob)
        elif not isinstance(layer, nn.ReLU):
            weight, bias = layer.weight.numpy(), layer.bias.numpy()
            if name in CONVOLUTIONS:
                own = keras.layers.Conv2D(
                    len(bias), 3, padding="same", activation="relu", name=name
                )
                kernel = np.einsum("oiyx->yxio", weight[:, ::-1] if name == "conv1_1" else weight)
            else:
                own = keras.layers.Dense(len(bias), activation="relu", name=name)
                places = (side // 32) ** 2 if name == "fc6" else 1
                kernel = np.einsum("ocp->pco", weight.reshape(len(bias), -1, places))
                kernel = kernel.reshape(-1, len(bias))
            blob = own(blob)
            own.set_weights([kernel, bias])
    return keras.Model(image, blob)


def up_to(model: keras.Model, layer: str) -> keras.Model:
    return keras.Model(model.input, model.get_layer(layer).output)


def convert_as_we_advise(pickle: Path) -> None:
    pickle.with_suffix(".safetensors").unlink(missing_ok=True)
    command = ["spdrf", "train", "--weights", str(pickle), "--out", str(pickle.with_name("run"))]
    line = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]
    assert line.startswith("python -c"), line
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(line, shell=True, check=True, env=os.environ | {"PATH": path})


def write(folder: Path, imagenet: bool) -> None:
    torch.manual_seed(0)
    model, side = (with_imagenets_weights(), 224) if imagenet else (with_random_weights(), 64)
    model.conv1_1.weight /= 57  # VGG-FACE's pixels are not divided by their deviation.
    twin = in_keras(model, side)
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), pickle := folder / "vgg_face_dag.pth")
    convert_as_we_advise(pickle)
    pickle.unlink()
    twin.save(folder / "whole_model.h5")
    for name, saved in (("weights.h5", twin), ("notop.h5", up_to(twin, "pool5"))):
        with h5py.File(folder / name, "w") as file:  # As Keras 2's save_weights did.
            save_weights_to_hdf5_group(file, saved)
    blotches = np.random.default_rng(0).integers(0, 256, (1, side // 8, side // 8, 3), np.uint8)
    rgb = blotches.repeat(8, 1).repeat(8, 2)
    centred = rgb - MEAN_RGB
    by_pytorch = model[:-1](torch.from_numpy(centred).permute(0, 3, 1, 2)).numpy()
    by_keras = up_to(twin, "fc7")(centred[..., ::-1].copy()).numpy()
    np.savez_compressed(folder / "fc7.npz", rgb=rgb, pytorch=by_pytorch, keras=by_keras)


parser = argparse.ArgumentParser()
parser.add_argument("folder", type=Path)
parser.add_argument("--imagenet", action="store_true")
with torch.no_grad():
    write(**vars(parser.parse_args()))
