"""Under version 2, a rule on a judged rate is about what people would say."""

import pytest
from pytest import approx

from evalpin.policies.explain import explain
from evalpin.policies.judges.error import count_verdicts
from evalpin.records.decision import VerdictCounts
from judges_support import judged, validation
from policies_support import gate, outcome, policy, verdicts

V2 = "version: 2"


def test_the_bound_of_a_floor_as_worked_out_by_hand():
    """With no exception among n, the exact bound at a tail t is t ** (1 / n)."""
    decision = gate(policy("min: 0.9", top=V2), judged("P" * 300), validations=[validation((80, 0), (0, 20))])
    rate, slips = 0.0125 ** (1 / 300), 1 - 0.00625 ** (1 / 20)
    [found] = decision.rules[0].evidence
    assert (found.lower, found.estimate, found.upper) == approx(((rate - slips) / (1 - slips), 1, 1))
    assert found.as_judged == approx((rate, 1, 1))


def test_a_lenient_judge_hides_half_of_a_fall():
    old, new = judged("P" * 1000), judged("P" * 970 + "F" * 30)
    rule, lenient = "kind: non_inferiority, margin: 0.05", [validation((400, 0), (50, 50))]
    assert outcome(gate(rule, new, old, validations=lenient))[0] == "PASS", "version 1 keeps its numbers"
    decision = gate(policy(rule, top=V2), new, old, validations=lenient)
    assert outcome(decision) == ("INSUFFICIENT_EVIDENCE", "interval_overlaps_margin")
    assert decision.rules[0].evidence[0].estimate == approx(-0.06)


def test_what_is_not_corrected_and_what_cannot_be():
    rows, rules = judged("P" * 100), policy("min: 0.5", "max_failures: 0", top=V2)
    decision = gate(rules, rows, validations=[validation(None, None)])
    assert outcome(decision) == ("INSUFFICIENT_EVIDENCE", "evaluator_error_unmeasured")
    assert outcome(decision, 1)[0] == "PASS"
    trusting = policy("min: 0.96", top=f"{V2}\nrequire_validated_evaluators: false")
    assert outcome(gate(trusting, rows))[0] == "PASS"
    assert outcome(gate(trusting, rows, validations=[validation((90, 0), (8, 2))]))[0] != "PASS"


def test_an_overall_verdict_and_any_of_several_repeats_take_on_the_error():
    lenient, letters = [validation((400, 0), (20, 80))], "P" * 270 + "F" * 30
    rows = judged(letters) + verdicts(letters, "passed", rests_on=("ok",))
    own, overall = gate(
        policy("min: 0.5", "metric: passed, min: 0.5", top=V2), rows, validations=lenient
    ).rules
    assert overall.evidence[0].lower == approx(own.evidence[0].lower)
    rows = judged(letters) + verdicts(letters, judge="rubric", replicate=1)
    [twice] = gate(policy("min: 0.5, replicates: any", top=V2), rows, validations=lenient).rules
    assert twice.evidence[0].estimate == approx((0.9 - 0.4) / (1 - 0.4))


@pytest.mark.parametrize(
    ("cases", "bad", "floor", "advice"),
    [
        (2000, (0, 5), 0.85, "more labels would settle it, and more cases alone would not"),
        (40, (0, 200), 0.85, "more cases would settle it, and more labels alone would not"),
        (40, (0, 5), 0.85, "both more labels and more cases"),
        (100, (10, 10), 0.85, "neither more labels nor more cases"),
        (100, (0, 0), 0.5, "no labelled output is bad"),
    ],
)
def test_the_advice_tells_labels_from_cases(cases, bad, floor, advice):
    rules = policy(f"min: {floor}", top=V2)
    decision = gate(rules, judged("PPPPPPPPPF" * (cases // 10)), validations=[validation((200, 0), bad)])
    assert advice in explain(rules, decision.rules[0])


def test_a_case_counts_once_and_one_without_a_verdict_is_missing():
    said = {("a", "", 0): True, ("a", "", 1): True, ("b", "", 0): False}
    labels = {
        ("a", "", 0): [False, False],
        ("a", "", 1): [False],
        ("b", "", 0): [True],
        ("c", "", 0): [False],
    }
    assert count_verdicts(said, labels) == (VerdictCounts(failed=1), VerdictCounts(passed=1, missing=1))
