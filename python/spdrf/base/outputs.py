"""Writes files into a folder that users work in too, and never over one of theirs."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from spdrf.base.errors import refuse_if_any
from spdrf.base.files import checksum, log, replacing, write_text

RECORD = ".spdrf-outputs.json"


class Outputs:
    """A file is ours to replace only while it is as we wrote it."""

    def __init__(self, folder: Path, unrecorded_are_ours: bool = False) -> None:
        """`unrecorded_are_ours` is for a folder of ours that is older than such records."""
        self.folder = folder
        self._written: set[str] = set()
        try:
            self._checksums = dict(json.loads((folder / RECORD).read_bytes()))
        except FileNotFoundError:
            older = [*folder.glob("*"), *folder.glob("figures/*")] if unrecorded_are_ours else []
            self._checksums = {
                path.relative_to(folder).as_posix(): [checksum(path)]
                for path in older
                if path.suffix in (".html", ".csv", ".tex", ".pdf") and path.is_file()
            }
        except (ValueError, TypeError):
            self._checksums = {}

    def is_users(self, name: str) -> bool:
        path = self.folder / name
        return path.exists() and not (
            path.is_file() and checksum(path) in self._checksums.get(name, [])
        )

    def describe_written(self, own: Iterable[str], others: Iterable[str] = ()) -> str:
        """Of those that are there, and of `own` only those that are not the user's."""
        names = [*(name for name in own if not self.is_users(name)), *others]
        *first, last = [name for name in names if (self.folder / name).exists()] or ["nothing"]
        return f"Wrote {', '.join(first)}{' and ' if first else ''}{last} in {self.folder}"

    def refuse_users(self, names: Iterable[str]) -> None:
        refuse_if_any(
            [str(self.folder / name) for name in names if self.is_users(name)],
            "files that are yours, or that you have edited, are not replaced; move them, or "
            "choose another folder",
        )

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a scratch path. If the file is the user's, it stays, and they are told."""
        path = self.folder / name
        self._written.add(name)
        if self.is_users(name):
            log.warning(f"{path} has been edited, so it is kept; remove it to get a new one")
            with replacing(path, keep=False) as scratch:
                yield scratch
            return
        with replacing(path) as scratch:
            yield scratch
            # Both, in case we are stopped between writing the record and the file.
            self._checksums |= Outputs(
                self.folder
            )._checksums  # Another process may write here too.
            self._checksums[name] = [checksum(each) for each in (path, scratch) if each.exists()]
            write_text(self.folder / RECORD, json.dumps(self._checksums))

    def remove_outdated(self, pattern: str) -> None:
        """Our earlier files whose names match, but which have not been written again."""
        for name in self._checksums.keys() - self._written:
            if re.fullmatch(pattern, name) and not self.is_users(name):
                (self.folder / name).unlink(missing_ok=True)

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as scratch:
            scratch.write_text(text, encoding="utf-8")
