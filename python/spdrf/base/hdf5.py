"""Writes HDF5 files so that a full disk is an error.

h5py ignores a write that fails as it closes a dataset, which leaves a whole-looking file of zeros,
and HDF5 then crashes at exit. So HDF5 is never shown the failure; it is raised afterwards.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


class _PatientFile(io.FileIO):
    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return size

    def check(self) -> None:
        if self.failure:
            raise self.failure


@contextmanager
def writing(path: Path, **options: object) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Yield the file, and a function that raises at once if a write has failed."""
    with _PatientFile(path, "w+") as raw:
        try:
            with h5py.File(raw, "w", **options) as file:
                yield file, raw.check
        finally:
            raw.check()
