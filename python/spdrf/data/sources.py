"""Finds the photographs, labels and people of a data set, without opening any image."""

import os
import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.data import names
from spdrf.data.images import is_image_name
from spdrf.data.label_files import read_labels


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def names(self) -> list[str]:
        return sorted(filter(_is_visible, self._walk()), key=lambda name: name.split("/"))

    def _walk(self) -> Iterator[str]:
        seen = set()
        for folder, inner, files in os.walk(self.path, onerror=_raise, followlinks=True):
            inner[:] = sorted(filter(_is_visible, inner))
            if (real := os.path.realpath(folder)) in seen:
                inner.clear()
                continue
            seen.add(real)
            start = Path(folder).relative_to(self.path).as_posix()
            yield from (file if start == "." else f"{start}/{file}" for file in files)

    def has(self, name: str) -> bool:
        return os.path.isfile(f"{self.path}/{name}" if name[:1] != "/" else name)  # noqa: PTH113

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()


class Zip(Folder):
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._archive = zipfile.ZipFile(path)
        except zipfile.BadZipFile as error:
            raise SpdrfError(f"{path} is not a whole zip file: {error}") from error
        self._members = {x.filename.replace("\\", "/"): x for x in self._archive.infolist()}

    def _walk(self) -> Iterator[str]:
        return iter(self._members)

    def has(self, name: str) -> bool:
        return posixpath.normpath(name) in self._members

    def read(self, name: str) -> bytes:
        try:
            return self._archive.read(self._members[posixpath.normpath(name)])
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise SpdrfError(f"cannot be unpacked: {error}") from error


@dataclass(frozen=True, slots=True)
class Photo:
    name: str  # In its source's files. This is what results show.
    label: float
    subject: str = ""
    landmarks: str | None = None


@dataclass(frozen=True)
class Source:
    files: Folder
    photos: list[Photo]
    problems: list[str]  # One for each line or file that is not among the photos.


def find_photos(path: Path) -> Source:
    if path.is_dir():
        return _read_collection(Folder(path))
    if not path.is_file():
        raise SpdrfError(f"{path}: no such file or folder")
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise SpdrfError(f"{path} is a spreadsheet; save it as CSV UTF-8")
    if path.suffix.lower() == ".zip":
        return _read_collection(Zip(path))
    return _read_label_file(Folder(path.parent), path.name)


def landmarks_beside(files: Folder, name: str) -> str | None:
    """FG-NET keeps points/001a02.pts beside images/001A02.JPG."""
    folder, file = posixpath.split(name)
    stem = posixpath.splitext(file)[0]
    places = (f"../points/{stem.lower()}", f"../points/{stem}", stem.lower(), stem)
    candidates = (posixpath.join(folder, f"{place}.pts") for place in places)
    return next(filter(files.has, candidates), None)


def _read_collection(files: Folder) -> Source:
    everything = files.names()
    pictures = list(filter(is_image_name, everything))
    if not pictures:
        raise SpdrfError(f"{files.path} holds no images")
    kind = names.likeliest_kind(pictures)
    fitting = sum(bool(names.FILE_NAMES[kind].fullmatch(x)) for x in pictures) if kind else 0
    tables = [name for name in everything if name.lower().endswith(".csv")]
    # A user's own names can look like a data set's by chance, so their table comes first.
    if len(tables) == 1 and not (kind in names.UNMISTAKABLE and fitting > len(pictures) / 2):
        return _read_label_file(files, tables[0])
    if not kind:
        raise SpdrfError(
            f"the images in {files.path} are not named as in {', '.join(names.FILE_NAMES)} (the "
            f"first is {pictures[0]}); give a list of `path age`, or a CSV with path and age"
        )
    points = {Path(x).stem.lower(): x for x in everything if x.lower().endswith(".pts")}
    photos, problems = [], []
    for name in pictures:
        if match := names.FILE_NAMES[kind].fullmatch(name):
            landmarks = points.get(Path(name).stem.lower()) if points else None
            if kind == "FG-NET" and not landmarks:
                landmarks = landmarks_beside(files, name)
            photos.append(Photo(name, float(match["age"]), names.subject_in(name, kind), landmarks))
        else:
            problems.append(f"{name}: not named as the other files of {kind} are")
    return Source(files, photos, problems)


def _read_label_file(files: Folder, file: str) -> Source:
    entries, problems = read_labels(files.read(file), str(files.path / file))
    if not entries and not problems:
        raise SpdrfError(f"{files.path / file} lists no images")
    kind = names.likeliest_kind([entry.path for entry in entries])
    # A column of people and the file names might number them differently, so never mix the two.
    by_name = not any(entry.subject for entry in entries)
    photos = []
    for entry in entries:
        name = posixpath.join(posixpath.dirname(file), entry.path)
        if not files.has(name):
            problems[entry.line] = f"there is no file '{files.path / name}'"
            continue
        subject = names.subject_in(name, kind) if by_name else entry.subject
        landmarks = landmarks_beside(files, name) if kind == "FG-NET" else None
        photos.append(Photo(name, entry.label, subject, landmarks))
    return Source(files, photos, [f"line {n}: {why}" for n, why in sorted(problems.items())])


def _is_visible(name: str) -> bool:
    return not any(part.startswith((".", "__MACOSX")) for part in name.split("/"))


def _raise(error: OSError) -> None:
    raise error
