"""A rule's result in one sentence: what was found, what was wanted, and what to do if it is undecided."""

import json
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from evalpin.errors import suggest
from evalpin.phrases import extra_digits
from evalpin.policies.metrics import Metric
from evalpin.policies.rule_checks import ATTEMPT_SUCCEEDED, NO_FAILURES, no_failures
from evalpin.policies.rules.fit import why_rule_does_not_fit
from evalpin.policies.samples import GLOBAL
from evalpin.records.decision import Estimate, RuleResult
from evalpin.records.policy import FieldRule, GatePolicy, MetricRule

_RELATIONS = {
    "eq": "be",
    "ne": "not be",
    "lt": "be below",
    "lte": "be at most",
    "gt": "be above",
    "gte": "be at least",
    "in": "be one of",
}
_OBSTACLES = {
    "policy_requires_review": "the policy asks a person to review it",
    "unsupported_method": "no interval holds its level for these replicates, rankings or uneven groups",
    "unsupported_dependence_structure": "with group_id, only a single run's plain rate has an interval",
    "approximate_method_not_permitted": "an interval over groups is approximate, and needs "
    "allow_approximate_methods: true",
    "missingness_exceeds_policy": "more cases are missing than max_missing_fraction allows",
    "missingness_unbounded": "this interval ignores missing cases, so set max_missing_fraction",
    "evaluator_not_validated": "its judge was never checked against labels: run `evalpin validate`, or set "
    "require_validated_evaluators: false",
    "evaluator_error_unmeasured": "its judge's error is not measured; run `evalpin validate` on a random sample",
    "evaluator_below_policy_bar": "its judge agrees too little with the labels, or is too biased",
    "interval_unavailable": "it has no interval, for lack of cases or of a score range; a mean of cost or "
    "time needs an `at_most` that no case exceeds",
    "insufficient_clusters": "there are fewer groups than min_clusters",
    "interval_monte_carlo_uncertain": "the bound is within the bootstrap's own noise of the threshold",
    "insufficient_support": "there are fewer pairs than min_support",
    "insufficient_observations": "fewer cases were observed than min_observed",
    "exclusions_exceed_policy": "more cases are excluded than max_excluded_fraction allows",
    "missing_could_change_outcome": "the missing cases could take it over the limit",
    "missing_could_hide_failure": "the missing cases could hide a failure, so the policy treats it as one",
    "approved_cases_missing": "it says nothing of the approved cases that did not run",
    "cases_not_run": "the run stopped before this rule was settled",
    "awaits_all_cases": "it can be settled only when all cases have run",
    "awaits_all_repeats": "it can be settled only when all repeats have run",
    "family_correction_withheld": "a graver member of its family did not fail after Holm's correction",
}


def explain(policy: GatePolicy, rule: RuleResult) -> str:
    """Says why the rule ended as it did. The sentence holds neither the rule's id nor its state."""
    rules = policy.rules or (ATTEMPT_SUCCEEDED, no_failures(rule.id.removeprefix(NO_FAILURES)))
    written = next((entry for entry in rules if entry.id == rule.id), None)
    if written is None:
        return "at least one case was observed" if rule.state == "PASS" else "no case was observed"
    return _field(written, rule) if isinstance(written, FieldRule) else _metric(policy, written, rule)


def _field(rule: FieldRule, result: RuleResult) -> str:
    found, wanted = (json.dumps(value, ensure_ascii=False) for value in (result.value, rule.value))
    if "field_absent" in result.reasons and rule.field.startswith("usage."):
        return (
            f"{rule.field} is not known in full; it needs a finished run behind an allow-list, an answer to every "
            "call, usage in every reply, no reused case and, for a cost, a price for every model"
        )
    if "field_absent" in result.reasons:
        return f"{rule.field} is absent from the native result, or too large to keep"
    sentence = f"{rule.field} is {found}; it must {_RELATIONS[rule.op]} {wanted}"
    if "field_not_comparable" in result.reasons:
        return f"{sentence}, which is of another type"
    return "; ".join([sentence, *obstacles(result.reasons)])


def _metric(policy: GatePolicy, rule: MetricRule, result: RuleResult) -> str:
    if "no_baseline" in result.reasons:
        if rule.baseline:
            return f"it compares with the baseline {rule.baseline!r}, and no run was promoted under that name"
        return "it compares with a baseline, and there is none; give one with --baseline RUN"
    if "judges_differ" in result.reasons and not result.evidence:
        return (
            f"another judge, or another version of it, graded {rule.metric!r} in the baseline; "
            "run the baseline's subject under this judge, and compare with that"
        )
    if not result.evidence:
        if result.value is None:
            return f"the baseline lacks {rule.metric!r}, or defines it differently"
        known = f"; {suggest(rule.metric, result.value)}" if result.value else ""
        return f"the results have no metric {rule.metric!r}{known}"
    found, reasons = deciding_evidence(result)
    if "rule_does_not_fit_metric" in reasons:
        span = found.span if found.kind == "mean" else (0, 1)
        return (
            why_rule_does_not_fit(policy, rule, Metric(found.id, found.kind, found.id, span), replicated=True)
            or ""
        )
    if "awaits_all_repeats" in reasons:
        return _OBSTACLES["awaits_all_repeats"]
    if not found.observed:
        return _nothing_observed(rule, found, result.value) + _fixed_repeats(rule, found)
    parts = [_finding(rule, found) + _fixed_repeats(rule, found), _demand(rule), *obstacles(reasons)]
    if result.level is not None and result.adjusted_level is None:
        parts.append(f"the looks share the risk, so this interval's level is {result.level * 100:.4g}%")
    if result.adjusted_level is not None:
        parts.append(f"Holm's correction raised the level to {result.adjusted_level * 100:.5g}%")
    elif (
        reasons[0].startswith(("interval_overlaps", "interval_unbounded")) and "cases_not_run" not in reasons
    ):
        from evalpin.policies.judges.error import advise_on_labels
        from evalpin.policies.power.advice import advise

        parts.append(
            advise_on_labels(rule, found) if found.judge_error else advise(policy, rule, found.corrected)
        )
    if len(result.findings) > 1:
        alike = sum(finding.state == result.state for finding in result.findings)
        parts.append(f"{alike} of {len(result.findings)} variants ended this way")
    return "; ".join(parts)


def deciding_evidence(result: RuleResult) -> tuple[Estimate, tuple[str, ...]]:
    """The estimate and the reasons of the variant that gave the rule its state."""
    alike = [
        (found, finding.reasons)
        for found, finding in zip(result.evidence, result.findings, strict=False)
        if finding.state == result.state
    ]
    return min(alike, key=lambda entry: entry[0].observed > 0, default=(result.evidence[0], result.reasons))


def _nothing_observed(rule: MetricRule, found: Estimate, variants: list[str] | None) -> str:
    if variants is not None and found.variant not in variants:
        owner = "the baseline has" if rule.compares else "the results have"
        return f"{owner} no variant {found.variant!r}; {suggest(found.variant, filter(None, variants))}"
    counts = f"{found.missing:,} missing, {found.excluded:,} excluded"
    return f"no {'pair' if rule.compares else 'case'} of {_name(found)} was observed ({counts})"


def _fixed_repeats(rule: MetricRule, found: Estimate) -> str:
    if rule.replicates == "mean":
        return ""
    lacking = ", and is missing unless all of them ran" if found.missing else ""
    in_both = " in both runs" if lacking and rule.compares else ""
    return f"; a case passes if {rule.replicates} of its repeats do{lacking}{in_both}"


def _name(found: Estimate) -> str:
    parts = found.variant, found.scope.removeprefix("slice/")
    qualifiers = [part for part in parts if part not in ("", GLOBAL)]
    return f"{found.id} ({', '.join(qualifiers)})" if qualifiers else found.id


def _finding(rule: MetricRule, found: Estimate) -> str:
    unit = "pair" if rule.compares else "case"
    size = f"{found.eligible:,} {unit}{'' if found.eligible == 1 else 's'}"
    missing = f", {found.missing:,} missing" if found.missing else ""
    if rule.max_failures is not None:
        return f"{_name(found)}: {found.failures or 0:,} of {size} failed{missing}"
    verb = "changed by" if rule.compares else "is"
    sentence = f"{_name(found)} {verb} {_figures(found, rule.limits)} over {size}{missing}"
    if found.as_judged:
        lower, value, upper = found.as_judged
        judged = _figures(found.replace(estimate=value, lower=lower, upper=upper))
        return f"{sentence}, as people would say (its judge says {judged})"
    if found.judge_bias is None:
        return sentence
    leaning = "lenient" if found.judge_bias > 0 else "strict"
    return (
        f"{sentence}; its judge is too {leaning} by at least {_number(abs(found.judge_bias), ROUND_FLOOR)}, "
        f"which makes it {_figures(found.corrected, rule.limits)}"
    )


def _figures(found: Estimate, limits: Sequence[float] = ()) -> str:
    beside = (*limits, 1.0, found.lower, found.upper)
    value = "unknown" if found.estimate is None else _number(found.estimate, beside=beside)
    if found.lower is not None or found.upper is not None:
        # Rounded outward, so that a printed interval never claims more than the real one.
        beside = (*limits, found.estimate)
        lower, upper = _number(found.lower, ROUND_FLOOR, beside), _number(found.upper, ROUND_CEILING, beside)
        value += f" [{lower}, {upper}]"
    return value


def _demand(rule: MetricRule) -> str:
    if rule.max_failures is not None:
        return f"at most {rule.max_failures:,} may fail" if rule.max_failures else "none may fail"
    if rule.threshold is not None:
        return f"it must be at {'most' if rule.min is None else 'least'} {rule.threshold}".removesuffix(".0")
    if rule.kind == "superiority":
        return "it must rise"
    if rule.kind == "equivalence":
        return f"it must stay within ±{rule.margin:g}"
    return f"it must not {'rise' if rule.direction == 'max' else 'fall'} by more than {rule.margin:g}"


def obstacles(reasons: tuple[str, ...]) -> list[str]:
    """What keeps a rule from being settled, other than the width of its interval."""
    return [_OBSTACLES[reason] for reason in reasons if reason in _OBSTACLES]


def _number(value: float | None, rounding: str | None = None, beside: Sequence[float | None] = ()) -> str:
    if value is None:
        return "unbounded"
    digits = max(3, len(f"{abs(value):.0f}"))

    def rounded(number: float, extra: int, how: str | None = None) -> Decimal:
        return Context(digits + extra, how).create_decimal(repr(number + 0.0))  # -0.0 + 0.0 is 0.0

    extra = extra_digits(
        value, beside, lambda n: float(rounded(value, n, rounding)), lambda x, n: float(rounded(x, n))
    )
    return f"{rounded(value, extra, rounding).normalize():f}"
