"""The steps in the built-in suite's artifacts: retrievals, and the trajectories of agents."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

from msgspec import Struct, json

from evalpin.report.case.steps.record import NativeRecord, NativeRecords
from evalpin.report.case.whole import CaseStep, RankedPassage
from evalpin.runners.readers.common import parse_json, read_bytes

_SOURCE = "suite"
_READ_HERE = ("retrieval/v1", "context/v1", "citations/v1", "stage_timings/v1", "agent_trajectory/v1")


class _Name(Struct):
    id: str
    replicate: int


def records(files: Sequence[Path]) -> NativeRecords:
    _, *lines, trailer = BytesIO(read_bytes(files[0]))
    reused = {tuple(name) for name in parse_json(trailer, _SOURCE).get("reused", {}).get("executions", ())}
    by_case: dict[str, dict[int, bytes]] = defaultdict(dict)
    for line in lines:
        name = _name(line)
        by_case[name.id][name.replicate] = line
    return {
        (case_id, ""): [partial(_record, found[n], (case_id, n) in reused) for n in sorted(found)]
        for case_id, found in by_case.items()
    }


def _name(line: bytes) -> _Name:
    try:
        return json.decode(line, type=_Name)
    except ValueError:  # The slower parser takes more, such as a lone surrogate.
        whole = parse_json(line, _SOURCE)
        return _Name(whole["id"], whole["replicate"])


def _record(line: bytes, was_reused: bool) -> NativeRecord:
    artifacts = parse_json(line, _SOURCE).get("artifacts", {})
    steps = list(_retrievals(artifacts))
    for trajectory in artifacts.get("agent_trajectory/v1", ()):
        steps += _agent_steps(trajectory)
    for kind, values in artifacts.items():
        if kind not in _READ_HERE:
            steps += [CaseStep("other", kind, _SOURCE, output=value) for value in values]
    return NativeRecord(steps, was_reused=was_reused)


def _retrievals(artifacts: dict[str, list[Any]]) -> Iterator[CaseStep]:
    retrievals, contexts = artifacts.get("retrieval/v1", []), artifacts.get("context/v1", [])
    cited = {name for citations in artifacts.get("citations/v1", ()) for name in citations["ids"]}
    timings = artifacts.get("stage_timings/v1", [])

    def ranked(items: Sequence[Any], dropped: dict[str, str]) -> tuple[RankedPassage, ...]:
        return tuple(
            RankedPassage(
                rank,
                _passage_id(item),
                item.get("text"),
                item.get("score"),
                dropped.get(_passage_id(item)),
                cited=_passage_id(item) in cited or item["doc_id"] in cited,
            )
            for rank, item in enumerate(items, 1)
        )

    # One context that was cut from one retrieval is told by marking what it dropped.
    is_cut = len(retrievals) == len(contexts) == 1 and _is_cut_from(contexts[0], retrievals[0])
    for retrieval in retrievals:
        passages = ranked(retrieval["candidates"], _dropped(contexts[0]) if is_cut else {})
        duration = timings[0].get("retrieval_ms") if len(timings) == len(retrievals) == 1 else None
        yield CaseStep(
            "retrieval", "", _SOURCE, retrieval.get("query"), passages=passages, duration_ms=duration
        )
    for context in () if is_cut else contexts:
        passages = ranked([*context["items"], *context.get("dropped", ())], _dropped(context))
        yield CaseStep("retrieval", "context", _SOURCE, passages=passages)


def _is_cut_from(context: dict[str, Any], retrieval: dict[str, Any]) -> bool:
    listed = [*context["items"], *context.get("dropped", ())]
    return list(map(_passage_id, listed)) == list(map(_passage_id, retrieval["candidates"]))


def _dropped(context: dict[str, Any]) -> dict[str, str]:
    return {_passage_id(item): item["reason"] for item in context.get("dropped", ())}


def _passage_id(item: dict[str, Any]) -> str:
    return "#".join(filter(None, [item["doc_id"], item.get("chunk_id")]))


def _agent_steps(trajectory: dict[str, Any]) -> list[CaseStep]:
    steps: list[CaseStep] = []
    unanswered: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    for step in trajectory["steps"]:
        kind, call = step["kind"], (step.get("tool_name"), step.get("call_id"))
        told = {
            "output": step.get("result"),
            "error": step.get("error"),
            "duration_ms": step.get("latency_ms"),
        }
        if kind == "tool_result" and unanswered[call]:
            at = unanswered[call].pop(0)
            steps[at] = replace(
                steps[at], **{name: value for name, value in told.items() if value is not None}
            )
            continue
        told |= {"source": _SOURCE, "input": step.get("arguments"), "agent": step.get("agent")}
        if kind == "tool_call" and told["output"] is None:
            unanswered[call].append(len(steps))
        if kind in ("tool_call", "tool_result"):
            steps.append(CaseStep("tool", step["tool_name"], **told))
        elif kind == "handoff":
            steps.append(CaseStep("handoff", f"to {step['to_agent']}", **told))
        else:
            steps.append(CaseStep("message", "" if kind == "message" else kind, **told))
    if trajectory.get("truncated"):
        steps.append(CaseStep("other", "the trajectory was cut short", _SOURCE))
    return steps
