"""The two spellings of a `scores` file, JSON Lines and CSV, as records with their line numbers."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from evalpin.files import tables
from evalpin.runners.readers.common import (
    MAX_DEPTH,
    check_depth,
    text_lines,
    too_deep,
    unreadable,
)
from evalpin.runners.readers.scores.columns import COLUMNS, NUMERIC, column_name

Records = Iterator[tuple[int, dict[str, Any]]]


_PADDING = ' \t\r\n"'
_LOCAL_MARKS = re.compile(r"[,' \xa0\u202f]|\.\d{3}\.")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' \xa0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
"""A number whose one mark could set off either decimals or thousands."""
_FRACTION = re.compile(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?")


def records(file: Path) -> Records:
    start = _start_of(file)
    if not start:
        return iter(())
    if re.match(r"\[\s*\{", start):
        raise unreadable(f"{file.name}:1", tables.NOT_AN_OBJECT)
    if start[0] == "{" or file.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        return _json_lines(text_lines(file), file.name)
    return _Table(file).records()


def _start_of(file: Path) -> str:
    """The first two lines that are not blank, in short."""
    lines = (text[:100] for line in text_lines(file) if (text := line.strip()))
    return "\n".join(islice(lines, 2))


def _json_lines(lines: Iterable[str], name: str) -> Records:
    decode = json.JSONDecoder(object_pairs_hook=tables.without_repeated_keys).decode
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            record = tables.json_object(line, decode)
        except RecursionError:
            raise too_deep(f"{name}:{number}") from None
        except ValueError as error:
            raise unreadable(f"{name}:{number}", str(error)) from None
        if line.count("{") + line.count("[") > MAX_DEPTH:
            check_depth(record, f"{name}:{number}")
        yield number, record


class _Table:
    """A CSV file. It is read once for each question about the whole, so that its cells are never all in memory."""

    def __init__(self, file: Path) -> None:
        self._file = file
        top = list(islice(text_lines(file), tables.HEADER_WITHIN_LINES))
        self._start, self._delimiter = _find_header(top, file)
        header_row = next(tables.csv_rows(top[: self._start], self._start - 1, self._delimiter, self._error))
        self._written = [cell.strip() for cell in header_row.cells]
        self._header = [column_name(cell) or f"column {n}" for n, cell in enumerate(self._written, 1)]
        if repeated := tables.repeated(self._header):
            raise self._error(self._start, f"the column {repeated!r} is given twice")

    def records(self) -> Records:
        if any('"' in line for line in text_lines(self._file)):
            self._refuse_swallowed_rows()
        header = self._header
        for number, cells in self._with_plain_numbers():
            if len(cells) > len(header) and any(cells[len(header) :]):
                advice = f"quote cells that hold {self._delimiter!r}"
                raise self._error(number, f"it has more cells than the header's {len(header)}; {advice}")
            yield number, {column: cell for column, cell in zip(header, cells, strict=False) if cell}

    def _error(self, line: int, cause: str) -> Exception:
        return unreadable(f"{self._file.name}:{line}", cause)

    def _rows(self) -> Iterator[tuple[int, int, list[str]]]:
        """The first line, the last line and the cells of each row that holds a result."""
        for row in tables.csv_rows(text_lines(self._file), self._start, self._delimiter, self._error):
            # Files that were joined end to end repeat their header.
            if any(cells := [cell.strip() for cell in row.cells]) and cells != self._written:
                yield row.first, row.last, cells

    def _refuse_swallowed_rows(self) -> None:
        criteria, long_rows = set(), []
        for first, last, cells in self._rows():
            criteria.add(dict(zip(self._header, cells, strict=False)).get("criterion"))
            if last > first:
                long_rows.append((first, last))
        lines, passed = enumerate(text_lines(self._file), 1), 0
        for first, last in long_rows:
            own, passed = islice(lines, first - 1 - passed, last - passed), last
            alone = [n for n, line in own if _is_a_row(line.split(self._delimiter), self._header, criteria)]
            if len(alone) > 1:
                raise self._error(
                    first,
                    f"a quote opens a cell that takes in line {alone[1]}, which looks like a row of its own; "
                    "quote the whole cell and double each quote in it, or use JSON Lines",
                )

    def _with_plain_numbers(self) -> Iterator[tuple[int, list[str]]]:
        """The rows, with decimal commas and grouped thousands rewritten."""
        columns = [index for index, column in enumerate(self._header) if column in NUMERIC]

        def numbers() -> Iterator[str]:
            return (cells[index] for _, _, cells in self._rows() for index in columns if index < len(cells))

        if not columns or not any(map(_LOCAL_MARKS.search, numbers())):
            yield from ((number, cells) for number, _, cells in self._rows())
            return
        plain = lru_cache(4096)(partial(_plain_number, mark=_decimal_mark(numbers())))
        for number, _, cells in self._rows():
            try:
                for index in columns:
                    if index < len(cells):
                        cells[index] = plain(cells[index])
            except ValueError as error:
                raise self._error(number, str(error)) from None
            yield number, cells


def _find_header(lines: list[str], file: Path) -> tuple[int, str]:
    """The number of the first line with a `case_id` cell, and the separator that gives it one."""
    for number, delimiter, cells in tables.possible_headers(lines):
        if len(cells) > 1 and "case_id" in map(column_name, cells):
            return number, delimiter
    first = _start_of(file).partition("\n")[0]
    raise unreadable(file.name, f"no header with the columns case_id and criterion; it begins {first[:80]!r}")


def _is_a_row(cells: list[str], header: list[str], criteria: set[str | None]) -> bool:
    """Whether one line of a quoted cell would be a row by itself, as it is between two stray quotes.

    These columns have known types, so this is sharper than `tables.swallows_rows`, which sees only shapes.
    """
    row = {
        column: text for column, cell in zip(header, cells, strict=False) if (text := cell.strip(_PADDING))
    }
    if "case_id" not in row or "criterion" not in row:
        return False
    observed = [column for column in ("passed", "score") if column in row]
    try:
        for column in observed:
            COLUMNS[column](row[column].replace(",", "."))
    except ValueError:
        return False
    is_whole = len(cells) >= len(header)
    if row["criterion"] in criteria:
        return is_whole or len(row) > 2
    return is_whole and bool(observed) and any(map(str.isalpha, row["criterion"]))


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the file's own numbers show beyond doubt, if they agree on one."""
    marks = set()
    for cell in cells:
        if _EITHER.fullmatch(cell):
            continue
        if fraction := _FRACTION.fullmatch(cell):
            marks.add(fraction[1])
        elif "." in cell and "," in cell:
            marks.add(max(".,", key=cell.rfind))
    return marks.pop() if len(marks) == 1 else None


def _plain_number(cell: str, mark: str | None) -> str:
    """The number with a decimal point and no grouping. What is not a number is left for its column."""
    if _EITHER.fullmatch(cell):
        if mark is None and "," in cell:
            plain = f"{cell.replace(',', '')} or {cell.replace(',', '.')}"
            raise ValueError(f"{cell!r} could mean {plain}; write the one that is meant")
        if (mark or ".") in cell:
            return cell.replace(",", ".")
    if grouped := _GROUPED.fullmatch(cell):
        cell = cell.replace(grouped[1], "")
    return cell.replace(",", ".") if _FRACTION.fullmatch(cell) else cell
