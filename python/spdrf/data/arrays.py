"""Reads a FILE.npz: `features` and `label`, and optionally `subject`, `split` and `path`."""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import ArrayLike, NDArray

from spdrf.base.errors import SpdrfError
from spdrf.data.columns import side_of
from spdrf.data.features import Features, FeatureSpace, RowNumbers, cached_rows, keys_of_rows
from spdrf.data.photos import Reading
from spdrf.data.samples import REMARK
from spdrf.stats.splits import first_with_each

FEATURES, LABEL, SUBJECT, SPLIT, PATH = NAMES = "features", "label", "subject", "split", "path"
SAVING = "np.savez(FILE, features=X, label=y)"
LARGEST_LABEL = 1e15  # A float must hold its square.
MOST_COLUMNS = 1 << 20
# What NumPy and zipfile raise for bytes that are not what they should be.
DAMAGE = (
    ValueError,
    OSError,
    EOFError,
    SyntaxError,
    TokenError,
    RuntimeError,
    BadZipFile,
    zlib.error,
)


def is_array_file(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".npz"


def load_features(source: Path, like: FeatureSpace | None, reading: Reading) -> Features:
    """In the space `like`, if a model or another data set has settled it."""
    if reading.skip_bad or reading.min_face:
        option = "--skip-bad" if reading.skip_bad else "--min-face"
        raise SpdrfError(f"{option} is for photographs, but {source} holds features")
    without = [role for role, heading in reading.columns if not heading]
    with opened(source) as arrays:
        labels = arrays.labels()
        count, names = len(labels), [x for x in arrays.names if x not in without]
        subjects = arrays.texts(SUBJECT, count) if SUBJECT in names else [""] * count
        splits = arrays.sides(count) if SPLIT in names else [""] * count
        has_paths = PATH in names
        paths = arrays.texts(PATH, count) if has_paths else RowNumbers(range(count))
        by = [[(x, text) for text in arrays.texts(x, count)] for x in reading.by if x in names]
        array = arrays.features(count)
    space, name = like or FeatureSpace.of(array), arrays.describe(FEATURES)
    keys = keys_of_rows(space.rows(array, name))
    read = [x for x in names if x in (*NAMES, *reading.by)]
    remark = f"read the arrays {', '.join(read)}"
    if unread := [x for x in arrays.names if x not in read]:
        remark += f", and not {', '.join(unread)}"
    return Features(
        file=cached_rows(lambda: space.rows(array, name), keys, space.width, labels),
        labels=labels,
        paths=paths,
        subjects=subjects,
        splits=splits,
        notes=[(REMARK, remark)],
        labels_are_ages=False,
        kind_is_stated=True,
        boxes=[()] * count,
        groups=list(zip(*by, strict=True)) if by else [()] * count,
        space=space,
        keys=keys,
        sources=first_with_each(paths) if has_paths else np.arange(count),
        has_paths=has_paths,
    )


def checked_features(given: ArrayLike, name: str) -> NDArray[Any]:
    if (array := np.asarray(given)).dtype == object:  # As from a data frame of several types.
        with suppress(TypeError, ValueError):
            array = array.astype(np.float64)
    _require_numbers(array, name)
    if array.ndim != 2 or not array.size or array.shape[1] > MOST_COLUMNS:
        raise SpdrfError(
            f"{name} has the shape {array.shape}, but needs a row for each sample and a column for "
            f"each feature, of which there may be {MOST_COLUMNS}"
        )
    return array


def _require_numbers(array: NDArray[Any], name: str) -> None:
    if array.dtype.kind not in "biuf":
        first = f", such as {array.flat[:1].tolist()[0]!r:.40} in row 0" if array.size else ""
        raise SpdrfError(f"{name} must hold real numbers, but holds {array.dtype}{first}")


@dataclass(frozen=True)
class Arrays:
    source: Path
    _file: NpzFile

    @property
    def names(self) -> list[str]:
        return self._file.files

    def describe(self, name: str) -> str:
        return f"array '{name}' of {self.source}"

    def features(self, count: int | None = None) -> NDArray[Any]:
        array = checked_features(self._read(FEATURES), self.describe(FEATURES))
        if count not in (None, len(array)):
            raise SpdrfError(
                f"{self.describe(FEATURES)} has the shape {array.shape}, but needs a row for each "
                f"of the {count} labels"
            )
        return array

    def labels(self) -> NDArray[np.float64]:
        if FEATURES not in self.names:
            raise self._absent(FEATURES)
        _require_numbers(given := self._column(LABEL, None), self.describe(LABEL))
        labels = given.astype(np.float64)
        for row in np.flatnonzero(~(np.abs(labels) <= LARGEST_LABEL))[:1]:
            raise SpdrfError(
                f"{self.describe(LABEL)} has {labels[row]} in row {row} (counted from 0); each "
                f"label must be a number, no larger than {LARGEST_LABEL:g}"
            )
        return labels

    def paths(self, count: int) -> Sequence[str]:
        return self.texts(PATH, count) if PATH in self.names else RowNumbers(range(count))

    def texts(self, name: str, count: int) -> list[str]:
        values = self._column(name, count)
        if values.dtype.kind not in "biufSU":
            raise SpdrfError(f"{self.describe(name)} must hold text or numbers, not {values.dtype}")
        distinct, places = np.unique(values, return_inverse=True)
        # Encoding drops the lone surrogates of odd file names, which no table could hold.
        encoded = (x if isinstance(x, bytes) else str(x).encode(errors="replace") for x in distinct)
        texts = [x.decode(errors="replace") for x in encoded]
        return [texts[place] for place in places]

    def sides(self, count: int) -> list[str]:
        words = self.texts(SPLIT, count)
        sides = {word: side_of(word) or "" for word in dict.fromkeys(words)}
        for word in [word for word, side in sides.items() if not side][:1]:
            raise SpdrfError(
                f"{self.describe(SPLIT)} has '{word}' in row {words.index(word)} (counted from 0); "
                "each value must be train, validation or test"
            )
        return [sides[word] for word in words]

    def _column(self, name: str, count: int | None) -> NDArray[Any]:
        values = self._read(name)
        if values.shape not in ((values.size,), (values.size, 1)) or count not in (
            None,
            values.size,
        ):
            raise SpdrfError(
                f"{self.describe(name)} has the shape {values.shape}, but needs one value for each "
                + (f"of the {count} samples" if count else "sample")
            )
        return values.ravel()

    def _read(self, name: str) -> NDArray[Any]:
        if name not in self.names:
            raise self._absent(name)
        try:
            values = self._file[name]
        except (*DAMAGE, MemoryError) as error:
            if "allow_pickle" not in str(error):
                raise SpdrfError(f"cannot read {self.describe(name)}: {error}") from error
            kind = "float" if name in (FEATURES, LABEL) else "str"
            raise SpdrfError(
                f"{self.describe(name)} holds Python objects, which are never unpickled; save it "
                f"as np.asarray(VALUES, {kind})"
            ) from error
        if not isinstance(values, np.ndarray):
            raise SpdrfError(f"{self.describe(name)} is not a NumPy array")
        return values

    def _absent(self, name: str) -> SpdrfError:
        has = ", ".join(self.names[:20]) or "none"
        return SpdrfError(f"{self.source} has no array '{name}', but {has}; save it with {SAVING}")


@contextmanager
def opened(source: Path) -> Iterator[Arrays]:
    if not source.is_file():
        raise SpdrfError(f"{source}: no such file")
    with source.open("rb") as raw:
        try:
            with ZipFile(raw) as archive:
                size = max((member.file_size for member in archive.infolist()), default=0)
        except DAMAGE as error:
            raise SpdrfError(f"{source} is cut short, or was not written by {SAVING}") from error
        if size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise SpdrfError(f"{source} has an array of {size / 1e9:.0f} GB, more than the memory")
        with NpzFile(raw, allow_pickle=False) as file:
            yield Arrays(source, file)
