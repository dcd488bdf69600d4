"""One page of a long list, and the numbers and dates in an address."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Generic, TypeVar

from evalpin.errors import UsageError

T = TypeVar("T")

Query = Mapping[str, str]
"""The values after the `?` of an address."""


@dataclass(frozen=True)
class Paged(Generic[T]):
    items: Sequence[T]
    number: int
    last: int
    start: int
    """How many items come before this page."""
    total: int


def paged(items: Sequence[T], query: Query, size: int) -> Paged[T]:
    """The page that the address asks for. Past the end it is the last, since a list can shrink."""
    last = max(1, -(-len(items) // size))
    number = min(max(whole_number(query, "page") or 1, 1), last)
    start = (number - 1) * size
    return Paged(items[start : start + size], number, last, start, len(items))


def whole_number(query: Query, name: str) -> int | None:
    if not (text := query.get(name)):
        return None
    if not re.fullmatch("[0-9]{1,9}", text):
        raise UsageError(f"`{name}` must be a whole number, not {text!r}")
    return int(text)


def day(query: Query, name: str) -> str:
    """A date as YYYY-MM-DD, or nothing."""
    text = query.get(name, "")
    try:
        return text and date.fromisoformat(text).isoformat()
    except ValueError:
        raise UsageError(f"`{name}` must be a date such as 2026-01-31, not {text!r}") from None
