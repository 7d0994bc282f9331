"""Drawn faces whose look depends on age, for a demo that needs no data."""

from pathlib import Path

import cv2
import numpy as np

from spdrf.base.files import cached
from spdrf.data.faces import FORMAT, About, Face, Faces, read_faces, write_faces
from spdrf.data.framing import Framing
from spdrf.data.images import Image, resize

COUNT = 2500
OCCLUDED_SHARE = 0.1
MISLABELLED_SHARE = 0.2  # Of training labels; the run applies it, so test labels stay true.
OLDEST = 75
CANVAS = 144
DRAWING_VERSION = 1


def synthetic_faces(side: int, seed: int, count: int = COUNT) -> Faces:
    key = "synthetic faces", FORMAT, DRAWING_VERSION, side, seed, count
    return read_faces(cached("faces", key, lambda path: _write(path, side, seed, count)))


def _write(path: Path, side: int, seed: int, count: int) -> None:
    random = np.random.default_rng([seed, DRAWING_VERSION])
    ages = random.integers(1, OLDEST + 1, count).tolist()
    names = [f"synthetic/{row:05d}" for row in range(count)]
    drawn = (resize(_draw(age, random), side) for age in ages)
    faces = map(Face, drawn, ages, names, [""] * count, names)
    write_faces(path, side, faces, About(Framing("none", side)))


def _draw(age: float, random: np.random.Generator) -> Image:
    # Nobody looks exactly their age, and each feature ages at its own speed.
    looks = (age + random.normal(0, 1.5)) / OLDEST

    def aged(young: float, old: float) -> float:
        return young + (old - young) * float(np.clip(looks + random.normal(0, 0.04), 0, 1))

    centre = CANVAS / 2 + random.normal(0, 2, 2)
    image = np.empty((CANVAS, CANVAS, 3), np.uint8)
    image[:] = random.integers(60, 220, 3)

    def oval(x: float, y: float, width: float, height: float, colour: np.ndarray) -> None:
        box = (centre[0] + x, centre[1] + y), (2 * width, 2 * height), 0.0
        cv2.ellipse(image, box, colour.tolist(), cv2.FILLED, cv2.LINE_AA)

    skin = np.array([150, 180, 225]) * random.uniform(0.55, 1.1)
    oval(0, -14, 50, 44, np.array([30, 45, 70]) + aged(0, 170))
    oval(0, 6, aged(46, 39), aged(42, 56), skin)
    eye_level, eye_size = aged(8, -6), aged(10, 4.5)
    for side in (-1, 1):
        oval(18 * side, eye_level, eye_size + 2, eye_size, np.full(3, 245))
        oval(18 * side, eye_level, 4, 4, np.full(3, 30))
        oval(22 * side, 26, 1.5, aged(1, 14), skin * aged(1, 0.5))
    for wrinkle in range(3):
        oval(0, -20 - 7 * wrinkle, 22, 1.2, skin * aged(1.1, 0.5))
    oval(0, aged(32, 42), aged(8, 16), random.uniform(2, 5), np.array([80, 70, 170]))
    if random.random() < OCCLUDED_SHARE:
        x, y = random.uniform(-30, 30, 2)
        oval(x, y, random.uniform(25, 55), random.uniform(20, 45), random.integers(0, 256, 3))
    lit = image * random.uniform(0.75, 1.1) + 12 * random.standard_normal(image.shape, np.float32)
    return np.clip(lit, 0, 255).astype(np.uint8)
