"""Trust in judges: how one compares with a user's labels, and whether a policy accepts that."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from evalpin.policies.estimates import estimate
from evalpin.policies.measurements import Measurements
from evalpin.policies.metrics import Metric
from evalpin.policies.rules.metric import Reasons, reasons_that_apply
from evalpin.policies.samples import CaseValue, JudgeId, Sample, judges_of, mean
from evalpin.records.decision import Estimate, JudgeValidation
from evalpin.records.policy import GatePolicy, MetricRule
from evalpin.records.scores import GateInput

Labels = Mapping[tuple[str, str, int], Sequence[bool]]
"""For a case id, variant and replicate, the verdict of each person who labelled that output."""


def validate_judge(
    gate_input: GateInput, criterion: str, labels: Labels, level: float = 0.95
) -> tuple[Estimate, Estimate]:
    """The judge's agreement with the labels, and its bias: how much more often it passes an output.

    Each case counts once, however many labels it has. One with a label but no verdict is missing.
    """
    verdicts = verdicts_of(gate_input, criterion)
    gaps: dict[str, list[float]] = defaultdict(list)
    unjudged = set()
    for (case_id, variant, replicate), given in labels.items():
        verdict = verdicts.get((case_id, variant, replicate))
        for label in given:
            if verdict is None:
                unjudged.add(case_id)
            else:
                gaps[case_id].append(verdict - label)
    missing = dict.fromkeys(unjudged, CaseValue())
    agreed = {name: CaseValue(found.count(0) / len(found), failed=any(found)) for name, found in gaps.items()}
    agreement = Sample(
        Metric("agreement", "rate", criterion, (0, 1)),
        variant="",
        cases=agreed | missing,
        replicated=any(len(found) > 1 for found in gaps.values()),
    )
    bias = replace(
        agreement,
        metric=Metric("bias", "mean", criterion, (-1, 1)),
        cases={name: CaseValue(mean(found)) for name, found in gaps.items()} | missing,
    )
    return estimate(agreement, 1 - level), estimate(bias, 1 - level)


def verdicts_of(gate_input: GateInput, criterion: str) -> dict[tuple[str, str, int], bool]:
    return {
        (row.case_id, row.variant, row.replicate): row.outcome == "passed"
        for row in gate_input.rows
        if row.criterion == criterion and row.outcome in ("passed", "failed")
    }


def relevant_validations(
    validations: Iterable[JudgeValidation], *gate_inputs: GateInput | None
) -> tuple[JudgeValidation, ...]:
    """The latest validation of each judge of these runs. `validations` must be given oldest first."""
    judges = judges_of(row for gate_input in gate_inputs if gate_input for row in gate_input.rows)
    return tuple(validation for judge, validation in _latest(validations).items() if judge in judges)


def judge_objections(
    policy: GatePolicy, judges: frozenset[JudgeId], validations: Iterable[JudgeValidation]
) -> Reasons:
    """The reasons why the policy does not trust these judges."""
    if not policy.require_validated_evaluators:
        return ()
    latest = _latest(validations)
    validated = [latest[judge] for judge in judges if judge in latest]
    return reasons_that_apply(
        evaluator_not_validated=len(validated) < len(judges),
        evaluator_below_policy_bar=not all(meets_bars(policy, validation) for validation in validated),
    )


def includes_judge_error(policy: GatePolicy, rule: MetricRule, sample: Sample) -> bool:
    """Whether the rule is about what people would say. A count of failures is always the judge's own."""
    is_rate = sample.metric.kind == "rate" and rule.kind != "observed_count"
    return policy.version >= 2 and is_rate and bool(sample.judges)


def with_judge_error(
    measured: Measurements,
    rule: MetricRule,
    sample: Sample,
    alpha: float,
    validations: Iterable[JudgeValidation],
) -> Estimate | None:
    """The estimate of a rate with the error of its validated judges. None if a validation did not measure that.

    `alpha` is the risk of this look. The labels are the same at every look, so their part is paid only once.
    """
    from evalpin.policies.judges.error import CASES_SHARE, as_people_would_say, measured_error

    validated = [entry for judge, entry in _latest(validations).items() if judge in sample.judges]
    if not validated:
        return measured.estimate(sample, alpha)
    alone = len(sample.judges) == 1 and validated[0].criterion == sample.metric.source
    repeats = (
        1
        if rule.replicates == "mean"
        else measured.fixed_repeats(sample.metric, sample.variant, rule.compares)
    )
    error = measured_error(validated, rule, alpha / measured.share, repeats, alone)
    if error is None:
        return None
    return as_people_would_say(measured.estimate(sample, alpha * CASES_SHARE), error, rule.compares)


def established_bias(
    rule: MetricRule, judges: frozenset[JudgeId], validations: Iterable[JudgeValidation]
) -> float | None:
    """The bias to take off a judged rate before `rule` weighs it. None unless that makes the rule harder.

    A bias is established where its interval excludes zero, and the end nearer to zero counts. Among several
    judges, the one that flatters the most counts.
    """
    biases = [entry.bias for judge, entry in _latest(validations).items() if judge in judges]
    if rule.min is not None:
        return max((bias.lower for bias in biases if bias.lower is not None and bias.lower > 0), default=None)
    if rule.max is not None:
        return min((bias.upper for bias in biases if bias.upper is not None and bias.upper < 0), default=None)
    return None


def meets_bars(policy: GatePolicy, validation: JudgeValidation) -> bool:
    agreement, bias = validation.agreement, validation.bias
    if agreement.lower is None or bias.lower is None or bias.upper is None:
        return False
    least, most = policy.minimum_evaluator_agreement, policy.maximum_evaluator_bias
    agrees_enough = least is None or agreement.lower >= least
    return agrees_enough and (most is None or max(-bias.lower, bias.upper) <= most)


def _latest(validations: Iterable[JudgeValidation]) -> dict[JudgeId, JudgeValidation]:
    return {(entry.criterion, entry.judge, entry.judge_version): entry for entry in validations}
