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
from evalpin.runners.readers.promptfoo import names, reader
from evalpin.sandbox.gateway.tape import json_or_none

_SOURCE = "promptfoo"
_VARIABLE = re.compile(r"\{\{ ?(\w+) ?\}\}")
_SETTINGS_FILE = re.compile(r"file://.*\.(ya?ml|json)")
_SETTINGS = (
    *("temperature", "top_p", "topP", "top_k", "topK", "seed", "frequency_penalty", "presence_penalty"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "num_predict"),
    *("stop", "stop_sequences", "reasoning", "reasoning_effort", "thinking", "effort", "verbosity"),
    *("response_format", "output_format", "generationConfig", "instructions", "systemInstruction"),
    *("tools", "tool_choice", "functions", "function_call"),
)
"""The options that shape a reply. They are listed, since a provider's other options may hold its keys."""
_PROVIDER_ERROR = 2
"""The `failureReason` of a row whose provider failed. With any other, `error` repeats an assertion's reason."""


def records(files: Sequence[Path]) -> NativeRecords:
    return {key: [partial(_record, *one) for one in found] for key, found in reader.originals(files).items()}


def _record(load: Callable[[], dict[str, Any]], spent: Spent, config: dict[str, Any]) -> NativeRecord:
    row = load()
    graded = (row.get("gradingResult") or {}).get("componentResults") or []
    steps = [*_contexts(graded), *_answering(row, spent, config), *_graders(graded)]
    return NativeRecord(steps, expected=_expected(row["testCase"]))


def _answering(row: dict[str, Any], spent: Spent, config: dict[str, Any]) -> Iterator[CaseStep]:
    """The steps that gave a row its output. promptfoo keeps the output only as the last transform left it."""
    test, provider, response = row["testCase"], row["provider"], row.get("response") or {}
    output = response.get("output")
    if test.get("providerOutput"):  # The test brings its own output, and no provider is called.
        yield CaseStep("other", "providerOutput", _SOURCE, output=output)
        return
    declared = names.declared_providers(provider.get("label") or provider["id"], config)
    # A provider from a file may go by another name than its entry's, and then any entry may be its own.
    transforms = _transforms(declared or names.providers(config), test) if output is not None else []
    yield CaseStep(
        "model",
        str(provider["id"]),
        _SOURCE,
        input=_messages(response.get("prompt") or (row.get("prompt") or {}).get("raw")),
        output=None if transforms else output,
        has_output=not transforms,
        error=text(row.get("error")) if row.get("failureReason") == _PROVIDER_ERROR else None,
        settings=_settings([test["provider"]] if test.get("provider") else declared, row),
        input_tokens=spent.input_tokens,
        output_tokens=spent.output_tokens,
        cost_usd=spent.cost_usd,
        duration_ms=spent.latency_ms,
    )
    if transforms:
        yield CaseStep("other", "transform", _SOURCE, "\n".join(transforms), output)
        return
    for tool in chat.reply_in([output if isinstance(output, dict) else {"content": output}]).calls:
        yield CaseStep("tool", tool.name, _SOURCE, tool.arguments)


def _transforms(providers: Sequence[dict[str, Any]], test: dict[str, Any]) -> list[str]:
    """All that may have changed a reply before promptfoo stored it."""
    found = []
    for provider in providers:
        own = provider.get("config") or {}
        found += [own.get(name) for name in ("transformResponse", "responseParser", "functionToolCallbacks")]
        found.append(provider.get("transform"))
        if _SETTINGS_FILE.fullmatch(str(provider.get("id"))):
            found.append(f"any that {provider['id']} declares")
    options = test.get("options") or {}
    found.append(options.get("transform") or options.get("postprocess"))
    return list(dict.fromkeys(map(as_text, filter(None, found))))


def _settings(providers: Sequence[Any], row: dict[str, Any]) -> dict[str, Any] | None:
    """The settings of a row's provider, if it is known which that is. A prompt's or a test's override them."""
    own = providers[0].get("config") if len(providers) == 1 and isinstance(providers[0], dict) else None
    settings = {**(own or {}), **((row.get("prompt") or {}).get("config") or {})}
    return {name: settings[name] for name in _SETTINGS if name in settings} or None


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
