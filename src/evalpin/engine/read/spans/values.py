"""Takes a value of the expected type from stored JSON, or else None. Any program may have written it."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from evalpin.encoding import MAX_INTEGER

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_NANOSECONDS = 2**63 - 1
_MAX_JSON_DEPTH = 100


def text(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def identifier(value: Any) -> str | None:
    return str(value) if type(value) is int else text(value)


def amount(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value <= MAX_INTEGER else None


def count(value: Any) -> int | None:
    """Baggage and resource attributes can only be text, so digits count too."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 16:
        return int(value)
    number = amount(value)
    return int(number) if number is not None and number.is_integer() else None


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def nanoseconds(value: Any, scale: int = 1) -> int | None:
    """A time since 1970 that is given in units of `scale` nanoseconds."""
    with suppress(TypeError, ValueError, OverflowError):
        time = round(value * 1000) * scale // 1000 if isinstance(value, float) else int(value) * scale
        return time if 0 < time <= _MAX_NANOSECONDS else None
    return None


def instant(value: Any) -> int | None:
    """The nanoseconds of an ISO 8601 time. One without a zone is not known."""
    with suppress(TypeError, ValueError):
        return nanoseconds((datetime.fromisoformat(value) - _EPOCH) // timedelta(microseconds=1), 1000)
    return None


def parsed(value: Any) -> Any:
    """The JSON object or array in a text, or else the value itself. Most SDKs can set only flat attributes."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            data = msgspec.json.decode(value)
            return data if _is_shallow(data) else value
    return value


def _is_shallow(data: Any) -> bool:
    level = [data]
    for _ in range(_MAX_JSON_DEPTH):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        if not (level := [item for each in inside for item in each if isinstance(item, dict | list)]):
            return True
    return False
