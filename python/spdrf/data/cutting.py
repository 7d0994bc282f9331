"""Cuts the faces of many photographs, on every core and in bounded memory."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import cv2
from tqdm import tqdm

from spdrf.base.errors import SpdrfError
from spdrf.data import images
from spdrf.data.framing import Cut, Framing
from spdrf.data.sources import Folder, Photo

Item = TypeVar("Item")
Result = TypeVar("Result")

# Handing a thread one small image at a time would cost more than the image does.
PHOTOS_A_TASK = 16


@dataclass(frozen=True)
class CutPhoto:
    cuts: list[Cut]  # The largest first.
    whole: Cut | None = None  # Stands in where there are none.
    digest: str = ""
    shape: tuple[int, ...] = ()
    problem: str | None = None


def cut_photo(files: Folder, photo: Photo, framing: Framing) -> CutPhoto:
    try:
        photo.name.encode()
        data = files.read(photo.name)
        image, eyes = images.decode(data), None
        if photo.landmarks and framing.align == "points":
            eyes = images.read_eyes(files.read(photo.landmarks), photo.landmarks)
    except UnicodeEncodeError:
        return CutPhoto([], problem=f"{photo.name!a}: its name is not UTF-8; rename it")
    except (SpdrfError, OSError) as error:
        return CutPhoto([], problem=f"{photo.name}: {error}")
    cuts = framing.cut(image, eyes)
    whole = None if cuts else framing.whole(image)
    return CutPhoto(cuts, whole, hashlib.sha256(data).hexdigest()[:24], image.shape[:2])


def _thread_count() -> int:
    """OpenCV's count, like the engine's, respects affinity and a container's quota."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return (asked.isdecimal() and int(asked)) or cv2.getNumberOfCPUs()


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], doing: str
) -> Iterator[Result]:
    """In order, and only a little ahead of the reader."""
    threads = _thread_count()
    step = min(max(len(items) // threads, 1), PHOTOS_A_TASK)
    ahead: deque[Future[list[Result]]] = deque()
    bar = tqdm(total=len(items), desc=doing, unit=" images", disable=None, leave=False)
    with bar, ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(items), step):
            ahead.append(
                pool.submit(lambda some: list(map(work, some)), items[first : first + step])
            )
            while ahead and (len(ahead) > 2 * threads or first + step >= len(items)):
                results = ahead.popleft().result()
                bar.update(len(results))
                yield from results
