"""What people who know Caffe expect of it."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import caffe
import caffe.draw
import lmdb
import numpy as np
import pytest
from conftest import picture
from google.protobuf import text_format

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


def test_lmdb_is_read_and_image_data_points_to_face_data():
    images = np.random.default_rng(0).integers(0, 256, (3, 2, 4, 5), np.uint8)
    with lmdb.open("db") as base, base.begin(write=True) as writing:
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
    Path("net").write_text(layer.format("ImageData", ""))
    with pytest.raises(RuntimeError, match="FaceData"):
        caffe.Net("net", caffe.TEST)


def test_caffes_own_pycaffe_tests_pass():
    build = Path(os.environ.get("SPDRF_BUILD", Path(__file__).parents[3] / "build"))
    if not (build / "downloads/caffe.tar").exists():
        pytest.skip("Caffe's source was not downloaded")
    with tarfile.open(build / "downloads/caffe.tar") as source:
        for member in source:
            if member.isfile() and Path(member.name).match("python/caffe/test/test_*.py"):
                Path(Path(member.name).name).write_bytes(source.extractfile(member).read())
    Path("test_draw.py").unlink()  # It needs Caffe's folders of models and examples.
    done = subprocess.run([sys.executable, "-m", "unittest"], capture_output=True, text=True)
    assert done.returncode == 0 and "Ran 0" not in done.stderr, done.stderr[-3000:]
