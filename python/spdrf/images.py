"""From a photograph to a square face."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from spdrf.errors import SpdrfError

Image = NDArray[np.uint8]  # height x width x 3, BGR

# Where the eyes go, as shares of the side. This leaves room for hair and chin in a 7/8 crop.
EYE_TARGETS = np.array([[0.35, 0.42], [0.65, 0.42]])
FGNET_POINTS, FGNET_EYES = 68, [31, 36]


def decode(data: bytes) -> Image:
    """The upright 8-bit colour image."""
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    except cv2.error:
        image = None
    if image is None:
        raise SpdrfError("not an image, cut short, or over 2^30 pixels")
    return np.asarray(image, np.uint8)


def read_eyes(points_file: Path) -> NDArray[np.float64]:
    """The two eye centres, as (x, y), from one of FG-NET's landmark files."""
    try:
        body = points_file.read_text(encoding="utf-8-sig").partition("{")[2].partition("}")[0]
        eyes = np.array(body.split(), float).reshape(FGNET_POINTS, 2)[FGNET_EYES]
    except ValueError as error:
        raise SpdrfError(f"{points_file} does not hold {FGNET_POINTS} points in braces") from error
    if not 1 <= np.linalg.norm(eyes[1] - eyes[0]) < np.inf:
        raise SpdrfError(f"{points_file} does not give two distinct eyes")
    return eyes


def align(image: Image, eyes: NDArray[np.float64], side: int) -> Image:
    """Turn, scale and shift the image so that the eyes land on EYE_TARGETS."""
    source, target = eyes @ [1, 1j], side * EYE_TARGETS @ [1, 1j]
    turn = (target[1] - target[0]) / (source[1] - source[0])
    shift = target[0] - turn * source[0]
    if abs(turn) < 0.75:
        # warpAffine samples without averaging, so fine detail would alias.
        image = np.asarray(cv2.GaussianBlur(image, (0, 0), min(0.4 / abs(turn), 50)), np.uint8)
    matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
    face = cv2.warpAffine(
        image, matrix, (side, side), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return np.asarray(face, np.uint8)


def resize(image: Image, side: int) -> Image:
    """Take the whole image as the face."""
    method = cv2.INTER_AREA if min(image.shape[:2]) > side else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(image, (side, side), interpolation=method), np.uint8)
