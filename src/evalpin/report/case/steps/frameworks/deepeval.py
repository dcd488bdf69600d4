"""The steps in a DeepEval case: the spans of its trace, and the passages and tools that the test declared."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from evalpin.report.case.steps import chat
from evalpin.report.case.steps.pairing import joined
from evalpin.report.case.steps.record import NativeRecord, NativeRecords
from evalpin.report.case.whole import CaseStep, RankedPassage, StepKind
from evalpin.runners.readers import deepeval
from evalpin.runners.readers.evaluations import amount, text

_SOURCE = "deepeval"
_KINDS: dict[str, StepKind] = {"retrieverSpans": "retrieval", "toolSpans": "tool", "llmSpans": "model"}
"""DeepEval's times are whole milliseconds. Spans that lie within the same one are given in this order."""


def records(files: Sequence[Path]) -> NativeRecords:
    return {
        key: [partial(_record, case) for case in found] for key, found in deepeval.originals(files).items()
    }


def _record(case: dict[str, Any]) -> NativeRecord:
    trace = case.get("trace") or {}
    spans = [(kind, span) for name, kind in _KINDS.items() for span in trace.get(name) or ()]
    spans.sort(key=lambda pair: (pair[1]["startTime"], pair[1]["endTime"]))
    declared = list(_declared(case))
    for turn in case.get("turns") or ():
        declared += [*_declared(turn), CaseStep("message", turn["role"], _SOURCE, output=turn["content"])]
    return NativeRecord(joined([_span(*pair) for pair in spans], declared))


def _declared(holder: dict[str, Any]) -> Iterator[CaseStep]:
    if context := holder.get("retrievalContext"):
        yield CaseStep("retrieval", "", _SOURCE, passages=_ranked(context))
    for tool in holder.get("toolsCalled") or ():
        arguments = tool.get("inputParameters", tool.get("input_parameters"))
        yield CaseStep("tool", str(tool["name"]), _SOURCE, arguments, tool.get("output"))


def _span(kind: StepKind, span: dict[str, Any]) -> CaseStep:
    given, output = span.get("input"), span.get("output")
    found = (span.get("retrievalContext") or output) if kind == "retrieval" else None
    passages = _ranked(found) if isinstance(found, list) else ()
    tokens = [amount(span.get(name)) for name in ("inputTokenCount", "outputTokenCount")]
    prices = [amount(span.get(name)) for name in ("costPerInputToken", "costPerOutputToken")]
    costs = [
        None if n is None or price is None else n * price for n, price in zip(tokens, prices, strict=True)
    ]
    input_tokens, output_tokens = (None if n is None else round(n) for n in tokens)
    start, end = (datetime.fromisoformat(span[name]) for name in ("startTime", "endTime"))
    return CaseStep(
        kind,
        str(span.get("model") or span.get("name") or ""),
        _SOURCE,
        input=chat.messages(given) if kind == "model" and isinstance(given, list | str) else given,
        output=None if passages else output,
        error=text(span.get("error")),
        passages=passages,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cost_usd=None if None in costs else sum(filter(None, costs)),
        duration_ms=(end - start).total_seconds() * 1000,
    )


def _ranked(texts: Sequence[Any]) -> tuple[RankedPassage, ...]:
    return tuple(RankedPassage(rank, text=chat.text_of(one)) for rank, one in enumerate(texts, 1))
