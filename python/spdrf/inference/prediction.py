"""Ages for the faces in photographs."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.data import images
from spdrf.data.cutting import CutPhoto, cut_photo, in_parallel
from spdrf.data.framing import EYE_TARGETS, Framing
from spdrf.data.images import Image
from spdrf.data.sources import Folder, Photo, landmarks_beside
from spdrf.inference.model import Model

PHOTOS_AT_ONCE = 512
NO_FACE = "no face found"
COLUMNS = [
    "path",
    "face",
    "age",
    "low",
    "high",
    "left",
    "top",
    "right",
    "bottom",
    "method",
    "fold",
    "note",
]

Paths = Path | str | Iterable[Path | str]


@dataclass(frozen=True)
class Prediction:
    """One face. An image that gives none has one of these too, with a `note` that says why."""

    path: str
    method: str
    fold: int
    face: int | None = None  # Counted from 0, the largest first.
    age: float = math.nan
    low: float = math.nan  # With `high`, a 90% interval.
    high: float = math.nan
    left: int | None = None
    top: int | None = None
    right: int | None = None
    bottom: int | None = None
    note: str = ""
    image: Image | None = field(default=None, repr=False, compare=False)  # What the net saw.


def predict(model: Model | Path | str, photos: Paths, align: str = "auto") -> list[Prediction]:
    """The age of each face in an image, in a folder of images, or in several of either.

    `model` is a Model or a run's folder. `align` is "auto" (as in training), "detect" or "none".
    """
    model = model if isinstance(model, Model) else Model(model)
    return [replace(each, image=None) for each in predictions(model, photos, align)]


def predictions(model: Model, photos: Paths, align: str) -> Iterator[Prediction]:
    framing, here = _framing(model, align), Folder(Path())

    def cut(path: str) -> CutPhoto:
        landmarks = landmarks_beside(here, path) if framing.align == "points" else None
        return cut_photo(here, Photo(path, 0, landmarks=landmarks), framing)

    paths = _image_paths([photos] if isinstance(photos, str | Path) else photos)
    results = zip(paths, in_parallel(cut, paths, "predicting"), strict=True)
    while some := list(itertools.islice(results, PHOTOS_AT_ONCE)):
        faces = [images.resize(x.face, model.face_size) for _, result in some for x in result.cuts]
        answers: Iterator[tuple[Image, float, float, float]] = iter(())
        if faces:
            scores = model.score_faces(faces)
            low, high = model.interval(scores)
            answers = zip(faces, scores.age.tolist(), low.tolist(), high.tolist(), strict=True)
        for path, result in some:
            printable = path.encode(errors="replace").decode()
            blank = Prediction(printable, model.method.name, model.fold)
            if not result.cuts:
                yield replace(blank, note=(result.problem or NO_FACE).removeprefix(f"{path}: "))
            for number, (found, (face, age, least, most)) in enumerate(
                zip(result.cuts, answers, strict=False)
            ):
                left, top, right, bottom = map(round, found.box.tolist())
                yield replace(
                    blank, face=number, age=age, low=least, high=most, image=face,
                    left=left, top=top, right=right, bottom=bottom,
                )  # fmt: skip


def _framing(model: Model, align: str) -> Framing:
    framing = model.framing
    side = framing.side if framing else model.face_size
    if align == "none":
        return Framing("none", side)
    if align == "detect":
        return Framing("detect", side, (framing and framing.eyes) or EYE_TARGETS)
    if align != "auto":
        raise SpdrfError(f"align must be auto, detect or none, not '{align}'")
    if not framing:
        raise SpdrfError(
            "this run does not record how its faces were cut. Run its command again to add that, "
            "or give --align detect (for FG-NET's framing) or --align none (for cropped faces)"
        )
    return framing


def _image_paths(given: Iterable[Path | str]) -> list[str]:
    paths = []
    for path in map(Path, given):
        if not path.exists():
            raise SpdrfError(f"{path}: no such file or folder")
        if not path.is_dir():
            paths.append(str(path))
        elif inside := list(filter(images.is_image_name, Folder(path).names())):
            paths += (str(path / name) for name in inside)
        else:
            raise SpdrfError(f"{path} holds no images")
    return paths
