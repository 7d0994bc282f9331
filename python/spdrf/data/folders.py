"""The files of a folder or a zip, and the search for a listed image among them."""

import os
import posixpath
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.data.images import SUFFIXES, is_image_name
from spdrf.data.people import person_key

# What systems, and `spdrf prepare`, leave among photographs.
IGNORED = re.compile(r"(^|/)(\.|__MACOSX|(Thumbs\.db|desktop\.ini)$)|\.(notes\.csv|sheet\.jpg)$")
ENDINGS = re.compile(rf"\s*({'|'.join(map(re.escape, (*SUFFIXES, '.chip')))})+$")
AS_CSV = "; write its paths and ages to a CSV, and give that"
UNREAD = {
    (".xls", ".xlsx", ".xlsm", ".ods", ".numbers"): "is a spreadsheet; save it as CSV UTF-8",
    (".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"): (
        "is an archive other than a zip; unpack it, and give what it holds"
    ),
    (".mat",): f"is a MATLAB file{AS_CSV}. IMDB-WIKI's file names are read without one",
    (".npy",): f"is one NumPy array{AS_CSV}. For features, use np.savez(FILE, features=X, label=y)",
    (".npz",): "holds NumPy arrays, and no photographs; give it to `spdrf train` as --data",
    (".parquet", ".arrow", ".feather"): f"is a binary table{AS_CSV}, as with pandas' to_csv",
    (".pkl", ".pickle", ".pt", ".pth"): f"is a pickle, which is never opened{AS_CSV}",
}


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def names(self) -> list[str]:
        visible = (name for name in self._walk() if not IGNORED.search(name))
        return sorted(visible, key=lambda name: name.split("/"))

    def _walk(self) -> Iterator[str]:
        seen = set()
        for folder, inner, files in os.walk(self.path, onerror=_raise, followlinks=True):
            inner[:] = sorted(name for name in inner if not IGNORED.search(name))
            is_run = {"settings.json", "net.prototxt"} <= set(files)
            if is_run or (real := os.path.realpath(folder)) in seen:
                inner.clear()
                continue
            seen.add(real)
            start = Path(folder).relative_to(self.path).as_posix()
            yield from (file if start == "." else f"{start}/{file}" for file in files)

    def has(self, name: str) -> bool:
        return os.path.isfile(self._place(name))  # noqa: PTH113

    def size(self, name: str) -> int:
        return os.path.getsize(self._place(name))  # noqa: PTH202

    def read(self, name: str) -> bytes:
        with open(self._place(name), "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()

    def _place(self, name: str) -> str:
        """As text, since a Path takes longer to make than a small image does to read."""
        return name if name[:1] == "/" else f"{self.path}/{name}"


class Zip(Folder):
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._archive = zipfile.ZipFile(path)
        except zipfile.BadZipFile as error:
            raise SpdrfError(f"{path} is not a whole zip file: {error}") from error
        members = (x for x in self._archive.infolist() if not x.is_dir())
        self._members = {posixpath.normpath(x.filename.replace("\\", "/")): x for x in members}

    def _walk(self) -> Iterator[str]:
        return iter(self._members)

    def has(self, name: str) -> bool:
        return posixpath.normpath(name) in self._members

    def size(self, name: str) -> int:
        return self._members[posixpath.normpath(name)].file_size

    def read(self, name: str) -> bytes:
        try:
            return self._archive.read(self._members[posixpath.normpath(name)])
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise SpdrfError(f"cannot be unpacked: {error}") from error


def what_to_do_with(name: str) -> str | None:
    """For a kind of file that holds labels, but that is not read."""
    return next((what for endings, what in UNREAD.items() if name.lower().endswith(endings)), None)


def open_collection(path: Path) -> Folder | None:
    """None for a file that may be a list or a table."""
    if path.is_dir():
        return Folder(path)
    if not path.is_file():
        raise SpdrfError(f"{path}: no such file or folder")
    if what := what_to_do_with(path.name):
        raise SpdrfError(f"{path} {what}")
    if is_image_name(path.name):
        raise SpdrfError(f"{path} is one image; give a data set's folder, or a list or table")
    return Zip(path) if path.suffix.lower() == ".zip" else None


class ImageFinder:
    """Finds images that a published list names in another folder, or with another ending."""

    def __init__(self, files: Folder) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_number: dict[str, list[str]] = defaultdict(list)  # As 4 for 00004.png.
        self._folders = set()
        for name in filter(is_image_name, files.names()):
            *folders, stem = _pieces(name)
            self._by_stem[stem].append(name)
            if stem.isdecimal() and stem != person_key(stem):
                self._by_number[person_key(stem)].append(name)
            self._folders.update(folders[-1:])

    def matches(self, listed: str) -> list[str]:
        """Those that share the most of its folders."""
        wanted, by_likeness = _pieces(listed)[::-1], defaultdict(list)
        if re.fullmatch(r"\d+(\.0+)?", listed) and listed not in self._by_stem:
            return self._by_stem.get(person_key(listed), []) + self._by_number[person_key(listed)]
        for name in self._by_stem.get(wanted[0], []):
            shared = os.path.commonprefix([wanted, _pieces(name)[::-1]])  # noqa: RUF071
            by_likeness[len(shared)].append(name)
        best = max(by_likeness, default=0)
        # Where its own folder is there and lacks it, a namesake in another is somebody else.
        return [] if best == 1 and self._folders.intersection(wanted[1:2]) else by_likeness[best]


def without_endings(name: str) -> str:
    return ENDINGS.sub("", name.casefold())


def _pieces(name: str) -> list[str]:
    return without_endings(name).split("/")


def _raise(error: OSError) -> None:
    raise error
