"""Reads the built-in suite's `results.jsonl`."""

from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from evalpin.records.scores import CaseDetail, Outline, ScoreRow
from evalpin.runners.protocol import Results, Reused
from evalpin.runners.readers.common import expecting, parse_json, read_bytes, unreadable
from evalpin.suite.runtime.evaluation import FORMAT


class _Call(NamedTuple):
    """What one line of the file says of one call of the system."""

    place: tuple[int, int]
    """The line of its case in the dataset, and its replicate."""
    rows: list[ScoreRow]
    details: list[CaseDetail]


def read(files: Sequence[Path]) -> Results:
    if len(files) != 1:
        raise unreadable(files[0].name, "a suite's result is one file; import each by itself")
    name = files[0].name
    with expecting(name, "a result of the built-in suite"):
        lines = _lines(files[0])
        header: dict[str, Any] = next(lines, {})
        if header["format"] != FORMAT:
            raise unreadable(name, f"it is not in the format {FORMAT}")
        calls: list[_Call] = []
        rest: list[Any] = []
        for line in lines:
            if "verdicts" in line and not rest:
                calls.append(_call(line, header))
            else:
                rest.append(line)
        if len(rest) != 1 or len(calls) != header["planned"]:
            raise unreadable(name, f"it ends before the last of its {header['planned']} executions")
        [trailer] = rest
        calls.sort(key=attrgetter("place"))
        rows = [row for call in calls for row in call.rows]
        details = [detail for call in calls for detail in call.details]
        reused = trailer.get("reused", {})
        reused_calls = frozenset((case, replicate) for case, replicate in reused.get("executions", ()))
        if retried := {(case, replicate) for case, replicate in reused.get("retried", ())}:
            rows = [
                row._replace(flaky=bool(row.passed) and (row.case_id, row.replicate) in retried)
                for row in rows
            ]
        judgments, in_transit = (int(reused.get(name, 0)) for name in ("judgments", "failed_in_transit"))
        return Results(
            rows,
            details,
            outline=Outline.model_validate(header["outline"]),
            extracts={"usage": list(map(dict, trailer["usage"]))} if trailer["usage"] else {},
            notices=list(map(str, trailer["notices"])),
            reused=Reused(reused_calls, len(calls), judgments, len(retried), in_transit),
        )


def _lines(file: Path) -> Iterator[Any]:
    """Parses one line at a time, so that only what the rows and details keep of each stays in memory."""
    name = file.name
    for number, line in enumerate(BytesIO(read_bytes(file)), 1):
        if not line.isspace():
            yield parse_json(line, f"{name}:{number}")


def _call(line: dict[str, Any], header: Mapping[str, Any]) -> _Call:
    case, replicate = line["id"], line["replicate"]
    shared = _measures(line) if "output" in line else {}
    for name in ("group_id", "metadata", "slices"):
        if value := line.get(name):
            shared[name] = value
    content = (line["input"], line["expected"], line.get("output"))
    rows, details = [], [CaseDetail(case, "", replicate, None, line.get("message"), *content)]
    for criterion, constant in header["columns"].items():
        verdict = line["verdicts"][criterion]
        if "message" in verdict or criterion in header["shown"]:
            # Whoever labels this case needs the passages that its judge saw.
            shown = {kind: line.get("artifacts", {}).get(kind) for kind in header["shown"].get(criterion, ())}
            seen = {"input": line["input"], **shown} if shown else None
            details.append(CaseDetail(case, "", replicate, criterion, verdict.pop("message", None), seen))
        rows.append(ScoreRow(case, criterion, "", replicate, **verdict, **shared, **constant))
    return _Call((line["line"], replicate), rows, details)


def _measures(line: Mapping[str, Any]) -> dict[str, Any]:
    """The latency, usage and step counts of a successful call, which quantile metrics read."""
    measures = {"latency_ms": line["latency_ms"], **line.get("usage", {})}
    trajectories = line.get("artifacts", {}).get("agent_trajectory/v1", [])
    if len(trajectories) == 1 and not trajectories[0]["truncated"]:
        steps = trajectories[0]["steps"]
        measures["agent_steps"] = len(steps)
        measures["agent_tool_calls"] = sum(step["kind"] == "tool_call" for step in steps)
    return measures
