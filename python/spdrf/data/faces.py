"""faces.h5: square faces with their labels, paths and people."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from spdrf.base import hdf5
from spdrf.base.errors import SpdrfError
from spdrf.base.files import replacing
from spdrf.data.framing import Framing
from spdrf.data.images import Image

FORMAT = 1
LARGEST_SIDE = 1024
BYTES_AT_ONCE = 1 << 22
TEXTS = ("path", "subject", "photo")


class Face(NamedTuple):
    image: Image
    label: float
    path: str = ""
    subject: str = ""  # Empty where unknown.
    photo: str = ""  # Equal for copies of one photograph.


@dataclass(frozen=True)
class Faces:
    """All of a faces.h5 but the images, which stay on disk."""

    file: Path
    side: int
    labels: NDArray[np.float64]
    paths: list[str]
    subjects: list[str]
    photos: list[str]
    framing: Framing | None
    # Each file or line that was skipped or has no face: "skipped" or "no face", and what it is.
    notes: list[tuple[str, str]]

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Face]:
        return map(Face, self.images(), self.labels, self.paths, self.subjects, self.photos)

    def images(self, rows: Iterable[int] | None = None) -> Iterator[Image]:
        with h5py.File(self.file) as file:
            stored, step = file["image"], _faces_at_once(self.side)
            if rows is not None:
                yield from (stored[row] for row in rows)
                return
            for first in range(0, len(stored), step):
                yield from stored[first : first + step]

    @cached_property
    def digest(self) -> str:
        """Changes with anything that a run depends on."""
        digest = hashlib.sha256(repr((self.paths, self.subjects, self.photos)).encode())
        digest.update(self.labels.tobytes())
        for image in self.images():
            digest.update(image.data)
        return digest.hexdigest()


def is_faces_file(path: Path) -> bool:
    return path.suffix in (".h5", ".hdf5") or (path.is_file() and h5py.is_hdf5(path))


def read_faces(path: Path) -> Faces:
    if not path.is_file():
        raise SpdrfError(f"{path}: no such file")
    try:
        with h5py.File(path) as file:
            if file.attrs["format"] > FORMAT:
                raise SpdrfError(f"{path} was written by a newer spdrf")
            paths, subjects, photos = (file[name].asstr()[:].tolist() for name in TEXTS)
            framing = Framing.from_json(file["framing"][()]) if "framing" in file else None
            notes = list(map(tuple, file["notes"].asstr()[:])) if "notes" in file else []
            side, labels = file["image"].shape[1], file["label"][:]
    except (KeyError, OSError) as error:
        raise SpdrfError(f"{path} is not a whole file from `spdrf prepare`: {error}") from error
    if not np.isfinite(labels).all():
        raise SpdrfError(f"{path} has labels that are not finite")
    return Faces(path.absolute(), side, labels, paths, subjects, photos, framing, notes)


def write_faces(
    path: Path,
    side: int,
    faces: Iterable[Face],
    framing: Framing | None = None,
    notes: Iterable[tuple[str, str]] = (),
) -> None:
    """`framing` and `notes` are read last, so that `faces` can add to them as it goes."""
    labels: list[float] = []
    texts: dict[str, list[str]] = {name: [] for name in TEXTS}
    shape, remaining = (side, side, 3), iter(faces)
    # Readers take faces at random, so a chunk is one face, or a page's worth of tiny ones.
    chunk = max(4096 // (3 * side**2), 1), *shape
    with replacing(path) as scratch, hdf5.writing(scratch) as (file, check):
        stored = file.create_dataset(
            "image", (0, *shape), np.uint8, maxshape=(None, *shape), chunks=chunk
        )
        while some := list(itertools.islice(remaining, _faces_at_once(side))):
            stored.resize(len(labels) + len(some), axis=0)
            stored[len(labels) :] = np.array([face.image for face in some])
            check()
            labels += (face.label for face in some)
            for name, column in texts.items():
                column += (getattr(face, name) for face in some)
        file["label"] = np.asarray(labels, np.float64)
        for name, values in (*texts.items(), ("notes", list(notes))):
            if values:
                file.create_dataset(name, data=values, dtype=h5py.string_dtype())
        if framing:
            file["framing"] = framing.to_json()
        file.attrs["format"] = FORMAT


def _faces_at_once(side: int) -> int:
    return min(max(BYTES_AT_ONCE // (3 * side**2), 1), 1024)
