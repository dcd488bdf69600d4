"""Holds the rows of any reader or runner against the definition of a row, before they become evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from operator import is_
from typing import Any

from msgspec import convert

from evalpin.records.scores import COLUMN_TYPES, Count, ScoreRow, repeated_keys
from evalpin.runners.protocol import Results
from evalpin.runners.readers.common import unreadable

_BATCH = 1024


def validated(results: Results, source: str) -> Results:
    """Returns `results` with plain values in its rows, or raises `AttemptError` that names `source`."""
    if not isinstance(results, Results):
        raise unreadable(source, f"it gave a {type(results).__name__}, not Results")
    # Rows are replaced in place, a batch at a time, so that a million are never held twice.
    rows = results.rows if type(results.rows) is list else list(results.rows)
    try:
        for start in range(0, len(rows), _BATCH):
            rows[start : start + _BATCH] = _typed(rows[start : start + _BATCH])
        _check_each(rows)
        _check_keys(rows)
        _check_judged_verdicts(rows)
    except ValueError as error:
        raise unreadable(source, str(error)) from None
    return replace(results, rows=rows)


def revalidated(results: Results, valid_rows: list[ScoreRow], source: str) -> Results:
    """Validates `results` again, unless its rows are still the same objects as in the earlier `valid_rows`."""
    is_list = isinstance(results, Results) and type(results.rows) is list
    if is_list and len(results.rows) == len(valid_rows) and all(map(is_, results.rows, valid_rows)):
        return results
    return validated(results, source)


def _typed(rows: list[ScoreRow]) -> list[ScoreRow]:
    for kind in set(map(type, rows)):
        if not issubclass(kind, ScoreRow):
            raise ValueError(f"a row is a {kind.__name__}, not a ScoreRow")
    try:
        return convert(list(map(tuple, rows)), list[ScoreRow])  # msgspec would take a ScoreRow on trust
    except (ValueError, OverflowError):
        return [ScoreRow._make(_cell(row, name) for name in ScoreRow._fields) for row in rows]


def _cell(row: ScoreRow, name: str) -> Any:
    """Converts one field. This is slow, but accepts other spellings of a value and names one that is unfit."""
    value = getattr(row, name)
    if value is ScoreRow._field_defaults.get(name, ...):
        return value
    try:
        return convert(_plain(value, COLUMN_TYPES[name]), ScoreRow.__annotations__[name])
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{_place(row)} has an unfit {name}, {value!r:.60}: {error}") from None


def _plain(value: Any, column_type: Any) -> Any:
    """Converts what has only one meaning to its column's type: NumPy's scalars, 1 as True, 12.0 as 12."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    if column_type is str:
        return str(value) if type(value) is int else value
    if not isinstance(value, Real):
        return value
    if column_type is bool:
        return bool(value) if float(value) in (0, 1) else value
    return int(float(value)) if column_type is Count and float(value).is_integer() else float(value)


def _check_each(rows: Sequence[ScoreRow]) -> None:
    for row in rows:
        if row.passed is not None and (row.error is not None or row.excluded is not None):
            other = "excluded" if row.error is None else "error"
            raise ValueError(f"{_place(row)} sets both passed and {other}")
        if row.not_applicable and row.excluded is None:
            raise ValueError(f"{_place(row)} is not_applicable, but gives no reason in excluded")
        low, high = row.score_min, row.score_max
        if low is None or high is None:
            continue
        if low > high:
            raise ValueError(f"{_place(row)} has a score_min above its score_max")
        if row.score is not None and not low <= row.score <= high and row.error is row.excluded is None:
            raise ValueError(f"{_place(row)} has the score {row.score:g}, outside {low:g} to {high:g}")


def _check_keys(rows: Sequence[ScoreRow]) -> None:
    if repeated := repeated_keys(rows):
        raise ValueError(f"{_place(ScoreRow(*min(repeated)))} appears twice with one variant and replicate")


def _check_judged_verdicts(rows: Sequence[ScoreRow]) -> None:
    verdicts = [row for row in rows if row.rests_on]
    judged = {row.key for row in rows if row.judge} if verdicts else set()
    for row in verdicts:
        for criterion in row.rests_on or ():
            if (row.case_id, criterion, row.variant, row.replicate) not in judged:
                raise ValueError(f"{_place(row)} rests on {criterion!r}, which has no row with a judge")


def _place(row: ScoreRow) -> str:
    return f"the row of case {row.case_id!r:.80} and criterion {row.criterion!r:.80}"
