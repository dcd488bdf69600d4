"""What would settle a rule whose interval overlaps its limit: more cases, more repeats, or another kind of rule."""

import math

from evalpin.policies.intervals.binomial import lowest_rate
from evalpin.policies.metrics import define_metric
from evalpin.policies.power.cases_needed import (
    DEFAULT_POWER,
    MAX_CASES,
    Assumption,
    chance_to_pass,
    rough_cases,
)
from evalpin.policies.power.expected import cases_needed_with_looks
from evalpin.policies.rules.metric import interval_tests
from evalpin.policies.sequential.schedule import plan_looks
from evalpin.records.decision import Estimate
from evalpin.records.policy import GatePolicy, MetricRule

EXACT_ADVICE_PAIRS = 5000
"""Planning a paired rule takes up to a second. Past this many pairs for all such rules, advice is rough."""


def advise(policy: GatePolicy, rule: MetricRule, found: Estimate) -> str:
    if found.kind == "quantile" and None in (found.lower, found.upper):
        return _bound_a_quantile(policy.at_share(plan_looks(policy, found.eligible)[-1].share), rule, found)
    if found.kind == "rate" and (rule.min == 1 or rule.max == 0):
        hint = "; to demand that these cases all pass, write max_failures: 0" if rule.min == 1 else ""
        return f"no number of cases can prove a rate of exactly {rule.threshold:g}{hint}"
    truth = Assumption.as_observed(found)
    if truth is None:
        return "more independent cases would narrow the interval"
    repeats = _more_repeats(policy, rule, found, truth) if policy.version > 1 else ""
    return repeats + _more_cases(policy, rule, truth) + _count_rule(policy, rule, found)


def why_hopeless(policy: GatePolicy, rule: MetricRule, truth: Assumption, power: float) -> str:
    """Why `cases_needed` has no answer."""
    if not interval_tests(rule, truth.mean, truth.mean)[0]:
        return f"a true value of {truth.mean:.4g} does not meet the rule, so more cases would not pass it"
    if truth.missing and rough_cases(policy, rule, truth._replace(missing=0.0), power):
        share = f"{truth.missing:.1%}"
        return f"with {share} of cases missing, more cases would not pass it; find out why they are missing first"
    return f"a true value of {truth.mean:.4g} is too close to the limit for {MAX_CASES:,} cases to pass it"


def _more_repeats(policy: GatePolicy, rule: MetricRule, found: Estimate, truth: Assumption) -> str:
    """Tells noise within cases, which repeats cure, from differences between cases, which only more cases do."""
    if not interval_tests(rule, truth.mean, truth.mean)[0]:
        return ""
    if not found.repeat_noise:
        could_be_noise = (
            found.gained and found.lost and rule.replicates == "mean" and not policy.max_replicates
        )
        return (
            "cases flipped both ways, and max_replicates would show if that is noise; "
            if could_be_noise
            else ""
        )
    variance, noise = truth.deviation**2, sum(found.repeat_noise)
    calm = truth._replace(deviation=math.sqrt(max(variance - noise, 0.0)))
    last_look = policy.at_share(plan_looks(policy, found.eligible)[-1].share)
    if not noise or chance_to_pass(last_look, rule, calm, found.eligible) < 0.5:
        return "there are too few cases, which more repeats would not cure; "
    whose = " and run the baseline again with --full" if rule.compares else ""
    return (
        f"{noise / max(variance, noise):.0%} of the spread is noise within cases, which repeats cure: "
        f"raise max_replicates{whose}; or else, "
    )


def _more_cases(policy: GatePolicy, rule: MetricRule, truth: Assumption) -> str:
    rough = rough_cases(policy, rule, truth, DEFAULT_POWER)
    comparisons = sum(other.compares for other in policy.metric_rules)
    if rough and rule.compares and truth.binary and rough * comparisons > EXACT_ADVICE_PAIRS:
        rounded = float(f"{rough:.2g}")
        return f"it needs roughly {rounded:,.0f} cases; `evalpin plan` gives the exact number"
    need = cases_needed_with_looks(policy, rule, truth, DEFAULT_POWER)
    if need is None:
        return why_hopeless(policy, rule, truth, DEFAULT_POWER)
    return f"if results stay like these, {need.cases:,} cases pass it with {DEFAULT_POWER:.0%} probability"


def _count_rule(policy: GatePolicy, rule: MetricRule, found: Estimate) -> str:
    """Suggests a count rule if these cases could not clear the minimum even by all passing."""
    cases = found.eligible
    if found.kind != "rate" or rule.min is None or lowest_rate(cases, cases, policy.alpha / 2) >= rule.min:
        return ""
    allowed = math.floor((1 - rule.min) * cases + 1e-9)
    return f"; {cases:,} can never clear it, so to judge only these write max_failures: {allowed}"


def _bound_a_quantile(policy: GatePolicy, rule: MetricRule, found: Estimate) -> str:
    q = next((define_metric(entry).quantile for entry in policy.metrics if entry.id == rule.metric), None)
    if q is None or found.missing:
        return "a quantile has no bound on one side until there are more cases, with few missing"
    cases = math.ceil(math.log(policy.alpha / 2) / math.log(max(q, 1 - q)))
    return f"this quantile has both bounds only from {cases:,} cases on"
