"""Decides one metric rule on one estimate: does it need a review, is there enough evidence, and does it hold?"""

import math

from evalpin.records.decision import Estimate, Finding, State
from evalpin.records.policy import GatePolicy, MetricRule

Reasons = tuple[str, ...]

_REASONS = {
    "min": ("lower_bound_meets_minimum", "upper_bound_below_minimum", "interval_overlaps_threshold"),
    "max": ("upper_bound_meets_maximum", "lower_bound_above_maximum", "interval_overlaps_threshold"),
    "observed_count": (
        "observed_failures_within_limit",
        "observed_failures_exceed_limit",
        "missing_could_change_outcome",
    ),
    "superiority": ("difference_above_zero", "difference_below_zero", "interval_overlaps_zero"),
    "non_inferiority": ("lower_bound_above_margin", "upper_bound_below_margin", "interval_overlaps_margin"),
    "equivalence": ("interval_within_margins", "interval_outside_margins", "interval_overlaps_margins"),
}
"""For each test, the reason when it passes, when it fails, and when it stays undecided."""


def decide_metric(policy: GatePolicy, rule: MetricRule, found: Estimate, objections: Reasons = ()) -> Finding:
    """Decides a rule on an estimate. `objections` are the reasons not to trust the metric's judges."""
    state: State
    found = found.corrected
    if reasons := _needs_review(policy, rule, found):
        state = "MANUAL_REVIEW"
    elif reasons := missing_evidence(rule, found) + _weak_evidence(policy, rule, found, objections):
        state = "INSUFFICIENT_EVIDENCE"
    else:
        state, reason = _weigh(rule, found)
        reasons = (reason,)
    return Finding(variant=found.variant, state=state, reasons=reasons)


def missing_evidence(rule: MetricRule, found: Estimate) -> Reasons:
    """The reasons that block whatever the policy's `block_on` says, and that no sign-off lifts."""
    return reasons_that_apply(
        no_observations=not found.observed,
        missingness_exceeds_policy=_exceeds(found.missing, found.eligible, rule.max_missing_fraction),
    )


def excludes_too_many(policy: GatePolicy, found: Estimate) -> bool:
    return _exceeds(found.excluded, found.eligible + found.excluded, policy.max_excluded_fraction)


def interval_tests(rule: MetricRule, lower: float | None, upper: float | None) -> tuple[bool, bool]:
    """Whether an interval passes the rule, and whether it fails it. An absent bound satisfies no test."""
    low, high = _oriented(rule, lower, upper)
    margin = rule.margin or 0.0
    if rule.min is not None:
        return low >= rule.min, high < rule.min
    if rule.max is not None:
        return high <= rule.max, low > rule.max
    if rule.kind == "superiority":
        return low > 0, high <= 0
    if rule.kind == "non_inferiority":
        return low >= -margin, high < -margin
    return -margin < low and high < margin, high <= -margin or low >= margin


def failing_distance(rule: MetricRule, found: Estimate) -> float:
    """How far a comparison's interval lies from the values that the rule allows."""
    low, high = _oriented(rule, found.lower, found.upper)
    return (max(-high, low) if rule.kind == "equivalence" else -high) - (rule.margin or 0.0)


def _oriented(rule: MetricRule, lower: float | None, upper: float | None) -> tuple[float, float]:
    low, high = -math.inf if lower is None else lower, math.inf if upper is None else upper
    return (-high, -low) if rule.direction == "max" else (low, high)


def _needs_review(policy: GatePolicy, rule: MetricRule, found: Estimate) -> Reasons:
    marks = () if rule.kind == "observed_count" else found.marks
    return reasons_that_apply(
        policy_requires_review=rule.requires_manual_review,
        unsupported_method="unsupported_method" in marks,
        unsupported_dependence_structure="unsupported_dependence_structure" in marks,
        approximate_method_not_permitted="approximate" in marks and not policy.allow_approximate_methods,
    )


def _weak_evidence(policy: GatePolicy, rule: MetricRule, found: Estimate, objections: Reasons) -> Reasons:
    by_interval, threshold = rule.kind != "observed_count", rule.threshold
    dropped = by_interval and "drops_missing" in found.marks and found.missing > 0
    unbounded = reasons_that_apply(missingness_unbounded=dropped and rule.max_missing_fraction is None)
    few_groups = found.groups is not None and found.groups < policy.min_clusters
    within_noise = threshold is not None and any(low <= threshold <= high for low, high in found.noise)
    others = reasons_that_apply(
        interval_unavailable=by_interval and found.lower is None and found.upper is None,
        insufficient_clusters=by_interval and few_groups,
        interval_monte_carlo_uncertain=within_noise,
        insufficient_support=found.eligible < (rule.min_support or 0),
        insufficient_observations=found.observed < (rule.min_observed or 0),
        exclusions_exceed_policy=excludes_too_many(policy, found),
    )
    return (*unbounded, *objections, *others)


def _weigh(rule: MetricRule, found: Estimate) -> tuple[State, str]:
    limit = "min" if rule.max is None else "max"
    passed, failed, undecided = _REASONS[rule.kind if rule.threshold is None else limit]
    if rule.max_failures is not None:
        failures = found.failures or 0
        at_worst = failures + found.missing - found.missing_failures
        passes, fails = at_worst <= rule.max_failures, failures > rule.max_failures
    else:
        passes, fails = interval_tests(rule, found.lower, found.upper)
        if None in (found.lower, found.upper) and rule.kind != "equivalence":
            undecided = "interval_unbounded"
    if passes:
        return "PASS", passed
    return ("FAIL", failed) if fails else ("INSUFFICIENT_EVIDENCE", undecided)


def _exceeds(part: int, whole: int, cap: float | None) -> bool:
    return cap is not None and whole > 0 and part / whole > cap


def reasons_that_apply(**reasons: bool) -> Reasons:
    return tuple(reason for reason, applies in reasons.items() if applies)
