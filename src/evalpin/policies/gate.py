"""The gate: what the checks of all of a policy's rules come to together."""

from collections.abc import Mapping, Sequence
from typing import Literal

from evalpin.policies.measurements import Evidence, Measurements
from evalpin.policies.rule_checks import ACTIONS, NO_FAILURES, RuleCheck, check_rules, gravest_of
from evalpin.policies.rules.metric import excludes_too_many, reasons_that_apply
from evalpin.records.approved import ApprovedCases
from evalpin.records.decision import Estimate, GateDecision, GateFacts, RuleResult, State
from evalpin.records.policy import GatePolicy
from evalpin.records.scores import GateInput


def measure(policy: GatePolicy, gate_input: GateInput) -> tuple[Estimate, ...]:
    """The metrics that a decision would list."""
    return Measurements(policy, gate_input).metrics


def decide(
    policy: GatePolicy,
    facts: GateFacts,
    candidate: GateInput | None,
    baseline: GateInput | None,
    approved: ApprovedCases | None = None,
    baselines: Mapping[str, GateInput] = {},
) -> GateDecision:
    """Decides under the revision of the gate that `facts` names. The other arguments are what its digests name.

    It never raises for evidence that does not fit the policy: such a rule blocks, and says why.
    """
    baseline = baseline and _without(baseline, facts.unpaired.get(""))
    baselines = {name: _without(rows, facts.unpaired.get(name)) for name, rows in baselines.items()}
    evidence = Evidence(candidate, baseline, approved, baselines)
    if policy.has_looks or (candidate and candidate.header.sampling):
        from evalpin.policies.sequential.looking import take_looks

        taken = take_looks(policy, facts, evidence)
        decision = _decision(policy, facts, taken.measured, taken.by_rule, unfinished=taken.goes_on)
        return decision.replace(looks=taken.looks, not_run=taken.not_run, goes_on=taken.goes_on)
    measured = Measurements.of(policy, facts, evidence)
    return _decision(policy, facts, measured, check_rules(measured, facts))


def _without(gate_input: GateInput, case_ids: Sequence[str] | None) -> GateInput:
    if not case_ids:
        return gate_input
    left_out = set(case_ids)
    return gate_input._replace(rows=[row for row in gate_input.rows if row.case_id not in left_out])


def _decision(
    policy: GatePolicy,
    facts: GateFacts,
    measured: Measurements,
    by_rule: Mapping[str, list[RuleCheck]],
    unfinished: bool = False,
) -> GateDecision:
    results = tuple(_rule_result(policy, facts, rule_id, checks) for rule_id, checks in by_rule.items())
    all_checks = [check for checks in by_rule.values() for check in checks]
    reasons = _gate_reasons(policy, facts, measured.metrics, all_checks, unfinished)
    blocking = {check.finding.state for check in all_checks if check.action(policy) == "block"}
    blocks = bool(blocking or reasons)
    warns = any(result.action == "warn" for result in results)
    unless_blocked: Literal["warn", "pass"] = "warn" if warns else "pass"
    return GateDecision(
        facts=facts,
        decision="block" if blocks else unless_blocked,
        cause=_cause(facts, blocking) if blocks else None,
        reasons=reasons,
        rules=results,
        metrics=measured.metrics,
        differences=measured.differences() if measured.has_run else (),
    )


def _rule_result(policy: GatePolicy, facts: GateFacts, rule_id: str, checks: list[RuleCheck]) -> RuleResult:
    """A rule takes the state of its gravest variant."""
    gravest = gravest_of(checks)
    state = gravest.finding.state
    explaining = [
        gravest,
        *(check for check in checks if check.lacks_evidence or check.finding.state == state),
    ]
    counts = any(rule.id == rule_id and rule.kind == "observed_count" for rule in policy.metric_rules)
    counts_by_default = not policy.rules and rule_id.startswith(NO_FAILURES)
    return RuleResult(
        id=rule_id,
        state=state,
        reasons=tuple(dict.fromkeys(reason for check in explaining for reason in check.finding.reasons)),
        action=max((check.action(policy) for check in checks), key=ACTIONS.index),
        evidence=tuple(check.estimate for check in checks if check.estimate),
        findings=tuple(check.finding for check in checks) if len(checks) > 1 else (),
        value=gravest.value,
        scope=f"observed_suite:{facts.parts.framework_definition}" if counts or counts_by_default else None,
        family=next((family.id for family in policy.families if rule_id in family.rules), None),
        family_position=gravest.finding.family_position,
        adjusted_level=gravest.finding.adjusted_level,
        look=gravest.look,
        level=gravest.level,
    )


def _gate_reasons(
    policy: GatePolicy,
    facts: GateFacts,
    metrics: tuple[Estimate, ...],
    checks: list[RuleCheck],
    unfinished: bool,
) -> tuple[str, ...]:
    """The reasons that block the gate as a whole, whatever the policy's `block_on` says."""
    observed = any(found.observed for found in metrics)
    excludes = any(excludes_too_many(policy, found) for found in metrics if found.scope == "global")
    return reasons_that_apply(
        broken_attempt=facts.status != "succeeded",
        missing_evidence=unfinished or not observed or any(check.lacks_evidence for check in checks),
        no_baseline=all(check.finding.reasons == ("no_baseline",) for check in checks),
        # Metric rules apply this cap themselves. Without any, it holds for every metric.
        exclusions_exceed_policy=excludes and not policy.metric_rules,
    )


def _cause(facts: GateFacts, blocking: set[State]) -> Literal["broken", "failed", "review", "undecided"]:
    if facts.status != "succeeded":
        return "broken"
    if "FAIL" in blocking:
        return "failed"
    return "review" if "MANUAL_REVIEW" in blocking else "undecided"
