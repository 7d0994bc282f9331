"""Finds the images that a label file lists: beside it, or anywhere under --images."""

import posixpath
from collections.abc import Iterator
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.data.faces import is_faces_file, read_faces
from spdrf.data.folders import Folder, ImageFinder, open_collection
from spdrf.data.label_files import Entry


class StoredFaces(Folder):
    """The faces of a faces.h5, which a label file can list by their paths and boxes."""

    def __init__(self, path: Path) -> None:
        self.path, self.faces = path, read_faces(path)
        listed = list(zip(self.faces.paths, self.faces.boxes, strict=True))
        self.rows = {key: row for row, key in enumerate(listed)}
        self._names = set(self.faces.paths)
        if len(set(zip(listed, self.faces.photos, strict=True))) > len(self.rows):
            raise SpdrfError(f"different faces in {path} have the same path, so none can be listed")

    def _walk(self) -> Iterator[str]:
        return iter(self._names)

    def has(self, name: str) -> bool:
        return name in self._names

    def read(self, name: str) -> bytes:
        raise SpdrfError(f"{self.path} holds faces that are cut already")


class Locator:
    def __init__(self, files: Folder, file: str, searched: str | None) -> None:
        self.images, self._start = files, posixpath.dirname(file)
        self._searches = searched is not None
        self._finder: ImageFinder | None = None
        if searched:
            place = Path(searched)
            images = StoredFaces(place) if is_faces_file(place) else open_collection(place)
            if not images:
                raise SpdrfError(f"--images takes a folder or a zip, not {searched}")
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
                hint = "" if self._searches else "; --images names the folder to search"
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
