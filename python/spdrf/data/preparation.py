"""Turns a data set into faces.h5."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.base.files import require_space
from spdrf.base.store import check_rows
from spdrf.data.face_store import cut_faces
from spdrf.data.faces import Face, Faces, read_faces, write_faces
from spdrf.data.intake import DEFAULT_SIDE, choose_framing, usable_photos
from spdrf.data.photos import Reading


def prepare(
    source: Path | str,
    out: Path | str,
    align: str = "auto",
    size: int = DEFAULT_SIDE,
    skip_bad: bool = False,
    *,
    images: Path | str | None = None,
    columns: str | Mapping[str, str] | None = None,
    min_face: int | None = None,
) -> Faces:
    """Cut a data set's faces into one file, as `spdrf prepare` does.

    Args:
        source: A data set's folder or zip, a list of `path age`, or a CSV.
        out: The faces.h5 to write.
        align: "points" (by FG-NET's landmarks), "detect", "none" (the images are faces already)
            or "auto".
        size: The side of each face, in pixels.
        skip_bad: Leave out the lines and images that cannot be used, and note them.
        images: The folder or zip to search for a label file's images.
        columns: A label file's column for each role, as in {"age": "years"}.
        min_face: The width of the smallest face to search for, in pixels.

    Returns:
        All that the file holds but its images.
    """
    if Path(out).exists() and not (Path(out).is_file() and _is_prepared(Path(out))):
        raise SpdrfError(f"{out} exists and is not a faces file, so it is not replaced")
    reading = Reading.of(images, columns, skip_bad, min_face)
    found = usable_photos(Path(source), reading)
    reading.refuse_unused(found.options_used, source)
    framing = choose_framing(found, align, size, min_face)
    require_space(Path(out).parent, len(found.photos) * 3 * size**2, "the faces file")
    faces = cut_faces(found, replace(framing, eyes=None) if align == "none" else framing, reading)
    write_faces(Path(out), size, _checked(faces), replace(faces.about, framing=framing))
    return read_faces(Path(out))


def _checked(faces: Faces) -> Iterator[Face]:
    yield from faces
    check_rows(faces.file)


def _is_prepared(path: Path) -> bool:
    try:
        read_faces(path)
    except SpdrfError:
        return False
    return True
