"""The error that users see."""

from collections.abc import Sequence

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
