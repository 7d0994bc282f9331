import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import edit

from spdrf import train
from spdrf.net.recipe import BUILT_IN, load_recipe

MISTAKES = [
    ("net", "trees:", "tres:", r'net.prototxt:\d+:\d+ .*no field named "tres"'),
    ("net", '"Pooling"', '"Poolin"', "Unknown layer type: Poolin"),
    ("net", 'bottom: "pool1"', 'bottom: "pool9"', "Unknown bottom blob 'pool9'"),
    ("net", "depth: 6", "depth: 8", "num_output of at least 127"),
    ("net", 'name: "demo"', 'layers { name: "old" type: RELU }', "mixes `layer` with the old"),
    ("net", 'name: "conv2"', 'name: "conv1"', "two layers are named 'conv1'"),
    ("net", "crop_size: 32", "crop_size: 99", "crop_size must be"),
    ("net", "min_std_share", "epsilon: 0.1 min_std_share", "give it in pace.prototxt"),
    ("net", '"ForestRouting"', '"Sigmoid"', "needs one ForestRouting"),
    ("net", "kernel_size: 3", "kernel_size: 50", "layer 'conv1'"),
    ("net", "kernel_size: 3", "kernel_size: 3 group: 0", "layer 'conv1'.*group"),
    ("net", "stride: 2", "stride: 0", "layer 'pool1'.*stride"),
    ("net", '"label" bottom: "weight"', '"weight" bottom: "label"', "third bottom"),
    ("net", 'name: "relu3" type: "ReLU"', 'type: "PReLU" include { phase: TEST }', "only in TEST"),
    ("solver", "net:", "train_net:", "name the net with `net:`"),
    ("solver", "base_lr:", "#", "base_lr"),
    ("solver", '"poly"', '"polly"', "Unknown learning rate policy: polly"),
    ("solver", r"max_iter: \d+", "", "max_iter"),
    ("pace", "first_share: 0.5", "first_share: 50", "first_share"),
    ("net", '"relu2" type: "ReLU"', '"relu2" type: "Log"', "diverged"),
    ("net", '"relu2" type: "ReLU"', '"relu2" type: "Python"', "needs a python_param"),
    ("net", "face_size: 36", "face_size: 99999", "face_size must be at most"),
    ("net", "mirror: true", "max_zoom: 8", "max_zoom"),
    ("pace", "^", 'method { name: "sp" median: true }', "stay as published"),
    ("pace", "^", 'method { name: "../x" }', "a name is"),
    ("pace", "^", 'method { name: "x" capped: true }', "need the selection"),
    ("pace", "^", 'method { name: "l1" selection: LIKELIHOOD }', "no likelihood"),
    ("pace", "capped_share: 0.1", "epsilon: 9", "caps every training sample"),
    ("net", ' bottom: "weight" bottom: "label_quantiles"', "", "soft weights are lost"),
]


@pytest.mark.parametrize(("file", "old", "new", "words"), MISTAKES)
def test_mistakes_are_named(spdrf, recipe, faces, file, old, new, words):
    edit(recipe / f"{file}.prototxt", old, new)
    output = spdrf("train", "--data", faces.file, "--recipe", recipe, fails=True)
    assert re.search(words, output), output


def test_a_model_in_place_of_a_prototxt(spdrf):
    Path("net.caffemodel").write_bytes(b"\n\x05LeNet\x12\xb1\x02\xff")
    assert "is it a .caffemodel?" in spdrf("time", "net.caffemodel", fails=True)


def test_a_recipe_saved_on_windows(recipe):
    clean = load_recipe(recipe)
    for file in recipe.iterdir():
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_recipe(recipe) == clean


def caffe(*arguments):
    tool = Path(sys.executable).with_name("caffe")
    return subprocess.run([tool, *map(str, arguments)], capture_output=True, text=True)


def test_the_stock_tool_runs_a_recipe_and_a_pace(recipe, faces, monkeypatch):
    train(faces.file, recipe, "run", methods=["sp"], quiet=True)
    start = "run/drf/fold-0/pace-00/model.caffemodel"
    again = caffe("train", "-solver", "run/sp/fold-0/pace-01/solver.prototxt", "-weights", start)
    assert "Optimization Done" in again.stderr

    monkeypatch.chdir(recipe)
    missing = caffe("time", "-model", "net.prototxt")
    assert missing.returncode == 1
    assert "cannot open 'faces.h5'" in missing.stderr
    Path("faces.h5").symlink_to(faces.file)
    assert "Average Forward-Backward" in caffe("time", "-model", "net.prototxt").stderr
    assert "Optimization Done" in caffe("train", "-solver", "solver.prototxt").stderr


@pytest.mark.parametrize("options", [[], ["--forward-only"], ["--engine", "caffe"]])
def test_time(spdrf, options):
    assert "at batch 32" in spdrf(
        "time", BUILT_IN / "demo/net.prototxt", "--iterations", 2, *options
    )


@pytest.mark.slow
def test_time_takes_a_deploy_net_in_the_old_syntax(spdrf, data):
    assert "images/s" in spdrf("time", data / "caffe/VGG_FACE_deploy.prototxt", "--iterations", 1)


def test_the_net_is_checked_before_any_photograph_is_read(spdrf, recipe):
    edit(recipe / "net.prototxt", '"Pooling"', '"Poolin"')
    assert "Poolin" in spdrf("train", "--data", "absent", "--recipe", recipe, fails=True)
