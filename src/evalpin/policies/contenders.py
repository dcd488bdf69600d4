"""Several systems on the same cases: which did best on a metric, and which cannot be told from it.

The best is picked from the data, so any two systems could be the pair that is shown. Each pair therefore gets an
equal share of the risk, and all the intervals hold together, whichever of them are looked at.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from evalpin.policies.direction import Direction
from evalpin.policies.estimates import estimate
from evalpin.policies.intervals.betting import bounded_mean
from evalpin.policies.samples import CaseValue, Sample, mean, pair
from evalpin.records.decision import Estimate

QUICK_STEPS = 256
"""The quick interval of a mean rounds each difference outwards, to one of this many steps of its range."""

Place = Literal["best", "reference", "tied", "worse", "apart", "partial", "absent"]
"""Where there is no `best`, the others are set against a `reference`, and one that differs from it is `apart`."""

Obstacle = Literal["too_few", "unlike", "no_direction", "none_whole"]


class Contender(NamedTuple):
    sample: Sample | None
    """Its results, or None if they cannot be compared."""
    value: float | None
    """Its own estimate."""


class Standing(NamedTuple):
    place: Place
    difference: Estimate | None = None
    """Its results less those of the best, or of the reference."""


class Ranking(NamedTuple):
    standings: list[Standing]
    obstacle: Obstacle | None = None
    """Why none is the best."""


def rank(
    contenders: Sequence[Contender], direction: Direction, alpha: float, *, quick: bool = False
) -> Ranking:
    """Sets each contender against the best. With `quick`, the intervals are wider and far cheaper."""
    standings = [Standing("absent" if one.value is None else "partial") for one in contenders]
    values = {n: one.value for n, one in enumerate(contenders) if one.value is not None}
    samples = _on_the_same_cases({n: sample for n in values if (sample := contenders[n].sample)})
    whole = [n for n, sample in samples.items() if not sample.missing]
    if len(samples) < 2:
        return Ranking(
            [Standing("reference") if n in whole else s for n, s in enumerate(standings)], "too_few"
        )
    # A bound that a cost exceeded is taken from its metric, which makes it no other metric.
    kinds = {
        (s.metric._replace(span=None) if s.metric.is_measured else s.metric, s.judges)
        for s in samples.values()
    }
    if len(kinds) > 1:
        return Ranking([Standing("absent")] * len(contenders), "unlike")
    leader = max(whole or samples, key=lambda n: values[n] * (direction or 1))
    obstacle: Obstacle | None = "none_whole" if not whole else None if direction else "no_direction"
    standings[leader] = Standing("reference" if obstacle else "best")
    risk = alpha / math.comb(len(contenders), 2)
    for n in samples.keys() - {leader}:
        difference = _difference(samples[n], samples[leader], risk, quick)
        place = _place(difference, direction) if n in whole else "partial"
        shares_the_lead = place == "tied" and not obstacle and values[n] == values[leader]
        standings[n] = Standing("best" if shares_the_lead else place, difference)
    return Ranking(standings, obstacle)


def _on_the_same_cases(samples: dict[int, Sample]) -> dict[int, Sample]:
    """Makes a case missing wherever it is absent or skipped, if it ran for any other contender."""
    owed = {name for sample in samples.values() for name, case in sample.cases.items() if not case.excluded}

    def filled(sample: Sample) -> Sample:
        lacking = [name for name in owed if name not in sample.cases or sample.cases[name].skipped]
        return (
            replace(sample, cases=sample.cases | dict.fromkeys(lacking, CaseValue())) if lacking else sample
        )

    return {n: filled(sample) for n, sample in samples.items()}


def _place(difference: Estimate, direction: Direction) -> Place:
    below, above = (difference.upper or 0) < 0, (difference.lower or 0) > 0
    if direction == 0:
        return "apart" if below or above else "tied"
    return "worse" if (below if direction > 0 else above) else "tied"


def _difference(sample: Sample, leader: Sample, alpha: float, quick: bool) -> Estimate:
    metric = sample.metric
    if metric.kind == "quantile" and (metric.quantile != 0.5 or sample.replicated or leader.replicated):
        return _of_quantiles(sample, leader, alpha)
    paired = pair(sample, leader, skips_are_missing=False)
    if (
        quick
        and not paired.grouped
        and (metric.kind == "mean" or (metric.kind == "rate" and paired.replicated))
    ):
        return _of_rounded_means(paired, alpha)
    return estimate(paired, alpha, "conditional_exact_paired_difference@1" if quick else None, version=2)


def _of_quantiles(sample: Sample, leader: Sample, alpha: float) -> Estimate:
    """The difference of two quantiles, from an interval of each.

    Pairing would not serve: the tail of the paired differences is above zero whichever is taken from which.
    """
    one, other = (estimate(side, alpha / 2, version=2) for side in (sample, leader))

    def less(a: float | None, b: float | None) -> float | None:
        return None if a is None or b is None else a - b

    return one.replace(
        estimate=less(one.estimate, other.estimate),
        lower=less(one.lower, other.upper),
        upper=less(one.upper, other.lower),
    )


def _of_rounded_means(paired: Sample, alpha: float) -> Estimate:
    """The betting interval, whose time grows with the number of distinct values, on few of them."""
    values, span, metric = paired.values, paired.span, paired.metric
    found = Estimate(id=metric.id, kind=metric.kind, observed=len(values), missing=paired.missing)
    if not values or span is None or span[0] == span[1]:
        return found.replace(estimate=mean(values) if values else None)
    step = span[1] / (QUICK_STEPS // 2)
    down, up = ([way(value / step) * step for value in values] for way in (math.floor, math.ceil))
    lower, upper = bounded_mean(down, paired.missing, span, alpha, in_bulk=True)
    if up != down:
        upper = bounded_mean(up, paired.missing, span, alpha, in_bulk=True)[1]
    return found.replace(estimate=mean(values), lower=lower, upper=upper)
