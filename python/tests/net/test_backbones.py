"""Backbone families, each of which takes one new file."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import edit

from spdrf import Model, SpdrfError
from spdrf.data.synthetic import synthetic_faces
from spdrf.net import backbones, nets, prototxt
from spdrf.net.backend import proto
from spdrf.net.recipe import load_recipe

TINY = """
from spdrf.net.backbones.interface import Family

class Tiny(Family):
    pattern, architectures = "tiny", ["tiny"]

    def build(self, net, image, architecture):
        return net.halve("tiny.pool", image, "AVE")

    def convert(self, tensors):
        return {}

FAMILY = Tiny()
"""
# Stands for dropping the file into the package.
PROGRAM = """
import sys
from spdrf.net import backbones
backbones.__path__.append("backbones")
from spdrf import cli
cli.main(sys.argv[1:])
"""


def test_a_family_is_one_file_and_its_net_learns(recipe):
    Path("backbones").mkdir()
    Path("backbones/tiny.py").write_text(TINY)
    trunk = 'type: "Backbone" bottom: "data" top: "x" backbone_param { architecture: "tiny" }'
    edit(recipe / "net.prototxt", 'bottom: "data"', 'bottom: "x"')
    edit(recipe / "net.prototxt", 'name: "conv1"', f'{trunk} }} layer {{ name: "conv1"')
    edit(recipe / "solver.prototxt", "max_iter: 6", "max_iter: 300")
    faces = synthetic_faces(36, seed=0, count=600)
    options = "--data", faces.file, "--recipe", recipe, "--method", "drf", "--out", "run"
    command = [sys.executable, "-c", PROGRAM, "train", *map(str, options), "--no-report"]
    subprocess.run(command, check=True)
    blind = np.abs(faces.labels - np.median(faces.labels)).mean()
    assert json.loads(Path("run/results.json").read_text())["methods"]["drf"]["mae"] < blind / 2
    Model("run").export_caffe("exported")
    assert "tiny.pool" in Path("exported/deploy.prototxt").read_text()


def written_out(top, **settings):
    net = proto.NetParameter()
    net.layer.add(name="x", type="Backbone", bottom=["data"], top=[top], backbone_param=settings)
    return backbones.expanded(net)


@pytest.mark.parametrize(
    ("recipe_name", "architecture", "top"),
    [("vgg_face", "vgg16", "fc7"), ("resnet18", "resnet18", "layer4.1")],
)
def test_families_build_what_the_recipes_spell_out(recipe_name, architecture, top):
    built = written_out(top, architecture=architecture, train_from="conv1")
    spelt = nets.layers_behind(load_recipe(recipe_name).net, [top], ["data"])
    by_name = {layer.name: prototxt.digest(layer) for layer in spelt}
    assert {layer.name: prototxt.digest(layer) for layer in built.layer} == by_name


def test_train_from_unfreezes_the_last_blocks():
    net = written_out("top", architecture="resnet50_clip", train_from="stages.3.1", lr_mult=0.5)
    rates = [layer.param[0].lr_mult for layer in nets.layers_of(net, "Convolution")]
    assert rates == [0] * 49 + [0.5] * 6
    with pytest.raises(SpdrfError, match=r"starts no layer's name.*stages\.3\.2"):
        written_out("top", architecture="resnet50_clip", train_from="layer4")
    with pytest.raises(SpdrfError, match="resnet50_clip"):
        written_out("top", architecture="vit")
