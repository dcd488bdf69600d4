"""Phrases that several messages share."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from itertools import islice

MAX_NAMED = 5
_MOST_EXTRA_DIGITS = 9


def some(names: Collection[str], limit: int = MAX_NAMED) -> str:
    """Lists the first few names, and says how many more there are."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(islice(names, limit)) + more


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def extra_digits(
    value: float,
    beside: Iterable[float | None],
    shown: Callable[[int], float],
    nearest: Callable[[float, int], float],
) -> int:
    """How many digits more than usual a value needs, to be seen on its true side of each number beside it.

    With so many more digits, `shown` gives what is printed of the value, and `nearest` rounds another number.
    """
    others = [other for other in beside if other is not None and _order(value, other)]
    for extra in range(_MOST_EXTRA_DIGITS):
        printed = shown(extra)
        if all(
            _order(printed, other) == _order(printed, nearest(other, extra)) == _order(value, other)
            for other in others
        ):
            return extra
    return _MOST_EXTRA_DIGITS


def _order(a: float, b: float) -> int:
    """Compares two numbers, and takes no notice of the last bits, in which equal sums can differ."""
    if math.isclose(a, b, rel_tol=1e-11, abs_tol=1e-12):
        return 0
    return 1 if a > b else -1


def without_login(address: str) -> str:
    """An address as a message may show it, without the user, password or token that it may hold."""
    return re.sub(r"//.*@", "//", address)
