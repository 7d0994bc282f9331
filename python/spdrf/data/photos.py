"""A source's labelled photographs, and the options by which it is read."""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.data.columns import ROLES, parse_columns
from spdrf.data.detection import check_least_face
from spdrf.data.folders import Folder

# What a label file can make use of: each role of --columns, and --images.
OF_A_LABEL_FILE = frozenset({*ROLES, "images"})


@dataclass(frozen=True)
class Reading:
    """How to read a source: --images, --columns, --skip-bad, --min-face and --by."""

    images: str | None = None
    columns: tuple[tuple[str, str], ...] = ()
    skip_bad: bool = False
    min_face: int | None = None
    by: tuple[str, ...] = ()  # More columns to read.

    @staticmethod
    def of(
        images: Path | str | None,
        columns: str | Mapping[str, str] | None,
        skip_bad: bool,
        min_face: int | None = None,
        by: tuple[str, ...] = (),
    ) -> "Reading":
        check_least_face(min_face)
        folder = None if images is None else str(Path(images).absolute())
        return Reading(folder, tuple(parse_columns(columns).items()), skip_bad, min_face, by)

    @property
    def names_columns(self) -> bool:
        """Unlike `split=`, which only says that there is none."""
        return any(heading for _, heading in self.columns)

    def refuse_unused(self, used: Iterable[str], sources: object) -> None:
        """`used` is what any of a command's sources made use of."""
        asked = {role: f"--columns {role}={heading}" for role, heading in self.columns if heading}
        asked |= {"images": "--images"} if self.images else {}
        if unused := [option for name, option in asked.items() if name not in set(used)]:
            raise SpdrfError(
                f"{unused[0]} is for a label file, but none that it suits is read for {sources}"
            )


@dataclass(frozen=True, slots=True)
class Photo:
    """One labelled face of a photograph."""

    name: str  # In its source's files. This is what results show.
    label: float
    subject: str = ""
    landmarks: str | None = None
    split: str = ""
    groups: tuple[tuple[str, str], ...] = ()
    box: tuple[float, ...] = ()  # Without one, the face is the photograph's largest.


@dataclass(frozen=True)
class Source:
    files: Folder
    photos: list[Photo]
    problems: list[str]  # One for each line or file that is not among the photos.
    labels_are_ages: bool | None  # None where only their values can tell.
    remarks: list[str] = field(default_factory=list)  # On what was chosen or passed over.
    options_used: frozenset[str] = frozenset()


def landmarks_beside(files: Folder, name: str) -> str | None:
    """FG-NET keeps points/001a02.pts beside images/001A02.JPG."""
    folder, file = posixpath.split(name)
    stem = posixpath.splitext(file)[0]
    places = (f"../points/{stem.lower()}", f"../points/{stem}", stem.lower(), stem)
    candidates = (posixpath.join(folder, f"{place}.pts") for place in places)
    return next(filter(files.has, candidates), None)
