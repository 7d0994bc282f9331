import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import edit
from joblib import parallel_config
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from test_features import table

from spdrf import Model, SelfPacedForestRegressor, train
from spdrf.net.recipe import BUILT_IN

ONE_ROUND = {
    "sp-crossfit.crossfit_rounds": 1,
    "sp-crossfit.trial_rate_share": 2,
    "sp-crossfit.trial_decay_share": 0.5,
}

HALVING = """import caffe
class Halve(caffe.Layer):
    def setup(self, bottom, top): pass
    def reshape(self, bottom, top): top[0].reshape(*bottom[0].shape)
    def forward(self, bottom, top): top[0].data[...] = bottom[0].data / 2
"""


def quick(**parameters):
    return SelfPacedForestRegressor(**{"steps": 150, "set": ONE_ROUND} | parameters)


@pytest.mark.slow
@parametrize_with_checks([quick()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_finds_wrong_labels_and_its_intervals_hold():
    (rows, labels), (tested, truth) = table(600), table(2000, seed=1)
    random = np.random.default_rng(0)
    wrong = random.random(600) < 0.2
    given = np.where(wrong, random.uniform(labels.min(), labels.max(), 600), labels)
    model = SelfPacedForestRegressor().fit(rows, given)
    low, high = model.predict_interval(tested)
    assert average_precision_score(wrong, model.chance_wrong_) > 0.85
    assert model.wrong_share_ == pytest.approx(wrong.mean(), abs=0.05)
    assert np.abs(model.predict(tested) - truth).mean() < 2
    assert 0.85 < ((low <= truth) & (truth <= high)).mean() < 0.97


@pytest.mark.parametrize("method", ["sp-crossfit", "sp-capped"])
def test_it_is_the_commands_model_and_leaves_no_files(method, monkeypatch):
    rows, labels = table()
    groups = [f"subject {x:03d}" for x in np.arange(300) // 5]
    Path("scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("scratch").absolute()))
    model = pickle.loads(pickle.dumps(quick(method=method).fit(rows, labels, groups)))
    found = model.predict(rows)
    assert list(Path().rglob("*")) == [Path("scratch")]
    assert model.chance_wrong_.shape == (300,)

    np.savez("data.npz", features=rows, label=labels, subject=groups)
    changes = {"pace.pretrain_steps": 150} | ONE_ROUND
    train("data.npz", out="run", methods=[method, "sp-crossfit"], protocol="none", set=changes)
    assert np.array_equal(found, Model("run", method).score("data.npz").age)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_a_parallel_search_of_a_pipeline_on_a_data_frame(backend):
    rows, labels = table()
    frame, grid = pd.DataFrame(rows, columns=list("abcde")), {"weight_decay": [5.0, 0.005]}
    grid = {f"selfpacedforestregressor__{name}": values for name, values in grid.items()}
    pipeline = make_pipeline(StandardScaler(), quick(set=ONE_ROUND | {"solver.base_lr": 0.02}))
    with parallel_config(backend):
        search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2).fit(frame, pd.Series(labels))
    assert search.best_index_ == 1 and search.best_score_ > 0.7


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"method": "nope"}, "methods must be among"),
        ({"depth": 9}, "255"),
        ({"trees": "many"}, "forest.*cannot be 'many'"),
        ({"recipe": "demo"}, "reads faces"),
        ({"set": {"forest.trees": [2, 3]}}, "one value"),
        ({"trees": 2, "set": {"forest.trees": 2}}, "both in `set`"),
        ({"set": {"solver.gamma": 0.5}}, "would change nothing"),
    ],
)
def test_a_bad_parameter_is_a_value_error(parameters, words):
    with pytest.raises(ValueError, match=words):
        quick(**parameters).fit(*table())


def test_a_pickle_carries_its_recipes_python_layer():
    recipe = Path(shutil.copytree(BUILT_IN / "features", "mine"))
    (recipe / "halving.py").write_text(HALVING)
    layer = """layer { name: "half" type: "Python" bottom: "data" top: "half"
        python_param { module: "halving" layer: "Halve" } }
        layer { name: "standardised" type: "Standardise" bottom: "half\""""
    edit(recipe / "net.prototxt", 'layer { name: "standardised".* bottom: "data"', layer)
    pickled = pickle.dumps(quick(recipe=recipe).fit(*table()))
    shutil.rmtree(recipe)
    assert pickle.loads(pickled).score(*table(seed=1)) > 0.7


def test_intervals_from_too_few_rows_warn():
    rows, labels = table(12)
    with pytest.warns(UserWarning, match="calibrate"):
        quick().fit(rows, labels).predict_interval(rows)


def test_nothing_else_needs_scikit_learn():
    script = """if True:
        import sys
        sys.modules["sklearn"] = None
        from spdrf import *
        import spdrf.cli
        spdrf.SelfPacedForestRegressor"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert said.splitlines()[-1].endswith("pip install scikit-learn")
