"""Finds the photographs, labels and people of a data set, without opening any image."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.data import ages, names
from spdrf.data.columns import parse_columns, side_of
from spdrf.data.faces import is_faces_file, read_faces
from spdrf.data.folders import SPREADSHEETS, Folder, ImageFinder, open_collection
from spdrf.data.images import is_image_name
from spdrf.data.label_files import IMAGES_COLUMN, Entry, read_labels
from spdrf.stats.splits import TEST, TRAIN

MOST_TABLE_MB = 128
BYTES_PROBED = 1 << 18
MOST_TABLES_COMPARED = 10
TABLES = (".csv", ".tsv", ".txt", ".lst", ".list")
# Of a table's ages, this share or two may differ from those in the names, as corrections.
CORRECTED_SHARE = 0.4


@dataclass(frozen=True)
class Reading:
    """How to read a source: --images, --columns and --skip-bad."""

    images: str | None = None
    columns: tuple[tuple[str, str], ...] = ()
    skip_bad: bool = False
    by: tuple[str, ...] = ()  # More columns to read.

    @staticmethod
    def of(
        images: Path | str | None, columns: str | Mapping[str, str] | None, skip_bad: bool
    ) -> "Reading":
        folder = None if images is None else str(Path(images).absolute())
        return Reading(folder, tuple(parse_columns(columns).items()), skip_bad)


@dataclass(frozen=True, slots=True)
class Photo:
    name: str  # In its source's files. This is what results show.
    label: float
    subject: str = ""
    landmarks: str | None = None
    split: str = ""
    groups: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Source:
    files: Folder
    photos: list[Photo]
    problems: list[str]  # One for each line or file that is not among the photos.
    labels_are_ages: bool = True
    remarks: list[str] = field(default_factory=list)  # On what was chosen or passed over.


def find_photos(path: Path, reading: Reading = Reading()) -> Source:
    if collection := open_collection(path):
        source = _read_collection(collection, reading)
    else:
        source = _read_label_file(Folder(path.parent), path.name, reading)
    has_split = "split" in dict(reading.columns) or any(photo.split for photo in source.photos)
    return source if has_split else _split_by_folders(source)


def _split_by_folders(source: Source) -> Source:
    """If every image is under a folder such as train or test."""
    sides = {}
    for folder in {posixpath.dirname(photo.name) for photo in source.photos}:
        if not (found := [side for side in map(side_of, folder.split("/")) if side]):
            return source
        sides[folder] = found[-1]
    if not {TRAIN, TEST} <= set(sides.values()):
        return source
    photos = [replace(x, split=sides[posixpath.dirname(x.name)]) for x in source.photos]
    return replace(source, photos=photos, remarks=[*source.remarks, "the folders give the split"])


def landmarks_beside(files: Folder, name: str) -> str | None:
    """FG-NET keeps points/001a02.pts beside images/001A02.JPG."""
    folder, file = posixpath.split(name)
    stem = posixpath.splitext(file)[0]
    places = (f"../points/{stem.lower()}", f"../points/{stem}", stem.lower(), stem)
    candidates = (posixpath.join(folder, f"{place}.pts") for place in places)
    return next(filter(files.has, candidates), None)


def passed_over(files: Sequence[str]) -> list[str]:
    """A remark on the files that are not images, if there are any."""
    endings = Counter(posixpath.splitext(x)[1].lower() for x in files if not is_image_name(x))
    for ours in (".pts", ".h5"):
        del endings[ours]
    listed = ", ".join(f"{count} {x or 'without an ending'}" for x, count in endings.most_common(8))
    return [f"files passed over, as they are not images that we read: {listed}"] * bool(endings)


def _read_collection(files: Folder, reading: Reading) -> Source:
    everything = files.names()
    pictures = list(filter(is_image_name, everything))
    tables = [name for name in everything if name.lower().endswith(TABLES)]
    if not pictures and not (reading.images and tables):
        raise SpdrfError("; ".join([f"{files.path} holds no images", *passed_over(everything)]))
    kind = names.likeliest_kind(pictures)
    table, remarks = _choose_table(files, tables, pictures, kind, reading)
    remarks += passed_over([name for name in everything if name != table])
    if table:
        source = _read_label_file(files, table, reading)
        if unlisted := len(set(pictures) - {posixpath.normpath(x.name) for x in source.photos}):
            remarks.append(f"{unlisted} images are passed over, as {table} gives them no label")
        return replace(source, remarks=remarks + source.remarks)
    if not kind:
        sheets = [name for name in everything if name.lower().endswith(SPREADSHEETS)]
        raise SpdrfError(
            f"the images in {files.path} are not named as in {', '.join(names.FILE_NAMES)} (the "
            f"first is {pictures[0]}); give a list of `path age`, or a CSV with path and age"
            + "".join(f". {x} is a spreadsheet; save it as CSV UTF-8" for x in sheets[:1])
        )
    points = {Path(x).stem.lower(): x for x in everything if x.lower().endswith(".pts")}
    photos, problems = [], []
    for name in pictures:
        age = names.age_in(name, kind)
        if age is None:
            problems.append(f"{name}: not named as the other files of {kind} are")
        elif age > ages.OLDEST:
            problems.append(f"{name}: {age:g} is not an age")
        else:
            landmarks = points.get(Path(name).stem.lower()) if points else None
            if kind == "FG-NET" and not landmarks:
                landmarks = landmarks_beside(files, name)
            photos.append(Photo(name, age, names.subject_in(name, kind), landmarks))
    return Source(files, photos, problems, remarks=remarks)


def _choose_table(
    files: Folder, tables: list[str], pictures: list[str], kind: str | None, reading: Reading
) -> tuple[str | None, list[str]]:
    """The table that labels a folder, or None if its file names do; and a remark that says so."""
    readable, unread = {}, []
    for table in sorted(tables, key=lambda x: x.count("/"))[:MOST_TABLES_COMPARED]:
        entries: list[Entry] = []
        lists_images = any(map(is_image_name, _words_at_start(files, table)))
        try:
            entries, _ = _entries(files, table, reading)
        except SpdrfError:
            if len(tables) == 1 and not kind and (lists_images or table.lower().endswith("sv")):
                raise
        if any(is_image_name(entry.path) for entry in entries):
            readable[table] = entries
        elif lists_images and kind:
            unread.append(f"labels are from the file names, as {table} cannot be read as labels")
    if len(readable) > 1 and (not kind or reading.columns):
        raise SpdrfError(f"{files.path} has several label files ({', '.join(readable)}); give one")
    if readable and (not kind or reading.columns):
        return next(iter(readable)), [f"labels are from {next(iter(readable))}"]
    for table, entries in readable.items():
        if differing := _unlike_names(entries, kind):
            raise SpdrfError(
                f"{files.path} has two sets of labels: {_contradiction(differing, table, kind)}. "
                f"To use the table, give {files.path / table} and --columns age=NAME; to use the "
                "names, move the table out of the folder"
            )
    if len(readable) == 1:
        [(table, entries)] = readable.items()
        says_more = any(entry.subject or entry.split or entry.groups for entry in entries)
        # A user's own names can look like a data set's by chance.
        if says_more or (kind not in names.UNMISTAKABLE and table.lower().endswith(".csv")):
            return table, [f"labels are from {table}, which agrees with the file names"]
    return None, [
        f"labels are from the file names, not {x}, which agrees" for x in readable
    ] + unread


def _words_at_start(files: Folder, table: str) -> list[str]:
    text = files.read(table)[:4096].decode(errors="replace")
    return text.translate(str.maketrans(',;|"', "    ")).split()


def _entries(
    files: Folder, file: str, reading: Reading, remarks: list[str] | None = None
) -> tuple[list[Entry], dict[int, str]]:
    if files.size(file) > MOST_TABLE_MB << 20:
        raise SpdrfError(f"{files.path / file} is over the limit of {MOST_TABLE_MB} MB for labels")
    return read_labels(
        files.read(file), str(files.path / file), dict(reading.columns), remarks, reading.by
    )


def _stated_images(files: Folder, file: str, reading: Reading) -> str | None:
    """The folder, zip or faces.h5 that a file from `spdrf audit` names."""
    if files.size(file) > MOST_TABLE_MB << 20 or IMAGES_COLUMN not in _words_at_start(files, file):
        return None
    name, places = files.path / file, {x.images for x in _entries(files, file, reading)[0]} - {""}
    if len(places) > 1:
        raise SpdrfError(f"column {IMAGES_COLUMN} of {name} names several places; give --images")
    if places and not Path(min(places)).exists():
        raise SpdrfError(f"the images of {name} are no longer in {min(places)}; give --images")
    return min(places, default=None)


def _read_label_file(files: Folder, file: str, reading: Reading) -> Source:
    reading = replace(reading, images=reading.images or _stated_images(files, file, reading))
    locator, name = _Locator(files, file, reading), files.path / file
    if 16 * BYTES_PROBED < files.size(file) <= MOST_TABLE_MB << 20 and not reading.skip_bad:
        _refuse_if_none_is_there(files.read(file)[:BYTES_PROBED], str(name), reading, locator)
    remarks: list[str] = []
    entries, problems = _entries(files, file, reading, remarks)
    if not entries and not problems:
        raise SpdrfError(f"{name} lists no images")
    given, labels = dict(reading.columns), np.array([entry.label for entry in entries])
    are_ages = "label" not in given and (not entries or ages.look_like_ages(labels))
    if are_ages:
        for row in np.flatnonzero(ages.are_impossible(labels)):
            problems[entries[row].line] = (
                f"{labels[row]:g} is not an age, which is 0 to {ages.OLDEST}; for other labels, "
                "give --columns label=NAME"
            )
        entries = [entry for entry in entries if entry.line not in problems]
    kind = names.likeliest_kind([entry.path for entry in entries])
    differing = [] if {"age", "label"} & set(given) else _unlike_names(entries, kind, 1)
    if len(differing) > max(CORRECTED_SHARE * len(entries), min(2, len(entries) - 1), 0):
        raise SpdrfError(
            f"{_contradiction(differing, name, kind)}. Are they another column's, or shifted? "
            "If they are right, insist with --columns age=NAME (for a list, age=2)"
        )
    # A column of people and the file names might number them differently, so never mix the two.
    by_name = "subject" not in given and not any(entry.subject for entry in entries)
    photos = []
    for entry, found in locator.locate(entries, problems):
        subject = names.subject_in(found, kind) if by_name else entry.subject
        landmarks = landmarks_beside(locator.images, found) if kind == "FG-NET" else None
        photos.append(Photo(found, entry.label, subject, landmarks, entry.split, entry.groups))
    listed = [f"line {number}: {why}" for number, why in sorted(problems.items())]
    return Source(locator.images, photos, listed, are_ages, remarks)


def _refuse_if_none_is_there(
    start: bytes, name: str, reading: Reading, locator: "_Locator"
) -> None:
    """Spares reading a long table whose images are all elsewhere."""
    entries: list[Entry] = []
    with suppress(SpdrfError):  # The whole file will say it better.
        entries, _ = read_labels(start.rpartition(b"\n")[0], name, dict(reading.columns))
    problems: dict[int, str] = {}
    if entries and not locator.locate(entries, problems):
        first = problems[entries[0].line]
        raise SpdrfError(f"none of the first {len(entries)} images of {name} is found: {first}")


def _unlike_names(entries: list[Entry], kind: str | None, slack: float = 0.99) -> list[Entry]:
    named = ((entry, names.age_in(entry.path, kind)) for entry in entries)
    return [entry for entry, age in named if age is not None and abs(entry.label - age) > slack]


def _contradiction(differing: list[Entry], table: object, kind: str | None) -> str:
    first = differing[0]
    return (
        f"{len(differing)} labels in {table} contradict the ages in the file names, which are like "
        f"{kind}'s: line {first.line} gives {first.label:g} for {first.path}, whose name says "
        f"{names.age_in(first.path, kind):g}"
    )


class StoredFaces(Folder):
    """The faces of a faces.h5, which a label file can list by their paths."""

    def __init__(self, path: Path) -> None:
        self.path, self.faces = path, read_faces(path)
        self.rows = {name: row for row, name in enumerate(self.faces.paths)}
        if len(set(zip(self.faces.paths, self.faces.photos, strict=True))) > len(self.rows):
            raise SpdrfError(f"different faces in {path} have the same path, so none can be listed")

    def _walk(self) -> Iterator[str]:
        return iter(self.rows)

    def has(self, name: str) -> bool:
        return name in self.rows

    def read(self, name: str) -> bytes:
        raise SpdrfError(f"{self.path} holds faces that are cut already")


class _Locator:
    """Finds a label file's images: beside it, or anywhere under --images."""

    def __init__(self, files: Folder, file: str, reading: Reading) -> None:
        self.images, self._start = files, posixpath.dirname(file)
        self._searches = reading.images is not None
        self._finder: ImageFinder | None = None
        if reading.images:
            place = Path(reading.images)
            images = StoredFaces(place) if is_faces_file(place) else open_collection(place)
            if not images:
                raise SpdrfError(f"--images takes a folder or a zip, not {reading.images}")
            self.images, self._start = images, ""

    def locate(self, entries: list[Entry], problems: dict[int, str]) -> list[tuple[Entry, str]]:
        located = []
        claims: dict[str, set[str]] = {}
        for entry in entries:
            name = posixpath.join(self._start, entry.path)
            found = [name] if self.images.has(name) else self._search(entry.path)
            if len(found) > 1:
                problems[entry.line] = f"'{entry.path}' could be {' or '.join(found[:3])}"
            elif not found:
                hint = "; --images names the folder to search" * (not self._searches)
                problems[entry.line] = f"there is no file '{self.images.path / name}'{hint}"
            else:
                located.append((entry, found[0]))
                if self._searches:
                    claims.setdefault(found[0], set()).add(posixpath.normpath(entry.path))
        for entry, name in located if claims else []:
            if len(claims[name]) > 1 and posixpath.normpath(entry.path) != name:
                problems[entry.line] = f"'{entry.path}' matches {name}, but so does another line"
        return [(entry, name) for entry, name in located if entry.line not in problems]

    def _search(self, listed: str) -> list[str]:
        if not self._searches:
            return []
        self._finder = self._finder or ImageFinder(self.images)
        return self._finder.matches(listed)
