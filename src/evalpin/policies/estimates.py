"""From a sample to its estimate: which interval applies, and what limits it."""

import math
from collections import defaultdict
from typing import Any

from evalpin.policies.intervals import betting, binomial
from evalpin.policies.samples import CaseValue, Sample, mean
from evalpin.records.decision import Estimate
from evalpin.records.policy import DifferenceMethod

BETTING: DifferenceMethod = "bounded_paired_difference@1"
GAFFKE: DifferenceMethod = "gaffke_paired_difference@1"

_WIDEST_SQUARED = 1e100
"""The square of a wider range could overflow."""

Fields = dict[str, Any]
"""Some fields of an `Estimate`."""


def estimate(
    sample: Sample, alpha: float, method: DifferenceMethod | None = None, version: int = 1
) -> Estimate:
    """The sample's value, counts and interval. `method` is the policy's choice for a paired pass/fail sample.

    `version` is the policy's. Version 2 has a tighter interval for means, and one for quantiles with replicates.
    """
    kind = sample.metric.kind
    if kind == "quantile":
        fields = _quantile(sample, alpha, version)
    elif kind in ("roc_auc", "average_precision"):
        fields = _ranking(sample, alpha)
    else:
        fields = _average(sample, alpha, method, version)
    if mark := _why_unsupported(sample, version):
        fields = {"estimate": fields.get("estimate"), "marks": (mark,)}
    elif len(sample.values) + sample.missing < sample.support:
        fields = {"estimate": fields.get("estimate"), "marks": ("below_slice_support",)}
    fields |= _counts(sample)
    if version > 1 and sample.replicated and "deviation" in fields:
        fields["repeat_noise"] = _repeat_noise(sample)
    return Estimate(id=sample.metric.id, variant=sample.variant, scope=sample.scope, kind=kind, **fields)


def _why_unsupported(sample: Sample, version: int) -> str | None:
    kind, paired = sample.metric.kind, sample.sides is not None
    if sample.grouped and (kind != "rate" or sample.replicated or paired):
        return "unsupported_dependence_structure"
    repeatable = ("rate", "mean") if version == 1 else ("rate", "mean", "quantile")
    if (sample.replicated and kind not in repeatable) or (paired and kind == "average_precision"):
        return "unsupported_method"
    return None


def _counts(sample: Sample) -> Fields:
    cases = sample.cases.values()
    counts = {
        "observed": len(sample.values),
        "missing": sample.missing,
        "excluded": sample.excluded,
        "flaky": sum(case.flaky for case in cases),
    }
    failed = [case for case in cases if case.failed]
    if failed or (sample.metric.kind == "rate" and sample.sides is None):
        counts |= {"failures": len(failed), "missing_failures": sum(case.value is None for case in failed)}
    elif sample.metric.kind == "rate" and not sample.replicated:
        counts |= {"gained": sample.values.count(1), "lost": sample.values.count(-1)}
    return counts


def _repeat_noise(sample: Sample) -> tuple[float, ...]:
    """For each side, the mean squared error of a case's value, as its repeats estimate it."""
    observed = [name for name, case in sample.cases.items() if case.value is not None]
    low, high = sample.span or (0, 0)
    if high - low > _WIDEST_SQUARED:
        return ()

    def squared_error(case: CaseValue) -> float:
        count = len(case.repeats)
        return (
            math.dist(case.repeats, [case.value or 0.0] * count) ** 2 / (count * (count - 1))
            if count > 1
            else 0.0
        )

    # A side lacks a case where the gate tries out a value for a pair that is missing.
    return tuple(
        mean([squared_error(side.cases.get(name, CaseValue())) for name in observed])
        for side in sample.sides or [sample]
    )


def _average(sample: Sample, alpha: float, method: DifferenceMethod | None, version: int) -> Fields:
    fields: Fields = {"estimate": mean(sample.values)} if sample.values else {}
    if _why_unsupported(sample, version) or not (sample.values or sample.missing):
        return fields
    if sample.sides is not None and method in (BETTING, GAFFKE):
        return fields | _bounded(sample, alpha, by_betting=method == BETTING)
    if sample.metric.kind == "mean" or sample.replicated:
        return fields | _bounded(sample, alpha, by_betting=version == 1)
    if sample.sides is None:
        return fields | (_clustered(sample, alpha) if _has_clusters(sample) else _rate(sample, alpha))
    return fields | _paired_rate(sample, alpha, method)


def _rate(sample: Sample, alpha: float) -> Fields:
    lower, upper = binomial.clopper_pearson(sample.values.count(1), len(sample.values), sample.missing, alpha)
    return {"lower": lower, "upper": upper, "method": "clopper_pearson@1"}


def _bounded(sample: Sample, alpha: float, by_betting: bool) -> Fields:
    values, span = sample.values, sample.span
    if not values or span is None:
        return {}
    if by_betting:
        lower, upper = betting.bounded_mean(values, sample.missing, span, alpha)
        method: str = "bounded_mean@1" if sample.sides is None else BETTING
    else:
        from evalpin.policies.intervals.gaffke import gaffke_mean

        lower, upper = gaffke_mean(values, sample.missing, span, alpha)
        method = "gaffke_mean@1" if sample.sides is None else GAFFKE
    deviation = math.dist(values, [mean(values)] * len(values)) / math.sqrt(len(values))
    return {"lower": lower, "upper": upper, "method": method, "deviation": deviation, "span": span}


def _paired_rate(sample: Sample, alpha: float, method: DifferenceMethod | None) -> Fields:
    values = sample.values
    counts = values.count(1), values.count(-1), sample.missing, len(values) + sample.missing
    if method == "conditional_exact_paired_difference@1":
        lower, upper = binomial.conditional_exact(*counts, alpha)
        return {"lower": lower, "upper": upper, "method": method}
    from evalpin.policies.intervals.paired import exact_paired

    lower, upper, used = exact_paired(*counts, alpha)
    return {"lower": lower, "upper": upper, "method": used}


def _has_clusters(sample: Sample) -> bool:
    groups = [case.group for case in sample.cases.values() if case.group is not None]
    return len(set(groups)) < len(groups)


def _clustered(sample: Sample, alpha: float) -> Fields:
    from evalpin.policies.intervals.clustered import clustered_rate, is_lopsided

    members: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name, case in sample.cases.items():
        if case.value is not None:
            group = ("alone", name) if case.group is None else ("group", case.group)
            members[group].append(case.value)
    groups = [(values.count(1), len(values)) for values in members.values()]
    if not groups:
        return {}
    marks = ["approximate", "drops_missing"]
    if is_lopsided(groups):
        marks.append("unsupported_method")
    described = {"method": "clustered_bootstrap@1", "groups": len(groups), "marks": tuple(marks)}
    return described | clustered_rate(groups, alpha)._asdict()


def _quantile(sample: Sample, alpha: float, version: int) -> Fields:
    q = sample.metric.quantile
    if not sample.values or q is None:
        return {}
    if sample.replicated and version > 1:
        from evalpin.policies.intervals.repeated import repeated_quantile

        cases = [case.each_repeat for case in sample.cases.values() if case.value is not None]
        value, lower, upper = repeated_quantile(cases, sample.missing, q, alpha)
        return {"estimate": value, "lower": lower, "upper": upper, "method": "gaffke_quantile@1"}
    lower, upper = binomial.quantile_interval(sample.values, sample.missing, q, alpha)
    estimate = binomial.quantile_estimate(sample.values, q)
    return {"estimate": estimate, "lower": lower, "upper": upper, "method": "order_statistic@1"}


def _ranking(sample: Sample, alpha: float) -> Fields:
    from evalpin.policies.intervals import ranking

    classes = [
        [name for name, case in sample.cases.items() if case.label is label] for label in (True, False)
    ]
    if not all(classes):
        return {}

    def scores(side: Sample) -> tuple[list[float], list[float]]:
        positives, negatives = ([side.cases[name].value or 0.0 for name in names] for names in classes)
        return positives, negatives

    method: str = sample.metric.kind
    single = ranking.roc_auc if method == "roc_auc" else ranking.average_precision
    if sample.sides is None:
        value, (lower, upper) = single(*scores(sample), alpha)
    else:
        new, old = map(scores, sample.sides)
        if method != "roc_auc":
            return {"estimate": single(*new, alpha)[0] - single(*old, alpha)[0]}
        method = "paired_roc_auc"
        value, (lower, upper) = ranking.paired_roc_auc(new, old, alpha)
    described = {"method": f"{method}@1", "marks": ("drops_missing",)}
    return {"estimate": value, "lower": lower, "upper": upper, **described}
