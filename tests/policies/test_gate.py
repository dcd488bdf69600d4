"""The gate as a whole: the default, the lists, what always blocks, and who may sign off."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalpin.policies.decisions import can_sign_off, gate_notices, same_decision
from evalpin.policies.gate import measure
from evalpin.records.decision import GateDecision
from evalpin.records.policy import GatePolicy
from evalpin.records.scores import Criterion, GateInput, QuantileMetric, ScoreRow
from policies_support import evidence, gate, outcome, policy, scored, verdicts
from support import ROOT

UNDECIDED = "INSUFFICIENT_EVIDENCE"
PASSES, FAILS, OVERLAPS, REVIEW = (
    "min: 0.1",
    "min: 0.99",
    "min: 0.5",
    "min: 0.1, requires_manual_review: true",
)
HALF = verdicts("PF" * 20)


def verdict(decision):
    return decision.decision, decision.cause


@pytest.mark.parametrize(
    "rows, expected",
    [
        (verdicts("PPX"), ("pass", None)),
        (verdicts("PFM"), ("block", "failed")),
        (verdicts("PPPPPMMMMM"), ("block", "undecided")),
        (verdicts("XX"), ("block", "undecided")),
        ([], ("block", "undecided")),
        (scored([0.1, 0.2]), ("pass", None)),
        (verdicts("P") + verdicts("X", "other"), ("pass", None)),
        (verdicts("P") + verdicts("M", "other"), ("block", "undecided")),
        (verdicts("P") + verdicts("F", "other"), ("block", "failed")),
        (verdicts("P", variant="a") + verdicts("F", variant="b"), ("block", "failed")),
        (verdicts("P") + verdicts("F", replicate=1), ("block", "failed")),
        (verdicts("P", judge="unvalidated"), ("pass", None)),
        ([*scored([0.5]), ScoreRow("judged", "ok", passed=False, score=0.5)], ("block", "failed")),
    ],
)
def test_the_default_gate(rows, expected):
    assert verdict(gate(None, rows)) == expected


def test_a_latency_is_no_observation_for_the_default_gate():
    median = QuantileMetric(type="quantile", id="p50", source="latency_ms", quantile=0.5)
    assert verdict(gate(None, evidence(scored([None], latency_ms=5), metrics=[median]))) == (
        "block",
        "undecided",
    )


def test_the_default_gate_reports_its_rules():
    rows = verdicts("PF", metadata={"k": 1}) + verdicts("M", "other") + scored([0.5], "mean")
    decision = gate(None, evidence(rows, slices=["metadata.k"]))
    assert [(rule.id, rule.state, len(rule.evidence), bool(rule.scope)) for rule in decision.rules] == [
        ("attempt_succeeded", "PASS", 0, False),
        ("cases_observed", "PASS", 0, False),
        ("no_failures:ok", "FAIL", 1, True),
        ("no_failures:other", UNDECIDED, 1, True),
    ]
    assert decision.reasons == ("missing_evidence",)
    assert outcome(gate(None, []), 1) == (UNDECIDED, "no_observations")


@pytest.mark.parametrize(
    "rules, top, expected",
    [
        ([PASSES], "", ("pass", None)),
        ([PASSES, OVERLAPS], "", ("block", "undecided")),
        ([OVERLAPS, REVIEW], "", ("block", "review")),
        ([OVERLAPS, REVIEW, FAILS], "", ("block", "failed")),
        ([PASSES, FAILS], "warn_on: [FAIL]", ("warn", None)),
        ([OVERLAPS, FAILS], "warn_on: [FAIL]", ("block", "undecided")),
        ([OVERLAPS, FAILS, REVIEW], "block_on: []", ("pass", None)),
        ([OVERLAPS, FAILS], "block_on: []\nwarn_on: [INSUFFICIENT_EVIDENCE]", ("warn", None)),
    ],
)
def test_only_blocking_states_set_the_cause(rules, top, expected):
    assert verdict(gate(policy(*rules, top=top), HALF)) == expected


def test_a_broken_run_blocks_before_all_else_and_each_rule_is_still_decided():
    rules = policy(FAILS, "field: framework_attempt.status, op: eq, value: timed_out", top="block_on: []")
    decision = gate(rules, None, HALF, status="timed_out")
    assert (*verdict(decision), *decision.reasons) == (
        "block",
        "broken",
        "broken_attempt",
        "missing_evidence",
    )
    assert [outcome(decision, n) for n in (0, 1)] == [
        (UNDECIDED, "no_observations"),
        ("PASS", "field_matches"),
    ]
    assert gate_notices(decision) == []
    assert verdict(gate(PASSES, HALF, status="cancelled")) == ("block", "broken")
    assert verdict(gate(FAILS, HALF, status="runner_error")) == ("block", "broken")


@pytest.mark.parametrize(
    "rule, reason",
    [
        ("metric: okk, min: 0", "no_observations"),
        ("metric: errors, min: 0", "no_observations"),
        ("metric: errors, min: 3", "no_observations"),
        ("min: 0, variant: other", "no_observations"),
        ("min: 0, scope: slice/metadata.a=b, metric: mean", "no_observations"),
        ("min: 0, max_missing_fraction: 0", "missingness_exceeds_policy"),
        ("metric: errors, min: 0, requires_manual_review: true", "policy_requires_review"),
        ("max: 5", "rule_does_not_fit_metric"),
        ("metric: mean, max_failures: 0", "rule_does_not_fit_metric"),
    ],
)
def test_absent_evidence_blocks_whatever_the_lists_say_and_cannot_be_signed_off(rule, reason):
    rows = verdicts("PM") + verdicts("MM", "errors") + scored([0.5], "mean")
    decision = gate(policy(rule, top="block_on: []"), rows)
    assert (decision.decision, decision.reasons) == ("block", ("missing_evidence",))
    assert (decision.rules[0].reasons[0], decision.rules[0].action) == (reason, "block")
    assert "evidence is missing" in can_sign_off(decision)


def test_field_rules_alone_do_not_pass_a_run_without_observations():
    rule = "field: framework_attempt.status, op: eq, value: succeeded"
    assert verdict(gate(rule, verdicts("F"))) == ("pass", None)
    decision = gate(rule, verdicts("MM"))
    assert verdict(decision) == ("block", "undecided")
    assert "no case was observed" in gate_notices(decision)[-1]
    capped = policy(rule, top="max_excluded_fraction: 0.25")
    assert verdict(gate(capped, verdicts("PPPX"))) == ("pass", None)
    assert gate(capped, verdicts("PPX")).reasons == ("exclusions_exceed_policy",)
    assert "max_excluded_fraction" in gate_notices(gate(capped, verdicts("PPX")))[0]
    assert gate(policy(PASSES, top="max_excluded_fraction: 0"), HALF + verdicts("X", "other")).reasons == ()


def test_a_policy_of_comparisons_alone_blocks_without_a_baseline():
    decision = gate(policy("kind: superiority", top="block_on: []"), HALF)
    assert (*verdict(decision), *decision.reasons) == ("block", "undecided", "no_baseline")
    assert outcome(decision) == (UNDECIDED, "no_baseline")
    assert "--baseline" in gate_notices(decision)[0]
    assert verdict(gate(policy("kind: superiority", PASSES, top="block_on: [FAIL]"), HALF)) == ("pass", None)


def test_a_comparison_decides_run_rules_too():
    assert verdict(gate(FAILS, HALF, HALF)) == ("block", "failed")


@pytest.mark.parametrize(
    "rows", [verdicts("P"), verdicts("PPP"), [verdicts("P", replicate=n)[0] for n in range(100)]]
)
def test_few_cases_do_not_clear_a_high_minimum_however_often_they_are_repeated(rows):
    assert outcome(gate("min: 0.9", rows)) == (UNDECIDED, "interval_overlaps_threshold")


def test_a_case_fails_when_any_replicate_does():
    assert outcome(gate("max_failures: 0", verdicts("FF") + verdicts("FF", replicate=1)))[0] == "FAIL"
    rows = verdicts("PPF") + verdicts("PFM", replicate=1)
    assert [outcome(gate(f"max_failures: {limit}", rows))[0] for limit in (1, 2)] == ["FAIL", "PASS"]


def test_a_rule_holds_for_each_variant_unless_it_names_one():
    rows = (
        verdicts("P" * 40, variant="a") + verdicts("F" * 40, variant="b") + verdicts("PF" * 20, variant="c")
    )
    each, named = gate(policy("min: 0.5", "min: 0.5, variant: a"), rows).rules
    assert (each.state, each.reasons, each.action) == ("FAIL", ("upper_bound_below_minimum",), "block")
    assert [(f.variant, f.state) for f in each.findings] == [("a", "PASS"), ("b", "FAIL"), ("c", UNDECIDED)]
    assert [found.observed for found in each.evidence] == [40, 40, 40]
    assert (named.state, named.findings, named.scope) == ("PASS", (), None)


def test_a_variant_that_only_warns_does_not_hide_one_that_blocks():
    rows = verdicts("F" * 40, variant="a") + verdicts("P", "other", variant="b")
    decision = gate(policy("min: 0.5", top="warn_on: [FAIL]"), rows)
    assert outcome(decision) == ("FAIL", "upper_bound_below_minimum", "no_observations")
    assert (decision.rules[0].action, *verdict(decision)) == ("block", "block", "undecided")


def test_who_may_sign_off():
    assert can_sign_off(gate(policy(OVERLAPS, REVIEW, "kind: superiority"), HALF)) is None
    assert can_sign_off(gate(policy(OVERLAPS, PASSES, top="block_on: []"), HALF)) is None
    assert "'r1' failed" in can_sign_off(gate(policy(OVERLAPS, FAILS, top="warn_on: [FAIL]"), HALF))
    assert "timed_out" in can_sign_off(gate(REVIEW, None, status="timed_out"))
    assert "nothing to sign off" in can_sign_off(gate(PASSES, HALF))


def test_notices_name_what_a_green_result_leaves_out():
    assert gate_notices(gate(PASSES, verdicts("PPMXXX"))) == []
    sliced = evidence(verdicts("PXX", variant="a", metadata={"k": 1}), slices=["metadata.k"])
    assert gate_notices(gate(None, sliced)) == ["2 of 3 cases of 'ok' (a) are excluded, and count nowhere"]
    assert gate_notices(gate(PASSES, verdicts("PP") + scored([0.5, None], "fit"))) == [
        "1 of 2 cases of 'fit' are missing, and no rule reads it"
    ]


def test_decisions_are_the_same_within_rounding_and_no_further():
    decision = gate(PASSES, HALF)
    (found,) = decision.metrics

    def moved(by):
        return decision.replace(metrics=(found.replace(lower=found.lower + by),))

    assert same_decision(decision, moved(5e-10))
    assert not same_decision(decision, moved(2e-9))
    assert not same_decision(decision, decision.replace(metrics=()))
    assert not same_decision(decision, decision.replace(decision="warn"))
    assert not same_decision(decision, gate(PASSES, HALF, reproducibility="live"))


def test_a_declared_criterion_without_rows_has_no_observations():
    declared = evidence(
        verdicts("P"), criteria=[Criterion(id="ok", kind="rate"), Criterion(id="b", kind="rate")]
    )
    assert outcome(gate("metric: b, max_failures: 0", declared)) == (UNDECIDED, "no_observations")
    assert [found.id for found in measure(GatePolicy(), declared)] == ["ok"]


def test_a_small_run_loads_neither_numpy_nor_scipy():
    script = """
import sys
from evalpin.policies.explain import explain
from policies_support import *
for rules in GatePolicy(), policy("min: 0.9", "metric: mean, min: 0.5"):
    decision = gate(rules, verdicts("P" * 19 + "F") + verdicts("PF", "again", replicate=1) + scored([0.5, 0.9], "mean"))
    [explain(rules, rule) for rule in decision.rules]
sys.exit(bool({"numpy", "scipy"} & sys.modules.keys()))
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT / "tests" / "helpers").returncode == 0


@st.composite
def tables(draw):
    """Rows of a pass/fail and a scored criterion, with or without replicates, in two slices."""
    rows, repeats = [], draw(st.integers(1, 2))
    for case, letter in enumerate(draw(st.text("PPPPPPFMX", min_size=1, max_size=14))):
        for replicate in range(repeats):
            shared = {"replicate": replicate, "metadata": {"odd": case % 2}, "latency_ms": case}
            (row,) = verdicts(letter if replicate == 0 else draw(st.sampled_from("PPF")), **shared)
            (score,) = scored([draw(st.floats(0, 1))], "mean", **shared)
            rows += [row._replace(case_id=f"c{case}"), score._replace(case_id=f"c{case}")]
    return rows


def many_rules():
    limits = [f"{side}: {limit}" for side in ("min", "max") for limit in (0.05, 0.2, 0.4, 0.6, 0.8, 0.95)]
    limits += [
        f"kind: {kind}, margin: {m}" for kind in ("non_inferiority", "equivalence") for m in (0.3, 0.5, 0.8)
    ]
    rules = [f"metric: {metric}, {limit}" for metric in ("ok", "mean") for limit in limits]
    rules += [
        f"max_failures: {n}{scope}" for n in range(4) for scope in ("", ", scope: slice/metadata.odd=1")
    ]
    return policy(*rules, top="metrics: [{type: quantile, id: p50, source: latency_ms, quantile: 0.5}]")


MANY_RULES = many_rules()


@given(tables(), tables(), st.data())
def test_losing_a_case_to_an_error_never_makes_a_rule_pass(rows, baseline, data):
    index = data.draw(st.integers(0, len(rows) - 1))
    lost = rows[index]
    broken = [*rows[:index], ScoreRow(*lost.key, error="boom", excluded=lost.excluded), *rows[index + 1 :]]
    before, after = gate(MANY_RULES, rows, baseline), gate(MANY_RULES, broken, baseline)
    for old, new in zip(before.rules, after.rules, strict=True):
        assert new.state != "PASS" or old.state == "PASS", old.id


@pytest.mark.slow
@given(tables(), tables(), st.randoms(use_true_random=True))
def test_a_decision_ignores_row_order_and_follows_from_its_stored_inputs(rows, baseline, rng):
    decision = gate(MANY_RULES, rows, baseline)
    assert gate(MANY_RULES, *(rng.sample(side, len(side)) for side in (rows, baseline))) == decision
    stored = [GateInput.decode(evidence(side).encode()) for side in (rows, baseline)]
    again = gate(GatePolicy.decode(MANY_RULES.encode()), *stored)
    assert same_decision(GateDecision.decode(decision.encode()), again)
