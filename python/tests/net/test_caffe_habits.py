"""What people who know Caffe expect of it."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import caffe
import caffe.draw
import lmdb
import numpy as np
import pytest
from conftest import append, edit, in_a_shell, picture
from google.protobuf import text_format

from spdrf import train
from spdrf.net.backend import proto

NET = """input: "data" input_shape { dim: [10, 3, 8, 8] }
    layer { name: "mean" type: "Pooling" bottom: "data" top: "mean"
        pooling_param { pool: AVE global_pooling: true } }
    layer { name: "flat" type: "Flatten" bottom: "mean" top: "flat" }"""


def test_pycaffes_helpers():
    pixels = picture("a.png", size=(8, 8))
    image = caffe.io.load_image("a.png")
    assert np.allclose(image[..., ::-1] * 255, pixels, atol=1e-3)
    Path("net.prototxt").write_text(NET)
    caffe.Net("net.prototxt", caffe.TEST).save("net.caffemodel")
    classifier = caffe.Classifier(
        "net.prototxt", "net.caffemodel", raw_scale=255, channel_swap=(2, 1, 0)
    )
    for oversample in (False, True):
        assert classifier.predict([image], oversample)[0] == pytest.approx(
            pixels.mean((0, 1)), abs=0.01
        )
    drawn = caffe.draw.draw_net(text_format.Parse(NET, proto.NetParameter()), "LR", "svg")
    assert b"<svg" in drawn and b"flat" in drawn


def test_an_lmdb_of_raw_pixels_is_read():
    images = np.random.default_rng(0).integers(0, 256, (3, 2, 4, 5), np.uint8)
    with lmdb.open("db", sync=False) as base, base.begin(write=True) as writing:
        for label, image in enumerate(images):
            datum = caffe.io.array_to_datum(image, label)
            assert np.array_equal(caffe.io.datum_to_array(datum), image)
            writing.put(b"%d" % label, datum.SerializeToString())
    layer = 'layer {{ name: "d" type: "{}" top: "x" top: "y" {} }}'
    Path("net").write_text(
        layer.format("Data", 'data_param { source: "db" backend: LMDB batch_size: 3 }')
    )
    net = caffe.Net("net", caffe.TEST)
    found = net.forward()
    assert np.array_equal(found["x"], images) and list(found["y"]) == [0, 1, 2]


def test_the_manuals_example_trains_with_caffe_train():
    docs = Path(__file__).parents[3] / "docs"
    Path("docs").symlink_to(docs)
    example = (docs / "plain-caffe.md").read_text().partition("## Bottoms")[0]
    done = in_a_shell(" && ".join(re.findall(r"^    (.*)", example, re.M)))
    assert done.returncode == 0, done.stderr[-2000:]
    before, _, trained, loaded = map(
        float, re.findall(r"(?:#1:|\]) mae = (\S+)$", done.stderr, re.M)
    )
    assert loaded == pytest.approx(trained, rel=1e-4)
    assert loaded < 0.3 and before > 2.4


@pytest.mark.parametrize("cached_views", [None, 0, 3])
def test_caffe_test_prints_a_folds_test_error(recipe, faces, cached_views):
    options = {"folds": 3}
    if cached_views is not None:  # A frozen layer, which the models leave out.
        train(faces.file, recipe, "first", methods="drf", protocol="none", quiet=True)
        edit(recipe / "net.prototxt", 'name: "conv1"', r"\g<0>" + " param { lr_mult: 0 }" * 2)
        append(recipe / "pace.prototxt", f"cached_views: {cached_views}")
        weights = "first/drf/fold-0/pace-00/model.caffemodel"
        options = {"folds": 3, "weights": first_layer_of(weights)}
    methods = ["sp", "drf-median", "l1", "dldl"]
    results = train(faces.file, recipe, "a, run", methods=methods, fold=1, quiet=True, **options)
    for method in methods:
        net = max(Path("a, run", method).glob("fold-1/pace-*/test.prototxt"))
        assert net.with_name("head.caffemodel").exists() == (cached_views is not None)
        command = net.read_text().splitlines()[0].removeprefix("# ")
        done = in_a_shell(command, cwd="/")
        assert done.returncode == 0, done.stderr[-2000:]
        printed = re.search(r"\] mae = (\S+)$", done.stderr.splitlines()[-1])
        assert float(printed[1]) == pytest.approx(results["methods"][method]["mae"], rel=1e-4)


def first_layer_of(path):
    model = proto.NetParameter.FromString(Path(path).read_bytes())
    first = [layer for layer in model.layer if layer.name == "conv1"]
    Path("conv1.caffemodel").write_bytes(proto.NetParameter(layer=first).SerializeToString())
    return "conv1.caffemodel"


def test_caffes_own_pycaffe_tests_pass():
    build = Path(os.environ.get("SPDRF_BUILD", Path(__file__).parents[3] / "build"))
    if not (build / "downloads/caffe.tar").exists():
        pytest.skip("Caffe's source was not downloaded")
    with tarfile.open(build / "downloads/caffe.tar") as source:
        for member in source:
            if member.isfile() and Path(member.name).match("python/caffe/test/test_*.py"):
                text = source.extractfile(member).read().decode()
                # Python 3.12 dropped these two spellings.
                text = re.sub("(assertEqual)s|(assertRaisesRegex)p", r"\1\2", text)
                Path(Path(member.name).name).write_text(text)
    Path("test_draw.py").unlink()  # It needs Caffe's folders of models and examples.
    done = subprocess.run([sys.executable, "-m", "unittest"], capture_output=True, text=True)
    assert done.returncode == 0 and "Ran 0" not in done.stderr, done.stderr[-3000:]


@pytest.mark.parametrize(("policy", "spins"), [({}, 2000), ({"OMP_WAIT_POLICY": "passive"}, 0)])
def test_waiting_threads_soon_give_up_their_core(policy, spins):
    variables = {x: y for x, y in os.environ.items() if "OMP_" not in x} | policy
    command = [sys.executable, "-c", "import spdrf.net.backend"]
    shown = subprocess.run(
        command, env=variables | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True, text=True
    ).stderr
    if "KMP_BLOCKTIME" in shown:
        pytest.skip("LLVM's OpenMP yields by itself")
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown
