"""Turns the tests that a tool reported into rows, in the same way for every language."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from evalpin.records.scores import OVERALL, CaseDetail, ScoreRow
from evalpin.runners.protocol import Results
from evalpin.runners.readers.common import Trial, number_repeats

_COLUMNS: dict[str, dict[str, Any]] = {
    "passed": {"passed": True},
    "flaky": {"passed": True, "flaky": True},
    "failed": {"passed": False},
    "error": {"error": "the test errored"},
    "skipped": {"excluded": "skipped"},
}
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MAX_EXCERPT_CHARS = 1200


class ReportedTest(NamedTuple):
    id: str
    outcome: str
    """One of `passed`, `flaky`, `failed`, `error` and `skipped`."""
    message: str | None = None
    latency_ms: float | None = None


def results_of(
    tests: Iterable[ReportedTest], gaps: Sequence[str], *, namesakes_are_repeats: bool = False
) -> Results:
    """Makes a case of each test, and numbers those of one name. `gaps` are the reasons why tests are absent."""
    rows, details = number_repeats(map(_trial, tests if namesakes_are_repeats else _numbered(tests)))
    counts = Counter(row.outcome for row in rows)
    native = {
        "tests": len(rows),
        "passed": counts["passed"],
        "failures": counts["failed"],
        "errors": counts["missing"],
        "skipped": counts["excluded"],
    }
    return Results(rows, details, native=native, incomplete=gaps[0] if gaps else None)


def _numbered(tests: Iterable[ReportedTest]) -> Iterator[ReportedTest]:
    seen = Counter[str]()
    for test in tests:
        case_id = test.id
        while seen[case_id]:
            seen[test.id] += 1
            case_id = f"{test.id} #{seen[test.id]}"
        seen[case_id] = 1
        yield test._replace(id=case_id)


def _trial(test: ReportedTest) -> Trial:
    row = ScoreRow(test.id, OVERALL, latency_ms=test.latency_ms, **_COLUMNS[test.outcome])
    return Trial([row], [CaseDetail(test.id, message=_COLOUR.sub("", test.message))] if test.message else [])


def with_output(problem: str, output: str) -> str:
    """Adds what the tool printed to a message. Of a long text, the start and the end are kept."""
    text = " ".join(_COLOUR.sub("", output).split())
    if len(text) > _MAX_EXCERPT_CHARS:
        half = _MAX_EXCERPT_CHARS // 2
        text = f"{text[:half]} ... {text[-half:]}"
    return f"{problem}: {text}" if text else problem
