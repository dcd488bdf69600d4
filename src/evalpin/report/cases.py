"""Each case of a run beside the baseline's, in the order in which a reviewer needs them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalpin.policies.changes import CaseChanges
from evalpin.records.scores import OVERALL, CaseDetail, ScoreRow
from evalpin.report import wording
from evalpin.report.evidence import ReportEvidence
from evalpin.report.figures import case_name, number
from evalpin.report.priority import Priorities
from evalpin.report.questions import is_digest, question_in

KINDS = {
    "lost": "passes less often than in the baseline",
    "gained": "passes more often than in the baseline",
    "failed": "failed a criterion",
    "missing": "has no score for a criterion",
    "removed": "is only in the baseline",
    "skipped": "ran in the baseline, and is skipped now",
    "flaky": "has mixed verdicts, or passed only on a retry",
    "moved": "has another score than in the baseline",
    "added": "is not in the baseline",
    "passed": "passed every criterion",
    "scored": "has scores and no verdict",
    "excluded": "counts nowhere",
}
"""The kinds that a report sorts cases into, with their meanings, the most pressing first."""

WRONG = ("lost", "failed", "missing")

_BEARING = ("lost", "gained", "failed", "missing", "removed", "skipped")
"""The kinds that move a pass/fail metric or its difference from the baseline."""
_NOTABLE = (*_BEARING, "flaky", "moved")
_RANK = {kind: rank for rank, kind in enumerate(KINDS)}
_GRAVEST_FIRST = ("failed", "missing", "passed", "scored", "excluded")


@dataclass(slots=True)
class Side:
    """One case in one run, over all its replicates."""

    evidence: ReportEvidence | None = None
    """The run's evidence, or None if the run does not have the case."""
    key: tuple[str, str] = ("", "")
    criteria: dict[str, list[ScoreRow]] = field(default_factory=dict)

    @property
    def details(self) -> Sequence[CaseDetail]:
        """The case's inputs, outputs and messages. They are read late, since they may have to be fetched."""
        return self.evidence.details.get(self.key, ()) if self.evidence else ()

    def outcome(self, criterion: str) -> str:
        """Combines the replicates as the gate does: one failure fails the case, and only all exclude it."""
        rows = self.criteria.get(criterion, ())
        if len(rows) == 1:
            return rows[0].outcome
        found = {row.outcome for row in rows}
        return next((outcome for outcome in _GRAVEST_FIRST if outcome in found), "")

    def score(self, criterion: str) -> float | None:
        rows = self._counted(criterion)
        scores = [row.score / len(rows) for row in rows if row.score is not None and row.error is None]
        return sum(scores) if scores and len(scores) == len(rows) else None

    def result(self, criterion: str) -> str:
        """The outcome in words, with the score, the share of replicates that passed, or the cause."""
        rows, outcome = self._counted(criterion), self.outcome(criterion)
        if outcome in ("missing", "excluded"):
            cause = next((cause for row in rows if (cause := row.excluded or row.error)), None)
            return f"{outcome}: {cause}" if cause else outcome
        if outcome != "scored" and len(rows) > 1:
            return f"{sum(row.outcome == 'passed' for row in rows)} of {len(rows)} passed"
        if (score := self.score(criterion)) is None:
            return outcome
        return number(score) if outcome == "scored" else f"{outcome} ({number(score)})"

    @property
    def replicate(self) -> int:
        """The replicate that a report shows: the first that went wrong, or else the first."""
        rows = self._wrong() or [rows[0] for rows in self.criteria.values()]
        return min((row.replicate for row in rows), default=0)

    @property
    def replicates(self) -> dict[int, str]:
        """The outcome of each replicate over all criteria, in the order of their numbers."""
        found = defaultdict(set)
        for rows in self.criteria.values():
            for row in rows:
                found[row.replicate].add(row.outcome)
        return {number: min(found[number], key=_GRAVEST_FIRST.index) for number in sorted(found)}

    def shown(self, name: str, replicate: int) -> Any:
        """The `input`, `expected` or `output` of a replicate."""
        found = None
        for detail in self.details:
            if detail.replicate == replicate and (value := getattr(detail, name)) is not None:
                if not detail.criterion:  # What is said of the whole case goes before what one criterion saw.
                    return value
                found = value if found is None else found
        return found

    def messages(self) -> dict[str | None, str]:
        """Returns each criterion's message. The key None holds the message about the whole case."""
        # A criterion may have failed only in another replicate than the one that is shown.
        wrong: dict[str | None, int] = {row.criterion: row.replicate for row in reversed(self._wrong())}
        shown = self.replicate
        details = self.evidence.explanations.get(self.key, ()) if self.evidence else ()
        return {
            detail.criterion: detail.message
            for detail in details
            if detail.message and detail.replicate == wrong.get(detail.criterion, shown)
        }

    def _counted(self, criterion: str) -> list[ScoreRow]:
        """Returns the rows that are not excluded, or all rows if every one is excluded."""
        rows = self.criteria.get(criterion, [])
        return [row for row in rows if row.excluded is None] or rows

    def _wrong(self) -> list[ScoreRow]:
        return [
            row for rows in self.criteria.values() for row in rows if row.outcome in ("failed", "missing")
        ]


@dataclass(slots=True)
class ReportCase:
    id: str
    variant: str
    now: Side = field(default_factory=Side)
    before: Side = field(default_factory=Side)
    kinds: dict[str, list[str]] = field(default_factory=dict)
    """The `KINDS` that apply to the case, in their order, each with the criteria that it applies to."""
    kind: str = ""
    """The most pressing of its kinds."""

    @property
    def shown_side(self) -> Side:
        """This run's side, or the baseline's if only that has the case."""
        return self.now if self.now.criteria else self.before

    @property
    def question(self) -> str | None:
        """Its input in one line, if its id is only a digest and the input may be shown."""
        if not is_digest(self.id):
            return None
        return question_in(self.shown_side.shown("input", self.shown_side.replicate))

    @property
    def name(self) -> str:
        return case_name(self._called, variant=self.variant)

    @property
    def _called(self) -> str:
        return f"{question} ({self.id})" if (question := self.question) else self.id

    def criteria_of(self, kind: str = "") -> list[str]:
        """The criteria that make it of this kind. Without a kind, those that did not simply pass or score."""
        if not kind:
            return [name for kind in _NOTABLE for name in self.kinds.get(kind, ())]
        if kind not in self.kinds:
            return []
        return self.kinds[kind] or [name for name in self.now.criteria if self.now.outcome(name) == kind]

    def matches(self, kind: str = "", criterion: str = "") -> bool:
        """Whether a list with these filters has it. An empty filter lets every case through."""
        return criterion in self.criteria_of(kind) if criterion else not kind or kind in self.kinds

    @property
    def title(self) -> str:
        """Its name, with the criteria that its most pressing kind applies to."""
        named = () if self.kind == "removed" else self.kinds[self.kind]
        criteria = ", ".join(name for name in named if name != OVERALL)
        return case_name(self._called, criteria, self.variant)

    @property
    def gist(self) -> str:
        """What went wrong, in one line. It is empty if nothing did, or if nothing tells."""
        if self.kind not in WRONG:
            return ""
        criteria = self.kinds[self.kind]
        if criteria and self.now.criteria.keys().isdisjoint(criteria):
            return "no longer reported"
        messages = self.now.messages()
        texts = [messages.get(name) for name in [*criteria, None]]
        texts += [row.error for name in criteria for row in self.now.criteria.get(name, ())]
        return wording.gist(next(filter(None, texts), None))

    @property
    def labels(self) -> list[str]:
        """Its slices and plain metadata, as `name=value`."""
        values: dict[str, Any] = {"variant": self.variant or None}
        for row, *_ in self.shown_side.criteria.values():
            values |= {f"metadata.{key}": value for key, value in (row.metadata or {}).items()}
            values |= row.slices or {}
        return [
            f"{name}={value if isinstance(value, str) else json.dumps(value)}"
            for name, value in values.items()
            if isinstance(value, str | int | float)
        ]


def cases_of(
    candidate: ReportEvidence,
    baseline: ReportEvidence | None,
    changes: CaseChanges | None,
    variants: Mapping[str, str],
    priorities: Priorities,
) -> list[ReportCase]:
    """Pairs and sorts the cases. `variants` maps the candidate's variants to the baseline's names for them."""
    cases = {key: ReportCase(*key, now=side) for key, side in _sides(candidate, candidate.rows).items()}
    if baseline and changes:
        old = _sides(baseline, baseline.rows)
        for ref in changes.removed:
            cases.setdefault((ref.case_id, ref.variant), ReportCase(ref.case_id, ref.variant))
        for case in cases.values():
            case.before = old.get((case.id, variants.get(case.variant, case.variant)), case.before)
        for kind, refs in changes._asdict().items():
            for ref in refs:
                if changed := cases.get((ref.case_id, ref.variant)):
                    told = _kind_of_absence(changed.now, ref.criterion) if kind == "removed" else kind
                    changed.kinds.setdefault(told, []).append(ref.criterion)
    for case in cases.values():
        _classify(case)
    return most_pressing_first(cases.values(), priorities)


def _kind_of_absence(now: Side, criterion: str) -> str:
    """Says why a run has no result that its baseline has: the case is gone, did not run, or ran without it."""
    if not now.criteria:
        return "removed"
    criteria = [criterion] if criterion in now.criteria else now.criteria
    return "skipped" if all(now.outcome(name) == "excluded" for name in criteria) else "missing"


def cases_in(evidence: ReportEvidence, rows: Iterable[ScoreRow]) -> list[ReportCase]:
    """The cases of some rows of a run with no baseline, not yet sorted."""
    cases = [ReportCase(*key, now=side) for key, side in _sides(evidence, rows).items()]
    for case in cases:
        _classify(case)
    return cases


def _sides(evidence: ReportEvidence, rows: Iterable[ScoreRow]) -> dict[tuple[str, str], Side]:
    sides: dict[tuple[str, str], Side] = {}
    for row in rows:
        if (key := (row.case_id, row.variant)) not in sides:
            sides[key] = Side(evidence, key)
        sides[key].criteria.setdefault(row.criterion, []).append(row)
    return sides


def most_pressing_first(cases: Iterable[ReportCase], priorities: Priorities) -> list[ReportCase]:
    return sorted(cases, key=lambda case: _place(case, priorities))


def _place(case: ReportCase, priorities: Priorities) -> tuple[bool, int, float, float, str, str]:
    """Cases that bear on a blocking rule come first. Then the kind decides, and then the worse scores."""
    blocking = [
        rule.criterion
        for rule in priorities.blocking
        if rule.variant in (None, case.variant) and (rule.label is None or rule.label in case.labels)
    ]
    moved = case.kinds.get("moved", ())
    shifts = {
        name: _merit(case.now, name, priorities) - _merit(case.before, name, priorities) for name in moved
    }
    shift = sum(shifts[name] for name in {*blocking} & shifts.keys() or shifts)
    bearing = [kind for kind in _BEARING if any(name in blocking for name in case.kinds.get(kind, ()))]
    if any(shifts.get(name, 0) < 0 for name in blocking):
        bearing.append("moved")
    merit = sum(_merit(case.now, name, priorities) for name in blocking if case.now.outcome(name) == "scored")
    return not bearing, _RANK[bearing[0] if bearing else case.kind], shift, merit, case.id, case.variant


def _merit(side: Side, criterion: str, priorities: Priorities) -> float:
    """A score, turned so that more is better."""
    score = side.score(criterion) or 0
    return -score if criterion in priorities.lower_is_better else score


def _classify(case: ReportCase) -> None:
    kinds, now = case.kinds, case.now
    outcomes = {criterion: now.outcome(criterion) for criterion in now.criteria}
    for criterion, rows in now.criteria.items():
        outcome = outcomes[criterion]
        if outcome in ("failed", "missing"):
            kinds.setdefault(outcome, []).append(criterion)
        may_be_flaky = rows[0].flaky or len(rows) > 1  # This quick test spares most cases the next.
        if may_be_flaky and any(row.flaky or (outcome == "failed" and row.passed) for row in rows):
            kinds.setdefault("flaky", []).append(criterion)
        if outcome == "scored" and case.before.score(criterion) not in (None, now.score(criterion)):
            kinds.setdefault("moved", []).append(criterion)
    found = {*outcomes.values(), *kinds}
    if gravest := next((outcome for outcome in _GRAVEST_FIRST if outcome in found), None):
        kinds.setdefault(gravest, [])
    if len(kinds) > 1:
        case.kinds = {kind: list(dict.fromkeys(kinds[kind])) for kind in sorted(kinds, key=_RANK.__getitem__)}
    case.kind = next(iter(case.kinds))
