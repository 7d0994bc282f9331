"""A model brings its settings to --weights, and is refused if it has seen the test."""

import json
import shutil
from pathlib import Path

import cv2
import huggingface_hub
import numpy as np
import pytest
from conftest import altered, append, edit, picture, predictions
from safetensors.numpy import save_file

from spdrf import Model, SpdrfError, predict, train
from spdrf.data.synthetic import synthetic_faces
from spdrf.run.run_folder import RunFolder
from spdrf.run.starting_weights import read_starting_weights

STORED = Path(__file__).parent.with_name("stored").absolute()


@pytest.fixture
def others():
    return synthetic_faces(36, seed=1, count=120)


def without_learning(recipe):
    edit(recipe / "solver.prototxt", r"base_lr: \S+", "base_lr: 0")
    edit(recipe / "net.prototxt", r"leaf_update_batches: \d+", "leaf_update_batches: 0")


def ages(run, faces, method=None):
    return Model(run, method).score(faces.file).age


@pytest.mark.parametrize("method", ["drf", "drf-median", "l1"])
@pytest.mark.slow
def test_a_model_that_learns_nothing_more_predicts_as_before(recipe, faces, others, method):
    edit(recipe / "solver.prototxt", "max_iter: 6", "max_iter: 100")
    train(others.file, recipe, "first", methods=method, protocol="none", quiet=True)
    Model("first").export_caffe("exported")
    shutil.copy(Model("first").caffemodel, "alone.caffemodel")
    shutil.copy("exported/model.caffemodel", "deployed.caffemodel")
    edit(recipe / "net.prototxt", r"mean_value: 128\s+scale: 0.016", "mean_value: 7")
    without_learning(recipe)
    # Their spread is another, so the target's transform is too.
    younger = altered(faces, label=faces.labels * 0.8)
    sources = (
        "first",
        Model("first").caffemodel,
        "exported",
        "alone.caffemodel",
        "deployed.caffemodel",
    )
    for number, source in enumerate(sources):
        train(younger.file, recipe, f"{number}", weights=source, methods=method, quiet=True)
        assert np.abs(ages(f"{number}", faces) - ages("first", faces)).mean() < 0.3
        assert Model(f"{number}").card.preprocessing == Model("first").card.preprocessing


def test_leaves_move_between_a_root_and_the_age(recipe, faces, others):
    edit(recipe / "solver.prototxt", "max_iter: 6", "max_iter: 200")
    train(others.file, recipe, "root", methods="drf-median", protocol="none", quiet=True)
    without_learning(recipe)
    train(faces.file, recipe, "plain", weights="root", methods="drf", quiet=True)
    assert (
        np.abs(ages("plain", faces) - ages("root", faces)).mean()
        < 3
        < ages("root", faces).std() / 3
    )


@pytest.mark.parametrize("stored", [1, 2])
def test_a_stored_run_brings_its_settings_and_its_history(stored, others):
    shutil.copytree(STORED / f"format-{stored}", ".", dirs_exist_ok=True)
    recipe = Path(shutil.copytree("run/recipe", "recipe"))
    edit(recipe / "net.prototxt", "scale: 0.016", "")
    for out, source in (("a", "run"), ("b", "run/drf/fold-0/pace-00/model.caffemodel")):
        train(others.file, recipe, out, weights=source, methods="drf", quiet=True)
        assert Model(out).card.preprocessing.scale == pytest.approx([0.016])
        with pytest.raises(SpdrfError, match="has trained on"):
            train("faces.h5", recipe, "leaky", weights=source, folds=2, fold=1)


def test_an_old_model_away_from_its_run_needs_its_input_spelt_out():
    shutil.copy(STORED / "format-2/run/drf/fold-0/pace-00/model.caffemodel", "old.caffemodel")
    with pytest.raises(SpdrfError, match="does not record the mean and scale"):
        read_starting_weights("old.caffemodel", "hf:x")
    assert "forest" in read_starting_weights("old.caffemodel", "old.caffemodel").parameters


def test_framing_travels(recipe, some_of_fgnet, data):
    Path("crops").mkdir()
    for file in sorted((data / "utkface").iterdir())[::200]:
        shutil.copy(file, "crops")
    train("crops", recipe, "first", methods="drf", protocol="none", quiet=True)
    train(some_of_fgnet, recipe, "second", weights="first", methods="drf", folds=3, quiet=True)
    assert Model("second").framing == Model("first").framing
    row = predictions("second")[0]
    [face] = predict("second", some_of_fgnet / row["path"])
    assert face.age == pytest.approx(float(row["prediction"]), abs=1e-3)


def test_an_exported_folder_stands_alone(spdrf, recipe, faces, tmp_path):
    named = altered(faces, subject=[f"Ann{row // 4}" for row in range(120)])
    train(named.file, recipe, "run", methods="sp-crossfit", quiet=True)
    picture("a.png")
    [expected] = predict("run", "a.png")
    for _ in range(2):
        spdrf("export", "run", "--caffe", "out")
    shutil.rmtree("run")
    assert predict(shutil.move("out", "moved"), "a.png") == [expected]
    for file in Path("moved").iterdir():
        assert not any(
            x in file.read_bytes() for x in (bytes(tmp_path), b"synthetic/", b"Ann1", b"/9j/")
        )
    append(Path("moved/deploy.prototxt"), "# mine")
    assert "not replaced" in spdrf("export", "moved", "--caffe", "moved", fails=True)
    assert "holds only method sp-crossfit" in spdrf(
        "predict", "moved", "a.png", "--method", "drf", fails=True
    )


def test_weights_that_saw_the_test_faces_or_people_are_refused(recipe, faces, others):
    people = altered(faces, "people.h5", subject=[f"{row // 4:03d}" for row in range(120)])
    train(people.file, recipe, "first", methods="drf", folds=3, fold=0, quiet=True)
    options = {"methods": "drf", "folds": 3, "quiet": True}
    train(people.file, recipe, "same", weights="first", fold=0, **options)
    with pytest.raises(SpdrfError, match=r"first has trained on 80 of the test faces.* 20 of the"):
        train(people.file, recipe, "leaky", weights="first", **options)
    train(others.file, recipe, "second", weights="first", protocol="none", quiet=True)
    Model("second").export_caffe("exported")
    older = altered(synthetic_faces(36, 2, 120), subject=[f"{row // 4}" for row in range(120)])
    with pytest.raises(SpdrfError, match=r"exported has trained on 20 of the test people"):
        train(older.file, recipe, "leaky", weights="exported", **options)
    assert not Path("leaky").exists()


def test_weights_that_saw_other_copies_of_the_test_are_refused(recipe):
    for folder, ending in (("a", "png"), ("b", "jpg")):
        Path(folder).mkdir()
        for row in range(12):
            blotches = np.random.default_rng(row).integers(0, 256, (8, 8, 3), np.uint8)
            cv2.imwrite(f"{folder}/{folder}{row}.{ending}", cv2.resize(blotches, (90, 90)))
        Path(folder, "list.txt").write_text(
            "".join(f"{folder}{x}.{ending} {x}\n" for x in range(12))
        )
    train("a/list.txt", recipe, "first", methods="drf", protocol="none", quiet=True)
    with pytest.raises(SpdrfError, match="12 of the test faces"):
        train("b/list.txt", recipe, "second", weights="first", folds=2)


def test_a_hubs_revision_is_asked_for_and_recorded(recipe, faces, monkeypatch):
    asked = []

    def download(repo, name, revision):
        asked.append((repo, revision))
        return f"snapshots/c0ffee/{name}"

    Path("snapshots/c0ffee").mkdir(parents=True)
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.2] * 3}}
    Path("snapshots/c0ffee/config.json").write_text(json.dumps(config))
    first = np.random.default_rng(0).normal(0, 0.2, (16, 3, 3, 3)).astype(np.float32)
    tensors = {"conv1.weight": first, "conv1.bias": first[:, 0, 0, 0].copy()}
    save_file(tensors, "snapshots/c0ffee/model.safetensors")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    results = train(faces.file, recipe, "run", weights="hf:a/b@v2", methods="drf", quiet=True)
    assert asked == [("a/b", "v2"), ("a/b", "c0ffee")]
    assert (
        results["weights_revision"]
        == RunFolder(Path("run")).settings()["weights_revision"]
        == "c0ffee"
    )
