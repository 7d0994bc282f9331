"""Which of a source's photographs can be used, how they are to be cut, and what became of each."""

import json
from contextlib import suppress
from pathlib import Path

from spdrf.base.errors import SpdrfError, refuse_if_any
from spdrf.base.files import cached
from spdrf.data import detector_nets, images
from spdrf.data.cutting import MainFace, digest_of
from spdrf.data.faces import LARGEST_SIDE, About, Face
from spdrf.data.framing import ALIGNMENTS, EYE_TARGETS, Framing, framing_like, sampled_rows
from spdrf.data.photos import Photo, Reading, Source
from spdrf.data.samples import NO_FACE, REMARK, SEVERAL_FACES, SKIPPED, SMALL_FACE
from spdrf.data.sources import find_photos

DEFAULT_SIDE = 256
# Raise this with any change to how faces are cut.
CUTTING_VERSION = 5
HOW_TO_SKIP = "--skip-bad leaves them out"


def cutting_version() -> tuple[int, int]:
    return CUTTING_VERSION, detector_nets.VERSION


def usable_photos(path: Path, reading: Reading) -> Source:
    source = find_photos(path, reading)
    if not source.photos:
        refuse_if_any(source.problems, f"nothing in {path} can be used")
    if not reading.skip_bad:
        refuse_if_any(source.problems, f"parts of {path} cannot be used; {HOW_TO_SKIP}")
    return source


def choose_framing(source: Source, align: str, side: int, least_face: int | None = None) -> Framing:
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
    has_boxes = any(photo.box for photo in source.photos)
    if align == "detect" or (has_boxes and align == "auto") or (least_face and align == "auto"):
        return Framing("detect", side, EYE_TARGETS)
    if has_boxes:
        return Framing("none", side)
    files = []
    for row in sampled_rows(len(source.photos)):
        with suppress(SpdrfError, OSError):  # Cutting lists all such files together.
            files.append(source.files.read(source.photos[row].name))

    def write(path: Path) -> None:
        sample = []
        for data in files:
            with suppress(SpdrfError):
                sample.append(images.shrunk(images.decode(data)))
        path.write_text(framing_like(sample, side, are_crops=align == "none").to_json())

    key = cutting_version(), list(map(digest_of, files)), side, align
    return Framing.of(json.loads(cached("framings", key, write, ".json").read_bytes()))


class Tally:
    """Collects what became of a source's photographs, for the notes or for one error."""

    def __init__(self, source: Source, framing: Framing, skip_bad: bool) -> None:
        notes = [(REMARK, x) for x in source.remarks] + [(SKIPPED, x) for x in source.problems]
        self.about = About(framing, notes, source.labels_are_ages)
        self._count, self._skip_bad = len(source.photos), skip_bad
        self._problems: list[str] = []

    def face_of(self, photo: Photo, digest: str, main: MainFace) -> Face:
        if main.found != 1:
            self.about.notes.append((SEVERAL_FACES if main.found else NO_FACE, photo.name))
        if main.small:
            self.about.notes.append((SMALL_FACE, photo.name))
        own = photo.label, photo.name, photo.subject, digest, photo.split
        return Face(main.face, *own, main.look, photo.box, photo.groups)

    def fail(self, photo: Photo, error: object) -> None:
        self._problems.append(f"{photo.name.encode(errors='replace').decode()}: {error}")

    def close(self) -> None:
        if not self._skip_bad or len(self._problems) == self._count:
            refuse_if_any(self._problems, f"images that cannot be used; {HOW_TO_SKIP}")
        self.about.notes.extend((SKIPPED, problem) for problem in self._problems)
