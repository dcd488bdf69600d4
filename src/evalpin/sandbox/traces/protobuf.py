"""Reads an OTLP export in Protocol Buffers into the shape that OTLP's JSON has.

The few messages are described here, so that no `protobuf` package has to agree with the user's own.
"""

import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from evalpin.errors import EvalpinError

MAX_EXPORT_VALUES = 2_000_000
MAX_EXPORT_DEPTH = 100

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


class ExportError(EvalpinError):
    """An export cannot be read. The message never quotes it, since it is not redacted yet."""


TOO_MANY_VALUES = f"it holds more than {MAX_EXPORT_VALUES:,} values"
TOO_DEEP = f"it is nested more than {MAX_EXPORT_DEPTH} levels deep"
_BROKEN = "it is not OTLP in Protocol Buffers"


class _Field(NamedTuple):
    name: str
    wire_type: int
    read: Callable[[Any], Any] | str
    """Converts the raw value, or names the message that it is."""
    is_repeated: bool = False


def _text(name: str) -> _Field:
    return _Field(name, _BYTES, lambda data: data.decode(errors="replace"))


def _id(name: str) -> _Field:
    return _Field(name, _BYTES, bytes.hex)


def _number(name: str) -> _Field:
    return _Field(name, _VARINT, lambda value: value - 2**64 if value >= 2**63 else value)


def _time(name: str) -> _Field:
    return _Field(name, _FIXED64, lambda data: int.from_bytes(data, "little"))


def _one(name: str, message: str) -> _Field:
    return _Field(name, _BYTES, message)


def _many(name: str, message: str) -> _Field:
    return _Field(name, _BYTES, message, is_repeated=True)


_ATTRIBUTES = _many("attributes", "KeyValue")
_MESSAGES: Mapping[str, Mapping[int, _Field]] = {
    "Export": {1: _many("resourceSpans", "ResourceSpans")},
    "ResourceSpans": {1: _one("resource", "Resource"), 2: _many("scopeSpans", "ScopeSpans")},
    "Resource": {1: _ATTRIBUTES},
    "ScopeSpans": {1: _one("scope", "Scope"), 2: _many("spans", "Span")},
    "Scope": {1: _text("name"), 2: _text("version"), 3: _ATTRIBUTES},
    "Span": {
        1: _id("traceId"),
        2: _id("spanId"),
        3: _text("traceState"),
        4: _id("parentSpanId"),
        5: _text("name"),
        6: _number("kind"),
        7: _time("startTimeUnixNano"),
        8: _time("endTimeUnixNano"),
        9: _ATTRIBUTES,
        10: _number("droppedAttributesCount"),
        11: _many("events", "Event"),
        12: _number("droppedEventsCount"),
        13: _many("links", "Link"),
        14: _number("droppedLinksCount"),
        15: _one("status", "Status"),
    },
    "Event": {1: _time("timeUnixNano"), 2: _text("name"), 3: _ATTRIBUTES},
    "Link": {1: _id("traceId"), 2: _id("spanId"), 4: _ATTRIBUTES},
    "Status": {2: _text("message"), 3: _number("code")},
    "KeyValue": {1: _text("key"), 2: _one("value", "AnyValue")},
    "AnyValue": {
        1: _text("stringValue"),
        2: _Field("boolValue", _VARINT, bool),
        3: _number("intValue"),
        4: _Field("doubleValue", _FIXED64, lambda data: struct.unpack("<d", data)[0]),
        5: _one("arrayValue", "ArrayValue"),
        6: _one("kvlistValue", "KeyValueList"),
        7: _Field("bytesValue", _BYTES, bytes),
    },
    "ArrayValue": {1: _many("values", "AnyValue")},
    "KeyValueList": {1: _many("values", "KeyValue")},
}


def decode(data: bytes) -> dict[str, Any]:
    try:
        return _Reader(data).message("Export", 0, len(data), 0)
    except IndexError:
        raise ExportError(_BROKEN) from None


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._values = data, 0

    def message(self, kind: str, at: int, end: int, depth: int) -> dict[str, Any]:
        """The message between two offsets. Fields that a later OTLP adds are passed over."""
        if depth > MAX_EXPORT_DEPTH:
            raise ExportError(TOO_DEEP)
        fields = _MESSAGES[kind]
        found: dict[str, Any] = {}
        while at < end:
            self._values += 1
            if self._values > MAX_EXPORT_VALUES:
                raise ExportError(TOO_MANY_VALUES)
            key, start = self._varint(at)
            wire_type, field = key & 7, fields.get(key >> 3)
            if wire_type == _VARINT:
                number, at = self._varint(start)
            elif wire_type == _BYTES:
                size, start = self._varint(start)
                at = start + size
            elif wire_type in (_FIXED64, _FIXED32):
                at = start + (8 if wire_type == _FIXED64 else 4)
            else:
                raise ExportError(_BROKEN)
            if at > end or key < 8 or (field and field.wire_type != wire_type):
                raise ExportError(_BROKEN)
            if field is None:
                continue
            if not isinstance(field.read, str):
                found[field.name] = field.read(number if wire_type == _VARINT else self._data[start:at])
            elif field.is_repeated:
                found.setdefault(field.name, []).append(self.message(field.read, start, at, depth + 1))
            else:
                found[field.name] = self.message(field.read, start, at, depth + 1)
        return found

    def _varint(self, at: int) -> tuple[int, int]:
        """A number of up to 64 bits, and the offset after it."""
        if (byte := self._data[at]) < 0x80:
            return byte, at + 1
        number = 0
        for index in range(10):
            byte = self._data[at + index]
            number |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return number % 2**64, at + index + 1
        raise ExportError(_BROKEN)
