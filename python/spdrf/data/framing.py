"""How faces are cut from photographs. It is stored with the faces, and with each model."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json
from spdrf.data import detection, images
from spdrf.data.detection import Detection, Glance
from spdrf.data.images import Image

ALIGNMENTS = ("auto", "points", "detect", "none")
# Where the eyes go, as shares of the side. This leaves room for hair and chin in a 7/8 crop.
EYE_TARGETS = [[0.35, 0.42], [0.65, 0.42]]
EYES_IN_A_BOX = [[0.27, 0.4], [0.73, 0.4]]  # As the detector finds them in its own boxes.
SMALL_FACE_PIXELS = 40
IMAGES_SAMPLED = 24
# A data set is cropped already if a face typically covers this share of its image.
CROPPED_AREA, LEAST_CROPPED_SPREAD = 0.6, 0.35
# An image is framed like a data set's crops if its eyes are this near theirs, as a share of a side,
# their distance differs by less than this share, and its aspect by less than this factor.
LIKE_CROPS, LIKE_SPREAD, LIKE_ASPECT = 0.08, 0.22, 1.2
# A glance spares the search if it is this sure, and within these stricter bounds.
SURE_GLANCE, GLANCE_OFFSET, GLANCE_SPREAD = 0.997, 0.07, 0.16
LIKELY_GLANCE = 0.9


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
    aspect: float = 1.0  # For "none", the crops' height over their width.
    loose: bool = False  # For "none", whether whole photographs stood in for crops.

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def of(stored: Json) -> "Framing":
        # Older files list the crops' pixel sizes in place of their aspect.
        ratios = [height / width for height, width in stored.get("crop_shapes", [])]
        aspect = float(np.median(ratios)) if ratios else stored.get("aspect", 1.0)
        eyes = stored["eyes"]
        loose = len(ratios) > 1 and bool(eyes) and eyes[1][0] - eyes[0][0] < LEAST_CROPPED_SPREAD
        return Framing(stored["align"], stored["side"], eyes, aspect, stored.get("loose", loose))

    def cut(
        self,
        image: Image,
        landmark_eyes: NDArray[np.floating] | None = None,
        least_face: int | None = None,
    ) -> list[Cut]:
        """Every face in the image, upright, the largest first."""
        if not self.eyes:
            return [self.whole(image)]
        if landmark_eyes is not None and not self.loose:
            centre, distance = landmark_eyes.mean(0), np.linalg.norm(np.diff(landmark_eyes, axis=0))
            box = np.tile(centre, 2) + distance * np.array([-1, -0.9, 1, 1.8])
            return [Cut(self._aligned(image, landmark_eyes), box)]
        of_crops = self.align == "none"
        for turns in range(4 * of_crops):
            if self.fits(detection.glance(image, turns)):
                return [self.whole(image, turns)]
        turns, found = detection.find_upright_faces(image, least_face)
        upright = images.turned(image, turns)
        if (
            of_crops
            and len(found) == 1
            and (self.loose or self._is_like(_as_glance(found[0], upright)))
        ):
            return [self.whole(image, turns)]
        if of_crops and not found:  # The search is poor at faces that fill the image.
            seen = detection.glance(image)
            return (
                [self.whole(image)] if seen.chance > LIKELY_GLANCE and self._is_like(seen) else []
            )
        return [
            Cut(self._aligned(upright, x.eyes), images.unturned_box(x.box, upright, turns))
            for x in found
        ]

    def cut_box(self, image: Image, given: Sequence[float]) -> tuple[Cut, bool]:
        """And whether the face was found. If not, the box says where its eyes are likely to be."""
        box = np.clip(given, 0, np.tile(image.shape[1::-1], 2))
        left, top, right, bottom = np.rint(box).astype(int)
        if min(right - left, bottom - top) < 2:
            raise SpdrfError(f"its box is outside its {image.shape[1]} x {image.shape[0]} pixels")
        if not self.eyes:
            return Cut(images.resize(image[top:bottom, left:right], self.side), box), True
        eyes = detection.eyes_in_box(image, box)
        likely = box[:2] + (box[2:] - box[:2]) * EYES_IN_A_BOX
        return Cut(self._aligned(image, likely if eyes is None else eyes), box), eyes is not None

    def is_too_small(self, cut: Cut) -> bool:
        return bool(self.eyes and cut.box[2] - cut.box[0] < SMALL_FACE_PIXELS)

    def whole(self, image: Image, turns: int = 0) -> Cut:
        face = images.resize(images.turned(image, turns), self.side)
        return Cut(face, np.array([0.0, 0, *image.shape[1::-1]]))

    def fits(self, seen: Glance) -> bool:
        """Whether the image is surely one face, cropped as this data set's are."""
        return seen.chance > SURE_GLANCE and self._is_like(seen, GLANCE_OFFSET, GLANCE_SPREAD)

    def _is_like(
        self, seen: Glance, offset: float = LIKE_CROPS, spread: float = LIKE_SPREAD
    ) -> bool:
        eyes = np.array(self.eyes)
        return bool(
            1 / LIKE_ASPECT < seen.aspect / self.aspect < LIKE_ASPECT
            and np.abs(seen.eyes - eyes).max() < offset
            and abs(np.ptp(seen.eyes[:, 0]) / np.ptp(eyes[:, 0]) - 1) < spread
        )

    def _aligned(self, image: Image, eyes: NDArray[np.floating]) -> Image:
        return images.align(image, eyes, self.side * np.array(self.eyes), self.side)


def sampled_rows(count: int) -> list[int]:
    return sorted(set(np.linspace(0, count - 1, IMAGES_SAMPLED).astype(int).tolist()))


def framing_like(sample: Sequence[Image], side: int, are_crops: bool) -> Framing:
    """For a data set of which these are some images. Unless it `are_crops`, they may be scenes."""
    faces, areas = [], []
    for image in sample:
        turns, found = detection.find_upright_faces(image)
        if found:
            faces.append(_as_glance(found[0], images.turned(image, turns)))
            areas.append(np.prod(found[0].box[2:] - found[0].box[:2]) / image[..., 0].size)
    if not faces or 2 * len(faces) < len(sample):  # There is no face to cut.
        return Framing("none", side)
    loose = bool(np.median(areas) < CROPPED_AREA)
    if loose and not are_crops:
        return Framing("detect", side, EYE_TARGETS)
    crops = [x for x, area in zip(faces, areas, strict=True) if loose or area > CROPPED_AREA / 2]
    eyes = np.median([crop.eyes for crop in crops], axis=0).round(4).tolist()
    return Framing("none", side, eyes, round(float(np.median([x.aspect for x in crops])), 4), loose)


def _as_glance(face: Detection, image: Image) -> Glance:
    return Glance(face.chance, face.eyes / image.shape[1::-1], image.shape[0] / image.shape[1])
