"""The faces of any source, by way of a store in the cache that all data sets share.

A stored face depends on its photograph's bytes and its framing, so a corrected label or a changed
list cuts only the photographs that are new.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spdrf.base import hdf5
from spdrf.base.errors import SpdrfError, refuse_if_any
from spdrf.base.files import cached
from spdrf.base.store import FAILED, KEY_BYTES, Places, Store
from spdrf.data import detection, images, names
from spdrf.data.copies import LOOK_BYTES
from spdrf.data.cutting import MainFace, digest_of, in_parallel, main_face, or_problem, read_photo
from spdrf.data.detection import Glance
from spdrf.data.faces import NO_LOOK, About, Face, Faces, FaceTable, is_faces_file, read_faces
from spdrf.data.framing import EYE_TARGETS, Framing, framing_like, sampled_rows
from spdrf.data.images import Image
from spdrf.data.intake import (
    DEFAULT_SIDE,
    Tally,
    choose_framing,
    cutting_version,
    usable_photos,
)
from spdrf.data.locating import StoredFaces
from spdrf.data.photos import Photo, Reading, Source
from spdrf.data.samples import REMARK, SKIPPED
from spdrf.data.sources import find_photos

NOTE = np.dtype([("found", "u2"), ("small", "?"), ("look", "i1", LOOK_BYTES), ("glance", "f8", 6)])
NO_IMAGE = np.empty((0, 0, 3), np.uint8)  # In place of one that the store holds.


def load_faces(
    source: Path,
    side: int | None,
    like: Framing | None = None,
    reading: Reading = Reading(),  # noqa: B008
) -> Faces:
    """The faces of any source, or of a faces.h5. A `side` of None takes any size.

    Photographs are cut `like` those of another data set, if that is given.
    """
    if is_faces_file(source):
        faces, used = read_faces(source), frozenset({"age", "label"})
    else:
        found = usable_photos(source, reading)
        used = found.options_used
        if isinstance(found.files, StoredFaces):
            faces = _relabelled(found.files, found)
        else:
            framing = like or choose_framing(found, "auto", side or DEFAULT_SIDE, reading.min_face)
            faces = cut_faces(found, framing, reading)
    faces = _restored([faces], side) if side and side != faces.side else faces
    given, blank = dict(reading.columns), [""] * len(faces)
    if is_faces_file(source):  # It has no columns to name, but these can be said of it.
        faces = replace(faces, splits=blank) if given.get("split") == "" else faces
        faces = replace(faces, subjects=blank) if given.get("subject") == "" else faces
        if {"age", "label"} & set(given):
            faces = replace(faces, labels_are_ages="age" in given, kind_is_stated=True)
    return replace(faces, options_used=used)


def images_of(source: Path, reading: Reading) -> Path:
    """The folder, zip or faces.h5 in which the paths of a source's faces start."""
    return (source if is_faces_file(source) else find_photos(source, reading).files.path).absolute()


def _relabelled(stored: StoredFaces, source: Source) -> Faces:
    old = stored.faces
    absent = [photo.name for photo in source.photos if (photo.name, photo.box) not in stored.rows]
    refuse_if_any(absent, f"faces that {stored.path} has with another box")
    rows = [stored.rows[photo.name, photo.box] for photo in source.photos]
    store = _store(old.side)
    places = store.places_in(_restored([old], old.side).file)
    assert places is not None
    faces = [
        Face(
            NO_IMAGE,
            x.label,
            x.name,
            x.subject,
            old.photos[row],
            x.split,
            old.looks[row],
            x.box,
            x.groups,
        )
        for x, row in zip(source.photos, rows, strict=True)
    ]
    notes = [*((REMARK, x) for x in source.remarks), *((SKIPPED, x) for x in source.problems)]
    stated = source.labels_are_ages
    about = About(framing_of(old), notes, old.about.labels_are_ages if stated is None else stated)
    return _linked(store, places[rows], faces, about)


def joined(sets: Sequence[Faces]) -> Faces:
    """One file with the faces of all, which have one size."""
    return _restored(sets, sets[0].side)


def framing_of(faces: Faces) -> Framing:
    """As recorded or, in a file that has no record, as the faces show it."""
    if faces.framing:
        return faces.framing
    shown = framing_like(list(faces.images(sampled_rows(len(faces)))), faces.side, are_crops=True)
    by_points = shown.eyes and names.kind_of(faces.paths) == "FG-NET"
    return Framing("points", faces.side, EYE_TARGETS) if by_points else shown


def _store(side: int) -> Store:
    return Store("faces", cutting_version(), np.uint8, (side, side, 3), NOTE)


def _key(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()[:KEY_BYTES]


def cut_faces(source: Source, framing: Framing, reading: Reading) -> Faces:
    files, tally = source.files, Tally(source, framing, reading.skip_bad)

    def identify(photo: Photo) -> tuple[str, str | None]:
        data = read_photo(files, photo)
        return digest_of(data), photo.landmarks and digest_of(files.read(photo.landmarks))

    photos, digests = [], []
    for photo in source.photos:
        if isinstance(result := or_problem(identify)(photo), SpdrfError):
            tally.fail(photo, result)
        else:
            photos.append(photo)
            digests.append(result)
    store, problems = _store(framing.side), {}

    def fetch(rows: Sequence[int], cutter: Framing, glances: bool) -> tuple[Places, NDArray[Any]]:
        keys = [
            _key(digests[row], photos[row].box, cutter, glances, reading.min_face) for row in rows
        ]

        def cut(position: int) -> tuple[Image, tuple[object, ...]]:
            photo = photos[rows[position]]
            image = images.decode(files.read(photo.name))
            main = main_face(files, photo, image, cutter, reading.min_face)
            seen = detection.glance(image).values() if glances else 0
            return main.face, (main.found, main.small, main.look, seen)

        def compute(positions: list[int]) -> Iterator[tuple[Image, tuple[object, ...]] | None]:
            for place, made in zip(positions, in_parallel(or_problem(cut), positions), strict=True):
                if isinstance(made, SpdrfError):
                    problems[digests[rows[place]], photos[rows[place]].box] = made
                yield None if isinstance(made, SpdrfError) else made

        return store.fetch(keys, compute, "cut faces")

    # A crop is stored whole, apart from the data set's typical eyes, which move as its list does.
    of_crops = framing.align == "none"
    checked = bool(of_crops and framing.eyes)
    first = Framing("none", framing.side) if of_crops else framing
    places, notes = fetch(range(len(photos)), first, checked)
    unlike = [
        row
        for row in (np.flatnonzero(places != FAILED).tolist() if checked else [])
        if photos[row].landmarks
        or photos[row].box
        or not framing.fits(Glance.of(notes["glance"][row]))
    ]
    if unlike:
        places[unlike], notes[unlike] = fetch(unlike, framing, False)

    faces = []
    for photo, digest, place, note in zip(photos, digests, places, notes, strict=True):
        if place == FAILED:
            tally.fail(photo, problems[digest, photo.box])
        else:
            main = MainFace(NO_IMAGE, note["found"], note["small"], note["look"])
            faces.append(tally.face_of(photo, digest[0], main))
    tally.close()
    return _linked(store, places[places != FAILED], faces, tally.about)


def _restored(sets: Sequence[Faces], side: int) -> Faces:
    """All their faces in the store, at that side."""
    store, places = _store(side), []
    for faces in sets:
        if (own := store.places_in(faces.file)) is None:

            def compute(rows: list[int], faces: Faces = faces) -> Iterator[tuple[Image, Any]]:
                return (
                    (images.resize(x, side), (1, False, NO_LOOK, 0)) for x in faces.images(rows)
                )

            own, _ = store.fetch(
                [x[:KEY_BYTES] for x in faces.pixel_digests], compute, "resized faces"
            )
        places.append(own)
    listed = [x for faces in sets for x in faces.with_images([NO_IMAGE] * len(faces))]
    notes = list(dict.fromkeys(note for faces in sets for note in faces.notes))
    about = replace(sets[0].about, framing=framing_of(sets[0]), notes=notes)
    return _linked(store, np.concatenate(places), listed, about)


def _linked(store: Store, places: Places, faces: Sequence[Face], about: About) -> Faces:
    """A faces.h5 whose images are the store's."""
    contents = hashlib.sha256(store.signature(places))
    for face in faces:
        contents.update(repr((face[1:6], face.box, face.groups)).encode() + face.look.tobytes())

    def write(path: Path) -> None:
        columns = FaceTable()
        columns.extend(faces)
        with hdf5.writing(path) as (file, _):
            store.link(file, "image", places)
            columns.write(file, about)

    return read_faces(cached("faces", (str(store.folder), contents.hexdigest(), about), write))
