"""Lays out the solver runs of one method on one fold."""

from dataclasses import dataclass, replace

from spdrf.net import methods
from spdrf.net.backend import Message
from spdrf.net.recipe import Recipe
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.run_folder import RunFolder
from spdrf.stats import intervals, splits
from spdrf.stats.selection import pace_shares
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
    def solver_runs_left(self) -> int:
        if self.folder.finished:
            return 0
        parts = [self.folder.part(number) for number in range(len(self.parts))]
        return sum(not folder.finished for folder in parts or [self.folder])


@dataclass(frozen=True)
class Schedule:
    method: Message
    fold: Fold
    paces: list[Pace]
    calibration: Pace | None  # Pre-training again, without some people.

    @property
    def work(self) -> list[Pace]:
        """In order. A method that borrows its pre-training borrows the calibration too."""
        owns = methods.pretrainer(self.method) == self.method.name
        wanted = owns and not self.paces[-1].folder.finished
        return [self.calibration, *self.paces] if self.calibration and wanted else self.paces

    @property
    def steps_left(self) -> int:
        return sum(pace.steps * pace.solver_runs_left for pace in self.work)


def plan(recipe: Recipe, run: RunFolder, method: Message, fold: Fold) -> Schedule:
    settings, usual = recipe.pace, recipe.solver.max_iter
    suited = settings.steps_suit_faces
    growth = max(int(fold.training.sum()) / suited, 1) if suited else 1

    def pace(number: int, steps: float, owner: str = method.name) -> Pace:
        return Pace(number, max(round(growth * steps), 1), run.pace(owner, fold.number, number))

    full = settings.pretrain_steps or usual
    if method.selection == method.CROSSFIT:
        paces: list[Pace] = []
        *rounds, last = methods.pace_numbers(method)
        for number in rounds:
            seed = fold.seed_of(CROSSFIT, number)
            parts = splits.parts_by_person(fold.people, fold.training, method.crossfit_parts, seed)
            paces.append(replace(pace(number, full * method.crossfit_step_share), parts=(*parts,)))
        paces.append(pace(last, full))
        paces[1:] = [replace(x, ranked_by=paces[i].folder) for i, x in enumerate(paces[1:])]
        return Schedule(method, fold, paces, None)

    paces = [pace(0, full, methods.pretrainer(method))]
    calibration = _calibration(paces[0], fold, settings.calibration_share)
    shares = pace_shares(method.first_share, method.share_step) if methods.is_ranked(method) else []
    for number, share in enumerate(shares, 1):
        previous, restarts = paces[-1].folder, method.restart and number == 1
        steps = full if restarts else (number == len(shares) and settings.last_pace_steps) or usual
        continues = None if restarts else previous
        paces.append(
            replace(pace(number, steps), share=share, ranked_by=previous, continues=continues)
        )
    return Schedule(method, fold, paces[methods.pace_numbers(method).start :], calibration)


def _calibration(pretraining: Pace, fold: Fold, share: float) -> Pace | None:
    unseen = splits.some_people(fold.people, fold.training, share, fold.seed_of(CALIBRATION))
    if fold.validation.sum() >= intervals.FEWEST_FACES or unseen.sum() < intervals.FEWEST_FACES:
        return None
    folder = PaceFolder(pretraining.folder.path.with_name("calibration"))
    return replace(pretraining, folder=folder, parts=(unseen,))
