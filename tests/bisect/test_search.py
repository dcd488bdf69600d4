"""The search alone, on simulated histories."""

import math

import numpy as np
import pytest

from bisect_support import LAST, SHAPES, Simulated, flaky_from, simulate, steps
from evalpin.policies.bisection.evidence import shows_fall
from evalpin.policies.bisection.search import Settings, search


def failing(*regressions, cases=100):
    """A history without noise. Each regression is a position, and how many further cases fail from there on."""
    chances, first = np.ones((LAST + 1, cases)), 0
    for position, count in regressions:
        chances[position:, first : first + count] = 0
        first += count
    return chances


@pytest.mark.parametrize(
    ("count", "settings", "runs"),
    [
        (20, Settings(), 8),
        (1, Settings(deterministic=True), 8),
        (1, Settings(), 14),
        (20, Settings(cases_share_state=True), 14),
    ],
)
def test_without_noise_it_names_every_position_in_few_runs(count, settings, runs):
    for position in range(1, LAST + 1):
        history = Simulated(failing((position, count)))
        assert (search(history, LAST, settings).first_bad, history.runs.total()) == (position, runs)


def test_the_tolerance_says_whether_a_small_earlier_loss_is_the_first_bad_commit():
    chances = failing((10, 1), (40, 20))
    assert search(Simulated(chances), LAST, Settings(tolerance=0)).first_bad == 10
    assert search(Simulated(chances), LAST, Settings(tolerance=0.03)).first_bad == 40


@pytest.mark.parametrize("chances", [failing((30, 20)), steps(400, {30: 0.2})], ids=["exact", "noisy"])
def test_broken_commits_are_skipped_and_widen_the_answer_only_beside_the_fall(chances):
    assert search(Simulated(chances, broken=range(31, 40)), LAST, Settings()).first_bad == 30
    found = search(Simulated(chances, broken=(29, 30, 31)), LAST, Settings())
    assert (found.first_bad, found.good, found.bad) == (None, 28, 32)


def test_commits_with_one_subject_share_their_runs():
    history = Simulated(failing((30, 20)), keys=[position >= 30 for position in range(LAST + 1)])
    assert (search(history, LAST, Settings()).first_bad, history.runs.total()) == (30, 2)


def test_a_shared_run_is_one_piece_of_evidence():
    """Were the two runs counted again for each commit that has their subject, one flaky failure would do."""
    history = Simulated(failing((30, 1)), keys=[position >= 30 for position in range(LAST + 1)])
    found = search(history, LAST, Settings(max_runs=2))
    assert (found.first_bad, found.good, found.bad, found.likeliest) == (None, 0, LAST, 30)


def test_a_regression_that_was_reverted_and_came_back_is_found_among_noise():
    keys = [position // 16 % 2 for position in range(LAST)] + [1]
    chances = np.outer(0.85 - 0.2 * np.array(keys), np.ones(300))
    assert {
        search(Simulated(chances, seed, keys=keys), LAST, Settings()).first_bad for seed in range(10)
    } <= {16, 48}


@pytest.mark.parametrize("budget", [0, 1, 2, 5, 9, 20])
def test_it_keeps_to_its_budget(budget):
    for chances in (steps(50, {20: 0.1}), flaky_from(20, 0.5), failing((20, 1))):
        history = Simulated(chances)
        found = search(history, LAST, Settings(max_runs=budget))
        assert history.runs.total() <= budget
        assert found is None or found.good < 20 <= found.bad


def test_an_improvement_is_no_regression():
    assert search(Simulated(steps(200, {20: -0.1})), LAST, Settings()) is None
    assert search(Simulated(failing((20, 5))[::-1]), LAST, Settings()) is None


def test_the_bet_keeps_its_risk_however_often_it_is_looked_at():
    random = np.random.default_rng(0)

    def ever_shows_a_fall():
        before, after = random.lognormal(size=(2, 8, 10))
        return any(shows_fall(before[:pairs], after[:pairs], 0.2) for pairs in range(1, 9))

    assert 0 < sum(ever_shows_a_fall() for _ in range(400)) <= 0.2 * 400


def test_cases_that_are_lost_for_certain_are_worth_a_bit_each():
    lost = next(n for n in range(1, 30) if shows_fall([np.ones(n)], [np.zeros(n)], 2**-10))
    assert 10 < lost <= 10 + math.ceil(math.log2(5))


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_as_right_as_the_manual_says(shape):
    tally = simulate(shape, 40)
    assert tally.wrong <= 0.05 and tally.range_misses <= 0.05
    if shape in ("ten points, 400 cases", "ten points, 200 cases", "ten points, 100 cases"):
        assert tally.first >= 0.9
    if shape.startswith("twice"):
        assert tally.first >= 0.8
    if "over all commits" in shape:
        assert tally.range_holds >= 0.9
