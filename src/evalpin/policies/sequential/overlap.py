"""Gives a pass/fail comparison the risk back that its looks count twice. `intervals.paired_looks` has the sums."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from evalpin.policies.measurements import Measurements
from evalpin.policies.rule_checks import RuleCheck
from evalpin.policies.rules.metric import decide_metric
from evalpin.records.policy import MetricRule

EXACT = "exact_paired_difference@1"


def with_overlap(
    measured: Measurements, rule: MetricRule, check: RuleCheck, earlier: Sequence[RuleCheck]
) -> RuleCheck:
    """The check at a milder level, if that settles it and the looks together can afford it.

    `earlier` are the same variant's checks at the earlier looks, before any was changed here.
    """
    if rule.kind not in ("non_inferiority", "superiority") or (rule.margin or 0) >= 1:
        return check
    if check.sample is None or check.sample.judges or not _is_exact(check):
        return check
    from evalpin.policies.intervals.paired_looks import MAX_SUMMED_PAIRS, STRETCHES, stretched_alpha

    chain = [one for one in (*earlier, check) if _is_exact(one)]
    cases = [_counted_cases(one) for one in chain]
    alphas = tuple(round(1 - (one.level or 0.0), 12) for one in chain)
    mildest = alphas[-1] * STRETCHES[-1]
    grows = all(before < after for before, after in pairwise(cases))
    if len(chain) < 2 or not grows or len(cases[-1]) > MAX_SUMMED_PAIRS or mildest >= 0.5:
        return check
    sample = check.sample

    def at(alpha: float) -> RuleCheck:
        found = measured.estimate(sample, alpha)
        finding = decide_metric(measured.policy, rule, found)
        return replace(check, finding=finding, estimate=found, level=1 - alpha)

    # The sums take time, so they are made only where they could matter. A family decides its own failures.
    state = at(mildest).finding.state
    in_family = any(rule.id in family.rules for family in measured.policy.families)
    if state != "PASS" and (state != "FAIL" or in_family):
        return check
    goal = (rule.margin or 0.0) * (-1 if state == "PASS" else 1)
    stretched = at(stretched_alpha(goal, tuple(map(len, cases)), alphas))
    return stretched if stretched.finding.state == state else check


def _is_exact(check: RuleCheck) -> bool:
    return check.estimate is not None and check.estimate.method == EXACT


def _counted_cases(check: RuleCheck) -> set[str]:
    return {name for name, case in check.sample.cases.items() if not case.excluded} if check.sample else set()
