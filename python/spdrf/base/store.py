"""Rows that cost time to compute, kept in the cache under a key each and shared by all data sets.

`rows.bin` holds the rows, and `index.bin` each one's key, checksum and note. Both only grow, so a
reader needs no lock, and a stop loses only the row being written.
"""

import fcntl
import os
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

from spdrf.base import progress
from spdrf.base.errors import SpdrfError
from spdrf.base.files import cache_path, locked, log, naming_a_full_disk, require_space

KEY_BYTES = 16
FAILED = -1

Places = NDArray[np.int64]
# From some keys' positions, in rising order, to a row and its note for each.
# None stands for one that cannot be had.
Compute = Callable[[list[int]], Iterable[tuple[NDArray[Any], Any] | None]]

_checked: dict[Path, tuple[Path, object]] = {}  # Each linked file's rows, and their state then.


class Store:
    def __init__(
        self, kind: str, key: object, row: DTypeLike, shape: Sequence[int], note: DTypeLike = "u1"
    ) -> None:
        """`key` must hold all that the rows depend on, besides their own keys."""
        self._row = np.dtype((row, tuple(shape)))
        self._entry = np.dtype([("key", f"V{KEY_BYTES}"), ("crc", "<u4"), ("note", note)])
        self.folder = cache_path(kind, (key, self._row, self._entry))
        self._rows, self._index = self.folder / "rows.bin", self.folder / "index.bin"

    def fetch(
        self, keys: Sequence[bytes], compute: Compute, what: str
    ) -> tuple[Places, NDArray[Any]]:
        """Each key's place and note. Rows that are absent or damaged are computed first."""
        known = self._intact(set(keys))
        if len(known) < len(set(keys)):
            known |= self._fill(keys, known, compute, what)
        notes = self._entries()["note"]
        places = np.array([known.get(key, FAILED) for key in keys], np.int64)
        found = np.zeros((len(keys), *notes.shape[1:]), notes.dtype)
        found[places != FAILED] = notes[places[places != FAILED]]
        return places, found

    def count_missing(self, keys: Iterable[bytes]) -> int:
        return len(set(keys).difference(self._entries()["key"].tolist()))

    def link(self, file: h5py.File, name: str, places: Places) -> None:
        """Give an HDF5 file these rows without a copy: row i is `file[name][file["row"][i]]`."""
        shape = int(places.max()) + 1, *self._row.shape
        raw = [(str(self._rows), 0, h5py.h5f.UNLIMITED)]
        file.create_dataset(name, shape, self._row.base, external=raw)
        file["row"], file["row_check"] = places, self._checks(places)

    def signature(self, places: Places) -> bytes:
        """It changes with those rows' places or contents."""
        return places.tobytes() + self._checks(places).tobytes()

    def _checks(self, places: Places) -> NDArray[np.uint32]:
        """For each row, where its checksum starts from and what it comes to."""
        entries = self._entries()
        if len(entries) <= places.max():
            raise _changed(self._rows)
        own = entries[places]
        notes = own["note"]
        starts = [
            _checksum(key, b"", notes[x : x + 1]) for x, key in enumerate(own["key"].tolist())
        ]
        return np.column_stack([starts, own["crc"]]).astype(np.uint32)

    def places_in(self, path: Path) -> Places | None:
        """Those of a file that is linked to this store."""
        with h5py.File(path) as file:
            raw = [x.external[0][0] for x in file.values() if getattr(x, "external", None)]
            return np.asarray(file["row"]) if raw == [str(self._rows)] else None

    def _entries(self) -> NDArray[Any]:
        """Of the rows that are whole. Another process may be adding more."""
        try:
            # NFS may give an old size for a name, but not for a file that has just been opened.
            with self._rows.open("rb") as rows, self._index.open("rb") as index:
                sizes = ((rows, self._row.itemsize), (index, self._entry.itemsize))
                count = min(os.fstat(file.fileno()).st_size // size for file, size in sizes)
                return np.fromfile(index, self._entry, count)
        except FileNotFoundError:
            return np.empty(0, self._entry)

    def _sizes(self) -> list[tuple[Path, int]]:
        return [(self._rows, self._row.itemsize), (self._index, self._entry.itemsize)]

    def _intact(self, wanted: set[bytes], warn: bool = True) -> dict[bytes, int]:
        index, size = self._entries(), self._row.itemsize
        latest = {key: place for place, key in enumerate(index["key"].tolist()) if key in wanted}
        if not latest:
            return {}
        notes, checksums, known = index["note"], index["crc"], {}
        with self._rows.open("rb", buffering=0) as rows:
            for key, place in latest.items():
                row = os.pread(rows.fileno(), size, place * size)
                if _checksum(key, row, notes[place : place + 1]) == checksums[place]:
                    known[key] = place
        if warn and (damaged := len(latest) - len(known)):
            log.warning(f"{damaged} rows of {self._rows} are damaged, and are made again")
        return known

    def _fill(
        self, keys: Sequence[bytes], known: dict[bytes, int], compute: Compute, what: str
    ) -> dict[bytes, int]:
        with ExitStack() as held, naming_a_full_disk(self._rows):
            try:
                held.enter_context(locked(self.folder / "lock", fcntl.LOCK_EX | fcntl.LOCK_NB))
            except BlockingIOError:
                progress.say(f"Waiting for another process that is computing {what}")
                held.enter_context(locked(self.folder / "lock"))
            count = len(self._entries())
            for path, size in self._sizes():  # Without what a stop left half written.
                path.touch()
                os.truncate(path, count * size)
            added = self._intact(set(keys).difference(known), warn=False)
            had = known.keys() | added.keys()
            missing: dict[bytes, int] = {}
            for position, key in enumerate(keys):
                if key not in had:
                    missing.setdefault(key, position)
            if not missing:
                return added
            require_space(self.folder, len(missing) * self._row.itemsize, f"the {what}")
            progress.say(f"Computing {len(missing)} {what}; {len(had)} are in the cache")
            computed = progress.tracked(compute(list(missing.values())), len(missing), what)
            return added | self._append(zip(missing, computed, strict=True))

    def _append(
        self, computed: Iterable[tuple[bytes, tuple[NDArray[Any], Any] | None]]
    ) -> dict[bytes, int]:
        places = {}
        with self._rows.open("ab") as rows, self._index.open("ab") as index:
            for key, result in computed:
                if result is None:
                    continue
                row = result[0].astype(self._row.base, copy=False).tobytes()
                entry = np.array([(key, 0, result[1])], self._entry)
                entry["crc"] = _checksum(key, row, entry["note"])
                places[key] = index.tell() // self._entry.itemsize
                for file, data in ((rows, row), (index, entry.tobytes())):
                    file.write(data)
                    file.flush()
        return places


def check_rows(linked: Path) -> None:
    """Refuse a file whose store no longer has the rows that it was linked to.

    They are read again only if the store's file has been touched since the last check.
    """
    try:
        rows, state = _checked.get(linked, (None, None))
        if rows and _state(rows) == state:
            return
        with h5py.File(linked) as file:
            if "row_check" not in file:
                _checked[linked] = linked, _state(linked)
                return
            [stored] = (x for x in file.values() if x.external)
            rows, size = Path(stored.external[0][0]), stored.nbytes // len(stored)
            places, checks = file["row"][:].tolist(), file["row_check"][:].tolist()
        state = _state(rows)
        with rows.open("rb", buffering=0) as raw:
            for place, (start, total) in zip(places, checks, strict=True):
                if zlib.crc32(os.pread(raw.fileno(), size, place * size), start) != total:
                    raise _changed(rows)
        _checked[linked] = rows, state
    except FileNotFoundError as error:
        raise _changed(linked) from error


def refuse_a_short_store(dataset: h5py.Dataset) -> None:
    """HDF5 would read zeros past the end of its file."""
    for path, *_ in dataset.external or []:
        if not Path(path).exists() or _state(Path(path))[1] < dataset.nbytes:
            raise _changed(path)


def _state(path: Path) -> tuple[int, int, int]:
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_ctime_ns


def _changed(path: object) -> SpdrfError:
    return SpdrfError(
        f"{path} was changed or removed while it was in use. Nothing wrong was kept, and the same "
        "command goes on from here"
    )


def _checksum(key: bytes, row: bytes, note: NDArray[Any]) -> int:
    return zlib.crc32(row, zlib.crc32(key + note.tobytes()))
