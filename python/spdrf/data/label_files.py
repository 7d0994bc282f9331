"""Reads labels from a Caffe list, a table that a spreadsheet saved, or JSON."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from spdrf.base.errors import SpdrfError
from spdrf.base.files import from_cell
from spdrf.data.columns import Columns, are_headings, choose_columns, joined_words, side_of
from spdrf.data.images import is_image_name
from spdrf.data.people import person_keys
from spdrf.data.tables import NUMBER, Table, read_table
from spdrf.stats.splits import FOLD, TEST, TRAIN

THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# In a file from `spdrf audit`: where its images are, each one's place in their source, what its
# labels are, and the source's labels where the audit changed some as a trial.
IMAGES_COLUMN, ROW_COLUMN, KIND_COLUMN = "spdrf_images", "spdrf_row", "spdrf_labels"
TRUE_LABEL, AGES, NOT_AGES = "true_label", "ages", "not ages"
LEAST_BOX_PIXELS = 8
YES, NO = ("1", "true", "yes"), ("0", "false", "no")


@dataclass(frozen=True, slots=True)
class Entry:
    line: int
    path: str
    label: float
    subject: str = ""
    split: str = ""
    groups: tuple[tuple[str, str], ...] = ()  # Its value in each column that was asked for.
    box: tuple[float, ...] = ()  # Left, top, right and bottom, or none.


@dataclass(frozen=True)
class LabelFile:
    entries: list[Entry]
    problems: dict[int, str]  # What is wrong with each line that is not among them.
    line_word: str  # What a line is called.
    remarks: list[str]  # On the columns that were read.
    # What a file from `spdrf audit` says.
    images: set[str] = field(default_factory=set)
    are_ages: bool | None = None


def read_labels(
    data: bytes, name: str, given: Mapping[str, str] | None = None, by: Sequence[str] = ()
) -> LabelFile:
    """`given` names columns, as --columns does. Entries have those of `by` that there are."""
    given = dict(given or {})
    table = read_table(data, name, lambda cells: are_headings(cells, given))
    places = {joined_words(x): place for place, x in enumerate(table.headings or [])}

    def column(heading: str) -> list[str]:
        return table.column(places[x]) if (x := joined_words(heading)) in places else []

    if order := column(ROW_COLUMN):  # Folds follow from the order.
        numbers = (math.inf if (x := _number(cell)) is None else x for cell in order)
        table = replace(table, rows=[x for _, x in sorted(zip(numbers, table.rows, strict=True))])
    if column(IMAGES_COLUMN):  # It is ours, so a ' in front only keeps a name from being a formula.
        table = replace(table, rows=[(line, list(map(from_cell, x))) for line, x in table.rows])
        if column(TRUE_LABEL) and not {"age", "label"} & set(given):
            given["age"] = TRUE_LABEL
    columns = choose_columns(table, given, name)
    groups = {x: places[joined_words(x)] for x in by if joined_words(x) in places}
    kinds = set(column(KIND_COLUMN)) & {AGES, NOT_AGES}
    return LabelFile(
        *_entries(table, columns, groups, name),
        table.line_word,
        [columns.remark] if columns.remark else [],
        set(column(IMAGES_COLUMN)) - {""},
        AGES in kinds if len(kinds) == 1 else None,
    )


def _entries(
    table: Table, columns: Columns, groups: dict[str, int], name: str
) -> tuple[list[Entry], dict[int, str]]:
    blank = [""] * len(table.rows)
    subjects = blank if columns.subject is None else _one_spelling(table.column(columns.subject))
    marks = blank if columns.split is None else table.column(columns.split)
    splits: list[str | None] = list(blank)
    if any(marks) and columns.is_fold:
        splits = [f"{FOLD}{x}" if x else None for x in person_keys(marks)]
    elif any(marks) and columns.split is not None:
        splits = _sides(marks, table.headings[columns.split] if table.headings else "split", name)
    labels, is_list = table.column(columns.age), table.delimiter == " "
    decimal_commas = not is_list and any("," in x and not THOUSANDS.fullmatch(x) for x in labels)
    width = len(table.headings or (table.rows[0][1] if table.rows and not is_list else "ab"))

    entries, problems = [], {}
    for (line, cells), path, label, subject, mark, split in zip(
        table.rows, table.column(columns.path), labels, subjects, marks, splits, strict=True
    ):
        number = None if is_list and "," in label else _number(label)
        edges = ["".join(cells[place : place + 1]) for place in columns.box]
        box = _box(edges, columns.box_is_sized)
        if any(cells[width:]):  # As when a decimal comma is not quoted.
            problems[line] = f"more cells than the first row: {table.delimiter.join(cells)[:80]!r}"
        elif not path or (is_list and not label):
            found = table.delimiter.join(cells)[:80]
            problems[line] = f"expected an image's path, then its age; found {found!r}"
        elif is_list and not is_image_name(path) and any(map(is_image_name, path.split())):
            problems[line] = (
                "it has more than `path age`; for more columns, use a table with headings"
            )
        elif number is None:
            problems[line] = f"the age {label[:80]!r} is not a number like 31 or 31.5"
        elif THOUSANDS.fullmatch(label) and ("," in label) != decimal_commas:
            problems[line] = (
                f"{label!r} may be a fraction or thousands; use 1.234 or 1234 throughout"
            )
        elif split is None:
            problems[line] = f"{mark[:80]!r} is not train, validation or test, nor a fold's name"
        elif box is None:
            problems[line] = f"{' '.join(edges)[:80]!r} is not a face's box, in pixels"
        else:
            own = tuple((x, "".join(cells[place : place + 1])) for x, place in groups.items())
            entries.append(Entry(line, path.replace("\\", "/"), number, subject, split, own, box))
    return entries, problems


def _number(cell: str) -> float | None:
    text = cell.replace(",", ".")
    return float(text) if NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def _box(cells: list[str], is_sized: bool) -> tuple[float, ...] | None:
    """Empty where the cells are, and None where they are no box."""
    if not any(cells):
        return ()
    numbers = [number for number in map(_number, cells) if number is not None]
    if len(numbers) < 4:
        return None
    left, top, right, bottom = numbers
    right, bottom = (left + right, top + bottom) if is_sized else (right, bottom)
    # Shares of the image's sides, or thousands that read as fractions, make a tiny box.
    return (
        (left, top, right, bottom) if min(right - left, bottom - top) >= LEAST_BOX_PIXELS else None
    )


def _one_spelling(subjects: list[str]) -> list[str]:
    spellings = {"": ""}
    return list(map(spellings.setdefault, person_keys(subjects), subjects))


def _sides(cells: list[str], heading: str, name: str) -> list[str | None]:
    sides = {cell: side_of(cell) for cell in set(cells)}
    if flagged := side_of(joined_words(heading).removeprefix("is")):
        other = TEST if flagged == TRAIN else TRAIN
        answers = dict.fromkeys(YES, flagged) | dict.fromkeys(NO, other)
        sides = {cell: side or answers.get(cell.lower()) for cell, side in sides.items()}
    if not any(sides.values()):
        raise SpdrfError(
            f"in {name}, column '{heading}' looks like a split, but has "
            f"{', '.join(map(repr, sorted(sides)[:5]))} for train, validation and test. Write "
            f"those words; or give --columns fold={heading} if each value is a fold, or "
            "--columns split= to ignore it"
        )
    return [sides[cell] for cell in cells]
