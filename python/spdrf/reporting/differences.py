"""What differs between a report's runs: their settings, and their errors face by face."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json
from spdrf.net.recipe_fields import RecipeFields, short
from spdrf.reporting.reported_run import ReportedRun
from spdrf.stats import metrics

Settings = dict[str, list[str]]  # Each one's value in each run.

OF_RESULTS = ("model", "data", "test_data", "weights", "precision")
OF_SETTINGS = ("protocol", "validation", "label_noise", "seed")
# Runs that agree in these validate on the same faces, with the same labels.
OF_VALIDATION = ("data", "splits", "protocol", "folds", "seed", "label_noise", "validation")


def differing_settings(runs: Sequence[ReportedRun]) -> Settings:
    """Those that --set named come first, and are there even if they do not differ."""
    recipes = [run.definitions.recipe if run.definitions else None for run in runs]
    named = list(
        dict.fromkeys(name for run in runs for name in run.results.settings.get("changes") or {})
    )
    found = {name: [_value(recipe, name) for recipe in recipes] for name in named}
    others = {name: [str(run.results.about.get(name) or "") for run in runs] for name in OF_RESULTS}
    if "" in others["precision"]:  # An older run does not say.
        del others["precision"]
    for name in OF_SETTINGS:
        others[name] = [str(run.results.settings.get(name)).replace("None", "") for run in runs]
    trained = [recipe for recipe in recipes if recipe]
    if len({repr([(x.name, x.type) for x in recipe.net.layer]) for recipe in trained}) > 1:
        others["recipe"] = [str(run.results.about.get("recipe") or "") for run in runs]
    else:
        taken = {_full_name(recipe, name) for recipe in trained for name in named}
        for name in dict.fromkeys(name for recipe in trained for name in recipe.names()):
            if not any(
                name.replace(".0.", ".").replace(".1.", ".") == x or name == x for x in taken
            ):
                others[short(name)] = [_value(recipe, name) for recipe in recipes]
    return found | {name: values for name, values in others.items() if len(set(values)) > 1}


def _value(recipe: RecipeFields | None, name: str) -> str:
    with suppress(SpdrfError):
        return recipe.find(name).get() if recipe else ""
    return ""


def _full_name(recipe: RecipeFields, name: str) -> str:
    with suppress(SpdrfError):
        return recipe.find(name).name
    return name


def paired_with_first(runs: Sequence[ReportedRun], run: ReportedRun, method: str) -> Json:
    """Against the first run in which the method was tested on the same faces, in the same folds."""
    if not (own := run.results.outcomes.get(method)):
        return {}
    for first in runs:
        other = first.results.outcomes.get(method)
        if first is run:
            break
        if (
            other
            and _tested(run, method) == _tested(first, method)
            and np.array_equal(own.label, other.label)
        ):
            gap = own.errors - other.errors
            return {
                "first_run": first.name,
                "mae_minus_first": float(gap.mean()),
                "mae_minus_first_interval": metrics.bootstrap(
                    gap, run.results.methods[method].people()
                ),
            }
    return {}


def _tested(run: ReportedRun, method: str) -> tuple[list[str], list[int]]:
    """The test faces' paths and, unless it is an evaluation, their folds."""
    own = run.results.methods[method]
    return own.paths, own.outcome.fold.tolist() if run.definitions else []


def best_by_validation(runs: Sequence[ReportedRun]) -> set[tuple[str, str]]:
    """The run and method with the least validation error, among those that can be compared."""
    rivals = defaultdict(list)
    for run in runs:
        for method in run.results.methods:
            if (error := run.results.methods[method].figures.get("validation_mae")) is not None:
                folds = run.results.methods[method].folds
                key = repr(([run.results.settings.get(name) for name in OF_VALIDATION], folds))
                rivals[key].append((error, run.name, method))
    return {min(each)[1:] for each in rivals.values() if len(each) > 1}
