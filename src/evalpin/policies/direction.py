"""Which way a metric is better."""

from typing import Literal

from evalpin.policies.metrics import define_metric
from evalpin.records.decision import MetricKind
from evalpin.records.policy import GatePolicy
from evalpin.records.scores import Outline

Direction = Literal[-1, 0, 1]
"""1 where more is better, -1 where less is, and 0 where nothing tells."""


def direction_of(
    policy: GatePolicy, metric: str, kind: MetricKind, outline: Outline | None = None
) -> Direction:
    """A rule that limits the metric on one side tells. Otherwise more passes are better, and less time or cost.

    A score that no such rule reads may be a loss as well as a merit.
    """
    sides: set[Direction] = {
        -1 if rule.max is not None or rule.direction == "max" else 1
        for rule in policy.metric_rules
        if rule.metric == metric and rule.kind != "equivalence" and rule.max_failures is None
    }
    if sides:
        return sides.pop() if len(sides) == 1 else 0
    if kind == "quantile" or is_measured(policy, metric, outline):
        return -1
    return 0 if kind == "mean" else 1


def is_measured(policy: GatePolicy, metric: str, outline: Outline | None = None) -> bool:
    """Whether the metric is about what cases took, such as time or money, and not about how they were scored."""
    declared = (*(outline.metrics if outline else ()), *policy.metrics)
    return any(entry.id == metric and define_metric(entry).is_measured for entry in declared)
