"""The groups that faces belong to, by a label file's columns or by a data set's file names."""

import re
from collections.abc import Sequence

import numpy as np

from spdrf.base.errors import SpdrfError
from spdrf.data import names
from spdrf.data.samples import Samples
from spdrf.stats.splits import Mask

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


def groups_of(faces: Samples, by: Sequence[str], tested: Mask, source: object) -> Groups:
    """Those of the columns `by`, then any others that the file names give.

    Every face that is `tested` needs a value in each column. `source` is where those came from.
    """
    named, groups = _in_names(faces.paths), {}
    for column in by:
        in_names = named.pop(SYNONYMS.get(column.lower(), column.lower()), None)
        listed = [dict(own).get(column) for own in faces.groups]
        lacking = np.array([value is None for value in listed])
        needed = lacking if lacking.all() else lacking & tested
        if needed.any() and not (in_names and set(np.array(in_names)[needed]) != {UNKNOWN}):
            raise SpdrfError(
                f"--by needs an .npz with an array, or a label file with a column '{column}', "
                f"which {source} is not"
            )
        fallback = in_names or [""] * len(faces)
        values = [y if x is None else x for x, y in zip(listed, fallback, strict=True)]
        groups[column] = _one_spelling(values)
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
