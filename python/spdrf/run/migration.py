"""Opens runs of earlier formats. No other module knows what those were like.

Reading such a run changes nothing in it: the upgrade is applied to a temporary folder of links.
Going on with it upgrades it in place. It then keeps the rules that it began with, so that all its
folds are trained alike.
"""

import shutil
import tempfile
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path

import h5py
import numpy as np

from spdrf.base.errors import DamagedError, SpdrfError
from spdrf.base.files import Json, log, read_csv, replacing, write_text
from spdrf.data import names
from spdrf.data.ages import look_like_ages
from spdrf.data.face_store import load_faces
from spdrf.data.identities import Identities, Seen, keys_of_names, keys_of_people, keys_of_rows
from spdrf.net import methods, nets
from spdrf.net.backend import proto
from spdrf.net.prototxt import PaceParameter, parse_prototxt
from spdrf.net.recipe import Recipe, define_method, digests
from spdrf.net.views import scoring_views
from spdrf.run.outcomes import Outcome
from spdrf.run.pace_folder import PaceFolder, reading
from spdrf.run.run_folder import FORMAT, RunFolder
from spdrf.stats.splits import linked_groups

CAPPED_SHARE = 0.02  # The default of formats 1 and 2.


def open_run(path: Path) -> RunFolder:
    """For reading."""
    run = RunFolder(path)
    stored = run.settings()["format"]
    if stored == FORMAT:
        return run
    lease = tempfile.TemporaryDirectory()
    view = RunFolder(Path(lease.name), lease)
    for entry in path.absolute().glob("[!.]*"):
        # Only format 1 has files to upgrade below the top.
        for file in [entry, *entry.rglob("*")] if stored == 1 else [entry]:
            link = view.path / file.relative_to(path.absolute())
            link.mkdir() if stored == 1 and file.is_dir() else link.symlink_to(file)
    _upgrade(view)
    return view


def upgrade_in_place(run: RunFolder) -> None:
    if run.exists and run.settings()["format"] < FORMAT:
        with run.writing_summaries():
            _upgrade(run)


def keeps_old_rules(path: Path) -> bool:
    """Whether a run there began under format 1 or 2."""
    settings = RunFolder(path).settings() if RunFolder(path).exists else {"format": FORMAT}
    return bool(settings["format"] < FORMAT or settings.get("old_rules"))


def with_old_rules(recipe: Recipe) -> Recipe:
    """Every leaf moves, the cap is a fixed share, and labels of any kind are mirrored."""
    net, pace = deepcopy(recipe.net), deepcopy(recipe.pace)
    for layer in nets.layers_of(net, nets.LOSS):
        layer.capped_likelihood_param.min_leaf_mass = 0
    for layer in nets.layers_of(net, nets.FACE_DATA):
        layer.face_param.mirror = layer.face_param.mirror
    if not pace.WhichOneof("cap"):
        pace.capped_share = CAPPED_SHARE
    return replace(recipe, net=net, pace=pace)


def seen_by(run: RunFolder, fold: int, pace: PaceFolder) -> Seen:
    """For a model that does not record it: its rows, and the names that the run's tables have."""
    rows = keys_of_rows(run.settings()["data"], np.flatnonzero(pace.column("training")).tolist())
    listed = [
        row for name in ("splits.csv", "predictions.csv") for row in read_csv(run.path / name)
    ]
    withheld = {row["path"] for row in listed if row["fold"] == str(fold)}
    trained = [row for row in listed if row["path"] not in withheld]
    if not trained:
        return Seen(rows) | _seen_in_its_data(run, pace)
    kind = names.likeliest_kind([row["path"] for row in listed])
    people = keys_of_people(kind, [row["subject"] for row in trained])
    return Seen(np.concatenate([rows, people, keys_of_names(kind, [x["path"] for x in trained])]))


def _seen_in_its_data(run: RunFolder, pace: PaceFolder) -> Seen | None:
    """For a run whose tables name no training face: that with a test set, or with none."""
    training, settings = pace.column("training"), run.settings()
    with suppress(SpdrfError):
        source = Path(run.read_json("results.json")["data"])
        faces = load_faces(source, settings["face_size"], run.framing(), crops_whole=True)
        if len(faces) + (settings.get("test_faces") or 0) == len(training):
            return Identities(faces).of(training[: len(faces)])
    log.warning(
        f"the model in {pace.path.resolve()} does not record its training faces, and its data is "
        "not where it was, so a test on those faces cannot be refused"
    )
    return None


def _upgrade(run: RunFolder) -> None:
    """Each step may be repeated, and settings.json changes last."""
    settings, given = run.settings(), run.path / "recipe"
    if settings["format"] == FORMAT:
        return
    pace = parse_prototxt(given / "pace.prototxt", PaceParameter())
    solver = parse_prototxt(given / "solver.prototxt", proto.SolverParameter())
    if settings["format"] == 1:
        _upgrade_format_1(run, pace)
    recipe = with_old_rules(Recipe(given, run.net(), solver, pace, {}))
    labels = None
    for scores in run.path.glob("*/fold-*/pace-*/scores.h5"):
        with suppress(DamagedError):  # The run's command repairs that, once it is upgraded.
            labels = PaceFolder(scores.parent).column("given_label")
            break
    upgraded = {name: value for name, value in settings.items() if name != "parts"}
    upgraded |= digests(recipe.net, recipe.solver, recipe.pace) | {
        "format": FORMAT,
        "old_rules": True,
        "shards": settings.get("parts"),
        "views": list(map(asdict, scoring_views([], mirror=True, most=None))),
        "labels_are_ages": labels is None or look_like_ages(labels.astype(np.float64)),
    }
    if (run.path / "results.json").exists():
        run.write_json("results.json", run.read_json("results.json") | {"settings": upgraded})
    run.write_json("settings.json", upgraded)


def _upgrade_format_1(run: RunFolder, pace: object) -> None:
    """It has only the paper's methods, which predict the mean and have no intervals."""
    for name in methods.PAPERS:
        if (run.path / name).is_dir():
            write_text(run.path / name / "method.prototxt", define_method(name, pace).to_prototxt())
    for folder in map(PaceFolder, run.path.glob("*/fold-*/pace-*")):
        with suppress(DamagedError):  # Or unfinished.
            with reading(folder.scores_file) as file:
                ages = {"age": file["mean"][:]}
            with reading(folder.sample_weights) as file:
                training, labels = file["training"][:], file["label"][:]
                density = np.exp(file["log_likelihood"][:]) if "log_likelihood" in file else np.inf
                capped = training & (density < file.attrs["epsilon"])
            _add(
                folder.sample_weights, {"capped": capped, "test": ~training, "given_label": labels}
            )
            _add(folder.scores_file, ages)
    if (run.path / "results.json").exists():
        run.write_json("results.json", _with_figures(run, run.read_json("results.json")))


def _add(path: Path, datasets: Json) -> None:
    with replacing(path) as scratch:
        shutil.copyfile(path, scratch)
        with h5py.File(scratch, "r+") as file:
            file.update({name: values for name, values in datasets.items() if name not in file})


def _with_figures(run: RunFolder, results: Json) -> Json:
    """Its predictions.csv has the people that the intervals need."""
    table, defined = read_csv(run.path / "predictions.csv"), run.methods()
    paths, subjects = ([row[column] for row in table] for column in ("path", "subject"))
    outcomes = {
        name: Outcome.of(run, defined[name], [fold["fold"] for fold in result["folds"]])
        for name, result in results["methods"].items()
        if result["n"] and name in defined
    }
    rows = np.concatenate([np.empty(0, int), *(outcome.row for outcome in outcomes.values())])
    people = np.zeros(rows.max(initial=-1) + 1, np.int64)
    if outcomes and len(rows) == len(table):
        people[rows] = linked_groups(subjects, paths)
    for name, outcome in outcomes.items():
        results["methods"][name] |= outcome.figures(people, outcomes, {})
    # Its protocols, but for random, never put a known person on both sides.
    apart = all(subjects) and results["settings"]["protocol"] != "random"
    seen = {"images": 0, "of": len(set(paths))} if apart else None
    return results | {
        "data_set": names.kind_of(paths),
        "faces": len(people),
        "seen_in_training": seen,
    }
