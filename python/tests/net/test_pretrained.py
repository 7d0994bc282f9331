import json
import shutil
from pathlib import Path

import h5py
import huggingface_hub
import numpy as np
import pytest
from conftest import altered, assert_exports_agree, edit, predictions
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file

from spdrf import Model, SpdrfError, train
from spdrf.net import backend, hub, nets
from spdrf.net.backend import proto
from spdrf.net.pretrained import check_fit
from spdrf.net.recipe import BUILT_IN, read_net
from spdrf.run.run_folder import RunFolder
from spdrf.run.starting_weights import read_starting_weights

INPUT = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}


def lenet(data):
    net = nets.in_phase(read_net(data / "caffe/lenet.prototxt"), "TEST")
    return net, {layer.name: layer for layer in net.layer}


def fit(data, net):
    pretrained = read_starting_weights(str(data / "caffe/lenet_iter_10000.caffemodel"))
    return check_fit(pretrained, net, backend.make_net(net))


def test_a_real_old_model_loads_as_caffe_loads_it(data):
    net, _ = lenet(data)
    assert fit(data, net) == ["conv1", "conv2", "ip1", "ip2"]
    path = data / "caffe/lenet_iter_10000.caffemodel"
    ours, stock = backend.make_net(net), backend.make_net(net)
    backend.set_parameters(ours, backend.read_caffemodel(path).parameters)
    stock.copy_from(str(path))
    for name, blobs in stock.params.items():
        assert all(
            np.array_equal(a.data, b.data) for a, b in zip(blobs, ours.params[name], strict=True)
        )


def test_weights_that_do_not_fit(data):
    net, layers = lenet(data)
    layers["ip2"].inner_product_param.num_output = 7
    with pytest.raises(SpdrfError, match=r"'ip2' has shapes \[\(7, 500\).*\(10, 500\)"):
        fit(data, net)
    layers["ip2"].name = "new"
    assert fit(data, net) == ["conv1", "conv2", "ip1"]
    layers["conv2"].name = "conv_2"
    with pytest.raises(SpdrfError, match=r"'conv_2' is not loaded \(is it 'conv2'"):
        fit(data, net)
    for layer in net.layer:
        layer.name += "_x"
    with pytest.raises(SpdrfError, match="matches no layer"):
        fit(data, net)


def test_files_that_are_no_weights(spdrf, recipe, faces):
    command = "train", "--data", faces.file, "--recipe", recipe, "--weights"
    assert "not a .caffemodel" in spdrf(*command, recipe / "net.prototxt", fails=True)
    assert "no such file" in spdrf(*command, "absent", fails=True)


def test_converted_weights_see_what_timm_feeds_them(monkeypatch):
    random = np.random.default_rng(0)
    places = [0, 3, 6, 8]
    tensors = {
        f"{name}.{kind}": random.normal(size=shape).astype(np.float32)
        for name in [*(f"features.{place}" for place in places), "pre_logits.fc1", "pre_logits.fc2"]
        for kind, shape in (("weight", (4, 3, 3, 3)), ("bias", 4))
    }
    Path("config.json").write_text(json.dumps({"architecture": "vgg11", "pretrained_cfg": INPUT}))
    save_file(tensors, "model.safetensors")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name, revision: name)
    found = hub.download("hf:x")
    layers, mean, scale = found.parameters, found.preprocessing.mean, found.preprocessing.scale
    assert list(layers) == ["conv1_1", "conv2_1", "conv3_1", "conv3_2", "fc6", "fc7"]
    rgb = random.uniform(0, 255, (3, 3, 3))
    timms = (rgb / 255 - INPUT["mean"]) / INPUT["std"]
    theirs = np.einsum("kcyx,yxc->k", tensors["features.0.weight"], timms)
    fed = (rgb[..., ::-1] - mean) * scale
    assert np.allclose(np.einsum("kcyx,yxc->k", layers["conv1_1"][0], fed), theirs)


@pytest.mark.slow
def test_resnet18_loads_whole_and_trains(spdrf, some_of_fgnet):
    folder = Path(shutil.copytree(BUILT_IN / "resnet18", "recipe"))
    edit(folder / "pace.prototxt", r"_steps: \d+", "_steps: 3")
    edit(
        folder / "pace.prototxt", r'resnet18\.tv[^"]*', "resnet18.a1_in1k"
    )  # As other tests fetch.
    edit(folder / "net.prototxt", "batch_size: 64", "batch_size: 8")
    output = spdrf(
        "train",
        "--data",
        some_of_fgnet,
        "--recipe",
        folder,
        "--method",
        "drf",
        "--folds",
        3,
        "--fold",
        0,
    )
    assert "60 layers, from conv1 to layer4.1.bn2.scale\nNew layers: features forest\n" in output
    assert_exports_agree(Model("runs/recipe"), some_of_fgnet)


@pytest.fixture
def short_vgg_face():
    folder = Path(shutil.copytree(BUILT_IN / "vgg_face", "recipe"))
    edit(folder / "solver.prototxt", r"max_iter: \d+", "max_iter: 2")
    edit(folder / "net.prototxt", "batch_size: 32", "batch_size: 8")
    edit(folder / "net.prototxt", "leaf_update_batches: 50", "leaf_update_batches: 2")
    edit(folder / "pace.prototxt", r"_steps: \d+", "_steps: 2")
    edit(folder / "pace.prototxt", r"(first_share|share_step): \S+", r"\1: 0.5")
    return folder


@pytest.mark.slow
def test_vgg_face_from_imagenet_at_full_size(short_vgg_face, some_of_fgnet):
    results = train(
        some_of_fgnet, short_vgg_face, "run", methods=["sp"], folds=3, fold=0, quiet=True
    )
    assert len(results["methods"]["sp"]["folds"][0]["paces"]) == 2
    trained = RunFolder(Path("run")).pace("sp", 0, 2).scores().mean
    assert np.array_equal(Model("run", "sp").score(some_of_fgnet).mean, trained)
    shutil.rmtree("run")


@pytest.mark.slow
def test_a_file_shaped_like_vgg_face_loads(data, spdrf, short_vgg_face, some_of_fgnet):
    """The real one is not at hand: this has its layers, its old format and its own fc8."""
    deploy = backend.make_net(
        nets.in_phase(read_net(data / "caffe/VGG_FACE_deploy.prototxt"), "TEST")
    )
    random = np.random.default_rng(0)
    with Path("VGG_FACE.caffemodel").open("wb") as file:
        for name, blobs in deploy.params.items():
            part = proto.NetParameter()
            kind = "CONVOLUTION" if name.startswith("conv") else "INNER_PRODUCT"
            layer = part.layers.add(name=name, type=kind)
            for blob in blobs:
                shape = [1, 1, 1, *blob.shape][-4:]
                stored = layer.blobs.add(
                    **dict(zip(["num", "channels", "height", "width"], shape, strict=True))
                )
                spread = (2 * blob.shape[0] / blob.count) ** 0.5 if len(blob.shape) > 1 else 0.01
                values = (random.permutation(np.linspace(-1.7, 1.7, 1009)) * spread).tolist()
                stored.data.extend((values * (blob.count // 1009 + 1))[: blob.count])
            file.write(part.SerializeToString())  # Joined messages read as one.
    edit(short_vgg_face / "solver.prototxt", r"base_lr: \S+", "base_lr: 1e-9")  # Random weights.
    output = spdrf(
        *("train", "--data", some_of_fgnet, "--recipe", short_vgg_face, "--out", "run"),
        *("--weights", "VGG_FACE.caffemodel", "--method", "drf", "--protocol", "none"),
    )
    assert "conv5_3 fc6 fc7\nNew layers: features forest\n" in output
    assert "93.594" in Path("run/net.prototxt").read_text()
    shutil.rmtree("run")
    Path("VGG_FACE.caffemodel").unlink()


def clip_in_numpy(tensors, rgb):
    """CLIP's ResNet from timm's own tensors, with each batch normalisation as it is."""

    def unit(x, name, stride=1):
        filters = tensors[f"{name}.conv.weight"]
        size = filters.shape[-1]
        padded = np.pad(x, [(0, 0), *[(size // 2, size // 2)] * 2])
        windows = sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
        gain, shift, mean, variance = (
            tensors[f"{name}.bn.{kind}"][:, None, None]
            for kind in ("weight", "bias", "running_mean", "running_var")
        )
        sums = np.tensordot(filters, windows, [(1, 2, 3), (0, 3, 4)])
        return (sums - mean) / np.sqrt(variance + 1e-5) * gain + shift

    def halved(x):
        return x.reshape(len(x), x.shape[1] // 2, 2, -1, 2).mean((2, 4))

    x = (rgb / 255 - [0.48145466, 0.4578275, 0.40821073]) / [0.26862954, 0.26130258, 0.27577711]
    x = unit(x.transpose(2, 0, 1), "stem.conv1", 2).clip(0)
    x = halved(unit(unit(x, "stem.conv2").clip(0), "stem.conv3").clip(0))
    for stage, depth in enumerate((3, 4, 6, 3)):
        for name in (f"stages.{stage}.{place}" for place in range(depth)):
            branch = unit(unit(x, f"{name}.conv1_1x1").clip(0), f"{name}.conv2_kxk").clip(0)
            if name.endswith(".0"):
                branch, x = map(halved, (branch, x)) if stage else (branch, x)
                x = unit(x, f"{name}.shortcut.conv")
            x = (x + unit(branch, f"{name}.conv3_1x1")).clip(0)
    return x.mean((1, 2))


@pytest.mark.slow
def test_clip_frozen_computes_clips_features_and_learns(spdrf, some_of_fgnet):
    output = spdrf(
        "train", "--data", some_of_fgnet, "--folds", 3, "--fold", 1, "--method", "drf-median",
        "--recipe", "clip_frozen",
    )  # fmt: skip
    assert "hf:timm/resnet50_clip.openai (revision " in output
    model = Model("runs/clip_frozen")
    faces = model.faces(some_of_fgnet)
    file = huggingface_hub.hf_hub_download("timm/resnet50_clip.openai", "model.safetensors")
    expected = clip_in_numpy(load_file(file), next(faces.images())[..., ::-1])
    with h5py.File(next(Path("cache/features").glob("*.h5"))) as stored:
        found = stored["feature"][stored["row"][0]]
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)
    rows = predictions("runs/clip_frozen")
    labels, ages = (np.array([float(x[name]) for x in rows]) for name in ("label", "prediction"))
    assert np.corrcoef(labels, ages)[0, 1] > 0.8
    few = altered(faces, label=faces.labels[:3])
    assert np.allclose(
        model.score(few.file).age,
        RunFolder(Path("runs/clip_frozen")).pace("drf-median", 1, 0).scores().age[:3],
        atol=1e-3,
    )
    assert_exports_agree(model, few.file)
