"""The steps in a row of promptfoo's result: the provider's call, the tools that it asks for, and the graders."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evalpin.report.case.steps import chat
from evalpin.report.case.steps.record import NativeRecord, NativeRecords
from evalpin.report.case.whole import CaseStep, RankedPassage
from evalpin.report.text import as_text
from evalpin.runners.readers.evaluations import Spent, count, text
from evalpin.runners.readers.promptfoo import reader
from evalpin.sandbox.gateway.tape import json_or_none

_SOURCE = "promptfoo"
_VARIABLE = re.compile(r"\{\{ ?(\w+) ?\}\}")
_PROVIDER_ERROR = 2
"""The `failureReason` of a row whose provider failed. With any other, `error` repeats an assertion's reason."""


def records(files: Sequence[Path]) -> NativeRecords:
    return {key: [partial(_record, *one) for one in found] for key, found in reader.originals(files).items()}


def _record(load: Callable[[], dict[str, Any]], spent: Spent) -> NativeRecord:
    row = load()
    response = row.get("response") or {}
    output = response.get("output")
    call = CaseStep(
        "model",
        str(row["provider"]["id"]),
        _SOURCE,
        input=_messages(response.get("prompt") or (row.get("prompt") or {}).get("raw")),
        output=output,
        error=text(row.get("error")) if row.get("failureReason") == _PROVIDER_ERROR else None,
        input_tokens=spent.input_tokens,
        output_tokens=spent.output_tokens,
        cost_usd=spent.cost_usd,
        duration_ms=spent.latency_ms,
    )
    asked = chat.reply_in([output if isinstance(output, dict) else {"content": output}]).calls
    tools = [CaseStep("tool", tool.name, _SOURCE, tool.arguments) for tool in asked]
    graded = (row.get("gradingResult") or {}).get("componentResults") or []
    steps = [*_contexts(graded), call, *tools, *_graders(graded)]
    return NativeRecord(steps, expected=_expected(row["testCase"]))


def _messages(prompt: Any) -> list[dict[str, str]] | None:
    """A prompt is a text, or a chat that is written as JSON."""
    turns = json_or_none(prompt.encode(errors="replace")) if isinstance(prompt, str) else prompt
    is_chat = isinstance(turns, list) and all(isinstance(turn, dict) and "role" in turn for turn in turns)
    return None if prompt is None else chat.messages(turns if is_chat else prompt)


def _contexts(graded: Sequence[dict[str, Any]]) -> Iterator[CaseStep]:
    """The passages that assertions such as `context-recall` were given."""
    contexts = ((result.get("metadata") or {}).get("context") for result in graded)
    if context := next(filter(None, contexts), None):
        texts = context if isinstance(context, list) else [context]
        passages = tuple(RankedPassage(rank, text=chat.text_of(one)) for rank, one in enumerate(texts, 1))
        yield CaseStep("retrieval", "context", _SOURCE, passages=passages)


def _graders(graded: Sequence[dict[str, Any]]) -> Iterator[CaseStep]:
    for result in graded:
        assertion, tokens = result.get("assertion") or {}, result.get("tokensUsed") or {}
        prompt = (result.get("metadata") or {}).get("renderedGradingPrompt")
        if assertion and (prompt or tokens.get("total")):
            yield CaseStep(
                "judge",
                str(assertion.get("metric") or assertion.get("type")),
                _SOURCE,
                input=_messages(prompt),
                output=result.get("reason"),
                input_tokens=count(tokens.get("prompt")) or None,
                output_tokens=count(tokens.get("completion")) or None,
            )


def _expected(test: dict[str, Any]) -> str | None:
    """promptfoo has no expected value, so a test's assertions stand for one, with its variables filled in."""
    variables = test.get("vars") or {}

    def written(assertion: dict[str, Any]) -> str:
        value = _VARIABLE.sub(
            lambda use: as_text(variables.get(use[1], use[0])), chat.text_of(assertion.get("value"))
        )
        return ": ".join(filter(None, [str(assertion.get("type")), value]))

    return "\n".join(map(written, test.get("assert") or ())) or None
