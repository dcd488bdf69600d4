"""Exact plans, and outcomes just beside a threshold. Mutation testing showed that no other test tells these apart."""

import pytest

from evalpin.policies.sequential.falls import clear_falls
from evalpin.policies.sequential.schedule import cases_in_order, first_round, plan_looks, plan_sampling
from evalpin.records.scores import ScoreRow
from policies_support import evidence, policy, verdicts
from sequential_support import run_in_waves, sequential

P90 = "metrics: [{id: p90, type: quantile, source: latency_ms, quantile: 0.9}]"
NOT_WORSE = sequential("kind: non_inferiority, margin: 0.25")
ORDER = cases_in_order(plan_sampling(NOT_WORSE, "seed", [f"c{n}" for n in range(120)]))
SOME_LOST = ORDER[:93:5] + ORDER[-3:]


def sizes(*rules, cases=200, top=""):
    return [look.cases for look in plan_looks(sequential(*rules, top=f"sequential: true\n{top}"), cases)]


@pytest.mark.parametrize(
    ("rule", "top", "first"),
    [
        ("min: 0.8", "", 30),
        ("max: 0.1", "", 60),
        ("kind: non_inferiority, margin: 0.05", "", 115),
        ("min: 0.5", "", 20),
        ("min: 0.5, min_observed: 41", "", 45),
        ("min: 0.5, max_missing_fraction: 0.1", "", 60),
        ("min: 0.5, max_missing_fraction: 1", "", 20),
        ("max: 1", "", 20),
        ("metric: p90, max: 500", P90, 60),
        ("metric: p90, min: 500", P90, 20),
    ],
)
def test_the_first_look_comes_where_flawless_cases_would_pass(rule, top, first):
    """That is the least n with (1 - allowed) ** n <= 0.025 * 0.11, rounded up to a multiple of 5, and 20 at least."""
    assert sizes(rule, top=top)[0] == first


def test_the_plan_never_changes_since_stored_decisions_rest_on_it():
    """From 30 to 200 cases there is room for six steps of 1.35, and their cube roots are evenly spaced."""
    assert sizes("min: 0.8") == [30, 45, 65, 90, 120, 157, 200]
    assert [sizes("min: 0.8", cases=cases) for cases in (40, 41)] == [[40], [30, 41]]
    with_a_count = [sizes("min: 0.99", "max_failures: 0", cases=cases) for cases in (39, 40, 200)]
    assert with_a_count == [[39], [20, 40], [50, 200]]


@pytest.mark.parametrize(
    ("most", "looks"),
    [
        (2, {1: 0.5, 2: 0.5}),
        (3, {1: 0.5, 2: 0.15, 3: 0.35}),
        (9, {1: 0.5, 2: 0.0375, 3: 0.0375, 5: 0.0375, 8: 0.0375, 9: 0.35}),
    ],
)
def test_further_rounds_get_half_of_the_risk_and_the_last_one_most_of_that(most, looks):
    planned = plan_looks(sequential("min: 0.8", top=f"max_replicates: {most}"), 200)
    assert {look.repeats: look.share for look in planned} == looks


@pytest.mark.parametrize(("value", "ending"), [("succeeded", "pass"), ("cancelled", "block")])
def test_a_field_that_is_no_total_is_settled_at_the_first_look(value, ending):
    rules = sequential("min: 0.8", f"field: framework_attempt.status, op: eq, value: {value}")
    decision, _ = run_in_waves(rules, verdicts("P" * 200))
    assert (decision.decision, decision.not_run) == (ending, 170)


def test_a_lock_takes_only_the_first_round():
    rows = [row for number in range(3) for row in verdicts("PF" * 5, replicate=number)]
    _, run = run_in_waves(sequential("min: 0.5", top="max_replicates: 3"), rows)
    assert (len(run.rows), first_round(run).rows) == (30, rows[:10])


def compared(lost, gained=(), excluded=(), rules=NOT_WORSE):
    """The state of a comparison that needs all its looks, and whether it was given a milder level than the last."""

    def rows(failing):
        return [
            ScoreRow(case, "ok", excluded="skip")
            if case in excluded
            else ScoreRow(case, "ok", passed=case not in failing)
            for case in ORDER
        ]

    decision, _ = run_in_waves(rules, rows(lost), rows(gained), owed=ORDER)
    assert [look.cases for look in decision.looks] == [25, 37, 52, 70, 93, 120]
    return decision.rules[0].state, decision.rules[0].level < decision.looks[-1].level


def test_the_risk_that_is_given_back_settles_a_close_pass_and_a_close_failure():
    assert compared(SOME_LOST, gained=ORDER[100:104]) == ("INSUFFICIENT_EVIDENCE", False)
    assert compared(SOME_LOST, gained=ORDER[100:105]) == ("PASS", True)
    assert compared(ORDER[:93:4] + ORDER[-17:]) == ("INSUFFICIENT_EVIDENCE", False)
    assert compared(ORDER[:93:4] + ORDER[-18:]) == ("FAIL", True)


def test_no_risk_is_given_back_if_a_look_had_no_new_case():
    """The sums hold only for looks that grow."""
    lost = ORDER[:93:5] + ORDER[-2:]
    assert compared(lost, ORDER[100:103], excluded=ORDER[38:52]) == ("PASS", True)
    assert compared(lost, ORDER[100:104], excluded=ORDER[37:52]) == ("INSUFFICIENT_EVIDENCE", False)


def test_no_risk_is_given_back_to_a_rule_with_two_sides():
    rules = sequential("kind: equivalence, margin: 0.25")
    assert compared(SOME_LOST, ORDER[100:105], rules=rules) == ("INSUFFICIENT_EVIDENCE", False)


def test_more_earlier_baselines_ask_for_a_clearer_fall():
    rules = policy("kind: non_inferiority, margin: 0.05", top="version: 2")
    good, run = evidence(verdicts("P" * 100)), evidence(verdicts("F" * 6 + "P" * 94))
    assert clear_falls(rules, run, {"one": good})
    assert not clear_falls(rules, run, dict.fromkeys("abcde", good))
