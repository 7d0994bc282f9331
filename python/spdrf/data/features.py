"""Rows of features in place of faces, kept in the cache as the file that FeatureData reads."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from spdrf.base import hdf5
from spdrf.base.errors import SpdrfError
from spdrf.base.files import Json, cached, require_space
from spdrf.data.samples import Samples
from spdrf.stats.scores import Values
from spdrf.stats.splits import Mask, linked_groups

Rows = NDArray[np.float32]
Keys = NDArray[np.uint64]

VALUES_AT_ONCE = 1 << 19
LARGEST = 1e30  # Their differences and scales must fit a float too.
LEAST_SPAN, ROUNDING_STEPS = 1e-35, 8
FAR_FROM_ZERO = 100  # In a column's own range.


def varies(value: Values, span: Values, kind: type[np.floating]) -> Mask:
    """Whether each column, which lies near `value`, spans more than that float's rounding."""
    rounding = ROUNDING_STEPS * np.finfo(kind).eps * np.abs(value)
    return np.asarray(span > np.maximum(rounding, LEAST_SPAN))


@dataclass(frozen=True)
class FeatureSpace:
    """How an array's rows reach a net."""

    width: int
    # Taken from each column before it becomes a float, whose 7 digits would lose a time stamp's
    # seconds. It is empty where no column needs that.
    origin: tuple[float, ...] = ()

    @staticmethod
    def of(array: NDArray[Any]) -> "FeatureSpace":
        if np.can_cast(array.dtype, np.float32):
            return FeatureSpace(array.shape[1])
        first = array[0].astype(np.float64)
        with np.errstate(all="ignore"):  # `rows` names any value that is not finite.
            span = array.max(0).astype(np.float64) - array.min(0)
            is_far = np.abs(first) > FAR_FROM_ZERO * span
            origin = np.where(is_far & varies(first, span, np.float64), first, 0)
        return FeatureSpace(array.shape[1], tuple(origin.tolist()) if origin.any() else ())

    @staticmethod
    def from_json(stored: Json | None) -> "FeatureSpace | None":
        return FeatureSpace(stored["width"], tuple(stored["origin"])) if stored else None

    def to_json(self) -> Json:
        return {"width": self.width, "origin": list(self.origin)}

    def rows(self, array: NDArray[Any], name: str) -> Iterator[Rows]:
        """A few at a time. `name` is what errors call the array."""
        if array.shape[1] != self.width:
            raise SpdrfError(f"{name} has {array.shape[1]} columns, but the model has {self.width}")
        for some in _slices(array.shape):
            block = array[some].astype(np.float64, order="C")
            if not (usable := np.abs(block) <= LARGEST).all():
                row, column = np.argwhere(~usable)[0]
                raise SpdrfError(
                    f"{name} has {block[row, column]} in row {some.start + row}, column {column} "
                    f"(counted from 0); each value must be a number, no larger than {LARGEST:g}"
                )
            # Adding 0 makes -0 equal to 0 in its bytes too.
            yield (block - (self.origin or 0)).astype(np.float32) + np.float32(0)


@dataclass(frozen=True)
class RowNumbers(Sequence[str]):
    """The paths of rows that have none. As strings, a million would take 60 MB in each worker."""

    rows: range

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[str]:
        return map(str, self.rows)

    def __getitem__(self, place: Any) -> Any:
        return RowNumbers(self.rows[place]) if isinstance(place, slice) else str(self.rows[place])


@dataclass(frozen=True, kw_only=True)
class Features(Samples):
    space: FeatureSpace
    keys: Keys  # Equal for equal rows.
    sources: NDArray[np.int64]  # Equal for rows that their paths show to be of one sample.
    has_paths: bool  # Or else a row's path is its number.

    @property
    def noun(self) -> str:
        return "samples"

    def rows(self) -> Iterator[Rows]:
        with h5py.File(self.file) as file:
            yield from (file["feature"][some] for some in _slices(file["feature"].shape))

    def names(self) -> list[str]:
        """Equal for one sample whose features were computed twice. Empty for a row without a path.

        Two files may both call their first row 0.png, so the label must agree too.
        """
        if not self.has_paths:
            return [""] * len(self)
        pairs = zip(self.paths, self.labels.astype(np.float32).tolist(), strict=True)
        return [path and f"{path} {label}" for path, label in pairs]

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(repr((self.space, self.paths, self.subjects)).encode())
        digest.update(self.keys.tobytes() + self.labels.tobytes())
        return digest.hexdigest()

    @cached_property
    def copies(self) -> NDArray[np.int64]:
        return linked_groups(self.keys, self.sources)

    def spread(self, among: Mask) -> tuple[Values, Values, Values]:
        """Each column's mean, standard deviation and range, over those rows."""
        sums, done, first = np.zeros((2, self.space.width)), 0, None
        least, greatest = np.full((2, self.space.width), [[np.inf], [-np.inf]])
        for block in self.rows():
            chosen, done = block[among[done : done + len(block)]], done + len(block)
            if len(chosen):
                first = chosen[0].astype(np.float64) if first is None else first
                offsets = chosen - first  # Or the squares of a far column would cancel.
                sums += offsets.sum(0), np.einsum("ij,ij->j", offsets, offsets)
                least, greatest = (
                    np.minimum(least, chosen.min(0)),
                    np.maximum(greatest, chosen.max(0)),
                )
        mean, square = sums / among.sum()
        return first + mean, np.sqrt(np.maximum(square - mean**2, 0)), greatest - least


def keys_of_rows(rows: Iterator[Rows]) -> Keys:
    each = (hashlib.blake2b(row.data, digest_size=8).digest() for block in rows for row in block)
    return np.fromiter(map(int.from_bytes, each), np.uint64)


def write_rows(path: Path, rows: Iterator[Rows], width: int, labels: Values) -> None:
    require_space(path.parent, 4 * width * len(labels), "a copy of the features")
    with hdf5.writing(path) as (file, check):
        # In one piece, which FeatureData reads without HDF5.
        stored, done = file.create_dataset("feature", (len(labels), width), np.float32), 0
        for block in rows:
            stored[done : done + len(block)] = block
            done += len(block)
            check()
        file["label"] = labels


def cached_rows(rows: Callable[[], Iterator[Rows]], keys: Keys, width: int, labels: Values) -> Path:
    contents = hashlib.sha256(keys.tobytes() + labels.tobytes()).hexdigest()
    return cached("arrays", contents, lambda path: write_rows(path, rows(), width, labels))


def joined(sets: Sequence[Features]) -> Features:
    """They are all in one space."""

    def listed(name: str) -> list[Any]:
        return [value for own in sets for value in getattr(own, name)]

    def rows() -> Iterator[Rows]:
        return itertools.chain.from_iterable(own.rows() for own in sets)

    space, starts = sets[0].space, np.cumsum([0, *map(len, sets[:-1])])
    keys, labels = np.concatenate([x.keys for x in sets]), np.concatenate([x.labels for x in sets])
    within = np.concatenate([x.sources + start for x, start in zip(sets, starts, strict=True)])
    return Features(
        file=cached_rows(rows, keys, space.width, labels),
        labels=labels,
        paths=listed("paths"),
        subjects=listed("subjects"),
        splits=listed("splits"),
        notes=list(dict.fromkeys(listed("notes"))),
        labels_are_ages=False,
        kind_is_stated=True,
        boxes=listed("boxes"),
        groups=listed("groups"),
        space=space,
        keys=keys,
        sources=linked_groups(within, [name for own in sets for name in own.names()]),
        has_paths=sets[0].has_paths,
    )


def _slices(shape: tuple[int, ...]) -> Iterator[slice]:
    step = max(VALUES_AT_ONCE // shape[1], 1)
    return (slice(first, first + step) for first in range(0, shape[0], step))
