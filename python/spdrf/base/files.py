"""Atomic writes, locks, and the cache."""

import csv
import fcntl
import hashlib
import json
import logging
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from spdrf.base.errors import SpdrfError

Json = dict[str, Any]

log = logging.getLogger("spdrf")
_own_cache: ContextVar[Path | None] = ContextVar("cache", default=None)


@contextmanager
def replacing(path: Path, keep: bool = True) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with naming_a_full_disk(path):
            yield scratch
            if keep:
                scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def naming_a_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SpdrfError) as error:
        # Caffe's errors have no number.
        if "No space left on device" not in str(error):
            raise
        raise SpdrfError(
            f"the disk is full, so {path} was not written. What was saved before is whole: "
            "free some space, and run the same command again"
        ) from error


def remove_scratch(folder: Path, start: str = "") -> None:
    """Remove what a killed process left. The caller holds the lock on those files."""
    for path in folder.rglob(f".{start}*.partial"):
        path.unlink()


def refuse_to_replace(path: Path, unless_it_has: bytes) -> None:
    """A path that the user typed may replace only an earlier output, known by its first bytes."""
    if not path.exists():
        return
    if not path.is_file():
        raise SpdrfError(f"{path} is a folder or a device; name a file")
    with path.open("rb") as file:
        start = file.read(512)
    if start and unless_it_has not in start:
        raise SpdrfError(f"{path} exists and holds something else, so it is not replaced")


def read_json(path: Path) -> Json:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError as error:
        raise SpdrfError(f"{path.parent} is not whole: it has no {path.name}") from error
    except (ValueError, TypeError) as error:
        raise SpdrfError(f"{path.resolve()} is damaged: {error}") from error


def write_json(path: Path, contents: Json) -> None:
    write_text(path, json.dumps(contents, indent=2) + "\n")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def as_cell(value: object) -> object:
    """Keep a spreadsheet from running a file name as a formula; leave an unknown number empty."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + value
    return "" if value != value else value


def from_cell(text: str) -> str:
    """Undoes `as_cell`."""
    return text[1:] if as_cell(text[1:]) == text else text


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(columns)
        table.writerows(map(as_cell, row) for row in rows)


def read_csv(path: Path) -> Iterator[dict[str, str]]:
    """Of one of our own, or nothing if it is gone."""
    if path.exists():
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            yield from csv.DictReader(file, restval="")


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            total = zlib.crc32(piece, total)
    return total


def write_with_checksum(path: Path, write: Callable[[Path], object]) -> None:
    with replacing(path) as scratch:
        write(scratch)
        write_text(path.with_suffix(".crc"), str(checksum(scratch)))


def is_intact(path: Path) -> bool:
    record = path.with_suffix(".crc")
    return path.exists() and record.exists() and record.read_bytes() == b"%d" % checksum(path)


@contextmanager
def locked(path: Path, mode: int = fcntl.LOCK_EX) -> Iterator[None]:
    """The system frees the lock when its process dies, however it dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        fcntl.flock(file, mode)
        yield


def require_space(folder: Path, size: float, purpose: str) -> None:
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if (free := shutil.disk_usage(existing).free) < size:
        raise SpdrfError(
            f"{purpose} needs {size / 1e9:.3g} GB in {folder}, but only {free / 1e9:.3g} GB is free"
        )


@contextmanager
def caching_in(folder: Path) -> Iterator[None]:
    """For this thread, in place of the user's cache."""
    token = _own_cache.set(folder)
    try:
        yield
    finally:
        _own_cache.reset(token)


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(
        _own_cache.get() or os.environ.get("SPDRF_CACHE") or user_cache / "spdrf"
    ).absolute()


def cache_path(kind: str, key: object) -> Path:
    folder = cache_folder() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SpdrfError(
            f"cannot make the cache {folder}: {error.strerror}. Name another folder in SPDRF_CACHE"
        ) from error
    return folder / hashlib.sha256(repr(key).encode()).hexdigest()[:24]


def cached(kind: str, key: object, write: Callable[[Path], object], suffix: str = ".h5") -> Path:
    """The file for `key`, which must hold all that the contents depend on.

    It is written if absent or damaged. Processes that want it together take turns.
    """
    path = cache_path(kind, key).with_suffix(suffix)
    with locked(path.with_suffix(".lock")):
        if not is_intact(path):
            if path.exists() and path.with_suffix(".crc").exists():
                log.warning(f"{path} is damaged, and is made again")
            remove_scratch(path.parent, path.stem)
            write_with_checksum(path, write)
    return path
