"""The number of cases that `plan` gives reaches the power, when the gate itself decides."""

import random

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import evalpin
from evalpin.errors import UsageError
from evalpin.policies.intervals.betting import bounded_mean
from evalpin.policies.intervals.binomial import conditional_exact
from evalpin.policies.intervals.paired import exact_paired
from evalpin.policies.power.cases_needed import Assumption, cases_needed, chance_to_pass
from evalpin.policies.power.planning import plan_rules
from evalpin.policies.rules.metric import interval_tests
from policies_support import evidence, gate, policy, scored, verdicts
from support import scores

BOUNDS = {
    "exact_paired_difference@1": lambda gained, lost, pairs: exact_paired(gained, lost, 0, pairs, 1 - 0.95)[
        :2
    ],
    "conditional_exact_paired_difference@1": lambda gained, lost, pairs: conditional_exact(
        gained, lost, 0, pairs, 0.05
    ),
    "bounded_paired_difference@1": lambda gained, lost, pairs: bounded_mean(
        [1] * gained + [-1] * lost + [0] * (pairs - gained - lost), 0, (-1, 1), 0.05
    ),
}


def need(rule, truth, power=0.8, top=""):
    rules = policy(rule, top=top)
    return cases_needed(rules, rules.rules[0], truth, power)


def rate_power(cases, rate, least):
    passes = np.arange(1, cases + 1)
    return stats.binom.pmf(passes, cases, rate) @ (stats.beta.ppf(0.025, passes, cases - passes + 1) >= least)


@pytest.mark.parametrize(
    "least, rate, power", [(0.9, 0.95, 0.8), (0.9, 1, 0.8), (0.5, 0.7, 0.95), (0.05, 0.2, 0.3)]
)
def test_a_rate_reaches_the_power_at_that_size_and_beyond_but_not_before(least, rate, power):
    found = need(f"min: {least}", Assumption.of_rate(rate), power)
    assert found.power == approx(rate_power(found.cases, rate, least))
    assert min(rate_power(cases, rate, least) for cases in range(found.cases, found.cases + 80)) >= power
    assert rate_power(found.cases - 1, rate, least) < power
    assert need(f"max: {1 - least}", Assumption.of_rate(1 - rate), power) == approx(found)


def test_missing_cases_count_against_the_rule_and_minimum_sizes_hold():
    assert need("min: 0.8", Assumption.of_rate(1, missing=0.1)) == approx(
        need("min: 0.8", Assumption.of_rate(0.9))
    )
    assert need("min: 0.1, min_observed: 50", Assumption.of_rate(1)) == (50, 1)
    assert need("min: 0", Assumption.of_rate(0.5)) == (1, 1)
    assert need("kind: superiority, min_support: 40", Assumption.of_flips(0.9, 0)).cases == 40
    cases = need("min: 0, min_observed: 50", Assumption.of_rate(1, missing=0.5)).cases
    assert stats.binom.sf(49, cases - 1, 0.5) < 0.8 <= stats.binom.sf(49, cases, 0.5)
    rules = policy("kind: non_inferiority, margin: 0.2")
    with_missing, as_lost = Assumption.of_flips(0.1, 0, missing=0.1), Assumption.of_flips(0.09, 0.1)
    assert chance_to_pass(rules, rules.rules[0], with_missing, 60) == approx(
        chance_to_pass(rules, rules.rules[0], as_lost, 60)
    )


@pytest.mark.parametrize(
    "rule, rate", [("min: 0.9", 0.9), ("min: 0.9", 0.5), ("min: 1", 1), ("min: 0.5", 0.5001)]
)
def test_no_number_is_given_where_none_serves(rule, rate):
    assert need(rule, Assumption.of_rate(rate)) is None


def paired_power(rule, method, gain, loss, pairs):
    """Every outcome with a chance above one in a million is put to the rule."""
    grid = [(g, c, pairs - g - c) for g in range(min(pairs, 60)) for c in range(min(pairs - g, 60))]
    chances = stats.multinomial.pmf(grid, pairs, [gain, loss, 1 - gain - loss])
    return sum(
        chance
        for (gained, lost, _), chance in zip(grid, chances, strict=True)
        if chance > 1e-6 and interval_tests(rule, *BOUNDS[method](gained, lost, pairs))[0]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule, method, gain, loss",
    [
        ("kind: non_inferiority, margin: 0.2", "exact_paired_difference@1", 0.03, 0.05),
        ("kind: non_inferiority, margin: 0.2, direction: max", "exact_paired_difference@1", 0.03, 0.05),
        ("kind: superiority", "exact_paired_difference@1", 0.3, 0.02),
        ("kind: equivalence, margin: 0.25", "exact_paired_difference@1", 0.05, 0.03),
        ("kind: non_inferiority, margin: 0.2", "conditional_exact_paired_difference@1", 0.03, 0.05),
        ("kind: non_inferiority, margin: 0.2", "bounded_paired_difference@1", 0.03, 0.05),
        ("kind: non_inferiority, margin: 0.2", "bounded_paired_difference@1", 0, 0),
        pytest.param(
            "kind: non_inferiority, margin: 0.05",
            "exact_paired_difference@1",
            0.05,
            0.05,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_comparison_reaches_the_power(rule, method, gain, loss):
    found = need(rule, Assumption.of_flips(gain, loss), top=f"difference_method: {method}")
    actual = paired_power(policy(rule).rules[0], method, gain, loss, found.cases)
    assert actual >= 0.8
    assert found.power == approx(actual, abs=0.02 if "equivalence" in rule else 1e-3)


def test_the_exact_method_needs_about_half_the_cases():
    rule, truth = "kind: non_inferiority, margin: 0.05", Assumption.of_flips(0.05, 0.05)
    assert need(rule, truth).cases == 373
    assert need(rule, truth, top="difference_method: bounded_paired_difference@1").cases == 688


@pytest.mark.slow
def test_with_very_many_flips_the_power_errs_low_and_by_little():
    rules = policy(
        "kind: non_inferiority, margin: 0.04", top="difference_method: conditional_exact_paired_difference@1"
    )
    draws = np.random.default_rng(0).multinomial(3000, [0.2, 0.2, 0.6], 600).tolist()
    simulated = np.mean(
        [conditional_exact(gained, lost, 0, 3000, 0.05)[0] >= -0.04 for gained, lost, _ in draws]
    )
    assert (
        -0.02 < simulated - chance_to_pass(rules, rules.rules[0], Assumption.of_flips(0.2, 0.2), 3000) < 0.05
    )


@pytest.mark.parametrize("values", [[0.5, 0.6, 0.7, 0.9], [0] + [0.85] * 9, [0.7]])
def test_a_mean_reaches_the_power_when_its_cases_are_drawn_again(values):
    (planned,) = plan_rules(policy("min: 0.6"), 0.8, candidate=evidence(scored(values)))
    rng = random.Random(0)

    def power(cases):
        return np.mean(
            [bounded_mean(rng.choices(values, k=cases), 0, (0, 1), 0.05)[0] >= 0.6 for _ in range(200)]
        )

    assert power(planned.cases // 2) < 0.75 < power(planned.cases)
    assert planned.assumed == approx({"mean": np.mean(values), "deviation": np.std(values), "missing": 0})


def test_each_rule_gets_a_number_or_a_reason():
    rules = policy(
        "min: 0.5",
        "kind: non_inferiority, margin: 0.3",
        "max_failures: 0",
        "metric: other, min: 0.5",
        "min: 7",
    )
    new, old = evidence(verdicts("P" * 18 + "FM")), evidence(verdicts("FF" + "P" * 18))
    rate, paired, count, unknown, misfit = plan_rules(rules, 0.8, candidate=new, baseline=old)
    assert rate.assumed == approx({"rate": 18 / 19, "missing": 0.05})
    assert rate.cases == need("min: 0.5", Assumption.of_rate(0.9)).cases
    assert paired.assumed == approx({"gained": 2 / 19, "lost": 1 / 19, "missing": 0.05})
    assert ("count rule" in count.note, "--rate" in unknown.note, "outside" in misfit.note) == (
        True,
        True,
        True,
    )
    given, alone, *_ = plan_rules(rules, 0.8, candidate=new, rate=Assumption.of_rate(0.4))
    assert (given.cases, "does not meet" in given.note, "a baseline" in alone.note) == (None, True, True)
    grouped = evidence(scored([1, 1], group_id="g"))
    assert (
        "without groups" in next(plan_rules(rules, 0.8, candidate=grouped, rate=Assumption.of_rate(1))).note
    )
    assert gate("min: 0.9", verdicts("P" * need("min: 0.9", Assumption.of_rate(1)).cases)).decision == "pass"


@pytest.mark.parametrize(
    "options, message",
    [
        ({"power": 1}, "the power must be"),
        ({"power": float("nan")}, "the power must be"),
        ({"rate": 95}, "--rate must be between 0 and 1"),
        ({"gained": 0.1}, "go together"),
        ({"gained": 0.6, "lost": 0.6}, "at most 1"),
        ({"baseline": "main"}, "both a run and its store"),
        ({"policy": policy("max_failures: 0")}, "no interval rule"),
        ({"policy": None}, "no interval rule"),
        ({}, "give a past run, or --rate"),
    ],
)
def test_bad_requests_name_the_cause(options, message):
    with pytest.raises(UsageError, match=message):
        evalpin.plan(None, **{"policy": policy("min: 0.9"), **options})


def test_the_command_plans_from_rates_without_a_store(project):
    assert project.json("plan", "--min", 0.9, "--rate", 0.95, code=0).data["cases"] == 255
    text = project.text("plan", "--min", 0.9, "--max", 0.5, "--rate", 0.95, code=0).stdout
    assert "min   255    85.9%  rate 0.95\nmax: a true value of 0.95 does not meet the rule" in text
    assert "above 0" in project.json("plan", "--margin", 0, code=2).error
    assert not project.store.exists()


def test_the_command_plans_from_a_run_its_policy_and_its_baseline(project):
    rules = """
        rules:
        - {id: floor, metric: passed, min: 0.9}
        - {id: keep, metric: passed, kind: non_inferiority, margin: 0.3}
    """
    project.write({"old.jsonl": scores(20), "new.jsonl": scores(19, 1), "release.yaml": rules})
    store = evalpin.open_store(project.store, create=True)
    old = evalpin.import_results(store, [project.path / "old.jsonl"], format="scores")
    options = {"format": "scores", "policy": project.path / "release.yaml", "baseline": old.run_id}
    evalpin.import_results(store, [project.path / "new.jsonl"], **options)
    floor, keep = project.json("plan", "latest", code=0).data["rules"]
    assert (floor["cases"], keep["assumed"]["lost"]) == (255, 0.05)
    assert evalpin.plan(store, old.run_id, policy=options["policy"], baseline="latest")[0].cases == 36
    assert len(evalpin.runs(store)) == 2


def test_a_mean_has_no_power_where_even_perfect_scores_would_not_pass():
    rules = policy("min: 0.9")
    assert chance_to_pass(rules, rules.rules[0], Assumption(0.95, 0.01, (0, 1)), 3) == 0


def test_a_widely_spread_mean_is_promised_no_more_power_than_it_has():
    rules, values = policy("min: 0.5"), [0.45, 0.75]
    promised = chance_to_pass(rules, rules.rules[0], Assumption(0.6, 0.15, (0, 1)), 40)
    rng = random.Random(0)
    reached = np.mean(
        [bounded_mean(rng.choices(values, k=40), 0, (0, 1), 0.05)[0] >= 0.5 for _ in range(300)]
    )
    assert 0 < promised <= reached + 0.05


def test_a_slice_below_its_support_can_still_be_planned_for():
    (found,) = gate("min: 0.5", verdicts("PPPF")).metrics
    assert Assumption.as_observed(found.replace(marks=("below_slice_support",))) == Assumption.of_rate(0.75)
