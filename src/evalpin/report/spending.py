"""Rises in cost and latency since the baseline that are too large, and too even, to be chance."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from statistics import fmean, median_low
from typing import NamedTuple

from evalpin.report.evidence import ReportEvidence
from evalpin.report.figures import amount

COST_FACTOR = 2
LATENCY_FACTOR, LATENCY_STEP_MS, LATENCY_SHARE = 5, 250, 0.9
"""A busy machine makes every case slower too, so a latency has to rise by far more than a cost."""

_STANDARD_ERRORS = 3
"""How far the cases that rose must outnumber those that fell, as in a sign test."""
_FEWEST_CASES = _STANDARD_ERRORS**2
_DID_NOT_END = ("missing", "excluded")

Pairs = list[tuple[float, float]]
"""What each case took in the baseline, and what it takes now."""


class Rise(NamedTuple):
    name: str
    """`cost` or `latency`."""
    figure: str
    unit: str
    before: float
    now: float
    risen: int | None
    """On how many of the cases it rose, or None if only the total is known."""
    cases: int

    @property
    def values(self) -> str:
        return f"{amount(self.before)} → {amount(self.now)} {self.unit}"

    @property
    def phrase(self) -> str:
        return f"{self.figure} rose from {amount(self.before)} to {amount(self.now)} {self.unit}"


def rises(
    candidate: ReportEvidence, baseline: ReportEvidence, variants: Mapping[str, str], watched: Collection[str]
) -> Iterator[Rise]:
    """Yields the clear rises, except in the `watched` columns. `variants` gives the baseline's names."""

    def pairs(column: str) -> Pairs:
        now = _by_case(candidate, column)
        before = _by_case(baseline, column) if now else {}
        found = ((before.get((case, variants.get(name, name))), new) for (case, name), new in now.items())
        # A case that took nothing in the baseline was answered from a cache, or has no price.
        return [(old, new) for old, new in found if old]

    if "cost_usd" not in watched:
        costs = pairs("cost_usd")
        yield from _cost(costs) if costs else _cost_of_calls(candidate, baseline)
    if "latency_ms" not in watched:
        yield from _latency(pairs("latency_ms"))


def _cost(pairs: Pairs) -> Iterator[Rise]:
    before, now = map(fmean, zip(*pairs, strict=True))
    if now >= COST_FACTOR * before and (risen := _clearly_risen(pairs)):
        yield Rise("cost", "the mean cost of a case", "USD", before, now, risen, len(pairs))


def _latency(pairs: Pairs) -> Iterator[Rise]:
    if (risen := _clearly_risen(pairs)) and risen >= LATENCY_SHARE * len(pairs):
        before, now = map(median_low, zip(*pairs, strict=True))
        if now >= max(LATENCY_FACTOR * before, before + LATENCY_STEP_MS):
            yield Rise("latency", "the median latency", "ms", before, now, risen, len(pairs))


def _cost_of_calls(candidate: ReportEvidence, baseline: ReportEvidence) -> Iterator[Rise]:
    """Compares the cost of all model calls, where both runs made their own for the same cases."""
    runs = (baseline, candidate)
    if any(source.role != "baseline" for run in runs for source in run.producer.run.sources):
        return
    old, new = ([spent["cost_usd"] for spent in run.usage] for run in runs)
    if None in old + new or not 0 < COST_FACTOR * sum(old) <= sum(new):
        return
    before, now = (
        {(row.case_id, row.variant, row.replicate) for row in run.rows if row.outcome not in _DID_NOT_END}
        for run in runs
    )
    if before == now and len(now) >= _FEWEST_CASES:
        yield Rise("cost", "the cost of the model calls", "USD", sum(old), sum(new), None, len(now))


def _clearly_risen(pairs: Pairs) -> int:
    """The number of pairs that rose, or 0 if chance could explain it."""
    up, down = sum(new > old for old, new in pairs), sum(new < old for old, new in pairs)
    return up if up - down >= _STANDARD_ERRORS * math.sqrt(up + down) else 0


def _by_case(evidence: ReportEvidence, column: str) -> dict[tuple[str, str], float]:
    """Each case's mean over its repeats. The rows of a repeat's criteria all give the same figure."""
    repeats: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for row in evidence.rows:
        if (value := getattr(row, column)) is not None and row.outcome not in _DID_NOT_END:
            repeats[row.case_id, row.variant][row.replicate] = value
    return {key: sum(found.values()) / len(found) for key, found in repeats.items()}
