"""Reads the lines of a `traces` artifact. Each is an exported span, a framework's own trace, or a tie to a case."""

from collections.abc import Iterator
from io import BytesIO
from typing import Any

from evalpin.encoding import decode_lines
from evalpin.engine.read.spans.conventions import OPERATIONS, document, understood
from evalpin.engine.read.spans.span import Span
from evalpin.engine.read.spans.ties import Ties
from evalpin.engine.read.spans.values import (
    count,
    identifier,
    instant,
    items,
    mapping,
    nanoseconds,
    text,
)

_DEEPEVAL_KINDS = ("base", "agent", "llm", "retriever", "tool")
_DEEPEVAL_STATUSES = {"SUCCESS": "ok", "ERRORED": "error"}
_STATUS_CODES = {1: "ok", 2: "error"}

Line = dict[str, Any]


def read_spans(data: bytes) -> list[Span]:
    """The spans of one artifact, with their cases, by their start. A span that was sent twice counts once."""
    ties = Ties()
    spans: dict[tuple[str | None, str], Span] = {}
    for line in (mapping(value) for raw in BytesIO(data) for value in decode_lines(raw)):
        if "case_id" in line and "spans" not in line:
            ties.add(line)
        for span in _spans_on(line):
            if span.span_id:
                spans.setdefault((span.trace_id, span.span_id), span)
    return sorted(ties.applied_to(spans), key=start_order)


def start_order(span: Span) -> tuple[int, int]:
    return span.start_ns or 0, span.depth


def _spans_on(line: Line) -> Iterator[Span]:
    if line.get("source") == "otlp":
        yield _exported(line)
    elif "uuid" in line:
        for kind in _DEEPEVAL_KINDS:
            yield from (_of_deepeval(line, kind, mapping(span)) for span in items(line.get(f"{kind}Spans")))
    else:
        read = _of_promptfoo if "traceId" in line else _of_inspect
        yield from (read(line, mapping(span)) for span in items(line.get("spans")))


def _exported(line: Line) -> Span:
    attributes, resource = mapping(line.get("attributes")), mapping(line.get("resource"))
    return Span(
        **_names(line.get("span_id"), line.get("trace_id"), line.get("parent_span_id"), line.get("name")),
        **_times(nanoseconds(line.get("start_ns")), nanoseconds(line.get("end_ns"))),
        **{"session_id": identifier(resource.get("session.id")), **understood(attributes)},
        **_named_case(attributes if "evalpin.case_id" in attributes else resource),
        service=text(resource.get("service.name")),
        scope=text(mapping(line.get("scope")).get("name")),
        kind=text(line.get("kind")),
        status=text(line.get("status")) or "unset",
        status_message=text(line.get("status_message")),
        attributes=attributes,
        events=items(line.get("events")),
        links=items(line.get("links")),
        resource=resource,
    )


def _of_promptfoo(trace: Line, span: Line) -> Span:
    attributes = mapping(span.get("attributes"))
    return Span(
        **_names(span.get("spanId"), trace["traceId"], span.get("parentSpanId"), span.get("name")),
        **_times(*(nanoseconds(span.get(key), 10**6) for key in ("startTime", "endTime"))),
        **understood(attributes),
        **_named_case(attributes),
        source="promptfoo",
        status=_STATUS_CODES.get(count(span.get("statusCode")) or 0, "unset"),
        status_message=text(span.get("statusMessage")),
        attributes=attributes,
    )


def _of_inspect(sample: Line, span: Line) -> Span:
    kind, variant = text(span.get("type")), sample.get("variant")
    return Span(
        **_names(span.get("id"), None, span.get("parent_id"), span.get("name")),
        **_times(instant(span.get("start")), instant(span.get("end"))),
        source="inspect",
        case_id=text(sample.get("case_id")),
        variant=variant if isinstance(variant, str) else None,
        operation=OPERATIONS.get(kind),
        tool=text(span.get("name")) if kind == "tool" else None,
        attributes={"type": kind, "epoch": sample.get("epoch")},
    )


def _of_deepeval(trace: Line, kind: str, span: Line) -> Span:
    found = items(span.get("retrievalContext")) if kind == "retriever" else []
    return Span(
        **_names(span.get("uuid"), trace["uuid"], span.get("parentUuid"), span.get("name")),
        **_times(instant(span.get("startTime")), instant(span.get("endTime"))),
        source="deepeval",
        session_id=identifier(trace.get("threadId")),
        operation=OPERATIONS.get(kind),
        status=_DEEPEVAL_STATUSES.get(str(span.get("status")), "unset"),
        status_message=text(span.get("error")),
        model=text(span.get("model")),
        input_tokens=count(span.get("inputTokenCount")),
        output_tokens=count(span.get("outputTokenCount")),
        tool=text(span.get("name")) if kind == "tool" else None,
        input=span.get("input"),
        output=span.get("output"),
        documents=[document(rank, given) for rank, given in enumerate(found, 1)],
        attributes=mapping(span.get("metadata")),
    )


def _names(span_id: Any, trace_id: Any, parent: Any, name: Any) -> Line:
    ids = {"span_id": text(span_id) or "", "trace_id": text(trace_id), "parent_span_id": text(parent)}
    return {**ids, "name": text(name) or ""}


def _times(start: int | None, end: int | None) -> Line:
    duration = (end - start) / 1e6 if start and end and end >= start else None
    return {"start_ns": start, "end_ns": end, "duration_ms": duration}


def _named_case(attributes: Line) -> Line:
    if (case_id := identifier(attributes.get("evalpin.case_id"))) is None:
        return {}
    variant, replicate = attributes.get("evalpin.variant"), count(attributes.get("evalpin.replicate"))
    return {
        "case_id": case_id,
        "variant": variant if isinstance(variant, str) else None,
        "replicate": replicate,
    }
