"""Finds faces and their eyes with MTCNN, the detector that the paper's authors used."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from spdrf.base.errors import SpdrfError
from spdrf.data import detector_nets, images
from spdrf.data.images import Image

Boxes = NDArray[np.floating]  # N x (left, top, right, bottom)

SMALLEST_FACE_PIXELS, SMALLEST_FACE_SHARE = 20, 1 / 24  # Of the side of a square of equal area.
PIXELS_SEARCHED, MOST_PIXELS_SEARCHED = 1_000_000, 25_000_000
PYRAMID_STEP = 0.709
# The least confidence for a candidate to pass the first net, the second, and the third twice.
THRESHOLDS = 0.6, 0.7, 0.5, 0.8
# For another search, where that finds nothing: more candidates, but a stricter last word.
SECOND_THRESHOLDS = 0.3, 0.1, 0.1, 0.97
SURELY_UPRIGHT, LEAST_TURNED_CHANCE = 0.995, 0.95
UPRIGHT_ODDS = 5  # Most photographs are upright, so a turn must leave this much less doubt.
STAGES = ("rnet", 24), ("onet", 48), ("onet", 48)
WINDOW, WINDOW_STRIDE = 12, 2
MOST_CANDIDATES = 1500
BOX_MARGIN, BOX_PIXELS = 0.4, 200  # What is searched around a given box, and at what size.


@dataclass(frozen=True)
class Detection:
    box: NDArray[np.floating]
    eyes: NDArray[np.floating]  # 2 x (x, y), the one on the image's left first.
    chance: float


@dataclass(frozen=True)
class Glance:
    """What the last net makes of a whole image as one face. It takes a fiftieth of a search."""

    chance: float
    eyes: NDArray[np.floating]  # As shares of the sides.
    aspect: float  # The image's height over its width.

    def values(self) -> list[float]:
        return [self.chance, self.aspect, *self.eyes.ravel()]

    @staticmethod
    def of(values: NDArray[np.floating]) -> "Glance":
        return Glance(values[0], values[2:].reshape(2, 2), values[1])


def glance(image: Image, turns: int = 0) -> Glance:
    name, side = STAGES[-1]
    small = images.turned(images.resize(image, side), turns)
    _, landmarks, chances = _run(name, small[None, ..., ::-1])
    aspect = (image.shape[0] / image.shape[1]) ** (-1) ** turns
    return Glance(float(chances[0, 1]), _eyes(landmarks)[0].astype(np.float64), aspect)


def check_least_face(pixels: int | None) -> None:
    if pixels is not None and pixels < WINDOW:
        raise SpdrfError(f"--min-face must be at least {WINDOW} pixels")


def find_upright_faces(image: Image, least_face: int | None = None) -> tuple[int, list[Detection]]:
    """The quarter turns that put the faces upright, and those of the turned image, largest first.

    A large photograph is searched at a million pixels, or at what a face of `least_face` needs.
    """
    area = image[..., 0].size
    needed = min(SMALLEST_FACE_PIXELS / least_face, 1) ** 2 * area if least_face else 0
    if needed > MOST_PIXELS_SEARCHED:
        least = math.ceil(SMALLEST_FACE_PIXELS * (area / MOST_PIXELS_SEARCHED) ** 0.5)
        raise SpdrfError(f"for an image so large, --min-face must be at least {least}")
    small = images.shrunk(image, max(PIXELS_SEARCHED, int(needed)))
    rgb = np.asarray(cv2.cvtColor(small, cv2.COLOR_BGR2RGB), np.uint8)
    shrink = max(rgb.shape[:2]) / max(image.shape[:2])
    usual = max(SMALLEST_FACE_PIXELS, SMALLEST_FACE_SHARE * rgb[..., 0].size ** 0.5)
    search = functools.partial(_search, smallest=least_face * shrink if least_face else usual)
    turns, found = 0, search(rgb, THRESHOLDS) or search(rgb, SECOND_THRESHOLDS)
    for other in _turns_worth_trying(rgb, found):
        rival = search(images.turned(rgb, other), THRESHOLDS)
        to_beat = 1 - (1 - _best_chance(found)) / (1 if turns else UPRIGHT_ODDS)
        if _best_chance(rival) > max(to_beat, LEAST_TURNED_CHANCE):
            turns, found = other, rival
    return turns, [
        Detection(x.box / shrink, (x.eyes + 0.5) / shrink - 0.5, x.chance) for x in found
    ]


def eyes_in_box(image: Image, box: Boxes) -> NDArray[np.floating] | None:
    """Those of the face that best fills the box, if one does."""
    side = float(np.ptp(box.reshape(2, 2), axis=0).max())
    left, top, right, bottom = (
        (box + BOX_MARGIN * side * np.array([-1, -1, 1, 1])).clip(0).astype(int)
    )
    scale = min(BOX_PIXELS / side, 1)
    around = np.ascontiguousarray(images.scaled(image[top:bottom, left:right], scale)[..., ::-1])
    corner, smallest = np.array([left, top]), max(side * scale / 3, WINDOW)
    for thresholds in (THRESHOLDS, SECOND_THRESHOLDS):
        found = _search(around, thresholds, smallest)
        boxes = np.reshape([x.box for x in found], (-1, 4)) / scale + np.tile(corner, 2)
        inside = np.hstack([np.maximum(boxes[:, :2], box[:2]), np.minimum(boxes[:, 2:], box[2:])])
        overlaps = _areas(inside) / (_areas(boxes) + _areas(box[None]) - _areas(inside))
        # A loose box holds all of its face, but little of it is the face.
        is_its_own = _areas(inside) > _areas(boxes) / 2
        if is_its_own.any():
            eyes = found[int(np.argmax(overlaps * is_its_own))].eyes
            return np.asarray((eyes + 0.5) / scale - 0.5 + corner)
    return None


def _turns_worth_trying(rgb: NDArray[Any], found: list[Detection]) -> list[int]:
    """A face on its side or upside down is sometimes found as it lies, but less surely."""
    if not found:
        return [1, 2, 3]
    if _best_chance(found) > SURELY_UPRIGHT:
        return []
    name, side = STAGES[-1]
    patch = _patch(rgb, _squared(found[0].box[None])[0], side)
    chances = _run(name, np.array([np.rot90(patch, turns) for turns in (1, 2, 3)]))[-1][:, 1]
    return [turns for turns in (1, 2, 3) if chances[turns - 1] > _best_chance(found)]


def _best_chance(found: list[Detection]) -> float:
    return max((face.chance for face in found), default=0)


def _eyes(landmarks: NDArray[np.float32]) -> NDArray[np.float32]:
    return landmarks.reshape(-1, 2, 5).transpose(0, 2, 1)[:, :2]


def _search(rgb: NDArray[Any], thresholds: Sequence[float], smallest: float) -> list[Detection]:
    boxes = _proposals(rgb, thresholds[0], smallest)
    for (name, side), threshold in zip(STAGES, thresholds[1:], strict=True):
        if not len(boxes):
            return []
        squares = _squared(boxes)
        shifts, *landmarks, chances = _run(name, np.array([_patch(rgb, x, side) for x in squares]))
        boxes = _corrected(squares, shifts)
        kept = _suppress(boxes, chances[:, 1], threshold, 0.7, by_smaller=name == "onet")
        boxes, squares = boxes[kept], squares[kept]
    shares = _eyes(landmarks[0][kept])
    eyes = squares[:, None, :2] + shares * (squares[:, None, 2:] - squares[:, None, :2]) - 1
    order = np.argsort(-_areas(boxes), kind="stable")
    return [Detection(boxes[i], eyes[i], float(chances[kept[i], 1])) for i in order]


def _proposals(rgb: NDArray[Any], threshold: float, smallest: float) -> Boxes:
    """Slide the first net's window over ever smaller copies of the image."""
    scale = WINDOW / smallest
    found = [np.empty((0, 5))]
    while min(rgb.shape[:2]) * scale >= WINDOW:
        shifts, chances = (head[0] for head in _run("pnet", images.scaled(rgb, scale)[None]))
        down, across = np.nonzero(chances[1] > threshold)
        corners = WINDOW_STRIDE * np.column_stack([across, down])
        windows = np.hstack([corners, corners + WINDOW]) / scale
        boxes = _corrected(windows, shifts[:, down, across].T)
        level = np.column_stack([boxes, chances[1, down, across]])
        found.append(level[_suppress(windows, level[:, 4], 0, 0.5)])
        scale *= PYRAMID_STEP
    every = np.vstack(found)
    return every[_suppress(every[:, :4], every[:, 4], 0, 0.7), :4]


def _run(name: str, batch: NDArray[Any]) -> list[NDArray[np.float32]]:
    return list(_net(name).run(None, {"rgb": batch.astype(np.float32)}))


@functools.cache
def _net(name: str) -> Any:
    return detector_nets.load(name)


def _patch(rgb: NDArray[Any], square: Boxes, side: int) -> NDArray[Any]:
    """Black where the square passes the image's edge."""
    left, top, right, bottom = map(int, square)
    patch = np.zeros((bottom - top, right - left, 3), np.uint8)
    inside = rgb[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
    patch[max(-top, 0) :, max(-left, 0) :][: inside.shape[0], : inside.shape[1]] = inside
    return cv2.resize(patch, (side, side), interpolation=cv2.INTER_AREA)


def _corrected(boxes: Boxes, shifts: Boxes) -> Boxes:
    return np.asarray(boxes + shifts * np.tile(boxes[:, 2:] - boxes[:, :2], 2))


def _squared(boxes: Boxes) -> Boxes:
    sides = (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True).clip(1).round()
    corners = ((boxes[:, :2] + boxes[:, 2:] - sides) / 2).round()
    return np.hstack([corners, corners + sides])


def _areas(boxes: Boxes) -> NDArray[np.floating]:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1))


def _suppress(
    boxes: Boxes, chances: Boxes, threshold: float, most_overlap: float, by_smaller: bool = False
) -> NDArray[np.int64]:
    """The confident boxes, without those that overlap a more confident one."""
    order = np.argsort(-chances, kind="stable")[:MOST_CANDIDATES]
    order = order[chances[order] > threshold]
    left, top, right, bottom = boxes[order].T
    width = np.minimum.outer(right, right) - np.maximum.outer(left, left)
    height = np.minimum.outer(bottom, bottom) - np.maximum.outer(top, top)
    shared, areas = width.clip(0) * height.clip(0), _areas(boxes[order])
    whole = np.minimum.outer(areas, areas) if by_smaller else np.add.outer(areas, areas) - shared
    overlaps = shared > most_overlap * whole
    kept = np.ones(len(order), bool)
    for place in range(len(order)):
        if kept[place]:
            kept[place + 1 :] &= ~overlaps[place, place + 1 :]
    return order[kept]
