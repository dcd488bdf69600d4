"""Rows from a file that a person wrote, JSON Lines or CSV, each with the number of its line."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from evalpin.errors import ConfigError
from evalpin.files import tables
from evalpin.suite.values import MAX_VALUE_DEPTH, plain

MAX_DATASET_BYTES = 2**30

Rows = Iterator[tuple[int, dict[str, Any]]]


def read_text(path: str, name: str) -> str:
    """The text of a file, with each line ending as a line feed."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_DATASET_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{name}:{line}: this is not UTF-8; save the file as UTF-8") from None
    if len(text) > MAX_DATASET_BYTES:
        raise ConfigError(f"{name}: the file is past the limit of {MAX_DATASET_BYTES // 2**20} MB")
    if "\0" in text:
        raise ConfigError(f"{name}: it holds NUL bytes, as UTF-16 does; save the file as UTF-8")
    return text


def parse_json(text: str) -> Any:
    """Parses JSON. Raises `ValueError` also for what Python would let pass: NaN, a repeated key, deep nesting."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError(f"it is nested deeper than the limit of {MAX_VALUE_DEPTH} levels") from None
    may_be_deep = len(text) > 2 * MAX_VALUE_DEPTH and text.count("[") + text.count("{") > MAX_VALUE_DEPTH
    return plain(value) if may_be_deep else value


def json_rows(text: str, name: str) -> Rows:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line and not line.isspace():
                yield number, tables.json_object(line, parse_json)
        except ValueError as error:
            raise ConfigError(f"{name}:{number}: {error}") from None


def table_rows(text: str, name: str, keys: Collection[str]) -> Rows:
    """Each row's cells that are not empty, by column. The header is the line that names most of `keys`."""

    def error_at(line: int, cause: str) -> ConfigError:
        return ConfigError(f"{name}:{line}: {cause}")

    def keys_named(cells: list[str]) -> int:
        return sum(re.split("[.:]", _column(cell))[0] in keys for cell in cells)

    lines = list(io.StringIO(text))
    headers = tables.possible_headers(lines)
    start, delimiter, written = max(headers, key=lambda found: keys_named(found[-1]), default=(1, ",", []))
    if not keys_named(written):
        raise error_at(1, f"found no header line that names columns such as {', '.join(keys)}")
    header = list(map(_column, written))
    for column, normal in zip(written, header, strict=True):
        head, _, rest = normal.partition(".")
        if head in keys and normal != column and rest[:1].isupper():
            advice = f"letter case counts after the dot, so write {normal.lower()!r} or {normal!r}"
            raise error_at(start, f"the column {column!r} is ambiguous; {advice}")
    if repeated := tables.repeated(filter(None, header)):
        raise error_at(start, f"the column {repeated!r} is given twice")
    for row in tables.csv_rows(lines, start, delimiter, error_at):
        if row.last > row.first and tables.swallows_rows(row, lines, lines[start - 1], delimiter):
            raise error_at(
                row.first,
                f"a quotation mark opens here and closes on line {row.last}, but these lines look like rows of "
                'their own. Write a cell that begins with a mark as """like this"; if they are one cell, '
                "quote every cell of the row or use JSON Lines",
            )
        filled = {index: text for index, cell in enumerate(row.cells) if (text := cell.strip())}
        if not header[0] and filled.get(0, "").isdecimal():
            del filled[0]  # the row's number, as pandas and R write it
        if any(index >= len(header) or not header[index] for index in filled):
            advice = f"name each column, and quote cells that hold {delimiter!r}"
            raise error_at(row.first, f"a cell stands under no header; {advice}")
        cells = {header[index]: text for index, text in filled.items()}
        # Files that were joined end to end repeat their header.
        is_header = len(cells) > 1 and all(_column(text) == column for column, text in cells.items())
        if cells and not is_header:
            yield row.first, cells


def _column(written: str) -> str:
    """A column's normal name. What follows a dot keeps its spelling, but not in `INPUT.TEXT` or `Input.Text`."""
    head, dot, rest = written.partition(".")
    is_capitalised = written in (written.upper(), written.title())
    return normal_name(head) + dot + (rest.lower() if is_capitalised else rest)


def normal_name(written: str) -> str:
    """`Group ID` and `groupId` are `group_id`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\s-]+", "_", written).lower()


def _finite(text: str) -> Any:
    return plain(float(text))


_DECODER = json.JSONDecoder(
    object_pairs_hook=tables.without_repeated_keys, parse_float=_finite, parse_constant=_finite
)
