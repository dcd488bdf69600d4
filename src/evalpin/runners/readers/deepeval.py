"""Reads DeepEval's `test_run_*.json`, and the JUnit report of the same session if there is one.

The JSON lacks the tests that were skipped or that crashed before `assert_test`. Only the report has those.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from evalpin.records.scores import OVERALL, CaseDetail
from evalpin.runners.protocol import Results
from evalpin.runners.readers import junit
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
from evalpin.runners.readers.deepeval_judges import unsupported_pass
from evalpin.runners.readers.evaluations import (
    Grade,
    Spent,
    UsageTotals,
    amount,
    count,
    criterion_name,
    judged,
    milliseconds,
    numbered,
    short_hash,
    trial,
    unchecked_notices,
)

NO_CASES = "it holds no cases"

_WHAT = "a DeepEval test run"
_METRIC_ERROR = "a metric could not be measured"
_UNCHECKED = "no metric gave a verdict"
_NO_REPORT = "DeepEval leaves skipped and crashed tests out of its JSON; import its JUnit report with it"
_GIVEN = ("expectedOutput", "expectedOutcome", "expectedTools", "context", "userDescription")
"""What a case is given beside its input. The retrieval context is not among it: the subject makes that."""
_SPANS = ("baseSpans", "agentSpans", "llmSpans", "retrieverSpans", "toolSpans")

_REPEAT = re.compile(r"(?:\[(\d+)-(\d+)\]|-(\d+)-(\d+)(?=\]))(?=\]?\Z)")
_POSITION = re.compile(r"(?:(?:conversational_)?test_case_(?:\d+|None))|(.+)\[(?:test_case|golden|case)\d+\]")
_METRICS_FAILED = re.compile(r"AssertionError: Metrics\b")
_ASSERTION = re.compile(r"AssertionError\b|assert\b|Failed\b|\[XPASS\(strict\)\]")

_Case = dict[str, Any]


def read(files: Sequence[Path]) -> Results:
    reports = [file for file in files if file.suffix.lower() == ".xml"]
    runs = [(file.name, _load(file)) for file in files if file not in reports]
    if not runs:
        cause = "it is a JUnit report; add DeepEval's test_run_*.json, or read it alone as the format junit"
        raise unreadable(", ".join(file.name for file in files), cause)
    usage = UsageTotals()
    with expecting(", ".join(name for name, _ in runs), _WHAT):
        cases = [case for _, run in runs for case in _cases(run)]
        named = list(_named([run for _, run in runs]))
        trials = [_trial(*each, usage) for each in named]
        gaps = [f"{name}: {gap}" for name, run in runs for gap in _gaps(run)]
        traces = [case["trace"] for case in cases if case.get("trace")]
        traces += [
            {"case_id": case_id, "variant": variant, "trace_id": case["trace"].get("uuid")}
            for case_id, variant, case in named
            if case.get("trace")
        ]
    if reports:
        tests, gap = _tests_without_a_case(reports, sum(case.get("success") is False for case in cases))
        trials += tests
        if gap:
            gaps.append(gap)
    gaps.sort(key=lambda gap: gap.endswith(NO_CASES))  # a shard may be empty, which must hide no other gap
    rows, details = number_repeats(trials)
    advice = "give each case a metric that is neither skipped nor marked flaky"
    notices = unchecked_notices(rows, _UNCHECKED, advice)
    if not reports and any(run.get("testFile") for _, run in runs):
        notices.insert(0, _NO_REPORT)
    return Results(
        rows,
        details,
        native=runs[0][1] if len(runs) == 1 else [run for _, run in runs],
        extracts=usage.extracts(traces),
        notices=notices,
        incomplete=gaps[0] if gaps else None,
    )


def originals(files: Sequence[Path]) -> dict[tuple[str, str], list[_Case]]:
    """By case and variant, DeepEval's own record of each replicate."""
    runs = [_load(file) for file in files if file.suffix.lower() != ".xml"]
    return by_replicate((_trial(*named, UsageTotals()), named[2]) for named in _named(runs))


def _load(file: Path) -> Any:
    run = load_json(file)
    with expecting(file.name, _WHAT):
        run = run.get("testRunData", run)  # as in .deepeval/.latest_test_run.json
        # Today's test runs state no version, so one that does has a layout that we have never seen.
        if "version" in run and "testCases" in run:
            raise unreadable(file.name, f"it is a test run of version {run['version']!r}, which is not known")
        _cases(run)
    return run


def _cases(run: dict[str, Any]) -> list[_Case]:
    return [*run["testCases"], *(run.get("conversationalTestCases") or ())]


def _gaps(run: dict[str, Any]) -> Iterator[str]:
    verdicts = [case.get("success") for case in _cases(run)]
    if not verdicts:
        yield NO_CASES
    passed, failed = run.get("testPassed") or 0, run.get("testFailed") or 0
    if passed + failed > len(verdicts) or failed > len(verdicts) - verdicts.count(True):
        yield (
            f"its totals claim {passed} passes and {failed} failures, "
            f"but its cases show {verdicts.count(True)} and {verdicts.count(False)}"
        )


def _named(runs: list[dict[str, Any]]) -> Iterator[tuple[str, str, _Case]]:
    """Each case with its id and its variant. Test runs with other hyperparameters are other systems."""
    cases = [case for run in runs for case in _cases(run)]
    named = [
        CaseInput(name, "", [case.get(key) for key in _GIVEN])
        for name, case in zip(_ids(cases), cases, strict=True)
    ]
    ids = iter(distinct_ids(named))
    experiments = [Experiment("", _settings(run), [next(ids) for _ in _cases(run)]) for run in runs]
    for run, experiment, variant in zip(runs, experiments, distinct_variants(experiments), strict=True):
        for case_id, case in zip(experiment.case_ids, _cases(run), strict=True):
            yield case_id, variant, case


def _settings(run: dict[str, Any]) -> dict[str, Any]:
    hyperparameters = {f"hyperparameters.{k}": v for k, v in (run.get("hyperparameters") or {}).items()}
    return {**hyperparameters, "prompts": run.get("prompts") or None}


def _ids(cases: list[_Case]) -> list[str]:
    """Gives each case an id. A name that is a position, or that several inputs share, gets the input's digest."""
    plain = _without_repeats(str(case["name"]) for case in cases)
    names = [plain[str(case["name"])] for case in cases]
    # What is left of a name without its position, or None if it has no position.
    stems = [position.groups("")[0] if position else None for position in map(_POSITION.fullmatch, names)]
    uses = Counter(names)
    marks = [
        short_hash(_input(case)) if stem is not None or uses[name] > 1 else ""
        for case, name, stem in zip(cases, names, stems, strict=True)
    ]
    inputs = Counter(name for name, _ in set(zip(names, marks, strict=True)))
    ids = []
    for name, stem, mark in zip(names, stems, marks, strict=True):
        if stem is None and inputs[name] == 1:
            ids.append(name)
        else:
            ids.append(f"input-{mark}" if stem == "" else f"{stem or name}[input-{mark}]")
    return ids


def case_id(name: str | None, given: Any) -> str:
    """The id of a case with this name and input, unless another case has the same name."""
    return _ids([{"name": name or "test_case_0", "input": given}])[0]


def _without_repeats(names: Iterable[str]) -> dict[str, str]:
    """Maps `test[x-1-2]` and `test[x-2-2]`, which `-r 2` makes, to `test[x]` if the whole series is there."""
    plain = {name: name for name in names}
    series: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in plain:
        if repeat := _REPEAT.search(name):
            step, steps = filter(None, repeat.groups())
            series[name[: repeat.start()] + name[repeat.end() :], steps][step] = name
    for (name, steps), members in series.items():
        if steps == str(len(members)) and all(str(step + 1) in members for step in range(len(members))):
            plain |= dict.fromkeys(members.values(), name)
    return plain


def _input(case: _Case) -> Any:
    if "input" in case:
        return case["input"]
    return case.get("scenario") or [turn["content"] for turn in case["turns"] if turn["role"] == "user"]


def _trial(case_id: str, variant: str, case: _Case, usage: UsageTotals) -> Trial:
    metrics = list(_metrics(case))
    criteria = numbered(criterion_name(name) for name, _, _ in metrics)
    grades, deciding = [], []
    for criterion, (_, metric, _) in zip(criteria, metrics, strict=True):
        grade = _grade(criterion, metric)
        grades.append(grade)
        if not metric.get("flaky"):
            deciding.append(grade)
        cost = metric.get("evaluationCost") or None  # DeepEval writes 0 for a model that it has no price for
        usage.add(grade.judge[0] if grade.judge else "metrics", None, _spent(metric, cost))
    spent = _spent(case, case.get("tokenCost"))
    usage.add("subject", None, spent)
    reasons = [f"{grade.criterion}: {grade.reason}" for grade in grades if grade.reason and not grade.passed]
    content = _input(case), case.get("expectedOutput"), case.get("actualOutput", case.get("turns"))
    rows, details = trial(
        CaseDetail(case_id, variant, 0, None, "\n".join(reasons) or None, *content),
        [_overall(case.get("success"), deciding)._replace(rests_on=judged(deciding)), *grades],
        case.get("metadata") or case.get("additionalMetadata"),
        spent,
    )
    spans = [None, *(span for _, _, span in metrics)]
    targeted = [
        row._replace(target_type="span", target_id=span) if span else row
        for row, span in zip(rows, spans, strict=True)
    ]
    return Trial(targeted, details)


def _metrics(case: _Case) -> Iterator[tuple[str, dict[str, Any], str | None]]:
    """Each metric with its criterion, and with its span if it measured one component."""
    for metric in case.get("metricsData") or ():
        yield str(metric["name"]), metric, None
    if expectations := case.get("expectationsData"):  # a judged metric that DeepEval keeps apart
        yield "Expectations", expectations, None
    trace = case.get("trace") or {}
    for span in (span for kind in _SPANS for span in trace.get(kind) or ()):
        for metric in span.get("metricsData") or ():
            yield f"{span.get('name') or 'span'}/{metric['name']}", metric, str(span["uuid"])


def _grade(criterion: str, metric: dict[str, Any]) -> Grade:
    model, score, success = metric.get("evaluationModel"), finite(metric.get("score")), metric.get("success")
    judge = (str(model), short_hash([metric.get("threshold"), metric.get("strictMode")])) if model else None
    if metric.get("error") is not None or score is None:
        return Grade(criterion, error=_METRIC_ERROR, reason=metric.get("error"), judge=judge)
    if judge and (doubt := unsupported_pass(metric)):
        return Grade(criterion, error=_METRIC_ERROR, reason=doubt, judge=judge)
    reason = metric.get("reason") if judge or not success else None
    return Grade(criterion, success if type(success) is bool else None, score, reason=reason, judge=judge)


def _overall(success: Any, deciding: list[Grade]) -> Grade:
    """Corrects DeepEval's verdict, which takes a metric's error for a failure and no metric for a success."""
    if any(grade.passed is False for grade in deciding):
        return Grade(OVERALL, False)
    if any(grade.error for grade in deciding):
        return Grade(OVERALL, error=_METRIC_ERROR)
    if success is False or (success is True and any(grade.passed for grade in deciding)):
        return Grade(OVERALL, success)
    return Grade(OVERALL, error=_UNCHECKED)


def _spent(data: dict[str, Any], cost: Any) -> Spent:
    tokens = count(data.get("inputTokenCount")), count(data.get("outputTokenCount"))
    return Spent(milliseconds(data.get("completionTime")), *tokens, amount(cost))


def _test_names(ids: set[str]) -> dict[str, str]:
    """Each test's name without its module, unless another module has a test of that name."""
    names = {test: test.split("::", 1)[-1] for test in ids}
    uses = Counter(names.values())
    return {test: name if uses[name] == 1 else test for test, name in names.items()}


def _tests_without_a_case(reports: list[Path], failed_cases: int) -> tuple[list[Trial], str | None]:
    """Makes trials of the tests that the JSON lacks: all but those that passed or failed in `assert_test`."""
    tests = junit.read(reports)
    messages = {(detail.case_id, detail.replicate): detail.message or "" for detail in tests.details}
    # DeepEval calls an unnamed case by its test's name alone, so a crash pairs with it in a baseline.
    short = _test_names({row.case_id for row in tests.rows})
    names = _without_repeats(short.values())
    trials, failed_tests = [], 0
    for test in tests.rows:
        message = messages.get((test.case_id, test.replicate), "")
        if test.passed is False and _METRICS_FAILED.match(message):
            failed_tests += 1
        elif not test.passed:
            row = test._replace(case_id=names[short[test.case_id]], replicate=0, latency_ms=None)
            if test.passed is False and not _ASSERTION.match(message):
                row = row._replace(passed=None, error="the test raised an exception")
            trials.append(Trial([row], [CaseDetail(row.case_id, message=message or None)]))
    if failed_tests > failed_cases:
        cause = f"{failed_tests} tests failed on metrics, but the JSON has {failed_cases} failed cases"
        return trials, tests.incomplete or f"{reports[0].name}: {cause}"
    return trials, tests.incomplete
