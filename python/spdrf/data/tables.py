"""From a label file's bytes to rows of cells, under their headings if it has any."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from spdrf.base.errors import SpdrfError
from spdrf.data.images import is_image_name

LIST_LINE = re.compile(r"(?P<path>.*\S)\s+(?P<label>\S+)")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
ROWS_BEFORE_HEADINGS = 30
END = "\x03"  # Put on a line after the last, where only an open quote can take it into a cell.

Row = tuple[int, list[str]]  # With the number of its line.


@dataclass(frozen=True)
class Table:
    headings: list[str] | None
    rows: list[Row]
    delimiter: str  # A space, for a Caffe list.

    def column(self, place: int) -> list[str]:
        return [cells[place] if place < len(cells) else "" for _, cells in self.rows]


def read_table(data: bytes, name: str, are_headings: Callable[[list[str]], bool]) -> Table:
    try:
        text = io.StringIO(data.decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError as error:
        raise SpdrfError(f"{name} is not UTF-8 text; save it as CSV UTF-8 ({error})") from error
    named_a_table, open_quote = name.lower().endswith((".csv", ".tsv")), None
    for delimiter in ",;\t|":
        rows, start = _rows(text, delimiter, name), []
        try:
            for row in itertools.islice(rows, ROWS_BEFORE_HEADINGS):
                start.append(row)
                if len(row[1]) > 1 and (are_headings(row[1]) or any(map(is_image_name, row[1]))):
                    break
            else:
                continue
        except SpdrfError as error:
            open_quote = open_quote or (error if delimiter in text[:4096] else None)
            continue
        *before, (_, last) = start
        if not any(map(is_image_name, last)):
            return _under(last, list(rows), delimiter)
        if before and len(before[-1][1]) >= max(len(last) - 1, 2) and any(before[-1][1][1:]):
            return _under(before[-1][1], [start[-1], *rows], delimiter)
        if delimiter != "\t" or named_a_table or len(list(filter(None, last))) > 2:
            if before:
                raise SpdrfError(f"{name} has a title, so it needs a row of headings too")
            return Table(None, [*start, *rows], delimiter)
    lines = list(_list_rows(text))
    if lines and are_headings(headings := " ".join(lines[0][1]).split()):
        spread = [(line, " ".join(cells).split()) for line, cells in lines[1:]]
        return Table(headings, lines[1:] if len(headings) == 2 else spread, " ")
    if (named_a_table or open_quote) and lines and not is_image_name(lines[0][1][0]):
        raise open_quote or SpdrfError(f"{name} needs a row of headings, such as path,age")
    return Table(None, lines, " ")


def _under(headings: list[str], rows: list[Row], delimiter: str) -> Table:
    rows = [row for row in rows if row[1] != headings]  # As where two files were joined.
    first = rows[0][1] if rows else []
    if len(first) == len(headings) + 1 and is_image_name(first[0]):
        named = re.search("path|file|im|photo|pic|name", headings[0], re.IGNORECASE)
        headings = headings if named else ["", *headings]  # R leaves its row names unheaded.
    return Table(headings, rows, delimiter)


def _rows(text: str, delimiter: str, name: str) -> Iterator[Row]:
    lines = itertools.chain(io.StringIO(text), ["\n", END])
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            if cells == [END]:
                return
            if reader.line_num > line and any(_swallows_rows(x, delimiter) for x in cells):
                raise csv.Error
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise SpdrfError(
            f'{name}, line {line}: a quote (") opens a cell and is not closed on that row, so the '
            "rows after it would be lost; remove or close it"
        ) from error


def _swallows_rows(cell: str, delimiter: str) -> bool:
    """A second stray quote closes the first, and the rows between look like one long note."""
    later = (x.split(delimiter) for x in cell.split("\n")[1:] if delimiter in x)
    return END in cell or any(is_image_name(x.strip(' "')) for cells in later for x in cells)


def _list_rows(text: str) -> Iterator[Row]:
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if match := LIST_LINE.fullmatch(line):
            yield number, [re.sub(r'^"(.*)"$', r"\1", match["path"]), match["label"]]
        elif line:
            yield number, [line]
