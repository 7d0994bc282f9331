"""Which photographs and people a model has trained on, without their pictures or names."""

import base64
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from spdrf.data import names
from spdrf.data.copies import LOOK_BYTES, Looks, copies_between
from spdrf.data.faces import Faces
from spdrf.data.people import person_keys

Keys = NDArray[np.uint64]
Mask = NDArray[np.bool_]

# Beyond this many faces a model keeps no looks, so that only identical files are known again.
MOST_LOOKS = 100_000
NAMES_SHOWN = 3
FILE_DIGEST = re.compile("[0-9a-f]{24}")


def keys_of(kind: str, values: Iterable[object]) -> Keys:
    digests = (hashlib.blake2b(f"{kind}:{x}".encode(), digest_size=8).digest() for x in values)
    return np.frombuffer(b"".join(digests), "<u8")


def keys_of_people(data_set: str | None, subjects: list[str]) -> Keys:
    """Person 7 of FG-NET is not person 7 of another data set. An unknown person's key is 0."""
    people = person_keys(subjects)
    data_set = "celebrities" if data_set in names.OF_CELEBRITIES else data_set
    return np.where(np.array(people) != "", keys_of(f"person of {data_set}", people), np.uint64(0))


def keys_of_names(data_set: str | None, paths: Iterable[str]) -> Keys:
    """Only a public data set's names tell its photographs from any other's."""
    keys = keys_of(f"name in {data_set}", (path.rpartition("/")[2] for path in paths))
    return keys * bool(data_set)


def keys_of_rows(data: str, rows: Iterable[int]) -> Keys:
    """`data` is the digest of the faces."""
    return keys_of(f"row of {data}", rows)


@dataclass(frozen=True)
class Seen:
    keys: Keys
    looks: Looks = field(default_factory=lambda: np.empty((0, LOOK_BYTES), np.int8))

    def __or__(self, other: "Seen | None") -> "Seen":
        if not other:
            return self
        return Seen(np.union1d(self.keys, other.keys), np.vstack([self.looks, other.looks]))

    def to_text(self) -> list[str]:
        return [base64.b64encode(x.tobytes()).decode() for x in (self.keys, self.looks)]

    @staticmethod
    def from_text(text: list[str]) -> "Seen":
        keys, looks = map(base64.b64decode, text)
        return Seen(np.frombuffer(keys, "<u8"), np.frombuffer(looks, "i1").reshape(-1, LOOK_BYTES))


class Identities:
    """Those of one data set's faces."""

    def __init__(self, faces: Faces) -> None:
        self._faces, self._data_set = faces, names.likeliest_kind(faces.paths)
        # Faces that came from no file, as drawn ones do, are known by their pixels.
        from_files = all(map(FILE_DIGEST.fullmatch, faces.photos))
        self._photos = keys_of("photo", faces.photos if from_files else faces.pixel_digests)
        self._people = keys_of_people(self._data_set, faces.subjects)
        self._named = keys_of_people("a file's name", names.people_named(faces.paths))

    def of(self, rows: Mask) -> Seen:
        keys = np.unique([each[rows] for each in (self._photos, self._people, self._named)])
        looks = self._faces.looks[rows]
        return Seen(keys[keys != 0], looks[looks.any(1) & (len(looks) <= MOST_LOOKS)])

    def known_to(self, seen: Seen) -> tuple[Mask, Mask]:
        """The faces whose photograph it has seen, and those whose person."""
        faces = self._faces
        keys = seen.keys[seen.keys != 0]
        by_name = keys_of_names(self._data_set, faces.paths)
        by_row = keys_of_rows(faces.digest, range(len(faces)))
        photos = np.isin(self._photos, keys) | np.isin(by_name, keys) | np.isin(by_row, keys)
        photos[copies_between(faces.looks, seen.looks)[:, 0]] = True
        return photos, np.isin(self._people, keys) | np.isin(self._named, keys)


def describe_known(faces: Faces, photos: Mask, people: Mask) -> str:
    """Of test faces that `known_to` found. It is empty if there are none."""
    found = {
        "faces": [faces.paths[row] for row in np.flatnonzero(photos)],
        "people": sorted({faces.subjects[row] for row in np.flatnonzero(people)}),
    }
    return " and ".join(
        f"{len(own)} of the test {what} (such as {', '.join(own[:NAMES_SHOWN])})"
        for what, own in found.items()
        if own
    )
