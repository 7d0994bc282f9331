"""Gathers a run's Results from every fold that it has finished, and writes its tables."""

from collections.abc import Iterator, Sequence

import numpy as np

from spdrf.base.files import Json, write_csv
from spdrf.base.progress import digits_for
from spdrf.data.identities import Seen
from spdrf.rules import Method
from spdrf.run.curves import Curves
from spdrf.run.examples import find_examples
from spdrf.run.outcomes import CONTROLS, Outcome, controls_of
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.plan import Plan
from spdrf.run.results import (
    SYNTHETIC,
    Data,
    MethodResults,
    Results,
    Trained,
    people_known,
)
from spdrf.run.run_folder import RunFolder

LOSS_COLUMNS = ["method", "fold", "pace", "part", "step", "loss"]


def conclude(plan: Plan) -> Results:
    run, results = plan.folder, _gather(plan)
    write_csv(run.path / "predictions.csv", *results.predictions())
    losses = (row for x in results.methods.values() for row in _losses(run, x.method, x.folds))
    write_csv(run.path / "losses.csv", LOSS_COLUMNS, losses)
    write_csv(run.path / "splits.csv", ["fold", "side", "path", "subject"], _splits(plan))
    run.write_json("examples.json", find_examples(run, plan.data.samples))
    run.write_json("results.json", results.to_json())
    return results


def describe(results: Results, by: Sequence[str] = ()) -> str:
    lines = [""]
    for method, figures in ((name, each.figures) for name, each in results.methods.items()):
        pieces, digits = [], digits_for(figures.get("mae") or figures.get("validation_mae"))
        if figures["n"]:
            within = "" if figures["cs5"] is None else f"  CS(5) {figures['cs5']:.1f}%"
            tested = f"{figures['n']} test {results.noun}"
            pieces.append(f"MAE {figures['mae']:{digits}}{within}  on {tested}")
        if "validation_mae" in figures:
            pieces.append(f"validation MAE {figures['validation_mae']:{digits}}")
        if pieces and (some := results.folds_run(method)):
            pieces[-1] += f" ({some})"
        pieces += (
            f"{figures[x]:+z{digits}} against {other}"
            for other, x in CONTROLS.items()
            if x in figures
        )
        if pieces:
            lines.append(f"{method:<11}  {'; '.join(pieces)}")
        lines += (
            f"  {column} {name}: MAE {own['mae']:{digits}}  bias {own['bias']:+z{digits}}  "
            f"on {own['n']}"
            for column in by
            for name, own in figures.get("groups", {}).get(column, {}).items()
        )
    if not results.is_synthetic and any(map(results.folds_run, results.methods)):
        protocol = results.settings["protocol"]
        lines.append(f"Folds differ widely. --protocol {protocol} without --fold runs them all")
    return "\n".join(lines + results.coincidences + results.warnings)


def _gather(plan: Plan) -> Results:
    run, options, start, faces = plan.folder, plan.options, plan.start, plan.data.samples
    defined = run.methods()
    finished = {name: folds for name, x in defined.items() if (folds := run.finished_folds(x))}
    outcomes = {name: Outcome.of(run, defined[name], folds) for name, folds in finished.items()}
    methods, rows = {}, []
    for name, folds in finished.items():
        method, outcome = defined[name], outcomes[name]
        controls = {x: outcomes[x] for x in controls_of(method) if x in outcomes}
        figures = outcome.figures(plan.data.sides.people, controls, plan.groups, plan.counts_years)
        final = [run.outcome(method, fold).row() for fold in folds]
        figures["calibrated"] = all("calibration" in row for row in final)
        if plan.validates:
            figures["validation_mae"] = float(np.mean([row["validation_mae"] for row in final]))
        figures["folds"] = [
            {"fold": fold, "paces": [pace.row() for pace in run.paces(method, fold)]}
            for fold in folds
        ]
        rows += [row for fold in figures["folds"] for row in fold["paces"]]
        methods[name] = MethodResults.of(
            method, figures, outcome, faces, Curves(run, method, folds)
        )

    def recorded(*names: str) -> str:
        return ", ".join(sorted({row[name] for row in rows for name in names if name in row}))

    people = people_known(faces.subjects)
    seen = _seen_in_training(plan, {fold for folds in finished.values() for fold in folds}, people)
    weights, revision = (start.name, start.revision) if start else (None, None)
    return Results(
        methods,
        Data.of(options.data or SYNTHETIC, faces, people, seen),
        Trained(
            options.test_data,
            options.validation_data,
            options.recipe,
            weights,
            revision,
            plan.network.constant,
        ),
        recorded("device", "features_device") or options.hardware.device,
        recorded("precision"),
        run.settings(),
    )


def _seen_in_training(plan: Plan, folds: set[int], people: str) -> Json | None:
    """How many test images show a person who is in training. It is None where that is unknown."""
    faces, seen, tested = plan.data.samples, 0, 0
    stops = any(method.stop_on_validation for method in plan.folder.methods().values())
    for fold in map(plan.fold, folds):
        used = fold.training | (fold.validation & stops)
        seen += int(np.isin(fold.people[fold.test], fold.people[used]).sum())
        tested += int(fold.test.sum())
    # A test set may number its people in a way of its own.
    comparable = (
        not plan.options.test_data or len(Seen.named(faces.paths, faces.subjects).registers) == 1
    )
    is_checked = people == "known" and plan.start_is_checked and comparable
    return {"images": seen, "of": tested} if seen or is_checked else None


def _losses(run: RunFolder, method: Method, folds: list[int]) -> Iterator[list[object]]:
    for fold in folds:
        paces: dict[object, PaceFolder] = {
            number: run.pace(method.name, fold, number) for number in method.own_paces
        }
        paces["calibration"] = PaceFolder(run.fold(method.name, fold) / "calibration")
        for number, pace in paces.items():
            for part, own in enumerate(pace.solver_runs()):
                place = [method.name, fold, number, "" if own is pace else part]
                yield from ([*place, *point] for point in own.losses())


def _splits(plan: Plan) -> Iterator[list[object]]:
    """Every face that does not train. Listing the others would grow with folds times faces."""
    faces = plan.data.samples
    for fold in map(plan.fold, range(plan.data.fold_count)):
        for row in np.flatnonzero(~fold.training).tolist():
            side = "test" if fold.test[row] else "validation" if fold.validation[row] else "unused"
            yield [fold.number, side, faces.paths[row], faces.subjects[row]]
