"""Which of several systems is best: the places that are given, and how often the intervals miss the truth."""

import random
from statistics import fmean

import pytest

from evalpin.policies.contenders import Contender, rank
from evalpin.policies.estimates import estimate
from evalpin.policies.metrics import Metric
from evalpin.policies.samples import CaseValue, Sample, pair

RATE, SCORE = Metric("ok", "rate", "ok", (0, 1)), Metric("score", "mean", "score", (0, 1))
MEDIAN, P95 = (Metric("time", "quantile", "latency_ms", quantile=q, is_measured=True) for q in (0.5, 0.95))
SKIPPED, NOT_APPLICABLE = CaseValue(excluded=True, skipped=True), CaseValue(excluded=True)


def contender(values, metric=RATE, **fields):
    cases = {f"c{n}": one if isinstance(one, CaseValue) else CaseValue(one) for n, one in enumerate(values)}
    sample = Sample(metric, "", cases=cases, **fields)
    own = estimate(sample, 0.05).estimate if metric.kind == "quantile" else fmean(sample.values)
    return Contender(sample, own)


def passing(count, of=60):
    return contender([float(n < count) for n in range(of)])


def places(*contenders, direction=1):
    return [standing.place for standing in rank(contenders, direction, 0.05).standings]


def test_each_is_set_against_the_best_at_its_share_of_the_risk():
    field = [passing(30), passing(58), passing(56), passing(58)]
    assert places(*field) == ["worse", "best", "tied", "best"]
    assert places(*field, direction=-1) == ["best", "worse", "worse", "worse"]
    paired = pair(field[0].sample, field[1].sample, skips_are_missing=True)
    assert rank(field, 1, 0.05).standings[0].difference == estimate(paired, 0.05 / 6)


@pytest.mark.parametrize("tail", [[None], [SKIPPED], []], ids=["missing", "skipped", "absent"])
def test_one_that_lacks_a_case_is_never_the_best(tail):
    partial = contender([1.0] * 59 + tail)
    assert places(partial, passing(40), passing(39), Contender(None, None)) == [
        "partial",
        "best",
        "tied",
        "absent",
    ]
    assert places(Contender(None, 1.0), passing(40), passing(39)) == ["partial", "best", "tied"]


def test_a_case_that_does_not_apply_is_not_lacking():
    assert places(contender([1.0] * 59 + [NOT_APPLICABLE]), passing(20)) == ["best", "worse"]


@pytest.mark.parametrize(
    ("field", "direction", "obstacle"),
    [
        ([passing(50), passing(10)], 0, "no_direction"),
        ([contender([1.0, None]), contender([None, 0.0])], 1, "none_whole"),
        ([passing(50), Contender(None, None)], 1, "too_few"),
        ([passing(50), contender([1.0] * 60, judges=frozenset({("ok", "lenient", None)}))], 1, "unlike"),
        ([passing(50), contender([1.0] * 60, SCORE)], 1, "unlike"),
    ],
)
def test_none_is_best_where_that_would_mean_nothing(field, direction, obstacle):
    assert rank(field, direction, 0.05).obstacle == obstacle
    assert not {"best", "worse"} & set(places(*field, direction=direction))


def test_noise_alone_makes_no_tail_worse():
    chance = random.Random(1)
    alike = [contender([chance.expovariate(1) for _ in range(400)], P95) for _ in range(2)]
    slow = contender([10 + chance.expovariate(1) for _ in range(400)], P95)
    assert sorted(places(*alike, slow, direction=-1)) == ["best", "tied", "worse"]


def test_the_quick_interval_of_a_mean_holds_the_one_that_it_rounds():
    chance = random.Random(2)
    field = [contender([chance.random() * top for _ in range(80)], SCORE) for top in (1, 0.3)]
    quick = rank(field, 1, 0.05, quick=True).standings[1].difference
    plain = estimate(pair(field[1].sample, field[0].sample, skips_are_missing=True), 0.05)
    assert quick.estimate == plain.estimate
    assert plain.lower - 0.01 < quick.lower < plain.lower and plain.upper < quick.upper < plain.upper + 0.01


def _verdicts(chance, truth, hardness):
    return [float((hard if chance.random() < 0.3 else chance.random()) < truth) for hard in hardness]


def _scores(chance, truth, hardness):
    return [0.8 * verdict + 0.2 * truth for verdict in _verdicts(chance, truth, hardness)]


def _times(chance, truth, hardness):
    return [truth + hard + chance.expovariate(1) for hard in hardness]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "draw", "quick", "trials"),
    [
        (RATE, _verdicts, False, 200),
        (RATE, _verdicts, True, 200),
        (SCORE, _scores, True, 100),
        (MEDIAN, _times, False, 200),
    ],
)
def test_the_intervals_hold_together_although_the_best_is_picked_from_the_data(metric, draw, quick, trials):
    """Seven of eight systems are equally good, so that whichever leads does so by luck."""
    alpha, truths, chance = 0.1, [0.6] * 7 + [0.1], random.Random(3)
    misses = found_worse = 0
    for _ in range(trials):
        hardness = [chance.random() for _ in range(40)]
        field = [contender(draw(chance, truth, hardness), metric) for truth in truths]
        standings = rank(field, 1, alpha, quick=quick).standings
        leader = next(truth for truth, one in zip(truths, standings, strict=True) if not one.difference)
        misses += any(
            not one.difference.lower <= truth - leader <= one.difference.upper
            for truth, one in zip(truths, standings, strict=True)
            if one.difference
        )
        found_worse += standings[-1].place == "worse"
    assert misses / trials <= alpha and found_worse / trials > 0.3
