"""Opens runs and models of earlier formats.

Reading such a run changes nothing in it: the upgrade is applied to a temporary folder of links.
Going on with a run of format 3 upgrades it in place. Earlier ones cannot go on.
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
from spdrf.data.identities import Identities, Seen, keys_of_rows
from spdrf.net import methods, nets
from spdrf.net.backend import Message
from spdrf.net.plugins import HEADS, RULES
from spdrf.net.prototxt import PaceParameter, parse_prototxt
from spdrf.net.recipe import method_blocks, pace_digest
from spdrf.net.scoring_net import scoring_net
from spdrf.net.views import scoring_views
from spdrf.rules import Method
from spdrf.run.outcomes import Outcome
from spdrf.run.pace_folder import PaceFolder, reading
from spdrf.run.run_folder import BLOCK, FORMAT, SCORING_NET, RunFolder
from spdrf.stats.splits import linked_groups


def open_run(path: Path) -> RunFolder:
    """For reading."""
    run = RunFolder(path)
    stored = run.settings()["format"]
    if stored == FORMAT:
        return run
    lease = tempfile.TemporaryDirectory()
    view = RunFolder(Path(lease.name), lease)

    def link(entry: Path, copy: Path, depth: int) -> None:
        if not (depth and entry.is_dir()):
            return copy.symlink_to(entry)
        copy.mkdir(exist_ok=True)
        for inner in entry.glob("[!.]*"):
            link(inner, copy / inner.name, depth - 1)

    link(path.absolute(), view.path, 4 if stored == 1 else 2)  # As deep as the upgrade writes.
    _upgrade(view)
    return view


def why_closed(run: RunFolder) -> str | None:
    """Why that run cannot go on."""
    settings = run.settings()
    if settings["format"] >= 3 and not settings.get("old_rules"):
        return None
    return (
        "its run began before version 0.3, which splits and trains otherwise, so it cannot go on. "
        "It still opens for predict, evaluate, report, export and --weights"
    )


def upgrade_in_place(run: RunFolder) -> None:
    if run.exists and run.settings()["format"] < FORMAT:
        with run.writing_summaries():
            _upgrade(run)


def add_scoring_nets(run: RunFolder) -> None:
    """For each method that has none yet, unless a file that it is made from is damaged."""
    for folder in (file.parent for file in list(run.path.glob(f"*/{BLOCK}"))):
        if not (folder / SCORING_NET).exists():
            with suppress(SpdrfError):
                net = scoring_net_of(run.block(folder.name), run.net())
                write_text(folder / SCORING_NET, str(net))


def scoring_net_of(method: Method, net: Message) -> Message:
    """For a model that does not store it. Its head can only be one of the package's."""
    if method.head not in HEADS.ours:
        raise SpdrfError(f"method {method.name} needs the head {method.head} in the package")
    head = HEADS.of(method, {})
    return scoring_net(head.attach(deepcopy(net)), nets.features_of(net), head, method.median)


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
    return Seen(rows) | Seen.named([x["path"] for x in trained], [x["subject"] for x in trained])


def _seen_in_its_data(run: RunFolder, pace: PaceFolder) -> Seen | None:
    """For a run whose tables name no training face: that with a test set, or with none."""
    training, settings = pace.column("training"), run.settings()
    with suppress(SpdrfError):
        source = Path(run.read_json("results.json")["data"])
        faces = load_faces(source, settings["face_size"], run.framing())
        if len(faces) + (settings.get("test_faces") or 0) == len(training):
            return Identities(faces).of(training[: len(faces)])
    log.warning(
        f"the model in {pace.path.resolve()} does not record its training faces, and its data is "
        "not where it was, so a test on those faces cannot be refused"
    )
    return None


def _upgrade(run: RunFolder) -> None:
    """Each step may be repeated, and settings.json changes last."""
    settings = run.settings()
    if (stored := settings["format"]) == FORMAT:
        return
    if stored == 1:
        _upgrade_format_1(run)
    for file in list(run.path.glob(f"*/{BLOCK}")):
        with suppress(DamagedError):  # Using that method says so, and its command repairs it.
            run.write_method(_with_stages(run.block(file.parent.name)))
    add_scoring_nets(run)
    upgraded = {name: x for name, x in settings.items() if name not in ("parts", "old_rules")}
    upgraded["format"] = FORMAT
    if stored < 3:
        upgraded["views"] = list(map(asdict, scoring_views([], mirror=True, most=None)))
        upgraded["labels_are_ages"] = _labels_are_ages(run)
    with suppress(SpdrfError):  # Its digest took in the revision of its weights.
        pace = parse_prototxt(run.path / "recipe/pace.prototxt", PaceParameter())
        if "@" in pace.weights:
            upgraded["pace"] = pace_digest(pace)
    with suppress(SpdrfError):  # A model opens without this file.
        results = run.read_json("results.json")
        results = _with_figures(run, results) if stored == 1 else results
        people = "known" if results.get("seen_in_training") else "unknown"
        later = dict.fromkeys(["test_data", "validation_data", "weights_revision"]) | {
            "precision": "",
            "people": people,
        }
        later |= {"skipped": [], "frozen_layers": []}
        run.write_json("results.json", later | results | {"settings": upgraded})
        upgraded = upgraded | {"frozen_layers": results.get("frozen_layers")}
    run.write_json("settings.json", upgraded)


def _with_stages(method: Method) -> Method:
    return replace(method, stages=tuple(RULES.of(method, {}).stages(method)))


def _labels_are_ages(run: RunFolder) -> bool:
    for scores in run.path.glob("*/fold-*/pace-*/scores.h5"):
        with suppress(DamagedError):
            labels = PaceFolder(scores.parent).column("given_label")
            return look_like_ages(labels.astype(np.float64))
    return True


def _upgrade_format_1(run: RunFolder) -> None:
    """It has only the paper's methods, which predict the mean and have no intervals."""
    pace = parse_prototxt(run.path / "recipe/pace.prototxt", PaceParameter())
    for name, method in methods.merged(method_blocks(pace), pace).items():
        if name in methods.PAPERS and (run.path / name).is_dir():
            run.write_method(_with_stages(method))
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


def _add(path: Path, datasets: Json) -> None:
    with replacing(path) as scratch:
        shutil.copyfile(path, scratch)
        with h5py.File(scratch, "r+") as file:
            file.update({name: values for name, values in datasets.items() if name not in file})


def _with_figures(run: RunFolder, results: Json) -> Json:
    """Its predictions.csv has the people that the intervals need."""
    table, defined = list(read_csv(run.path / "predictions.csv")), run.methods()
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
