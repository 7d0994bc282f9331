import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from conftest import altered, edit, predictions, rows_of

from spdrf import Model, SpdrfError, train
from spdrf.data.synthetic import synthetic_faces
from spdrf.net import backend
from spdrf.net.trainer import Trainer
from spdrf.run.run_folder import RunFolder

EVERY_METHOD = (
    "drf,drf-long,drf-capped,sp,sp-capped,sp-authors,spu,sp-crossfit,l1,dldl,drf-oracle,drf-median"
)


def relabelled(faces, labels):
    return altered(faces, label=labels)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_the_cap_beats_plain_drf_in_the_demo_without_being_told_the_rate(spdrf, seed):
    assert "SYNTHETIC" in spdrf("train", "--seed", seed, "--method", "drf,sp-capped")
    methods = json.loads(Path("runs/demo/results.json").read_text())["methods"]
    assert methods["sp-capped"]["mae"] < methods["drf"]["mae"] < 8
    paces = methods["sp-capped"]["folds"][0]["paces"]
    assert paces[-1]["wrong_share"] == pytest.approx(0.2, abs=0.08)
    assert paces[-1]["capped"] == round(2000 * paces[-1]["wrong_share"])
    assert max(pace["mae"] for pace in paces) < 1.5 * methods["drf"]["mae"]


def test_what_a_run_leaves(spdrf, recipe, faces):
    spdrf("train", "--data", faces.file, "--recipe", recipe, "--folds", 2, "--out", "run")
    methods = json.loads(Path("run/results.json").read_text())["methods"]
    for method in ("drf", "sp", "sp-capped"):
        rows = [row for row in predictions("run") if row["method"] == method]
        assert sorted(row["path"] for row in rows) == faces.paths
        errors = [abs(float(row["label"]) - float(row["prediction"])) for row in rows]
        assert methods[method]["mae"] == pytest.approx(np.mean(errors))
        ages = Model("run", method, fold=1).score(faces.file).mean
        for row in rows[60:]:
            assert np.float32(row["prediction"]) == ages[faces.paths.index(row["path"])]
    assert sorted(path.parent.name for path in Path("run").glob("*/fold-0/*/*.caffemodel")) == [
        "pace-00",
        "pace-02",
        "pace-02",
    ]
    for pace, count in (
        ("sp/fold-0/pace-01", 30),
        ("sp/fold-0/pace-02", 60),
        ("sp-capped/fold-0/pace-02", 54),
    ):
        with h5py.File(f"run/{pace}/weights.h5") as file:
            chosen = file["weight"][:] > 0
            assert chosen.sum() == count
            assert np.array_equal(chosen, file["log_likelihood"][:] + file.attrs["lambda"] >= 0)
    assert "Iteration 0" in Path("run/caffe.log").read_text()


@pytest.mark.parametrize(("cached", "validation"), [(False, 0), (True, 0), (True, 0.2)])
def test_test_labels_change_nothing(recipe, cached, validation):
    """With every head, the estimated cap, both kinds of calibration, and cached features."""
    faces, start = synthetic_faces(36, seed=0, count=150), None
    (recipe / "pace.prototxt").write_text(
        'first_share: 0.5 share_step: 0.5 method { name: "drf-median" balance: 0.5 } '
        'method { name: "spu" share_step: 0.5 } method { name: "sp-authors" share_step: 0.5 }'
    )
    if cached:
        start = "start"
        train(synthetic_faces(36, seed=1, count=60).file, recipe, start, methods="drf", quiet=True)
        edit(recipe / "net.prototxt", 'name: "conv."', r"\g<0>" + " param { lr_mult: 0 }" * 2)
        even = 'name: "even" type: "Standardise" bottom: "pool2" top: "even" } layer { name: "fc3"'
        edit(recipe / "net.prototxt", r'name: "fc3"(.*)"pool2"', rf'{even}\1"even"')
        edit(recipe / "solver.prototxt", r"base_lr: \S+", "base_lr: 0.003")
    options = {"methods": EVERY_METHOD, "label_noise": 0.2, "fold": 0, "validation": validation}
    results = train(faces.file, recipe, "first", weights=start, quiet=True, **options)["methods"]
    assert all(method["calibrated"] for method in results.values())
    assert "wrong_share" in results["sp-capped"]["folds"][0]["paces"][-1]
    assert ("FeatureData" in Path("first/drf/fold-0/pace-00/net.prototxt").read_text()) == cached
    assert Path("first/drf/fold-0/calibration").exists() == (not validation)

    labels = faces.labels.copy()
    labels[[faces.paths.index(row["path"]) for row in predictions("first")]] += 40
    train(relabelled(faces, labels).file, recipe, "second", weights=start, quiet=True, **options)
    for first, second in zip(predictions("first"), predictions("second"), strict=True):
        assert first["label"] != second["label"]
        assert all(first[name] == second[name] for name in ("prediction", "std", "low", "high"))


def test_the_seed_fixes_the_numbers_even_across_an_interruption(recipe, faces, monkeypatch):
    train(faces.file, recipe, "whole", quiet=True)
    train(faces.file, recipe, "other", seed=1, quiet=True)
    save = Trainer.save

    def interrupt(trainer, path, *rest):
        if "sp/fold-0/pace-02" in str(path):
            raise KeyboardInterrupt
        save(trainer, path, *rest)

    with monkeypatch.context() as patched:
        patched.setattr(Trainer, "save", interrupt)
        with pytest.raises(KeyboardInterrupt):
            train(faces.file, recipe, "resumed", quiet=True)
    train(faces.file, recipe, "resumed", quiet=True)
    assert predictions("resumed") == predictions("whole") != predictions("other")


def test_a_changed_run_never_overwrites(spdrf, recipe, faces):
    command = "train", "--data", faces.file, "--recipe", recipe, "--method", "drf"
    spdrf(*command)
    assert "0 solver steps to go" in spdrf(*command)
    edit(recipe / "solver.prototxt", r"base_lr: \S+", "base_lr: 0.002")
    assert "another solver" in spdrf(*command, "--out", "runs/recipe", fails=True)
    assert "runs/recipe-2" in spdrf(*command)
    assert "something else" in spdrf(*command, "--out", recipe, fails=True)
    with RunFolder(Path("runs/recipe-2")).writing_fold("drf", 0):
        assert "another process" in spdrf(*command, fails=True)
        spdrf(*command, "--fold", 1)


def test_edits_to_the_recipe_take_effect(recipe, faces):
    edit(recipe / "net.prototxt", "trees: 5 depth: 6", "trees: 2 depth: 4")
    (recipe / "pace.prototxt").write_text("first_share: 0.5 share_step: 0.25 last_pace_steps: 9")
    paces = train(faces.file, recipe, "run", quiet=True)["methods"]["sp"]["folds"][0]["paces"]
    assert [pace["share"] for pace in paces] == [0.5, 0.75, 1]
    assert backend.read_caffemodel(Model("run", "sp").caffemodel).parameters["forest"][0].shape == (
        2,
        7,
    )
    assert "max_iter: 9" in Path("run/sp/fold-0/pace-03/solver.prototxt").read_text()


@pytest.mark.parametrize(("scale", "shift"), [(1e-2, 0), (1e3, 0), (1, -200)])
def test_labels_need_not_be_ages(recipe, faces, scale, shift):
    def mae(file, out):
        results = train(file, recipe, out, methods="drf,l1,sp-crossfit", quiet=True)
        return np.array([method["mae"] for method in results["methods"].values()])

    other = relabelled(faces, faces.labels * scale + shift)
    assert mae(other.file, "other") / scale == pytest.approx(mae(faces.file, "ages"), rel=1e-3)


@pytest.mark.parametrize(
    ("labels", "methods"),
    [([30] * 120, "sp-capped,spu,sp-crossfit"), ([1, 50, 9], "sp-capped,spu")],
)
def test_equal_labels_and_tiny_sets(recipe, faces, labels, methods):
    train(relabelled(faces, labels).file, recipe, "run", methods=methods, folds=2, quiet=True)
    for row in predictions("run"):
        assert min(labels) - 0.01 <= float(row["prediction"]) <= max(labels) + 0.01


def test_divergence_stops_the_run_and_keeps_finished_paces(recipe, faces):
    (recipe / "pace.prototxt").write_text("pace_rate_share: 1e12")
    with pytest.raises(SpdrfError, match=r"diverged.*base_lr"):
        train(faces.file, recipe, "run", quiet=True)
    assert np.isfinite(Model("run", "drf").score(faces.file).mean).all()


def test_a_net_that_ignores_its_input_is_an_error(recipe, faces):
    dead = 'num_output: 64 bias_filler { value: -1000 } weight_filler { type: "msra" }'
    edit(recipe / "net.prototxt", 'num_output: 64 weight_filler { type: "msra" }', dead)
    with pytest.raises(SpdrfError, match="same age for every face"):
        train(faces.file, recipe, "run", quiet=True)


def test_a_path_stays_text_in_a_spreadsheet(recipe, faces):
    other = altered(faces, label=[1, 2, 3, 4], path=["=1+1", "@a", "-b", '+c,"d"'])
    train(other.file, recipe, "run", folds=2, methods=["drf"], quiet=True)
    assert {row["path"] for row in predictions("run")} == {"'=1+1", "'@a", "'-b", '\'+c,"d"'}


def test_a_warm_start_follows_its_own_labels(recipe, faces):
    def start_from(weights, scale):
        other = relabelled(faces, faces.labels * scale)
        train(other.file, recipe, f"x{scale}", weights=weights, methods="drf", quiet=True)
        return Model(f"x{scale}", "drf").caffemodel

    first = start_from(None, 1)
    before, after = (
        backend.read_caffemodel(m).parameters["loss"][0] for m in (first, start_from(first, 2))
    )
    assert after == pytest.approx(4 * before)
    with pytest.raises(SpdrfError, match="rename layer 'forest'"):
        start_from(first, 100)


def test_a_face_scores_the_same_in_any_company(recipe, faces):
    norm = 'type: "BatchNorm" bottom: "fc3" top: "fc3" batch_norm_param { use_global_stats: false }'
    edit(recipe / "net.prototxt", 'name: "relu3"', f'name: "x" {norm} }} layer {{ name: "relu3"')
    train(faces.file, recipe, "run", methods="drf", seed=np.int64(1), quiet=True)
    few = relabelled(faces, faces.labels[:3])
    model = Model("run", "drf")
    assert np.allclose(model.score(few.file).mean, model.score(faces.file).mean[:3])


def test_a_given_test_set_never_trains(spdrf, recipe, faces):
    test = altered(faces, "test.h5", photo=[*faces.photos[:5], *"abcdefg"])
    command = "train", "--data", faces.file, "--recipe", recipe, "--test-data", test.file
    assert "5 copies of test photographs are left out" in spdrf(*command, "--out", "run")
    assert len(predictions("run")) == 3 * 12
    assert list(RunFolder(Path("run")).pace("drf", 0, 0).column("weight")) == (
        [0] * 5 + [1] * 115 + [0] * 12
    )
    assert "takes the place of" in spdrf(*command, "--protocol", "lopo", fails=True)


def test_validation_people_are_apart_from_training_and_test(recipe, faces):
    people = altered(faces, subject=[str(row // 4) for row in range(120)])
    results = train(people.file, recipe, "run", folds=3, validation=0.25, quiet=True)
    assert results["seen_in_training"] == {"images": 0, "of": 120}
    saved = [row for row in rows_of("run/splits.csv") if row["fold"] == "1"]
    sides = {
        side: {x["subject"] for x in saved if x["side"] == side} for side in ("test", "validation")
    }
    pace = RunFolder(Path("run")).pace("sp", 1, 2)
    trained = set(np.array(people.subjects)[pace.column("weight") > 0])
    assert (len(sides["test"]), len(sides["validation"]), len(trained)) == (10, 5, 15)
    assert len(trained | sides["test"] | sides["validation"]) == 30
    validating = np.isin(people.subjects, list(sides["validation"]))
    errors = np.abs(pace.scores().age - people.labels)[validating]
    assert pace.row()["validation_mae"] == pytest.approx(errors.mean())


def test_protocol_none_trains_on_all_and_steps_grow_with_the_data(recipe, faces):
    (recipe / "pace.prototxt").write_text("steps_suit_faces: 40 validation_share: 0.5")
    train(faces.file, recipe, "run", methods="drf", protocol="none", quiet=True)
    assert "max_iter: 18" in Path("run/drf/fold-0/pace-00/solver.prototxt").read_text()


def test_several_seeds_are_the_runs_of_each(recipe, faces):
    both = train(faces.file, recipe, "both", seed=[3, 4], methods="drf", quiet=True)
    train(faces.file, recipe, "one", seed=4, methods="drf", quiet=True)
    assert list(both["seeds"]) == [3, 4]
    with pytest.raises(SpdrfError, match="holds something else"):
        train(faces.file, recipe, "one", seed=np.arange(2))
    assert predictions("one") == predictions("both/seed-4") != predictions("both/seed-3")


def test_the_plan_comes_first_and_a_small_disk_is_refused(spdrf, recipe, faces, monkeypatch):
    command = "train", "--data", faces.file, "--recipe", recipe
    assert re.search(r"Estimate: .* GB, and \d+ s in one job\s+fold", spdrf(*command))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "but only 1e-06 GB is free" in spdrf(*command, "--out", "run", fails=True)
    assert not list(Path("run").glob("*/fold-*"))
