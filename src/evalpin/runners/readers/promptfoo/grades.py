"""Turns the assertions of one promptfoo result row into a verdict and named criteria."""

import re
from collections.abc import Iterable
from typing import Any

from evalpin.records.scores import OVERALL
from evalpin.runners.readers.common import finite
from evalpin.runners.readers.evaluations import Grade, criterion_name, judged, short_hash
from evalpin.runners.readers.promptfoo.names import declared_providers, default_test

NO_ANSWER = "the provider or a grader gave no answer"
GRADER_FAULT = "a grader failed"
UNCHECKED = "no assertion checked the answer"
_CONTRADICTION = "The grader passed an answer that it scored 0. To allow that, set `threshold: 0`."

_PASSED = Grade(OVERALL, passed=True)
_PROVIDER_ERROR = 2
_JUDGES = frozenset({
    "agent-rubric", "answer-relevance", "classifier", "context-faithfulness", "context-recall",
    "context-relevance", "conversation-relevance", "factuality", "g-eval", "llm-rubric",
    "model-graded-closedqa", "model-graded-factuality", "moderation", "pi", "search-rubric", "select-best",
    "trajectory:goal-success",
})  # fmt: skip
_MEASURES = frozenset(
    {"bleu", "gleu", "javascript", "meteor", "perplexity-score", "python", "rouge-n", "ruby", "similar"}
)
"""Assertions whose score says more than their verdict."""
_FAULT = re.compile(
    "Custom function threw error|(Python|Ruby) code execution failed|Error running (Python|Ruby) script"
    "|Invalid regex pattern|Webhook error|Moderation API error|Scoring function error"
    "|Assertion aggregation error|API (call )?error"
)
"""promptfoo counts these as failed assertions, and only the start of the message tells them apart."""
_FAITHFULNESS = re.compile(r"Faithfulness -?\d")
"""How a real grade of `context-faithfulness` begins. That assertion loses promptfoo's mark of a broken grader."""
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")


def grades_of(row: dict[str, Any], config: dict[str, Any]) -> list[Grade]:
    """The verdict on a result row, and then its criteria."""
    overall, criteria = _verdict(row), _named_grades(row, config)
    deciding = [grade for grade, decides in criteria if decides and grade.judge]
    if deciding and not overall.excluded:
        overall = overall._replace(rests_on=judged(deciding))
    return [overall, *(grade for grade, _ in criteria)]


def _verdict(row: dict[str, Any]) -> Grade:
    """promptfoo's verdict, unless nothing checked the answer or a broken grader decided."""
    if row["success"] is True:
        if not _is_checked(row):
            return Grade(OVERALL, excluded=UNCHECKED)
        parts = (row.get("gradingResult") or {}).get("componentResults") or ()
        if any(map(_is_contradictory, parts)) and not _is_lenient(row["testCase"]):
            return Grade(OVERALL, error=GRADER_FAULT, reason=_CONTRADICTION)
        return _PASSED
    grading = row.get("gradingResult")
    if row.get("failureReason") == _PROVIDER_ERROR or not grading:
        return Grade(OVERALL, error=NO_ANSWER, reason=row.get("error"))
    failed = [part for part in grading.get("componentResults") or () if _is_leaf(part) and not part["pass"]]
    faults = [_is_fault(part) for part in failed or [grading]]
    # Under a threshold, any one more score might have been enough.
    if all(faults) or (any(faults) and _is_lenient(row["testCase"])):
        return Grade(OVERALL, error=GRADER_FAULT, reason=grading.get("reason"))
    return Grade(OVERALL, passed=False, reason=grading.get("reason"))


def _is_checked(row: dict[str, Any]) -> bool:
    """Whether an assertion could have failed the test. Without any, a result that a hook added counts."""
    test = row["testCase"]
    if any(_kind(each) != "assert-set" for each in _flat(test.get("assert") or ())):
        return any(_can_decide(assertion, test) for assertion in test["assert"])
    return any(map(_is_leaf, (row.get("gradingResult") or {}).get("componentResults") or ()))


def _can_decide(assertion: dict[str, Any], test: dict[str, Any]) -> bool:
    """Whether an assertion can fail its test. A weight or a threshold of 0 leaves that to a scoring function."""
    if "assertScoringFunction" in test:
        return True
    if test.get("threshold") == 0:
        return False
    if _kind(assertion) != "assert-set":
        return assertion.get("weight") != 0
    # A set that always passes still adds its score to the test's.
    if assertion.get("threshold") == 0 and test.get("threshold") is None:
        return False
    return any(_can_decide(member, test) for member in assertion.get("assert") or ())


def _named_grades(row: dict[str, Any], config: dict[str, Any]) -> list[tuple[Grade, bool]]:
    """A grade for each named metric, and for each type of model-graded assertion that has no name.

    Each comes with whether one of its model-graded assertions could decide the test.
    """
    test, grading, scores = row["testCase"], row.get("gradingResult"), row.get("namedScores") or {}
    declared: dict[str, list[dict[str, Any]]] = {name: [] for name in scores}
    templated = []
    for assertion in _flat(test.get("assert") or ()):
        if name := _criterion(assertion, test):
            declared.setdefault(name, []).append(assertion)
        elif assertion.get("metric"):
            templated.append(assertion)
    if not declared:
        return []
    parts: dict[str | None, list[dict[str, Any]]] = {}
    for part in (grading or {}).get("componentResults") or ():
        assertion = part.get("assertion") or (part.get("metadata") or {}).get("assertionSet") or {}
        parts.setdefault(_criterion(assertion, test), []).append(part)
    lenient, grades = _is_lenient(test), []
    for name, assertions in declared.items():
        # A score that no assertion names may come from any whose name is a template.
        by_model = list(filter(_is_judged, _flat(assertions or templated)))
        judge = _judge(by_model, test, config) if by_model else None
        if grading:
            has_verdict = not lenient and _MEASURES.isdisjoint(map(_kind, _flat(assertions)))
            grade = _grade(criterion_name(name), parts.get(name, []), scores.get(name), has_verdict, judge)
        else:
            grade = Grade(criterion_name(name), error=NO_ANSWER, judge=judge)
        grades.append((grade, any(_can_decide(assertion, test) for assertion in by_model)))
    return grades


def _grade(
    name: str, parts: list[dict[str, Any]], named_score: Any, has_verdict: bool, judge: tuple[str, str] | None
) -> Grade:
    failed = [part for part in parts if not part["pass"]]
    told = parts if judge else failed
    reason = "\n".join(str(part.get("reason") or "") for part in told) if told else None
    if named_score is None and parts:
        named_score = sum(finite(part["score"]) or 0 for part in parts) / len(parts)
    score = finite(named_score)
    leaves = [leaf for part in told for leaf in part.get("componentResults") or [part]]
    if has_verdict and any(map(_is_contradictory, leaves)):
        return Grade(name, None, None, GRADER_FAULT, f"{_CONTRADICTION}\n{reason}", judge)
    if score is None or any(map(_is_fault, leaves)):
        return Grade(name, None, None, GRADER_FAULT, reason, judge)
    return Grade(name, not failed if has_verdict and parts else None, score, None, reason, judge)


def _criterion(assertion: dict[str, Any], test: dict[str, Any]) -> str | None:
    name = str(assertion.get("metric") or "")
    if "{" in name:
        name = _VARIABLE.sub(lambda match: str((test.get("vars") or {}).get(match[1], "")), name)
        # A template that does more than insert variables is known only by the score that it named.
        if "{{" in name or "{%" in name:
            return None
    return name or (_kind(assertion) if _is_judged(assertion) else None)


def _is_judged(assertion: dict[str, Any]) -> bool:
    kind = _kind(assertion)
    return kind in _JUDGES or kind.startswith("promptfoo:redteam:")


def _judge(assertions: list[dict[str, Any]], test: dict[str, Any], config: dict[str, Any]) -> tuple[str, str]:
    """The judge's name and version. The version covers its settings and a shared rubric, not a case's own."""
    shared = _flat(default_test(config).get("assert") or ())
    options = test.get("options") or {}
    versions = set()
    for assertion in assertions:
        provider = assertion.get("provider") or options.get("provider")
        settings = [
            _kind(assertion),
            provider,
            assertion.get("rubricPrompt") or options.get("rubricPrompt"),
            assertion.get("threshold"),
            assertion.get("value") if assertion in shared else None,
        ]
        further = {
            "config": assertion.get("config"),
            "weights": options.get("factuality") if "factuality" in _kind(assertion) else None,
            "provider": _unstated_grader(provider, config),
        }
        # They count only where they are set, so that they move no other judge's version.
        settings += [{name: value} for name, value in further.items() if value]
        versions.add(short_hash(settings, config.get("basePath")))
    return _kind(assertions[0]), short_hash(sorted(versions))


def _unstated_grader(provider: Any, config: dict[str, Any]) -> Any:
    """The settings of a grader that the test does not name, or names by one of the suite's providers."""
    if not provider:
        return default_test(config).get("provider")
    if not isinstance(provider, str):
        return None
    return [entry for entry in declared_providers(provider, config) if entry != {"id": provider}]


def _flat(assertions: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    flat = []
    for assertion in assertions:
        flat.append(assertion)
        if inner := assertion.get("assert"):
            flat += _flat(inner)
    return flat


def _kind(assertion: dict[str, Any]) -> str:
    return str(assertion.get("type")).removeprefix("not-")


def _is_leaf(part: dict[str, Any]) -> bool:
    return "assertionSet" not in (part.get("metadata") or ())


def _is_fault(part: dict[str, Any]) -> bool:
    if (part.get("metadata") or {}).get("graderError") is True:
        return True
    if part["pass"]:
        return False
    reason = part.get("reason") or ""
    if _kind(part.get("assertion") or {}) == "context-faithfulness":
        return not _FAITHFULNESS.match(reason)
    return _FAULT.match(reason) is not None


def _is_contradictory(part: dict[str, Any]) -> bool:
    """Whether a judge passed an answer that it scored 0, where no threshold or weight asked for that."""
    assertion = part.get("assertion") or {}
    return (
        _kind(assertion) in _JUDGES
        and part["pass"] is True
        and part.get("score") == 0
        and assertion.get("threshold") is None
        and assertion.get("weight") != 0
    )


def _is_lenient(test: dict[str, Any]) -> bool:
    """Whether the test can pass although one of its assertions fails."""
    return (
        test.get("threshold") is not None
        or "assertScoringFunction" in test
        or any(
            (assertion.get("type") == "assert-set" and "threshold" in assertion)
            or assertion.get("type") == "guardrails"
            for assertion in test.get("assert") or ()
        )
    )
