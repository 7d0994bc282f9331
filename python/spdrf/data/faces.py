"""faces.h5: square faces with their labels, paths and people."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from spdrf.base import hdf5
from spdrf.base.errors import SpdrfError
from spdrf.base.files import replacing
from spdrf.base.store import refuse_a_short_store
from spdrf.data.ages import look_like_ages
from spdrf.data.copies import LOOK_BYTES, Looks, copies_within, look_of
from spdrf.data.framing import Framing
from spdrf.data.images import Image
from spdrf.data.samples import Samples
from spdrf.stats.splits import linked_groups

FORMAT = 1
LARGEST_SIDE = 1024
BYTES_AT_ONCE = 1 << 22
TEXTS = ("path", "subject", "photo", "split")
NO_LOOK = np.zeros(LOOK_BYTES, np.int8)


class Face(NamedTuple):
    image: Image
    label: float
    path: str = ""
    subject: str = ""  # Empty where unknown.
    photo: str = ""  # Equal for files with the same bytes.
    split: str = ""  # As its label file gives it.
    look: Looks = NO_LOOK  # Of its photograph.
    box: tuple[float, ...] = ()  # As its label file gives it.
    groups: tuple[tuple[str, str], ...] = ()  # Its values in the columns that --by named.


@dataclass
class About:
    """What a faces.h5 says of all its faces together."""

    framing: Framing | None = None
    notes: list[tuple[str, str]] = field(default_factory=list)  # Each one's kind, and its text.
    labels_are_ages: bool | None = None  # None leaves it to their values.


@dataclass(frozen=True, kw_only=True)
class Faces(Samples):
    """All of a faces.h5 but the images, which stay on disk."""

    side: int
    photos: list[str]
    framing: Framing | None

    @property
    def noun(self) -> str:
        return "faces"

    def __iter__(self) -> Iterator[Face]:
        return self.with_images(self.images())

    def with_images(self, images: Iterable[Image]) -> Iterator[Face]:
        columns = self.labels, self.paths, self.subjects, self.photos, self.splits, self.looks
        return map(Face, images, *columns, self.boxes, self.groups)

    @property
    def about(self) -> About:
        return About(
            self.framing, list(self.notes), self.labels_are_ages if self.kind_is_stated else None
        )

    def images(self, rows: Iterable[int] | None = None) -> Iterator[Image]:
        with h5py.File(self.file) as file:
            refuse_a_short_store(file["image"])
            stored, step = file["image"], _faces_at_once(self.side)
            places = file["row"][:] if "row" in file else np.arange(len(stored))
            places = places if rows is None else places[np.fromiter(rows, int)]
            for run in np.split(places, np.flatnonzero(np.diff(places) != 1) + 1):
                for first in range(0, len(run), step):
                    yield from stored[run[first] : run[first : first + step][-1] + 1]

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.paths, self.subjects, self.photos)).encode())
        digest.update(self.labels.tobytes())
        for image in self.images():
            digest.update(image.data)
        return digest.hexdigest()

    @cached_property
    def pixel_digests(self) -> list[bytes]:
        return [hashlib.sha256(image.data).digest() for image in self.images()]

    @cached_property
    def looks(self) -> Looks:
        """In a file that has none of its photographs, those of its faces."""
        with h5py.File(self.file) as file:
            stored = file["look"][:] if "look" in file else None
        return np.array(list(map(look_of, self.images()))) if stored is None else stored

    @cached_property
    def copies(self) -> NDArray[np.int64]:
        with h5py.File(self.file) as file:
            stored = file["copies"][:] if "copies" in file else None
        return _copy_groups(self.photos, self.looks) if stored is None else stored


def is_faces_file(path: Path) -> bool:
    is_hdf5 = path.is_file() and path.suffix.lower() != ".mat" and h5py.is_hdf5(path)
    return path.suffix in (".h5", ".hdf5") or is_hdf5


def read_faces(path: Path) -> Faces:
    if not path.is_file():
        raise SpdrfError(f"{path}: no such file")
    try:
        with h5py.File(path) as file:
            if file.attrs["format"] > FORMAT:
                raise SpdrfError(f"{path} was written by a newer spdrf")
            side, labels = file["image"].shape[1], file["label"][:]
            texts = [file[name].asstr()[:].tolist() for name in TEXTS[:-1]]
            texts.append(
                file["split"].asstr()[:].tolist() if "split" in file else [""] * len(labels)
            )
            framing = Framing.of(json.loads(file["framing"][()])) if "framing" in file else None
            notes = list(map(tuple, file["notes"].asstr()[:])) if "notes" in file else []
            stated = file.attrs.get("labels_are_ages")
            boxes, groups = (_tuples(file, name, len(labels)) for name in ("box", "groups"))
    except (KeyError, OSError) as error:
        raise SpdrfError(f"{path} is not a whole file from `spdrf prepare`: {error}") from error
    if not np.isfinite(labels).all():
        raise SpdrfError(f"{path} has labels that are not finite")
    are_ages = look_like_ages(labels) if stated is None else bool(stated)
    paths, subjects, photos, splits = texts
    return Faces(
        file=path.absolute(), side=side, labels=labels, paths=paths, subjects=subjects,
        photos=photos, splits=splits, framing=framing, notes=notes, labels_are_ages=are_ages,
        kind_is_stated=stated is not None, boxes=boxes, groups=groups,
    )  # fmt: skip


def _tuples(file: h5py.File, name: str, count: int) -> list[Any]:
    """An optional dataset, which is JSON with a list for each face."""
    if name not in file:
        return [()] * count
    rows = json.loads(file[name][()])
    return [tuple(tuple(x) if isinstance(x, list) else x for x in row) for row in rows]


def write_faces(path: Path, side: int, faces: Iterable[Face], about: About | None = None) -> None:
    """`about` is read last, so that `faces` can add to it as it goes."""
    columns = FaceTable()
    shape, remaining = (side, side, 3), iter(faces)
    # Readers take faces at random, so a chunk is one face, or a page's worth of tiny ones.
    chunk = max(4096 // (3 * side**2), 1), *shape
    with replacing(path) as scratch, hdf5.writing(scratch) as (file, check):
        stored = file.create_dataset(
            "image", (0, *shape), np.uint8, maxshape=(None, *shape), chunks=chunk
        )
        while some := list(itertools.islice(remaining, _faces_at_once(side))):
            stored.resize(len(stored) + len(some), axis=0)
            stored[-len(some) :] = np.array([face.image for face in some])
            check()
            columns.extend(some)
        columns.write(file, about or About())


class FaceTable:
    """All of some faces but their images, on the way to a file."""

    def __init__(self) -> None:
        self._labels: list[float] = []
        self._looks = bytearray()
        self._texts: dict[str, list[str]] = {name: [] for name in TEXTS}
        self._tuples: dict[str, list[object]] = {"box": [], "groups": []}

    def extend(self, faces: Sequence[Face]) -> None:
        self._labels += (face.label for face in faces)
        self._looks += b"".join(face.look.tobytes() for face in faces)
        for name, column in self._texts.items():
            column += (getattr(face, name) for face in faces)
        for name, own in self._tuples.items():
            own += (getattr(face, name) for face in faces)

    def write(self, file: h5py.File, about: About) -> None:
        looks = np.frombuffer(self._looks, np.int8).reshape(-1, LOOK_BYTES)
        file["label"], file["look"] = np.asarray(self._labels, np.float64), looks
        file["copies"] = _copy_groups(self._texts["photo"], looks)
        texts: dict[str, Sequence[object]] = {**self._texts, "notes": about.notes}
        for name, values in texts.items():
            if any(values) or name in TEXTS[:-1]:
                file.create_dataset(name, data=values, dtype=h5py.string_dtype())
        file.update({name: json.dumps(own) for name, own in self._tuples.items() if any(own)})
        if about.framing:
            file["framing"] = about.framing.to_json()
        if about.labels_are_ages is not None:
            file.attrs["labels_are_ages"] = about.labels_are_ages
        file.attrs["format"] = FORMAT


def _copy_groups(photos: list[str], looks: Looks) -> NDArray[np.int64]:
    return linked_groups(photos, pairs=copies_within(looks).tolist())


def _faces_at_once(side: int) -> int:
    return min(max(BYTES_AT_ONCE // (3 * side**2), 1), 1024)
