"""Whole runs with --gpu, against the CPU. tools/test_gpu_on_cpu.sh runs them without a GPU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import append, edit, predictions, rows_of

from spdrf import Hardware, Model, train
from spdrf.base.progress import Progress
from spdrf.data.synthetic import synthetic_faces
from spdrf.net import backend, solving
from spdrf.net.recipe import BUILT_IN
from spdrf.run import placing

TOLERANCES = {"fp32": 5e-3, "bf16": 4e-2}  # Those of test_engines.py.
FROZEN = "param { lr_mult: 0 } param { lr_mult: 0 }"
RESIDUAL = """
    layer { name: "inner" type: "Convolution" bottom: "pool1" top: "inner" convolution_param {
        num_output: 16 kernel_size: 3 pad: 1 bias_term: false weight_filler { type: "msra" } } }
    layer { name: "norm" type: "BatchNorm" bottom: "inner" top: "inner" }
    layer { name: "gain" type: "Scale" bottom: "inner" top: "inner"
        scale_param { bias_term: true } }
    layer { name: "sum" type: "Eltwise" bottom: "pool1" bottom: "inner" top: "sum" }
    layer { name: "summed" type: "ReLU" bottom: "sum" top: "sum" }
"""


def whole(recipe, faces):
    return faces.file


def residual(recipe, faces):
    edit(recipe / "net.prototxt", 'bottom: "pool1" top: "conv2"', 'bottom: "sum" top: "conv2"')
    edit(recipe / "net.prototxt", r'(layer \{\s*name: "conv2")', RESIDUAL + r"\1")
    return faces.file


def frozen(recipe, faces):
    train(synthetic_faces(36, 1, 40).file, recipe, "start", methods="drf", quiet=True)
    edit(recipe / "net.prototxt", r'(name: "conv[12]")', rf"\1 {FROZEN}")
    append(recipe / "pace.prototxt", f'weights: "{Path("start").absolute()}" cached_views: 2')
    return faces.file


def features(recipe, faces):
    shutil.copy(BUILT_IN / "features/net.prototxt", recipe)
    edit(recipe / "net.prototxt", r"leaf_update_batches: \d+", "leaf_update_batches: 2")
    rows = np.random.default_rng(0).normal(size=(len(faces), 12)) + faces.labels[:, None] / 20
    np.savez("rows.npz", features=rows, label=faces.labels)
    return "rows.npz"


@pytest.fixture
def recipe(recipe):
    """Few steps, as training magnifies rounding: after 18, two CPU engines can differ by 2e-3."""
    edit(recipe / "solver.prototxt", r"max_iter: \d+", "max_iter: 2")
    edit(recipe / "net.prototxt", r"leaf_update_batches: \d+", "leaf_update_batches: 2")
    return recipe


@pytest.fixture
def faces():
    return synthetic_faces(36, seed=0, count=48)


def ages(rows, column="prediction"):
    return np.array([float(row[column]) for row in rows])


def assert_close(found, expected, tolerance):
    """Against how far the faces' predictions differ, so that no constant could pass."""
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)
    assert np.abs(found - expected).mean() < expected.std() / 3


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("kind", [whole, residual, frozen, features])
def test_a_run_on_the_gpu_trains_resumes_and_predicts_as_on_the_cpu(
    gpu, spdrf, recipe, faces, monkeypatch, kind, precision
):
    data, tolerance = kind(recipe, faces), TOLERANCES[precision]
    append(recipe / "pace.prototxt", "heads_on_gpu: true")
    command = ["train", "--data", data, "--recipe", recipe, "--method", "drf-long", "--fold", 0]
    on_gpu = ["--gpu", gpu, "--precision", precision]
    spdrf(*command, "--out", "cpu")
    spdrf(*command, *on_gpu, "--out", "unbroken")
    assert_close(ages(predictions("unbroken")), ages(predictions("cpu")), tolerance)

    def stop_in_the_last_pace(progress, steps):
        if steps and Path("resumed/drf-long/fold-0/pace-02").exists():
            raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(Progress, "advance", stop_in_the_last_pace)
        spdrf(*command, *on_gpu, "--out", "resumed", fails=True)
    assert solving.snapshots(Path("resumed/drf-long/fold-0/pace-02"))
    spdrf(*command, *on_gpu, "--out", "resumed")
    assert predictions("resumed") == predictions("unbroken")

    for row, image in enumerate(faces.images(range(7))):
        cv2.imwrite(f"{row}.png", image)
    given = [data] if kind is features else [f"{row}.png" for row in range(7)]
    spdrf("predict", "resumed", *given, "--gpu", gpu, "--csv", "gpu.csv")
    spdrf("predict", "resumed", *given, "--precision", "fp32", "--csv", "cpu.csv")
    column = "prediction" if kind is features else "age"
    assert_close(*(ages(rows_of(f"{x}.csv"), column) for x in ("gpu", "cpu")), tolerance)


@pytest.mark.parametrize("kind", [whole, residual, frozen, features])
def test_without_tf32_the_gpu_trains_the_cpus_model(gpu, spdrf, recipe, faces, kind):
    append(recipe / "pace.prototxt", "heads_on_gpu: true")
    command = ["train", "--data", kind(recipe, faces), "--recipe", recipe, "--method", "drf-long"]
    command += ["--fold", "0", "--no-report"]
    spdrf(*command, "--out", "cpu")
    subprocess.run(
        [sys.executable, "-m", "spdrf", *command, "--gpu", str(gpu), "--out", "gpu"],
        env=os.environ | {"NVIDIA_TF32_OVERRIDE": "0"},
        check=True,
    )
    assert_close(ages(predictions("gpu")), ages(predictions("cpu")), 2e-5)


@pytest.mark.parametrize(("slowing", "jobs", "device"), [(1.5, 2, "cpu"), (1.5, 1, "gpu 0")])
def test_heads_train_on_the_gpu_only_if_it_is_faster(
    gpu, recipe, faces, monkeypatch, slowing, jobs, device
):
    def time_step(plan, net, hardware, forward_only):
        return (slowing if hardware.gpu is None else 1), 32

    monkeypatch.setattr(placing, "time_step", time_step)
    options = {"methods": "drf", "folds": 2, "hardware": Hardware(gpu), "quiet": True}
    results = train(frozen(recipe, faces), recipe, "run", jobs=jobs, **options)
    assert {x["paces"][0]["device"] for x in results["methods"]["drf"]["folds"]} == {device}
    assert "gpu 0" in results["device"]
    assert len(list(Path(os.environ["SPDRF_CACHE"]).glob("features/*/rows.bin"))) == 1

    train(faces.file, recipe, "cpu", **options | {"hardware": None})
    assert_close(ages(predictions("run")), ages(predictions("cpu")), TOLERANCES["fp32"])


def test_two_gpus_share_the_folds(gpu, recipe, faces):
    if backend.gpu_count() < 2:
        pytest.skip("one GPU")
    options = {"methods": "drf", "folds": 2, "quiet": True}
    train(faces.file, recipe, "one", hardware=Hardware(gpu), **options)
    folds = train(faces.file, recipe, "two", gpus=[0, 1], **options)["methods"]["drf"]["folds"]
    assert {fold["paces"][0]["device"] for fold in folds} == {"gpu 0", "gpu 1"}
    assert predictions("two") == predictions("one")


def test_a_gpus_kernels_are_tuned_only_for_long_work(gpu, recipe, faces, monkeypatch):
    def choices():
        return list(Path(os.environ["SPDRF_CACHE"]).glob("cudnn-*/*/*"))

    options = {"methods": "drf", "hardware": Hardware(gpu), "quiet": True}
    train(faces.file, recipe, "short", **options)
    monkeypatch.setattr(backend, "IMAGES_THAT_REPAY_TUNING", 2 * 32)
    Model("short", hardware=Hardware(gpu)).score(faces.file)
    assert not choices()
    train(faces.file, recipe, "long", **options)
    assert any(choice.name.startswith("weight-gradient") for choice in choices())
