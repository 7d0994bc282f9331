import os
import re
import shutil
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
from conftest import append, assert_exports_agree, edit, predictions

from spdrf import Hardware, Model, SpdrfError, train
from spdrf.data.faces import write_faces
from spdrf.data.synthetic import synthetic_faces
from spdrf.net import backend
from spdrf.net.heads import forest
from spdrf.net.network import Network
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
    train(synthetic_faces(36, seed=1, count=120).file, recipe, "start", methods=["drf"], quiet=True)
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
def test_where_the_frozen_trunk_ends(recipe, faces, layers, extra, blobs):
    freeze(recipe, *layers)
    if extra:
        edit(
            recipe / "net.prototxt", 'name: "conv2"', f'name: "x" {extra} }} layer {{ name: "conv2"'
        )
    trunk = Network.of(load_recipe(recipe), forest.HEAD, faces, None, Hardware()).trunk
    assert (trunk and list(trunk.outputs)) == blobs


def test_one_cache_serves_every_fold_and_the_export_is_whole(recipe, faces, start):
    freeze(recipe, "conv1", "conv2")
    train(faces.file, recipe, "run", weights=start, folds=2, quiet=True)
    [cache] = caches()
    made = cache.stat().st_mtime_ns
    with h5py.File(cache) as file:
        assert file["feature"].shape == (8 * 120, 16 * 8 * 8)
        assert len(np.unique(file["feature"][:][file["row"][:8]], axis=0)) > 4

    model = Model("run", "sp-capped", fold=1)
    cached = RunFolder(Path("run")).pace("sp-capped", 1, 2).scores().mean
    assert np.allclose(model.score(faces.file).mean, cached, atol=1e-3)
    model.export_caffe("exported")
    before, after = (
        backend.read_caffemodel(start).parameters,
        backend.read_caffemodel(Path("exported/model.caffemodel")).parameters,
    )
    assert np.array_equal(before["conv2"][0], after["conv2"][0])
    assert not np.array_equal(before["fc3"][0], after["fc3"][0])

    edit(recipe / "net.prototxt", "batch_size: 32", "batch_size: 7")
    train(faces.file, recipe, "seed", weights=start, methods=["drf"], seed=1, quiet=True)
    assert [path.stat().st_mtime_ns for path in caches()] == [made]
    edit(recipe / "net.prototxt", "mirror: true", "max_gain: 0.1")
    train(faces.file, recipe, "gain", weights=start, methods=["drf"], quiet=True)
    assert len(caches()) == 2


def test_without_augmentation_the_cache_changes_nothing(recipe, faces, start):
    freeze(recipe, "conv1", "conv2")
    edit(recipe / "net.prototxt", "mirror: true", "mirror: false")
    edit(recipe / "net.prototxt", "face_size: 36", "face_size: 32")
    ages = []
    for name, setting in (("cached", "cached_views: 1"), ("large", "cache_limit_gb: 1e-9")):
        (recipe / "pace.prototxt").write_text(setting)
        train(faces.file, recipe, name, weights=start, methods=["drf"], fold=0, quiet=True)
        ages.append(Model(name, "drf").score(faces.file).mean)
    assert len(caches()) == 1
    assert np.allclose(*ages, atol=1e-3)


def test_a_trunk_drawn_at_random_is_computed_for_each_fold(recipe, faces):
    freeze(recipe, "conv1")
    train(faces.file, recipe, "run", methods=["drf"], folds=2, quiet=True)
    cached = RunFolder(Path("run")).pace("drf", 1, 0).scores().mean
    assert np.allclose(Model("run", "drf", fold=1).score(faces.file).mean, cached, atol=1e-3)


def test_a_run_stores_the_frozen_layers_once(recipe, faces, start):
    freeze(recipe, "conv1", "conv2")
    append(recipe / "pace.prototxt", "cache_limit_gb: 0.0016")  # Three views.
    train(faces.file, recipe, "run", weights=start, methods="drf-median", folds=2, quiet=True)
    with h5py.File(caches()[0]) as file:
        assert len(file["feature"]) == 3 * 120
    assert not list(Path("run").rglob("model.caffemodel"))
    model = Model("run", fold=1)
    assert "conv1" not in backend.read_caffemodel(model.caffemodel).parameters
    cached = RunFolder(Path("run")).pace("drf-median", 1, 0).scores().age
    assert np.allclose(model.score(faces.file).age, cached, atol=1e-3)

    shutil.copy(model.caffemodel, "alone.caffemodel")
    with pytest.raises(SpdrfError, match=r"lacks its frozen layers.*export"):
        train(faces.file, recipe, "other", weights="alone.caffemodel")

    Path("run/frozen.caffemodel").write_bytes(b"")
    with pytest.raises(SpdrfError, match="damaged or gone"):
        Model("run")
    train(faces.file, recipe, "run", weights=start, methods="drf-median", folds=2, quiet=True)
    assert np.allclose(Model("run", fold=1).score(faces.file).age, cached, atol=1e-3)


@pytest.mark.slow
def test_a_sweep_stores_each_set_of_frozen_layers_once(recipe, faces, start):
    freeze(recipe, "conv1")
    options = {"weights": start, "methods": "drf", "fold": 0, "seed": [0, 1], "quiet": True}
    for steps in ([2, 3], [4]):  # The second joins the sweep later.
        changes = {"solver.max_iter": steps, "conv2.lr_mult": [0, 1]}
        train(faces.file, recipe, "sweep", set=changes, jobs=len(steps), **options)
    files = list(Path("sweep").rglob("frozen.caffemodel"))
    assert len(files) == 12 and len({file.stat().st_ino for file in files}) == 2
    for file in files:
        frozen = list(backend.read_caffemodel(file).parameters)
        assert frozen == (["conv1", "conv2"] if "lr_mult=0" in str(file) else ["conv1"])
        assert not set(frozen) & set(
            backend.read_caffemodel(Model(file.parent).caffemodel).parameters
        )


def test_only_what_is_new_is_cut_and_computed(spdrf, recipe, faces, start):
    freeze(recipe, "conv1", "conv2")
    for row, image in enumerate(faces.images(range(41))):
        cv2.imwrite(f"{row}.png", image)

    def computed(rows, shift=0, command=("train", "--method", "drf")):
        Path("list.txt").write_text("".join(f"{x}.png {faces.labels[x] + shift}\n" for x in rows))
        shutil.rmtree("run", ignore_errors=True)
        output = spdrf(
            *command, "--data", "list.txt", "--recipe", recipe, "--weights", start, "--out", "run"
        )
        return re.findall(r"Computing (\d+ \w+)", output)

    assert computed(range(40)) == ["40 cut", "320 frozen"]
    assert computed(range(40), shift=1) == computed(range(39, 4, -1)) == []
    assert computed(range(40), command=["audit"]) == []
    assert computed(range(41)) == ["1 cut", "8 frozen"]
    pieced = predictions("run")
    assert {row["fold"] for row in pieced} == set("01234")
    shutil.rmtree(os.environ["SPDRF_CACHE"] + "/features")
    assert computed(range(41)) == ["328 frozen"]
    assert predictions("run") == pieced


def test_features_are_standardised_on_training_faces_and_every_framing_is_exported(
    recipe, faces, start
):
    freeze(recipe, "conv1", "conv2")
    layer = 'name: "even" type: "Standardise" bottom: "pool2" top: "even" } layer { name: "fc3"'
    edit(recipe / "net.prototxt", r'name: "fc3"(.*)"pool2"', rf'{layer}\1"even"')
    edit(recipe / "net.prototxt", "crop_size: 32", "crop_size: 31 zoom: 0.95")
    edit(recipe / "solver.prototxt", r"base_lr: \S+", "base_lr: 0.003")
    append(recipe / "pace.prototxt", "scoring_zoom: [0.8, 1.2] views_suit_faces: 75")
    train(faces.file, recipe, "run", weights=start, methods="drf-median", fold=1, quiet=True)
    model, pace = Model("run"), RunFolder(Path("run")).pace("drf-median", 1, 0)
    assert [x.zoom for x in model.card.views] == pytest.approx([1, 0.8, 1.2])
    assert [x.mirrored for x in model.card.views] == [False, True, False]
    with h5py.File(caches()[0]) as file:
        central = file["feature"][:][file["row"][::5]][pace.column("training")]
    mean, scale = backend.read_caffemodel(model.caffemodel).parameters["even"][0]
    varying = central.std(0) > central.std(0).mean() / 10
    assert np.allclose(mean, central.mean(0), atol=1e-5)
    assert np.allclose((central.std(0) * scale)[varying], 1, atol=1e-4)
    assert np.allclose(model.score(faces.file).age, pace.scores().age, atol=1e-3)
    assert_exports_agree(model, faces.file)


def test_a_repeated_face_leaves_every_face_its_own_features(recipe, faces, start):
    freeze(recipe, "conv1", "conv2")
    some = list(faces)[:20]
    write_faces(Path("twice.h5"), 36, [*some, some[0], some[7]])
    train("twice.h5", recipe, "run", weights=start, methods="drf", protocol="none", quiet=True)
    cached = RunFolder(Path("run")).pace("drf", 0, 0).scores().age
    assert np.ptp(cached) > 0.1 and np.allclose(
        Model("run").score("twice.h5").age, cached, atol=1e-4
    )
