"""Rules, heads and Python layers from a recipe's folder. The manual's examples are those tested."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import altered, append, assert_exports_agree, edit, picture, predictions, rows_of
from distributed import LocalCluster

import spdrf.rules.likelihood
from spdrf import Model, SpdrfError, train
from spdrf.data.synthetic import synthetic_faces
from spdrf.net.recipe import load_recipe
from spdrf.net.trainer import Trainer
from spdrf.run.run_folder import RunFolder

MANUAL = Path(__file__).parents[3] / "docs/extending.md"
RUN = RunFolder(Path("run"))
OWN = "banded,taught,squared,narrow"
# Passes its input on, multiplied by a factor.
LAYER = """
import caffe
from factors import FACTOR

class Times(caffe.Layer):
    def setup(self, bottom, top): pass
    def reshape(self, bottom, top): top[0].reshape(*bottom[0].data.shape)
    def forward(self, bottom, top): top[0].data[...] = FACTOR * bottom[0].data
    def backward(self, top, down, bottom): bottom[0].diff[...] = FACTOR * top[0].diff
"""
TIMES = 'type: "Python" python_param { module: "times" layer: "Times" }'


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


@pytest.fixture
def recipe(recipe):
    for name, text in re.findall(r"```\w+\n# mine/(\S+)\n(.*?)```", MANUAL.read_text(), re.DOTALL):
        append(recipe / name, text) if (recipe / name).exists() else write(recipe / name, text)
    return recipe


def add_rule(recipe, select, stages=None, fields="", first=""):
    text = f"{first}\nimport numpy as np\nfrom spdrf.rules import *\nclass Own(Rule):\n"
    text += f"    def select(self, e): {select}\n"
    text += f"    def stages(self, method): return {stages}\n" if stages else ""
    write(recipe / "rules/own.py", text + "RULE = Own()\n")
    append(recipe / "pace.prototxt", f'method {{ name: "own" selection: OWN {fields} }}')


def test_the_manuals_rule_selects_within_bands_and_is_recorded(recipe, faces):
    train(faces.file, recipe, "run", methods="banded", protocol="none", quiet=True)
    likelihood, pace = RUN.pace("drf", 0, 0).scores().log_likelihood, RUN.pace("banded", 0, 1)
    chosen, capped = pace.column("weight") > 0, pace.column("capped")
    bands = np.minimum((faces.labels - faces.labels.min()) / np.ptp(faces.labels) * 4 // 1, 3)
    for inside in (bands == band for band in range(4)):
        best = np.argsort(-likelihood[inside], kind="stable")[: round(inside.sum() / 2)]
        assert set(np.flatnonzero(chosen[inside])) == set(best[~capped[inside][best]])
    weight, capped = RUN.pace("banded", 0, 2).columns("weight", "capped")
    assert capped.sum() == 12 and np.array_equal(weight == 0, capped)
    method = Model("run", "banded").method
    assert (method.selection, method.setting) == ("AGE_BANDS", {"bands": 4})
    for copy in ("run/banded/code", "run/recipe"):
        assert Path(copy, "rules/age_bands.py").read_text() == (
            (recipe / "rules/age_bands.py").read_text()
        )
    assert load_recipe("run/recipe").methods == load_recipe(recipe).methods


def test_in_the_manuals_co_teaching_each_half_is_picked_by_the_other(recipe, faces):
    train(faces.file, recipe, "run", methods="taught", protocol="none", quiet=True)
    first, second = (RUN.pace("taught", 0, number) for number in (1, 2))
    errors = np.zeros(120)
    for part in map(first.part, (0, 1)):
        unseen = part.column("weight") == 0
        assert unseen.sum() == 60
        errors[unseen] = np.abs(part.scores().age - faces.labels)[unseen]
    assert set(np.flatnonzero(second.column("weight"))) == set(np.argsort(errors)[:108])
    assert RUN.pace("taught", 0, 3).row()["share"] == 0.8


def test_the_manuals_heads_learn_and_export(recipe):
    faces = synthetic_faces(36, seed=0, count=600)
    edit(recipe / "solver.prototxt", "max_iter: 6", "max_iter: 200")
    append(recipe / "pace.prototxt", "calibration_share: 0")
    results = train(faces.file, recipe, "run", methods="squared,narrow", quiet=True)["methods"]
    blind = np.abs(faces.labels - np.median(faces.labels)).mean()
    assert max(results[name]["mae"] for name in ("squared", "narrow")) < blind / 2
    assert_exports_agree(Model("run", "narrow"), faces.file)
    train(faces.file, recipe, "calibrated", methods="squared", validation=0.2, quiet=True)
    assert_exports_agree(Model("calibrated"), faces.file)


@pytest.mark.slow
def test_a_loss_on_the_forests_mean_and_variance_trains_the_net_by_itself(recipe):
    faces = synthetic_faces(36, seed=0, count=600)
    changes = {"loss.loss_weight": 0, "solver.max_iter": 200, "narrow.penalty": [0, 0.003]}
    runs = train(faces.file, recipe, "run", methods="narrow", set=changes, quiet=True)["runs"]
    without, with_it = (results["methods"]["narrow"]["mae"] for results in runs.values())
    assert with_it < 0.75 * without


@pytest.mark.reports
def test_opening_a_run_runs_none_of_its_code(spdrf, recipe, faces):
    train(faces.file, recipe, "run", methods=OWN, report=False, quiet=True)
    shutil.rmtree(recipe)
    traps = [*Path("run").rglob("*.py")]
    assert len(traps) == 8
    for file in traps:
        file.write_text("open('ran', 'w')")
    others = synthetic_faces(36, seed=1, count=30)
    picture("a.png")
    for name in OWN.split(","):
        model, ages = ("run", "--method", name), Model("run", name).score(faces.file).age
        assert np.array_equal(ages, RUN.outcome(RUN.methods()[name], 0).scores().age)
        assert "face 0" in spdrf("predict", *model, "a.png", "--draw", "drawn")
        spdrf("evaluate", *model, "--data", others.file, "--out", f"{name}-test", "--no-report")
        spdrf("export", *model, "--onnx", f"{name}.onnx", "--caffe", name)
        assert np.array_equal(Model(name).score(faces.file).age, ages)
    spdrf("report", "run", "narrow-test", "--faces")
    assert {row["method"] for row in rows_of("report/table.csv")} == {"drf", *OWN.split(",")}
    assert Path("report/figures/run1-paces-with-faces-banded.pdf").exists()
    assert not Path("ran").exists()


@pytest.mark.slow
def test_jobs_a_cluster_and_a_resume_give_the_serial_results(recipe, faces, monkeypatch):
    add_rule(recipe, "return e.random.random(len(e.labels)) * e.previous + helpers.LEAST")
    edit(recipe / "rules/own.py", "^", "import helpers")
    write(recipe / "helpers.py", "LEAST = 0.1")
    options = {"methods": f"{OWN},own", "quiet": True}
    train(faces.file, recipe, "serial", **options)
    train(faces.file, recipe, "jobs", jobs=2, **options)
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster:
        train(faces.file, recipe, "cluster", scheduler=cluster.scheduler_address, **options)
        write(recipe / "helpers.py", "LEAST = 0.9")  # The worker lives on.
        train(faces.file, recipe, "edited", scheduler=cluster.scheduler_address, **options)
    assert RunFolder(Path("edited")).pace("own", 0, 1).column("weight").max() > 1.5
    save = Trainer.save

    def interrupt(trainer, path, layers):
        if "own/fold-0/pace-02" in str(path):
            raise KeyboardInterrupt
        save(trainer, path, layers)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(Trainer, "save", interrupt)
        train(faces.file, "serial/recipe", "resumed", **options)
    train(faces.file, "serial/recipe", "resumed", **options)
    for run in ("jobs", "cluster", "resumed"):
        assert predictions(run) == predictions("serial")


def test_set_sweeps_a_rule_and_its_settings(recipe, faces):
    options = {"methods": "banded", "protocol": "none", "quiet": True}
    train(faces.file, recipe, "bands", set={"banded.bands": [1, 8]}, **options)
    rules = {"sp-authors.selection": ["age_bands", "LIKELIHOOD"], "sp-authors.keep_selected": False}
    train(faces.file, recipe, "rules", set=rules, **options | {"methods": "sp-authors"})
    for sweep, method in (("bands", "banded"), ("rules", "sp-authors")):
        runs = map(RunFolder, RunFolder(Path(sweep)).inner_runs())
        first, second = (run.pace(method, 0, 1).column("weight") for run in runs)
        assert (first != second).any()
    assert load_recipe(recipe, (("narrow.penalty", "2"),)).method("narrow").setting["penalty"] == 2
    with pytest.raises(SpdrfError, match="has a setting 'band'; they have bands"):
        load_recipe(recipe, (("banded.band", "2"),))


def test_an_edit_never_gives_the_old_results(spdrf, recipe, faces):
    add_rule(recipe, "from .shared.ages import LEAST; return e.labels > LEAST")
    helper = recipe / "rules/shared/ages.py"
    write(helper, "LEAST = 10\n")
    command = "train", "--data", faces.file, "--recipe", recipe, "--method", "own"
    spdrf(*command)
    write(recipe / "plot.py", "unrelated")
    append(recipe / "rules/age_bands.py", "# Another method's.")
    helper.write_text("LEAST = 10\n", encoding="utf-8-sig", newline="\r\n")
    assert " 0 solver steps to go, in runs/recipe\n" in spdrf(*command)
    write(helper, "LEAST = 50\n")
    assert "other code for method own" in spdrf(*command, "--out", "runs/recipe", fails=True)
    assert "runs/recipe-2" in spdrf(*command)
    Path("runs/recipe/own/stages.json").rename("kept")
    assert "other code for method own" in spdrf(*command, "--out", "runs/recipe", fails=True)
    Path("kept").rename("runs/recipe/own/stages.json")
    spdrf(*command, "--method", "banded", "--out", "runs/recipe")
    for run, least in (("runs/recipe", 10), ("runs/recipe-2", 50)):
        weight, training = RunFolder(Path(run)).pace("own", 0, 1).columns("weight", "training")
        assert np.array_equal(weight > 0, training & (faces.labels > least))
        for copy in ("own/code", "recipe"):
            assert str(least) in Path(run, copy, "rules/shared/ages.py").read_text()


def test_our_own_rule_works_as_a_recipes_file(recipe, faces):
    shutil.copy(spdrf.rules.likelihood.__file__, recipe / "rules/copied.py")
    append(recipe / "pace.prototxt", 'method { name: "own" selection: copied capped: true }')
    results = train(faces.file, recipe, "run", methods="own,sp-capped", quiet=True)["methods"]
    assert results["own"]["mae"] == results["sp-capped"]["mae"] != results["drf"]["mae"]


def test_a_rule_sees_only_training_samples_and_what_came_before(recipe, faces):
    seen = "labels=e.labels, people=e.people, previous=e.previous, first=e.scores_after(0).age"
    add_rule(recipe, f"np.savez(f'seen-{{e.number}}', {seen}); return e.labels / 100 + e.number")
    people = np.arange(120) // 4
    named = altered(faces, subject=people.astype(str).tolist())
    train(named.file, recipe, "run", methods="own", validation=0.2, quiet=True)
    training, seen = RUN.pace("own", 0, 1).column("training"), np.load("seen-2.npz")
    assert np.array_equal(seen["labels"], faces.labels[training]) and training.sum() == 76
    assert np.array_equal(seen["people"], people[training])
    assert np.allclose(seen["previous"], faces.labels[training] / 100 + 1)
    assert np.array_equal(seen["first"], RUN.pace("drf", 0, 0).scores().age[training])


def test_a_pace_after_a_round_goes_on_from_the_latest_model(recipe, faces):
    stages = '[Stage("pretraining"), Stage("pace"), Stage("round"), Stage("pace")]'
    add_rule(recipe, "return e.labels >= 0", stages, "crossfit_parts: 2")
    append(recipe / "pace.prototxt", "pace_rate_share: 1e-9")
    edit(recipe / "net.prototxt", r"leaf_update_batches: \d+", "leaf_update_batches: 0")
    train(faces.file, recipe, "run", methods="own", quiet=True)
    before, between, after = (RUN.pace("own", 0, number).scores().age for number in (1, 2, 3))
    assert np.allclose(after, before, atol=1e-3) and not np.allclose(after, between, atol=0.1)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"select": "return 1 / 0"}, r"rules/own.py:5: ZeroDivisionError"),
        ({"select": "return ("}, r"rules/own.py:5: .*never closed"),
        ({"select": "raise SystemExit"}, r"rules/own.py:5: SystemExit"),
        ({"select": "pass", "first": "import absent"}, r"rules/own.py:1: .*'absent'"),
        ({"select": "pass"}, "returned None"),
        ({"select": "return 1"}, "one number for each of the 96 training samples"),
        ({"select": "return e.labels * 1e-99"}, "too small for a float"),
        ({"select": "pass\n    def stage(self): pass"}, "'stage', which nothing reads"),
        ({"select": "self.seen.append(1); return e.labels\n    seen = []"}, "changes itself"),
        ({"select": "return np.arange(5)"}, r"shape \(5,\)"),
        ({"select": "return np.argsort(e.labels)"}, "order, and not a weight"),
        ({"select": "return e.labels * np.nan"}, "negative or not finite"),
        ({"select": "return e.labels < -1"}, "selects no sample in pace 1"),
        ({"select": "self.x = 1; return e.labels"}, "changes itself"),
        ({"select": "return e.scores_after(1)"}, "no scores of a pace 1"),
        ({"select": "return e.scores.entropy", "fields": "head: L1"}, "has no entropy"),
        ({"select": "pass", "fields": "soft_share: 0.1"}, "lists it in `reads`"),
        ({"select": "pass", "stages": "[Stage('round')]"}, "may not end in a round"),
        ({"select": "pass", "stages": "[Stage('pace')]"}, "before a pace"),
        ({"select": "pass", "stages": "[Stage('full')]"}, "must be of the kinds"),
        ({"select": "pass", "stages": "None"}, "must be a list"),
    ],
)
def test_a_rules_mistake_is_named(spdrf, recipe, faces, rule, words):
    add_rule(recipe, **rule)
    said = spdrf("train", "--data", faces.file, "--recipe", recipe, "--method", "own", fails=True)
    assert re.search(words, said), said


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        (
            "pace.prototxt",
            "AGE_BANDS",
            "AGE_BAND",
            r"prototxt:3: .*among ABSOLUTE_ERROR.*AGE_BANDS",
        ),
        ("rules/age_bands.py", r"AgeBands\(\)\n", "AgeBands\n", "must set RULE to an instance"),
        ("heads/squared.py", "        return net\n", "", "attach must return the net"),
        ("heads/squared.py", '"spdrf/age"}', '"age2"}', "'age2', which is no blob"),
        ("heads/squared.py", '"spdrf/age"}', '"spdrf/error"}', "depends on the labels"),
        ("heads/squared.py", '"spdrf/age"}', '"features"}', "one value for each sample"),
        ("heads/squared.py", r", loss_weight=\[1\]", "", "has no loss"),
        ("heads/squared.py", r"return Target.*", "return 1", "must be a plain Target"),
        ("pace.prototxt", "head: SQUARED", "head: SQUARED median: true", "has no median"),
        ("heads/squared.py", '{"age"', '{"years"', "must return the blobs for age"),
        ("heads/squared.py", '"num_output"', '"outputs"', r"squared.py:8: .*outputs"),
    ],
)
def test_other_mistakes_are_named(spdrf, recipe, faces, file, old, new, words):
    edit(recipe / file, old, new)
    command = "train", "--data", faces.file, "--recipe", recipe, "--method", "squared"
    said = spdrf(*command, fails=True)
    assert re.search(words, said), said


def test_a_head_may_pass_over_the_sample_weights_only_while_they_are_equal(recipe, faces):
    edit(recipe / "heads/squared.py", "error, error, weight", "error, error")
    add_rule(
        recipe, "return e.labels > 20 if e.number == 1 else e.labels / 70", fields="head: SQUARED"
    )
    with pytest.raises(SpdrfError, match="does not read the sample weights"):
        train(faces.file, recipe, "run", methods="own", set={"own.rate_share": 0.1}, quiet=True)
    assert RUN.pace("own", 0, 1).finished


def test_a_setting_reaches_a_rule_that_reads_it_as_it_is_made(recipe):
    made = "\n    def __init__(self):\n        self.count = self.settings['bands']\n"
    edit(recipe / "rules/age_bands.py", r'(?<="bands": 5})\n', made)
    loaded = load_recipe(recipe)
    with loaded.code.importable():
        assert loaded.rule(loaded.method("banded")).count == 4


def test_a_file_cannot_stand_in_for_one_of_ours(recipe):
    shutil.copy(recipe / "rules/age_bands.py", recipe / "rules/likelihood.py")
    with pytest.raises(SpdrfError, match="LIKELIHOOD is taken"):
        load_recipe(recipe)


def test_a_python_layer_in_the_loss_trains_and_is_not_needed_afterwards(spdrf, recipe, faces):
    write(recipe / "times.py", LAYER)
    write(recipe / "factors.py", "FACTOR = 0")
    edit(recipe / "heads/squared.py", r'( +)add\(net, "loss"', r"\1loss = TIMES\n\g<0>")
    layer = 'add(net, "x", "Python", loss, python_param={"module": "times", "layer": "Times"})'
    edit(recipe / "heads/squared.py", "TIMES", layer)
    command = "train", "--data", faces.file, "--recipe", recipe, "--method", "squared"
    assert "PYTHONPATH" not in spdrf(*command, "--out", "still")
    write(recipe / "factors.py", "FACTOR = 1")
    assert "other code for method squared" in spdrf(*command, "--out", "still", fails=True)
    spdrf(*command, "--out", "moved")
    assert "times" not in sys.modules
    still, moved = (Model(run).score(faces.file).age for run in ("still", "moved"))
    assert np.abs(still - moved).mean() > 1


def test_a_python_layer_in_the_prediction_runs_only_from_pythonpath(spdrf, recipe, faces):
    write(recipe / "times.py", LAYER)
    write(recipe / "factors.py", "FACTOR = 1")
    edit(recipe / "net.prototxt", 'bottom: "fc3" top: "features"', 'bottom: "x" top: "features"')
    layer = f'name: "x" bottom: "fc3" top: "x" {TIMES} }} layer {{ name: "features"'
    edit(recipe / "net.prototxt", 'name: "features"', layer)
    command = "train", "--data", faces.file, "--recipe", recipe, "--method", "drf", "--out", "run"
    assert "will need its module on PYTHONPATH" in spdrf(*command, "--folds", 2, "--jobs", 2)
    picture("a.png")
    assert "no code is run from run" in spdrf("predict", "run", "a.png", fails=True)
    program = f"import spdrf; print(spdrf.Model('run').score('{faces.file}').age.tolist())"

    def scored_with(folder):
        variables = os.environ | {"PYTHONPATH": folder}
        command = [sys.executable, "-c", program]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    assert (
        json.loads(scored_with("run/recipe").stdout) == RUN.pace("drf", 0, 0).scores().age.tolist()
    )
    write(recipe / "factors.py", "FACTOR = 2")
    assert "other code for its Python layers" in spdrf(*command, "--folds", 2, fails=True)
    assert "is not as it was when the model trained" in scored_with(str(recipe)).stderr
    edit(Path("run/drf/scoring.prototxt"), '"times"', '"run.recipe.times"')
    assert "no code is run from run" in scored_with("").stderr  # Though `run` could be imported.


def test_a_head_that_trains_a_frozen_layer_keeps_its_own_copy(recipe, faces):
    train(synthetic_faces(36, 1, 120).file, recipe, "start", methods="drf", quiet=True)
    edit(recipe / "net.prototxt", 'name: "conv1"', r"\g<0>" + " param { lr_mult: 0 }" * 2)
    edit(
        recipe / "heads/narrow.py",
        "        return net",
        r"        del net.layer[1].param[:]\n\g<0>",
    )
    train(faces.file, recipe, "run", methods="narrow", weights="start", fold=0, quiet=True)
    assert Path("run/frozen.caffemodel").exists()
    assert np.array_equal(Model("run").score(faces.file).age, RUN.pace("narrow", 0, 0).scores().age)
