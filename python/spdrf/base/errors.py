"""The error that users see."""

from collections.abc import Sequence
from pathlib import Path

LISTED_PROBLEMS = 20


class SpdrfError(Exception):
    """Something that the user can put right. The command line shows it without a traceback."""


def refuse_if_any(problems: Sequence[str], heading: str) -> None:
    """Raise one error that lists all of a file's problems, so that they are fixed in one go."""
    if not problems:
        return
    lines = [f"{heading} ({len(problems)}):", *problems[:LISTED_PROBLEMS]]
    if len(problems) > LISTED_PROBLEMS:
        lines.append(f"and {len(problems) - LISTED_PROBLEMS} more")
    raise SpdrfError("\n  ".join(lines))


class DamagedError(SpdrfError):
    """A run's file that does not hold what was written to it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path.resolve()} is damaged or gone; the run's command makes it again"
