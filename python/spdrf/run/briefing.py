"""What a run says before its long work: the data, the net, and the time and disk it will take."""

import math
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass

from spdrf.base.files import cache_folder
from spdrf.data import names
from spdrf.data.inventory import HOW_CUT, NOTES_SHOWN
from spdrf.net import frozen, nets, timing
from spdrf.net.backend import Message
from spdrf.run.experiment import Experiment
from spdrf.run.paces import keeps_whole
from spdrf.run.schedule import Schedule

SECONDS_OF_TIMING = 0.15
FORWARD_SHARE_OF_A_STEP = 1 / 3
# weights.h5 and scores.h5, and what each solver run writes besides.
BYTES_A_FACE, BYTES_A_PACE = 40, 50_000


@dataclass
class Workload:
    """The work that a run has left."""

    steps: int = 0
    scorings: int = 0
    size: int = 0

    @staticmethod
    def of(experiment: Experiment, schedules: Iterable[Schedule]) -> "Workload":
        work = Workload()
        for schedule in schedules:
            learner, last = experiment.learner_of(schedule.method), schedule.paces[-1]
            work.steps += schedule.steps_left
            for pace in schedule.work:
                runs = pace.solver_runs_left
                work.scorings += runs * (1 + schedule.method.average_mirror)
                work.size += runs * (BYTES_A_FACE * len(experiment.faces) + BYTES_A_PACE)
                if runs and not pace.parts and (pace is last or pace.number == 0):
                    whole = keeps_whole(schedule, pace, len(experiment.held_out), learner)
                    work.size += learner.bytes_of(whole)
        if work.steps:  # Two snapshots with their momentum, and a third being written.
            work.size += 6 * experiment.learner.bytes_of(whole=not experiment.learner.views)
        return work


def rehearse(experiment: Experiment, work: Workload) -> tuple[float, float]:
    """Run a few steps on random input, which also shows any mistake in the solver.

    Returns the seconds that the work will take, and those of the cache if it is not there yet.
    """
    learner, faces = experiment.learner, len(experiment.faces)
    net = deepcopy(learner.net)
    for layer in nets.layers_of(net, nets.FACE_DATA):
        layer.face_param.face_size = experiment.faces.side
    caching = 0.0
    if learner.cut and learner.views:
        seconds, batch = _time(experiment, frozen.trunk_net(net, learner.cut, 0), forward_only=True)
        caching = seconds * learner.views * faces / batch
        net = frozen.head_net(net, learner.cut)
    seconds, batch = _time(experiment, net, forward_only=False)
    scoring_steps = work.scorings * math.ceil(faces / batch) * FORWARD_SHARE_OF_A_STEP
    return seconds * (work.steps + scoring_steps), caching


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


def describe_data(experiment: Experiment) -> str:
    options, faces = experiment.options, experiment.faces
    text = f"Data: {len(faces)} faces of {options.data}"
    text += f", labelled {faces.labels.min():g} to {faces.labels.max():g}"
    if kind := names.kind_of(faces.paths):
        text += f", named as in {kind}"
    if options.data is None:
        text = f"Data: {len(faces)} SYNTHETIC faces, which say nothing of accuracy on real ones"
    elif options.test_data:
        fold = experiment.fold(0)
        text += f"; {fold.test.sum()} of them are the test set {options.test_data}"
        if copies := int((~(fold.training | fold.validation | fold.test)).sum()):
            text += f"; {copies} copies of test photographs are left out of training"
    if options.data and options.protocol != "none" and not all(faces.subjects):
        text += "; their people are unknown, so one person can be in both training and test"
    if options.data and faces.framing:
        text += f"; faces {HOW_CUT[faces.framing.align]}"
    if faceless := [what for kind, what in faces.notes if kind == "no face"]:
        listed = ", ".join(faceless[:NOTES_SHOWN]) + ", ..." * (len(faceless) > NOTES_SHOWN)
        text += f"; no face found in {len(faceless)}, which are kept whole ({listed})"
    if copies := len(faces) - len(set(faces.photos)):
        text += f"; {copies} are copies of others, and stay on their side of each split"
    if experiment.validation_share:
        text += f"; {experiment.validation_share:.0%} of the training people only validate"
    noise = options.label_noise
    return text + (f"; {noise:.0%} of training labels are random" if noise else "")


def describe_net(experiment: Experiment) -> str:
    learner = experiment.learner
    lines = [f"Recipe: {experiment.recipe.folder}"]
    if experiment.weights_name:
        lines.append(f"Loaded from {experiment.weights_name}: {' '.join(learner.loaded)}")
        lines.append(f"New layers: {' '.join(learner.new) or 'none'}")
        if experiment.weights_set_input:
            lines.append("The input's mean and scale are those of these weights")
    if learner.cut and learner.views:
        lines.append(
            f"Frozen up to {' and '.join(learner.cut.shapes)}: {learner.views} views of each face "
            f"are computed once, and take {learner.views * learner.view_gb:.2f} GB "
            f"in {cache_folder()}"
        )
    elif learner.cut and experiment.recipe.pace.cached_views:
        lines.append(
            f"The frozen layers run at every step: each cached view would take "
            f"{learner.view_gb:.1f} GB, too much for cache_limit_gb in pace.prototxt"
        )
    return "\n".join(lines)
