import csv
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import settings

from spdrf import Hardware, cli, reporting
from spdrf.base.files import locked
from spdrf.data.faces import About, read_faces, write_faces
from spdrf.data.synthetic import synthetic_faces
from spdrf.net import backend
from spdrf.net.recipe import BUILT_IN

# The hub's HTTP client fails now and then on a timeout of more than 24 days.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > (DAY := 86_400):
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(DAY)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, request):
    if not request.node.get_closest_marker("reports"):  # A report takes longer than a small run.
        monkeypatch.setattr(reporting, "report_own", lambda *_: None)
    monkeypatch.setenv("SPDRF_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    Hardware().activate()


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Gives the folder for a key. The first test to ask makes it, whatever its process."""
    top = tmp_path_factory.getbasetemp()
    top = top.parent if "PYTEST_XDIST_WORKER" in os.environ else top

    def folder(key, make):
        path = top / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        with locked(path.with_suffix(".lock")):
            if not path.with_suffix(".done").exists():
                make(path)
                path.with_suffix(".done").touch()
        return path

    return folder


@pytest.fixture
def data():
    if "SPDRF_TEST_DATA" not in os.environ:
        pytest.skip("SPDRF_TEST_DATA is not set")
    return Path(os.environ["SPDRF_TEST_DATA"])


@pytest.fixture
def gpu():
    if backend.gpu_count() < 1:
        pytest.skip("no GPU")
    return 0


@pytest.fixture
def faces():
    return synthetic_faces(36, seed=0, count=120)


def rows_of(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def predictions(run):
    return rows_of(Path(run, "predictions.csv"))


def altered(faces, name="other.h5", **columns):
    """The first faces, with other values of label, path, subject or photo."""
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    changed = (face._replace(**row) for face, row in zip(faces, rows, strict=False))
    write_faces(Path(name), faces.side, changed, About(faces.framing))
    return read_faces(Path(name))


def picture(path, seed=0, size=(40, 30)):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)
    path.write_bytes(cv2.imencode(path.suffix.lower(), pixels)[1])
    return pixels


def photograph(path, seed):
    """Of blotches, which a copy keeps and which no other seed has."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    blotches = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)
    cv2.imwrite(str(path), cv2.resize(blotches, (72, 72)))


def label_file(name, first_seed=0, **columns):
    """A CSV with these columns, and a photograph for each path."""
    for seed, path in enumerate(columns["path"], first_seed):
        photograph(Path(name).parent / path, seed)
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return name


def in_a_shell(command, **options):
    """With this environment's commands on PATH."""
    tools = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return subprocess.run(command, shell=True, env=tools, capture_output=True, text=True, **options)


def append(path, text):
    path.write_text(f"{path.read_text()}\n{text}\n")


@pytest.fixture
def some_of_fgnet(data):
    for folder, pattern in (("images", "00[1-3]A*"), ("points", "00[1-3]a*")):
        Path("fgnet", folder).mkdir(parents=True)
        for file in (data / "fgnet" / folder).glob(pattern):
            shutil.copy(file, Path("fgnet", folder))
    return Path("fgnet")


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text())
    assert count, f"{pattern} is not in {path}"
    path.write_text(text)


@pytest.fixture
def recipe(tmp_path):
    """The demo, cut to two paces of a few steps."""
    folder = Path(shutil.copytree(BUILT_IN / "demo", tmp_path / "recipe"))
    edit(folder / "solver.prototxt", r"max_iter: \d+", "max_iter: 6")
    edit(folder / "net.prototxt", r"leaf_update_batches: \d+", "leaf_update_batches: 3")
    (folder / "pace.prototxt").write_text("first_share: 0.5 share_step: 0.5 capped_share: 0.1\n")
    edit(folder / "net.prototxt", "crop_size: 32", "crop_size: 32\n    mirror: true")
    return folder


@pytest.fixture
def spdrf():
    """Runs the command line, and returns its output. A traceback fails the test."""

    def run(*arguments, fails=False):
        result = CliRunner().invoke(cli.main, list(map(str, arguments)), catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result.output

    return run


def assert_exports_agree(model, data, least_spread=0.02):
    """ONNX Runtime, and pycaffe with nothing of the driver's, give what scoring gives."""
    import caffe
    import onnx
    import onnxruntime

    model.export("model.onnx")
    model.export_caffe("exported")
    onnx.checker.check_model("model.onnx", full_check=True)
    assert {node.domain for node in onnx.load("model.onnx").graph.node} == {""}
    session = onnxruntime.InferenceSession("model.onnx")
    net = caffe.Net("exported/deploy.prototxt", caffe.TEST, weights="exported/model.caffemodel")
    faces, scores = np.array(list(model.faces(data).images())), model.score(data)
    names = ["age", "low", "high"]
    assert sorted(net.outputs) == sorted(names)
    expected = np.array([scores.age, *model.interval(scores)])
    # The bound is far below the differences between faces, so no constant could meet it.
    assert scores.age.std() > least_spread
    bound = min(scores.age.std() / 50 + 2e-5, 1e-3)
    for count in (1, len(faces)):
        net.blobs["face"].reshape(count, 3, *faces.shape[1:3])
        by_caffe = net.forward(face=faces[:count].transpose(0, 3, 1, 2))
        for found in (session.run(names, {"face": faces[:count]}), [by_caffe[x] for x in names]):
            assert np.abs(np.array(found) - expected[:, :count]).max() < bound
