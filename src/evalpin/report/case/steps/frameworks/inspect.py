"""The steps in the transcript of an Inspect sample: its model and tool events, and those of its scorers."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evalpin.report.case.steps import chat
from evalpin.report.case.steps.record import NativeRecord, NativeRecords
from evalpin.report.case.whole import CaseStep
from evalpin.runners.readers.evaluations import milliseconds, text
from evalpin.runners.readers.inspect import reader

_SOURCE = "inspect"
_ATTACHMENT = "attachment://"
_FENCE = re.compile(r"\[BEGIN [A-Z]+ (\([0-9a-f]{8}\))\]")


def records(files: Sequence[Path]) -> NativeRecords:
    return {key: [partial(_record, load) for load in found] for key, found in reader.originals(files).items()}


def _record(load: Callable[[], dict[str, Any]]) -> NativeRecord:
    sample = load()
    return NativeRecord(list(_steps(sample)), output=(sample.get("output") or {}).get("completion") or None)


def _steps(sample: dict[str, Any]) -> Iterator[CaseStep]:
    scorers: dict[str | None, str | None] = {}
    agents: dict[str | None, str | None] = {}
    """For each span, the scorer and the agent that it lies in."""
    attachments = sample.get("attachments") or {}
    pool = (sample.get("events_data") or {}).get("messages") or []
    for event in sample.get("events") or ():
        span = event.get("span_id")
        if event["event"] == "span_begin":
            for names, kind in ((scorers, "scorer"), (agents, "agent")):
                own = event.get("name") if event.get("type") == kind else None
                names[event["id"]] = own or names.get(event.get("parent_id"))
        elif event["event"] == "model":
            # Newer logs keep each message once, and give a call the ranges of those that it was sent.
            pooled = [message for start, end in event.get("input_refs") or () for message in pool[start:end]]
            whole = _attached({**event, "call": None, "input": event.get("input") or pooled}, attachments)
            yield _model(whole, scorers.get(span), agents.get(span))
        elif event["event"] == "tool":
            yield _tool(_attached({**event, "events": None}, attachments), agents.get(span))


def _model(event: dict[str, Any], scorer: str | None, agent: str | None) -> CaseStep:
    output = event.get("output") or {}
    spent = reader.spent_in(output.get("usage") or {})
    tools = [tool.get("name") for tool in event.get("tools") or ()]
    settings = {**(event.get("config") or {}), "tools": tools or None, "model": scorer and event["model"]}
    return CaseStep(
        "judge" if scorer else "model",
        scorer or str(event["model"]),
        _SOURCE,
        input=[_without_code(turn) if scorer else turn for turn in chat.messages(event["input"])],
        output=chat.reply_in([output]).words or None,
        error=text(event.get("error") or output.get("error")),
        settings={name: value for name, value in settings.items() if value is not None} or None,
        agent=agent,
        input_tokens=spent.input_tokens,
        output_tokens=spent.output_tokens,
        cost_usd=spent.cost_usd,
        duration_ms=milliseconds(event.get("working_time")),
    )


def _without_code(turn: dict[str, str]) -> dict[str, str]:
    """A grader's prompt fences its fields with a random code, by which any two runs would differ."""
    fence = _FENCE.search(turn["content"])
    return {**turn, "content": turn["content"].replace(fence[1], "(…)")} if fence else turn


def _tool(event: dict[str, Any], agent: str | None) -> CaseStep:
    result, error = event.get("result"), text((event.get("error") or {}).get("message"))
    # `error` holds only what Inspect tells the model. Any other exception ends the sample, and is kept there.
    if not error and event.get("failed"):
        error = "the tool raised an exception"
    if not error and event.get("pending"):
        error = "the tool did not finish"
    if error and result == "":  # Inspect's default, and not something that the tool returned
        result = None
    return CaseStep(
        "tool",
        str(event["function"]),
        _SOURCE,
        input=event.get("arguments"),
        output=chat.text_of(result) if isinstance(result, list | dict) else result,
        error=error,
        agent=agent,
        duration_ms=milliseconds(event.get("working_time")),
    )


def _attached(value: Any, attachments: dict[str, str]) -> Any:
    """Puts back the long texts that Inspect stores once, apart from the events."""
    if isinstance(value, dict):
        return {key: _attached(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_attached(item, attachments) for item in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    return value
