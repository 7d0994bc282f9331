import itertools
import json
import operator
from pathlib import Path

import numpy as np
import pytest
from conftest import altered, append, predictions, rows_of

from spdrf import Model, SpdrfError, train
from spdrf.data.synthetic import synthetic_faces
from spdrf.net import backend
from spdrf.net.recipe import load_recipe
from spdrf.run.run_folder import RunFolder

RUN = RunFolder(Path("run"))


def test_the_authors_schedule_restarts_ranks_by_error_and_keeps(recipe, faces, monkeypatch):
    loaded, load = [], backend.load_caffemodel
    monkeypatch.setattr(backend, "load_caffemodel", lambda n, x: loaded.append(x) or load(n, x))
    train(faces.file, recipe, "run", methods="sp-authors", protocol="none", quiet=True)
    assert not loaded
    chosen = [RUN.pace("sp-authors", 0, number).column("weight") > 0 for number in range(1, 11)]
    assert [each.sum() for each in chosen] == [round(60 + 120 / 18 * n) for n in range(10)]
    assert all(later[earlier].all() for earlier, later in itertools.pairwise(chosen))
    errors = np.abs(RUN.pace("drf", 0, 0).scores().age - faces.labels)
    assert errors[chosen[0]].max() <= errors[~chosen[0]].min()


def test_spu_ranks_with_entropy_softens_and_repeats(recipe, faces):
    train(faces.file, recipe, "run", methods="spu", protocol="none", quiet=True)
    scores, first = RUN.pace("drf", 0, 0).scores(), RUN.pace("spu", 0, 1)
    ranked = first.column("weight")[np.argsort(-(scores.log_likelihood + 2 * scores.entropy))]
    assert np.allclose(ranked, [1] * 54 + [n / 7 for n in range(6, 0, -1)] + [0] * 60)
    twice, once = (
        scores.entropy[(first.column("repeats") == n) & (first.column("weight") > 0)]
        for n in (2, 1)
    )
    assert len(twice) == 6 and twice.min() >= once.max()
    assert (RUN.pace("spu", 0, 10).column("weight") == 1).all()


def test_cross_fitting_scores_each_person_by_a_model_that_never_saw_them(recipe, faces):
    people = np.arange(120) // 5
    train(
        altered(faces, subject=people.astype(str).tolist()).file,
        recipe,
        "run",
        methods="sp-crossfit",
        quiet=True,
    )
    pace, covered = RUN.pace("sp-crossfit", 0, 1), 0
    for part in map(pace.part, range(4)):
        seen = part.column("weight") > 0
        unseen = pace.column("training") & ~seen
        assert not set(people[seen]) & set(people[~seen])
        assert np.array_equal(pace.scores().age[unseen], part.scores().age[unseen])
        covered += unseen
    assert np.array_equal(covered, pace.column("training"))
    assert not (RUN.path / "drf").exists()


@pytest.mark.slow
def test_cross_fitting_finds_the_noise_rate_and_beats_drf():
    results = train(out="run", methods="drf,sp-crossfit,l1,drf-oracle", quiet=True)["methods"]
    ours = results["sp-crossfit"]
    assert ours["folds"][0]["paces"][-1]["wrong_share"] == pytest.approx(0.2, abs=0.05)
    assert ours["mae_minus_drf"] == pytest.approx(ours["mae"] - results["drf"]["mae"])
    assert ours["mae_minus_drf_interval"][1] < 0
    assert 85 < ours["coverage"] < 95
    assert results["drf-oracle"]["folds"][0]["paces"][0]["share"] == pytest.approx(0.8, abs=0.01)
    assert results["l1"]["mae"] < 6
    assert "forest" not in backend.read_caffemodel(Model("run", "l1").caffemodel).parameters


@pytest.mark.parametrize("validation", [0, 0.2])
@pytest.mark.slow
def test_intervals_cover_unseen_faces(validation):
    results = train(out="run", methods="drf", label_noise=0, validation=validation, quiet=True)
    inside = [float(x["low"]) <= float(x["label"]) <= float(x["high"]) for x in predictions("run")]
    assert results["methods"]["drf"]["coverage"] == pytest.approx(100 * np.mean(inside))
    assert 0.82 < np.mean(inside) < 0.96  # 400 faces calibrate and 500 test: the SD is 0.02.
    assert (RUN.fold("drf", 0) / "calibration").exists() == (not validation)


def test_a_recipes_own_method_stops_on_validation(recipe, faces):
    own = "selection: LIKELIHOOD share_step: 0.1 stop_on_validation: true"
    append(recipe / "pace.prototxt", f'method {{ name: "own" {own} }}')
    with pytest.raises(SpdrfError, match="needs --validation"):
        train(faces.file, recipe, "run", methods="own")
    result = train(faces.file, recipe, "run", methods="own", validation=0.3, quiet=True)
    result = result["methods"]["own"]
    best = min(result["folds"][0]["paces"], key=lambda pace: pace["validation_mae"])
    assert (result["mae"], result["validation_mae"]) == (best["mae"], best["validation_mae"])
    assert np.array_equal(
        Model("run", "own").score(faces.file).age, RUN.pace("own", 0, best["pace"]).scores().age
    )
    tested, kept = (Path("run/own").rglob(name) for name in ("test.prototxt", "*.caffemodel"))
    assert {x.parent for x in tested} == {x.parent for x in kept}


def test_methods_can_be_added_to_a_run_but_not_changed(recipe, faces):
    train(faces.file, recipe, "run", methods="spu", quiet=True)
    append(recipe / "pace.prototxt", 'method { name: "new" median: true }')
    assert list(train(faces.file, recipe, "run", methods="new", quiet=True)["methods"]) == [
        "drf",
        "new",
        "spu",
    ]
    append(recipe / "pace.prototxt", 'method { name: "spu" entropy_weight: 7 }')
    with pytest.raises(SpdrfError, match="another method spu"):
        train(faces.file, recipe, "run", methods="spu")


@pytest.mark.slow
def test_the_audit_lists_wrong_labels_first(spdrf):
    faces = synthetic_faces(36, seed=0)
    labels = faces.labels.copy()
    labels[:200] = (labels[:200] + 38) % 76
    paths = ["=<b>bold</b>.jpg", *faces.paths[1:]]
    spdrf(
        "audit",
        "--data",
        altered(faces, label=labels, path=paths).file,
        "--recipe",
        "demo",
        "--out",
        "audit",
    )
    rows = rows_of("audit/suspects.csv")
    assert list(rows[0])[:4] == ["path", "label", "prediction", "flagged"]
    chances = [float(row["chance_wrong"]) for row in rows]
    assert len(rows) == len(faces) and chances == sorted(chances, reverse=True)
    flagged = {row["path"].lstrip("'") for row in rows if row["flagged"] == "1"}
    assert len(flagged & set(paths[:200])) > 0.85 * max(len(flagged), 200)
    assert json.loads(Path("audit/audit.json").read_text())["flagged"] == len(flagged)
    page = Path("audit/suspects.html").read_text()
    assert page.count("data:image/jpeg") == len(flagged)
    assert "&lt;b&gt;bold" in page and "<b>bold" not in page


def test_a_weak_audit_says_so_and_few_validation_faces_still_calibrate(spdrf, recipe, faces):
    assert "predict the labels poorly" in spdrf(
        "audit", "--data", faces.file, "--recipe", recipe, "--out", "audit"
    )
    results = train(faces.file, recipe, "run", methods="sp-crossfit", validation=0.21, quiet=True)
    assert results["methods"]["sp-crossfit"]["calibrated"]


def test_drf_long_has_the_paces_steps_and_rates_and_every_sample(recipe, faces):
    append(
        recipe / "pace.prototxt",
        'last_pace_steps: 9 pace_rate_share: 0.5 default_method: ["drf-long", "sp"]',
    )
    results = train(faces.file, recipe, "run", quiet=True)["methods"]
    assert list(results) == ["drf", "sp", "drf-long"]
    for number in (1, 2):
        control, paced = (RUN.pace(name, 0, number) for name in ("drf-long", "sp"))
        solvers = [
            (x.path / "solver.prototxt").read_text().replace(str(x.path), "")
            for x in (control, paced)
        ]
        assert solvers[0] == solvers[1]
        assert np.array_equal(control.column("weight"), control.column("training"))
    assert results["sp"]["mae_minus_drf_long"] == pytest.approx(
        results["sp"]["mae"] - results["drf-long"]["mae"]
    )


def test_drf_capped_has_the_cap_of_sp_capped_and_no_ranking(recipe, faces):
    methods = "sp,sp-capped,drf-capped"
    results = train(faces.file, recipe, "run", methods=methods, quiet=True)["methods"]
    for number in (1, 2):
        training, weight, capped, ranked_by = RUN.pace("drf-capped", 0, number).columns(
            "training", "weight", "capped", "log_likelihood"
        )
        assert capped.sum() == pytest.approx(0.1 * training.sum(), abs=1)
        assert np.array_equal(weight, training & ~capped)
        assert ranked_by[capped].max() < ranked_by[weight > 0].min()
    assert np.array_equal(
        *(RUN.pace(x, 0, 1).column("capped") for x in ("sp-capped", "drf-capped"))
    )
    assert results["sp-capped"]["mae_minus_drf_capped"] == pytest.approx(
        results["sp-capped"]["mae"] - results["drf-capped"]["mae"]
    )
    assert "mae_minus_drf_capped" not in results["sp"]


@pytest.mark.reports
def test_drf_median_is_the_control_of_sp_crossfit_alone(recipe, faces):
    results = train(faces.file, recipe, "run", methods="drf,drf-median,sp-crossfit", quiet=True)
    plain, control, own = results["methods"].values()
    assert own["mae_minus_drf_median"] == pytest.approx(own["mae"] - control["mae"])
    assert "mae_minus_drf_median" not in plain | control
    assert "MAE - drf-median" in Path("run/report.html").read_text()


@pytest.mark.parametrize("name", ["clip_vit", "clip_frozen", "demo", "features"])
def test_a_recipe_runs_sp_crossfit_with_a_control_and_an_oracle_of_its_model(name):
    recipe = load_recipe(name)
    assert {"sp-crossfit", "drf-median"} <= set(recipe.default_methods)
    model = operator.attrgetter("head", "square_root", "median", "average_mirror", "balance")
    names = "sp-crossfit", "drf-median", "drf-median-oracle"
    assert len({model(recipe.method(x)) for x in names}) == 1


@pytest.mark.slow
def test_on_clean_labels_the_estimated_cap_leaves_out_next_to_nothing():
    results = train(out="run", methods="sp-capped", label_noise=0, quiet=True)["methods"]
    assert results["sp-capped"]["folds"][0]["paces"][-1]["share"] > 0.96


def test_a_balanced_method_draws_rare_ages_more(recipe, faces):
    append(recipe / "pace.prototxt", 'method { name: "own" balance: 0.5 }')
    skewed = altered(faces, label=[20] * 108 + [70] * 12)
    train(skewed.file, recipe, "run", methods="own", protocol="none", quiet=True)
    assert list(RUN.pace("own", 0, 0).column("repeats")) == [2] * 108 + [6] * 12
    many = {"pace.balance_suits_faces": 60}
    train(skewed.file, recipe, "many", methods="own", protocol="none", set=many, quiet=True)
    assert list(RunFolder(Path("many")).pace("own", 0, 0).column("repeats")) == [2] * 108 + [3] * 12
