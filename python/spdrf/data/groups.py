"""The groups that faces belong to, by a label file's columns or by a data set's file names."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.data import names
from spdrf.data.faces import Faces, is_faces_file
from spdrf.data.sources import Reading, find_photos

Groups = dict[str, list[str]]  # For each column, each face's value.

UNKNOWN = "unknown"
MOST_GROUPS = 150
UTKFACE = r"\d+_(?P<sex>[01])_(?P<ethnicity>[0-4])_\d{15}"
# A UTKFace name that lacks a field does not say which, so it gives neither.
IN_NAMES = {
    "UTKFace": (
        UTKFACE,
        {
            "sex": {"0": "male", "1": "female"},
            "ethnicity": dict(
                zip("01234", ("White", "Black", "Asian", "Indian", "other"), strict=True)
            ),
        },
    ),
    "Morph II": (r"\d+_\d+(?P<sex>[mf])", {"sex": {"m": "male", "f": "female"}}),
    "AgeDB": (r".*_(?P<sex>[mf])\.\w+$", {"sex": {"m": "male", "f": "female"}}),
}
SYNONYMS = {"gender": "sex", "race": "ethnicity"}


def parse_by(by: str | Sequence[str] | None) -> tuple[str, ...]:
    columns = by.split(",") if isinstance(by, str) else by or ()
    return tuple(dict.fromkeys(filter(None, map(str.strip, columns))))


def groups_of(faces: Faces, sources: Sequence[Path], reading: Reading, by: Sequence[str]) -> Groups:
    """Those of the columns `by`, then any others that the file names give.

    Of two sources, the second is the test set, and its values hold for a path that both have.
    """
    named = _in_names(faces.paths)
    listed: dict[str, dict[str, str]] = {column: {} for column in by}
    for source in (x for x in sources if by and not is_faces_file(x)):
        for photo in find_photos(source, replace(reading, by=tuple(by))).photos:
            for column, value in photo.groups:
                listed[column][photo.name] = value
    groups: Groups = {}
    for column, values in listed.items():
        usual = SYNONYMS.get(column.lower(), column.lower())
        if values:
            groups[column] = _one_spelling([values.get(path, "") for path in faces.paths])
            named.pop(usual, None)
        elif usual in named:
            groups[column] = named.pop(usual)
        else:
            raise SpdrfError(
                f"--by needs a label file with a column '{column}', which "
                f"{sources[-1] if sources else 'the synthetic data'} is not"
            )
        if (count := len(set(groups[column]))) > MOST_GROUPS:
            raise SpdrfError(
                f"column '{column}' has {count} values; --by takes at most {MOST_GROUPS}"
            )
    return groups | named


def _one_spelling(values: list[str]) -> list[str]:
    spellings = {"": UNKNOWN}
    return [spellings.setdefault(" ".join(x.casefold().split()), x) for x in values]


def _in_names(paths: Sequence[str]) -> Groups:
    pattern, meanings = IN_NAMES.get(names.likeliest_kind(paths) or "", ("", {}))
    found = [re.match(pattern, x.rpartition("/")[2].lower()) for x in (paths if meanings else [])]
    return {
        column: [meaning[match[column]] if match else UNKNOWN for match in found]
        for column, meaning in meanings.items()
    }
