"""The fast engine and the GPU against Caffe's own CPU code, through pycaffe."""

import json
import os
import subprocess
import sys
from copy import deepcopy
from functools import partial
from pathlib import Path

import caffe
import numpy as np
import pytest
from google.protobuf import text_format

from spdrf import Hardware, Model, train
from spdrf.data import images
from spdrf.data.synthetic import synthetic_faces
from spdrf.net import backbones, backend, nets
from spdrf.net.backend import proto
from spdrf.net.recipe import load_recipe
from spdrf.net.timing import Stepper
from spdrf.run.starting_weights import read_starting_weights

REFERENCE = Hardware(engine="caffe")
# With the tolerance of a whole net's output, in relative norm.
SETUPS = {
    "cpu": (Hardware(), 1e-4),
    "cpu-bf16": (Hardware(precision="bf16"), 4e-2),
    "gpu-caffe": (Hardware(0, "caffe"), 1e-4),
    "gpu-tf32": (Hardware(0, "fast"), 5e-3),
    "gpu-bf16": (Hardware(0, "fast", "bf16"), 4e-2),
}


@pytest.fixture(params=SETUPS)
def setup(request):
    hardware, tolerance = SETUPS[request.param]
    if hardware.gpu is not None:
        request.getfixturevalue("gpu")
    elif hardware.precision == "bf16" and not backend.cpu_has_bf16():
        pytest.skip("this processor has no bf16")
    return hardware, tolerance


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def small_vgg16():
    recipe = load_recipe("vgg_face").net
    net = nets.with_layers(recipe, [layer for layer in recipe.layer if layer.type != "Dropout"])
    data = net.layer[0]
    data.sample_param.batch_size, data.face_param.face_size, data.face_param.crop_size = 4, 72, 64
    data.face_param.scale.append(1 / 64)
    return nets.reading(net, synthetic_faces(72, seed=0, count=16).file)


def test_vgg16_step(setup):
    hardware, tolerance = setup
    results = []
    for each in (REFERENCE, hardware):
        net = small_vgg16()
        net.layer.add(name="keep", type="Silence", bottom=["pool3"])
        stepper = Stepper(net, False, each)  # Takes two steps.
        blobs = {name: stepper.net.blobs[name].data.copy() for name in ("pool3", "fc7", "features")}
        steps = {name: blobs[0].diff.copy() for name, blobs in stepper.net.params.items()}
        results.append((blobs, steps))
    (expected_blobs, expected_steps), (blobs, steps) = results
    for name in blobs:
        assert relative_error(blobs[name], expected_blobs[name]) < tolerance, name
    if hardware.precision == "bf16":
        return  # The next test holds its gradients to a tenth of the bound below.
    for name in steps.keys() - {"forest", "loss"}:
        # Rounding flips a share of ReLUs and pooling winners; the norm grows as that share's root.
        assert relative_error(steps[name], expected_steps[name]) < 2 * tolerance**0.5, name


def without_bits(values, lost):
    """Rounded to the nearest, and at a tie to the even."""
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + (1 << lost - 1) - 1 + (bits >> lost & 1)) >> lost << lost).view(np.float32)


in_bf16, in_tf32 = partial(without_bits, lost=16), partial(without_bits, lost=13)


@pytest.mark.parametrize("setup", ["cpu-bf16", "gpu-bf16"], indirect=True)
def test_vgg16_gradients_in_bf16(setup):
    """Each of Caffe's layers gets the rounded input that ours had, so the same ReLUs open."""
    hardware, tolerance = setup
    definition = nets.in_phase(small_vgg16(), "TRAIN")
    made = []
    for each in (REFERENCE, hardware):
        each.activate()
        own = deepcopy(definition)
        each.configure(own)
        for layer in filter(nets.lacks_filler, own.layer):
            getattr(layer, nets.FILLED[layer.type]).weight_filler.type = "msra"
        made.append(backend.make_net(own, lean=False))
    reference, ours = made
    weights = {name: [in_bf16(x.data) for x in blobs] for name, blobs in ours.params.items()}
    backend.set_parameters(ours, weights)
    ours.forward()
    ours.backward()
    seen = {name: blob.data.copy() for name, blob in ours.blobs.items()}
    gradients = {name: blobs[0].diff.copy() for name, blobs in ours.params.items()}

    REFERENCE.activate()
    backend.set_parameters(reference, weights)
    for name in definition.layer[0].top:
        reference.blobs[name].data[...] = seen[name]
    for layer in definition.layer[1:]:
        if layer.type in (*nets.FILLED, "Pooling"):
            source = layer.bottom[0]
            assert relative_error(seen[source], reference.blobs[source].data) < tolerance / 10
            rounds = layer.type == "Convolution" or hardware.gpu is not None
            reference.blobs[source].data[...] = in_bf16(seen[source]) if rounds else seen[source]
        reference.forward(start=layer.name, end=layer.name)
    reference.backward()
    for name in gradients.keys() - {"forest", "loss"}:
        assert relative_error(gradients[name], reference.params[name][0].diff) < tolerance, name


def test_paces_agree_repeat_and_move_between_devices(setup, recipe, faces):
    hardware, tolerance = setup
    for out, each in (("reference", REFERENCE), ("first", hardware), ("again", hardware)):
        train(faces.file, recipe, out, methods=["sp"], hardware=each, quiet=True)

    def ages(run, method, on):
        return Model(run, method, hardware=on).score(faces.file).mean

    assert np.array_equal(ages("first", "sp", hardware), ages("again", "sp", hardware))
    assert (
        relative_error(ages("first", "drf", hardware), ages("reference", "drf", REFERENCE))
        < tolerance
    )
    on_cpu = ages("first", "sp", Hardware(engine="caffe", precision="fp32"))
    assert relative_error(ages("first", "sp", hardware), on_cpu) < tolerance


def test_an_absent_gpu_is_a_clear_error(spdrf):
    output = spdrf("train", "--gpu", 99, fails=True)
    assert ("no GPU support" if backend.gpu_count() < 0 else "there is no GPU 99") in output


def make_net(text, engine):
    net = text_format.Parse(text, proto.NetParameter(engine=engine, force_backward=True))
    return backend.make_net(net, lean=False)


def test_arrays_that_a_user_holds_stay_live():
    text = """
        layer { name: "data" type: "Input" top: "data"
            input_param { shape { dim: [2, 16, 8, 8] } } }
        layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param {
            num_output: 16 kernel_size: 3 pad: 1 weight_filler { type: "msra" } } }
        layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool"
            pooling_param { kernel_size: 2 stride: 2 } }"""
    seen = []
    for engine in ("CAFFE", "FAST"):
        net = make_net(text, engine)
        inputs, weights = net.blobs["data"].data, net.params["conv"][0].data
        held = [net.blobs["pool"].data, net.blobs["data"].diff]
        for seed in (1, 2):
            inputs[...] = np.random.default_rng(seed).normal(size=inputs.shape)
            weights *= -2
            net.forward()
            net.backward(pool=np.ones_like(held[0]))
        seen.append(held)
    for expected, found in zip(*seen, strict=True):
        assert relative_error(found, expected) < 1e-4

    net = make_net(text, "FAST")
    net.blobs["data"].data[...] = 1
    unpooled = net.blobs["conv"].data
    assert net.forward()["pool"].max() == unpooled.max() > 0
    del unpooled
    net.forward()
    assert net.blobs["conv"].data.max() == net.blobs["pool"].data.max()


@pytest.mark.slow
def test_each_layer_of_real_vgg16_agrees(data):
    """One layer at a time, on what Caffe fed it: across ReLUs, a flipped sign is not an error."""
    pretrained = read_starting_weights("hf:timm/vgg16.tv_in1k")
    face = images.resize(images.decode((data / "fgnet/images/001A22.JPG").read_bytes()), 224)
    values = ((face - pretrained.preprocessing.mean) * pretrained.preprocessing.scale).transpose(
        2, 0, 1
    )[None]
    recipe = load_recipe("vgg_face").net
    for layer in nets.layers_of(recipe, "Convolution", "Pooling", "InnerProduct")[:-1]:
        text = f"""layer {{ name: "in" type: "Input" top: "{layer.bottom[0]}"
            input_param {{ shape {{ dim: {list(values.shape)} }} }} }} layer {{ {layer} }}"""
        results = []
        for engine in ("FAST", "CAFFE"):
            net = make_net(text, engine)
            backend.set_parameters(net, pretrained.parameters)
            output = net.forward(**{layer.bottom[0]: values})[layer.name]
            diff = np.random.default_rng(0).normal(size=output.shape)
            input_diff = net.backward(**{layer.name: diff})[layer.bottom[0]]
            results.append([output, input_diff, *(b.diff for b in net.params.get(layer.name, []))])
        for found, expected in zip(*results, strict=True):
            assert relative_error(found, expected) < 1e-4, layer.name
        values = np.maximum(output, 0)


def test_a_users_net_keeps_every_blob_and_diff(data):
    """VGG-FACE's own prototxt, small, through plain pycaffe."""
    text = (data / "caffe/VGG_FACE_deploy.prototxt").read_text().replace("224", "32")
    net = backend.upgrade(text_format.Parse(text, proto.NetParameter(force_backward=True)))
    del net.layer[[layer.name for layer in net.layer].index("fc6") :]
    for layer in nets.layers_of(net, "Convolution"):
        layer.convolution_param.weight_filler.type = "msra"
        layer.convolution_param.num_output //= 4
    seen = []
    for net.engine in ("CAFFE", "FAST"):
        Path("net.prototxt").write_text(str(net))
        caffe.set_random_seed(0)
        own, random = caffe.Net("net.prototxt", caffe.TEST), np.random.default_rng(0)
        asked = own.forward(["conv5_3"], data=random.normal(size=own.blobs["data"].data.shape))
        own.backward(pool5=random.normal(size=asked["pool5"].shape))
        own.blobs["data"].data[...] = own.params["conv1_1"][0].data[...] = 0
        later = list(own.blobs.values())[1:]
        seen.append([asked["conv5_3"], *(x.data for x in later), *(x.diff for x in later)])
    for expected, found in zip(*seen, strict=True):
        assert relative_error(found, expected) < 1e-4


@pytest.mark.parametrize("source", ["hf:timm/resnet50_clip.openai", "hf:timm/resnet18.a1_in1k"])
def test_fused_residual_nets_agree_on_real_weights(data, setup, source):
    hardware, tolerance = setup
    pretrained = read_starting_weights(source)
    face = images.resize(images.decode((data / "fgnet/images/001A22.JPG").read_bytes()), 96)
    values = (face - pretrained.preprocessing.mean) * pretrained.preprocessing.scale
    text = f"""state {{ phase: TEST }}
        layer {{ name: "in" type: "Input" top: "in"
            input_param {{ shape {{ dim: [1, 3, 96, 96] }} }} }}
        layer {{ name: "out" type: "Backbone" bottom: "in" top: "out"
            backbone_param {{ architecture: "{source[8:].partition(".")[0]}" }} }}"""
    definition = backbones.expanded(text_format.Parse(text, proto.NetParameter()))

    def features(on, rounded=None):
        on.activate()
        own = deepcopy(definition)
        on.configure(own)
        net = backend.make_net(own)
        backend.set_parameters(net, pretrained.parameters)
        net.blobs["in"].data[...] = values.transpose(2, 0, 1)
        for layer in nets.layers_of(own, "Convolution") if rounded else []:
            net.params[layer.name][0].data[...] = rounded(net.params[layer.name][0].data)
        for name, tops in net.top_names.items() if rounded else []:
            net.forward(start=name, end=name)
            net.blobs[tops[0]].data[...] = rounded(net.blobs[tops[0]].data)
        return (net.blobs["out"].data if rounded else net.forward()["out"]).mean((2, 3))

    exact = features(REFERENCE)
    # Over fifty layers, no two orders of rounding agree.
    if hardware.precision == "bf16" or hardware == SETUPS["gpu-tf32"][0]:
        rounded = in_bf16 if hardware.precision == "bf16" else in_tf32
        tolerance = 1.5 * relative_error(features(REFERENCE, rounded), exact)
    assert relative_error(features(hardware), exact) < tolerance < 0.1


def test_a_run_records_what_it_computed_in(recipe, faces):
    command = [sys.executable, "-m", "spdrf", "train", "--data", faces.file, "--recipe", recipe]
    command += ["--method", "drf", "--precision", "bf16", "--no-report", "--out"]
    for out, limit in (("lesser", {"LIBXSMM_TARGET": "hsw"}), ("own", {})):
        said = subprocess.check_output([*command, out], env=os.environ | limit, text=True)
        results = json.loads(Path(out, "results.json").read_text())
        lacks = bool(limit) or not backend.cpu_has_bf16()
        assert ("has no bf16" in said) == lacks
        row = results["methods"]["drf"]["folds"][0]["paces"][0]
        assert results["precision"] == row["precision"] == ("fp32" if lacks else "bf16")
