"""Reads a pydantic-evals report, as `EvaluationReportAdapter.dump_json` writes it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalpin.records.scores import OVERALL, CaseDetail
from evalpin.runners.protocol import Results
from evalpin.runners.readers.collisions import CaseInput, Experiment, distinct_ids, distinct_variants
from evalpin.runners.readers.common import (
    Trial,
    by_replicate,
    expecting,
    finite,
    load_json,
    number_repeats,
    unreadable,
)
from evalpin.runners.readers.evaluations import (
    Grade,
    Spent,
    UsageTotals,
    amount,
    count,
    criterion_name,
    milliseconds,
    short_hash,
    text,
    trial,
    unchecked_notices,
    with_verdict,
)

NO_CASE = "the report holds no case"

_WHAT = "a pydantic-evals report"
_JUDGES = ("LLMJudge", "StructuredJudge", "GEval")
_REPEAT = re.compile(r" \[\d+/(\d+)\]\Z")
_POSITION = re.compile(r"Case \d+")
_TASK_ERROR = "the task raised an exception"
_EVALUATOR_ERROR = "an evaluator failed"
_UNCHECKED = "no evaluator gave an assertion or a score"


def read(files: Sequence[Path]) -> Results:
    reports = [_load(file) for file in files]
    with expecting(", ".join(file.name for file in files), _WHAT):
        usage = UsageTotals()
        traces: list[Any] = []
        rows, details = number_repeats(trial for trial, _ in _all_trials(reports, usage, traces))
        gaps = [f"{file.name}: {gap}" for file, r in zip(files, reports, strict=True) for gap in _gaps(r)]
        gaps.sort(key=lambda gap: gap.endswith(NO_CASE))  # a shard may be empty, which must hide no other gap
        return Results(
            rows,
            details,
            native=reports[0] if len(reports) == 1 else reports,
            extracts=usage.extracts(traces),
            notices=[
                f"the report evaluator {failure['name']} failed"
                for report in reports
                for failure in report.get("report_evaluator_failures") or ()
            ]
            + unchecked_notices(rows, _UNCHECKED, "give each case an evaluator"),
            incomplete=gaps[0] if gaps else None,
        )


def originals(files: Sequence[Path]) -> dict[tuple[str, str], list[dict[str, Any]]]:
    """By case and variant, the report's own record of each replicate."""
    return by_replicate(_all_trials([_load(file) for file in files], UsageTotals(), []))


def _all_trials(reports: list[Any], usage: UsageTotals, traces: list[Any]) -> Iterator[tuple[Trial, Any]]:
    names, case_ids = _names_and_ids(reports)
    settings = [dict(report.get("experiment_metadata") or {}) for report in reports]
    variants = distinct_variants(list(map(Experiment, names, settings, case_ids)))
    for report, ids, variant in zip(reports, case_ids, variants, strict=True):
        yield from zip(_trials(report, ids, variant, usage, traces), _cases(report), strict=True)


def ids_by_name(files: Sequence[Path]) -> list[dict[str, str]]:
    """For each report, the id of each of its cases by the name that the report gives it."""
    reports = [_load(file) for file in files]
    return [
        dict(zip(map(_name, _cases(report)), ids, strict=True))
        for report, ids in zip(reports, _names_and_ids(reports)[1], strict=True)
    ]


def _names_and_ids(reports: list[Any]) -> tuple[list[str], list[list[str]]]:
    """For each report, the name of its experiment where its dataset has several, and the ids of its cases."""
    runs = {(report.get("dataset_name"), report["name"]) for report in reports}
    experiments = Counter(dataset for dataset, _ in runs)
    datasets = [report.get("dataset_name") for report in reports]
    prefixes = [f"{dataset}/" if len(experiments) > 1 else "" for dataset in datasets]
    names = [str(r["name"]) if experiments[d] > 1 else "" for r, d in zip(reports, datasets, strict=True)]
    return names, _distinct_ids(reports, prefixes, names)


def _load(file: Path) -> Any:
    report = load_json(file)
    with expecting(file.name, _WHAT):
        # Today's reports state no version, so one that does has a layout that we have never seen.
        if "version" in report and "cases" in report:
            cause = f"it is a report of version {report['version']!r}, which is not known"
            raise unreadable(file.name, cause)
        report["cases"], report["failures"] = list(report["cases"]), list(report["failures"])
    return report


def _distinct_ids(reports: list[Any], prefixes: list[str], variants: list[str]) -> list[list[str]]:
    """For each report, the id of each case. Datasets with one name, or with none, may share a case's name."""
    cases = []
    for report, prefix, variant in zip(reports, prefixes, variants, strict=True):
        ids = _case_ids(_cases(report))
        cases += [
            CaseInput(prefix + ids[_name(case)], variant, [case.get("inputs"), case.get("expected_output")])
            for case in _cases(report)
        ]
    distinct = iter(distinct_ids(cases))
    return [[next(distinct) for _ in _cases(report)] for report in reports]


def _cases(report: dict[str, Any]) -> list[dict[str, Any]]:
    return [*report["cases"], *report["failures"]]


def _trials(
    report: dict[str, Any], case_ids: list[str], variant: str, usage: UsageTotals, traces: list[Any]
) -> Iterator[Trial]:
    given = _criteria(report["cases"])
    for case_id, case in zip(case_ids, _cases(report), strict=True):
        content = case.get("inputs"), case.get("expected_output"), case.get("output")
        answer = CaseDetail(case_id, variant, 0, None, text(case.get("error_message")), *content)
        metrics = case.get("metrics") or {}
        tokens = count(metrics.get("input_tokens")), count(metrics.get("output_tokens"))
        spent = Spent(milliseconds(case.get("task_duration")), *tokens, amount(metrics.get("cost")))
        model = (case.get("attributes") or {}).get("model") or "unknown"
        usage.add(str(model), count(metrics.get("requests")), spent)
        if span := text(case.get("span_id")):
            traces.append(
                {"case_id": answer.case_id, "variant": variant, "trace_id": case["trace_id"], "span_id": span}
            )
        yield trial(answer, _grades(case, given), case.get("metadata"), spent, span_id=span)


def _name(case: dict[str, Any]) -> str:
    return str(case.get("source_case_name") or case["name"])


def _case_ids(cases: list[dict[str, Any]]) -> dict[str, str]:
    """Maps names to ids. The framework calls an unnamed case by position, so its id comes from its content."""
    ids = {name: name for name in map(_name, cases)}
    unnamed = {_name(case): case for case in cases if _POSITION.fullmatch(_name(case))}
    for keys in (["inputs"], ["inputs", "expected_output", "metadata"]):
        marks = {name: short_hash([case.get(key) for key in keys]) for name, case in unnamed.items()}
        ids |= {name: f"inputs-{mark}" for name, mark in marks.items()}
        uses = Counter(marks.values())
        unnamed = {name: unnamed[name] for name, mark in marks.items() if uses[mark] > 1}
    return ids


def _criteria(cases: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """One example result of each criterion in the report, to tell which criteria an exception cost a case."""
    return {
        name: result
        for case in cases
        for kind in ("assertions", "scores")
        for name, result in case[kind].items()
    }


def _grades(case: dict[str, Any], given: dict[str, dict[str, Any]]) -> list[Grade]:
    if "error_message" in case:
        return [Grade(OVERALL, error=_TASK_ERROR), *(_lost(*each, _TASK_ERROR) for each in given.items())]
    results = case["assertions"] | case["scores"]
    grades = {name: _grade(name, result) for name, result in results.items()}
    for failure in case["evaluator_failures"]:
        own = [name for name, result in given.items() if result["source"] == failure["source"]]
        for name in [name for name in own if name not in results] or [str(failure["name"])]:
            if name not in grades or grades[name].passed is not False:  # two evaluators may share a name
                grades[name] = _lost(name, failure, _EVALUATOR_ERROR, failure["error_message"])
    return with_verdict(list(grades.values())) or [Grade(OVERALL, excluded=_UNCHECKED)]


def _grade(name: str, result: dict[str, Any]) -> Grade:
    value = result["value"]
    passed, score = (value, None) if type(value) is bool else (None, finite(value))
    error = _EVALUATOR_ERROR if passed is None and score is None else None
    return Grade(criterion_name(name), passed, score, error, result.get("reason"), _judge(result))


def _lost(name: str, like: dict[str, Any], error: str, reason: Any = None) -> Grade:
    return Grade(criterion_name(name), error=error, reason=reason, judge=_judge(like))


def _judge(result: dict[str, Any]) -> tuple[str, str] | None:
    """The name and version of the evaluator, if it is one of the framework's judges or was given a `model`."""
    source = result["source"]
    arguments = source.get("arguments")
    has_model = isinstance(arguments, dict) and arguments.get("model")
    if source["name"] not in _JUDGES and not has_model:
        return None
    return source["name"], short_hash([arguments, result.get("evaluator_version")])


def _gaps(report: dict[str, Any]) -> Iterator[str]:
    cases = _cases(report)
    if not cases:
        yield NO_CASE
    found = Counter(map(_name, cases))
    for case in cases:
        repeat = _REPEAT.search(case["name"]) if case.get("source_case_name") else None
        if repeat and found[_name(case)] < int(repeat[1]):
            yield f"it holds only {found[_name(case)]} of the {repeat[1]} repeats of {_name(case)!r}"
