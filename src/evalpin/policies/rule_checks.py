"""Checks one rule on each variant of a run, and corrects a family of rules for multiple comparisons."""

from dataclasses import dataclass, replace
from typing import Any

from evalpin.policies.judges.trust import (
    established_bias,
    includes_judge_error,
    judge_objections,
    with_judge_error,
)
from evalpin.policies.measurements import Measurements
from evalpin.policies.metrics import MAX_SCORE
from evalpin.policies.rules.fields import decide_field, field_values
from evalpin.policies.rules.fit import why_rule_does_not_fit
from evalpin.policies.rules.metric import decide_metric, failing_distance, missing_evidence
from evalpin.policies.samples import CaseValue, Sample
from evalpin.records.decision import Action, Estimate, Finding, GateFacts, State
from evalpin.records.policy import FieldRule, GatePolicy, MetricRule

ATTEMPT_SUCCEEDED = FieldRule(
    id="attempt_succeeded", field="framework_attempt.status", op="eq", value="succeeded"
)
NO_FAILURES = "no_failures:"
"""With a criterion after it, this is the id of a rule of the default gate."""

ACTIONS: tuple[Action, ...] = ("allow", "warn", "block")
"""From the mildest to the most severe."""

_GRAVITY: tuple[State, ...] = ("PASS", "INSUFFICIENT_EVIDENCE", "MANUAL_REVIEW", "FAIL")
_HIDES_FAILURE = "missing_could_hide_failure"


@dataclass
class RuleCheck:
    """How one rule ended on one variant."""

    finding: Finding
    estimate: Estimate | None = None
    sample: Sample | None = None
    value: Any = None
    lacks_evidence: bool = False
    """This always blocks, even where the finding only calls for a review."""
    look: int | None = None
    level: float | None = None
    """Under a policy with several looks, the one that made this check, and the level of its interval."""

    def action(self, policy: GatePolicy) -> Action:
        if self.lacks_evidence:
            return "block"
        return _action(policy, "FAIL" if _HIDES_FAILURE in self.finding.reasons else self.finding.state)


def gravest_of(checks: list[RuleCheck]) -> RuleCheck:
    return max(checks, key=lambda check: (_GRAVITY.index(check.finding.state), check.lacks_evidence))


def check_rules(measured: Measurements, facts: GateFacts) -> dict[str, list[RuleCheck]]:
    """The checks of each rule of the policy, or of the default gate, with its families corrected."""
    policy, values = measured.policy, field_values(facts, measured.header.native)
    if not policy.rules:
        return check_defaults(measured, values)
    by_rule = {rule.id: check_rule(measured, facts, values, rule) for rule in policy.rules}
    for family in policy.families:
        members = [rule for rule in policy.metric_rules if rule.id in family.rules]
        apply_holm(measured, facts, [(rule, check) for rule in members for check in by_rule[rule.id]])
    return by_rule


def check_rule(
    measured: Measurements, facts: GateFacts, values: dict[str, Any], rule: FieldRule | MetricRule
) -> list[RuleCheck]:
    """One check for each variant that the rule applies to. `values` are those that field rules read."""
    if isinstance(rule, FieldRule):
        finding = decide_field(rule, values)
        if measured.shortfall and rule.field.startswith(("native.", "usage.")) and finding.state == "PASS":
            # The framework's own figures leave out the cases that it never ran.
            finding = _undecided("approved_cases_missing")
            if _is_milder_than_failing(measured.policy, finding):
                finding = _hiding_a_failure(finding)
        return [RuleCheck(finding, value=values.get(rule.field))]
    measured = measured.for_rule(rule)
    if rule.compares and measured.baseline is None:
        return [RuleCheck(_undecided("no_baseline"))]
    return [_check_variant(measured, facts, rule, variant) for variant in measured.variants_of(rule)]


def check_defaults(measured: Measurements, values: dict[str, Any]) -> dict[str, list[RuleCheck]]:
    """The default gate: the attempt succeeded, a case was observed, and no case failed or is missing."""
    scored = [found for found in measured.metrics if not measured.candidate.metrics[found.id].is_measured]
    if any(found.observed for found in scored):
        observed = RuleCheck(Finding(state="PASS", reasons=("cases_observed",)))
    else:
        observed = RuleCheck(_undecided("no_observations"), lacks_evidence=True)
    succeeded = RuleCheck(decide_field(ATTEMPT_SUCCEEDED, values), value=values[ATTEMPT_SUCCEEDED.field])
    checks = {ATTEMPT_SUCCEEDED.id: [succeeded], "cases_observed": [observed]}
    for found in scored:
        lacks_scores = measured.accounts_for_cases and found.missing
        if (found.failures is not None or lacks_scores) and found.scope == "global" and found.eligible:
            rule = no_failures(found.id)
            finding = decide_metric(measured.policy, rule, found)
            checks.setdefault(rule.id, []).append(
                RuleCheck(finding, found, lacks_evidence=not found.observed)
            )
    return checks


def no_failures(criterion: str) -> MetricRule:
    return MetricRule(id=NO_FAILURES + criterion, kind="observed_count", metric=criterion, max_failures=0)


def apply_holm(measured: Measurements, facts: GateFacts, members: list[tuple[MetricRule, RuleCheck]]) -> None:
    """Decides a family's failing checks again, under Holm's correction. Each variant could fail by chance."""
    failing = {
        (-failing_distance(rule, check.estimate), rule.id, check.finding.variant): (rule, check, check.sample)
        for rule, check in members
        if check.finding.state == "FAIL" and check.estimate and check.sample
    }
    withheld = False
    for position, order in enumerate(sorted(failing), 1):
        rule, check, sample = failing[order]
        alpha = measured.policy.alpha / (len(members) - position + 1)
        check.estimate = _estimate(measured, facts, rule, sample, alpha)
        finding = decide_metric(measured.policy, rule, check.estimate)
        if withheld:
            finding = _undecided("family_correction_withheld", finding.variant)
        withheld = finding.state != "FAIL"
        check.finding = finding.replace(family_position=position, adjusted_level=1 - alpha)


def _check_variant(measured: Measurements, facts: GateFacts, rule: MetricRule, variant: str) -> RuleCheck:
    def no_evidence(reason: str, known: list[str] | None = None, found: Estimate | None = None) -> RuleCheck:
        return RuleCheck(_undecided(reason, variant), found, value=known, lacks_evidence=True)

    policy, metric = measured.policy, measured.candidate.metrics.get(rule.metric)
    if metric is None:
        return no_evidence("no_observations", measured.candidate.metric_ids)
    if rule.compares and not measured.comparable(metric):
        return no_evidence("no_observations")
    if rule.compares and not measured.judged_alike(metric):
        return no_evidence("judges_differ")
    sample, found = measured.measure(metric, variant, rule.scope, rule.compares, rule.replicates)
    if found.observed and why_rule_does_not_fit(policy, rule, metric, sample.replicated):
        return no_evidence("rule_does_not_fit_metric", found=found)
    if not sample.cases:
        side = measured.baseline if rule.compares and measured.baseline else measured.candidate
        return no_evidence("no_observations", side.variants, found)
    objections = judge_objections(policy, sample.judges, facts.validations)
    if includes_judge_error(policy, rule, sample):
        with_error = with_judge_error(measured, rule, sample, policy.alpha, facts.validations)
        found = with_error or found
        objections += () if with_error else ("evaluator_error_unmeasured",)
    elif measured.accounts_for_cases and metric.kind == "rate":
        found = found.replace(judge_bias=established_bias(rule, sample.judges, facts.validations))
    finding = decide_metric(policy, rule, found, objections)
    could_gain = measured.accounts_for_cases and not objections and _is_milder_than_failing(policy, finding)
    if could_gain and _could_fail(measured, facts, rule, sample, found):
        finding = _hiding_a_failure(finding)
    return RuleCheck(finding, found, sample, lacks_evidence=bool(missing_evidence(rule, found)))


def _estimate(
    measured: Measurements, facts: GateFacts, rule: MetricRule, sample: Sample, alpha: float
) -> Estimate:
    """The estimate that the rule weighs, at another level or for other cases than the run's own."""
    judged = includes_judge_error(measured.policy, rule, sample)
    with_error = with_judge_error(measured, rule, sample, alpha, facts.validations) if judged else None
    return with_error or measured.estimate(sample, alpha)


def _could_fail(
    measured: Measurements, facts: GateFacts, rule: MetricRule, sample: Sample, found: Estimate
) -> bool:
    """Whether the rule fails if all its missing cases have the lowest value, or all have the highest."""
    if not found.missing:
        return False
    if sample.metric.kind in ("roc_auc", "average_precision"):
        return True  # A missing case of a ranking has no label either, so nothing bounds its effect.
    for value in sample.span or (-MAX_SCORE, MAX_SCORE):
        failed = sample.metric.kind == "rate" and not rule.compares and value == 0
        cases = dict(sample.cases)
        for case_id, case in sample.cases.items():
            if case.value is None and not case.excluded:
                cases[case_id] = CaseValue(float(value), failed=failed, group=case.group)
        filled = _estimate(measured, facts, rule, replace(sample, cases=cases), measured.policy.alpha)
        if decide_metric(measured.policy, rule, filled.replace(judge_bias=found.judge_bias)).state == "FAIL":
            return True
    return False


def _is_milder_than_failing(policy: GatePolicy, finding: Finding) -> bool:
    """Whether the policy treats this undecided finding better than a FAIL, so that losing failures would pay."""
    undecided, failed = (ACTIONS.index(_action(policy, state)) for state in (finding.state, "FAIL"))
    return finding.state == "INSUFFICIENT_EVIDENCE" and undecided < failed


def _action(policy: GatePolicy, state: State) -> Action:
    if state in policy.block_on:
        return "block"
    return "warn" if state in policy.warn_on else "allow"


def _undecided(reason: str, variant: str = "") -> Finding:
    return Finding(variant=variant, state="INSUFFICIENT_EVIDENCE", reasons=(reason,))


def _hiding_a_failure(finding: Finding) -> Finding:
    return finding.replace(reasons=(*finding.reasons, _HIDES_FAILURE))
