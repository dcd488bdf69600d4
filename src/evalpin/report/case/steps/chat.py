"""Reads what was said to a model and by it, in the forms of OpenAI, Anthropic, Gemini, Bedrock and Ollama.

The ids of messages and tool calls are left out. They are random, and would make every two runs differ.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalpin.report.text import as_text

_SYSTEM = ("system", "instructions", "systemInstruction", "system_instruction")
_TURNS = ("messages", "contents", "input", "prompt")
_NOT_SETTINGS = {*_SYSTEM, *_TURNS, "model", "stream", "stream_options", "previous_response_id"}


@dataclass
class ToolCall:
    name: str = ""
    id: str | None = None
    written: Any = ""
    """The arguments, as an object or as JSON text."""

    @property
    def arguments(self) -> Any:
        try:
            return json.loads(self.written) if isinstance(self.written, str) else self.written
        except (ValueError, RecursionError):
            return self.written or None

    def __str__(self) -> str:
        return f"{self.name}({'' if self.arguments is None else as_text(self.arguments)})"


@dataclass
class Reply:
    text: str = ""
    calls: list[ToolCall] = field(default_factory=list)

    @property
    def words(self) -> str:
        """The text, and then a line for each tool that the model asks for."""
        return "\n".join(filter(None, [self.text, *map(str, self.calls)]))


def messages_in(request: Any) -> list[dict[str, str]]:
    """The messages of a request, each as a role and a text."""
    if not isinstance(request, dict):
        return []
    system = [{"role": "system", "content": text_of(request[key])} for key in _SYSTEM if request.get(key)]
    return system + messages(next((request[key] for key in _TURNS if key in request), []))


def messages(turns: Any) -> list[dict[str, str]]:
    """A prompt or a list of turns as messages."""
    return [
        {"role": _role(turn), "content": text_of(turn)}
        for turn in (turns if isinstance(turns, list) else [turns])
    ]


def settings_in(request: Any) -> dict[str, Any] | None:
    if not messages_in(request):
        return None
    return {key: value for key, value in request.items() if key not in _NOT_SETTINGS} or None


def text_of(content: Any) -> str:
    """A message, a block or a list of blocks as text."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(text_of, content)))
    if not isinstance(content, dict):
        return "" if content is None else as_text(content)
    if call := _call_in(content):
        return str(call)
    if result := _result_in(content):
        return text_of(result[1])
    if isinstance(content.get("text"), str):
        return str(content["text"])
    if content.keys() & {"content", "parts", "tool_calls"}:
        return text_of([content.get("content"), content.get("parts"), content.get("tool_calls")])
    kind = content.get("type")
    if isinstance(kind, str) and kind in ("thinking", "reasoning") and isinstance(content.get(kind), str):
        return f"({kind}) {content[kind]}"
    return as_text(content)


def tool_results(request: Any) -> dict[str, Any]:
    """What tools gave back, by the id of the call or, where calls have none, by the name of the tool."""
    turns = next((request[key] for key in _TURNS if key in request), ()) if isinstance(request, dict) else ()
    found = (_result_in(block) for turn in _objects(turns) for block in (turn, *_blocks(turn)))
    return {str(key): text_of(result) for key, result in filter(None, found)}


def reply_in(documents: Sequence[dict[str, Any]]) -> Reply:
    """Puts together a reply, from its one document or from the events of its stream."""
    reply = Reply()
    streamed: dict[Any, ToolCall] = {}
    for document in documents:
        for block in _reply_blocks(document):
            place = block.get("index", document.get("index", document.get("contentBlockIndex")))
            call = _call_in(block)
            if call and call.name:
                reply.calls.append(call)
                streamed[place] = call
            elif (more := call.written if call else block.get("partial_json")) and place in streamed:
                so_far = streamed[place].written
                streamed[place].written = (so_far if isinstance(so_far, str) else "") + more
            elif isinstance(block.get("text"), str):
                reply.text += block["text"]
    return reply


def _reply_blocks(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The texts, tool calls and pieces of tool calls in one document. Of several choices the first counts."""
    if str(document.get("type")).startswith("response."):  # The last event of such a stream repeats it all.
        document = document.get("response") or {}
    choices = _objects(document.get("choices") or document.get("candidates"))
    first = next((choice for choice in choices if not choice.get("index")), {} if choices else document)
    output = first.get("output")
    holders = [first, *(first.get(key) for key in ("message", "delta", "content", "content_block", "start"))]
    holders += [output.get("message")] if isinstance(output, dict) else _objects(output)
    for holder in _objects(holders):
        yield holder
        yield from _blocks(holder)
        for key in ("content", "response", "refusal"):
            if isinstance(holder.get(key), str):
                yield {"text": holder[key]}


def _role(turn: Any) -> str:
    if not isinstance(turn, dict):
        return "user"
    return str(turn.get("role") or ("tool" if _result_in(turn) else "assistant"))


def _objects(values: Any) -> list[dict[str, Any]]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []


def _blocks(turn: dict[str, Any]) -> list[dict[str, Any]]:
    return [block for key in ("content", "parts", "tool_calls") for block in _objects(turn.get(key))]


def _call_in(block: dict[str, Any]) -> ToolCall | None:
    match block:
        case {"function": dict(function)}:
            return ToolCall(function.get("name") or "", block.get("id"), function.get("arguments") or "")
        case {"function": str(name), "arguments": arguments}:  # as Inspect logs it
            return ToolCall(name, block.get("id"), arguments)
        case {"type": "function_call", "name": str(name)}:
            return ToolCall(name, block.get("call_id"), block.get("arguments"))
        case {"type": "tool_call", "name": str(name)}:  # as OpenTelemetry records it
            return ToolCall(name, block.get("id"), block.get("arguments"))
        case {"type": "tool_use", "name": str(name)}:
            return ToolCall(name, block.get("id"), block.get("input"))
        case {"toolUse": dict(use)}:
            return ToolCall(use.get("name") or "", use.get("toolUseId"), use.get("input") or "")
        case {"functionCall": {"name": str(name)} as call}:
            return ToolCall(name, None, call.get("args"))
    return None


def _result_in(block: dict[str, Any]) -> tuple[Any, Any] | None:
    match block:
        case {"role": "tool"}:
            return block.get("tool_call_id") or block.get("tool_name") or block.get("name"), block.get(
                "content"
            )
        case {"type": "function_call_output"}:
            return block.get("call_id"), block.get("output")
        case {"type": "tool_call_response"}:
            return block.get("id"), block.get("response", block.get("result"))
        case {"type": "tool_result"}:
            return block.get("tool_use_id"), block.get("content")
        case {"toolResult": dict(result)}:
            return result.get("toolUseId"), result.get("content")
        case {"functionResponse": dict(result)}:
            return result.get("name"), as_text(result.get("response"))
    return None
