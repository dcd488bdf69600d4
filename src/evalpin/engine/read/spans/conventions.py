"""What a span's attributes mean under OpenTelemetry's GenAI conventions, and under OpenInference's."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from evalpin.engine.read.spans.span import Operation
from evalpin.engine.read.spans.values import amount, count, identifier, items, parsed, text

OPERATIONS: Mapping[str | None, Operation] = {
    **dict.fromkeys(("chat", "generate_content", "text_completion", "llm"), "model"),
    **dict.fromkeys(("execute_tool", "tool"), "tool"),
    **dict.fromkeys(("retrieval", "retriever", "reranker"), "retrieval"),
    **dict.fromkeys(("embeddings", "embedding"), "embedding"),
    **dict.fromkeys(("invoke_agent", "agent"), "agent"),
    **dict.fromkeys(("evaluator", "scorer"), "evaluator"),
}

_FIELDS: Mapping[str, tuple[Callable[[Any], Any], tuple[str, ...]]] = {
    "session_id": (identifier, ("session.id", "gen_ai.conversation.id")),
    "model": (
        text,
        (
            *("gen_ai.response.model", "gen_ai.request.model"),
            *("llm.model_name", "embedding.model_name", "reranker.model_name"),
        ),
    ),
    "input_tokens": (
        count,
        ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    ),
    "output_tokens": (
        count,
        ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    ),
    "cost_usd": (amount, ("llm.cost.total", "operation.cost")),
    "tool": (text, ("gen_ai.tool.name", "tool.name")),
    "input": (
        parsed,
        (
            *("gen_ai.input.messages", "gen_ai.tool.call.arguments", "gen_ai.retrieval.query.text"),
            *("gen_ai.prompt", "input.value", "reranker.query"),
        ),
    ),
    "output": (
        parsed,
        ("gen_ai.output.messages", "gen_ai.tool.call.result", "gen_ai.completion", "output.value"),
    ),
}
"""For each field of a span, how to read it, and the attributes that may hold it. The first that does counts."""

_FLAT_DOCUMENT = re.compile(
    r"(?:retrieval\.documents|reranker\.output_documents)\.([0-9]{1,9})\.document\.(\w+)"
)


def understood(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `Span` that its attributes give."""
    fields: dict[str, Any] = {}
    for name, (read, keys) in _FIELDS.items():
        for key in keys:
            if key in attributes and (value := read(attributes[key])) is not None:
                fields[name] = value
                break
    named = text(attributes.get("gen_ai.operation.name")) or text(attributes.get("openinference.span.kind"))
    if named:
        fields["operation"] = OPERATIONS.get(named.lower())
    elif "tool" in fields or "model" in fields:
        fields["operation"] = "tool" if "tool" in fields else "model"
    fields["documents"] = _documents(attributes)
    return fields


def document(rank: int, given: Any) -> dict[str, Any]:
    fields = given if isinstance(given, dict) else {"content": given}
    score = fields.get("score")
    return {
        "rank": rank,
        "id": identifier(fields.get("id")),
        "content": fields.get("content"),
        "score": score if type(score) in (int, float) else None,
    }


def _documents(attributes: Mapping[str, Any]) -> list[dict[str, Any]]:
    if listed := items(parsed(attributes.get("gen_ai.retrieval.documents"))):
        return [document(rank, given) for rank, given in enumerate(listed, 1)]
    by_place: dict[int, dict[str, Any]] = defaultdict(dict)
    for key, value in attributes.items():
        if match := _FLAT_DOCUMENT.fullmatch(key):
            by_place[int(match[1])][match[2]] = value
    return [document(place + 1, by_place[place]) for place in sorted(by_place)]
