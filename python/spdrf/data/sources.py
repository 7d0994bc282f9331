"""Finds the photographs, labels and people of a data set, without opening any image."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.data import ages, names
from spdrf.data.columns import side_of, words_of
from spdrf.data.folders import Folder, open_collection, what_to_do_with
from spdrf.data.images import is_image_name
from spdrf.data.label_files import Entry
from spdrf.data.listed import contradiction, listed_photos, read_label_file, unlike_names
from spdrf.data.photos import Photo, Reading, Source, landmarks_beside
from spdrf.data.tables import NUMBER, TABLES
from spdrf.stats.splits import TEST, TRAIN

MOST_TABLES_COMPARED = 10
BY_FOLDER = "folder"  # As in --columns age=folder.


def find_photos(path: Path, reading: Reading = Reading()) -> Source:  # noqa: B008
    if collection := open_collection(path):
        source = _read_collection(collection, reading)
    else:
        source = listed_photos(Folder(path.parent), path.name, reading)
    has_split = "split" in dict(reading.columns) or any(photo.split for photo in source.photos)
    return source if has_split else _split_by_folders(source)


def passed_over(files: Sequence[str]) -> list[str]:
    """A remark on the files that are not images, if there are any."""
    endings = Counter(posixpath.splitext(x)[1].lower() for x in files if not is_image_name(x))
    for ours in (".pts", ".h5"):
        del endings[ours]
    listed = ", ".join(f"{count} {x or 'without an ending'}" for x, count in endings.most_common(8))
    return [f"files passed over, as they are not images that we read: {listed}"] if endings else []


def _split_by_folders(source: Source) -> Source:
    folders = list({posixpath.dirname(photo.name) for photo in source.photos})
    if not (sides := _sides_by_name([folder.split("/") for folder in folders])):
        return source
    side_in = dict(zip(folders, sides, strict=True))
    photos = [replace(x, split=side_in[posixpath.dirname(x.name)]) for x in source.photos]
    return replace(source, photos=photos, remarks=[*source.remarks, "the folders give the split"])


def _sides_by_name(paths: list[list[str]]) -> list[str] | None:
    """A side for each, if each has a piece such as train or test. The outermost that differ count.

    So neither a folder Dev around them all, nor a folder TR inside one, is a side.
    """
    sides = [[side for side in map(side_of, pieces) if side] for pieces in paths]
    for level in map(list, zip(*sides, strict=False)):
        if {TRAIN, TEST} <= set(level):
            return level
    return None


def _read_collection(files: Folder, reading: Reading) -> Source:
    everything, given = files.names(), dict(reading.columns)
    pictures = list(filter(is_image_name, everything))
    tables = [name for name in everything if name.lower().endswith(TABLES)]
    if not pictures and not (reading.images and tables):
        raise SpdrfError("; ".join([f"{files.path} holds no images", *passed_over(everything)]))
    kind, by_folder = names.likeliest_kind(pictures), BY_FOLDER in map(given.get, ("age", "label"))
    chosen, remarks = ([], []) if by_folder else _choose_tables(files, tables, kind, reading)
    remarks += passed_over([name for name in everything if name not in chosen])
    if chosen:
        source = _from_tables(files, chosen, reading)
        if unlisted := len(set(pictures) - {posixpath.normpath(x.name) for x in source.photos}):
            remarks.append(f"{unlisted} images are passed over, as no label is given for them")
    elif by_folder:
        source = _from_folder_names(files, pictures, reading)
    elif kind:
        source = _from_file_names(files, everything, kind, reading)
    else:
        raise _unlabelled(files, everything, pictures)
    return replace(source, remarks=remarks + source.remarks)


def _unlabelled(files: Folder, everything: list[str], pictures: list[str]) -> SpdrfError:
    if 2 * sum(bool(NUMBER.fullmatch(_folder_name(x))) for x in pictures) > len(pictures):
        return SpdrfError(
            f"the images in {files.path} are in numbered folders, and the numbers could be people. "
            f"If they are ages, give --columns age={BY_FOLDER}; otherwise give a label file"
        )
    advice = [f". {name} {what}" for name in everything if (what := what_to_do_with(name))]
    return SpdrfError(
        f"the images in {files.path} are not named as in {', '.join(names.FILE_NAMES)} (the first "
        f"is {pictures[0]}); give a list of `path age`, or a CSV with path and age"
        + "".join(advice[:1])
    )


def _folder_name(picture: str) -> str:
    return posixpath.basename(posixpath.dirname(picture))


def _from_folder_names(files: Folder, pictures: list[str], reading: Reading) -> Source:
    are_ages, kind = "label" not in dict(reading.columns), names.likeliest_kind(pictures)
    by_name = "subject" not in dict(reading.columns)
    photos, problems = [], []
    for name in pictures:
        folder = _folder_name(name)
        if not NUMBER.fullmatch(folder) or (are_ages and not 0 <= float(folder) <= ages.OLDEST):
            problems.append(
                f"{name}: its folder's name is not {'an age' if are_ages else 'a number'}"
            )
        else:
            photos.append(
                Photo(name, float(folder), names.subject_in(name, kind) if by_name else "")
            )
    used = frozenset({"age", "label"})
    return Source(files, photos, problems, are_ages, ["labels are the folders' names"], used)


def _from_file_names(files: Folder, everything: list[str], kind: str, reading: Reading) -> Source:
    points = {Path(x).stem.lower(): x for x in everything if x.lower().endswith(".pts")}
    by_name = "subject" not in dict(reading.columns)
    photos, problems = [], []
    for name in filter(is_image_name, everything):
        age = names.age_in(name, kind)
        if age is None:
            problems.append(f"{name}: not named as the other files of {kind} are")
        elif not 0 <= age <= ages.OLDEST:
            problems.append(f"{name}: {age:g} is not an age")
        else:
            landmarks = points.get(Path(name).stem.lower()) if points else None
            if kind == "FG-NET" and not landmarks:
                landmarks = landmarks_beside(files, name)
            photos.append(
                Photo(name, age, names.subject_in(name, kind) if by_name else "", landmarks)
            )
    return Source(files, photos, problems, True)


def _from_tables(files: Folder, tables: list[str], reading: Reading) -> Source:
    if len(tables) == 1:
        return listed_photos(files, tables[0], reading)
    sources = [listed_photos(files, table, reading) for table in tables]
    keeps_sides = "split" not in dict(reading.columns)
    photos: list[Photo] = []
    problems: list[str] = []
    for table, side, own in zip(tables, _sides_of_tables(tables) or [], sources, strict=True):
        if keeps_sides and any(photo.split not in ("", side) for photo in own.photos):
            raise SpdrfError(
                f"{files.path / table} is named for one side, but marks rows for others"
            )
        photos += (replace(photo, split=side) if keeps_sides else photo for photo in own.photos)
        problems += (f"{table}, {problem}" for problem in own.problems)
    remarks = list(dict.fromkeys(remark for own in sources for remark in own.remarks))
    return replace(sources[0], photos=photos, problems=problems, remarks=remarks)


def _sides_of_tables(tables: list[str]) -> list[str] | None:
    """By their folders and the words of their names, if there is one table for each side."""
    paths = [[*posixpath.dirname(x).split("/"), *words_of(Path(x).stem)] for x in tables]
    sides = _sides_by_name(paths)
    return sides if sides and len(set(sides)) == len(tables) else None


def _choose_tables(
    files: Folder, tables: list[str], kind: str | None, reading: Reading
) -> tuple[list[str], list[str]]:
    """The tables that label a folder, or none if its file names do; and remarks that say so."""
    readable: dict[str, list[Entry]] = {}
    unread: dict[str, SpdrfError | None] = {}
    for table in sorted(tables, key=lambda x: x.count("/"))[:MOST_TABLES_COMPARED]:
        start = files.read(table)[:4096].decode(errors="replace")
        lists_images = any(
            map(is_image_name, start.translate(str.maketrans(',;|"', "    ")).split())
        )
        try:
            entries = read_label_file(files, table, reading).entries
        except SpdrfError as error:
            if lists_images or (not kind and len(tables) == 1 and table.lower().endswith("sv")):
                unread[table] = error
            continue
        if any(is_image_name(entry.path) for entry in entries):
            readable[table] = entries
        elif lists_images:
            unread[table] = None
    if not kind or reading.names_columns:
        if len(readable) > 1 and not _sides_of_tables(list(readable)):
            raise SpdrfError(
                f"{files.path} has several label files ({', '.join(readable)}); give one"
            )
        errors = [error for error in unread.values() if error]
        if errors and (not readable or _sides_of_tables([*readable, *unread])):
            raise errors[0]
        if readable:
            return list(readable), [f"labels are from {', '.join(readable)}"]
        return [], []
    for table, entries in readable.items():
        if differing := unlike_names(entries, kind):
            raise SpdrfError(
                f"{files.path} has two sets of labels: {contradiction(differing, table, kind)}. "
                f"To use the table, give {files.path / table} and --columns age=NAME; to use the "
                "names, move the table out of the folder"
            )
    if len(readable) == 1:
        [(table, entries)] = readable.items()
        says_more = any(x.subject or x.split or x.groups or x.box for x in entries)
        # A user's own names can look like a data set's by chance.
        if says_more or (kind not in names.UNMISTAKABLE and table.lower().endswith(".csv")):
            return [table], [f"labels are from {table}, which agrees with the file names"]
    elif any(entry.box for entries in readable.values() for entry in entries):
        if not _sides_of_tables(list(readable)):
            raise SpdrfError(
                f"{files.path} has several label files ({', '.join(readable)}); give one"
            )
        return list(readable), [f"labels are from {', '.join(readable)}"]
    return [], [
        *(f"labels are from the file names, not {x}, which agrees" for x in readable),
        *(f"labels are from the file names, as {x} cannot be read as labels" for x in unread),
    ]
