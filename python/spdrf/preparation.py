"""Turns a data set into faces.h5."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from spdrf import images
from spdrf.errors import SpdrfError, refuse_if_any
from spdrf.faces import FORMAT, Faces, is_faces_file, read_faces, write_faces
from spdrf.files import cache_path
from spdrf.sources import Photo, find_photos

ALIGNMENTS = ("auto", "points", "none")
DEFAULT_SIDE = 256
LARGEST_SIDE = 1024
PHOTOS_IN_FLIGHT = 64


def prepare(
    source: Path | str, out: Path | str, align: str = "auto", size: int = DEFAULT_SIDE
) -> Faces:
    """Write the faces of `source` (a folder or a list file) to `out`, `size` pixels square.

    `align` is "points" (by FG-NET's landmarks), "none" (the images are faces already), or "auto"
    (points if the data set has any).
    """
    if Path(out).exists() and not (Path(out).is_file() and _is_prepared(Path(out))):
        raise SpdrfError(f"{out} exists and is not a faces file, so it is not replaced")
    return _write(find_photos(Path(source)), Path(out), align, size)


def faces_of_size(source: Path, side: int | None) -> Faces:
    """The faces of any source, or of a faces.h5, by way of the cache. None takes any size."""
    if is_faces_file(source):
        faces = read_faces(source)
        return faces if side in (None, faces.side) else _resized(faces, side or faces.side)
    photos, side = find_photos(source), side or DEFAULT_SIDE
    contents = hashlib.sha256()
    for photo in photos:
        contents.update(repr((photo.name, photo.label, photo.subject)).encode())
        for file in filter(None, (photo.path, photo.landmarks)):
            contents.update(file.read_bytes())
    path = cache_path("faces", FORMAT, images.EYE_TARGETS, side, contents.hexdigest())
    return read_faces(path) if path.exists() else _write(photos, path, "auto", side)


def _is_prepared(path: Path) -> bool:
    try:
        read_faces(path)
    except SpdrfError:
        return False
    return True


def _resized(faces: Faces, side: int) -> Faces:
    path = cache_path("faces", FORMAT, side, faces.digest)
    if path.exists():
        return read_faces(path)
    resized = zip((images.resize(face, side) for face in faces.images()), faces.photos, strict=True)
    return write_faces(path, side, faces.labels.tolist(), faces.paths, faces.subjects, resized)


def _write(photos: Sequence[Photo], out: Path, align: str, side: int) -> Faces:
    if align not in ALIGNMENTS:
        raise SpdrfError(f"align must be one of {', '.join(ALIGNMENTS)}, not '{align}'")
    if not 1 <= side <= LARGEST_SIDE:
        raise SpdrfError(f"the faces' size must be 1 to {LARGEST_SIDE}, not {side}")
    by_points = align == "points" or (align == "auto" and any(p.landmarks for p in photos))
    if by_points:
        refuse_if_any(
            [photo.name for photo in photos if not photo.landmarks],
            "images without a .pts file of landmarks; `spdrf prepare --align none` needs none",
        )
    return write_faces(
        out,
        side,
        [photo.label for photo in photos],
        [photo.name for photo in photos],
        [photo.subject for photo in photos],
        _cut_faces(photos, by_points, side),
    )


def _cut_faces(
    photos: Sequence[Photo], by_points: bool, side: int
) -> Iterator[tuple[images.Image, str]]:
    def cut(photo: Photo) -> tuple[images.Image, str] | str:
        try:
            data = photo.path.read_bytes()
            image = images.decode(data)
            if by_points and photo.landmarks:
                face = images.align(image, images.read_eyes(photo.landmarks), side)
            else:
                face = images.resize(image, side)
        except (SpdrfError, OSError) as error:
            return f"{photo.path}: {error}"
        return face, hashlib.sha256(data).hexdigest()[:24]

    problems = []
    bar = tqdm(total=len(photos), desc="preparing", unit=" faces", disable=None, leave=False)
    with bar, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for first in range(0, len(photos), PHOTOS_IN_FLIGHT):
            for result in pool.map(cut, photos[first : first + PHOTOS_IN_FLIGHT]):
                bar.update()
                if isinstance(result, str):
                    problems.append(result)
                else:
                    yield result
    refuse_if_any(problems, "images that cannot be used")
