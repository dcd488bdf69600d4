"""The two ways in which Evalpin stores JSON: canonical (RFC 8785) for records, and JSON Lines for long lists."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import rfc8785

from evalpin.errors import StoreError

MAX_INTEGER = 2**53 - 1
"""The largest integer that RFC 8785 can carry."""

LINE_ENCODER = msgspec.json.Encoder(order="sorted")


def canonical(value: Any) -> bytes:
    """Encodes JSON data in the one form that is hashed as a record or an event."""
    try:
        return rfc8785.dumps(value)
    except ValueError as error:
        raise not_canonical(error) from None


def canonical_without_floats(value: Any) -> bytes:
    """Gives what `canonical` does, ten times as fast, for data whose only numbers are small integers.

    Beyond ASCII, RFC 8785 may sort keys in another order than Python, so such text takes the slow way.
    """
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    return text.encode() if text.isascii() else canonical(value)


def not_canonical(error: ValueError) -> StoreError:
    """The error for a value that cannot be encoded. Users' files are checked earlier, so it blames a record."""
    return StoreError(f"a record holds a value that canonical JSON cannot carry: {error}")


def parse_stored(data: bytes, what: str) -> Any:
    """Parses a stored object. It may have come from a bundle or a remote, so it need not be JSON at all."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise StoreError(f"a stored {what} is not JSON: {error}") from None


def encode_lines(values: Iterable[Any]) -> bytes:
    """Encodes any values as JSON Lines in UTF-8, with sorted keys."""
    return LINE_ENCODER.encode_lines(map(portable, values))


def decode_lines(data: bytes) -> list[Any]:
    try:
        return msgspec.json.Decoder().decode_lines(data)
    except (ValueError, RecursionError) as error:
        raise StoreError(f"a stored list of lines is not JSON: {error}") from None


def portable(value: Any) -> Any:
    """Returns `value` as data that all JSON parsers read alike. Huge integers, NaN and the like become text."""
    if value is None or (type(value) is str and value.isascii()):  # The commonest values come first.
        return value
    if type(value) is dict:
        return {
            key if type(key) is str and key.isascii() else storable(str(key)): portable(item)
            for key, item in value.items()
        }
    if isinstance(value, str):
        return storable(str(value))
    if isinstance(value, bool):
        return value
    if isinstance(value, int) and abs(value) <= MAX_INTEGER:
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, Mapping):
        return portable(dict(value.items()))
    return list(map(portable, value)) if is_array(value) else storable(str(value))


def storable(text: str) -> str:
    """Replaces each lone surrogate, which UTF-8 cannot carry and a file's name may hold, with its escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def is_array(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)
