"""False passes and savings over all looks, from sums and seeded draws that share no code with the gate's own."""

from bisect import bisect_left

import numpy as np
import pytest
from scipy.stats import binom

from evalpin.policies.gate import decide
from evalpin.policies.power.cases_needed import Assumption
from evalpin.policies.power.expected import expected_cases
from evalpin.policies.sequential.schedule import cases_in_order, plan_looks, plan_sampling
from evalpin.records.policy import GatePolicy
from evalpin.records.scores import GateHeader, GateInput, ScoreRow
from sequential_draws import (
    AS_LATENCY,
    AS_SCORE,
    AS_VERDICT,
    ON_THE_LIMIT,
    P70,
    WAVES,
    decision_on,
    false_passes,
    flips,
    rows_of,
    unchanged_noisy_system,
)
from sequential_sums import comparison, fewest_wins, summed_ending
from sequential_support import facts_of, run_in_waves, sequential

MARGIN = "kind: non_inferiority, margin: 0.05"
WIDE = "kind: non_inferiority, margin: 0.15"

GOOD_OR_BAD = {
    "even rate": ("min: 0.5", 0.5, 1, AS_VERDICT),
    "high rate": ("min: 0.8", 0.8, 1, AS_VERDICT),
    "quantile": ("metric: p70, max: 500", 0.7, 1, AS_LATENCY),
    "rare disasters": ("min: 0.72", 0.8, 0.9, AS_SCORE),
}
"""A rule, the share of good cases that puts a system on its limit, a good case's value, and how a row holds it."""


@pytest.fixture
def looking_is_free(monkeypatch):
    """Breaks the gate, so that each look takes the whole risk."""
    monkeypatch.setattr(GatePolicy, "at_share", lambda policy, share: policy)


def chance_of_a_false_pass(kind, cases, bad=0.0):
    """Asks the gate how many bad cases each look passes, and sums the chance that some look sees so few."""
    rule, rate, good, fields = GOOD_OR_BAD[kind]
    rules = sequential(rule, top=f"{WAVES}\n{P70}" if fields is AS_LATENCY else WAVES)
    plan = plan_sampling(rules, "seed", [f"c{number}" for number in range(cases)])

    def is_blocked(count, taken):
        rows = rows_of(rules, [[bad]] * count + [[good]] * (cases - count), fields)
        run = GateInput(GateHeader(sampling=plan.replace(taken=taken)), rows)
        return decide(rules, facts_of(None), run, None).decision == "block"

    going, done = np.ones(1), 0
    for taken, look in enumerate(plan.looks, 1):
        going = np.convolve(going, binom.pmf(range(look.cases - done + 1), look.cases - done, 1 - rate))
        going[: bisect_left(range(look.cases // 2), True, key=lambda count: is_blocked(count, taken))] = 0
        done = look.cases
    return 1 - going.sum()


@pytest.mark.parametrize("kind", GOOD_OR_BAD)
@pytest.mark.parametrize(("cases", "bad"), [(60, 0.0), pytest.param(150, np.nan, marks=pytest.mark.slow)])
def test_a_floor_or_a_ceiling_on_its_limit(kind, cases, bad):
    assert 0.002 < chance_of_a_false_pass(kind, cases, bad) <= 0.025


@pytest.mark.slow
@pytest.mark.parametrize("kind", ON_THE_LIMIT)
def test_seeded_runs_on_the_limit(kind):
    assert false_passes(ON_THE_LIMIT[kind], 400) <= 0.025


@pytest.mark.slow
@pytest.mark.usefixtures("looking_is_free")
@pytest.mark.parametrize("kind", GOOD_OR_BAD)
def test_a_gate_that_looks_without_paying_fails_the_sums(kind):
    assert chance_of_a_false_pass(kind, 100) > 0.025


@pytest.mark.slow
@pytest.mark.usefixtures("looking_is_free")
@pytest.mark.parametrize("kind", ["many flips", "repeats, compared", "repeats, quantile"])
def test_a_gate_that_looks_without_paying_fails_the_seeded_runs(kind):
    assert false_passes(ON_THE_LIMIT[kind], 400) > 0.025


@pytest.mark.parametrize("cases", [70, pytest.param(200, marks=pytest.mark.slow)])
def test_a_comparison_on_its_margin(cases):
    rules = sequential(WIDE)
    for gain in 0, 0.01, 0.05, 0.2, 0.42:
        ending = comparison(rules, cases, gain, gain + 0.15)
        assert max(ending.passes, ending.fails) <= 0.025
        # A missing pair counts as lost, so 3% of them turn gains and ties into losses.
        assert comparison(rules, cases, gain * 0.97, (gain + 0.15) * 0.97 + 0.03).passes <= ending.passes
    assert comparison(rules, cases, 0.2, 0.35, paying=False).passes > 0.025


@pytest.mark.slow
@pytest.mark.parametrize("missing", [False, True])
def test_the_gate_settles_exactly_the_outcomes_that_were_summed(missing):
    rules, ids = sequential(WIDE), [f"c{number}" for number in range(200)]
    order, looks = cases_in_order(plan_sampling(rules, "seed", ids)), plan_looks(rules, 200)
    sizes, alphas = tuple(look.cases for look in looks), tuple(round(0.05 * look.share, 12) for look in looks)
    flips = sizes[-1] // 2
    fewest = fewest_wins(-0.15, sizes, alphas, len(looks) - 1)[flips]
    for gained, state in (fewest, "PASS"), (fewest - 1, "INSUFFICIENT_EVIDENCE"):
        # The last wave has more than its share of gains, so that no earlier look settles the rule.
        gains = set(
            (order[sizes[-2] :][::-2] + order[1 : sizes[-2] : 6] + order[3 : sizes[-2] : 6][::-1])[:gained]
        )
        losses = set(order[1::2]) - gains
        assert order[5] in losses, "a missing case must count as the loss that it replaces"
        new = [
            ScoreRow(case, "ok", passed=case not in losses)
            for case in ids
            if not (missing and case == order[5])
        ]
        decision, _ = run_in_waves(
            rules, new, [ScoreRow(case, "ok", passed=case not in gains) for case in ids], owed=ids
        )
        assert (decision.rules[0].state, len(decision.looks)) == (state, len(looks))
        assert state != "PASS" or decision.rules[0].level < decision.looks[-1].level


@pytest.mark.slow
def test_seeded_runs_end_where_the_sums_count_them():
    rules, rng, endings = sequential(WIDE), np.random.default_rng(1), set()
    for loss in np.linspace(0, 0.45, 16):
        verdicts = flips(rng, 200, 0.05, loss)
        decision = decision_on(rules, *verdicts)
        ending = decision.rules[0].state, decision.looks[-1].cases
        assert ending == summed_ending(rules, *verdicts)
        endings.add(ending)
    assert len(endings) > 5


@pytest.mark.slow
def test_what_stopping_early_saves():
    rules = sequential(MARGIN)
    for gain, loss, most, passes in (0, 0, 115, 0.999), (0.05, 0.05, 400, 0.99), (0.1, 0.1, 600, 0.86):
        ending = comparison(rules, 1000, gain, loss)
        assert (ending.cases < most + 0.5, ending.passes > passes) == (True, True)
        assert (
            ending.cases - 1
            < expected_cases(rules, rules.rules[0], Assumption.of_flips(gain, loss), 1000)
            < 1.25 * ending.cases
        )
    ending = comparison(rules, 1000, 0.02, 0.17)
    assert (ending.cases < 190, ending.fails > 0.99) == (True, True)


@pytest.mark.slow
def test_an_unchanged_noisy_system_passes_with_repeats():
    rules = sequential("kind: non_inferiority, margin: 0.04", top="max_replicates: 5")
    assert sum(decision.decision == "pass" for decision in unchanged_noisy_system(rules, 30)) >= 27
