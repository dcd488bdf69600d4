"""The metrics that lack scores which the baseline has. No paired difference shows such a loss."""

from collections.abc import Iterator
from typing import NamedTuple

from evalpin.phrases import counted
from evalpin.policies.cases.lists import from_groups
from evalpin.policies.direction import is_measured
from evalpin.records.decision import Estimate
from evalpin.report.figures import metric_name
from evalpin.report.run_report import RunReport

NOTABLE_LOSS = 0.1
"""A metric deserves a look if it has no score for this share of the cases that the baseline scored."""


class Unscored(NamedTuple):
    metric: Estimate
    cases: int
    scored_before: int
    has_vanished: bool

    @property
    def phrase(self) -> str:
        name, before = f"`{metric_name(self.metric)}`", counted(self.scored_before, "case")
        if self.has_vanished:
            return f"{name} is no longer reported, although the baseline scored {before} on it"
        return f"{name} has no score for {self.cases:,} of the {before} that the baseline scored"


def unscored(report: RunReport) -> list[Unscored]:
    """The notable losses, the largest share first."""
    found = [one for one in _losses(report) if one.cases >= NOTABLE_LOSS * one.scored_before]
    return sorted(found, key=lambda one: -one.cases / one.scored_before)


def _losses(report: RunReport) -> Iterator[Unscored]:
    for metric in report.metrics:
        before = report.before(metric)
        if metric.scope != "global" or not before or not before.observed:
            continue
        if is_measured(report.policy, metric.id, report.outline):  # A run from a tape has no latency.
            continue
        change = report.difference(metric)
        cases = before.observed - (change or metric).observed - _left_out_on_purpose(report, before)
        if report.run.gate and report.run.gate.not_run:  # A case whose turn had not come is not lost.
            cases = min(cases, metric.missing)
        yield Unscored(metric, cases, before.observed, has_vanished=not report.now(metric))


def _left_out_on_purpose(report: RunReport, before: Estimate) -> int:
    """How many cases of the baseline's metric the lock has given up, or the CI job left unpaired as new ones."""
    approved, gate = report.candidate.approved, report.run.gate
    case_ids = set(gate.facts.unpaired.get("", ())) if gate else set()
    case_ids.update(case_id for case_id, _, _ in from_groups(approved.dropped if approved else ()))
    scores = report.baseline.gate_input if case_ids and report.baseline else None
    scored = (
        {row.case_key for row in scores.rows if row.outcome not in ("excluded", "missing")}
        if scores
        else set()
    )
    return sum((case_id, before.id, before.variant) in scored for case_id in case_ids)
