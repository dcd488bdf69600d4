"""What a gate's rules say about which cases matter most."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from evalpin.policies.direction import direction_of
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
    ruled = {rule.metric for rule in policy.metric_rules}
    return Priorities(blocking, {name for name in ruled if direction_of(policy, name, "mean") < 0})
