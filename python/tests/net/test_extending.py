"""A new head, and a new backbone family, each take one new file."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import append, edit

from spdrf import SpdrfError
from spdrf.net import backbones, nets, prototxt
from spdrf.net.backend import proto
from spdrf.net.recipe import load_recipe

SQUARED = """
from spdrf.net import nets
from spdrf.net.heads.interface import Head, without_forest
from spdrf.stats.scores import Target

class Squared(Head):
    def attach(self, net):
        net, features, label, _ = without_forest(net)
        one = {"num_output": 1, "weight_filler": {"type": "xavier"}}
        output = nets.add(net, "one", "InnerProduct", features, inner_product_param=one)
        age = nets.add(net, "age", "Reshape", output, reshape_param={"shape": {"dim": [-1]}})
        nets.add(net, "loss", "EuclideanLoss", age, label)
        return net

    def add_scores(self, net, median, label):
        return {"age": "spdrf/age"}

    def target(self, labels, square_root):
        return Target.standardised(labels)

HEAD = Squared()
"""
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
# Stands for dropping the two files into the package.
PROGRAM = """
import sys
from spdrf.net import backbones, heads
heads.__path__.append("heads"), backbones.__path__.append("backbones")
from spdrf import Model, cli
cli.main(sys.argv[1:], standalone_mode=False)
Model("run").export("model.onnx"), Model("run").export_caffe("exported")
"""


def test_each_is_one_file(recipe, faces):
    for path, text in ((Path("heads/squared.py"), SQUARED), (Path("backbones/tiny.py"), TINY)):
        path.parent.mkdir()
        path.write_text(text)
    trunk = 'type: "Backbone" bottom: "data" top: "x" backbone_param { architecture: "tiny" }'
    edit(recipe / "net.prototxt", 'bottom: "data"', 'bottom: "x"')
    edit(recipe / "net.prototxt", 'name: "conv1"', f'{trunk} }} layer {{ name: "conv1"')
    append(recipe / "pace.prototxt", 'method { name: "mine" head: SQUARED rate_share: 0.1 }')
    options = "--data", faces.file, "--recipe", recipe, "--method", "mine", "--out", "run"
    subprocess.run([sys.executable, "-c", PROGRAM, "train", *map(str, options)], check=True)
    assert json.loads(Path("run/results.json").read_text())["methods"]["mine"]["mae"] < 30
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
