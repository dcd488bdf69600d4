"""One span, and how much of it may be shown."""

from collections.abc import Collection
from typing import Any, Literal

from msgspec import Struct, structs

Operation = Literal["model", "tool", "retrieval", "embedding", "agent", "evaluator"]

CONTENT_OF_TRACES = frozenset(
    {
        "raw_inputs",
        "raw_outputs",
        "judge_rationales",
        "artifacts",
        "error_detail",
        "system_config",
        "span_names",
    }
)
"""The kinds of raw content that a span may hold. Its attributes are free, so that is nearly all."""


class Span(Struct, frozen=True, kw_only=True, gc=False):
    """What is not known is None."""

    span_id: str
    trace_id: str | None = None
    parent_span_id: str | None = None
    session_id: str | None = None
    case_id: str | None = None
    variant: str | None = None
    replicate: int | None = None
    name: str = ""
    depth: int = 0
    """The number of recorded spans above it."""
    source: str = "otlp"
    """`otlp`, or the framework in whose result it stood."""
    service: str | None = None
    kind: str | None = None
    operation: Operation | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    duration_ms: float | None = None
    status: str = "unset"
    status_message: str | None = None
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    tool: str | None = None
    input: Any = None
    output: Any = None
    documents: list[dict[str, Any]] = []
    """What a retrieval found, each with its `rank` from 1, and its `id`, `content` and `score`."""
    attributes: dict[str, Any] = {}
    events: list[Any] = []
    links: list[Any] = []
    resource: dict[str, Any] = {}
    scope: str | None = None
    """The name of the instrumentation that made it."""


def allowed_spans(spans: list[Span], egress: Collection[str] | None) -> list[Span]:
    """The spans as an egress list lets them leave: whole, as names with times and amounts, or not at all."""
    if egress is None or CONTENT_OF_TRACES.issubset(egress):
        return spans
    if "span_names" not in egress:
        return []
    content: dict[str, Any] = {"status_message": None, "input": None, "output": None}
    content |= {"documents": [], "attributes": {}, "events": [], "links": [], "resource": {}}
    return [structs.replace(span, **content) for span in spans]
