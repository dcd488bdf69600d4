"""Rows of CSV and JSON Lines files as people save them. Users' interpreters load it: standard library only."""

from __future__ import annotations

import csv
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

HEADER_WITHIN_LINES = 50
"""How far down a table's header may stand, below a title."""

NOT_AN_OBJECT = "each line must be one JSON object, with no list around it"


class CsvRow(NamedTuple):
    """A row's cells, with the numbers of its first and last line. A quoted cell may have several lines."""

    first: int
    last: int
    cells: list[str]


def possible_headers(lines: Sequence[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each early line, split by each common separator: its number, the separator, and its cells."""
    for number, line in enumerate(lines[:HEADER_WITHIN_LINES], 1):
        for delimiter in ",;\t|":
            yield number, delimiter, [cell.strip().strip('"') for cell in line.split(delimiter)]


def csv_rows(
    lines: Iterable[str], after: int, delimiter: str, error_at: Callable[[int, str], Exception]
) -> Iterator[CsvRow]:
    """The rows below the line `after`. `error_at` makes the caller's exception from a line and a cause."""
    csv.field_size_limit(2**31 - 1)  # the callers limit the size of the whole file
    reader = csv.reader(islice(lines, after, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    first = after + 1
    try:
        for cells in reader:
            last = after + reader.line_num
            yield CsvRow(first, last, cells)
            first = last + 1
    except csv.Error as error:
        raise error_at(first, f"a quoted cell is not closed rightly ({error})") from None


def swallows_rows(row: CsvRow, lines: Sequence[str], header: str, delimiter: str) -> bool:
    """Whether a row of several lines is really several rows that lie between two stray quotation marks.

    Both are valid CSV. But swallowed rows have the shape of the `header` line, which lines of text seldom do.
    """
    # A comma or a semicolon before a space is prose, unless the header is written that way too.
    is_prose = delimiter in ",;" and f"{delimiter} " not in header
    separator = re.compile(re.escape(delimiter) + ("(?! )" if is_prose else ""))
    column, cell = next(((n, cell) for n, cell in enumerate(row.cells) if "\n" in cell), (0, ""))
    is_quoted_throughout = column > 0 and lines[row.first - 1].startswith('"')
    if is_quoted_throughout or not separator.search(cell):
        return False
    width = header.count(delimiter) + 1
    split = [separator.split(line) for line in lines[row.first - 1 : row.last] if line.strip()]
    if all(len(cells) == width for cells in split):
        return True
    # Rows may leave their last cells out. Two such lines with commas say too little, as in "1,000".
    if delimiter == "," and len(split) < 3:
        return False
    first, *_, last = cell.split("\n")
    reaches_its_column = len(separator.findall(last if column else first)) >= max(column, 1)
    return reaches_its_column and all(2 <= len(cells) <= width and cells[0].strip() for cells in split)


def json_object(line: str, decode: Callable[[str], Any]) -> dict[str, Any]:
    """The object on one line of JSON Lines. Raises `ValueError` with the cause."""
    try:
        value = decode(line)
    except json.JSONDecodeError as error:
        cause = f"each line must be one whole JSON object ({error.msg}, column {error.pos + 1})"
        raise ValueError(cause) from None
    if type(value) is not dict:
        raise ValueError(NOT_AN_OBJECT)
    return value


def without_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` for JSON that refuses a repeated key, where Python would keep the last."""
    values = dict(pairs)
    if len(values) < len(pairs):
        raise ValueError(f"the key {repeated(key for key, _ in pairs)!r} is given twice")
    return values


def repeated(names: Iterable[str]) -> str | None:
    """The first name that occurs more than once, if any does."""
    return next((name for name, count in Counter(names).items() if count > 1), None)
