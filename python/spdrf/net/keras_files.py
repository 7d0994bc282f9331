"""keras-vggface's .h5 files, in Caffe's layout. They read BGR, as Caffe's VGG-FACE does."""

import math
import re
from pathlib import Path

import h5py
import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.net.backbones.vgg import CAFFE_NAME, VGG_FACE_INPUT
from spdrf.net.backend import Parameters
from spdrf.net.pretrained import Pretrained

SUFFIXES = ".h5", ".hdf5"
WANTED = "of .h5 files, --weights takes only keras-vggface's VGG-16"
# Other HDF5 files that people give, by a name at their top.
OTHERS = {
    "vars": "a .weights.h5 of Keras 3, which drops the layers' names",
    "data": "a Caffe snapshot in HDF5, which pycaffe's Net.save can write as a .caffemodel",
    "weight": "a pace's sample weights",
    "image": "a data set, which --data takes",
    "block1_conv1": "Keras's VGG for ImageNet, whose weights are also at hf:timm/vgg16.tv_in1k",
}


def read_vgg_face(path: Path) -> Pretrained:
    if not path.is_file():
        raise SpdrfError(f"{path}: no such file")
    try:
        with h5py.File(path) as file:
            layers = file.get("model_weights", file)  # As Model.save nests them.
            if "conv1_1" not in layers or "layer_names" not in layers.attrs:
                raise SpdrfError(f"{path} is {_what_else(layers)}; {WANTED}")
            if "theano" in _texts(layers.attrs.get("backend", [])):
                raise SpdrfError(f"{path} was saved by Theano, which turns kernels round; {WANTED}")
            parameters = _in_caffes_layout(_named_as_in_caffe(layers))
    except (OSError, RuntimeError) as error:
        raise SpdrfError(f"{path} is not HDF5, or is damaged or cut short ({error})") from error
    except (LookupError, ValueError, TypeError) as error:
        raise SpdrfError(f"{path} is not as keras-vggface saves VGG-16: {error}") from error
    origin = "taken for keras-vggface's, which reads BGR"
    return Pretrained(str(path), parameters, VGG_FACE_INPUT, origin=origin)


def _texts(attribute: object) -> list[str]:
    """Keras has stored both bytes and text."""
    return [str(x) for x in np.ravel(np.asarray(attribute)).astype(str)]


def _what_else(layers: h5py.Group) -> str:
    if known := [what for name, what in OTHERS.items() if name in layers]:
        return known[0]
    if "layer_names" not in layers.attrs:
        return "an HDF5 file that Keras did not write"
    names = _texts(layers.attrs["layer_names"])
    if any(re.fullmatch(r"conv(olution)?2d(_\d+)?", name) for name in names):
        return (
            "a Keras model with unnamed layers, as deepface's vgg_face_weights.h5 is, so its order "
            "of channels is unknown"
        )
    return f"another Keras model, whose layers start with {', '.join(names[:3])}"


def _named_as_in_caffe(layers: h5py.Group) -> Parameters:
    return {
        name: [
            np.asarray(layers[name][each], np.float32)
            for each in _texts(layers[name].attrs["weight_names"])
        ]
        for name in sorted(layers)
        if re.fullmatch(CAFFE_NAME, name)
    }


def _in_caffes_layout(stored: Parameters) -> Parameters:
    layers, channels = {}, 3
    for name, (kernel, bias) in stored.items():
        if name.startswith("conv"):
            if kernel.shape[:3] != (3, 3, channels):
                raise ValueError(
                    f"{name} has shape {kernel.shape}, not (3, 3, {channels}, outputs)"
                )
            channels, ours = kernel.shape[3], kernel.transpose(3, 2, 0, 1)
        elif name == "fc6":  # Keras flattens a map place by place, and Caffe channel by channel.
            inputs, outputs = kernel.shape
            side = math.isqrt(inputs // channels)
            by_place = kernel.reshape(side, side, channels, outputs)
            ours = by_place.transpose(3, 2, 0, 1).reshape(outputs, inputs)
        else:
            ours = kernel.T
        layers[name] = [np.ascontiguousarray(ours), bias]
    return layers
