"""Gives each row of a `scores` result its replicate: the number that it states, or else a free one."""

from array import array
from collections import deque
from collections.abc import Iterator
from itertools import count
from typing import Any

from evalpin.records.scores import CaseDetail, RowKey, ScoreRow, repeated_keys, row_key
from evalpin.runners.readers.common import content_order, unreadable


class Replicates:
    """Collects rows. It makes no further object for a row without content, since there may be millions."""

    def __init__(self) -> None:
        self._unnumbered: list[ScoreRow] = []
        self._numbered: list[ScoreRow] = []
        self._files: list[str] = []
        self._lines = array("L")
        """Where each of the numbered rows stands."""
        self._details: dict[int, CaseDetail] = {}
        """By the `id` of the row."""

    def __len__(self) -> int:
        return len(self._numbered) + len(self._unnumbered)

    def add_numbered(self, row: ScoreRow, content: dict[str, Any] | None, file: str, line: int) -> None:
        self._numbered.append(row)
        self._files.append(file)
        self._lines.append(line)
        self._keep(row, content)

    def add_unnumbered(self, row: ScoreRow, content: dict[str, Any] | None) -> None:
        self._unnumbered.append(row)
        self._keep(row, content)

    def _keep(self, row: ScoreRow, content: dict[str, Any] | None) -> None:
        if content:
            self._details[id(row)] = CaseDetail(
                row.case_id, row.variant, row.replicate, row.criterion, **content
            )

    def take(self) -> tuple[list[ScoreRow], list[CaseDetail]]:
        """Hands out the numbered rows, and then the others, numbered alike whatever order they came in."""
        self._refuse_a_number_given_twice()
        rows = self._numbered
        details = [detail for row in rows if (detail := self._details.pop(id(row), None))]
        taken = set(map(row_key, rows)) if self._unnumbered else set()
        for repeats in self._take_repeats():
            if len(repeats) > 1:
                repeats.sort(key=content_order)
            numbers = count()
            for row in repeats:
                number = next(numbers)
                while taken and (*row.case_key, number) in taken:
                    number = next(numbers)
                if detail := self._details.pop(id(row), None):
                    details.append(detail._replace(replicate=number) if number else detail)
                rows.append(row._replace(replicate=number) if number else row)
        return rows, details

    def _take_repeats(self) -> Iterator[list[ScoreRow]]:
        """The unnumbered rows of each key. It lets go of them one key at a time, as copies replace them."""
        repeats: dict[RowKey, list[ScoreRow]] = {key: [] for key in repeated_keys(self._unnumbered)}
        firsts: deque[ScoreRow] = deque()
        for row in self._unnumbered:
            earlier = repeats.get(row_key(row), [])
            if not earlier:
                firsts.append(row)
            earlier.append(row)
        self._unnumbered.clear()
        while firsts:
            row = firsts.popleft()
            yield repeats.pop(row_key(row), [row])

    def _refuse_a_number_given_twice(self) -> None:
        repeated = repeated_keys(self._numbered)
        first_places: dict[RowKey, str] = {}
        for row, file, line in zip(self._numbered, self._files, self._lines, strict=True):
            if repeated and row.key in repeated:
                if first := first_places.get(row.key):
                    cause = f"case {row.case_id!r} already has replicate {row.replicate}"
                    raise unreadable(f"{file}:{line}", f"{cause} of criterion {row.criterion!r}, at {first}")
                first_places[row.key] = f"{file}:{line}"
