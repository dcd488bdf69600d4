"""JUnit XML as tools really write it. One test may have several elements, which this module unites."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from evalpin.encoding import MAX_INTEGER
from evalpin.records.scores import OVERALL, CaseDetail, ScoreRow
from evalpin.runners.protocol import Results
from evalpin.runners.readers.collisions import CaseInput, distinct_ids
from evalpin.runners.readers.common import Trial, number_repeats
from evalpin.runners.readers.evaluations import amount
from evalpin.runners.readers.junit_xml import CaseElement, Report, SuiteElement, parse

RETRIED = "evalpin.retried"
"""The property by which our pytest plugin marks a test that was started more than once."""
REPEAT_OF = "evalpin.repeat_of"
"""The property in which it names the test that pytest-repeat is repeating."""
PARTLY_RAN = "evalpin.partly_ran"
"""The property by which it marks a test of which one subtest passed and another part was skipped."""

_OUTCOMES = ("skipped", "passed", "error", "failure")
"""From the mildest to the gravest, which counts. A failure stays one even if its teardown broke too."""
_OUTCOME_OF_TAG = {"rerunFailure": "failure", "rerunError": "error", **{tag: tag for tag in _OUTCOMES}}
_OUTCOME_OF_TRY = {"flakyFailure": "failure", "flakyError": "error"}
_OUTCOME_OF_STATE = {
    **dict.fromkeys(["fail", "failed", "failure"], "failure"),
    **dict.fromkeys(["error", "errored"], "error"),
    **dict.fromkeys(["skip", "skipped", "disabled", "notrun", "ignored", "pending", "suppressed"], "skipped"),
}
_AMOUNTS = {"latency_ms": float, "cost_usd": float, "input_tokens": int, "output_tokens": int}
_SYSTEM_EXIT = re.compile(r"SystemExit\b")
_MODULE_SKIP = re.compile(r"""\d, ['"]Skipped: (.+)['"]\)\Z""")
_UNCOLLECTED = "collection failure"
_NODE_HIDES_FAILURES = (
    "beside a failed test, Node's JUnit report can hide a failed `after` hook or parent test; "
    "if the policy tolerates failures, use `runner: npm`, which sees them"
)


def read(files: Sequence[Path]) -> Results:
    """Reads JUnit reports. A case that stands in several files is one case with several replicates."""
    found: list[tuple[str, _Case]] = []
    gaps: list[str] = []
    notices = []
    for file in files:
        root = parse(file)
        if root.suites and root.node_totals.get("fail"):
            notices = [_NODE_HIDES_FAILURES]
        named = list(_named_cases(root))
        found += named
        gaps += [f"{file.name}: {gap}" for gap in _gaps(root)]
        if not named:
            gaps.append(f"{file.name}: it holds no cases")
    rows, details = number_repeats(map(_trial, _ids(found), (case for _, case in found)))
    return Results(rows, details, native=_counts(rows), notices=notices, incomplete=gaps[0] if gaps else None)


@dataclass(slots=True)
class _Case:
    """The elements of one test: its tries, and the error of its teardown."""

    name: str
    path: tuple[str, ...]
    elements: list[CaseElement] = field(default_factory=list)
    retried: bool = False

    @property
    def outcome(self) -> str:
        """The gravest outcome of its elements, so that a case is skipped only if all of them were."""
        if len(self.elements) == 1:
            return _outcome(self.elements[0])
        outcomes = list(map(_outcome, self.elements))
        if outcomes[-1] == "passed" and RETRIED in self.elements[-1].properties:
            return "passed"  # Retry plugins leave in the report what a subtest of an earlier try said.
        gravest = max(outcomes, key=_OUTCOMES.index)
        if gravest == "passed" and outcomes[-1] == "skipped":
            # Retry plugins leave a failed try bare, so a bare element before a skip is no pass.
            return "failure" if RETRIED in self.elements[-1].properties else "error"
        return gravest

    @property
    def input(self) -> str | None:
        """The input that the test recorded. Repeats under pytest-repeat may each draw their own."""
        properties = self.elements[-1].properties
        return None if REPEAT_OF in properties else properties.get("input")


def _ids(found: list[tuple[str, _Case]]) -> list[str]:
    """Gives each case its id. Tests of one name in different files share it, unless their inputs differ."""
    ids = [name for name, _ in found]
    recorded = {
        n: CaseInput(name, "", case.input) for n, (name, case) in enumerate(found) if case.input is not None
    }
    for index, case_id in zip(recorded, distinct_ids(list(recorded.values())), strict=True):
        ids[index] = case_id
    return ids


def _named_cases(root: SuiteElement) -> Iterator[tuple[str, _Case]]:
    """Names each case. Different tests with one name get their suite's path, and failing that a number."""
    namesakes: dict[str, list[_Case]] = defaultdict(list)
    for suite in _walk(root):
        for case in _cases(suite):
            last = case.elements[-1]
            if repeated := last.properties.get(REPEAT_OF):
                yield f"{last.classname}::{repeated}", case
            else:
                namesakes[case.name].append(case)
    for name, cases in list(namesakes.items()):
        if any(case.path != cases[0].path for case in cases):
            del namesakes[name]
            for case in cases:
                namesakes[f"{name} [{' > '.join(case.path)}]" if case.path else name].append(case)
    for name, cases in namesakes.items():
        if len(cases) > 1:
            # A number never depends on how a test ended, and one that broke early may have recorded no input.
            if all(case.input is not None for case in cases):
                cases.sort(key=lambda case: case.input or "")
            cases.sort(key=lambda case: case.elements[0].file)
        yield name, cases[0]
        numbered = (f"{name} #{number}" for number in count(2))
        for case in cases[1:]:
            yield next(free for free in numbered if free not in namesakes), case


def _walk(suite: SuiteElement) -> Iterator[SuiteElement]:
    yield suite
    for nested in suite.suites:
        yield from _walk(nested)


def _cases(suite: SuiteElement) -> Iterator[_Case]:
    by_name: dict[str, list[_Case]] = defaultdict(list)
    for element in suite.elements:
        if not element.name:
            continue
        name = _name(element, suite)
        earlier = by_name[name]
        if earlier and _is_teardown_error(element) and earlier[-1].outcome == "failure":
            earlier[-1].elements.append(element)
        else:
            earlier.append(_Case(name, suite.path, [element]))
    repeats = sum(len(cases) - 1 for cases in by_name.values())
    counted_once = repeats > 0 and _counts_repeats_once(suite, repeats)
    for name, cases in by_name.items():
        if len(cases) > 1 and (counted_once or RETRIED in cases[-1].elements[-1].properties):
            tries = [element for case in cases for element in case.elements]
            yield _Case(name, suite.path, tries, retried=True)
        else:
            yield from cases


def _counts_repeats_once(suite: SuiteElement, repeats: int) -> bool:
    """Whether the header counts elements of one name as one test, which makes them retries, not namesakes."""
    named = [element for each in _walk(suite) for element in each.elements if element.name]
    # Some releases of pytest count a teardown error as a test too.
    fewest = len(named) - repeats - sum(map(_is_teardown_error, named))
    return suite.tests is not None and fewest <= suite.tests < len(named)


def _is_teardown_error(element: CaseElement) -> bool:
    return any(report.tag == "error" and "teardown" in report.message[:30] for report in element.reports)


def _name(element: CaseElement, suite: SuiteElement) -> str:
    """The id of an element. A whole module that pytest skipped or could not collect keeps its bare name."""
    if element.classname:
        return f"{element.classname}::{element.name}"
    is_module = any(report.message in (_UNCOLLECTED, "collection skipped") for report in element.reports)
    return f"{suite.name}::{element.name}" if suite.name and not is_module else element.name


def _outcome(element: CaseElement) -> str:
    """Says how one element ended. Its attributes count only where no child tells of a failure or an error."""
    if element.is_todo:
        return "skipped"
    reported = ["error" if _exited(report) else _OUTCOME_OF_TAG.get(report.tag) for report in element.reports]
    outcomes = set(filter(None, reported))
    if outcomes <= {"skipped"}:
        outcomes.update(filter(None, map(_OUTCOME_OF_STATE.get, element.states)))
    if "skipped" in outcomes:
        # A skip erases neither a part that ran nor a try that failed.
        outcomes.update(_OUTCOME_OF_TRY[r.tag] for r in element.reports if r.tag in _OUTCOME_OF_TRY)
        if PARTLY_RAN in element.properties:
            outcomes.add("passed")
    return max(outcomes, key=_OUTCOMES.index, default="passed")


def _skip_reason(reports: Sequence[Report]) -> str:
    """Finds the reason of a skipped module, which pytest gives only in the text, after the file and line."""
    for report in reports:
        if report.message == "collection skipped" and (found := _MODULE_SKIP.search(report.text)):
            return found[1]
    return ""


def _exited(report: Report) -> bool:
    """Whether the test called `sys.exit`. It then gave no answer, right or wrong."""
    return report.tag == "failure" and bool(_SYSTEM_EXIT.match(report.message))


def _trial(case_id: str, case: _Case) -> Trial:
    outcome, last = case.outcome, case.elements[-1]
    reports = [report for element in case.elements for report in element.reports]
    fields: dict[str, Any] = {"latency_ms": _milliseconds(last.time)}
    if last.properties:
        fields |= _recorded(last.properties)
    if outcome == "error":
        fields["error"] = "the test called sys.exit" if any(map(_exited, reports)) else "the test errored"
    elif outcome == "skipped":
        fields["excluded"] = "skipped"
    else:
        fields["passed"] = outcome == "passed"
        fields["flaky"] = outcome == "passed" and (
            case.retried or RETRIED in last.properties or any(report.tag != "skipped" for report in reports)
        )
    row = ScoreRow(case_id, OVERALL, **fields)
    if not (reports or last.output or last.properties):
        return Trial([row])
    reports.sort(key=lambda report: report.tag == "skipped")
    told = [part for report in reports for part in (report.message, report.text)]
    parts = dict.fromkeys(filter(None, [_skip_reason(reports), *told]))
    detail = CaseDetail(
        case_id,
        message="\n\n".join(parts) or None,
        input=last.properties.get("input"),
        expected=last.properties.get("expected"),
        output=last.properties.get("output", last.output or None),
    )
    return Trial([row], [detail] if detail != CaseDetail(case_id) else [])


def _recorded(properties: dict[str, str]) -> dict[str, Any]:
    """The columns that a test can fill through its properties. Any other property may hold raw content."""
    fields: dict[str, Any] = {"group_id": properties.get("group_id") or None}
    for name, kind in _AMOUNTS.items():
        if (number := _amount(properties.get(name, ""))) is not None:
            fields[name] = kind(number)
    metadata = {k.removeprefix("metadata."): v for k, v in properties.items() if k.startswith("metadata.")}
    return {**fields, "metadata": metadata or None}


def _milliseconds(time: str) -> float | None:
    """Converts seconds. Surefire groups thousands with commas, and some locales write a decimal comma."""
    seconds = _amount(time.replace(",", "" if "." in time else "."))
    return None if seconds is None or seconds * 1000 > MAX_INTEGER else round(seconds * 1000, 6)


def _amount(text: str) -> float | None:
    try:
        return amount(float(text))
    except ValueError:
        return None


def _gaps(root: SuiteElement) -> Iterator[str]:
    """The reasons to think that tests or failures are absent from the cases."""
    for suite in _walk(root):
        title = f"the suite {suite.name!r}" if suite.name else "a suite"
        for element in suite.elements:
            if not element.name:
                yield "a case has no name; pytest leaves such a case when it is interrupted"
            elif element.reports and any(report.message == _UNCOLLECTED for report in element.reports):
                yield f"{element.name} could not be collected, so its tests are absent"
        if suite.broken:
            yield f"{title} has a failure or an error outside any case"
        if suite.claimed and suite.claimed > (shown := _faults_shown(suite)):
            yield f"{title} claims {suite.claimed} failures and errors, but its cases show {shown}"
    if (counted := sum(root.node_totals.values())) and counted > (explained := _failures_explained(root)):
        yield (
            f"Node counts {counted} failed tests, but its cases explain only {explained}; a test that fails "
            "outside its subtests has no case, so find it with `node --test`"
        )


def _failures_explained(suite: SuiteElement) -> int:
    """The most failures that Node can count for these cases. A parent test fails with its subtests."""
    own = sum(_outcome(element) in ("failure", "error") for element in suite.elements)
    nested = filter(None, map(_failures_explained, suite.suites))
    return own + sum(failures + 1 for failures in nested)


def _faults_shown(suite: SuiteElement) -> int:
    """Counts failures and errors together, because tools disagree on which is which."""
    return sum(
        sum(report.tag in ("failure", "error") for report in element.reports) or 1
        for each in _walk(suite)
        for element in each.elements
        if _outcome(element) in ("failure", "error") or _is_failed_todo(element)
    )


def _is_failed_todo(element: CaseElement) -> bool:
    """Says whether an expected failure came true. Node counts it in a suite's header, but not in its totals."""
    return element.is_todo and any(report.tag == "failure" for report in element.reports)


def _counts(rows: list[ScoreRow]) -> dict[str, int]:
    """What field rules find under `native`. The cases are counted, never the headers."""
    outcomes = Counter(row.outcome for row in rows)
    return {
        "tests": len(rows),
        "passed": outcomes["passed"],
        "failures": outcomes["failed"],
        "errors": outcomes["missing"],
        "skipped": outcomes["excluded"],
        "flaky": sum(row.flaky for row in rows),
    }
