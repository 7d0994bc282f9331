"""From a label file's bytes to rows of cells, under their headings if it has any."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from spdrf.base.errors import SpdrfError
from spdrf.data.images import is_image_name

LIST_LINE = re.compile(r"(?P<path>.*\S)\s+(?P<label>\S+)")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
JSON = (".json", ".jsonl", ".ndjson")
TABLES = (".csv", ".tsv", ".txt", ".lst", ".list", *JSON)
# Names hold commas far more often than they hold the others.
DELIMITERS = "\t;|,"
ROWS_BEFORE_HEADINGS, MOST_JSON_COLUMNS, LONGEST_JSON_LIST = 30, 500, 8
END = "\x03"  # Put on a line after the last, where only an open quote can take it into a cell.

Row = tuple[int, list[str]]  # With the number of its line.


@dataclass(frozen=True)
class Table:
    headings: list[str] | None
    rows: list[Row]
    delimiter: str  # A space, for a Caffe list.
    line_word: str = "line"

    def column(self, place: int) -> list[str]:
        return [cells[place] if place < len(cells) else "" for _, cells in self.rows]


def read_table(data: bytes, name: str, are_headings: Callable[[list[str]], bool]) -> Table:
    try:
        text = io.StringIO(data.decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError as error:
        raise SpdrfError(f"{name} is not UTF-8 text; save it as CSV UTF-8 ({error})") from error
    if name.lower().endswith(JSON):
        return _of_json(text, name)
    named_a_table, open_quote = name.lower().endswith((".csv", ".tsv")), None
    starts: dict[str, tuple[list[Row], Iterator[Row]]] = {}
    for delimiter in (x for x in DELIMITERS if x in text):
        rows = _rows(text, delimiter, name)
        try:
            starts[delimiter] = _start(rows, are_headings), rows
        except SpdrfError as error:
            open_quote = open_quote or (error if delimiter in text[:4096] else None)
    # First by headings that are known, then by where the images are, then by any row of words.
    for delimiter, (start, rows) in starts.items():
        if start and len(start[-1][1]) > 1 and are_headings(start[-1][1]):
            return _under(start[-1][1], list(rows), delimiter)
    for delimiter, (start, rows) in starts.items():
        if start and _lists_an_image(last := start[-1][1]):
            before = start[-2][1] if len(start) > 1 else []
            if len(before) >= max(len(last) - 1, 2) and any(before[1:]):
                return _under(before, [start[-1], *rows], delimiter)
            if delimiter != "\t" or named_a_table or len(list(filter(None, last))) > 2:
                if before:
                    raise SpdrfError(f"{name} has a title, so it needs a row of headings too")
                return Table(None, [*start, *rows], delimiter)
    lines = list(_list_rows(text))
    if lines and are_headings(headings := " ".join(lines[0][1]).split()):
        spread = [(line, " ".join(cells).split()) for line, cells in lines[1:]]
        return Table(headings, lines[1:] if len(headings) == 2 else spread, " ")
    if not lines or is_image_name(lines[0][1][0]):
        return Table(None, lines, " ")
    if open_quote:
        raise open_quote
    for delimiter, (start, rows) in starts.items():
        place, first = next(((x, y) for x, (_, y) in enumerate(start) if any(y[1:])), (0, []))
        is_words = first and not any(NUMBER.fullmatch(x) or is_image_name(x) for x in first)
        if is_words and (named_a_table or all(len(x) == len(first) for _, x in start[place:])):
            return _under(first, [*start[place + 1 :], *rows], delimiter)
    if named_a_table:
        raise SpdrfError(f"{name} needs a row of headings, such as path,age")
    return Table(None, lines, " ")


def _start(rows: Iterator[Row], are_headings: Callable[[list[str]], bool]) -> list[Row]:
    """The first rows, up to one that is known for headings or lists an image."""
    start = []
    for row in itertools.islice(rows, ROWS_BEFORE_HEADINGS):
        start.append(row)
        if _lists_an_image(row[1]) or (len(row[1]) > 1 and are_headings(row[1])):
            break
    return start


def _lists_an_image(cells: list[str]) -> bool:
    return len(cells) > 1 and any(map(is_image_name, cells))


def _of_json(text: str, name: str) -> Table:
    """A list of objects, or an object on each line. A short list in one becomes KEY_0, KEY_1..."""
    is_list, line = text.lstrip().startswith("["), 0
    try:
        records = list(enumerate(json.loads(text), 1)) if is_list else []
        for line, each in enumerate([] if is_list else text.split("\n"), 1):
            records += [(line, json.loads(each))] if each.strip() else []
    except (ValueError, RecursionError) as error:
        place = f"line {line} of {name}" if line else name
        raise SpdrfError(
            f"{place} is not a JSON list of objects, nor one whole object on each line: {error}"
        ) from error
    if others := [number for number, record in records if not isinstance(record, dict)]:
        raise SpdrfError(
            f'entry {others[0]} of {name} is not an object like {{"path": "a.jpg", "age": 31}}'
        )
    if not records:
        raise SpdrfError(f"{name} lists no images")
    rows = [(number, dict(_cells(record))) for number, record in records]
    headings = list(dict.fromkeys(heading for _, cells in rows for heading in cells))
    if len(headings) > MOST_JSON_COLUMNS or any(map(is_image_name, headings)):
        raise SpdrfError(f'{name} must list objects like {{"path": "a.jpg", "age": 31}}')
    table = [(number, [cells.get(x, "") for x in headings]) for number, cells in rows]
    return Table(headings, table, ",", "entry" if is_list else "line")


def _cells(record: dict[str, object]) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        inner: dict[object, object] = {}
        if isinstance(value, dict | list) and len(value) <= LONGEST_JSON_LIST:
            inner = value if isinstance(value, dict) else dict(enumerate(value))
        for heading, each in [(f"{key}_{x}", y) for x, y in inner.items()] or [(key, value)]:
            yield (
                heading,
                "" if each is None or isinstance(each, dict | list) else str(each).strip(),
            )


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
