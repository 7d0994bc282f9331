"""`spdrf train`: every method on every fold of a data set, then the results and the report."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from spdrf import reporting
from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json, require_space, write_text
from spdrf.base.progress import Progress
from spdrf.data import synthetic
from spdrf.data.face_store import framing_of
from spdrf.data.sources import Reading
from spdrf.net.backend import Hardware
from spdrf.net.recipe import find_recipe
from spdrf.run import briefing, migration
from spdrf.run.experiment import Experiment
from spdrf.run.jobs import Job, Workers, spread
from spdrf.run.options import DEFAULT_RECIPE, DEMO, Options
from spdrf.run.repair import reopen_if_damaged
from spdrf.run.results import describe_results, write_results
from spdrf.run.run_folder import RunFolder, refusal
from spdrf.run.schedule import Schedule


def train(
    data: Path | str | None = None,
    recipe: Path | str | None = None,
    out: Path | str | None = None,
    *,
    weights: Path | str | None = None,
    methods: Sequence[str] | str | None = None,
    protocol: str | None = None,
    folds: int | None = None,
    fold: int | None = None,
    test_data: Path | str | None = None,
    images: Path | str | None = None,
    columns: str | Mapping[str, str] | None = None,
    skip_bad: bool = False,
    validation: float | None = None,
    seed: int | Sequence[int] = 0,
    label_noise: float | None = None,
    hardware: Hardware | None = None,
    jobs: int | None = 1,
    gpus: Sequence[int] = (),
    scheduler: str | None = None,
    report: bool = True,
    quiet: bool = False,
) -> Json:
    """Train and test, or resume doing so, and return what results.json holds.

    The arguments are the options of `spdrf train`. Several seeds make a run each, in
    `out`/seed-N, and the result then has each one's under "seeds". `jobs=None` chooses their
    number, as the command does.
    """
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",")]
    if label_noise is None:
        label_noise = synthetic.MISLABELLED_SHARE if data is None else 0.0
    hardware = hardware or Hardware()
    workers = Workers(jobs, scheduler, gpus)
    options = Options(
        data=None if data is None else str(data),
        recipe=str(recipe or (DEMO if data is None else DEFAULT_RECIPE)),
        methods=None if methods is None else tuple(dict.fromkeys(methods)),
        weights=str(weights) if weights else None,
        test_data=None if test_data is None else str(test_data),
        protocol=protocol,
        folds=folds,
        label_noise=label_noise,
        validation=validation,
        hardware=replace(hardware, gpu=gpus[0]) if gpus else hardware,
        reading=Reading.of(images, columns, skip_bad),
    )
    seeds = list(dict.fromkeys(np.ravel(seed).tolist()))
    if len(seeds) != 1 and not (seeds and out):
        raise SpdrfError("give one seed, or several and an --out")
    if len(seeds) > 1 and out and any(Path(out).glob("[!.]*")) and not RunFolder(Path(out)).seeds():
        raise SpdrfError(f"cannot use {out} for several seeds: it holds something else")

    with Progress(quiet) as progress, ExitStack() as held:
        runs = []
        for each in seeds:
            folder = out and (Path(out, f"seed-{each}") if len(seeds) > 1 else Path(out))
            seeded = replace(options, seed=each)
            runs.append(held.enter_context(begun(seeded, folder or None, fold, progress)))
        carry_out(runs, workers, progress)
        results = [_conclude(run, report, progress) for run in runs]
        if len(runs) == 1:
            return results[0]
        if report and out:
            progress.say(
                f"Wrote {reporting.report_own([run.folder.path for run in runs], Path(out))}"
            )
        return {"seeds": dict(zip(seeds, results, strict=True))}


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
) -> Iterator[Run]:
    """Check what can be checked, claim the folder, and say what is to come."""
    experiment, folder = _in_folder(options, out) if out else _in_default_folder(options)
    folds = experiment.default_folds() if fold is None else [experiment.fold(fold).number]
    experiment.refuse_weights_that_saw_the_test(folds)
    run = Run(experiment, folder, folds, scores_only)
    migration.upgrade_in_place(folder)
    with folder.claimed(experiment.settings, experiment.facts, list(experiment.methods.values())):
        progress.log_to(folder.path / "spdrf.log")
        write_text(folder.net_file, str(experiment.learner.net))
        write_text(folder.path / "framing.json", framing_of(experiment.faces).to_json())
        for name, file in experiment.recipe.files.items():
            kept = file.name if name == "net" else f"{name}.prototxt"
            write_text(folder.path / "recipe" / kept, file.read_text(encoding="utf-8-sig"))
        if experiment.learner.constant:
            folder.keep_constant_layers(experiment.learner.save_constant_layers)
        progress.say(briefing.describe_data(experiment))
        progress.say(briefing.describe_net(experiment))
        for schedule in run.schedules():
            reopen_if_damaged(folder, schedule)
        work = briefing.Workload.of(experiment, run.schedules())
        progress.say(
            f"Run: {len(folds)} of {experiment.fold_count} folds by protocol "
            f"{experiment.protocol}, {work.steps} solver steps to go, in {folder.path}"
        )
        if work.steps:
            require_space(folder.path, work.size, "the run")
            training, caching = briefing.rehearse(experiment, work)
            progress.say(
                f"Estimate: {work.size / 1e9:.2g} GB, and {briefing.duration(training)} in one job"
                + (f", after {briefing.duration(caching)} for the frozen layers" if caching else "")
            )
            if experiment.learner.trunk_is_constant:
                experiment.learner.warm_cache()  # Before the clock starts, and on every core.
            run = replace(run, seconds=training)
        yield run


def carry_out(runs: Sequence[Run], workers: Workers, progress: Progress) -> None:
    progress.begin(sum(schedule.steps_left for run in runs for schedule in run.schedules()))
    announced: list[Run] = []

    def announce(run: Run) -> None:
        if len(runs) > 1 and not (announced and announced[-1] is run):
            progress.say(f"Seed {run.experiment.options.seed}:")
            announced.append(run)

    if runs[0].experiment.learner.trains_only_a_head:
        at_once = sum(len(run.folds) * len(run.experiment.methods) for run in runs)
        workers = workers.for_heads(at_once, sum(run.seconds for run in runs))
    if workers.in_process:
        for run in runs:
            for schedule in run.schedules():
                announce(run)
                run.experiment.carry_out(run.folder, schedule, progress)
        return

    needs: dict[Job, Job | None] = {}
    pending: dict[Job, tuple[Run, int]] = {}
    for run in runs:
        options = run.experiment.options.portable(run.experiment.recipe.folder)
        path = run.folder.path.absolute()
        contents = repr((run.experiment.settings, run.experiment.methods))
        for schedule in run.schedules():
            if not all(pace.folder.finished for pace in schedule.work):
                job = Job(options, contents, path, schedule.method.name, schedule.fold.number)
                needed = replace(job, method=schedule.method.pretrainer)
                needs[job] = None if needed == job else needed
                pending[job] = run, schedule.steps_left

    def show(job: Job) -> None:
        run, steps = pending[job]
        progress.advance(steps)
        announce(run)
        for pace in run.schedule(job.method, job.fold).paces:
            progress.show(job.fold, job.method, pace.folder.row())

    spread(needs, workers, show)


def _conclude(run: Run, report: bool, progress: Progress) -> Json:
    with run.folder.writing_summaries():
        results = write_results(run.folder, run.experiment)
        progress.say(describe_results(results))
        if report:
            reporting.report_own([run.folder.path], run.folder.path)
    written = "report.html, " * report + "results.json and predictions.csv"
    progress.say(f"Wrote {written} in {run.folder.path}")
    return results


def _in_folder(options: Options, out: Path) -> tuple[Experiment, RunFolder]:
    if not RunFolder(out).exists and (conflict := RunFolder(out).conflict({}, [])):
        raise refusal(out, conflict)
    experiment = Experiment(replace(options, old_rules=migration.keeps_old_rules(out)))
    if conflict := _conflict(out, experiment):
        raise refusal(out, conflict)
    return experiment, RunFolder(out)


def _in_default_folder(options: Options) -> tuple[Experiment, RunFolder]:
    """runs/RECIPE, or runs/RECIPE-2 and so on if that holds anything but this run."""
    name, by_rules = find_recipe(options.recipe).resolve().name, {False: Experiment(options)}
    for number in itertools.count(1):
        out = Path("runs", name if number == 1 else f"{name}-{number}")
        with suppress(SpdrfError):  # It may be no run at all.
            if (old := migration.keeps_old_rules(out)) not in by_rules:
                by_rules[old] = Experiment(replace(options, old_rules=old))
            if not _conflict(out, by_rules[old]):
                break
    return by_rules[old], RunFolder(out)


def _conflict(out: Path, experiment: Experiment) -> str | None:
    stored = migration.open_run(out) if RunFolder(out).exists else RunFolder(out)
    return stored.conflict(experiment.settings, list(experiment.methods.values()))
