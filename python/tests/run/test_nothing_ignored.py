"""What a run is given takes effect or is an error, and what it has written stays right."""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import altered, append, edit, picture, predictions, rows_of

from spdrf import Model, SpdrfError, train
from spdrf.data.face_store import load_faces
from spdrf.data.synthetic import synthetic_faces
from spdrf.net.heads import l1
from spdrf.run.recording import Recorder
from spdrf.stats.scores import Target

QUICK = {"methods": "drf", "quiet": True}


@pytest.fixture
def start(recipe):
    train(synthetic_faces(36, 1, 60).file, recipe, "start", protocol="none", **QUICK)
    return "start"


@pytest.mark.parametrize(
    ("change", "methods", "words"),
    [
        ("solver.max_iter=5,9", "drf", "pace.pretrain_steps"),
        ("solver.gamma=0.1,0.5", "drf", "solver.lr_policy"),
        ("solver.test_interval=5", "drf", "tests and saves by itself"),
        ("data.scale=1,2", "drf", "brings its own mean and scale"),
        ("spu.soft_share=0.2,0.3", "drf", "name it in --method"),
        ("drf-median.first_share=0.2", "drf-median", "do not follow from it"),
        ("spu.crossfit_parts=2", "spu", "does not cross-fit"),
        ("pace.first_share=0.2,0.3", "spu", "METHOD.first_share"),
        ("pace.capped_share=0.2", "sp", "sp-capped"),
        ("pace.pace_rate_share=0.2", "drf", "solver.base_lr"),
        ("pace.cached_views=2", "drf", "no frozen layers"),
        ("forest.seed=2,3", "l1", "with layer forest"),
        ("conv1.weight_filler.type=xavier", "drf", "is loaded"),
    ],
)
def test_a_change_that_no_run_would_use(recipe, faces, start, change, methods, words):
    append(recipe / "pace.prototxt", "pretrain_steps: 4")
    with pytest.raises(SpdrfError, match=f"would change nothing.*{words}"):
        train(faces.file, recipe, "run", weights=start, methods=methods, set=change, quiet=True)
    assert not Path("run").exists()


def test_a_change_that_some_run_of_a_sweep_uses(recipe, faces):
    changes = {"solver.lr_policy": ["fixed", "poly"], "solver.power": 2}
    assert len(train(faces.file, recipe, "run", set=changes, **QUICK)["runs"]) == 2


@pytest.mark.parametrize("head", ["DLDL", "L1"])
def test_a_median_needs_a_head_that_has_one(recipe, faces, head):
    append(recipe / "pace.prototxt", f'method {{ name: "own" head: {head} median: true }}')
    with pytest.raises(SpdrfError, match=f"head {head} has no median"):
        train(faces.file, recipe, methods="own")


def test_an_edit_to_one_of_our_heads_never_gives_the_old_results(recipe, faces, monkeypatch):
    train(faces.file, recipe, "run", methods="l1", quiet=True)
    monkeypatch.setattr(l1.L1, "target", lambda *_: Target(30, 10))
    with pytest.raises(SpdrfError, match="another head for method l1"):
        train(faces.file, recipe, "run", methods="l1", quiet=True)


@pytest.mark.reports
def test_a_sweeps_table_keeps_its_earlier_points(recipe, faces):
    for trees in ([2, 4], [3]):
        train(faces.file, recipe, "sweep", set={"forest.trees": trees}, **QUICK)
    assert [row["forest.trees"] for row in rows_of("sweep/table.csv")] == ["2", "3", "4"]


@pytest.mark.slow
def test_a_sweep_may_have_more_runs_than_open_files(recipe, faces):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24))

    edit(recipe / "solver.prototxt", "max_iter: 6", "max_iter: 1")
    command = [sys.executable, "-m", "spdrf", "train", "--data", faces.file, "--recipe", recipe]
    command += [
        "--method",
        "drf",
        "--seed",
        ",".join(map(str, range(24))),
        "--out",
        "run",
        "--no-report",
    ]
    subprocess.run(command, preexec_fn=limit, check=True, capture_output=True)
    assert len(list(Path("run").glob("seed-*/results.json"))) == 24


def test_predict_keeps_a_table_that_its_user_has_edited(spdrf, start):
    picture("a.png")
    for _ in range(2):
        spdrf("predict", start, "a.png", "--csv", "ages.csv")
    edit(Path("ages.csv"), r"\n", ",mine\n")
    assert "not replaced" in spdrf("predict", start, "a.png", "--csv", "ages.csv", fails=True)
    assert "mine" in Path("ages.csv").read_text()


def test_cross_fitting_says_when_too_few_faces_are_left(recipe, faces, monkeypatch):
    from spdrf.rules import crossfit

    monkeypatch.setattr(crossfit.Crossfit, "select", lambda _, x: np.arange(len(x.labels)) < 1)
    with pytest.raises(SpdrfError, match="too few faces to cross-fit"):
        train(altered(faces, label=faces.labels[:16]).file, recipe, methods="sp-crossfit")


@pytest.mark.parametrize("scale", [1, 1e6])
def test_labels_far_from_zero_train_as_well(recipe, faces, scale):
    def maes(source, out):
        results = train(source, recipe, out, methods="drf,sp-capped,l1,drf-median", quiet=True)
        return np.array([method["mae"] for method in results["methods"].values()])

    far = altered(faces, label=faces.labels * scale + 1.7e9)
    assert maes(far.file, "far") / scale == pytest.approx(maes(faces.file, "ages"), rel=0.01)
    tested = {
        row["path"]: float(row["prediction"])
        for row in predictions("far")
        if row["method"] == "drf"
    }
    ages = dict(zip(faces.paths, Model("far", "drf").score(far.file).age, strict=True))
    assert [ages[path] for path in tested] == pytest.approx(list(tested.values()), abs=scale / 100)


@pytest.mark.parametrize("store", ["faces", "features"])
@pytest.mark.parametrize("harm", ["cut short", "overwritten", "refilled"])
def test_a_store_that_changes_during_a_run_never_changes_its_numbers(
    recipe, faces, start, monkeypatch, store, harm
):
    edit(recipe / "net.prototxt", "face_size: 36", "face_size: 34")  # So the faces are stored.
    if store == "features":
        edit(recipe / "net.prototxt", 'name: "conv1"', r"\g<0>" + " param { lr_mult: 0 }" * 2)
    options = {"weights": start, "methods": "sp", "fold": 0, "quiet": True}
    train(faces.file, recipe, "whole", **options)
    [rows], finish = Path("cache", store).glob("*/rows.bin"), Recorder.finish

    def then_harm(*arguments):
        finish(*arguments)
        if harm == "cut short":
            os.truncate(rows, rows.stat().st_size // 2)
        elif harm == "overwritten":
            with rows.open("r+b") as file:
                file.write(bytes(rows.stat().st_size))
        else:
            contents = rows.read_bytes()
            shutil.rmtree(rows.parent)
            rows.parent.mkdir()
            rows.write_bytes(contents[len(contents) // 2 :] + contents[: len(contents) // 2])

    with monkeypatch.context() as patched, pytest.raises(SpdrfError, match=r"while i[nt] "):
        patched.setattr(Recorder, "finish", then_harm)
        train(faces.file, recipe, "run", **options)
    train(faces.file, recipe, "run", **options)
    assert predictions("run") == predictions("whole")


def test_a_short_store_is_never_read_as_zeros(faces):
    stored = load_faces(faces.file, 34)
    os.truncate(next(Path("cache/faces").glob("*/rows.bin")), 1000)
    with pytest.raises(SpdrfError, match="changed or removed"):
        list(stored.images())


def test_features_cut_short_inside_a_solver_run_end_in_a_message(recipe, faces, start):
    edit(recipe / "net.prototxt", 'name: "conv1"', r"\g<0>" + " param { lr_mult: 0 }" * 2)
    program = (
        "import glob, os, sys; from spdrf import cli; from spdrf.run import paces\n"
        "def cut(*_): os.truncate(glob.glob('cache/features/*/rows.bin')[0], 0)\n"
        "paces.PaceLoop._advance = cut; cli.main(sys.argv[1:])"
    )
    options = "--data", faces.file, "--recipe", recipe, "--weights", start, "--method", "drf"
    done = subprocess.run(
        [sys.executable, "-c", program, "train", *options], capture_output=True, text=True
    )
    assert done.returncode == 1 and "cut short while in use" in done.stderr
