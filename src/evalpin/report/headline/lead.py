"""What a headline is about: the rule that decided the run, and the metrics that moved.

A metric moved only as far as its paired difference says. The two runs' own values may be over different cases,
and then they can rise while every case that both runs have got worse.
"""

import math
from typing import NamedTuple

from evalpin.policies.direction import Direction, is_measured
from evalpin.policies.explain import deciding_evidence
from evalpin.records.decision import Estimate, RuleResult
from evalpin.records.policy import Replicates
from evalpin.report.figures import metric_name, number
from evalpin.report.headline.unscored import unscored
from evalpin.report.run_report import RunReport

NOTABLE_SHARE = 0.1
"""A score that moves by this share of its range deserves a look, even if there are too few cases to be sure."""

_NO_CHANGE = 1e-12
"""Differences that cancel can leave this much behind."""


class Move(NamedTuple):
    """A metric's paired difference from a baseline."""

    change: Estimate
    amount: float
    direction: Direction
    level: float
    """The confidence level of its interval."""
    share: float
    """Its size, as a share of the metric's range, or else of the baseline's value."""
    baseline: str | None = None
    """The name of the baseline, if it is a rule's own."""
    replicates: Replicates = "mean"

    @property
    def is_worse(self) -> bool:
        # The tail of the paired differences lies above zero even where nothing but noise is at work.
        return self.amount * self.direction < 0 and self.change.kind != "quantile"

    @property
    def is_real(self) -> bool:
        """Whether its interval excludes zero."""
        return (self.change.lower or 0) > 0 or (self.change.upper or 0) < 0


class Lead(NamedTuple):
    """What a headline leads with. Each part can be absent."""

    rule: RuleResult | None
    """The gravest rule, if it did not pass."""
    evidence: Estimate | None
    """What that rule was decided on."""
    metric: Estimate | None
    """The run's own value of the leading metric."""
    move: Move | None
    others: list[Move]
    """The other moves that may be for the worse, the gravest first."""


def lead_of(report: RunReport) -> Lead:
    worse = setbacks(report)
    rule = next((rule for rule in report.rules if rule.state != "PASS"), None)
    if rule:
        evidence = deciding_evidence(rule)[0] if rule.evidence else None
        metric, move = (
            (report.now(evidence), _move_under(report, rule, evidence)) if evidence else (None, None)
        )
    elif worse:
        evidence, metric, move = None, report.now(worse[0].change), worse[0]
    else:
        evidence, (metric, move) = None, _without_setbacks(report)
    others = [other for other in worse if not move or _subject(other) != _subject(move)]
    return Lead(rule, evidence, metric, move, others)


def unwatched(report: RunReport) -> list[Move]:
    """The notable moves, perhaps for the worse, of metrics that no rule reads."""
    read = {
        (found.id, found.variant)
        for rule in report.rules
        for found in rule.evidence
        if found.scope == "global"
    }
    moves = [move for move in setbacks(report) if not move.baseline and _is_notable(move)]
    return [move for move in moves if (move.change.id, move.change.variant) not in read]


def overlooked(report: RunReport) -> list[str]:
    """The names of all that deserves a look although the gate may allow the run."""
    metrics = [*(move.change for move in unwatched(report)), *(one.metric for one in unscored(report))]
    return list(dict.fromkeys([*map(metric_name, metrics), *(rise.name for rise in report.rises)]))


def moved(move: Move) -> str:
    name, amount = f"`{metric_name(move.change)}`", number(abs(move.amount))
    against = f" against the baseline `{move.baseline}`" if move.baseline else ""
    if move.replicates != "mean":
        name += f" in {move.replicates} of a case's repeats"
    if move.change.kind == "quantile":
        return f"{name} of the paired changes is {number(move.amount, signed=True)}{against}"
    if not move.amount:
        return f"{name} held{against}"
    return f"{name} {'rose' if move.amount > 0 else 'fell'} by {amount}{against}"


def level_of(report: RunReport, rule: RuleResult | None = None) -> float:
    """The confidence level of a rule's interval, or of those that the decision lists."""
    looks = report.run.gate.looks if report.run.gate else ()
    own = rule and (rule.adjusted_level or rule.level)
    return own or (looks[-1].level if looks else report.policy.confidence_level)


def setbacks(report: RunReport) -> list[Move]:
    """The moves that may be for the worse, the gravest first."""
    moves = [_move(report, change) for change in report.run.differences if change.scope == "global"]
    for rule in report.rules:
        if (written := report.written(rule)) and written.baseline:
            moves += [_move_under(report, rule, found) for found in rule.evidence]
    worse = [move for move in moves if move and _is_setback(report, move)]
    return sorted(worse, key=lambda move: (not move.is_real, not move.is_worse, -move.share))


def _is_setback(report: RunReport, move: Move) -> bool:
    if move.direction == 0:
        return _is_notable(move) and move.change.kind != "quantile"
    # Times and costs differ a little in every run.
    return move.is_worse and (move.is_real or not is_measured(report.policy, move.change.id, report.outline))


def _is_notable(move: Move) -> bool:
    return move.is_real or move.share >= NOTABLE_SHARE


def _without_setbacks(report: RunReport) -> tuple[Estimate | None, Move | None]:
    """Picks the metric of the first rule that has one, or else the one with most failures."""
    for rule in report.rules:
        for found in rule.evidence:
            if (metric := report.now(found)) and metric.estimate is not None:
                return metric, _move_under(report, rule, found)
    metrics = [
        found for found in report.run.metrics if found.scope == "global" and found.estimate is not None
    ]
    metric = max(metrics, key=lambda found: found.failures or 0, default=None)
    return metric, _move(report, report.difference(metric)) if metric else None


def _move_under(report: RunReport, rule: RuleResult, found: Estimate) -> Move | None:
    """The difference that a rule weighed, or else that of its metric from the run's baseline."""
    written = report.written(rule)
    if not written or not written.compares or (rule.state == "PASS" and not written.baseline):
        return _move(report, report.difference(found))
    move = _move(report, found)
    return move and move._replace(
        level=level_of(report, rule), baseline=written.baseline, replicates=written.replicates
    )


def _move(report: RunReport, change: Estimate | None) -> Move | None:
    if not change or change.estimate is None:
        return None
    amount = change.estimate if abs(change.estimate) > _NO_CHANGE else 0.0
    scale = 1.0
    if change.span:
        scale = change.span[1]  # A difference runs from minus the metric's range to plus it.
    elif change.kind in ("mean", "quantile"):
        before = report.before(change)
        scale = abs(before.estimate or 0) if before else 0
    share = amount and (abs(amount) / scale if scale else math.inf)
    return Move(change, amount, report.direction(change), level_of(report), share)


def _subject(move: Move) -> tuple[str | None, ...]:
    return move.change.id, move.change.variant, move.change.scope, move.baseline, move.replicates
