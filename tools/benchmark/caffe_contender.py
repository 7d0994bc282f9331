"""Our side of the benchmark: the vgg_face recipe, reading faces from a file as a run does."""

import atexit
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from workload import (
    FEATURES,
    LEAF_UPDATE_BATCHES,
    RESNET_WIDTHS,
    VGG_BLOCKS,
    VGG_WIDTHS,
    Workload,
    serve,
)

from spdrf.data.faces import Face, write_faces
from spdrf.net import backend, heads, nets
from spdrf.net.backend import Hardware, Message
from spdrf.net.recipe import load_recipe
from spdrf.net.timing import Stepper

FACES = 512


def add(net: Message, kind: str, bottoms: list[str], top: str = "", **settings: object) -> str:
    name = f"layer{len(net.layer)}"
    net.layer.add(name=name, type=kind, bottom=bottoms, top=[top or name], **settings)
    return top or name


def convolve(net: Message, blob: str, width: int, kernel: int = 3, **settings: object) -> str:
    settings |= {"num_output": width, "kernel_size": [kernel], "pad": [kernel // 2]}
    return add(net, "Convolution", [blob], convolution_param=settings)


def add_vgg(net: Message, blocks: tuple[int, ...]) -> str:
    blob = "data"
    for count, width in zip(blocks, VGG_WIDTHS, strict=True):
        for _ in range(count):
            blob = convolve(net, blob, width)
            add(net, "ReLU", [blob], blob)
        blob = add(net, "Pooling", [blob], pooling_param={"kernel_size": 2, "stride": 2})
    for _ in range(2):
        blob = add(net, "InnerProduct", [blob], inner_product_param={"num_output": 4096})
        add(net, "ReLU", [blob], blob)
        add(net, "Dropout", [blob], blob)
    return blob


def add_resnet18(net: Message) -> str:
    def unit(blob: str, width: int, kernel: int, stride: int, relu: bool) -> str:
        blob = convolve(net, blob, width, kernel, stride=[stride], bias_term=False)
        add(net, "BatchNorm", [blob], blob)
        add(net, "Scale", [blob], blob, scale_param={"bias_term": True})
        return add(net, "ReLU", [blob], blob) if relu else blob

    blob = unit("data", 64, 7, 2, relu=True)
    blob = add(net, "Pooling", [blob], pooling_param={"kernel_size": 3, "stride": 2})
    for width in RESNET_WIDTHS:
        for stride in (1 if width == 64 else 2, 1):
            branch = unit(unit(blob, width, 3, stride, relu=True), width, 3, 1, relu=False)
            shortcut = blob if stride == 1 else unit(blob, width, 1, stride, relu=False)
            blob = add(net, "Eltwise", [shortcut, branch])
            add(net, "ReLU", [blob], blob)
    return add(net, "Pooling", [blob], pooling_param={"pool": "AVE", "global_pooling": True})


def random_faces(side: int) -> Path:
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    random = np.random.default_rng(0)
    images = (random.integers(0, 256, (side, side, 3), np.uint8) for _ in range(FACES))
    path = Path(folder.name, "faces.h5")
    write_faces(path, side, map(Face, images, random.integers(0, 70, FACES).tolist()))
    return path


def build(work: Workload) -> Callable[[int], float]:
    backend.log_to(os.devnull)
    recipe = load_recipe("vgg_face").net
    data, forest = recipe.layer[0], nets.layers_of(recipe, nets.ROUTING, nets.LOSS)
    net = nets.with_layers(recipe, [])
    if work.net in ("forest", "leaves"):
        batch = work.batch * (LEAF_UPDATE_BATCHES if work.net == "leaves" else 1)
        shapes = [{"dim": [batch, FEATURES]}, {"dim": [batch]}]
        net.layer.add(
            name="in", type="Input", top=["features", "label"], input_param={"shape": shapes}
        )
        net.force_backward = True
        del forest[1].bottom[3:]
        forest[1].capped_likelihood_param.leaf_update_batches = int(work.net == "leaves")
    else:
        data.sample_param.batch_size = work.batch
        data.face_param.crop_size, data.face_param.face_size = work.side, work.side * 8 // 7
        data.face_param.scale.append(1 / 64)
        net.layer.append(data)
        net = nets.reading(net, random_faces(data.face_param.face_size))
        blob = add_resnet18(net) if work.net == "resnet18" else add_vgg(net, VGG_BLOCKS[work.net])
        filled = {"num_output": FEATURES, "weight_filler": {"type": "gaussian", "std": 0.005}}
        add(net, "InnerProduct", [blob], "features", inner_product_param=filled)
    net.layer.extend(forest)
    hardware = Hardware(work.gpu, work.variant, work.precision)
    if work.net == "leaves":
        # The update runs inside a step, so its time is what it adds to one.
        updating = Stepper(net, False, hardware)
        net.layer[-1].capped_likelihood_param.leaf_update_batches = 0
        plain = Stepper(net, False, hardware)
        return lambda steps: updating.seconds_a_step(steps) - plain.seconds_a_step(steps)
    if work.training:
        return Stepper(net, False, hardware).seconds_a_step
    scored = nets.for_testing(net)
    heads.named(heads.DEFAULT).add_scores(scored, median=False, label="label")
    return Stepper(scored, True, hardware).seconds_a_step


if __name__ == "__main__":
    serve(build)
