"""Finds a fold's damaged files, and has the fold trained again, which gives the same numbers."""

from spdrf.base.errors import DamagedError
from spdrf.base.files import log
from spdrf.run.pace_folder import PaceFolder
from spdrf.run.run_folder import RunFolder
from spdrf.run.schedule import Schedule


def reopen_if_damaged(run: RunFolder, schedule: Schedule) -> None:
    """Only in the method's own folder, and only while holding its lock."""
    folders = [each for pace in schedule.own for each in (pace.folder, *pace.part_folders)]
    if not _damage(schedule, folders):
        return
    with run.writing_fold(schedule.method.name, schedule.fold.number):
        # What looked damaged may have been another process at work.
        if damage := _damage(schedule, folders):
            log.warning(f"{damage.path} is damaged or gone, so its fold is trained again")
            for folder in reversed(folders):
                folder.reopen()


def _damage(schedule: Schedule, folders: list[PaceFolder]) -> DamagedError | None:
    finished = [pace.folder.finished for pace in schedule.paces]
    if finished != sorted(finished, reverse=True):
        return DamagedError(schedule.paces[finished.index(False)].folder.scores_file)
    try:
        for folder in folders:
            if folder.finished:
                folder.check()
    except DamagedError as damage:
        return damage
    return None
