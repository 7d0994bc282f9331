"""How faces are cut from photographs. It is stored with the faces, and with each run."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
from numpy.typing import NDArray

from spdrf.data import images
from spdrf.data.detection import Detection, find_faces
from spdrf.data.images import Image

ALIGNMENTS = ("auto", "points", "detect", "none")
# Where the eyes go, as shares of the side. This leaves room for hair and chin in a 7/8 crop.
EYE_TARGETS = [[0.35, 0.42], [0.65, 0.42]]
IMAGES_SAMPLED = 24
# A data set is cropped already if a face typically covers this share of its image.
CROPPED_AREA = 0.6
# An image is framed like a data set's crops if its eyes are this near theirs, as a share of a side.
LIKE_CROPS = 0.08


@dataclass(frozen=True)
class Cut:
    face: Image
    box: NDArray[np.floating]  # Left, top, right, bottom, in the photograph.


@dataclass(frozen=True)
class Framing:
    """`align` is "points" (landmarks, else detection), "detect", or "none" (cropped already)."""

    align: str
    side: int
    # For "none", where the crops have their eyes; None if no face was found in them.
    eyes: list[list[float]] | None = None
    crop_shapes: list[list[int]] = field(default_factory=list)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str | bytes) -> "Framing":
        return Framing(**json.loads(text))

    def cut(self, image: Image, landmark_eyes: NDArray[np.floating] | None = None) -> list[Cut]:
        """Every face in the image, the largest first."""
        if not self.eyes or list(image.shape[:2]) in self.crop_shapes:
            return [self.whole(image)]
        if landmark_eyes is not None and self.align == "points":
            centre, distance = landmark_eyes.mean(0), np.linalg.norm(np.diff(landmark_eyes, axis=0))
            box = np.tile(centre, 2) + distance * np.array([-1, -0.9, 1, 1.8])
            found = [Detection(box, landmark_eyes)]
        else:
            found = find_faces(image)
        if self.align == "none" and len(found) == 1:
            offset = np.abs(_as_shares(found[0].eyes, image) - self.eyes).max()
            if offset < LIKE_CROPS and max(image.shape[:2]) < 1.1 * min(image.shape[:2]):
                return [self.whole(image)]
        targets = self.side * np.array(self.eyes)
        return [Cut(images.align(image, x.eyes, targets, self.side), x.box) for x in found]

    def whole(self, image: Image) -> Cut:
        return Cut(images.resize(image, self.side), np.array([0.0, 0, *image.shape[1::-1]]))


def sampled_rows(count: int) -> list[int]:
    return sorted(set(np.linspace(0, count - 1, IMAGES_SAMPLED).astype(int).tolist()))


def main_faces(sample: Sequence[Image]) -> list[Detection]:
    """Each image's largest face, in shares of its sides. Nothing, unless most images have one."""
    found = [
        Detection(_as_shares(face.box.reshape(2, 2), image).ravel(), _as_shares(face.eyes, image))
        for image in sample
        for face in find_faces(image)[:1]
    ]
    return found if 2 * len(found) >= len(sample) else []


def are_cropped(found: Sequence[Detection]) -> bool:
    """True too for images in most of which there is no face to cut."""
    areas = [np.prod(face.box[2:] - face.box[:2]) for face in found]
    return not found or bool(np.median(areas) >= CROPPED_AREA)


def eyes_of_crops(found: Sequence[Detection]) -> list[list[float]] | None:
    shares = [face.eyes for face in found]
    return list(np.median(shares, axis=0).round(4).tolist()) if shares else None


def _as_shares(points: NDArray[np.floating], image: Image) -> NDArray[np.floating]:
    return np.asarray(points / image.shape[1::-1])
