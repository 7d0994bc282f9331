"""Atomic writes, and the cache's place and keys."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SPDRF_CACHE") or user_cache / "spdrf").absolute()


def cache_path(kind: str, *key: object) -> Path:
    """The HDF5 file for `key`, which must hold all that the contents depend on."""
    return cache_folder() / kind / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.h5"
