"""faces.h5: square faces with their labels, paths and people."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from spdrf.errors import SpdrfError
from spdrf.files import replacing
from spdrf.images import Image

FORMAT = 1


@dataclass(frozen=True)
class Faces:
    """All of a faces.h5 but the images, which stay on disk."""

    file: Path
    side: int
    labels: NDArray[np.float64]
    paths: list[str]
    subjects: list[str]  # Empty where unknown.
    photos: list[str]  # Equal for copies of one photograph.

    def __len__(self) -> int:
        return len(self.labels)

    def images(self) -> Iterator[Image]:
        with h5py.File(self.file) as file:
            yield from file["image"]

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
            texts = [list(file[name].asstr()[:]) for name in ("path", "subject", "photo")]
            faces = Faces(path.absolute(), file["image"].shape[1], file["label"][:], *texts)
    except (KeyError, OSError) as error:
        raise SpdrfError(f"{path} is not a whole file from `spdrf prepare`: {error}") from error
    if not np.isfinite(faces.labels).all():
        raise SpdrfError(f"{path} has labels that are not finite")
    return faces


def write_faces(
    path: Path,
    side: int,
    labels: Sequence[float],
    paths: Sequence[str],
    subjects: Sequence[str],
    images: Iterable[tuple[Image, str]],
) -> Faces:
    """`images` yields each face with a key that copies of its photograph share."""
    with replacing(path) as scratch, h5py.File(scratch, "w") as file:
        stored = file.create_dataset("image", (len(labels), side, side, 3), np.uint8)
        photos = []
        for row, (image, photo) in enumerate(images):
            stored[row] = image
            photos.append(photo)
        file["label"] = np.asarray(labels, np.float64)
        for name, texts in (("path", paths), ("subject", subjects), ("photo", photos)):
            file.create_dataset(name, data=list(texts), dtype=h5py.string_dtype())
        file.attrs["format"] = FORMAT
    return read_faces(path)
