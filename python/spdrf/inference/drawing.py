"""Draws a photograph's predictions on a copy of it."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from spdrf.base.files import replacing
from spdrf.data import images
from spdrf.data.images import Image
from spdrf.inference.model import Model
from spdrf.inference.prediction import Prediction

WIDTH, STRIP_HEIGHT, MARGIN, TEXT_HEIGHT = 800, 110, 20, 14
MOST_STRIPS = 12
BOX, UNFAMILIAR_BOX = (60, 220, 60), (0, 140, 255)  # BGR
CURVE, BAND = (178, 114, 0), (245, 228, 205)


def draw(model: Model, faces: Sequence[Prediction], folder: Path) -> None:
    """Boxes with ages and, below the photograph, each face's distribution and interval."""
    photo = images.decode(Path(faces[0].path).read_bytes())
    scale = WIDTH / max(photo.shape[:2])
    picture = images.scaled(photo, scale)
    canvas = np.full((len(picture), WIDTH, 3), 255, np.uint8)
    canvas[:, : picture.shape[1]] = picture
    for face in faces:
        box = scale * np.array([face.left, face.top, face.right, face.bottom])
        left, top, right, bottom = box.clip(0).astype(int).tolist()
        cv2.rectangle(
            canvas, (left, top), (right, bottom), UNFAMILIAR_BOX if face.unfamiliar else BOX, 2
        )
        mark = ", unfamiliar" if face.unfamiliar else ""
        images.caption(canvas, f"#{face.face}: {face.age:.3g}{mark}", left, top, TEXT_HEIGHT)
    strips = []
    if model.has_distribution:
        strips = [_strip(model, face) for face in faces[:MOST_STRIPS]]
    path = _unused(folder, Path(faces[0].path).stem)
    with replacing(path) as scratch:
        scratch.write_bytes(images.jpeg(np.vstack([canvas, *strips])))


def _strip(model: Model, face: Prediction) -> Image:
    assert face.image is not None
    half = (face.high - face.low) or 1.0
    labels = np.linspace(face.age - 1.5 * half, face.age + 1.5 * half, WIDTH - 2 * MARGIN)
    density, floor = model.density(face.image, labels), STRIP_HEIGHT - MARGIN
    strip = np.full((STRIP_HEIGHT, WIDTH, 3), 255, np.uint8)

    def column(label: float) -> int:
        return MARGIN + int(np.searchsorted(labels, label))

    strip[MARGIN:floor, column(face.low) : column(face.high)] = BAND
    heights = floor - (floor - MARGIN) * density / (density.max() or 1)
    curve = np.column_stack([MARGIN + np.arange(len(labels)), heights]).astype(np.int32)
    cv2.polylines(strip, [curve], False, CURVE, 2, cv2.LINE_AA)
    for label in (face.low, face.age, face.high):
        images.caption(strip, f"{label:.3g}", max(column(label) - MARGIN, 0), floor, TEXT_HEIGHT)
    interval = "an interval that may not hold" if face.unfamiliar else "90% interval"
    images.caption(strip, f"#{face.face}: density and {interval}", 0, 0, TEXT_HEIGHT)
    return strip


def _unused(folder: Path, stem: str) -> Path:
    """Photographs of different folders can share a name, and none may be overwritten."""
    path, number = folder / f"{stem}.ages.jpg", 1
    while path.exists():
        number += 1
        path = folder / f"{stem}.ages-{number}.jpg"
    return path
