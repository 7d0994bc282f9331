"""Our side of the benchmark: the vgg_face recipe, reading faces from a file as a run does."""

import atexit
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from workload import (
    BLOCKS_READ,
    BLOCKS_TRAINED,
    CACHED_FEATURES,
    FEATURES,
    FOLDS,
    LEAF_UPDATE_BATCHES,
    RESNET_BLOCKS,
    VITS,
    Workload,
    serve,
)

from spdrf import train
from spdrf.data.faces import Face, write_faces
from spdrf.net import backbones, backend, nets, prototxt
from spdrf.net.backend import Hardware, Message, proto
from spdrf.net.heads.forest import HEAD as FOREST
from spdrf.net.recipe import load_recipe
from spdrf.net.timing import Stepper

FACES = 512
HEAD_FACES = 1000


def with_backbone(net: Message, work: Workload) -> Message:
    """It ends in the blob `features`."""
    architecture, width = work.net, work.width
    settings: dict[str, object] = {"architecture": architecture, "train_from": ""}
    if architecture in VITS:
        blocks = VITS[architecture][1]
        settings["read_block"] = range(blocks - BLOCKS_READ, blocks)
        settings["train_from"] = f"blocks.{blocks - BLOCKS_TRAINED}" if work.training else None
    blob = nets.add(net, "trunk", backbones.BACKBONE, "data", backbone_param=settings)
    if architecture in RESNET_BLOCKS:
        whole = {"pool": "AVE", "global_pooling": True}
        blob = nets.add(net, "pooled", "Pooling", blob, pooling_param=whole)
    filled = {"num_output": FEATURES, "weight_filler": {"type": "gaussian", "std": 0.005}}
    net.layer.add(
        name="features",
        type="InnerProduct",
        bottom=[blob],
        top=["features"],
        inner_product_param=filled,
    )
    net = backbones.expanded(net)
    for layer in nets.layers_of(net, "Convolution") if architecture in RESNET_BLOCKS else []:
        layer.convolution_param.num_output = int(layer.convolution_param.num_output * width)
        layer.convolution_param.weight_filler.type = "xavier"
    return net


def random_faces(side: int, count: int = FACES) -> Path:
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    random = np.random.default_rng(0)
    images = (random.integers(0, 256, (side, side, 3), np.uint8) for _ in range(count))
    path = Path(folder.name, "faces.h5")
    write_faces(path, side, map(Face, images, random.integers(0, 70, count).tolist()))
    return path


def heads_run() -> Callable[[int], float]:
    """Whole runs of clip_frozen's drf, on a cheap trunk whose features are cached by the first.

    Their time, with workers' starts, scoring and files, is given for one step of FOLDS heads.
    """
    faces, recipe = random_faces(16, HEAD_FACES), load_recipe("clip_frozen")
    folder = shutil.copytree(recipe.folder, faces.with_name("recipe"))
    net = prototxt.parse_prototxt(folder / "net.prototxt", proto.NetParameter())
    net.layer[0].face_param.face_size = net.layer[0].face_param.crop_size = 16
    net.layer[0].face_param.scale.append(1)  # The drawn trunk brings none.
    net.layer[1].ClearField("backbone_param")
    trunk = {"num_output": CACHED_FEATURES, "kernel_size": [16], "weight_filler": {"type": "msra"}}
    net.layer[1].MergeFrom(
        proto.LayerParameter(
            type="Convolution", convolution_param=trunk, param=[{"lr_mult": 0}] * 2
        )
    )
    (folder / "net.prototxt").write_text(str(net))
    drawn, weights = (
        backend.make_net(nets.in_phase(nets.reading(net, faces), "TRAIN")),
        folder / "trunk",
    )
    backend.save_layers(drawn, ["trunk"], weights)
    os.environ["SPDRF_CACHE"] = str(faces.with_name("cache"))

    def seconds_a_step(_: int) -> float:
        with tempfile.TemporaryDirectory() as out:
            started = time.perf_counter()
            train(faces, folder, out, weights=weights, methods="drf", protocol="random",
                  folds=FOLDS, jobs=None, report=False, quiet=True)  # fmt: skip
            steps: int = 2 * recipe.pace.pretrain_steps  # Each fold also calibrates.
            return float(time.perf_counter() - started) / steps

    return seconds_a_step


def build(work: Workload) -> Callable[[int], float]:
    if work.net == "heads":
        return heads_run()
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
        net = with_backbone(net, work)
    net.layer.extend(forest)
    hardware = Hardware(work.gpu, work.variant, work.precision)
    if work.net == "leaves":
        # The update runs inside a step, so its time is what it adds to one.
        updating = Stepper(net, False, hardware)
        net.layer[-1].capped_likelihood_param.leaf_update_batches = 0
        plain = Stepper(net, False, hardware)
        for stepper in (updating, plain):
            stepper.net.blobs["label"].data[...] = np.random.default_rng(0).integers(0, 70, batch)
        return lambda steps: updating.seconds_a_step(steps) - plain.seconds_a_step(steps)
    if work.training:
        return Stepper(net, False, hardware).seconds_a_step
    scored = nets.for_testing(net)
    FOREST.add_scores(scored, median=False, label="label")
    return Stepper(scored, True, hardware).seconds_a_step


if __name__ == "__main__":
    serve(build)
