"""What a cluster's nodes lack or demand."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from conftest import edit
from google.protobuf import text_format

from spdrf import train
from spdrf.net import backend, hub
from spdrf.net.pretrained import Pretrained
from spdrf.net.prototxt import digest
from spdrf.net.recipe import BUILT_IN, load_recipe

RECIPES = [file.parent.name for file in sorted(BUILT_IN.glob("*/pace.prototxt"))]


def test_other_threads_run_while_a_net_scores():
    text = """layer { name: "in" type: "Input" top: "in"
            input_param { shape { dim: [64, 16384] } } }
        layer { name: "out" type: "InnerProduct" bottom: "in" top: "out"
            inner_product_param { num_output: 16 } }"""
    net = backend.make_net(text_format.Parse(text, backend.proto.NetParameter()))
    net.blobs["in"].data[...] = 0
    beats, done = [], threading.Event()

    def beat():
        while not done.wait(0.001):
            beats.append(None)

    heart = threading.Thread(target=beat)
    heart.start()
    backend.collect_outputs(net, ["out"], 2000)
    done.set()
    heart.join()
    assert len(beats) > 50


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipes_weights_are_pinned_to_a_commit(name):
    weights = load_recipe(name).default_weights
    assert not weights or re.fullmatch(r"hf:[^@]+@[0-9a-f]{40}", weights)


@pytest.mark.slow
def test_an_offline_node_trains_after_the_command_that_its_error_names(data, faces):
    def run(*command, offline):
        variables = {"HF_HOME": str(Path("hub").absolute()), "HF_HUB_OFFLINE": str(int(offline))}
        line = [sys.executable, "-m", "spdrf", *map(str, command)]
        return subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)

    recipe = Path(shutil.copytree(BUILT_IN / "resnet18", "recipe"))
    pinned = "resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf"  # As other tests fetch.
    edit(recipe / "pace.prototxt", r'resnet18\.tv[^"]*', pinned)
    command = ["train", "--data", faces.file, "--recipe", recipe, "--method", "drf"]
    command += [
        "--set",
        "pace.pretrain_steps=2",
        "--set",
        "pace.calibration_share=0",
        "--no-report",
    ]
    [named] = re.findall(r"`spdrf (fetch \S+)`", run(*command, offline=True).stderr)
    assert run(*named.split(), offline=False).returncode == 0
    assert "is in Hugging Face's cache" in run("fetch", recipe, offline=True).stdout
    done = run(*command, offline=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("earlier", ["hf:a/b", "hf:a/b@v1"])
def test_a_released_run_goes_on_when_its_weights_are_pinned(recipe, faces, monkeypatch, earlier):
    train(faces.file, recipe, "start", methods="drf", quiet=True)
    [first] = Path("start").glob("drf/fold-0/pace-00/model.caffemodel")
    weights = Pretrained("hf:a/b", {"conv1": backend.read_caffemodel(first).parameters["conv1"]})
    monkeypatch.setattr(hub, "download", lambda _: weights)
    edit(recipe / "pace.prototxt", "^", f'weights: "{earlier}" ')
    train(faces.file, recipe, "run", methods="drf", quiet=True)
    settings = json.loads(Path("run/settings.json").read_text())
    as_released = {"format": 3, "pace": digest(load_recipe(recipe).pace)}
    Path("run/settings.json").write_text(json.dumps(settings | as_released))

    edit(recipe / "pace.prototxt", earlier, "hf:a/b@" + "0" * 40)
    assert "sp" in train(faces.file, recipe, "run", methods="sp", quiet=True)["methods"]


def test_a_cache_that_cannot_be_made_is_named(spdrf, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("SPDRF_CACHE", "file/cache")
    assert "Name another folder in SPDRF_CACHE" in spdrf("train", fails=True)
