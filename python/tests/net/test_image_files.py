"""Caffe's code that decodes images, in a build with SPDRF_OPENCV=ON and in one without."""

import os
import re
from pathlib import Path

import caffe
import lmdb
import numpy as np
import pytest
from conftest import in_a_shell, picture

from spdrf.net.backend import proto

# .ci/run sets the variable, so that these cannot be skipped by a build that went wrong.
HAS_OPENCV = os.environ.get("SPDRF_OPENCV") == "ON" or (
    Path(caffe._caffe.__file__).with_name("convert_imageset").exists()
)
with_opencv = pytest.mark.skipif(not HAS_OPENCV, reason="built without SPDRF_OPENCV=ON")
without_opencv = pytest.mark.skipif(HAS_OPENCV, reason="built with SPDRF_OPENCV=ON")

MANUAL = Path(__file__).parents[3] / "docs/plain-caffe.md"
LISTED = 'image_data_param { source: "list.txt" root_folder: "photos/" batch_size: 3 }'
IN_LMDB = 'data_param { source: "lmdb" backend: LMDB batch_size: 3 }'


@pytest.fixture
def images():
    Path("list.txt").write_text("".join(f"{x}.png {x}\n" for x in range(3)))
    return np.array([picture(f"photos/{x}.png", x, (32, 32)) for x in range(3)]).transpose(
        0, 3, 1, 2
    )


def net_of(kind, settings):
    Path("net").write_text(f'layer {{ name: "d" type: "{kind}" top: "x" top: "y" {settings} }}')
    return caffe.Net("net", caffe.TEST)


def batch_of(kind, settings):
    """Copied, since the tops of Caffe's data layers are freed with their net."""
    net = net_of(kind, settings)
    return {name: top.copy() for name, top in net.forward().items()}


@with_opencv
def test_image_data_reads_a_list(images):
    found = batch_of("ImageData", LISTED)
    assert np.array_equal(found["x"], images) and list(found["y"]) == [0, 1, 2]


@with_opencv
def test_window_data_cuts_a_box(images):
    Path("windows").write_text("# 0\nphotos/1.png\n3 32 32\n2\n7 0.9 4 8 11 15\n0 0 0 0 7 7\n")
    settings = 'window_data_param { source: "windows" batch_size: 1 fg_fraction: 1 }'
    found = batch_of("WindowData", settings + " transform_param { crop_size: 8 }")
    assert np.array_equal(found["x"][0], images[1, :, 8:16, 4:12]) and found["y"][0] == 7


@with_opencv
def test_the_manuals_commands_make_an_encoded_lmdb_and_its_mean(images):
    for command in re.findall(r"^    (co\w+_image.*)", MANUAL.read_text(), re.M):
        assert (done := in_a_shell(command)).returncode == 0, done.stderr
    with lmdb.open("lmdb", readonly=True) as base, base.begin() as reading:
        assert all(proto.Datum.FromString(x).encoded for _, x in reading.cursor())
    found = batch_of("Data", IN_LMDB + ' transform_param { mean_file: "mean.binaryproto" }')
    order = found["y"].astype(int)
    assert sorted(order) == [0, 1, 2]
    assert np.allclose(found["x"], images[order] - images.mean(0), atol=1e-4)


@with_opencv
def test_bad_input_is_an_error_and_no_abort(images):
    Path("photos/2.png").unlink()
    net = net_of("ImageData", LISTED)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"layer 'd'.*2\.png"):
            net.forward()
    done = in_a_shell("compute_image_mean absent")
    assert done.returncode == 1 and "No such file" in done.stderr


@without_opencv
def test_each_error_names_the_switch(images):
    with lmdb.open("lmdb", sync=False) as base, base.begin(write=True) as writing:
        datum = proto.Datum(data=Path("photos/0.png").read_bytes(), encoded=True)
        writing.put(b"0", datum.SerializeToString())
    for kind, settings in (("ImageData", LISTED), ("WindowData", ""), ("Data", IN_LMDB)):
        with pytest.raises(RuntimeError, match="SPDRF_OPENCV=ON") as error:
            net_of(kind, settings)
        assert kind == "Data" or "FaceData" in str(error.value)
    for command in ("convert_imageset", "compute_image_mean"):
        done = in_a_shell(command)
        assert done.returncode == 1 and done.stderr.count("\n") == 1
        assert "SPDRF_OPENCV=ON" in done.stderr
