"""What a gate's rules say about which cases matter most."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from evalpin.records.decision import RuleResult
from evalpin.records.policy import GatePolicy
from evalpin.records.scores import Outline, RankingMetric


class Blocking(NamedTuple):
    """The rows that a blocking rule reads."""

    criterion: str
    variant: str | None
    label: str | None
    """The rule's slice, as `name=value`."""


class Priorities(NamedTuple):
    blocking: Sequence[Blocking] = ()
    lower_is_better: Collection[str] = ()


def priorities(policy: GatePolicy, results: Sequence[RuleResult], outline: Outline) -> Priorities:
    blocks = {result.id for result in results if result.action == "block"}
    metrics = (*outline.metrics, *policy.metrics)
    ranked = {metric.id: metric.criterion for metric in metrics if isinstance(metric, RankingMetric)}
    blocking = [
        Blocking(
            ranked.get(rule.metric, rule.metric),
            rule.variant,
            None if rule.scope == "global" else rule.scope.removeprefix("slice/"),
        )
        for rule in policy.metric_rules
        if rule.id in blocks
    ]
    return Priorities(blocking, lower_is_better(policy))


def lower_is_better(policy: GatePolicy) -> set[str]:
    """The metrics that the policy bounds from above."""
    return {rule.metric for rule in policy.metric_rules if rule.max is not None or rule.direction == "max"}
