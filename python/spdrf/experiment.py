"""A whole run: every method on every fold of one data set."""

import hashlib
import itertools
import operator
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spdrf import backend, paces, splits, synthetic
from spdrf.backend import Hardware, Message
from spdrf.errors import SpdrfError
from spdrf.faces import Faces
from spdrf.files import cache_folder, write_text
from spdrf.learner import Learner
from spdrf.preparation import DEFAULT_SIDE, faces_of_size
from spdrf.pretrained import Pretrained, read_pretrained
from spdrf.progress import Progress
from spdrf.recipe import Recipe, load_recipe
from spdrf.results import write_results
from spdrf.run_folder import METHODS, Json, RunFolder
from spdrf.selection import pace_shares


def train(
    data: Path | str | None = None,
    recipe: Path | str | None = None,
    out: Path | str | None = None,
    *,
    weights: Path | str | None = None,
    methods: Sequence[str] | str = METHODS,
    protocol: str | None = None,
    folds: int | None = None,
    fold: int | None = None,
    seed: int = 0,
    label_noise: float | None = None,
    hardware: Hardware | None = None,
    quiet: bool = False,
) -> Json:
    """Train and test, or resume doing so, and return what results.json holds.

    The arguments are the options of `spdrf train`.
    """
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",")]
    methods, hardware = list(dict.fromkeys(methods)), hardware or Hardware()
    seed = operator.index(seed)  # JSON cannot hold NumPy's numbers.
    if label_noise is None:
        label_noise = synthetic.MISLABELLED_SHARE if data is None else 0.0
    _check_options(data, recipe, methods, seed, label_noise)
    if protocol is None and folds is None and fold is None:
        fold = 0
    protocol = protocol or "subject"

    backend.log_to(os.devnull)
    hardware.activate()
    chosen = load_recipe(recipe or "demo")
    if data is None:
        faces = synthetic.synthetic_faces(chosen.face_size or DEFAULT_SIDE, seed)
    else:
        faces = faces_of_size(Path(data), chosen.face_size)
    held_out = splits.held_out_rows(protocol, folds, faces.subjects, faces.photos, seed)
    if fold is not None and not 0 <= fold < len(held_out):
        raise SpdrfError(f"there is no fold {fold}: they are numbered 0 to {len(held_out) - 1}")
    source = weights or chosen.default_weights
    pretrained = read_pretrained(str(source)) if source else None
    learner = Learner(chosen, faces, pretrained, hardware)

    settings = {
        "data": faces.digest,
        "face_size": faces.side,
        "weights": pretrained and pretrained.digest(),
        "net": _digest(learner.net),
        "solver": _digest(chosen.solver),
        "pace": _digest(chosen.pace),
        "paces": len(pace_shares(chosen.pace.first_share, chosen.pace.share_step)),
        "protocol": protocol,
        "folds": len(held_out),
        "seed": seed,
        "label_noise": float(label_noise),
    }
    inputs = {
        "data": str(data or "synthetic"),
        "recipe": str(recipe or "demo"),
        "weights": pretrained and pretrained.name,
        "device": "cpu" if hardware.gpu is None else f"gpu {hardware.gpu}",
    }
    run = RunFolder(Path(out)) if out else _default_folder(chosen, settings)
    with run.locked(), Progress(quiet) as progress:
        run.claim(settings)
        backend.log_to(run.path / "caffe.log")
        write_text(run.net, str(learner.net))
        for file in chosen.files.values():
            write_text(run.path / "recipe" / file.name, file.read_text(encoding="utf-8-sig"))
        progress.say(_describe_data(data, faces, label_noise))
        progress.say(_describe_net(learner, chosen, pretrained))
        del pretrained  # The learner keeps only the layers that it uses.

        numbers = range(len(held_out)) if fold is None else [fold]
        plans = {number: list(paces.plan(chosen, run, number, methods)) for number in numbers}
        steps = sum(p.steps for plan in plans.values() for p in plan if not p.folder.finished)
        progress.say(
            f"Run: {len(plans)} of {len(held_out)} folds by protocol {protocol}, "
            f"{steps} solver steps to go, in {run.path}"
        )
        if steps and learner.caches:
            learner.start(seed)
            learner.warm_cache()  # Before the clock starts, or the ETA would be far off.
        progress.begin(steps)
        for number, plan in plans.items():
            training = np.ones(len(faces), bool)
            training[held_out[number]] = False
            fold_seed = int(np.random.default_rng([seed, number]).integers(2**63))
            labels = splits.with_label_noise(faces.labels, training, label_noise, fold_seed)
            this_fold = paces.Fold(number, training, labels, fold_seed)
            paces.run_fold(learner, chosen, this_fold, plan, progress)
        results = write_results(run, faces, held_out, inputs)
        progress.say(_describe_results(results, run))
    return results


def _check_options(
    data: object, recipe: object, methods: Sequence[str], seed: int, label_noise: float
) -> None:
    if data is not None and recipe is None:
        raise SpdrfError(
            "choose a --recipe for your data: vgg16_frozen suits a CPU, vgg_face a GPU"
        )
    if not methods or not set(methods) <= set(METHODS):
        raise SpdrfError(f"methods must be among {', '.join(METHODS)}, not '{','.join(methods)}'")
    if not 0 <= seed < 2**32:
        raise SpdrfError("the seed must be at least 0 and below 2^32")
    if not 0 <= label_noise <= 1:
        raise SpdrfError("label noise is a share, from 0 to 1")


def _digest(message: Message) -> str:
    return hashlib.sha256(message.SerializeToString(deterministic=True)).hexdigest()


def _default_folder(recipe: Recipe, settings: Json) -> RunFolder:
    """runs/RECIPE, or runs/RECIPE-2 and so on if that holds another run."""
    name = recipe.folder.resolve().name
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    folders = (RunFolder(Path("runs", name)) for name in names)
    return next(folder for folder in folders if not folder.conflict(settings))


def _describe_data(source: object, faces: Faces, label_noise: float) -> str:
    text = f"Data: {len(faces)} faces of {source}"
    if source is None:
        text = f"Data: {len(faces)} SYNTHETIC faces, which say nothing of accuracy on real ones"
    elif not all(faces.subjects):
        text += "; their people are unknown, so one person can be in both training and test"
    return text + (f"; {label_noise:.0%} of training labels are random" if label_noise else "")


def _describe_net(learner: Learner, recipe: Recipe, pretrained: Pretrained | None) -> str:
    lines = [f"Recipe: {recipe.folder}"]
    if pretrained:
        lines.append(f"Loaded from {pretrained.name}: {' '.join(learner.loaded)}")
        lines.append(f"New layers: {' '.join(learner.new) or 'none'}")
        if pretrained.mean:
            lines.append("The input's mean and scale are those of these weights")
    if learner.cut and learner.caches:
        lines.append(
            f"Frozen up to {' and '.join(learner.cut.shapes)}: {recipe.pace.cached_views} views of "
            f"each face are computed once, and take {learner.cache_gb:.2f} GB in {cache_folder()}"
        )
    elif learner.cache_gb:
        lines.append(
            f"The frozen layers run at every step: a cache would take {learner.cache_gb:.1f} GB, "
            "more than cache_limit_gb in pace.prototxt"
        )
    return "\n".join(lines)


def _describe_results(results: Json, run: RunFolder) -> str:
    lines = [""]
    for method, result in results["methods"].items():
        if result["n"]:
            lines.append(
                f"{method:<9}  MAE {result['mae']:.3f}  CS(5) {result['cs5']:.1f}%  "
                f"on {result['n']} test images"
            )
    return "\n".join([*lines, f"Wrote results.json and predictions.csv in {run.path}"])
