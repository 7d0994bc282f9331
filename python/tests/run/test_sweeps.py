"""--set, and the report of several runs."""

from pathlib import Path

import pytest
from conftest import edit, predictions, rows_of
from hypothesis import given
from hypothesis import strategies as st

from spdrf import SpdrfError, report, train
from spdrf.net import nets
from spdrf.net.recipe import load_recipe
from spdrf.run import sweep


def changed(*texts, recipe="clip_frozen"):
    [changes] = sweep.combinations(texts)
    return load_recipe(recipe, changes)


def layer(recipe, name):
    return next(each for each in recipe.net.layer if each.name == name)


def test_any_field_can_be_set():
    recipe = changed(
        "forest.trees=2",
        "loss.capped_likelihood_param.objective=SQUARED_ERROR",
        "data.batch_size=7",
        "data.mirror=false",
        "narrow.weight_filler.std=0.5",
        "narrow.lr_mult=3",
        "trunk.train_from=stages.3.2",
        "solver.lr_policy=fixed",
        "pace.scoring_zoom=[0.9,1.1]",
        "sp-crossfit.balance=0",
        "spu.soft_share=0.3",
    )
    data, narrow = layer(recipe, "data"), layer(recipe, "narrow")
    assert layer(recipe, "forest").forest_param.trees == 2
    assert "SQUARED_ERROR" in str(layer(recipe, "loss"))
    assert (data.sample_param.batch_size, data.face_param.mirror) == (7, False)
    assert narrow.inner_product_param.weight_filler.std == 0.5
    assert [spec.lr_mult for spec in narrow.param] == [3, 3]
    assert [nets.is_frozen(layer(recipe, f"stages.3.{x}.conv1"), 2) for x in (1, 2)] == [1, 0]
    assert recipe.solver.lr_policy == "fixed"
    assert list(recipe.pace.scoring_zoom) == pytest.approx([0.9, 1.1])
    assert (recipe.method("sp-crossfit").balance, recipe.method("spu").soft_share) == (0, 0.3)
    dotted = changed("layer1.0.bn1.eps=0.5", recipe="resnet18")
    assert layer(dotted, "layer1.0.bn1").batch_norm_param.eps == 0.5


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (["forest.tres=1,2"], "did you mean 'trees'"),
        (["forrest.trees=1"], "did you mean 'forest'"),
        (["forest.num_output=1"], "has no field"),
        (["forest.trees=2,many"], "cannot be 'many'"),
        (["forest.trees=2 depth: 3"], "more than one value"),
        (["loss.objective=BEST"], "FOREST_LIKELIHOOD"),
        (["forest.trees"], "lacks a value"),
        (["forest.trees=1", "forest.forest_param.trees=2"], "twice"),
        (["solver.max_iter=5,0"], "solver.max_iter=0"),
        (["forest.depth=3,12"], "split nodes"),
        ([f"forest.{x}=" + ",".join(map(str, range(1, 40))) for x in ("trees", "depth")], "limit"),
    ],
)
def test_a_mistake_is_an_error_before_any_training(recipe, faces, texts, words):
    with pytest.raises(SpdrfError, match=words):
        train(faces.file, recipe, "run", set=texts, quiet=True)
    assert not list(Path().glob("run/**/fold-*"))


@given(st.lists(st.text(min_size=1), min_size=2, max_size=2, unique=True))
def test_each_value_gets_a_plain_folder_of_its_own(values):
    first, second = (sweep.folder_name((("a.b", 30 * value),)) for value in values)
    assert first != second and Path(first).name == first and len(first.encode()) < 255


@pytest.mark.reports
@pytest.mark.slow
def test_a_sweep_equals_edited_recipes_and_is_reported_as_one(spdrf, recipe, faces):
    command = ["train", "--data", faces.file, "--recipe", recipe, "--method", "drf", "--folds", 2]
    command += ["--validation", 0.2]
    sets = ["--set", "forest.trees=2,10", "--set", "solver.base_lr=0.001,0.02"]
    said = spdrf(*command, *sets, "--out", "sweep", "--jobs", 2)
    assert said.count("(best)") == said.count("Data:") == 1 and "lambda" not in said
    rows = rows_of("sweep/table.csv")
    points = [(row["forest.trees"], row["solver.base_lr"]) for row in rows]
    assert points == [("2", "0.001"), ("2", "0.02"), ("10", "0.001"), ("10", "0.02")]
    assert list(rows[0])[-3:] == ["best_by_validation", "forest.trees", "solver.base_lr"]
    [best] = (row for row in rows if row["best_by_validation"] == "1")
    assert best == min(rows, key=lambda row: float(row["validation_mae"]))
    for row in rows[1:]:
        gap, low, high = (float(row[f"mae_minus_first{x}"]) for x in ("", "_low", "_high"))
        assert gap == pytest.approx(float(row["mae"]) - float(rows[0]["mae"])) and low < gap < high
    figures = {path.name for path in Path("sweep/figures").iterdir()}
    assert {"mae-by-forest.trees.pdf", "mae-by-solver.base_lr.pdf"} <= figures
    assert len({(Path("sweep", row["run"]) / "splits.csv").read_text() for row in rows}) == 1

    last = Path("sweep", rows[-1]["run"])
    edit(recipe / "net.prototxt", r"trees: \d+", "trees: 10")
    edit(recipe / "solver.prototxt", r"base_lr: \S+", "base_lr: 0.02")
    spdrf(*command, "--out", "edited", "--no-report")
    assert predictions("edited") == predictions(last)
    assert load_recipe(last / "recipe").net == load_recipe(recipe).net
    report("sweep")
    assert rows_of("sweep/table.csv") == rows
    one_more = ["--set", "forest.trees=3", "--set", "solver.base_lr=0.02", "--out", "sweep"]
    spdrf(*command, *one_more, "--no-report")
    assert Path("sweep/forest.trees=3,solver.base_lr=0.02/results.json").exists()
    assert "a run of one seed" in spdrf(*command, *one_more, "--seed", "0,1", fails=True)


def test_any_runs_get_a_column_for_what_differs_and_no_best_by_test_error(recipe, faces):
    train(faces.file, recipe, "a", methods="drf", quiet=True)
    edit(recipe / "net.prototxt", r"trees: \d+", "trees: 3")
    train(faces.file, recipe, "b", methods="drf", quiet=True)
    train(faces.file, recipe, "c", methods="drf", seed=1, quiet=True)
    page = report(["a", "b", "c"]).read_text()
    rows = rows_of("report/table.csv")
    assert [row["forest.trees"] for row in rows] == ["5", "3", "3"]
    assert [row["first_run"] for row in rows] == ["", "a", ""]  # Seed 1 tests other faces.
    assert "(best)" not in page and {row["best_by_validation"] for row in rows} == {"0"}
