"""VGG-FACE as Keras and PyTorch save it. tools/benchmark/vgg_reference.py has them write these."""

import os
import pickle
import shlex
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import edit
from safetensors.numpy import load_file, save_file

from spdrf import SpdrfError
from spdrf.net import backend, nets
from spdrf.net.pretrained import check_fit
from spdrf.net.recipe import BUILT_IN, read_net
from spdrf.run.starting_weights import read_starting_weights

NARROW = Path(__file__).with_name("vgg_face_files")
FOLDERS = [NARROW, *map(Path, filter(None, [os.environ.get("SPDRF_TEST_VGG_FILES")]))]
WHOLE = {"weights.h5": "keras", "whole_model.h5": "keras", "vgg_face_dag.safetensors": "pytorch"}


def recipe_for(parameters, side):
    """vgg_face with these weights' widths, and a mean and scale that they must replace."""
    folder = Path(shutil.copytree(BUILT_IN / "vgg_face", "recipe"))
    net = read_net(folder / "net.prototxt")
    for layer in net.layer:
        if layer.name in parameters:
            own = layer.inner_product_param if "fc" in layer.name else layer.convolution_param
            own.num_output = len(parameters[layer.name][1])
    data = net.layer[0]
    data.sample_param.batch_size = 1
    data.face_param.face_size = data.face_param.crop_size = side
    data.face_param.mean_value[:], data.face_param.scale[:] = [1, 2, 3], [0.5]
    (folder / "net.prototxt").write_text(str(net))
    return folder


def fc7_of(start, rgb):
    net = nets.in_phase(read_net(recipe_for(start.parameters, len(rgb)) / "net.prototxt"), "TEST")
    names = [layer.name for layer in net.layer]
    shape = {"shape": [{"dim": [1, 3, *rgb.shape[:2]]}]}
    given = backend.proto.LayerParameter(name="data", type="Input", top=["data"], input_param=shape)
    trunk = nets.with_layers(net, [given, *net.layer[1 : names.index("features")]])
    model = backend.make_net(trunk)
    assert len(check_fit(start, trunk, model)) == 15
    backend.set_parameters(model, start.parameters)
    fed = (rgb[..., ::-1] - start.preprocessing.mean) * start.preprocessing.scale
    return model.forward(data=fed.transpose(2, 0, 1)[None])["fc7"]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda x: x.name)
@pytest.mark.parametrize("name", WHOLE)
def test_it_computes_what_its_own_framework_did(folder, name):
    stored = np.load(folder / "fc7.npz")
    found = fc7_of(read_starting_weights(str(folder / name)), stored["rgb"][0])
    expected = stored[WHOLE[name]]
    assert np.count_nonzero(expected) > 3
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda x: x.name)
def test_every_file_gives_the_same_layers(folder):
    notop, *others = (read_starting_weights(str(folder / x)) for x in ("notop.h5", *WHOLE))
    assert len({each.digest for each in others}) == 1
    assert list(notop.parameters) == list(others[0].parameters)[:13]
    for name, (kernel, _) in notop.parameters.items():
        assert np.array_equal(kernel, others[0].parameters[name][0])


@pytest.mark.parametrize(
    ("name", "order"), [("weights.h5", "BGR"), ("vgg_face_dag.safetensors", "RGB")]
)
def test_a_run_takes_their_means(spdrf, name, order):
    recipe = recipe_for(read_starting_weights(str(NARROW / name)).parameters, 64)
    edit(recipe / "pace.prototxt", r"pretrain_steps: \d+", "pretrain_steps: 2")
    command = "train", "--recipe", recipe, "--method", "drf", "--out", "run", "--weights"
    output = spdrf(*command, NARROW / name, "--jobs", 2)
    assert f"which reads {order}): conv1_1" in output and "New layers: features forest" in output
    settings = read_net(Path("run/net.prototxt")).layer[0].face_param
    assert settings.mean_value == pytest.approx([93.594, 104.7624, 129.1863])
    assert settings.scale == [1]
    assert "'fc6' is not loaded" in spdrf(*command, NARROW / "notop.h5", fails=True)


def test_keras_2s_bytes_and_names_are_read():
    with h5py.File(shutil.copy(NARROW / "weights.h5", "OLD.HDF5"), "a") as file:
        file.attrs["backend"] = np.bytes_("tensorflow")
        file.attrs["layer_names"] = np.array(list(file.attrs["layer_names"]), "S")
        for name, layer in file.items():
            names = [f"{name}_1/{kind}:0" for kind in ("kernel", "bias")]
            for old, new in zip(layer.attrs["weight_names"], names, strict=False):
                layer.move(old, new)
                layer.attrs["weight_names"] = np.array(names, "S")
    assert read_starting_weights("OLD.HDF5").digest == (
        read_starting_weights(str(NARROW / "weights.h5")).digest
    )


def refusal(name):
    with pytest.raises(SpdrfError) as error:
        read_starting_weights(str(name))
    assert str(name) in str(error.value)
    return str(error.value)


@pytest.mark.parametrize(
    ("groups", "by_keras", "what"),
    [
        (["zero_padding2d_1", "conv2d_1"], True, "deepface"),
        (["block1_conv1"], True, "for ImageNet"),
        (["conv1/7x7_s2"], True, "another Keras model, whose layers start with conv1/7x7_s2"),
        (["conv1_1"], True, "not as keras-vggface saves"),
        (["layers", "vars"], False, "Keras 3"),
        (["data/conv1_1"], False, "Caffe snapshot"),
        (["conv1_1"], False, "Keras did not write"),
    ],
)
def test_another_hdf5_file_is_named(groups, by_keras, what):
    with h5py.File("other.h5", "w") as file:
        for group in groups:
            file.create_group(group)
        if by_keras:
            file.attrs["layer_names"] = groups
    assert what in refusal("other.h5")


def test_files_that_would_load_wrongly_are_refused(faces):
    assert "a data set" in refusal(faces.file)
    Path("cut.h5").write_bytes((NARROW / "weights.h5").read_bytes()[:30_000])
    assert "cut short" in refusal("cut.h5")
    with h5py.File(shutil.copy(NARROW / "weights.h5", "turned.h5"), "a") as file:
        layer = file["conv1_1"]
        kernel = layer.attrs["weight_names"][0]
        layer[kernel] = layer.pop(kernel)[()].T
    assert "conv1_1 has shape (4, 3, 3, 3)" in refusal("turned.h5")
    with h5py.File(shutil.copy(NARROW / "weights.h5", "theano.h5"), "a") as file:
        file.attrs["backend"] = np.bytes_("theano")
    assert "Theano" in refusal("theano.h5")
    tensors = load_file(NARROW / "vgg_face_dag.safetensors")
    save_file(tensors | {"bn1_1.running_mean": np.zeros(4, np.float32)}, "bn.safetensors")
    assert "batch normalisation" in refusal("bn.safetensors")


@pytest.mark.parametrize(
    ("name", "what"),
    [("vgg_face_caffe.tar.gz", "archive"), ("vgg-face.mat", "MATLAB"), ("VGG_FACE.T7", "Lua")],
)
def test_another_format_is_named(name, what):
    Path(name).touch()
    assert what in refusal(name)


class Planted:
    def __reduce__(self):
        return open, ("opened", "w")


def test_a_pth_is_not_opened_but_gets_its_conversion():
    path = Path("it's $(mine).pth").absolute()
    path.write_bytes(pickle.dumps(Planted()))
    *command, source, converted = shlex.split(refusal(path).splitlines()[-1])
    assert (source, converted) == (str(path), str(path.with_suffix(".safetensors")))
    assert command[:2] == ["python", "-c"] and "weights_only=True" in command[2]
    assert not Path("opened").exists()


def test_timms_pickle_is_converted_to_the_name_that_its_config_describes():
    Path("pytorch_model.bin").touch()
    assert refusal("pytorch_model.bin").endswith("/model.safetensors")
    Path("model.safetensors").touch()
    assert "python -c" not in refusal("pytorch_model.bin")
