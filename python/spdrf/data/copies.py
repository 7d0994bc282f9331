"""Finds copies of a photograph that were saved again, resized, mirrored, dimmed or made grey.

A photograph's look is a short vector that those changes hardly move: the coarse frequencies of its
grey image, at unit length, in a fixed random projection. It is too coarse to show a face.
"""

import functools
import math

import cv2
import numpy as np
from numpy.typing import NDArray

from spdrf.data.images import Image

Looks = NDArray[np.int8]  # One, or a row for each photograph. All zeros matches nothing.
Pairs = NDArray[np.int64]  # N x 2

SIDE, FREQUENCIES = 32, 16
# A mirror keeps the first values of a look, and negates the next. Its quarters' tints come last.
EVEN, SHAPE, LOOK_BYTES = 52, 96, 104
UNIT = 256
# Copies are at most this far apart. UTKFace's nearest different photographs are at about 0.35.
SURELY, AT_MOST = 0.07, 0.22
APART = 2
TINT_AGREEMENT, LEAST_TINT = 0.9, 8
NEIGHBOURS, LISTS_SEARCHED, LIST_LENGTH = 6, 3, 256
ROWS_AT_ONCE = 1 << 15


@functools.cache
def _projection() -> NDArray[np.float32]:
    down, across = np.indices((FREQUENCIES, FREQUENCIES)).reshape(2, -1)
    # RandomState's numbers never change, and stored looks depend on them.
    signs = 2 * np.random.RandomState(0).randint(2, size=(len(down), SHAPE)) - 1
    own_block = (across[:, None] % 2 == 0) == (np.arange(SHAPE) < EVEN)
    # Finer detail tells faces apart, but is weaker, so it is raised.
    return np.asarray(signs * own_block * np.hypot(down, across)[:, None] ** 0.5, np.float32)


def look_of(image: Image) -> Looks:
    small = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(small, cv2.COLOR_BGR2GRAY).astype(np.float32)
    shape = cv2.dct(grey)[:FREQUENCIES, :FREQUENCIES].ravel() @ _projection()
    look, length = np.zeros(LOOK_BYTES, np.int8), math.sqrt(shape @ shape)
    if length > 1:  # A blank has no look.
        look[:SHAPE] = np.rint(shape * (UNIT / length)).clip(-127, 127)
        quarters = cv2.resize(small, (2, 2), interpolation=cv2.INTER_AREA)
        look[SHAPE:] = cv2.cvtColor(quarters, cv2.COLOR_BGR2YCrCb)[..., 1:].ravel() - 128.0
    return look


def copies_within(looks: Looks) -> Pairs:
    """Pairs of rows, enough to link each photograph to all its copies."""
    rows = np.flatnonzero(looks.any(1))
    _, first, which = np.unique(_as_keys(looks[rows]), return_index=True, return_inverse=True)
    distinct = rows[first]
    alike = distinct[copies_between(looks[distinct], looks[distinct])]
    pairs = np.vstack([np.column_stack([rows, distinct[which]]), alike])
    return np.asarray(pairs[pairs[:, 0] != pairs[:, 1]])


def copies_between(wanted: Looks, among: Looks) -> Pairs:
    """Pairs of a row of `wanted` and a row of `among`."""
    if not (wanted.any() and among.any()):
        return np.empty((0, 2), np.int64)
    import faiss  # Slow to import, and prepared faces have their groups already.

    lists = max(min(len(among) // LIST_LENGTH, 3 * math.isqrt(len(among))), 1)
    exact = faiss.ScalarQuantizer.QT_8bit_direct_signed
    centres = faiss.IndexFlatL2(SHAPE)
    index = faiss.IndexIVFScalarQuantizer(centres, SHAPE, lists, exact, faiss.METRIC_L2, False)
    index.cp.niter, index.cp.min_points_per_centroid, index.nprobe = 4, 1, LISTS_SEARCHED
    index.train(_shapes(among[:: LIST_LENGTH // 32 if lists > 1 else 1]))
    for first in range(0, len(among), ROWS_AT_ONCE):
        index.add(_shapes(among[first : first + ROWS_AT_ONCE]))
    bound, found = _bound(among), []
    for first in range(0, len(wanted), ROWS_AT_ONCE):
        some = wanted[first : first + ROWS_AT_ONCE]
        for side in (some, _mirrored(some)):
            squares, nearest = index.search(_shapes(side), NEIGHBOURS)
            rows, places = np.nonzero((squares < (bound * UNIT) ** 2) & side.any(1, keepdims=True))
            others, sure = nearest[rows, places], squares[rows, places] < (SURELY * UNIT) ** 2
            kept = sure | _tints_agree(side[rows], among[others])
            found.append(np.column_stack([first + rows, others])[kept])
    return np.vstack(found)


def _bound(looks: Looks) -> float:
    """Stricter where different images are alike, as drawings and mugshots are."""
    sample = _shapes(looks[:: len(looks) // 512 + 1]) / UNIT
    if len(sample) <= 4:
        return AT_MOST
    squares = np.pad(np.sort(2 - 2 * sample @ sample.T), ((0, 0), (0, 3)), "edge")
    # Near images with nothing else around them are one photograph's copies, and do not count.
    rows, near = np.arange(len(sample)), (squares < AT_MOST**2).sum(1).clip(max=len(sample))
    third = np.where(squares[rows, near] > (APART * AT_MOST) ** 2, near + 2, 3)
    return float(np.clip(0.27 * np.median(squares[rows, third]), SURELY, AT_MOST))


def _tints_agree(first: Looks, second: Looks) -> NDArray[np.bool_]:
    """A grey image agrees with any."""
    tints = [looks[:, SHAPE:].astype(np.float32) for looks in (first, second)]
    lengths = np.linalg.norm(tints, axis=2)
    alike = (tints[0] * tints[1]).sum(1) > TINT_AGREEMENT * lengths.prod(0)
    return np.asarray(alike | (lengths.min(0) < LEAST_TINT))


def _mirrored(looks: Looks) -> Looks:
    tints = looks[:, SHAPE:].reshape(-1, 2, 2, 2)[:, :, ::-1].reshape(len(looks), -1)
    return np.hstack([looks[:, :EVEN], -looks[:, EVEN:SHAPE], tints])


def _shapes(looks: Looks) -> NDArray[np.float32]:
    return looks[:, :SHAPE].astype(np.float32)


def _as_keys(looks: Looks) -> NDArray[np.void]:
    return np.ascontiguousarray(looks).view(f"V{LOOK_BYTES}").ravel()
