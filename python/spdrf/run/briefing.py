"""What a run says before its long work: the data, the net, and the time and disk it will take."""

import math
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass

from spdrf.base.files import cache_folder
from spdrf.data import names
from spdrf.data.faces import NO_FACE, REMARK, SKIPPED, Faces
from spdrf.data.inventory import HOW_CUT, NOTES_SHOWN
from spdrf.net import nets, timing
from spdrf.net.backend import Message, precision_of, proto
from spdrf.run.experiment import Experiment
from spdrf.run.paces import is_kept, keeps_whole
from spdrf.run.schedule import Schedule

SECONDS_OF_TIMING = 0.15
FORWARD_SHARE_OF_A_STEP = 1 / 3
# What a rehearsal leaves out: reading features, and making each solver run's nets and files.
CACHE_BYTES_A_SECOND, SECONDS_A_SOLVER_RUN = 1e10, 0.03
# weights.h5 and scores.h5, and what each solver run writes besides.
BYTES_A_FACE, BYTES_A_PACE = 40, 100_000
CARD_BYTES_A_FACE = 160
LAYERS_NAMED = 20


@dataclass
class Workload:
    """The work that a run has left."""

    steps: int = 0
    scorings: int = 0
    size: int = 0
    solver_runs: int = 0

    @staticmethod
    def of(experiment: Experiment, schedules: Iterable[Schedule]) -> "Workload":
        work, settings = Workload(), experiment.settings | experiment.facts
        for schedule in schedules:
            learner = experiment.learner_of(schedule.method)
            work.steps += schedule.steps_left
            for pace in schedule.work:
                runs = pace.solver_runs_left
                work.solver_runs += runs
                work.scorings += runs * len(learner.views_of(schedule.method))
                work.size += runs * (BYTES_A_FACE * len(experiment.faces) + BYTES_A_PACE)
                if runs and not pace.parts and is_kept(schedule, pace):
                    whole = keeps_whole(schedule, pace, settings, learner)
                    work.size += learner.bytes_of(whole) + CARD_BYTES_A_FACE * len(experiment.faces)
        if work.steps:  # Two snapshots with their momentum, and a third being written.
            work.size += 6 * experiment.learner.bytes_of(whole=not experiment.learner.cached_views)
        return work


def rehearse(experiment: Experiment, work: Workload) -> tuple[float, float]:
    """Run a few steps on random input, which also shows any mistake in the solver.

    Returns the seconds that the work will take, and those of the frozen features that are missing.
    """
    learner, faces = experiment.learner, len(experiment.faces)
    net = deepcopy(learner.net)
    for layer in nets.layers_of(net, nets.FACE_DATA):
        layer.face_param.face_size = experiment.faces.side
    caching = 0.0
    if learner.trunk and (store := learner.feature_store()):
        if missing := store.count_missing(experiment.faces):
            trunk = store.net_for(0)
            trunk.layer[0].face_param.face_size = experiment.faces.side
            seconds, batch = _time(experiment, trunk, forward_only=True)
            caching = seconds * missing / batch
        net = learner.trunk.rest_of(net)
    seconds, batch = _time(experiment, net, forward_only=False)
    scoring_steps = work.scorings * math.ceil(faces / batch) * FORWARD_SHARE_OF_A_STEP
    reading = batch * 4 * learner.trunk.row_length / CACHE_BYTES_A_SECOND if learner.trunk else 0
    return (
        seconds * (work.steps + scoring_steps)
        + reading * (work.steps + scoring_steps / FORWARD_SHARE_OF_A_STEP)
        + SECONDS_A_SOLVER_RUN * work.solver_runs
    ), caching


def _time(experiment: Experiment, net: Message, forward_only: bool) -> tuple[float, int]:
    hardware, settings = experiment.options.hardware, experiment.learner.solver_settings()
    stepper = timing.Stepper(timing.with_random_input(net), forward_only, hardware, settings)
    times = [stepper.seconds_a_step(1)]
    while sum(times) < SECONDS_OF_TIMING:
        times.append(stepper.seconds_a_step(1))
    return sum(times) / len(times), stepper.batch_size


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{math.ceil(seconds)} s"


def describe_faces(faces: Faces, source: object) -> str:
    kind = names.kind_of(faces.paths)
    labelled = f"labelled {faces.labels.min():g} to {faces.labels.max():g}"
    return f"{len(faces)} faces of {source}, {labelled}" + f", named as in {kind}" * bool(kind)


def remarks_on(faces: Faces) -> list[str]:
    said = faces.noted(REMARK)
    for kind, words in (
        (NO_FACE, "no face found in {}, which are kept whole"),
        (SKIPPED, "{} lines or images skipped"),
    ):
        if noted := faces.noted(kind):
            listed = ", ".join(noted[:NOTES_SHOWN]) + ", ..." * (len(noted) > NOTES_SHOWN)
            said.append(f"{words.format(len(noted))} ({listed})")
    return said


def describe_data(experiment: Experiment) -> str:
    options, faces = experiment.options, experiment.faces
    said = [describe_faces(faces, options.data), *remarks_on(faces)]
    if options.data is None:
        said[0] = f"{len(faces)} SYNTHETIC faces, which say nothing of accuracy on real ones"
    if not faces.labels_are_ages:
        mirrors = nets.face_settings(experiment.learner.net, "TRAIN").mirror
        said.append(f"the labels are not ages{', so faces are not mirrored' * (not mirrors)}")
    if experiment.protocol == "given":
        said += _of_given_split(experiment)
    if options.data and experiment.protocol != "none" and not all(faces.subjects):
        whose = "some of their" if any(faces.subjects) else "their"
        said.append(f"{whose} people are unknown, so one person can be in both training and test")
    if options.data and faces.framing:
        said.append(f"faces {HOW_CUT[faces.framing.align]}")
    if copies := len(faces) - 1 - int(experiment.sides.copies.max()):
        said.append(f"{copies} are copies of others, and are never on both sides of a split")
    if experiment.validation_share:
        said.append(f"{experiment.validation_share:.0%} of the training people only validate")
    if options.label_noise:
        said.append(f"{options.label_noise:.0%} of training labels are random")
    return "Data: " + "; ".join(said)


def _of_given_split(experiment: Experiment) -> list[str]:
    fold, sides, test_data = experiment.fold(0), experiment.sides, experiment.options.test_data
    if experiment.fold_count > 1:
        return [f"the label file gives {experiment.fold_count} folds"]
    said = [
        f"the label file marks {fold.test.sum()} to test and {sides.validation.sum()} to validate"
    ]
    if test_data:
        said = [f"{fold.test.sum()} of them are the test set {test_data}"]
    if copies := int((~(fold.training | fold.validation | fold.test | sides.unused)).sum()):
        said.append(f"{copies} copies of test photographs are left out of training")
    return said


def _some(layers: list[str]) -> str:
    if len(layers) > LAYERS_NAMED:
        return f"{len(layers)} layers, from {layers[0]} to {layers[-1]}"
    return " ".join(layers) or "none"


def describe_net(experiment: Experiment) -> str:
    learner, card = experiment.learner, experiment.start_card
    changes = "".join(f", {name}={value}" for name, value in experiment.options.changes)
    lines = [f"Recipe: {experiment.recipe.folder}{changes}"]
    if experiment.weights_name:
        source = experiment.weights_name
        if card:
            source += f" (method {card.method.name}, fold {card.fold})"
        elif experiment.weights_revision:
            source += f" (revision {experiment.weights_revision[:10]})"
        lines.append(f"Loaded from {source}: {_some(learner.loaded)}")
        lines.append(f"New layers: {_some(learner.new)}")
        if experiment.weights_set_input:
            lines.append("The input's mean and scale are those of these weights")
        theirs, ours = card and card.framing, experiment.faces.framing
        if theirs and theirs.eyes and ours and theirs.eyes != ours.eyes:
            lines.append(
                "These faces were cut otherwise than theirs; photographs would be cut alike"
            )
    if learner.net.precision == proto.NetParameter.BF16 and precision_of(learner.net) != "bf16":
        lines.append("This processor has no bf16, so the run computes in fp32 and records that")
    if learner.trunk and learner.cached_views:
        lines.append(
            f"Frozen up to {' and '.join(learner.trunk.outputs)}: {learner.cached_views} views of "
            f"each face are computed once, and take {learner.cached_views * learner.view_gb:.2f} "
            f"GB in {cache_folder()}"
        )
    elif learner.trunk and experiment.recipe.pace.cached_views:
        lines.append(
            f"The frozen layers run at every step: each cached view would take "
            f"{learner.view_gb:.1f} GB, too much for cache_limit_gb in pace.prototxt"
        )
    return "\n".join(lines)
