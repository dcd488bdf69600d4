"""Takes a run's looks in turn: which results stand, which must wait for later looks, and whether the run goes on."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from evalpin.policies.intervals.binomial import clopper_pearson
from evalpin.policies.measurements import Evidence, Measurements
from evalpin.policies.rule_checks import RuleCheck, check_rule, check_rules, gravest_of
from evalpin.policies.rules.fields import field_values
from evalpin.policies.samples import Sample
from evalpin.policies.sequential.evidence import Stage, stages_of
from evalpin.policies.sequential.overlap import with_overlap
from evalpin.policies.sequential.schedule import at_look, waits_for_last_round
from evalpin.records.decision import GateFacts, LookResult, RuleAtLook
from evalpin.records.policy import FieldRule, GatePolicy, MetricRule

AWAITS_CASES = "awaits_all_cases"
AWAITS_REPEATS = "awaits_all_repeats"
CASES_NOT_RUN = "cases_not_run"

_SETTLED = ("PASS", "FAIL")
_TOTALS = ("usage.", "native.")


class LooksTaken(NamedTuple):
    """Where the rules stand after the last look that a run took."""

    measured: Measurements
    by_rule: dict[str, list[RuleCheck]]
    looks: tuple[LookResult, ...]
    not_run: int
    goes_on: bool


def take_looks(policy: GatePolicy, facts: GateFacts, evidence: Evidence) -> LooksTaken:
    progress = {rule.id: _Progress(rule) for rule in policy.rules}
    sampling = evidence.candidate.header.sampling if evidence.candidate else None
    per_round = sampling.repeats if sampling else 1
    looks = []
    for number, stage in enumerate(stages_of(policy, facts, evidence), 1):
        rules = at_look(policy, number, stage.cases_to_come > 0)
        measured = Measurements.of(rules, facts, stage.evidence, stage.look.share)
        by_rule = check_rules(measured, facts)
        for rule in policy.rules:
            own, checks = measured, by_rule[rule.id]
            if not _is_decided_once(policy, rule, checks, per_round):
                progress[rule.id].spent += stage.look.share
            elif not stage.cases_to_come:
                # No other look can settle this rule, so this one takes all the risk that the rule has left.
                share = max(1 - progress[rule.id].spent, stage.look.share)
                own = Measurements.of(rules, facts, stage.evidence, share)
                checks = check_rule(own, facts, field_values(facts, own.header.native), rule)
            by_rule[rule.id] = progress[rule.id].advance(own, stage, number, checks)
        standing = tuple(progress[rule.id].standing for rule in policy.metric_rules)
        level = measured.policy.confidence_level
        looks.append(
            LookResult(cases=stage.look.cases, repeats=stage.look.repeats, level=level, rules=standing)
        )
    checks = [check for checks in by_rule.values() for check in checks]
    goes_on = _goes_on(policy, checks, stage)
    if stage.cases_to_come:
        for check in filter(_is_too_wide, checks):
            check.finding = check.finding.replace(reasons=(*check.finding.reasons, CASES_NOT_RUN))
    recorded = tuple(looks) if policy.has_looks else ()
    return LooksTaken(measured, by_rule, recorded, stage.cases_to_come, goes_on)


class _Progress:
    """One rule, from look to look."""

    def __init__(self, rule: FieldRule | MetricRule) -> None:
        self._rule = rule
        self._earlier: dict[str, list[RuleCheck]] = defaultdict(list)
        self._settled: dict[str, RuleCheck] = {}
        self.standing = RuleAtLook(id=rule.id, state="INSUFFICIENT_EVIDENCE")
        self.spent = 0.0
        """The shares of the looks that could have settled the rule, while others could too."""

    def advance(
        self, measured: Measurements, stage: Stage, number: int, checks: list[RuleCheck]
    ) -> list[RuleCheck]:
        """The checks that stand after this look, given what the look itself found for each variant."""
        rule = self._rule
        if isinstance(rule, MetricRule) and rule.kind != "observed_count" and measured.share < 1:
            level = measured.policy.confidence_level
            checks = [
                self._stretched(measured, rule, replace(check, look=number, level=level)) for check in checks
            ]
        intervals = tuple(check.estimate for check in checks if check.estimate)
        checks = [self._or_settled(_held_back(measured.policy, rule, check, stage)) for check in checks]
        self.standing = RuleAtLook(id=rule.id, state=gravest_of(checks).finding.state, evidence=intervals)
        return checks

    def _stretched(self, measured: Measurements, rule: MetricRule, check: RuleCheck) -> RuleCheck:
        variant = check.finding.variant
        earlier = self._earlier[variant]
        is_open = _is_too_wide(check) and variant not in self._settled
        stretched = with_overlap(measured, rule, check, earlier) if is_open else check
        earlier.append(check)
        return stretched

    def _or_settled(self, check: RuleCheck) -> RuleCheck:
        """What an earlier look settled stays so, unless this one finds more than a wide interval."""
        variant = check.finding.variant
        if _is_too_wide(check):
            return self._settled.get(variant, check)
        if check.finding.state in _SETTLED:
            self._settled[variant] = check
        else:
            self._settled.pop(variant, None)
        return check


def _is_decided_once(
    policy: GatePolicy, rule: FieldRule | MetricRule, checks: list[RuleCheck], per_round: int
) -> bool:
    """Whether `_held_back` leaves the rule's interval only one look: after all cases, or after all repeats."""
    if isinstance(rule, FieldRule) or rule.kind == "observed_count":
        return False
    grouped = not rule.compares and all(check.sample and check.sample.grouped for check in checks)
    return grouped or waits_for_last_round(policy, rule, per_round)


def _is_too_wide(check: RuleCheck) -> bool:
    """Whether nothing but the width of its interval keeps a check undecided."""
    reasons = check.finding.reasons
    return all(reason.startswith(("interval_overlaps", "interval_unbounded")) for reason in reasons)


def _held_back(policy: GatePolicy, rule: FieldRule | MetricRule, check: RuleCheck, stage: Stage) -> RuleCheck:
    """Withholds a result that the cases or repeats still to come could overturn."""
    state = check.finding.state
    if isinstance(rule, FieldRule):
        only_grows = rule.field.startswith("usage.") and rule.op in ("lt", "lte")
        is_final = not rule.field.startswith(_TOTALS) or (only_grows and state == "FAIL")
    elif check.sample is None:
        return check
    elif rule.replicates != "mean" and stage.repeats_to_come:
        return _waiting(check, AWAITS_REPEATS)
    elif rule.kind == "observed_count" or (stage.variants_to_come and rule.variant is None):
        is_final = state != "PASS"
    else:
        # Cases of one group are alike, and an interval over groups is only approximate: it gets one look.
        is_final = not check.sample.grouped and (
            state != "PASS" or _caps_are_safe(policy, rule, check.sample)
        )
    return check if is_final or not stage.cases_to_come else _waiting(check, AWAITS_CASES)


def _caps_are_safe(policy: GatePolicy, rule: MetricRule, sample: Sample) -> bool:
    """Whether the cases so far show that the shares of missing and excluded ones are within their caps.

    The upper bound of each share must be, so a cap of 0 needs every case.
    """
    shares = (
        (sample.missing, len(sample.cases) - sample.excluded, rule.max_missing_fraction),
        (sample.excluded, len(sample.cases), policy.max_excluded_fraction),
    )
    return all(
        cap is None or clopper_pearson(part, whole, 0, policy.alpha)[1] <= cap for part, whole, cap in shares
    )


def _goes_on(policy: GatePolicy, checks: list[RuleCheck], stage: Stage) -> bool:
    """Whether the run takes its next look. Further rounds are only for rules that repeats could settle."""
    if any(check.finding.state == "FAIL" and check.action(policy) == "block" for check in checks):
        return False
    unsettled = [check for check in checks if check.finding.state not in _SETTLED]
    if stage.cases_to_come:
        # Field rules alone put no bound on what the other cases hold.
        return bool(unsettled) or not policy.metric_rules
    if not stage.repeats_to_come:
        return False
    if any(AWAITS_REPEATS in check.finding.reasons for check in unsettled):
        return True
    # Repeats would take the interval away from a ranking, and from cases in groups.
    samples = [check.sample for check in checks if check.sample and check.estimate and check.estimate.method]
    can_repeat = not any(s.grouped or s.metric.kind in ("roc_auc", "average_precision") for s in samples)
    return can_repeat and any(map(_is_too_wide, unsettled))


def _waiting(check: RuleCheck, reason: str) -> RuleCheck:
    finding = check.finding.replace(state="INSUFFICIENT_EVIDENCE", reasons=(reason,))
    return replace(check, finding=finding, lacks_evidence=False)
