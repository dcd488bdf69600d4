"""The interval of a bounded mean, by betting: a mean is ruled out if twenty bets against it together win enough."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from evalpin.policies.intervals.roots import crossing

STAKES = [j / 21 for j in range(1, 21)]
PLAIN_PYTHON_VALUES = 2000
"""With more distinct values than this, importing numpy pays for itself."""

Shares = Sequence[tuple[float, float]]
"""Values between 0 and 1, each with the number of times that it occurs."""


def bounded_mean(
    values: Iterable[float], missing: int, span: tuple[float, float], alpha: float, in_bulk: bool = False
) -> tuple[float, float]:
    """A missing value counts as the end of `span` that is worst for each bound.

    `in_bulk` says that this is one of so many intervals that importing numpy pays for itself.
    """
    low, high = span
    width = high - low
    if not width:
        return span
    tally = sorted(Counter(values).items())
    above = [((value - low) / width, count) for value, count in tally] + [(0.0, missing)]
    below = [((high - value) / width, count) for value, count in tally] + [(0.0, missing)]
    return low + width * _lowest_mean(above, alpha, in_bulk), high - width * _lowest_mean(
        below, alpha, in_bulk
    )


def wealth_lacking(shares: Shares, alpha: float, in_bulk: bool = False) -> Callable[[float], float]:
    """A function of a trial mean: how much log wealth the bets lack to rule it out. Zero or less rules it out."""
    log_wealths = _log_wealths(shares, in_bulk)
    goal = math.log(2 / alpha) + 1e-9

    def at(mean: float) -> float:
        if mean <= 0:
            return -math.inf
        logs = log_wealths(mean)
        top = max(logs)
        return goal - top - math.log(sum(math.exp(log - top) for log in logs) / len(logs))

    return at


def _lowest_mean(shares: Shares, alpha: float, in_bulk: bool) -> float:
    # No bet wins against the observed mean, so the bound lies below it.
    observed = math.fsum(share * count for share, count in shares) / sum(count for _, count in shares)
    return crossing(wealth_lacking(shares, alpha, in_bulk), 0.0, observed)


def _log_wealths(shares: Shares, in_bulk: bool) -> Callable[[float], list[float]]:
    """For a trial mean, the logarithm of the final wealth at each stake."""
    if len(shares) <= PLAIN_PYTHON_VALUES and not in_bulk:
        return lambda mean: [
            sum([count * math.log(1 - stake + stake / mean * share) for share, count in shares])
            for stake in STAKES
        ]
    import numpy as np

    values, counts = np.array(shares).T.copy()
    return lambda mean: [
        float((counts * np.log(1 - stake + stake / mean * values)).sum()) for stake in STAKES
    ]
