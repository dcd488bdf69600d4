"""Version 2's intervals, and rules on cases that are repeated."""

import random

import pytest
from scipy.stats import beta

from evalpin.policies.cases.accounts import approve
from evalpin.policies.explain import explain
from evalpin.policies.intervals import gaffke
from evalpin.policies.intervals.binomial import quantile_estimate, quantile_interval
from evalpin.policies.intervals.repeated import repeated_quantile
from evalpin.policies.power.cases_needed import Assumption
from evalpin.policies.power.planning import plan_rules
from evalpin.records.scores import ScoreRow
from policies_support import OUTCOMES, evidence, gate, outcome, policy, verdicts
from sequential_support import run_in_waves, sequential

P90 = "metrics: [{id: p90, type: quantile, source: latency_ms, quantile: 0.9}]"


def repeated(cases):
    """A row for each letter of each case."""
    return [
        ScoreRow(f"c{number}", "ok", replicate=repeat, **OUTCOMES[letter])
        for number, letters in enumerate(cases)
        for repeat, letter in enumerate(letters)
    ]


def race(values, mean):
    """Gaffke's p-value by an exact recursion: whether the waits above the mean all end before those below it."""
    below = [mean, *(mean - value for value in values if value < mean)]
    chances = [1.0] * len(below) + [0.0]
    for above in (value - mean for value in values if value > mean):
        for at in reversed(range(len(below))):
            chances[at] = (below[at] * chances[at] + above * chances[at + 1]) / (above + below[at])
    return chances[0]


def test_the_integral_agrees_with_an_exact_recursion():
    rng = random.Random(1)
    for _ in range(100):
        skew, kinds = rng.choice([0.05, 1, 20]), rng.randint(1, 4)
        values = [
            rng.choice([rng.random() ** skew, 0.5, 1, 0][:kinds]) for _ in range(rng.choice([1, 2, 5, 60]))
        ]
        mean = rng.random() ** rng.choice([0.1, 1, 3]) * sum(values) / len(values) + 1e-9
        found = gaffke.chance_below(tuple((value, 1) for value in values), mean)
        assert found == pytest.approx(race(values, mean), rel=gaffke.QUADRATURE_ERROR / 10, abs=1e-200)


def test_rounding_many_distinct_scores_only_widens_the_interval(monkeypatch):
    values = [(number / 50) ** 2 for number in range(50)]
    lower, upper = gaffke.gaffke_mean(values, 0, (0, 1), 0.05)
    monkeypatch.setattr(gaffke, "MAX_DISTINCT_VALUES", 20)
    low, high = gaffke.gaffke_mean(values, 0, (0, 1), 0.05)
    assert lower - 0.05 < low < lower < upper < high < upper + 0.05


def test_repeats_that_agree_cost_nothing_in_version_2_and_version_1_keeps_its_bound():
    rows = repeated(["PPP"] * 264 + ["FFF"] * 36)
    old, new = (
        gate(rules, rows).metrics[0] for rules in (policy("min: 0.8"), sequential("min: 0.8", top=""))
    )
    assert (round(old.lower, 3), old.method, old.repeat_noise) == (0.812, "bounded_mean@1", ())
    assert (new.lower, new.upper) == pytest.approx((beta.ppf(0.025, 264, 37), beta.ppf(0.975, 265, 36)))


def test_a_quantile_of_repeats_that_agree_has_the_bounds_of_single_values():
    values = [float(number) for number in range(90)]
    for q, missing in (0.5, 0), (0.9, 0), (0.9, 2), (0.99, 0), (0.1, 9):
        expected = quantile_estimate(values, q), *quantile_interval(values, missing, q, 0.05)
        assert repeated_quantile([[value] * 3 for value in values], missing, q, 0.05) == expected


def test_a_slow_repeat_is_not_averaged_away():
    rows = [row._replace(latency_ms=900 if row.replicate else 100) for row in repeated(["PP"] * 60)]
    quick = [row._replace(latency_ms=100) for row in rows]
    ceiling, margin = (
        "metric: p90, max: 600",
        "metric: p90, kind: non_inferiority, margin: 500, direction: max",
    )
    rules = sequential(ceiling, margin, top=P90)
    assert [rule.state for rule in gate(rules, rows, quick).rules] == ["FAIL", "FAIL"]
    assert gate(rules, quick, rows).decision == "pass"
    assert outcome(gate(policy(ceiling, top=P90), rows)) == ("MANUAL_REVIEW", "unsupported_method")


def test_all_or_any_count_a_case_only_with_all_its_repeats():
    rules = sequential("min: 0.5, replicates: all", "min: 0.5, replicates: any", top="")
    decision = gate(rules, repeated(["PPP", "PFP", "FFF", "FFP", "PP", "PMP", "PXP", "XXX"]))
    found = [rule.evidence[0] for rule in decision.rules]
    assert [(one.estimate, one.missing, one.excluded) for one in found] == [(0.25, 3, 1), (0.75, 3, 1)]
    assert found[0].method == "clopper_pearson@1"


def test_all_waits_for_the_last_round_and_needs_as_many_repeats_of_the_baseline():
    rules = sequential("min: 0.5, replicates: all", top="sequential: true\nmax_replicates: 3")
    decision, _ = run_in_waves(rules, repeated(["PPF"] * 60))
    assert (decision.cause, decision.looks[-1].repeats) == ("failed", 3)
    rules = sequential("kind: non_inferiority, margin: 0.5, replicates: any", top="max_replicates: 3")
    decision, _ = run_in_waves(rules, repeated(["PPP"] * 60), repeated(["P"] * 60))
    assert "missing unless all of them ran in both runs" in explain(rules, decision.rules[0])


@pytest.mark.parametrize("replicates", ["all", "any"])
def test_fewer_repeats_than_the_baselines_are_not_set_against_its_first_ones(replicates):
    rules = sequential(f"kind: non_inferiority, margin: 0.05, replicates: {replicates}", top="")
    baseline = repeated(["FPPPP"] * 50 + ["PPPPP"] * 50)  # Rows without numbers are sorted like this.
    decision = gate(rules, repeated(["F"] * 30 + ["P"] * 70), baseline)
    assert (decision.decision, decision.rules[0].evidence[0].missing) == ("block", 100)


def test_a_case_with_one_repeat_beside_others_with_several_adds_no_noise():
    decision = gate(sequential("min: 0.1", top=""), repeated(["PF", "P", "PX", "PP"] * 10))
    assert decision.metrics[0].repeat_noise == pytest.approx((0.25 / 4,))


@pytest.mark.parametrize("top", ["max_replicates: 3", "sequential: true\nmax_replicates: 3"])
def test_all_pays_for_no_look_that_it_waits_through(top):
    rules, rows = sequential("min: 0.9, replicates: all", top=top), repeated(["PPP"] * 36)
    assert run_in_waves(rules, rows)[0].decision == "pass"
    assert run_in_waves(rules, rows[3:])[0].decision == "block"
    assert next(plan_rules(rules, 0.8, rate=Assumption.of_rate(1))).cases == 36


def test_all_of_a_suites_own_repeats_pays_for_each_wave():
    rules = sequential("min: 0.8, replicates: all", top="sequential: true\nmax_replicates: 3")
    decision, _ = run_in_waves(rules, repeated(["PPP"] * 200), repeats=3)
    assert (decision.decision, decision.not_run > 0, decision.rules[0].level > 0.99) == ("pass", True, True)


NOISY = ["PPP"] * 40 + ["FPP", "PFP", "PPF"] * 12


def test_rounds_go_on_only_while_a_rule_is_undecided():
    rules = sequential("min: 0.73", top="max_replicates: 3")
    assert [look.repeats for look in run_in_waves(rules, repeated(["PPP"] * 76))[0].looks] == [1]
    decision, _ = run_in_waves(rules, repeated(NOISY))
    assert (decision.decision, [look.repeats for look in decision.looks]) == ("pass", [1, 2])


def test_a_repeat_that_a_round_drops_is_missing():
    decision, _ = run_in_waves(sequential("min: 0.8", top="max_replicates: 3"), repeated([*NOISY, "P"]))
    assert decision.metrics[0].missing == 1


def test_another_policy_pays_for_the_rounds_that_the_results_chose():
    _, run = run_in_waves(sequential("min: 0.73", top="max_replicates: 3"), repeated(NOISY))
    assert gate(sequential("min: 0.7", top=""), run).rules[0].level == pytest.approx(1 - 0.05 / 3)


def test_advice_tells_noise_within_cases_from_too_few_cases():
    rules = sequential("min: 0.46", top="")
    noisy, steady = ["PP", "PF", "FP", "FF"] * 50, ["PP", "FF"] * 100
    assert "noise within cases, which repeats cure" in explain(rules, gate(rules, repeated(noisy)).rules[0])
    assert "more repeats would not cure" in explain(rules, gate(rules, repeated(steady)).rules[0])


def test_plan_expects_the_first_look_to_settle_an_unchanged_system():
    rules = sequential("kind: non_inferiority, margin: 0.05")
    (plan,) = plan_rules(rules, 0.8, flips=Assumption.of_flips(0, 0), owed=1000)
    assert (plan.expected_cases, plan.owed) == (115, 1000)


def test_repeated_cases_that_were_removed_could_hide_a_failure():
    now, before = ([row for n in (0, 1) for row in verdicts("P" * count, replicate=n)] for count in (10, 20))
    rules = policy("kind: non_inferiority, margin: 0.05", top="version: 2\nblock_on: [FAIL]")
    decision = gate(rules, now, before)
    assert decision.decision == "block" and "missing_could_hide_failure" in outcome(decision)


@pytest.mark.parametrize(("approved", "ran", "missing"), [("P", "PP", 0), ("PP", "PP", 30), ("P", "PX", 30)])
def test_each_round_owes_the_repeats_that_the_lock_approves(approved, ran, missing):
    rules = sequential("min: 0.8", top="max_replicates: 2")
    lock, _ = approve(evidence(repeated([approved] * 30)), None)
    rows = repeated([ran] * 30)
    decision, _ = run_in_waves(rules, rows, approved=lock, full=True, split=False)
    assert decision.metrics[0].missing == missing
