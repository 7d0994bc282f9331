"""Reads labels from a Caffe list, or from a table that a spreadsheet saved."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from spdrf.base.errors import SpdrfError
from spdrf.data.images import is_image_name

LIST_LINE = re.compile(r"(?P<path>.*\S)\s+(?P<label>\S+)")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# For each column, the headings that name it, the surest first, without case or punctuation.
HEADINGS = {
    "path": ("path", "filepath", "imagepath", "photo", "filename", "file", "image", "img"),
    "age": ("age", "ageyears", "label"),
    "subject": ("subject", "subjectid", "idnum", "person", "personid", "identity"),
}
UNKNOWN_SUBJECTS = {"-", "?", "n/a", "#n/a", "na", "nan", "none", "null", "unknown"}
ROWS_BEFORE_HEADINGS = 30


@dataclass(frozen=True, slots=True)
class Entry:
    line: int
    path: str
    label: float
    subject: str = ""


def read_labels(data: bytes, name: str) -> tuple[list[Entry], dict[int, str]]:
    """The lines that can be read, and what is wrong with each of the others."""
    try:
        text = io.StringIO(data.decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError as error:
        raise SpdrfError(f"{name} is not UTF-8 text; save it as CSV UTF-8 ({error})") from error
    try:
        rows, delimiter = _table_rows(text, name) or (list(_list_rows(text)), " ")
    except csv.Error as error:
        raise SpdrfError(f"{name} is not a table: {error}") from error
    decimal_commas = delimiter != " " and any(
        "," in label and not THOUSANDS.fullmatch(label) for _, _, label, _ in rows
    )
    entries, problems, spellings = [], {}, {"": ""}
    for line, path, label, subject in rows:
        number = label.replace(",", ".") if delimiter != " " else label
        if not path:
            problems[line] = f"expected an image's path, then its age; found {label[:80]!r}"
        elif not NUMBER.fullmatch(number) or not math.isfinite(float(number)):
            problems[line] = f"the age {label!r} is not a number like 31 or 31.5"
        elif THOUSANDS.fullmatch(label) and ("," in label) != decimal_commas:
            problems[line] = (
                f"{label!r} may be a fraction or thousands; use 1.234 or 1234 throughout"
            )
        else:
            # "Bob" and "bob." are one person, who must not be on both sides of a split.
            person = unicodedata.normalize("NFKC", subject).casefold().rstrip(".")
            known = "" if person in UNKNOWN_SUBJECTS else spellings.setdefault(person, subject)
            entries.append(Entry(line, path.replace("\\", "/"), float(number), known))
    return entries, problems


Row = tuple[
    int, str, str, str
]  # Line, path, label, subject. Without a path, the label is the line.


def _list_rows(text: str) -> Iterator[Row]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if match := LIST_LINE.fullmatch(line):
            yield number, re.sub(r'^"(.*)"$', r"\1", match["path"]), match["label"], ""
        elif line:
            yield number, "", line, ""


def _table_rows(text: str, name: str) -> tuple[list[Row], str] | None:
    named_a_table = name.lower().endswith((".csv", ".tsv"))
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        filled = ([cell.strip() for cell in row] for row in reader if any(map(str.strip, row)))
        titled = False
        for _, first in zip(range(ROWS_BEFORE_HEADINGS), filled, strict=False):
            if places := _places_of_headings(first, name):
                rows = [
                    _row(reader.line_num, x, places, first, delimiter) for x in filled if x != first
                ]
                return rows, delimiter
            if len(first) > 1 and is_image_name(first[0]) and (delimiter != "\t" or named_a_table):
                if titled or any(first[3:]):
                    break  # Which column is the age would be a guess.
                places, widest = [0, 1, 2], first[:3]
                rows = [_row(reader.line_num, first, places, widest, delimiter)]
                rows += [_row(reader.line_num, x, places, widest, delimiter) for x in filled]
                return rows, delimiter
            titled = True
    if named_a_table and not all(is_image_name(x[1]) for x in list(_list_rows(text))[:1]):
        raise SpdrfError(
            f"{name} needs a row of headings, with one of {', '.join(HEADINGS['path'])} for the "
            f"image and one of {', '.join(HEADINGS['age'])} for the age"
        )
    return None


def _places_of_headings(row: list[str], name: str) -> list[int] | None:
    """The columns of path, age and, if there is one, subject."""
    cells = [re.sub(r"[\W_]", "", cell.lower()) for cell in row]
    found = [next((x for x in headings if x in cells), None) for headings in HEADINGS.values()]
    if not (found[0] and found[1]):
        return None
    if repeated := [heading for heading in found if heading and cells.count(heading) > 1]:
        raise SpdrfError(f"{name} has two columns named '{repeated[0]}'")
    return [cells.index(heading) for heading in found if heading]


def _row(line: int, cells: list[str], places: list[int], first: list[str], delimiter: str) -> Row:
    if any(cells[len(first) :]):  # As when a decimal comma is not quoted.
        return line, "", f"more cells than the first row: {delimiter.join(cells)}", ""
    path, label, subject = [*(cells[x] if x < len(cells) else "" for x in places), ""][:3]
    return (line, path, label, subject) if path else (line, "", delimiter.join(cells), "")
