"""The steps among a case's OpenTelemetry spans."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evalpin.engine.read.spans.span import Span
from evalpin.report.case.steps import chat
from evalpin.report.case.whole import CaseStep, RankedPassage, StepKind

_KINDS: Mapping[str | None, StepKind] = {
    "model": "model",
    "embedding": "model",
    "tool": "tool",
    "retrieval": "retrieval",
    "evaluator": "judge",
}
_HTTP_METHOD = ("http.request.method", "http.method")


def span_steps(spans: Sequence[Span], *, is_taped: bool) -> Iterator[CaseStep]:
    """`spans` are one replicate's, by their start. `is_taped` says that the tape has its requests already.

    A span that only encloses others is no step, and neither is what lies inside a model's call.
    """
    parents = {(span.trace_id, span.parent_span_id) for span in spans}
    enclosing: dict[tuple[str | None, str | None], dict[str | None, str]] = {}
    """For each span, the name of the nearest span of each operation that it is, or lies in."""
    for span in spans:
        above = enclosing.get((span.trace_id, span.parent_span_id), {})
        enclosing[span.trace_id, span.span_id] = {**above, span.operation: span.name}
        is_parent = (span.trace_id, span.span_id) in parents
        if above.keys() & {"model", "embedding"} or (
            is_parent and span.operation in (None, "agent", "evaluator")
        ):
            continue
        if not span.operation and is_taped and any(key in span.attributes for key in _HTTP_METHOD):
            continue
        kind = _KINDS.get(span.operation, "other")
        yield _step(span, "judge" if kind == "model" and "evaluator" in above else kind, above.get("agent"))


def _step(span: Span, kind: StepKind, agent: str | None) -> CaseStep:
    is_call = span.operation == "model"
    passages = tuple(
        RankedPassage(one["rank"], one["id"], chat.text_of(one["content"]) or None, one["score"])
        for one in span.documents
    )
    return CaseStep(
        kind,
        (span.tool if kind == "tool" else span.model) or span.name,
        "spans",
        input=_messages(span.input) if is_call else span.input,
        output=_reply(span.output) if is_call else None if passages else span.output,
        error=(span.status_message or "error") if span.status == "error" else None,
        passages=passages,
        agent=agent,
        input_tokens=span.input_tokens,
        output_tokens=span.output_tokens,
        cost_usd=span.cost_usd,
        duration_ms=span.duration_ms,
    )


def _messages(given: Any) -> Any:
    """An instrumentation records the messages, or the whole request."""
    if isinstance(given, dict):
        return chat.messages_in(given) or given
    return None if given is None else chat.messages(given)


def _reply(gave: Any) -> str | None:
    return (isinstance(gave, dict) and chat.reply_in([gave]).words) or chat.text_of(gave) or None
