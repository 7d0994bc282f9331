import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import append, edit

from spdrf import Hardware, Model, SpdrfError, train
from spdrf.net import backend
from spdrf.net.learner import Learner
from spdrf.net.recipe import load_recipe
from spdrf.run.run_folder import RunFolder

FROZEN = "param { lr_mult: 0 } param { lr_mult: 0 }"
WHOLE_BATCH = "reshape_param { shape { dim: [32, -1] } }"


def freeze(recipe, *layers):
    for layer in layers:
        edit(recipe / "net.prototxt", f'name: "{layer}"', f'name: "{layer}" {FROZEN}')


def caches():
    return sorted(Path(os.environ["SPDRF_CACHE"]).glob("features/*.h5"))


@pytest.fixture
def start(recipe, faces):
    train(faces.file, recipe, "start", methods=["drf"], quiet=True)
    return Model("start", "drf").caffemodel


@pytest.mark.parametrize(
    ("layers", "extra", "blobs"),
    [
        ([], "", None),
        (["conv2"], "", None),
        (["conv1"], "", ["pool1"]),
        (["conv1", "conv2", "fc3"], "", ["fc3"]),
        (["conv1", "conv2"], 'type: "Dropout" bottom: "pool1" top: "pool1"', ["pool1"]),
        (["conv1", "conv2"], 'type: "BatchNorm" bottom: "pool1" top: "pool1"', ["pool1"]),
        (
            ["conv1", "conv2"],
            f'type: "Reshape" bottom: "pool1" top: "x" {WHOLE_BATCH}',
            ["pool1", "pool2"],
        ),
        (["conv1", "conv2"], 'type: "PReLU" bottom: "pool1" top: "side"', ["pool1", "pool2"]),
    ],
)
def test_where_a_net_is_cut(recipe, faces, layers, extra, blobs):
    freeze(recipe, *layers)
    if extra:
        edit(
            recipe / "net.prototxt", 'name: "conv2"', f'name: "x" {extra} }} layer {{ name: "conv2"'
        )
    cut = Learner(load_recipe(recipe), faces, None, Hardware()).cut
    assert (cut and list(cut.shapes)) == blobs


def test_one_cache_serves_every_fold_and_the_model_is_whole(recipe, faces, start):
    freeze(recipe, "conv1", "conv2")
    train(faces.file, recipe, "run", weights=start, folds=2, quiet=True)
    [cache] = caches()
    made = cache.stat().st_mtime_ns
    with h5py.File(cache) as file:
        assert file["feature"].shape == (8 * 120, 16 * 8 * 8)
        assert len(np.unique(file["feature"][:8], axis=0)) > 4

    model = Model("run", "sp-capped", fold=1)
    cached = RunFolder(Path("run")).pace("sp-capped", 1, 2).scores().mean
    assert np.allclose(model.score(faces.file).mean, cached, atol=1e-3)
    before, after = backend.read_caffemodel(start), backend.read_caffemodel(model.caffemodel)
    assert np.array_equal(before["conv2"][0], after["conv2"][0])
    assert not np.array_equal(before["fc3"][0], after["fc3"][0])

    edit(recipe / "net.prototxt", "batch_size: 32", "batch_size: 7")
    train(faces.file, recipe, "seed", weights=start, methods=["drf"], seed=1, quiet=True)
    assert [path.stat().st_mtime_ns for path in caches()] == [made]
    edit(recipe / "net.prototxt", "mean_value: 128", "mean_value: 100")
    train(faces.file, recipe, "mean", weights=start, methods=["drf"], quiet=True)
    assert len(caches()) == 2


def test_without_augmentation_the_cache_changes_nothing(recipe, faces, start):
    freeze(recipe, "conv1", "conv2")
    edit(recipe / "net.prototxt", "mirror: true", "mirror: false")
    edit(recipe / "net.prototxt", "face_size: 36", "face_size: 32")
    ages = []
    for name, setting in (("cached", "cached_views: 1"), ("large", "cache_limit_gb: 1e-9")):
        (recipe / "pace.prototxt").write_text(setting)
        train(faces.file, recipe, name, weights=start, methods=["drf"], quiet=True)
        ages.append(Model(name, "drf").score(faces.file).mean)
    assert len(caches()) == 1
    assert np.allclose(*ages, atol=1e-3)


def test_a_trunk_drawn_at_random_is_computed_for_each_fold(recipe, faces):
    freeze(recipe, "conv1")
    train(faces.file, recipe, "run", methods=["drf"], folds=2, quiet=True)
    cached = RunFolder(Path("run")).pace("drf", 1, 0).scores().mean
    assert np.allclose(Model("run", "drf", fold=1).score(faces.file).mean, cached, atol=1e-3)


def test_many_folds_store_the_frozen_layers_once(recipe, faces, start):
    freeze(recipe, "conv1", "conv2")
    append(recipe / "pace.prototxt", "cache_limit_gb: 0.0016")  # Three views.
    train(faces.file, recipe, "run", weights=start, methods="drf-median", folds=11, quiet=True)
    with h5py.File(caches()[0]) as file:
        assert len(file["feature"]) == 3 * 120
    assert not list(Path("run").rglob("model.caffemodel"))
    model = Model("run", fold=7)
    assert "conv1" not in backend.read_caffemodel(model.caffemodel)
    cached = RunFolder(Path("run")).pace("drf-median", 7, 0).scores().age
    assert np.allclose(model.score(faces.file).age, cached, atol=1e-3)

    Path("run/frozen.caffemodel").write_bytes(b"")
    with pytest.raises(SpdrfError, match="damaged or gone"):
        Model("run")
    train(faces.file, recipe, "run", weights=start, methods="drf-median", folds=11, quiet=True)
    assert np.allclose(Model("run", fold=7).score(faces.file).age, cached, atol=1e-3)
