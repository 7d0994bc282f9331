"""The public data sets, each known by how it names its files."""

import re
from collections import Counter
from collections.abc import Sequence

from spdrf.data.people import person_key

_BORN_AND_TAKEN = r"(?P<born>\d{1,4})-(?P<month>\d{1,2})-\d{1,2}_(?P<taken>\d{4})\.\w+"
# Each matches the end of a path, and gives the age and, where it is known, the person.
_PATTERNS = {
    "FG-NET": r"(?P<subject>\d{3})A(?P<age>\d{2})[a-z]?\.\w+",
    "Morph II": r"(?P<subject>\d{4,6})_\d{1,2}[MF](?P<age>\d{2})\.\w+",
    "UTKFace": r"(?P<age>\d{1,3})_(\d?_){1,2}\d{15,18}[^\d/][^/]*",
    "AgeDB": r"\d+_(?P<subject>[^/]+)_(?P<age>\d{1,3})_[mf]\.\w+",
    "CACD": r"(?P<age>[1-9]\d)_(?P<subject>[^/]*[^\W\d_][^/]*)_0\d{3}\.\w+",
    "AFAD": r"(?P<age>\d{1,3})/11[12]/(?P<subject>\d+)-\d+\.\w+",
    "All-Age-Faces": r"\d{5}A(?P<age>\d{2})\.\w+",  # The number is the image's.
    "IMDB": r"(?P<subject>nm\d{7,8})_rm\d+_" + _BORN_AND_TAKEN,
    "WIKI": r"(?P<subject>\d+)_" + _BORN_AND_TAKEN,
}
FILE_NAMES = {kind: re.compile(f"(?:.*/)?{end}", re.IGNORECASE) for kind, end in _PATTERNS.items()}
UNMISTAKABLE = ("FG-NET", "Morph II", "UTKFace", "IMDB")
BY_THE_YEAR = ("IMDB", "WIKI")  # Their names give only the year of the photograph.
OF_CELEBRITIES = ("AgeDB", "CACD")  # Whose people go by their real names.
NAMES_SAMPLED = 2000


def likeliest_kind(paths: Sequence[str]) -> str | None:
    """The data set that most of these are named after."""
    sample = paths[:: len(paths) // NAMES_SAMPLED + 1]
    votes = Counter(kind for kind, name in FILE_NAMES.items() for x in sample if name.fullmatch(x))
    return next((kind for kind, count in votes.most_common(1) if 2 * count > len(sample)), None)


def public_kinds(paths: Sequence[str]) -> list[str | None]:
    """Each one's data set. A name that may be like one's by chance needs most others to be too."""
    likeliest = likeliest_kind(paths)
    kinds = dict.fromkeys([likeliest, *UNMISTAKABLE] if likeliest else UNMISTAKABLE)
    return [next((x for x in kinds if FILE_NAMES[x].fullmatch(path)), None) for path in paths]


def kind_of(paths: Sequence[str]) -> str | None:
    """The data set that all of these are named after."""
    kind = likeliest_kind(paths)
    return kind if kind and all(map(FILE_NAMES[kind].fullmatch, paths)) else None


def age_in(path: str, kind: str | None) -> float | None:
    match = FILE_NAMES[kind].fullmatch(path) if kind else None
    if match and kind in BY_THE_YEAR:  # Its makers take each photograph to be of mid-year.
        return int(match["taken"]) - int(match["born"]) - (int(match["month"]) >= 7)
    return float(match["age"]) if match else None


def people_named(paths: Sequence[str], people: Sequence[str]) -> list[str]:
    """The person that each of one source's names gives, whatever its label file calls them.

    A name that may be like a data set's by chance counts only if it joins no two of `people`.
    """
    kinds = public_kinds(paths)
    found = list(map(_person_named, paths, kinds))
    pairs = {(name, person) for name, person in zip(found, people, strict=True) if name and person}
    if len(pairs) == len(dict(pairs)):
        return found
    return [name if kind in UNMISTAKABLE else "" for name, kind in zip(found, kinds, strict=True)]


def _person_named(path: str, kind: str | None) -> str:
    subject = subject_in(path, kind)
    if kind in OF_CELEBRITIES or not subject:
        return subject and person_key(subject)
    return f"{kind} {int(subject.lower().removeprefix('nm'))}"


def subject_in(path: str, kind: str | None) -> str:
    match = FILE_NAMES[kind].fullmatch(path) if kind else None
    return match.groupdict().get("subject", "") if match else ""
