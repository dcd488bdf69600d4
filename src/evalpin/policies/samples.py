"""From score rows to samples: one value for each case, by metric, variant and slice."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import NamedTuple

from evalpin.policies.cases.accounts import DROPPED, NOT_RETURNED, NOT_RUN
from evalpin.policies.metrics import MAX_SCORE, Metric, define_metrics, infer_metric
from evalpin.records.policy import GatePolicy, Replicates
from evalpin.records.scores import GateInput, ScoreRow

GLOBAL = "global"


JudgeId = tuple[str, str, str | None]
"""A criterion, its judge, and the judge's version."""


class CaseValue(NamedTuple):
    """A case's value under one metric, over all its replicates. With no value it is missing or excluded."""

    value: float | None = None
    excluded: bool = False
    failed: bool = False
    flaky: bool = False
    label: bool | None = None
    group: str | None = None
    skipped: bool = False
    """Whether an excluded case did not run. Otherwise it ran, and the criterion does not apply to it."""
    repeats: tuple[float, ...] = ()
    """The value of each repeat, if there are several and none is missing."""

    @property
    def each_repeat(self) -> tuple[float, ...]:
        return self.repeats or (() if self.value is None else (self.value,))


CaseValues = dict[str, CaseValue]

_shared = lru_cache(maxsize=1024, typed=True)(CaseValue)
"""Makes a pass/fail `CaseValue`. Few distinct ones exist, and a cache is several times quicker than a new one."""


@dataclass(frozen=True)
class Sample:
    """The cases behind one estimate. A paired sample's values are the candidate's less the baseline's."""

    metric: Metric
    variant: str
    scope: str = GLOBAL
    cases: CaseValues = field(default_factory=dict)
    replicated: bool = False
    grouped: bool = False
    judges: frozenset[JudgeId] = frozenset()
    support: int = 0
    """With fewer eligible cases than this, the interval is withheld."""
    sides: "tuple[Sample, Sample] | None" = None
    """The candidate and the baseline, if this is a paired sample."""

    @cached_property
    def values(self) -> list[float]:
        return sorted(case.value for case in self.cases.values() if case.value is not None)

    @cached_property
    def excluded(self) -> int:
        return sum(case.excluded for case in self.cases.values())

    @property
    def missing(self) -> int:
        return len(self.cases) - len(self.values) - self.excluded

    @property
    def span(self) -> tuple[float, float] | None:
        if self.sides is None or self.metric.span is None:
            return self.metric.span
        low, high = self.metric.span
        return low - high, high - low


class RunSamples:
    """The samples of one run under a policy. Each is made when it is first asked for."""

    def __init__(self, policy: GatePolicy, gate_input: GateInput) -> None:
        self.outline = gate_input.header.outline
        self._rows: dict[str, dict[str, list[ScoreRow]]] = defaultdict(lambda: defaultdict(list))
        by_criterion: dict[str, list[ScoreRow]] = defaultdict(list)
        for row in gate_input.rows:
            self._rows[row.variant][row.criterion].append(row)
            by_criterion[row.criterion].append(row)
        self.variants = sorted(self._rows) or [""]
        declared = {criterion.id for criterion in self.outline.criteria}
        found = [infer_metric(name, by_criterion[name]) for name in sorted(by_criterion.keys() - declared)]
        self.metrics = define_metrics(policy, self.outline, found)
        self.metric_ids = sorted(self.metrics)
        self._samples: dict[tuple[str, str], Sample] = {}
        self._slices: dict[tuple[str, str], dict[str | None, list[str]]] = {}

    def sample(self, metric: Metric, variant: str, scope: str = GLOBAL) -> Sample:
        if (metric.id, variant) not in self._samples:
            self._samples[metric.id, variant] = self._gather(metric, variant)
        whole = self._samples[metric.id, variant]
        if scope == GLOBAL:
            return whole
        name, value = split_scope(scope)
        members = self._slice(name, variant)
        cases = {case: whole.cases[case] for case in members.get(value, ()) if case in whole.cases}
        # A missing case with no slice value counts in every slice, since its error may have cost it its
        # metadata. A suite that declares its criteria loses only the metadata of cases that it did not return.
        unplaced: Iterable[str] = members.get(None, ())
        if self.outline.criteria:
            unplaced = [case_id for case_id in unplaced if case_id in self._not_returned]
        for case_id in unplaced:
            if (case := whole.cases.get(case_id)) and case.value is None and not case.excluded:
                cases[case_id] = case
        return replace(whole, scope=scope, cases=cases, support=self.outline.min_slice_support or 0)

    def variants_with(self, metric: Metric) -> Sequence[str]:
        """The variants that have rows for a metric, in order. Its sample of any other is empty."""
        return self.variants if metric.is_measured else self._variants_by_criterion.get(metric.source, ())

    def scopes(self, variant: str) -> list[str]:
        """The scope of each value of each declared slice."""
        return [
            f"slice/{name}={value}"
            for name in self.outline.slices or ()
            for value in sorted(value for value in self._slice(name, variant) if value is not None)
        ]

    def judges_by_case(self, criterion: str, variant: str) -> dict[str, frozenset[JudgeId]]:
        """For each case that has a verdict or a score under this criterion, those who judged it."""
        judged: dict[str, list[ScoreRow]] = defaultdict(list)
        for row in self._rows_of(criterion, variant):
            if row.outcome not in ("missing", "excluded"):
                judged[row.case_id].append(row)
        return {case_id: judges_of(rows) for case_id, rows in judged.items()}

    def criteria_behind(self, criterion: str, variant: str) -> set[str]:
        """The judged criteria that went into the verdicts of this one."""
        return {name for row in self._rows_of(criterion, variant) if row.rests_on for name in row.rests_on}

    @cached_property
    def _variants_by_criterion(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for variant in self.variants:
            for criterion in self._rows.get(variant, ()):
                found[criterion].append(variant)
        return found

    @cached_property
    def _not_returned(self) -> set[str]:
        rows = (row for variant in self.variants for row in self._variant_rows(variant))
        return {row.case_id for row in rows if row.error in (NOT_RETURNED, DROPPED, NOT_RUN)}

    def _rows_of(self, criterion: str, variant: str) -> list[ScoreRow]:
        return self._rows.get(variant, {}).get(criterion, [])

    def _variant_rows(self, variant: str) -> Iterator[ScoreRow]:
        return (row for rows in self._rows.get(variant, {}).values() for row in rows)

    def _slice(self, name: str, variant: str) -> dict[str | None, list[str]]:
        """The cases with each value of a slice. Those with no value are under None."""
        if (name, variant) not in self._slices:
            values: dict[str, set[str | None]] = defaultdict(set)
            for row in self._variant_rows(variant):
                values[row.case_id].add(_slice_value(row, name))
            members = self._slices[name, variant] = defaultdict(list)
            for case, found in values.items():
                if len(found) > 1:
                    found.discard(None)  # another row of the case has a value
                for value in found:
                    members[value].append(case)
        return self._slices[name, variant]

    def _gather(self, metric: Metric, variant: str) -> Sample:
        if metric.is_measured:
            rows = list(self._usage_rows(metric.source, variant))
            if metric.span and any((row.score or 0) > metric.span[1] for row in rows):
                metric = metric._replace(span=None)  # An interval would rest on a bound that is false.
        else:
            rows = self._rows_of(metric.source, variant)
        cases = {row.case_id: _observe(metric, row) for row in rows}
        replicated = len(cases) < len(rows)
        if replicated:
            replicates: dict[str, list[CaseValue]] = defaultdict(list)
            for row in sorted(rows, key=attrgetter("replicate")):
                replicates[row.case_id].append(_observe(metric, row))
            cases = {name: _combine_replicates(found) for name, found in replicates.items()}
        return Sample(
            metric,
            variant,
            cases=cases,
            replicated=replicated,
            grouped=any(row.group_id is not None for row in rows),
            judges=judges_of(rows) | self._judges_behind(rows, variant),
        )

    def _judges_behind(self, rows: list[ScoreRow], variant: str) -> frozenset[JudgeId]:
        """The judges whose verdicts went into these overall verdicts, which therefore count as judged too."""
        parts = {(row.case_id, name) for row in rows if row.rests_on for name in row.rests_on}
        if not parts:
            return frozenset()
        return judges_of(row for row in self._variant_rows(variant) if (row.case_id, row.criterion) in parts)

    def _usage_rows(self, column: str, variant: str) -> Iterator[ScoreRow]:
        """One row for each repeat of a case, with `column` as its score. The rows of its criteria all repeat it."""
        repeats: dict[tuple[str, int], list[ScoreRow]] = defaultdict(list)
        for row in self._variant_rows(variant):
            repeats[row.case_id, row.replicate].append(row)
        # A suite that declares its criteria runs every case and reports usage only where that succeeded.
        # Elsewhere the short time of a skipped or crashed case would pass for speed.
        trusted = bool(self.outline.criteria)
        for (case, replicate), rows in repeats.items():
            ran = [row for row in rows if trusted or row.excluded is None or row.not_applicable]
            ended = trusted or any(row.error is None for row in ran)
            usage = [value for row in ran if ended and (value := getattr(row, column)) is not None]
            yield ScoreRow(
                case,
                column,
                replicate=replicate,
                score=max(usage, default=None),
                excluded=None if ran else "skipped",
                group_id=min((row.group_id for row in rows if row.group_id is not None), default=None),
            )


def pair(candidate: Sample, baseline: Sample, *, skips_are_missing: bool) -> Sample:
    """The differences on the baseline's cases. A case that the candidate lacks is missing; a new one is left out."""
    cases, dropped = {}, CaseValue()
    make = _shared if baseline.metric.kind == "rate" else CaseValue
    for name, old in baseline.cases.items():
        new = candidate.cases.get(name, dropped)
        if new.skipped and skips_are_missing:
            new = dropped
        if new.excluded or old.excluded:
            cases[name] = CaseValue(excluded=True)
        elif new.value is None or old.value is None or new.label != old.label:
            cases[name] = CaseValue()
        elif baseline.metric.kind == "quantile" and (new.repeats or old.repeats):
            # Each repeat is set against each of the baseline's, so more repeats do not change what is measured.
            gaps = [now - before for now in new.each_repeat for before in old.each_repeat]
            cases[name] = CaseValue(new.value - old.value, repeats=tuple(gaps))
        else:
            cases[name] = make(new.value - old.value, False, False, new.flaky or old.flaky, new.label)
    return replace(
        baseline,
        metric=baseline.metric if candidate.metric.span else candidate.metric,
        variant=candidate.variant,
        cases=cases,
        replicated=candidate.replicated or baseline.replicated,
        grouped=candidate.grouped or baseline.grouped,
        judges=candidate.judges | baseline.judges,
        sides=(candidate, baseline),
    )


def as_one_verdict(sample: Sample, replicates: Replicates, count: int) -> Sample:
    """Each case passes if `all` or `any` of its first `count` repeats do. One with fewer is missing."""
    cases = {}
    for name, case in sample.cases.items():
        verdicts = case.each_repeat[:count]
        if len(verdicts) == count:
            passed = all(verdicts) if replicates == "all" else any(verdicts)
            cases[name] = case._replace(value=float(passed), failed=not passed, repeats=())
        else:
            cases[name] = case._replace(value=None, failed=case.failed and replicates == "all", repeats=())
    return replace(sample, cases=cases, replicated=False)


def judges_of(rows: Iterable[ScoreRow]) -> frozenset[JudgeId]:
    return frozenset((row.criterion, row.judge, row.judge_version) for row in rows if row.judge is not None)


def split_scope(scope: str) -> tuple[str, str]:
    """The name and the value in `slice/NAME=VALUE`."""
    name, _, value = scope.removeprefix("slice/").partition("=")
    return name, value


def _observe(metric: Metric, row: ScoreRow) -> CaseValue:
    """The value of one row. It is missing if the row does not hold what the metric needs."""
    if row.excluded is not None:
        return CaseValue(excluded=True, skipped=not row.not_applicable)
    if row.error is None:
        if metric.kind == "rate":
            if row.passed is not None:
                return _shared(float(row.passed), False, not row.passed, row.flaky, None, row.group_id)
        elif row.score is not None and abs(row.score) <= MAX_SCORE:
            if metric.kind in ("roc_auc", "average_precision"):
                if row.label is not None:
                    return CaseValue(row.score, label=row.label, group=row.group_id)
            elif metric.span is None or metric.span[0] <= row.score <= metric.span[1]:
                return CaseValue(row.score, failed=row.passed is False, group=row.group_id)
    return CaseValue(group=row.group_id)


def _combine_replicates(replicates: list[CaseValue]) -> CaseValue:
    """One value for all replicates of a case: their mean. They are not independent, so they count as one case.

    An excluded replicate stands beside one that counts only under revision 1: `account_for_cases` removes it.
    """
    if any(case.excluded for case in replicates):
        return CaseValue(excluded=True, skipped=all(case.skipped for case in replicates))
    values = [case.value for case in replicates if case.value is not None]
    labels = {case.label for case in replicates}
    complete = len(values) == len(replicates) and len(labels) == 1
    failures = sum(case.failed for case in replicates)
    return CaseValue(
        value=mean(values) if complete else None,
        failed=failures > 0,
        flaky=0 < failures < len(values) or any(case.flaky for case in replicates),
        label=labels.pop() if complete else None,
        group=min((case.group for case in replicates if case.group is not None), default=None),
        repeats=tuple(values) if complete else (),
    )


def mean(values: list[float]) -> float:
    """A mean that does not depend on the order of the values, and that rounding never takes out of their range."""
    return min(max(math.fsum(values) / len(values), min(values)), max(values))


def _slice_value(row: ScoreRow, name: str) -> str | None:
    if not name.startswith("metadata."):
        return (row.slices or {}).get(name)
    value = (row.metadata or {}).get(name.removeprefix("metadata."))
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value) if isinstance(value, int | float) else None
