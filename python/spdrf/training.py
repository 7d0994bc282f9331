"""`spdrf train`: every method on every fold of a data set, then the results and the report."""

import itertools
import os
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
from spdrf.data.sources import Reading
from spdrf.net import backend
from spdrf.net.backend import Hardware
from spdrf.net.recipe import Changes, find_recipe, load_recipe
from spdrf.run import sweep
from spdrf.run.jobs import Workers
from spdrf.run.launch import Run, begun, carry_out
from spdrf.run.options import DEFAULT_RECIPE, DEMO, Options
from spdrf.run.results import describe_leaks, describe_results, write_results
from spdrf.run.run_folder import RunFolder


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
    set: sweep.Sweep = (),
    by: str | Sequence[str] | None = None,
    hardware: Hardware | None = None,
    jobs: int | None = 1,
    gpus: Sequence[int] = (),
    scheduler: str | None = None,
    report: bool = True,
    quiet: bool = False,
) -> Json:
    """Train and test, or resume doing so, and return what results.json holds.

    The arguments are the options of `spdrf train`. Several seeds make a run each, in
    `out`/seed-N, and the result then has each one's under "seeds". A sweep's result has each
    folder's under "runs". `jobs=None` chooses their number, as the command does.
    """
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",")]
    if label_noise is None:
        label_noise = synthetic.MISLABELLED_SHARE if data is None else 0.0
    hardware = hardware or Hardware()
    workers = Workers.of(jobs, scheduler, gpus)
    hardware = replace(hardware, gpu=gpus[0]) if gpus else hardware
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
        hardware=replace(hardware, gpu=None) if scheduler else hardware,
        workers_gpu=hardware.gpu if scheduler else None,
        reading=Reading.of(images, columns, skip_bad),
        by=parse_by(by),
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
        names = sweep.folder_name(point) * is_sweep, f"seed-{each}" * (len(seeds) > 1)
        wanted[Path(*names)] = replace(options, changes=point, seed=each)
    if out and (is_sweep or len(wanted) > 1):
        _check_several(Path(out), list(wanted), options.recipe, points)

    with Progress(quiet) as progress, ExitStack() as held:
        runs: list[Run] = []
        for place, own in wanted.items():
            folder, first = Path(out, place) if out else None, runs[0] if runs else None
            runs.append(held.enter_context(begun(own, folder, fold, progress, sibling=first)))
        carry_out(runs, workers, progress)
        if is_sweep and out:
            results = _conclude_sweep(runs, Path(out), report, progress)
            return {"runs": dict(zip(map(str, wanted), results, strict=True))}
        results = [_conclude(run, report, len(runs) > 1, progress) for run in runs]
        if len(runs) == 1:
            return results[0]
        if report and out:
            reporting.report_own([run.folder.path for run in runs], Path(out))
            progress.say(reporting.describe_written(Path(out), report))
        return {"seeds": dict(zip(seeds, results, strict=True))}


def _check_several(out: Path, places: list[Path], recipe: str, points: list[Changes]) -> None:
    if any(out.glob("[!.]*")) and not RunFolder(out).inner_runs():
        raise SpdrfError(f"cannot use {out} for several seeds or settings: it holds something else")
    for place in places:
        if RunFolder(out / place.parent).exists:
            raise SpdrfError(
                f"{out / place.parent} is a run of one seed; for several, choose another --out"
            )
    backend.log_to(os.devnull)
    for point in points:
        load_recipe(recipe, point)


def _conclude(run: Run, report: bool, names_seed: bool, progress: Progress) -> Json:
    path, options = run.folder.path, run.experiment.options
    progress.log_to(path / "spdrf.log")
    with run.folder.writing_summaries():
        results = write_results(run.folder, run.experiment)
        progress.say(f"\nSeed {options.seed}:" * names_seed + describe_results(results, options.by))
        if report:
            reporting.report_own([path], path)
    progress.say(reporting.describe_written(path, report, ("results.json", "predictions.csv")))
    return results


def _conclude_sweep(runs: Sequence[Run], out: Path, report: bool, progress: Progress) -> list[Json]:
    """One table and one report for all. `spdrf report` writes a run's own."""
    results, paths = [], [run.folder.path for run in runs]
    for run in runs:
        with run.folder.writing_summaries():
            results.append(write_results(run.folder, run.experiment))
    progress.say("\n".join(["", reporting.describe_runs(paths), *describe_leaks(results[0])]))
    if report:
        reporting.report_own(paths, out)
        progress.say(reporting.describe_written(out, report, ["table.csv"]))
    return results
