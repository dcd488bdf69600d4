"""Whether a policy's rules fit the metrics that they name."""

import math
from collections.abc import Mapping

from evalpin.errors import ConfigError, suggest
from evalpin.policies.measurements import Measurements
from evalpin.policies.metrics import Metric, define_metric, define_metrics
from evalpin.policies.samples import GLOBAL, split_scope
from evalpin.records.policy import GatePolicy, MetricRule
from evalpin.records.scores import GateInput, Outline, RankingMetric

MAX_RULE_CHECKS = 100_000
"""A rule that names no variant is decided for each one, also for those that lack its metric."""

CONDITIONAL = "conditional_exact_paired_difference@1"


def check_policy(policy: GatePolicy, outline: Outline) -> None:
    """Refuses what is known to be wrong before a run. With no declared criteria, any metric may turn up."""
    metrics = define_metrics(policy, outline)
    declared = define_metrics(GatePolicy(), outline)
    rankings = [criterion.id for criterion in outline.criteria if criterion.kind == "ranking"]
    for entry in policy.metrics:
        if entry.id in declared and declared[entry.id] != define_metric(entry):
            raise ConfigError(f"the policy's metric {entry.id!r} has the id of another metric of the suite")
        if isinstance(entry, RankingMetric) and outline.criteria and entry.criterion not in rankings:
            raise ConfigError(
                f"the policy's metric {entry.id!r} needs a ranking criterion, and {entry.criterion!r} is not "
                f"one; {suggest(entry.criterion, rankings)}"
            )
    for rule in policy.metric_rules:
        if rule.metric not in metrics and outline.criteria:
            _refuse(rule, f"unknown metric {rule.metric!r}; {suggest(rule.metric, metrics)}")
        _refuse(rule, _undeclared_slice(rule, outline))
        if rule.metric in metrics:
            _refuse(rule, why_rule_does_not_fit(policy, rule, metrics[rule.metric]))


def check_evidence(
    policy: GatePolicy,
    candidate: GateInput,
    baseline: GateInput | None,
    variants: Mapping[str, str] = {},
    baselines: Mapping[str, GateInput] = {},
) -> None:
    """Refuses rules that do not fit evidence which exists already. `decide` blocks on the same faults."""
    check_policy(policy, candidate.header.outline)
    _check_size(policy, candidate)
    if not policy.metric_rules:
        return
    whole = Measurements(policy, candidate, baseline, variants, baselines=baselines)
    for rule in policy.metric_rules:
        measured = whole.for_rule(rule)
        metric = measured.candidate.metrics.get(rule.metric)
        # Samples cost time, so they are made only for a rule that may not fit.
        if metric and _problem(measured, rule, metric, replicated=True):
            samples = [measured.candidate.sample(metric, variant) for variant in measured.variants_of(rule)]
            if any(sample.values for sample in samples):
                _refuse(rule, _problem(measured, rule, metric, any(sample.replicated for sample in samples)))


def _check_size(policy: GatePolicy, candidate: GateInput) -> None:
    for_each = len(policy.metrics) + sum(rule.variant is None for rule in policy.metric_rules)
    variants = len({row.variant for row in candidate.rows}) if for_each else 0
    if for_each * variants > MAX_RULE_CHECKS:
        raise ConfigError(
            f"the policy has {for_each:,} rules and metrics for each of {variants:,} variants, which is more "
            f"than the limit of {MAX_RULE_CHECKS:,} in all; give each rule its `variant`"
        )


def _problem(measured: Measurements, rule: MetricRule, metric: Metric, replicated: bool) -> str | None:
    problem = why_rule_does_not_fit(measured.policy, rule, metric, replicated)
    if problem or not rule.compares or measured.baseline is None:
        return problem
    if metric.id in measured.baseline.metrics and not measured.comparable(metric):
        return f"the two runs define {metric.id!r} differently, so they cannot be compared on it"
    return _undeclared_slice(rule, measured.baseline.outline, "the baseline")


def why_rule_does_not_fit(
    policy: GatePolicy, rule: MetricRule, metric: Metric, replicated: bool = False
) -> str | None:
    """Why the rule cannot be decided on such a metric, or None if it can."""
    if rule.max_failures is not None and metric.kind != "rate":
        return f"max_failures needs a pass/fail metric, and {metric.id!r} is not one; use min or max"
    if rule.replicates != "mean" and metric.kind != "rate":
        return f"replicates: {rule.replicates} needs a pass/fail metric, and {metric.id!r} is not one"
    low, high = metric.span or (-math.inf, math.inf)
    if rule.threshold is not None and not low <= rule.threshold <= high:
        return f"the threshold {rule.threshold:g} is outside the range of {metric.id!r}, {low:g} to {high:g}"
    averaged = metric.kind == "mean" or (metric.kind == "rate" and replicated and rule.replicates == "mean")
    if rule.compares and policy.difference_method == CONDITIONAL and averaged:
        return f"{CONDITIONAL} compares only pass/fail metrics without replicates"
    return None


def _undeclared_slice(rule: MetricRule, outline: Outline, owner: str = "the suite") -> str | None:
    name, _ = split_scope(rule.scope)
    is_known = name.startswith("metadata.") if outline.slices is None else name in outline.slices
    if rule.scope == GLOBAL or is_known:
        return None
    return f"{owner} does not declare the slice {name!r}; {suggest(name, outline.slices or ['metadata.KEY'])}"


def _refuse(rule: MetricRule, problem: str | None) -> None:
    if problem:
        raise ConfigError(f"the policy's rule {rule.id!r}: {problem}")
