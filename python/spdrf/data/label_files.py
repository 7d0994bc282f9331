"""Reads labels from a Caffe list, or from a table that a spreadsheet saved."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from spdrf.base.errors import SpdrfError
from spdrf.base.files import from_cell
from spdrf.data.columns import are_headings, choose_columns, joined_words, side_of
from spdrf.data.images import is_image_name
from spdrf.data.people import person_keys
from spdrf.data.tables import NUMBER, Table, read_table
from spdrf.stats.splits import FOLD, TEST, TRAIN

THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# In a file from `spdrf audit`: where its images are, and each one's place in their source.
IMAGES_COLUMN, ROW_COLUMN = "spdrf_images", "spdrf_row"
YES, NO = ("1", "true", "yes"), ("0", "false", "no")


@dataclass(frozen=True, slots=True)
class Entry:
    line: int
    path: str
    label: float
    subject: str = ""
    split: str = ""
    groups: tuple[tuple[str, str], ...] = ()  # Its value in each column that was asked for.
    images: str = ""  # Where its image is, in a file from `spdrf audit`.


def read_labels(
    data: bytes,
    name: str,
    given: Mapping[str, str] | None = None,
    remarks: list[str] | None = None,
    by: Sequence[str] = (),
) -> tuple[list[Entry], dict[int, str]]:
    """The lines that can be read, and what is wrong with each of the others.

    `given` names columns, as --columns does. `remarks` gains one on the columns that were read.
    Each entry has its values in those of the columns `by` that there are.
    """
    table = read_table(data, name, lambda cells: are_headings(cells, given or {}))
    headings = [joined_words(x) for x in table.headings or []]
    wanted = {x: joined_words(x) for x in (*by, IMAGES_COLUMN, ROW_COLUMN)}
    places = {x: headings.index(heading) for x, heading in wanted.items() if heading in headings}
    images = places.pop(IMAGES_COLUMN, None)
    if (order := places.pop(ROW_COLUMN, None)) is not None:  # Folds follow from the order.
        numbers = (int(x) if x.isdecimal() else math.inf for x in table.column(order))
        table = replace(
            table, rows=[row for _, row in sorted(zip(numbers, table.rows, strict=True))]
        )
    if images is not None:  # It is ours, so a ' in front only keeps a name from being a formula.
        table = replace(table, rows=[(line, list(map(from_cell, x))) for line, x in table.rows])
    columns = choose_columns(table, given or {}, name)
    if columns.remark and remarks is not None:
        remarks.append(columns.remark)
    blank = [""] * len(table.rows)
    subjects = blank if columns.subject is None else _one_spelling(table.column(columns.subject))
    splits: list[str | None] = list(blank)
    if columns.fold is not None and any(table.column(columns.fold)):
        splits = [f"{FOLD}{x}" if x else None for x in person_keys(table.column(columns.fold))]
    elif columns.split is not None:
        splits = _sides(table, columns.split, name)
    labels, is_list = table.column(columns.age), table.delimiter == " "
    decimal_commas = not is_list and any("," in x and not THOUSANDS.fullmatch(x) for x in labels)
    width = len(table.headings or (table.rows[0][1] if table.rows and not is_list else "ab"))

    entries, problems = [], {}
    for (line, cells), path, label, subject, split in zip(
        table.rows, table.column(columns.path), labels, subjects, splits, strict=True
    ):
        number = label if is_list else label.replace(",", ".")
        if any(cells[width:]):  # As when a decimal comma is not quoted.
            problems[line] = f"more cells than the first row: {table.delimiter.join(cells)[:80]!r}"
        elif not path or (is_list and not label):
            found = table.delimiter.join(cells)[:80]
            problems[line] = f"expected an image's path, then its age; found {found!r}"
        elif is_list and not is_image_name(path) and any(map(is_image_name, path.split())):
            problems[line] = (
                "it has more than `path age`; for more columns, use a table with headings"
            )
        elif not NUMBER.fullmatch(number) or not math.isfinite(float(number)):
            problems[line] = f"the age {label[:80]!r} is not a number like 31 or 31.5"
        elif THOUSANDS.fullmatch(label) and ("," in label) != decimal_commas:
            problems[line] = (
                f"{label!r} may be a fraction or thousands; use 1.234 or 1234 throughout"
            )
        elif split is None:
            place = columns.fold if columns.split is None else columns.split
            mark = "".join(cells[place:][:1])[:80]
            problems[line] = f"{mark!r} is not train, validation or test, nor the name of a fold"
        else:
            groups = tuple((x, "".join(cells[y : y + 1])) for x, y in places.items())
            folder = "" if images is None else "".join(cells[images : images + 1])
            entries.append(
                Entry(line, path.replace("\\", "/"), float(number), subject, split, groups, folder)
            )
    return entries, problems


def _one_spelling(subjects: list[str]) -> list[str]:
    spellings = {"": ""}
    return list(map(spellings.setdefault, person_keys(subjects), subjects))


def _sides(table: Table, place: int, name: str) -> list[str | None]:
    heading, cells = table.headings[place] if table.headings else "split", table.column(place)
    sides = {cell: side_of(cell) for cell in set(cells)}
    if flagged := side_of(joined_words(heading).removeprefix("is")):
        other = TEST if flagged == TRAIN else TRAIN
        answers = dict.fromkeys(YES, flagged) | dict.fromkeys(NO, other)
        sides = {cell: side or answers.get(cell.lower()) for cell, side in sides.items()}
    if not any(cells):
        return list(cells)
    if not any(sides.values()):
        raise SpdrfError(
            f"in {name}, column '{heading}' looks like a split, but has "
            f"{', '.join(map(repr, sorted(sides)[:5]))} for train, validation and test. Write "
            f"those words; or give --columns fold={heading} if each value is a fold, or "
            "--columns split= to ignore it"
        )
    return [sides[cell] for cell in cells]
