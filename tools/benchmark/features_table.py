"""The estimator beside cleanlab and gradient boosting, on one core, clean and with wrong labels."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from cleanlab.regression.learn import CleanLearning
from numpy.typing import NDArray
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import average_precision_score
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from spdrf import SelfPacedForestRegressor
from spdrf.net import backend
from spdrf.run.inputs import Inputs
from spdrf.run.options import Options
from spdrf.run.planning import resolve
from spdrf.stats.splits import with_label_noise

Array = NDArray[Any]
# From training rows, their labels and test rows, to predictions and each label's suspicion.
Contender = Callable[[Array, Array, Array], tuple[Array, Array | None]]

NOISE, FOLDS = 0.2, 5
TIMED_ROWS, TIMED_COLUMNS, TIMED_ROUNDS = 2000, 1536, 5
PENALTIES = np.logspace(-2, 5, 15)


def ours(rows: Array, labels: Array, tested: Array) -> tuple[Array, Array]:
    model = SelfPacedForestRegressor().fit(rows, labels)
    return model.predict(tested), model.chance_wrong_


def clean_ridge(rows: Array, labels: Array, tested: Array) -> tuple[Array, Array]:
    scaler = StandardScaler().fit(rows)
    rows = scaler.transform(rows)
    model = CleanLearning(Ridge(RidgeCV(PENALTIES).fit(rows, labels).alpha_), seed=0)
    model.fit(rows, labels)
    return model.predict(scaler.transform(tested)), -model.label_issues_df["label_quality"]


def boosting(loss: str) -> Contender:
    return lambda rows, labels, tested: (
        HistGradientBoostingRegressor(loss=loss, random_state=0).fit(rows, labels).predict(tested),
        None,
    )


CONTENDERS: dict[str, Contender] = {
    "ours": ours,
    "cleanlab": clean_ridge,
    "boosting": boosting("squared_error"),
    "boosting, L1": boosting("absolute_error"),
}


def clip_features(utkface: str) -> tuple[Array, Array]:
    """Of one copy of each odd-numbered photograph. The recipe was chosen on the even ones."""
    one_view = (("pace.cached_views", "1"),)
    options = Options(utkface, "clip_frozen", ("drf",), protocol="none", changes=one_view)
    with tempfile.TemporaryDirectory() as scratch:
        plan = resolve(options, Path(scratch, "run"), Inputs())
    with backend.running(options.hardware), h5py.File(plan.trainer(plan.network).source()) as file:
        rows = file["feature"][:][file["row"][:]]
    groups, firsts = np.unique(plan.data.samples.copies, return_index=True)
    kept = np.random.default_rng(0).permutation(firsts[groups % 2 == 1])
    return rows[kept], plan.data.samples.labels[kept]


def tables() -> Iterator[tuple[Any, ...]]:
    yield "Diabetes", *datasets.load_diabetes(return_X_y=True)
    yield "Friedman 1", *datasets.make_friedman1(2000, noise=1, random_state=0)
    yield "Friedman 2", *datasets.make_friedman2(2000, noise=125, random_state=0)
    yield "Friedman 3", *datasets.make_friedman3(2000, noise=0.1, random_state=0)


def compare(name: str, rows: Array, labels: Array) -> None:
    for noise in (0, NOISE):
        errors: dict[str, list[float]] = {who: [] for who in CONTENDERS}
        precisions: dict[str, list[float]] = {}
        for fold, (train, test) in enumerate(
            KFold(FOLDS, shuffle=True, random_state=0).split(rows)
        ):
            given = with_label_noise(labels[train], np.ones(len(train), bool), noise, fold)
            for who, contender in CONTENDERS.items():
                predicted, suspicion = contender(rows[train], given, rows[test])
                errors[who] += np.abs(predicted - labels[test]).tolist()
                if noise and suspicion is not None:
                    found = average_precision_score(given != labels[train], suspicion)
                    precisions.setdefault(who, []).append(found)
        cells = [f"{np.mean(own):#.4g}" for own in errors.values()]
        cells += [f"{np.mean(own):.3f}" for own in precisions.values()] or ["", ""]
        size = "{} x {}".format(*rows.shape)
        print(f"| {name}, {size} | {noise:.0%} |", " | ".join(cells), "|", flush=True)


def race(rows: Array, labels: Array) -> None:
    rows, labels = rows[:TIMED_ROWS, :TIMED_COLUMNS], labels[:TIMED_ROWS]
    scaled = StandardScaler().fit_transform(rows)
    ridge = Ridge(RidgeCV(PENALTIES).fit(scaled, labels).alpha_)
    jobs: dict[str, Callable[[], object]] = {
        "ours": lambda: ours(rows, labels, rows[:1]),
        "cleanlab, with the search for its penalty": lambda: clean_ridge(rows, labels, rows[:1]),
        "cleanlab, given the penalty": lambda: CleanLearning(ridge, seed=0).fit(scaled, labels),
    }
    seconds: dict[str, list[float]] = {who: [] for who in jobs}
    for _ in range(TIMED_ROUNDS):
        for who, job in jobs.items():
            started = time.perf_counter()
            job()
            seconds[who].append(time.perf_counter() - started)
    for who, own in seconds.items():
        print(f"{len(rows)} x {rows.shape[1]}: {who}: {statistics.median(own):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--utkface", metavar="FOLDER", help="adds CLIP's features, and the times")
    parser.add_argument("--only", choices=["errors", "times"])
    options = parser.parse_args()
    of_faces = [("UTKFace", *clip_features(options.utkface))] if options.utkface else []
    if options.only != "times":
        print("| Data | Random labels |", " | ".join(CONTENDERS), "| AP, ours | AP, cleanlab |")
        for each in (*tables(), *of_faces):
            compare(*each)
    for _, rows, labels in of_faces if options.only != "errors" else []:
        race(rows, labels)


if __name__ == "__main__":
    main()
