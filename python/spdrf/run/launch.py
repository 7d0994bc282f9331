"""Opens a run, and carries out its solver runs here or in workers."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.base.files import require_space, write_text
from spdrf.base.progress import Progress
from spdrf.data.face_store import framing_of
from spdrf.net.recipe import find_recipe
from spdrf.run import briefing, migration
from spdrf.run.experiment import Experiment
from spdrf.run.inputs import Inputs
from spdrf.run.jobs import Job, Workers, spread
from spdrf.run.options import Options
from spdrf.run.repair import reopen_if_damaged
from spdrf.run.run_folder import RunFolder, refusal
from spdrf.run.schedule import Schedule


@dataclass(frozen=True)
class Run:
    experiment: Experiment
    folder: RunFolder
    folds: Sequence[int]
    scores_only: bool  # Stop before each method's last pace, the one that trains its model.
    seconds: float = 0  # That its solver runs will take in one job.

    def schedule(self, method: str, fold: int) -> Schedule:
        whole = self.experiment.schedule(self.folder, method, fold)
        return replace(whole, paces=whole.paces[:-1]) if self.scores_only else whole

    def schedules(self) -> Iterator[Schedule]:
        """Made as they are needed, since each holds a few values for every face."""
        for fold, method in itertools.product(self.folds, self.experiment.methods):
            yield self.schedule(method, fold)


@contextmanager
def begun(
    options: Options,
    out: Path | None,
    fold: int | None,
    progress: Progress,
    scores_only: bool = False,
    sibling: Run | None = None,
) -> Iterator[Run]:
    """Check what can be checked, claim the folder, and say what is to come.

    A `sibling` is an earlier run of the same command, with which it shares what it can.
    """
    inputs = sibling.experiment.inputs if sibling else Inputs()
    experiment, folder = (
        _in_folder(options, out, inputs) if out else _in_default_folder(options, inputs)
    )
    folds = experiment.default_folds() if fold is None else [experiment.fold(fold).number]
    experiment.refuse_weights_that_saw_the_test(folds)
    experiment.groups  # noqa: B018  Refuses an unknown column.
    run = Run(experiment, folder, folds, scores_only)
    migration.upgrade_in_place(folder)
    with folder.claimed(experiment.settings, experiment.facts, list(experiment.methods.values())):
        progress.log_to(folder.path / "spdrf.log")
        _write_definitions(run, sibling)
        tell = progress.record if sibling else progress.say
        tell(briefing.describe_data(experiment))
        tell(briefing.describe_net(experiment))
        for schedule in run.schedules():
            reopen_if_damaged(folder, schedule)
        work = briefing.Workload.of(experiment, run.schedules())
        tell(
            f"Run: {len(folds)} of {experiment.fold_count} folds by protocol "
            f"{experiment.protocol}, {work.steps} solver steps to go, in {folder.path}"
        )
        if work.steps:
            require_space(folder.path, work.size, "the run")
        if work.steps and options.workers_gpu is None:  # Or only the workers can time and cache.
            training, caching = briefing.rehearse(experiment, work)
            tell(
                f"Estimate: {work.size / 1e9:.2g} GB, and {briefing.duration(training)} in one job"
                + (f", after {briefing.duration(caching)} for the frozen layers" if caching else "")
            )
            if experiment.learner.trunk_is_constant:
                experiment.learner.warm_cache()  # Before the clock starts, and on every core.
            run = replace(run, seconds=training)
        experiment.rest()
        yield run


def _write_definitions(run: Run, sibling: Run | None) -> None:
    experiment, folder = run.experiment, run.folder
    write_text(folder.net_file, str(experiment.learner.net))
    write_text(folder.path / "framing.json", framing_of(experiment.faces).to_json())
    for name, text in experiment.recipe.texts.items():
        write_text(folder.path / "recipe" / name, text)

    def frozen(of: Experiment) -> object:
        return of.settings["weights"], of.learner.constant

    def write(path: Path) -> None:
        if sibling and frozen(sibling.experiment) == frozen(experiment):
            with suppress(OSError):  # Not every file system has links.
                return os.link(sibling.folder.constant_layers(), path)
        experiment.learner.save_constant_layers(path)

    if experiment.learner.constant:
        folder.keep_constant_layers(write)


def carry_out(runs: Sequence[Run], workers: Workers, progress: Progress) -> None:
    seconds = sum(run.seconds for run in runs)
    if runs[0].experiment.learner.trains_only_a_head:
        jobs = sum(len(run.folds) * len(run.experiment.methods) for run in runs)
        workers = workers.for_heads(jobs, seconds)
    count = workers.count or 1
    if seconds and (len(runs) > 1 or count > 1) and not workers.scheduler:
        progress.say(
            f"Training {f'{len(runs)} runs ' * (len(runs) > 1)}in {count} job{'s' * (count > 1)}"
            f"{' at once' * (count > 1)}: about {briefing.duration(seconds / count)}"
        )
    steps = sum(schedule.steps_left for run in runs for schedule in run.schedules())
    progress.begin(steps, shows_paces=sum(len(run.folds) for run in runs) == 1)
    if not workers.in_process:
        return _in_workers(runs, workers, progress)
    for run in runs:
        progress.log_to(run.folder.path / "spdrf.log")
        for schedule in run.schedules():
            run.experiment.carry_out(run.folder, schedule, progress)
        run.experiment.rest()


def _in_workers(runs: Sequence[Run], workers: Workers, progress: Progress) -> None:
    needs: dict[Job, Job | None] = {}
    pending: dict[Job, tuple[Run, int]] = {}
    for run in runs:
        options = run.experiment.options.portable(run.experiment.recipe.folder)
        path, settings = run.folder.path.absolute(), run.experiment.settings
        contents = repr((settings, run.experiment.methods))
        inputs = repr([settings[name] for name in ("data", "splits", "weights")])
        for schedule in run.schedules():
            if not all(pace.folder.finished for pace in schedule.work):
                job = Job(
                    options, contents, inputs, path, schedule.method.name, schedule.fold.number
                )
                needed = replace(job, method=schedule.method.pretrainer)
                needs[job] = None if needed == job else needed
                pending[job] = run, schedule.steps_left

    def show(job: Job) -> None:
        run, steps = pending[job]
        progress.log_to(run.folder.path / "spdrf.log")
        progress.advance(steps)
        for pace in run.schedule(job.method, job.fold).paces:
            progress.show(job.fold, job.method, pace.folder.row())

    spread(needs, workers, show)


def _in_folder(options: Options, out: Path, inputs: Inputs) -> tuple[Experiment, RunFolder]:
    if not RunFolder(out).exists and (conflict := RunFolder(out).conflict({}, [])):
        raise refusal(out, conflict)
    experiment = Experiment(replace(options, old_rules=migration.keeps_old_rules(out)), inputs)
    if conflict := _conflict(out, experiment):
        raise refusal(out, conflict)
    return experiment, RunFolder(out)


def _in_default_folder(options: Options, inputs: Inputs) -> tuple[Experiment, RunFolder]:
    """runs/RECIPE, or runs/RECIPE-2 and so on if that holds anything but this run."""
    name, by_rules = (
        find_recipe(options.recipe).resolve().name,
        {False: Experiment(options, inputs)},
    )
    for number in itertools.count(1):
        out = Path("runs", name if number == 1 else f"{name}-{number}")
        with suppress(SpdrfError):  # It may be no run at all.
            if (old := migration.keeps_old_rules(out)) not in by_rules:
                by_rules[old] = Experiment(replace(options, old_rules=old), inputs)
            if not _conflict(out, by_rules[old]):
                break
    return by_rules[old], RunFolder(out)


def _conflict(out: Path, experiment: Experiment) -> str | None:
    stored = migration.open_run(out) if RunFolder(out).exists else RunFolder(out)
    return stored.conflict(experiment.settings, list(experiment.methods.values()))
