"""The cases of a suite, checked row by row."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from evalpin.errors import ConfigError
from evalpin.suite.other_keys import KEYS, OtherKeys
from evalpin.suite.rows import json_rows, parse_json, read_text, table_rows
from evalpin.suite.values import MAX_VALUE_DEPTH, fingerprint, ordered

_KNOWN = frozenset(KEYS)
_LEVELS = {"input": MAX_VALUE_DEPTH, "expected": MAX_VALUE_DEPTH, "metadata": 1}
"""How many of the dots in a column's name open an object. In any other column, a dot is part of the name."""


class Case(NamedTuple):
    id: str
    input: Any
    expected: Any
    metadata: dict[str, Any]
    group_id: str | None
    line: int


class Dataset:
    def __init__(self, name: str, rows: Iterable[tuple[int, dict[str, Any]]]) -> None:
        self.name = name
        self.cases: list[Case] = []
        self._without_id = 0
        self.other_keys = OtherKeys()
        lines: dict[str, int] = {}
        for line, row in rows:
            try:
                if not _KNOWN.issuperset(row):
                    row = self.other_keys.sort_out(row, line)
                case = self._case(row, line)
                if (first := lines.setdefault(case.id, line)) != line:
                    what = f"the id {case.id!r}" if "id" in row else "this row, which has no id,"
                    raise ValueError(f"{what} is already on line {first}")
            except ValueError as error:
                raise self.error(line, str(error)) from None
            self.cases.append(case)
        if not self.cases:
            raise self.error(1, "the dataset holds no cases")

    @classmethod
    def read(cls, path: str, name: str) -> Dataset:
        text = read_text(path, name)
        if name.lower().endswith((".csv", ".tsv")):
            return cls(name, _nested(table_rows(text, name, KEYS), name))
        return cls(name, json_rows(text, name))

    def error(self, line: int, message: str) -> ConfigError:
        return ConfigError(f"{self.name}:{line}: {message}")

    def notices(self) -> list[str]:
        notices = []
        if others := list(self.other_keys.names):
            names = ", ".join(f"{key!r:.40}" for key in others[:5]) + (" and more" if len(others) > 5 else "")
            notices.append(
                f"{self.name} also has {names}. That is kept as metadata: the system is not given it, and it is "
                "no reference. Put it under 'input' or 'expected' if it should be, or under 'metadata' to end "
                "this notice."
            )
        if self._without_id:
            notices.append(
                f"{self._without_id} rows of {self.name} have no id. Each is named by a hash of its content, "
                "so an edited row is a new case."
            )
        inputs = [ordered(case.input) for case in self.cases]
        counts = Counter(inputs)
        if len(counts) < len(inputs):
            first = next(text for text in inputs if counts[text] > 1)
            lines = [case.line for index, case in enumerate(self.cases) if inputs[index] == first]
            notices.append(
                f"{len(inputs) - len(counts)} rows of {self.name} repeat the input of an earlier row, such as "
                f"line {lines[1]} that of line {lines[0]}. Each is run and counted as a case of its own; "
                "give them one group_id if they are not independent."
            )
        return notices

    def _case(self, row: dict[str, Any], line: int) -> Case:
        if row.get("input") is None:
            raise ValueError("the row has no input; the key 'input' holds what the system is given")
        metadata = row.get("metadata")
        if metadata is not None and not isinstance(metadata, dict):
            raise ValueError("metadata should be a JSON object")
        group = _name(row, "group_id")
        if self.cases and (group is None) != (self.cases[0].group_id is None):
            raise ValueError(f"group_id must be on all rows or on none; compare line {self.cases[0].line}")
        content = (row["input"], row.get("expected"), metadata or {}, group)
        if (name := _name(row, "id")) is None:
            self._without_id += 1
            name = fingerprint(ordered(content))[:16]
        return Case(name, *content, line)


def _name(row: dict[str, Any], key: str) -> str | None:
    value = row.get(key)
    if value is not None and (type(value) not in (str, int) or value == ""):
        raise ValueError(f"{key} should be a non-empty string or an integer, not {value!r:.60}")
    return None if value is None else str(value)


def _nested(rows: Iterable[tuple[int, dict[str, str]]], name: str) -> Iterable[tuple[int, dict[str, Any]]]:
    """Turns columns such as `input.question` into objects."""
    for line, cells in rows:
        row: dict[str, Any] = {}
        for column, text in cells.items():
            path = column.removesuffix(":json")
            *outer, key = path.split(".", _LEVELS.get(path.partition(".")[0], 0))
            place = row
            for step in outer:
                place = place.setdefault(step, {}) if isinstance(place, dict) else place
            if not isinstance(place, dict) or key in place:
                raise ConfigError(f"{name}:{line}: the column {column!r} overlaps another column")
            try:
                place[key] = _cell(text, column)
            except ValueError as error:
                raise ConfigError(f"{name}:{line}: {column}: {text!r:.60} is not JSON ({error})") from None
        yield line, row


def _cell(text: str, column: str) -> Any:
    """A cell's value: its text, unless it holds a JSON object or list, or its column's name ends in `:json`."""
    if column.endswith(":json"):
        return parse_json(text.lower() if text.lower() in ("true", "false") else text)
    if column in ("id", "group_id"):
        return text
    if re.match(r'(\[\s*)?\{\s*"', text):  # surely meant as JSON, so a flaw in it is an error
        return parse_json(text)
    with suppress(ValueError):
        return parse_json(text) if text[0] in "{[" else text
    return text
