"""Published figures, and every way in which a run departs from the experiment behind them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from spdrf.net import nets
from spdrf.net.backend import Message
from spdrf.net.recipe import BUILT_IN, load_recipe
from spdrf.net.recipe_fields import Field
from spdrf.reporting.reported_run import ReportedRun
from spdrf.run.results import Trained

# Releases of one data set differ by a few images. Further off, it is another data set.
SIZE_TOLERANCE = 0.02
SOLVER_SCHEDULE = ("max_iter", "lr_policy", "stepsize", "gamma", "momentum")
PACE_SCHEDULE = (
    "pretrain_steps",
    "last_pace_steps",
    "first_share",
    "share_step",
    "pace_rate_share",
    "steps_suit_faces",
)


@dataclass(frozen=True)
class Published:
    method: str
    mae: str
    source: str
    cs5: str = ""


@dataclass(frozen=True)
class Benchmark:
    data_set: str
    images: int
    protocol: str
    folds: int
    protocol_in_words: str
    figures: list[Published]
    test_images: int | None = None  # Of a published split.

    def is_data_of(self, run: ReportedRun) -> bool:
        near = abs(run.results.data.faces / self.images - 1) <= SIZE_TOLERANCE
        return bool(near and run.results.data.data_set == self.data_set and run.results.outcomes)


DRFS = "Shen et al., CVPR 2018"
DEX = "Rothe, Timofte and Van Gool, IJCV 2018"
MEAN_VARIANCE = "Pan et al., CVPR 2018"
MWR = "Shin, Lee and Kim, CVPR 2022"
PAPLHAM = "Paplham and Franc, arXiv 2307.04570"
IMDB = ", pre-trained on IMDB's faces"
BENCHMARKS = [
    Benchmark(
        "Morph II", 55134, "random", 5, "five random 80/20 splits",
        [
            Published("SP-DRFs", "1.99", "Ai, Pan and Ren, arXiv 1910.03244", "92.78"),
            Published("DRFs", "2.17", DRFS, "91.30"),
            Published("DEX", "3.25", DEX),
            Published("Mean-variance loss" + IMDB, "2.16", MEAN_VARIANCE),
            Published("MWR" + IMDB, "2.00", MWR),
        ],
    ),
    Benchmark(
        "FG-NET", 1002, "lopo", 82, "leave one person out",
        [
            Published("DRFs", "3.85", DRFS),
            Published("DEX", "4.63", DEX),
            Published("Mean-variance loss", "4.10", MEAN_VARIANCE),
            Published("DEX" + IMDB, "3.09", DEX),
            Published("Mean-variance loss" + IMDB, "2.68", MEAN_VARIANCE),
            Published("BridgeNet" + IMDB, "2.56", "Li et al., CVPR 2019"),
            Published("MWR" + IMDB, "2.23", MWR),
            Published("SA-LDL, by an unknown protocol", "2.15", "Wu et al., arXiv 2509.00450"),
        ],
    ),
    Benchmark(
        "UTKFace", 16433, "given", 1, "CORAL's split of ages 21 to 60",
        [
            Published("MWR", "4.37", MWR),
            Published("MiVOLO" + IMDB, "4.23", "Kuprashevich and Tolstykh, arXiv 2307.04616"),
        ],
        test_images=3287,
    ),
    Benchmark(
        "UTKFace", 23708, "Paplham and Franc's", 0, "the splits of Paplham and Franc",
        [Published("Cross-entropy", "4.38", PAPLHAM), Published("FaRL", "3.87", PAPLHAM)],
    ),
]  # fmt: skip


def other_sizes(run: ReportedRun) -> list[int]:
    """Of the published data sets that it only shares its file names with."""
    named = [x for x in BENCHMARKS if x.data_set == run.results.data.data_set]
    is_other = run.results.outcomes and not any(x.is_data_of(run) for x in named)
    return [x.images for x in named] if is_other else []


def differences(run: ReportedRun, benchmark: Benchmark) -> list[str]:
    found = _of_protocol(run, benchmark)
    if benchmark.data_set == "UTKFace":
        return [*found, "Their methods are not forests, and have other backbones and schedules."]
    return found + _of_model(run) + _of_schedule(run)


def _of_protocol(run: ReportedRun, benchmark: Benchmark) -> list[str]:
    settings, found = run.results.settings, []
    if run.results.data.faces != benchmark.images:
        found.append(f"Data: {run.results.data.faces} images; theirs has {benchmark.images}.")
    if (settings["protocol"], settings["folds"]) != (benchmark.protocol, benchmark.folds):
        found.append(
            f"Protocol: {settings['protocol']}, with {settings['folds']} folds; theirs is "
            f"{benchmark.protocol_in_words}."
        )
    elif (tested := max(len(x.row) for x in run.results.outcomes.values())) != (
        benchmark.test_images or tested
    ):
        found.append(f"Test set: {tested} images; theirs has {benchmark.test_images}.")
    elif benchmark.test_images:
        found.append("Training: copies of test photographs are left out; their list has some.")
    elif benchmark.protocol == "random":
        found.append("Protocol: the same, but our own random splits, not their lists.")
    for method in run.results.outcomes:
        if (done := len(run.results.methods[method].folds)) < settings["folds"]:
            found.append(f"Folds: {method} has finished only {done} of {settings['folds']}.")
    if settings["label_noise"]:
        found.append(f"Labels: {settings['label_noise']:.0%} of the training labels are random.")
    if settings.get("validation"):
        found.append(f"Training: {settings['validation']:.0%} of the people only validate.")
    return found


def _of_model(run: ReportedRun) -> list[str]:
    trained, given = run.results.origin, run.definitions
    assert isinstance(trained, Trained) and given
    weights, found = trained.weights or "random", []
    if re.search(r"vgg[-_]?face.*\.", Path(weights).name, re.IGNORECASE):
        found.append(f"Weights: {weights}, which by its name is VGG-FACE's, like theirs.")
    else:
        found.append(f"Weights: {weights}; theirs are VGG-FACE's, trained on faces.")
    if frozen := trained.frozen_layers:
        found.append(
            f"Fine-tuning: {frozen[0]} to {frozen[-1]} are frozen; they train every layer."
        )
    paper = load_recipe(BUILT_IN / "vgg_face").net
    ours, theirs = (
        [x.name for x in nets.layers_of(net, *nets.FILLED)] for net in (given.net, paper)
    )
    if ours != theirs:
        listed = ", ".join(ours if len(ours) <= len(theirs) else [*ours[:2], "...", *ours[-3:]])
        found.append(f"Net: its weighted layers are {listed}; theirs is VGG-16 to fc7.")
    for kind, field in (
        (nets.FACE_DATA, "face_param"),
        (nets.FACE_DATA, "sample_param"),
        (nets.ROUTING, "forest_param"),
        (nets.LOSS, "capped_likelihood_param"),
    ):
        own, other = (getattr(nets.layers_of(net, kind)[0], field) for net in (given.net, paper))
        skipped = ("mean_value", "scale", "source", "seed")
        found += _of_fields(
            kind, own, other, [x.name for x in own.DESCRIPTOR.fields if x.name not in skipped]
        )
    framing = given.framing
    align = framing.align if framing else "unrecorded"
    return [*found, f"Alignment: {align}, to our own template; theirs is by MTCNN."]


def _of_schedule(run: ReportedRun) -> list[str]:
    paper = load_recipe(BUILT_IN / "vgg_face")
    if not (own := run.definitions and run.definitions.recipe):
        return ["Schedule: unknown, since the run's copy of its recipe cannot be read."]
    return [
        *_of_fields("Solver", own.solver, paper.solver, SOLVER_SCHEDULE),
        *_of_fields("Paces", own.pace, paper.pace, PACE_SCHEDULE),
        "Loss: the authors' released code minimises squared error, so its rate does not carry "
        "over. Ours is our own, as are the leaves' variance floor and epsilon.",
        "Checkpoint: never chosen on test faces; the authors' Caffe scripts report the best there.",
    ]


def _of_fields(title: str, ours: Message, theirs: Message, fields: Sequence[str]) -> list[str]:
    def shown(message: Message, name: str) -> str:
        return Field(name, [message], message.DESCRIPTOR.fields_by_name[name]).get() or "unset"

    changes = [
        f"{name} {shown(ours, name)}, not {shown(theirs, name)}"
        for name in fields
        if getattr(ours, name) != getattr(theirs, name)
    ]
    return [f"{title}, against the paper's recipe: {'; '.join(changes)}."] if changes else []
