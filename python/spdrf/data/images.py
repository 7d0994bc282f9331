"""From a file's bytes to pixels, and from a photograph to a square face."""

import base64
import functools
import io
import warnings
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from spdrf.base.errors import SpdrfError

Image = NDArray[np.uint8]  # height x width x 3, BGR

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp"),
    *(".heic", ".heif", ".avif", ".gif", ".ppm", ".pgm", ".jp2"),
)
# Pillow's names for the formats that it decodes, and OpenCV does not.
PILLOWS = ("HEIF", "AVIF", "GIF")
MOST_PIXELS = 150_000_000
MOST_PIXELS_BLURRED = 2_000_000  # Of a larger photograph, only the part around the face is.
THUMBNAIL_SIDE = 80
FGNET_POINTS, FGNET_EYES = 68, [31, 36]

# Ours is the limit that counts.
warnings.filterwarnings("ignore", r"Image size \(\d+ pixels\) exceeds limit")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def decode(data: bytes) -> Image:
    """The upright 8-bit colour image."""
    try:
        with _pillow().open(io.BytesIO(data)) as header:  # It can read a size without the pixels.
            if header.width * header.height > MOST_PIXELS:
                raise _pillow().DecompressionBombError
            if header.format in PILLOWS:
                return from_pillow(header)
        image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    except _pillow().DecompressionBombError as error:
        raise SpdrfError(f"over the limit of {MOST_PIXELS // 10**6} million pixels") from error
    except (OSError, ValueError, EOFError, SyntaxError, RuntimeError, cv2.error):
        image = None
    if image is None:
        raise SpdrfError("cut short, or not a JPEG, PNG, HEIC, AVIF, WebP, TIFF, GIF or BMP image")
    return np.asarray(image, np.uint8)


@functools.cache
def _pillow() -> Any:
    from pi_heif import register_heif_opener  # Training on prepared faces needs neither.
    from PIL import Image as Pillow

    register_heif_opener()
    return Pillow


def from_pillow(picture: Any) -> Image:
    from PIL.ImageOps import exif_transpose

    upright = exif_transpose(picture)
    return from_array(np.asarray(upright if upright.mode == "I;16" else upright.convert("RGB")))


def from_array(pixels: NDArray[Any], channels: str = "RGB") -> Image:
    """Height x width, with 1, 3 or 4 channels or none. Floats run to 1, or else to 255."""
    shaped = np.atleast_3d(pixels) if pixels.ndim == 2 else pixels
    if shaped.ndim != 3 or shaped.shape[2] not in (1, 3, 4) or not shaped.size:
        raise SpdrfError(f"an image is height x width x 3, but this array is {pixels.shape}")
    if shaped.dtype == np.uint16:
        shaped = shaped >> 8 * int(shaped.max() > 255)
    elif shaped.dtype.kind not in "uif" or not (shaped.min() >= 0 and shaped.max() <= 255):
        raise SpdrfError("an image's values run from 0 to 255, or as floats from 0 to 1")
    elif shaped.dtype.kind == "f":
        shaped = np.rint(shaped * (255 if shaped.max() <= 1 else 1))
    order = [0, 0, 0] if shaped.shape[2] == 1 else [channels.index(x) for x in "BGR"]
    return np.ascontiguousarray(shaped[..., order], np.uint8)


def turned(image: Image, turns: int) -> Image:
    """By that many quarters, against the clock."""
    return np.ascontiguousarray(np.rot90(image, turns)) if turns else image


def unturned_box(box: NDArray[np.floating], upright: Image, turns: int) -> NDArray[np.floating]:
    """A box in the turned image, as it lies in the original."""
    height, width = upright.shape[:2]
    for _ in range(turns):
        box, height, width = (
            np.array([height - box[3], box[0], height - box[1], box[2]]),
            width,
            height,
        )
    return box


def read_eyes(points: bytes, name: str) -> NDArray[np.float64]:
    """The two eye centres, as (x, y), from one of FG-NET's landmark files."""
    try:
        body = points.partition(b"{")[2].partition(b"}")[0]
        eyes = np.array(body.split(), float).reshape(FGNET_POINTS, 2)[FGNET_EYES]
    except ValueError as error:
        raise SpdrfError(f"{name} does not hold {FGNET_POINTS} points in braces") from error
    if not 1 <= np.linalg.norm(eyes[1] - eyes[0]) < np.inf:
        raise SpdrfError(f"{name} does not give two distinct eyes")
    return eyes


def align(
    image: Image, eyes: NDArray[np.floating], targets: NDArray[np.floating], side: int
) -> Image:
    """Turn, scale and shift the image so that the eyes land on `targets`."""
    source, target = eyes @ [1, 1j], targets @ [1, 1j]
    turn = (target[1] - target[0]) / (source[1] - source[0])
    shift = target[0] - turn * source[0]
    if abs(turn) < 0.75:
        # warpAffine samples without averaging, so fine detail would alias.
        blur = min(0.4 / abs(turn), 50)
        if image[..., 0].size > MOST_PIXELS_BLURRED:
            centre, reach = (side * (0.5 + 0.5j) - shift) / turn, 0.75 * side / abs(turn) + 8 * blur
            left, top = (
                int(np.clip(middle - reach, 0, size - 1))
                for middle, size in ((centre.real, image.shape[1]), (centre.imag, image.shape[0]))
            )
            image = image[top : top + int(2 * reach) + 2, left : left + int(2 * reach) + 2]
            shift += turn * complex(left, top)
        image = np.asarray(cv2.GaussianBlur(image, (0, 0), blur), np.uint8)
    matrix = np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])
    face = cv2.warpAffine(
        image, matrix, (side, side), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return np.asarray(face, np.uint8)


def resize(image: Image, side: int) -> Image:
    """Take the whole image as the face."""
    method = cv2.INTER_AREA if min(image.shape[:2]) > side else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(image, (side, side), interpolation=method), np.uint8)


def jpeg(image: Image, quality: int = 90) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def thumbnail(face: Image) -> str:
    """A small JPEG, in base 64."""
    return base64.b64encode(jpeg(resize(face, min(THUMBNAIL_SIDE, len(face))), 80)).decode()


def caption(image: Image, text: str, left: int, top: int, height: int) -> None:
    """White on black, so that it shows on any picture."""
    font, weight, margin = cv2.FONT_HERSHEY_SIMPLEX, height // 16 + 1, height // 4
    scale = cv2.getFontScaleFromHeight(font, height, weight)
    (width, _), _ = cv2.getTextSize(text, font, scale, weight)
    image[top : top + height + 2 * margin, left : left + width + 2 * margin] = 0
    place = left + margin, top + margin + height - 1
    cv2.putText(image, text, place, font, scale, (255, 255, 255), weight, cv2.LINE_AA)


def scaled(image: Image, scale: float) -> Image:
    size = [max(round(scale * length), 1) for length in image.shape[1::-1]]
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)


def shrunk(image: Image, most_pixels: int = 1_000_000) -> Image:
    return scaled(image, min((most_pixels / image[..., 0].size) ** 0.5, 1))
