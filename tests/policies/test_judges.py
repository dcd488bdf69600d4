"""A judge's word counts only after it was checked against labels."""

import pytest

from evalpin.policies.decisions import can_sign_off
from evalpin.policies.explain import explain
from evalpin.policies.intervals.betting import bounded_mean
from evalpin.policies.intervals.binomial import clopper_pearson
from evalpin.policies.judges.trust import relevant_validations, validate_judge
from evalpin.records.decision import Estimate, JudgeValidation
from policies_support import PARTS, evidence, gate, outcome, policy, verdicts

ALPHA = 1 - 0.9
JUDGED = verdicts("P" * 10, judge="rubric", judge_version="1")
NOT_VALIDATED = ("INSUFFICIENT_EVIDENCE", "evaluator_not_validated")


def validation(agreement=0.9, bias=(-0.1, 0.1), **fields):
    return JudgeValidation(
        **{"criterion": "ok", "judge": "rubric", "judge_version": "1", **fields},
        labels=PARTS.subject,
        gate_input=PARTS.subject,
        agreement=Estimate(id="agreement", kind="rate", lower=agreement),
        bias=Estimate(id="bias", kind="mean", lower=bias[0], upper=bias[1]),
        actor="test",
    )


def test_one_label_for_each_case():
    given = [True, False, False, False, True, True, True]
    labels = {(f"c{n}", "", 0): [label] for n, label in enumerate(given)}
    agreement, bias = validate_judge(
        evidence(verdicts("PPPFFM") + verdicts("F" * 7, "other")), "ok", labels, 0.9
    )
    assert (agreement.estimate, agreement.observed, agreement.missing, agreement.failures) == (0.4, 5, 2, 3)
    assert (agreement.lower, agreement.upper) == clopper_pearson(2, 5, 2, ALPHA)
    assert (bias.estimate, bias.lower, bias.upper) == (
        0.2,
        *bounded_mean([0, 1, 1, 0, -1], 2, (-1, 1), ALPHA),
    )


def test_several_labels_or_outputs_of_a_case_count_as_one_case():
    rows = verdicts("PPP") + verdicts("F", replicate=1)
    labels = {("c0", "", 0): [True], ("c0", "", 1): [True], ("c1", "", 0): [True, False]}
    agreement, bias = validate_judge(
        evidence(rows), "ok", labels | {("c2", "", 0): [True], ("c2", "", 1): [True]}, 0.9
    )
    assert (agreement.lower, agreement.upper) == bounded_mean([0.5, 0.5], 1, (0, 1), ALPHA)
    assert (bias.lower, bias.upper) == bounded_mean([-0.5, 0.5], 1, (-1, 1), ALPHA)


@pytest.mark.parametrize("rule", ["min: 0.5", "max_failures: 0"])
def test_no_rule_passes_on_an_unvalidated_judge(rule):
    assert outcome(gate(rule, JUDGED)) == NOT_VALIDATED
    assert outcome(gate(rule, JUDGED, validations=[validation()]))[0] == "PASS"
    assert outcome(gate(policy(rule, top="require_validated_evaluators: false"), JUDGED))[0] == "PASS"


@pytest.mark.parametrize("other", [{"judge_version": "2"}, {"judge": "other"}, {"criterion": "other"}])
def test_a_validation_holds_for_one_version_of_one_judge(other):
    assert outcome(gate("min: 0.5", JUDGED, validations=[validation(**other)])) == NOT_VALIDATED


def test_every_contributing_judge_needs_one_and_other_metrics_do_not():
    rules = policy("kind: non_inferiority, margin: 0.9", "metric: plain, max_failures: 0")
    older = JUDGED + verdicts("P", prefix="other", judge="rubric", judge_version="0")
    for new, old in (JUDGED, older), (older, JUDGED):
        decision = gate(rules, new + verdicts("P", "plain"), old, validations=[validation()])
        assert (outcome(decision), outcome(decision, 1)[0]) == (NOT_VALIDATED, "PASS")


@pytest.mark.parametrize(
    "figures, top, trusted",
    [
        ((0.7, (-0.35, 0.35)), "", True),
        ((0.69, (0, 0)), "", False),
        ((0.9, (-0.36, 0)), "", False),
        ((0.9, (0, 0.36)), "", False),
        ((0.1, (-0.9, 0.9)), "judge_floor: none", True),
        ((0, (None, None)), "judge_floor: none", False),
        ((0.5, (-0.9, 0.9)), "judge_floor: none\nminimum_evaluator_agreement: 0.6", False),
        ((0.5, (-0.3, 0.3)), "minimum_evaluator_agreement: 0.5", True),
        ((0.9, (-0.3, 0.3)), "maximum_evaluator_bias: 0.2", False),
    ],
)
def test_the_recorded_figures_must_meet_the_policys_bars(figures, top, trusted):
    decision = gate(policy("min: 0.5", top=top), JUDGED, validations=[validation(*figures)])
    assert outcome(decision)[1] == ("lower_bound_meets_minimum" if trusted else "evaluator_below_policy_bar")


def test_only_the_latest_validation_of_a_judge_in_the_evidence_is_a_fact():
    history = [validation(), validation(judge="other"), validation(0.2)]
    assert relevant_validations(history, None, evidence(JUDGED)) == (history[2],)
    assert outcome(gate("min: 0.5", JUDGED, validations=history))[1] == "evaluator_below_policy_bar"


@pytest.mark.parametrize("other", [{"judge_version": "2"}, {"judge": "other"}, {"judge": None}])
def test_runs_with_different_judges_are_not_compared(other):
    rules = policy(
        "kind: non_inferiority, margin: 0.9", top="require_validated_evaluators: false\nblock_on: [FAIL]"
    )
    new_case = [row._replace(**other) for row in verdicts("P", prefix="new", judge="rubric")]
    assert gate(rules, JUDGED + new_case, JUDGED).decision == "pass"
    decision = gate(rules, [row._replace(**other) for row in JUDGED], JUDGED)
    assert (outcome(decision), decision.decision) == (("INSUFFICIENT_EVIDENCE", "judges_differ"), "block")
    assert decision.differences == () and "different judges" in can_sign_off(decision)
    assert "another judge" in explain(rules, decision.rules[0])


def test_an_overall_verdict_that_rests_on_a_judge_is_judged():
    def run(version):
        return verdicts("P" * 10, "passed", rests_on=["ok"]) + [
            r._replace(judge_version=version) for r in JUDGED
        ]

    floor, same = "metric: passed, min: 0.5", "metric: passed, kind: non_inferiority, margin: 0.9"
    assert outcome(gate(floor, run("1"))) == NOT_VALIDATED
    assert outcome(gate(floor, run("1"), validations=[validation()]))[0] == "PASS"
    assert outcome(gate(same, run("2"), run("1")))[1] == "judges_differ"
    of_the_first_release = [row._replace(rests_on=None) for row in run("1")]
    assert gate(same, run("1"), of_the_first_release, validations=[validation()]).decision == "pass"


@pytest.mark.parametrize(
    ("rule", "bias", "taken_off", "state"),
    [
        ("min: 0.8", (0.1, 0.23), 0.1, "FAIL"),
        ("min: 0.6", (0.1, 0.23), 0.1, "PASS"),
        ("min: 0.8", (-0.01, 0.23), None, "PASS"),
        ("min: 0.8", (-0.2, -0.1), None, "PASS"),
        ("max: 0.95", (-0.2, -0.1), -0.1, "INSUFFICIENT_EVIDENCE"),
        ("max: 0.8", (0.1, 0.23), None, "FAIL"),
        ("kind: non_inferiority, margin: 0.05", (0.1, 0.23), None, "PASS"),
    ],
)
def test_an_established_bias_only_ever_makes_a_threshold_harder(rule, bias, taken_off, state):
    rows = verdicts("P" * 870 + "F" * 130, judge="rubric", judge_version="1")
    (result,) = gate(rule, rows, rows, validations=[validation(bias=bias)]).rules
    assert (result.evidence[0].judge_bias, result.state) == (taken_off, state)
    if taken_off == 0.1:
        assert "0.87 [0.847, 0.891] over 1,000 cases; its judge is too lenient by at least 0.1, " in (
            sentence := explain(policy(rule), result)
        )
        assert "which makes it 0.77 [0.747, 0.791]" in sentence
