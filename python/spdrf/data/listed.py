"""The photographs that one label file lists, with their labels checked."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.data import ages, names
from spdrf.data.folders import Folder
from spdrf.data.label_files import IMAGES_COLUMN, Entry, LabelFile, read_labels
from spdrf.data.locating import Locator
from spdrf.data.photos import OF_A_LABEL_FILE, Photo, Reading, Source, landmarks_beside
from spdrf.stats.splits import TEST

MOST_TABLE_MB = 128
BYTES_PROBED = 1 << 18
# Of a table's ages, this share or two may differ from those in the names, as corrections.
CORRECTED_SHARE = 0.4


def listed_photos(files: Folder, file: str, reading: Reading) -> Source:
    name, given = files.path / file, dict(reading.columns)
    locator = Locator(files, file, reading.images)
    if 16 * BYTES_PROBED < files.size(file) <= MOST_TABLE_MB << 20 and not reading.skip_bad:
        _refuse_if_none_is_there(files.read(file)[:BYTES_PROBED], str(name), reading, locator)
    read = read_label_file(files, file, reading)
    if not (read.entries or read.problems):
        raise SpdrfError(f"{name} lists no images")
    if read.images and not reading.images:
        locator = Locator(files, file, _stated_images(read, name))
    problems, stated = dict(read.problems), False if "label" in given else read.are_ages
    entries, guessed = _without_impossible_ages(read.entries, stated, problems)
    kind = names.likeliest_kind([entry.path for entry in entries])
    differing = [] if "age" in given or stated is not None else unlike_names(entries, kind, 1)
    if len(differing) > max(CORRECTED_SHARE * len(entries), min(2, len(entries) - 1), 0):
        raise SpdrfError(
            f"{contradiction(differing, name, kind)}. Are they another column's, or shifted? "
            "If they are right, insist with --columns age=NAME (for a list, age=2). For the "
            "names' ages, give the images' folder"
        )
    # A column of people and the file names might number them differently, so never mix the two.
    by_name = "subject" not in given and not any(entry.subject for entry in entries)
    photos = []
    for entry, found in locator.locate(entries, problems):
        subject = names.subject_in(found, kind) if by_name else entry.subject
        landmarks = landmarks_beside(locator.images, found) if kind == "FG-NET" else None
        photos.append(
            Photo(found, entry.label, subject, landmarks, entry.split, entry.groups, entry.box)
        )
    listed = [f"{read.line_word} {number}: {why}" for number, why in sorted(problems.items())]
    are_ages = guessed if "age" in given else stated
    return Source(locator.images, photos, listed, are_ages, read.remarks, OF_A_LABEL_FILE)


def read_label_file(files: Folder, file: str, reading: Reading) -> LabelFile:
    if files.size(file) > MOST_TABLE_MB << 20:
        raise SpdrfError(f"{files.path / file} is over the limit of {MOST_TABLE_MB} MB for labels")
    return read_labels(files.read(file), str(files.path / file), dict(reading.columns), reading.by)


def unlike_names(entries: list[Entry], kind: str | None, slack: float = 0.99) -> list[Entry]:
    slack += kind in names.BY_THE_YEAR
    named = ((entry, names.age_in(entry.path, kind)) for entry in entries)
    return [entry for entry, age in named if age is not None and abs(entry.label - age) > slack]


def contradiction(differing: list[Entry], table: object, kind: str | None) -> str:
    first = differing[0]
    return (
        f"{len(differing)} labels in {table} contradict the ages in the file names, which are like "
        f"{kind}'s: line {first.line} gives {first.label:g} for {first.path}, whose name says "
        f"{names.age_in(first.path, kind):g}"
    )


def _without_impossible_ages(
    entries: list[Entry], stated: bool | None, problems: dict[int, str]
) -> tuple[list[Entry], bool]:
    """And whether the labels are ages, in which no test label has a say."""
    judged = [entry.label for entry in entries if entry.split != TEST] or [x.label for x in entries]
    are_ages = (not judged or ages.look_like_ages(np.array(judged))) if stated is None else stated
    for entry in entries if are_ages else []:
        if not 0 <= entry.label <= ages.OLDEST:
            problems[entry.line] = (
                f"{entry.label:g} is not an age, which is 0 to {ages.OLDEST}; for other labels, "
                "give --columns label=NAME"
            )
    return [entry for entry in entries if entry.line not in problems], are_ages


def _stated_images(read: LabelFile, name: Path) -> str:
    """The folder, zip or faces.h5 that a file from `spdrf audit` names."""
    if len(read.images) > 1:
        raise SpdrfError(f"column {IMAGES_COLUMN} of {name} names several places; give --images")
    [place] = read.images
    if not Path(place).exists():
        raise SpdrfError(f"the images of {name} are no longer in {place}; give --images")
    return place


def _refuse_if_none_is_there(start: bytes, name: str, reading: Reading, locator: Locator) -> None:
    """Spares reading a long table whose images are all elsewhere."""
    entries: list[Entry] = []
    with suppress(SpdrfError):  # The whole file will say it better.
        read = read_labels(start.rpartition(b"\n")[0], name, dict(reading.columns))
        entries = [] if read.images else read.entries
    problems: dict[int, str] = {}
    if entries and not locator.locate(entries, problems):
        first = problems[entries[0].line]
        raise SpdrfError(f"none of the first {len(entries)} images of {name} is found: {first}")
