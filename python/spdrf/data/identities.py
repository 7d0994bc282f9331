"""The one answer to whether a model, or any that it came from, has seen a face or its person.

A model records hashes and looks, and no pictures or names.
"""

import base64
import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from spdrf.data import names
from spdrf.data.copies import LOOK_BYTES, Looks, copies_between
from spdrf.data.faces import Faces
from spdrf.data.features import Features
from spdrf.data.folders import without_endings
from spdrf.data.people import person_keys
from spdrf.data.samples import Samples
from spdrf.stats.splits import Mask

Keys = NDArray[np.uint64]

# Beyond this many faces a model keeps no looks, so that only identical files are known again.
MOST_LOOKS = 100_000
NAMES_SHOWN = 3
FILE_DIGEST = re.compile("[0-9a-f]{24}")
# A person's *register* is where their name or number is theirs alone. Person 7 of FG-NET is not
# person 7 of Morph II, so each public data set is a register. Our users' own files share this one.
OWN_REGISTER, NO_REGISTER = "None", "nobody's"
REGISTERS = [NO_REGISTER, OWN_REGISTER, *names.FILE_NAMES]


def keys_of(kind: str, values: Iterable[object]) -> Keys:
    digests = (hashlib.blake2b(f"{kind}:{x}".encode(), digest_size=8).digest() for x in values)
    return np.frombuffer(b"".join(digests), "<u8")


def keys_of_rows(data: str, rows: Iterable[int]) -> Keys:
    """`data` is the digest of the faces."""
    return keys_of(f"row of {data}", rows)


@dataclass(frozen=True)
class Seen:
    keys: Keys
    looks: Looks = field(default_factory=lambda: np.empty((0, LOOK_BYTES), np.int8))

    @staticmethod
    def unrecorded() -> "Seen":
        """Of a model that trained on somebody, but does not say on whom."""
        return Seen(keys_of("register", [NO_REGISTER]))

    @staticmethod
    def named(paths: Sequence[str], subjects: list[str]) -> "Seen":
        """The people and the public photographs of these names."""
        people = _People(paths, subjects)
        registers = keys_of("register", set(people.registers))
        keys = np.concatenate([people.keys, people.named, _keys_of_names(paths), registers])
        return Seen(np.unique(keys[keys != 0]))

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

    @property
    def registers(self) -> set[str]:
        """Those of its people. A model from before 0.4 does not say."""
        found = np.isin(keys_of("register", REGISTERS), self.keys)
        return {name for name, is_there in zip(REGISTERS, found, strict=True) if is_there}


@dataclass(frozen=True)
class Exposure:
    """What a model has seen of a data set. Each mask has an entry for each face."""

    faces: Samples
    photos: Mask  # It has seen the photograph, or a copy.
    people: Mask
    checked: Mask  # Had it seen the face's person, that would have been found.
    by_own_name: Mask  # The person is known only by what a label file calls them.

    @property
    def seen(self) -> Mask:
        return self.photos | self.people

    def describe(self, among: Mask, role: str) -> str:
        """Those of these faces that it has seen, or nothing if there are none."""
        faces = self.faces
        found = {
            faces.noun: list(compress(faces.paths, self.photos & among)),
            "people": sorted({faces.subjects[row] for row in np.flatnonzero(self.people & among)}),
        }
        return " and ".join(
            f"{len(own)} of the {role} {what} (such as {', '.join(own[:NAMES_SHOWN])})"
            for what, own in found.items()
            if own
        )

    def doubt(self, among: Mask) -> str:
        """A sentence to end a refusal with, if it may be mistaken."""
        if not (self.by_own_name & ~self.photos & among).any():
            return ""
        return (
            ". People are matched by what the label files call them; if these are others with the "
            "same names or numbers, give --other-people"
        )


class Identities:
    """Those of one data set's faces."""

    def __init__(self, faces: Samples) -> None:
        self._faces = faces
        if isinstance(faces, Features):
            self._photos = faces.keys
        elif isinstance(faces, Faces):
            # Faces that came from no file, as drawn ones do, are known by their pixels.
            from_files = all(map(FILE_DIGEST.fullmatch, faces.photos))
            self._photos = keys_of("photo", faces.photos if from_files else faces.pixel_digests)

    def of(self, rows: Mask) -> Seen:
        faces, seen = self._faces, Seen(self._photos[rows])
        if isinstance(faces, Faces):
            looks = faces.looks[rows]
            seen = Seen(seen.keys, looks[looks.any(1) & (len(looks) <= MOST_LOOKS)])
        subjects = list(compress(faces.subjects, rows))
        if isinstance(faces, Features) and not faces.has_paths:  # Row numbers name nobody.
            distinct = list(set(subjects))
            return seen | Seen.named([""] * len(distinct), distinct)
        named = Seen.named(list(compress(faces.paths, rows)), subjects)
        return seen | named | Seen(np.setdiff1d(self._of_rows[rows], np.uint64(0)))

    @cached_property
    def _of_rows(self) -> Keys:
        """By their paths, or 0."""
        faces = self._faces
        names = faces.names() if isinstance(faces, Features) else [""] * len(faces)
        return _keys("{}", ["row's name"] * len(faces), names)

    def exposure(self, seen: Seen, other_people: bool = False) -> Exposure:
        """With `other_people`, a name or a number from a user's own file is nobody's else."""
        faces, keys = self._faces, seen.keys[seen.keys != 0]
        by_row = keys_of_rows(faces.digest, range(len(faces)))
        by_name = _keys_of_names(faces.paths), self._of_rows
        photos = np.isin([self._photos, *by_name, by_row], keys).any(0)
        if isinstance(faces, Faces):
            photos[copies_between(faces.looks, seen.looks)[:, 0]] = True

        people = _People(faces.paths, faces.subjects)
        registers = np.array(people.registers)
        by_subject = np.isin([people.keys, *people.earlier_keys(faces.paths)], keys).any(0)
        by_file_name, is_own = np.isin(people.named, keys), registers == OWN_REGISTER
        theirs = seen.registers or set(registers[by_subject])
        checked = (registers != NO_REGISTER) & np.isin(registers, list(theirs)) & (len(theirs) == 1)
        if other_people:
            by_subject, checked = by_subject & ~is_own, checked & ~is_own
        by_own_name = by_subject & is_own & ~by_file_name
        return Exposure(faces, photos, by_subject | by_file_name, checked, by_own_name)


class _People:
    """Each face's person, as given and as its file's name tells it. Unknown ones have key 0."""

    def __init__(self, paths: Sequence[str], subjects: list[str]) -> None:
        self._people = person_keys(subjects)
        self.registers = list(map(_register, paths, self._people))
        self.keys = _keys("person of {}", self.registers, self._people)
        named = person_keys(names.people_named(paths, self._people))
        self.named = _keys("person of {}", ["a file's name"] * len(paths), named)

    def earlier_keys(self, paths: Sequence[str]) -> list[Keys]:
        """A model from before 0.4 put all its people in a register that file names hinted at."""
        real_names = [x if not x.isdecimal() else "" for x in self._people]
        hinted = ["celebrities", *names.FILE_NAMES] if any(real_names) else []
        scoped = [(x, real_names) for x in hinted]
        scoped += [(kind, self._people)] if (kind := names.likeliest_kind(paths)) else []
        return [_keys("person of {}", [x] * len(people), people) for x, people in scoped]


def _register(path: str, person: str) -> str:
    if not person:
        return NO_REGISTER
    for kind in names.FILE_NAMES if person.isdecimal() else []:
        if (number := names.subject_in(path, kind)) and number.lstrip("0") == person.lstrip("0"):
            return kind
    return OWN_REGISTER


def _keys_of_names(paths: Sequence[str]) -> Keys:
    """Only a public data set's names tell its photographs from any other's."""
    kinds = names.public_kinds(paths)
    stems = [
        without_endings(x.rpartition("/")[2]) if kind else ""
        for x, kind in zip(paths, kinds, strict=True)
    ]
    return _keys("name in {}", kinds, stems)


def _keys(form: str, scopes: Sequence[object], values: Sequence[str]) -> Keys:
    pairs = list(zip(scopes, values, strict=True))
    known = {x: keys_of(form.format(x[0]), x[1:])[0] if x[1] else 0 for x in set(pairs)}
    return np.array([known[pair] for pair in pairs], np.uint64)
