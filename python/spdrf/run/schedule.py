"""The solver runs of one method on one fold: its stages, with their steps and folders."""

from dataclasses import dataclass, replace

from spdrf.net.methods import Method, Stage
from spdrf.net.recipe import Recipe
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.run_folder import RunFolder
from spdrf.stats import intervals, splits
from spdrf.stats.splits import Fold, Mask

# Beside the paces' numbers, the purposes for which a fold gives seeds.
CALIBRATION, CROSSFIT = 1000, 1001


@dataclass(frozen=True)
class Pace:
    number: int  # 0 is pre-training.
    steps: int
    folder: PaceFolder
    share: float = 1.0
    ranked_by: PaceFolder | None = None  # None: there is nothing to select by yet.
    continues: PaceFolder | None = None  # None: it starts from the starting weights.
    # People to leave out, in turn. The pace then yields scores, but no model.
    parts: tuple[Mask, ...] = ()

    @property
    def part_folders(self) -> list[PaceFolder]:
        return [self.folder.part(number) for number in range(len(self.parts))]

    @property
    def solver_runs_left(self) -> int:
        if self.folder.finished:
            return 0
        return sum(not folder.finished for folder in self.part_folders or [self.folder])


@dataclass(frozen=True)
class Schedule:
    method: Method
    fold: Fold
    paces: list[Pace]
    pretraining: PaceFolder | None
    calibration: Pace | None  # Pre-training again, without some people.

    @property
    def own(self) -> list[Pace]:
        """In order. A method that borrows its pre-training borrows the calibration too."""
        owns = self.method.pretrainer == self.method.name
        return [self.calibration, *self.paces] if self.calibration and owns else self.paces

    @property
    def work(self) -> list[Pace]:
        """A finished method needs no calibration, unless it had one, which others may borrow."""
        had_one = self.calibration and self.calibration.folder.path.exists()
        return self.own if had_one or not self.paces[-1].folder.finished else self.paces

    @property
    def steps_left(self) -> int:
        return sum(pace.steps * pace.solver_runs_left for pace in self.work)


def plan(recipe: Recipe, run: RunFolder, method: Method, fold: Fold) -> Schedule:
    settings, usual = recipe.pace, recipe.solver.max_iter
    suited, full = settings.steps_suit_faces, settings.pretrain_steps or usual
    growth = max(int(fold.training.sum()) / suited, 1) if suited else 1
    steps = {
        "full": full,
        "round": full * method.crossfit_step_share,
        "pace": usual,
        "last pace": settings.last_pace_steps or usual,
    }

    def pace_of(stage: Stage) -> Pace:
        before = run.folder_of(stage.after, fold.number) if stage.after else None
        parts = []
        if stage.kind == "round":
            seed = fold.seed_of(CROSSFIT, stage.number)
            parts = splits.parts_by_person(fold.people, fold.training, method.crossfit_parts, seed)
        return Pace(
            stage.number,
            max(round(growth * steps[stage.kind]), 1),
            run.folder_of(stage, fold.number),
            stage.share,
            ranked_by=before,
            continues=None if stage.kind in ("full", "round") else before,
            parts=tuple(parts),
        )

    paces, first = list(map(pace_of, method.stages)), method.stages[0]
    if first.kind == "round":
        return Schedule(method, fold, paces, None, None)
    pretraining = pace_of(first.after or first)
    calibration = _calibration(pretraining, fold, settings.calibration_share)
    return Schedule(method, fold, paces, pretraining.folder, calibration)


def _calibration(pretraining: Pace, fold: Fold, share: float) -> Pace | None:
    unseen = splits.some_people(fold.people, fold.training, share, fold.seed_of(CALIBRATION))
    if fold.validation.sum() >= intervals.FEWEST_FACES or unseen.sum() < intervals.FEWEST_FACES:
        return None
    folder = PaceFolder(pretraining.folder.path.with_name("calibration"))
    return replace(pretraining, folder=folder, parts=(unseen,))
