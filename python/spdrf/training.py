"""`spdrf train`: every method on every fold of a data set, then the results and the report."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from spdrf import reporting
from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json
from spdrf.base.progress import Progress
from spdrf.data import synthetic
from spdrf.data.groups import parse_by
from spdrf.data.photos import Reading
from spdrf.net.backend import Hardware
from spdrf.net.recipe import Changes, find_recipe, load_recipe
from spdrf.run import concluding, launch, sweep
from spdrf.run.inputs import Inputs
from spdrf.run.options import Options, default_recipe
from spdrf.run.plan import Plan
from spdrf.run.planning import resolve
from spdrf.run.run_folder import RunFolder
from spdrf.run.unused import refuse_unused_changes
from spdrf.run.workers import Workers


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
    validation_data: Path | str | None = None,
    images: Path | str | None = None,
    columns: str | Mapping[str, str] | None = None,
    skip_bad: bool = False,
    min_face: int | None = None,
    other_people: bool = False,
    validation: float | None = None,
    seed: int | Sequence[int] = 0,
    label_noise: float | None = None,
    set: sweep.Sweep = (),
    by: str | Sequence[str] | None = None,
    hardware: Hardware | None = None,
    jobs: int | None = 1,
    gpus: Sequence[int] = (),
    scheduler: str | None = None,
    report: bool = True,
    quiet: bool = False,
) -> Json:
    """Train and test, or go on doing so, as `spdrf train` does.

    Args:
        data: A data set's folder or zip, a label file, a faces.h5, or an .npz of features. None
            draws synthetic faces.
        recipe: A recipe's name or folder. By default clip_vit; features for an .npz; and demo
            without `data`.
        out: The run's folder. By default runs/RECIPE.
        weights: A file of weights, a run, an exported folder, builtin:utkface or
            hf:REPO[@REVISION] to start from. By default the recipe's.
        methods: Their names. By default the recipe's.
        protocol: "subject", "lopo", "random", "given" or "none". By default "given" if the data
            has a split, and otherwise "subject".
        folds: Their number, for "subject" and "random".
        fold: The only fold to run, counted from 0.
        test_data: A test set, in place of a protocol.
        validation_data: A validation set, in place of `validation`.
        images: The folder or zip to search for a label file's images.
        columns: A label file's column for each role, as in {"age": "years"}.
        skip_bad: Leave out the lines and images that cannot be used.
        min_face: The width of the smallest face to search for, in pixels.
        other_people: Whether these people differ from those with the same names or numbers in
            another label file, or in what the model or the starting weights trained on.
        validation: The share of the training people to withhold. By default the recipe's.
        seed: One seed, or several for a run each in `out`/seed-N.
        label_noise: The share of the training labels to replace with random ones.
        set: Changes to the recipe, as in {"forest.trees": [2, 10]}. Each combination is a run.
        by: The columns by whose groups to give the error.
        hardware: The device, engine and precision.
        jobs: How many folds or methods run at once. None chooses, as the command does.
        gpus: Several GPUs to share the jobs.
        scheduler: The address of a Dask cluster to run the jobs on.
        report: Whether to write report.html.
        quiet: Whether to print nothing.

    Returns:
        What results.json holds. With several seeds it is {"seeds": {SEED: results}}, and for a
        sweep {"runs": {FOLDER: results}}.

    Raises:
        SpdrfError: For a mistake in the input. Finished work is kept.
    """
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",")]
    if label_noise is None:
        label_noise = synthetic.MISLABELLED_SHARE if data is None else 0.0
    hardware = hardware or Hardware()
    workers = Workers.of(jobs, scheduler, gpus or ([] if hardware.gpu is None else [hardware.gpu]))
    options = Options(
        data=None if data is None else str(data),
        recipe=str(recipe or default_recipe(data)),
        methods=None if methods is None else tuple(dict.fromkeys(methods)),
        weights=str(weights) if weights else None,
        test_data=None if test_data is None else str(test_data),
        validation_data=None if validation_data is None else str(validation_data),
        protocol=protocol,
        folds=folds,
        label_noise=label_noise,
        validation=validation,
        hardware=replace(hardware, gpu=workers.own_gpu),
        reading=Reading.of(images, columns, skip_bad, min_face, parse_by(by)),
        other_people=other_people,
        fold=fold,
    )
    seeds, points = list(dict.fromkeys(np.ravel(seed).tolist())), sweep.combinations(set)
    if len(points) > 1:
        swept = sweep.folder_name(tuple((name, "") for name, _ in points[0])).replace("=", "")
        out = out or Path("runs", f"{find_recipe(options.recipe).resolve().name}-{swept}")
    # One more combination can join a sweep.
    joins = points[0] and out and any("=" in x.name for x in Path(out).glob("*/"))
    is_sweep = len(points) > 1 or bool(joins and RunFolder(Path(out or "")).inner_runs())
    if len(seeds) != 1 and not (seeds and out):
        raise SpdrfError("give one seed, or several and an --out")
    wanted = {}
    for point, each in itertools.product(points, seeds):
        place = Path(sweep.folder_name(point) if is_sweep else "")
        place = place / f"seed-{each}" if len(seeds) > 1 else place
        wanted[place] = replace(options, changes=point, seed=each)
    family = Path(out) if out and (is_sweep or len(wanted) > 1) else None
    if family:
        _check_several(family, list(wanted), options.recipe, points)

    with Progress(quiet) as progress, ExitStack() as held:
        inputs, seconds = Inputs(), 0.0
        plans = [
            resolve(x, Path(out, place) if out else None, inputs) for place, x in wanted.items()
        ]
        refuse_unused_changes(plans)
        for number, plan in enumerate(plans):
            held.close()  # Each claim is an open file, of which a process may have only so many.
            held.enter_context(launch.opened(plan, progress, family))
            plans[number], own_seconds = launch.prepare(plan, workers, progress, aloud=not number)
            seconds += own_seconds
        launch.carry_out(plans, workers, seconds, progress)
        if family and is_sweep:
            results = _conclude_sweep(plans, family, report, progress)
            return {"runs": dict(zip(map(str, wanted), results, strict=True))}
        results = [_conclude(plan, report, bool(family), progress) for plan in plans]
        if not family:
            return results[0]
        if report:
            reporting.report_own(_all_runs(family, plans), family)
            progress.say(reporting.describe_written(family, report))
        return {"seeds": dict(zip(seeds, results, strict=True))}


def _check_several(out: Path, places: list[Path], recipe: str, points: list[Changes]) -> None:
    if any(out.glob("[!.]*")) and not RunFolder(out).inner_runs():
        raise SpdrfError(f"cannot use {out} for several seeds or settings: it holds something else")
    for place in places:
        if RunFolder(out / place.parent).exists:
            raise SpdrfError(
                f"{out / place.parent} is a run of one seed; for several, choose another --out"
            )
    for point in points:
        load_recipe(recipe, point)


def _all_runs(family: Path, plans: list[Plan]) -> list[Path]:
    """With those that earlier commands finished there."""
    own = [plan.folder.path for plan in plans]
    finished = [x for x in RunFolder(family).inner_runs() if (x / "results.json").exists()]
    return own if set(finished) == set(own) else finished


def _conclude(plan: Plan, report: bool, names_seed: bool, progress: Progress) -> Json:
    path, options = plan.folder.path, plan.options
    progress.log_to(path / "spdrf.log")
    with plan.folder.writing_summaries(), plan.folder.joined(plan.settings, plan.definitions):
        results = concluding.conclude(plan)
        heading = f"\nSeed {options.seed}:" if names_seed else ""
        progress.say(heading + concluding.describe(results, options.reading.by))
        if report:
            reporting.report_own([path], path)
    progress.say(reporting.describe_written(path, report, ("results.json", "predictions.csv")))
    return results.to_json()


def _conclude_sweep(plans: list[Plan], out: Path, report: bool, progress: Progress) -> list[Json]:
    """One table and one report for all. `spdrf report` writes a run's own."""
    found = []
    for plan in plans:
        with plan.folder.writing_summaries(), plan.folder.joined(plan.settings, plan.definitions):
            found.append(concluding.conclude(plan))
    paths = _all_runs(out, plans)
    progress.say("\n".join(["", reporting.describe_runs(paths), *found[0].warnings]))
    if report:
        reporting.report_own(paths, out)
        progress.say(reporting.describe_written(out, report, ["table.csv"]))
    return [results.to_json() for results in found]
