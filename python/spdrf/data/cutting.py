"""Cuts the faces of many photographs, on every core and in bounded memory."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import cv2

from spdrf.base.errors import SpdrfError
from spdrf.data import images
from spdrf.data.copies import Looks, look_of
from spdrf.data.folders import Folder
from spdrf.data.framing import Framing
from spdrf.data.images import Image
from spdrf.data.photos import Photo

# Handing a thread one small image at a time would cost more than the image does.
PHOTOS_A_TASK = 16


@dataclass(frozen=True)
class MainFace:
    """What a data set keeps of a photograph."""

    face: Image
    found: int  # How many faces it could be. With none, it is the whole photograph or box.
    small: bool
    look: Looks


def read_photo(files: Folder, photo: Photo) -> bytes:
    try:
        photo.name.encode()
    except UnicodeEncodeError:
        raise SpdrfError("its name is not UTF-8; rename it") from None
    return files.read(photo.name)


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def main_face(
    files: Folder, photo: Photo, image: Image, framing: Framing, least_face: int | None = None
) -> MainFace:
    if photo.box:
        cut, is_found = framing.cut_box(image, photo.box)
        return MainFace(cut.face, int(is_found), framing.is_too_small(cut), look_of(image))
    eyes = None
    if photo.landmarks and framing.eyes and framing.align != "detect":
        eyes = images.read_eyes(files.read(photo.landmarks), photo.landmarks)
    cuts = framing.cut(image, eyes, least_face)
    cut = (cuts or [framing.whole(image)])[0]
    return MainFace(cut.face, len(cuts), bool(cuts) and framing.is_too_small(cut), look_of(image))


def or_problem[Item, Result](
    work: Callable[[Item], Result],
) -> Callable[[Item], Result | SpdrfError]:
    """So that one bad file does not hide the others."""

    def attempt(item: Item) -> Result | SpdrfError:
        try:
            return work(item)
        except (SpdrfError, OSError) as error:
            return SpdrfError(str(error))

    return attempt


def in_parallel[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """In order, and only a little ahead of the reader."""
    threads = _thread_count()
    step = min(max(len(items) // threads, 1), PHOTOS_A_TASK)
    ahead: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(items), step):
            some = items[first : first + step]
            ahead.append(pool.submit(lambda some: list(map(work, some)), some))
            while ahead and (len(ahead) > 2 * threads or first + step >= len(items)):
                yield from ahead.popleft().result()


def _thread_count() -> int:
    """OpenCV's count, like the engine's, respects affinity and a container's quota."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return (asked.isdecimal() and int(asked)) or cv2.getNumberOfCPUs()
