"""Turns the body of one OTLP export into the lines of the `traces` evidence, one for each span."""

import json
import re
import zlib
from base64 import urlsafe_b64decode
from collections.abc import Iterator
from typing import Any, NamedTuple

from evalpin.sandbox.traces import protobuf
from evalpin.sandbox.traces.protobuf import (
    MAX_EXPORT_DEPTH,
    MAX_EXPORT_VALUES,
    TOO_DEEP,
    TOO_MANY_VALUES,
    ExportError,
)

MAX_EXPORT_BYTES = 64 * 2**20
TOO_LARGE = f"it is larger than {MAX_EXPORT_BYTES >> 20} MB"

_KINDS = {1: "internal", 2: "server", 3: "client", 4: "producer", 5: "consumer"}
_STATUSES = {1: "ok", 2: "error"}
_HEX = re.compile("[0-9a-f]*")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS

Line = dict[str, Any]
"""JSON data, except that an attribute may still be `bytes`, a NaN or a huge integer."""


class Export(NamedTuple):
    body: bytes
    is_json: bool = False
    encoding: str = "identity"


def spans_in(export: Export) -> list[Line]:
    """All spans of an export. If any part of it cannot be read, `ExportError` is raised and none counts."""
    data = _unpacked(export)
    document = _parse_json(data) if export.is_json else protobuf.decode(data)
    try:
        return list(_spans(document))
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise ExportError("a span lacks a valid id, or a field has the wrong type") from None


def _unpacked(export: Export) -> bytes:
    if export.encoding == "identity":
        return export.body
    if export.encoding not in ("gzip", "deflate"):
        raise ExportError("it is compressed, but neither with gzip nor with deflate")
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        data = stream.decompress(export.body, MAX_EXPORT_BYTES + 1)
    except zlib.error:
        data = b""
    if len(data) > MAX_EXPORT_BYTES:
        raise ExportError(TOO_LARGE)
    if not stream.eof or stream.unused_data:
        raise ExportError("its compression is damaged")
    return data


def _parse_json(data: bytes) -> Any:
    if data.count(b"{") + data.count(b"[") > MAX_EXPORT_VALUES:
        raise ExportError(TOO_MANY_VALUES)
    try:
        # JavaScript leaves half of a surrogate pair where it cuts a long attribute, and a strict parser refuses that.
        document = json.loads(data)
    except RecursionError:
        raise ExportError(TOO_DEEP) from None
    except ValueError:
        raise ExportError("it is not JSON") from None
    if not isinstance(document, dict) or (document and "resourceSpans" not in document):
        raise ExportError("its JSON has no `resourceSpans`")
    return document


def _spans(document: Any) -> Iterator[Line]:
    for of_resource in document.get("resourceSpans") or ():
        resource = _attributes(of_resource.get("resource") or {})
        for of_scope in of_resource.get("scopeSpans") or ():
            given = of_scope.get("scope") or {}
            names = {key: _text(given.get(key)) for key in ("name", "version")}
            scope = _without_empty({**names, "attributes": _attributes(given)})
            for span in of_scope.get("spans") or ():
                yield _without_empty({**_span(span), "resource": resource, "scope": scope})


def _span(span: Any) -> Line:
    status, parent = span.get("status") or {}, span.get("parentSpanId")
    dropped = {
        name: int(span.get(f"dropped{name.title()}Count") or 0) for name in ("attributes", "events", "links")
    }
    return {
        "source": "otlp",
        **_ids(span),
        "parent_span_id": parent and parent.strip("0") and _id(parent, 16),
        "trace_state": _text(span.get("traceState")),
        "name": _text(span.get("name")),
        "kind": _named(span.get("kind"), _KINDS, "SPAN_KIND_"),
        "start_ns": _time(span.get("startTimeUnixNano")),
        "end_ns": _time(span.get("endTimeUnixNano")),
        "status": _named(status.get("code"), _STATUSES, "STATUS_CODE_"),
        "status_message": _text(status.get("message")),
        "attributes": _attributes(span),
        "events": [_event(event) for event in span.get("events") or ()],
        "links": [_link(link) for link in span.get("links") or ()],
        "dropped": _without_empty(dropped),
    }


def _event(event: Any) -> Line:
    name, time = _text(event.get("name")), _time(event.get("timeUnixNano"))
    return _without_empty({"name": name, "time_ns": time, "attributes": _attributes(event)})


def _link(link: Any) -> Line:
    """Unlike a span, a link may have no ids."""
    ids = {"trace_id": _text(link.get("traceId")).lower(), "span_id": _text(link.get("spanId")).lower()}
    return _without_empty({**ids, "attributes": _attributes(link)})


def _ids(span: Any) -> Line:
    return {"trace_id": _id(span["traceId"], 32), "span_id": _id(span["spanId"], 16)}


def _id(text: str, digits: int) -> str:
    if len(text) != digits or not _HEX.fullmatch(text.lower()):
        raise ValueError
    return text.lower()


def _text(value: Any) -> str:
    if not isinstance(value, str | None):
        raise TypeError
    return value or ""


def _time(value: Any) -> str:
    """Nanoseconds since 1970, as text: most readers of JSON would round so large a number."""
    if not 0 <= (nanoseconds := int(value or 0)) < 2**64:
        raise ValueError
    return str(nanoseconds or "")


def _named(value: Any, names: dict[int, str], prefix: str) -> str | None:
    """The name of an enumeration's value. OTLP asks for its number, but some exporters of JSON write its name."""
    if isinstance(value, str):
        return next((name for name in names.values() if prefix + name.upper() == value), None)
    return names.get(value)


def _attributes(owner: Any) -> Line:
    return _pairs(owner.get("attributes"), 0)


def _pairs(pairs: Any, depth: int) -> Line:
    return {_text(pair.get("key")): _value(pair.get("value") or {}, depth) for pair in pairs or ()}


def _value(value: Any, depth: int) -> Any:
    if depth > MAX_EXPORT_DEPTH:
        raise ExportError(TOO_DEEP)
    for kind, content in value.items():
        match kind, content:
            case ("stringValue", str()) | ("boolValue", bool()) | ("bytesValue", bytes()):
                return content
            case "intValue", int() | str():
                return int(content)
            case "doubleValue", int() | float() | str():
                return float(content)
            case "bytesValue", str():
                return urlsafe_b64decode(content + "==")
            case "arrayValue", dict():
                return [_value(item, depth + 2) for item in content.get("values") or ()]
            case "kvlistValue", dict():
                return _pairs(content.get("values"), depth + 3)
            case _ if content is not None and kind.endswith("Value"):
                raise TypeError
    return None


def _without_empty(fields: Line) -> Line:
    return {name: value for name, value in fields.items() if value}
