"""Tells the parts of a JSON request apart: its model, its messages, and what only keeps the books."""

import re
from collections.abc import Iterator
from typing import Any

JsonPath = tuple[str, ...]

VOLATILE_PATTERNS = (
    r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
    r"[0-9a-f]{12}4[0-9a-f]{19}",
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?",
    r"\d{4}-\d\d-\d\d",
    r"\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}",
    r"\w{3}, \d\d \w{3} \d{4} \d\d:\d\d:\d\d",
    r"\d\d:\d\d:\d\d(?:\.\d+)?",
    r"[12]\d{9}(?:\d{3}){0,3}(?:\.\d+)?",
)
"""A UUID with and without dashes; a time in ISO 8601, C's and HTTP's notation; and one counted from 1970."""

VOLATILE = re.compile(rf"(?<![0-9A-Za-z])({'|'.join(VOLATILE_PATTERNS)})(?![0-9A-Za-z])")
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:uary|ruary|ch|il|e|y|ust|tember|ober|ember)?"
_FURTHER_PATTERNS = (
    r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day",
    rf"(?:\d\d? )?{_MONTH}(?: \d\d?(?:st|nd|rd|th)?)?,? \d{{4}}|{_MONTH} \d\d?(?:st|nd|rd|th)?",
    r"\d\d?[./]\d\d?[./]\d{4}|\d{4}/\d\d/\d\d",
    r"\d\d?:\d\d(?: ?[AP]M)?",
    r"(?=[0-9]*[a-f])(?=[a-f]*[0-9])[0-9a-f]{8,}",
    r"(?=[A-Za-z]*[0-9])[0-9A-Za-z]{16,}",
)
"""Dates and times as people write them, and random tokens. They are too loose to be proposed as entries."""
_ID_OR_TIME = re.compile(
    rf"(?<![0-9A-Za-z])(?:{'|'.join(VOLATILE_PATTERNS + _FURTHER_PATTERNS)})(?![0-9A-Za-z])"
)
MODEL_IN_URL = re.compile(r"(?:/(?:models?|deployments|engines|endpoints)/|[?&]model=)([^/?&]+)")

_MODELS = {"model", "models", "modelId", "model_id", "model_name"}
_MESSAGES = {"messages", "message", "contents", "input", "inputs", "inputText", "prompt", "query", "question"}
_MESSAGES |= {"system", "instructions", "systemInstruction", "system_instruction", "preamble", "chat_history"}
_TEXTS = _MESSAGES | {"content", "parts", "text", "output", "arguments", "image_url", "url", "source", "data"}
_SHAPES = {"tools", "functions", "toolConfig", "response_format", "schema", "responseSchema", "properties"}
_BOOKKEEPING = re.compile(
    r"metadata|requestMetadata|labels|(request|trace|correlation)_?[iI]d|nonce|idempotency_key"
)
_MESSAGE_IDS = {"id", "call_id", "tool_call_id", "tool_use_id", "toolUseId"}


def leaves(value: Any, path: JsonPath = ()) -> Iterator[tuple[JsonPath, Any]]:
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, str(name)))
    else:
        yield path, value


def names_model(path: JsonPath) -> bool:
    return _last_name(path) in _MODELS and not _keeps_books(path) and _MESSAGES.isdisjoint(path)


def holds_message(path: JsonPath) -> bool:
    """Whether the value at `path` is the whole body, a message, a list of them, or a message's content."""
    if not (name := _last_name(path)):
        return True
    in_message = not _MESSAGES.isdisjoint(path) or name in ("text", "content")
    return in_message and name in _TEXTS and not _keeps_books(path)


def prompt_of(target: str, body: Any) -> list[tuple[JsonPath, Any]]:
    """All that a model reads of a request. Where no message can be made out, that may be any part of it."""
    found = [(path, leaf) for path, leaf in leaves(body) if not _keeps_books(path)]
    if body is None or not any(holds_message(path) for path, _ in found):
        return [((), target), *found]
    return [(path, leaf) for path, leaf in found if _is_read(path, leaf)]


def without_ids_and_times(leaf: Any) -> str:
    return _ID_OR_TIME.sub("\0", str(leaf))


def _is_read(path: JsonPath, leaf: Any) -> bool:
    if holds_message(path) or not _MESSAGES.isdisjoint(path) or not _SHAPES.isdisjoint(path):
        return _last_name(path) not in _MESSAGE_IDS
    return isinstance(leaf, str) and " " in leaf and not VOLATILE.fullmatch(leaf)


def _last_name(path: JsonPath) -> str:
    return next((name for name in reversed(path) if not name.isdigit()), "")


def _keeps_books(path: JsonPath) -> bool:
    return bool(path) and _BOOKKEEPING.fullmatch(path[0]) is not None
