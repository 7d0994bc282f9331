"""Turns a data set into faces.h5."""

import hashlib
import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from spdrf.base.errors import SpdrfError, refuse_if_any
from spdrf.base.files import cached, require_space
from spdrf.data import images, names
from spdrf.data.cutting import cut_photo, in_parallel
from spdrf.data.faces import LARGEST_SIDE, Face, Faces, is_faces_file, read_faces, write_faces
from spdrf.data.framing import (
    ALIGNMENTS,
    EYE_TARGETS,
    Framing,
    are_cropped,
    eyes_of_crops,
    main_faces,
    sampled_rows,
)
from spdrf.data.sources import Source, find_photos

DEFAULT_SIDE = 256
# Raise this with any change to how faces are cut.
CACHE_VERSION = 3
HOW_TO_SKIP = "`spdrf prepare --skip-bad` leaves them out"


def prepare(
    source: Path | str,
    out: Path | str,
    align: str = "auto",
    size: int = DEFAULT_SIDE,
    skip_bad: bool = False,
) -> Faces:
    """Write the faces of `source` (a folder, zip, list or CSV) to `out`, `size` pixels square.

    `align` is "points" (by FG-NET's landmarks), "detect", "none" (the images are faces already),
    or "auto". With `skip_bad`, lines and images that cannot be used are noted, not refused.
    """
    if Path(out).exists() and not (Path(out).is_file() and _is_prepared(Path(out))):
        raise SpdrfError(f"{out} exists and is not a faces file, so it is not replaced")
    found = _found(Path(source), skip_bad)
    _write(found, Path(out), _framing(found, align, size), skip_bad)
    return read_faces(Path(out))


def faces_of_size(source: Path, side: int | None, like: Framing | None = None) -> Faces:
    """The faces of any source, or of a faces.h5, by way of the cache. None takes any size.

    Photographs are cut `like` those of another data set, if that is given.
    """
    if is_faces_file(source):
        faces = read_faces(source)
    else:
        found, size = _found(source, skip_bad=False), side or DEFAULT_SIDE
        contents = hashlib.sha256()
        for photo in found.photos:
            contents.update(repr((photo.name, photo.label, photo.subject)).encode())
            for name in filter(None, (photo.name, photo.landmarks)):
                with suppress(SpdrfError, OSError):  # Cutting lists all such files together.
                    contents.update(found.files.read(name))

        def write(path: Path) -> None:
            _write(found, path, like or _framing(found, "auto", size), skip_bad=False)

        key = CACHE_VERSION, like or size, contents.hexdigest()
        faces = read_faces(cached("faces", key, write))
    return _resized(faces, side) if side and side != faces.side else faces


def framing_of(faces: Faces) -> Framing:
    """As recorded or, in a file that has no record, as the faces show it."""
    if faces.framing:
        return faces.framing
    eyes = eyes_of_crops(main_faces(list(faces.images(sampled_rows(len(faces))))))
    by_points = eyes and names.kind_of(faces.paths) == "FG-NET"
    return (
        Framing("points", faces.side, EYE_TARGETS)
        if by_points
        else Framing("none", faces.side, eyes)
    )


def joined(first: Faces, second: Faces) -> Faces:
    """One file with the faces of both, which have one size."""

    def write(path: Path) -> None:
        both = itertools.chain(first, second)
        write_faces(path, first.side, both, framing_of(first), first.notes + second.notes)

    key = CACHE_VERSION, first.digest, first.framing, second.digest
    return read_faces(cached("faces", key, write))


def _resized(faces: Faces, side: int) -> Faces:
    def write(path: Path) -> None:
        resized = (face._replace(image=images.resize(face.image, side)) for face in faces)
        write_faces(path, side, resized, framing_of(faces), faces.notes)

    return read_faces(cached("faces", (CACHE_VERSION, side, faces.digest, faces.framing), write))


def _is_prepared(path: Path) -> bool:
    try:
        read_faces(path)
    except SpdrfError:
        return False
    return True


def _found(path: Path, skip_bad: bool) -> Source:
    source = find_photos(path)
    if not source.photos:
        refuse_if_any(source.problems, f"nothing in {path} can be used")
    if not skip_bad:
        refuse_if_any(source.problems, f"parts of {path} cannot be used; {HOW_TO_SKIP}")
    return source


def _framing(source: Source, align: str, side: int) -> Framing:
    if align not in ALIGNMENTS:
        raise SpdrfError(f"align must be one of {', '.join(ALIGNMENTS)}, not '{align}'")
    if not 1 <= side <= LARGEST_SIDE:
        raise SpdrfError(f"the faces' size must be 1 to {LARGEST_SIDE}, not {side}")
    if align == "points" or (align == "auto" and any(x.landmarks for x in source.photos)):
        refuse_if_any(
            [photo.name for photo in source.photos if not photo.landmarks],
            "images without a .pts file of landmarks; `spdrf prepare --align detect` needs none",
        )
        return Framing("points", side, EYE_TARGETS)
    sample = []
    for row in sampled_rows(len(source.photos)) if align != "detect" else []:
        with suppress(SpdrfError, OSError):
            sample.append(images.shrunk(images.decode(source.files.read(source.photos[row].name))))
    found = main_faces(sample)
    if align == "detect" or (align == "auto" and not are_cropped(found)):
        return Framing("detect", side, EYE_TARGETS)
    return Framing("none", side, eyes_of_crops(found))


def _write(source: Source, out: Path, framing: Framing, skip_bad: bool) -> None:
    require_space(out.parent, len(source.photos) * 3 * framing.side**2, "the faces file")
    notes = [("skipped", problem) for problem in source.problems]
    # A data set's own crops are all taken whole, and their shapes are recorded.
    own_crops = framing.align == "none" and not framing.crop_shapes
    cutter = replace(framing, eyes=None) if own_crops else framing
    framing = replace(framing, crop_shapes=list(framing.crop_shapes))

    def faces() -> Iterator[Face]:
        problems, shapes = [], set()
        results = in_parallel(
            lambda x: cut_photo(source.files, x, cutter), source.photos, "cutting"
        )
        for photo, result in zip(source.photos, results, strict=True):
            if result.problem:
                problems.append(result.problem)
                continue
            if result.whole:
                notes.append(("no face", photo.name))
            shapes.add(result.shape)
            face = (result.whole or result.cuts[0]).face
            yield Face(face, photo.label, photo.name, photo.subject, result.digest)
        if not skip_bad or len(problems) == len(source.photos):
            refuse_if_any(problems, f"images that cannot be used; {HOW_TO_SKIP}")
        notes.extend(("skipped", problem) for problem in problems)
        if own_crops:
            framing.crop_shapes.extend(map(list, sorted(shapes)))

    write_faces(out, framing.side, faces(), framing, notes)
