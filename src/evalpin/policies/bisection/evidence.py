"""What runs show about a fall: whether there is one between two commits, and where along the history it lies.

A run is an array with one value for each case, of which more is better. Its score is their mean.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Runs = Sequence[Values]

_STAKES = np.array([0.1, 0.25, 0.6, 1.5, 4.0])
"""From a bet that suits a slight fall among much noise, to one that suits a fall without any."""
_WEIGHT_OF_CASE_NOISE = 4
"""For how many runs the noise of single cases counts. More runs can show that cases also move together."""


def score(runs: Runs) -> float:
    return float(np.mean([run.mean() for run in runs]))


def is_noisy(runs: Runs) -> bool:
    """Whether some runs of one subject disagree."""
    return any(not np.array_equal(run, runs[0]) for run in runs[1:])


def shows_fall(before: Runs, after: Runs, risk: float) -> bool:
    """A test by betting, on each case of the first runs of both sides, of their second runs, and so on.

    Each difference d multiplies the wealth by 1 + tanh(stake * d). If the two sides are alike, d is as often
    negative as positive, so the bet is fair. By Ville's inequality the wealth then ever reaches 1 / `risk` with a
    chance of at most `risk`, however often it is looked at.
    """
    falls = [fall[fall != 0] for fall in map(np.subtract, before, after)]
    if not (falls := [fall for fall in falls if fall.size]):
        return False
    unit = np.abs(falls[0]).mean()  # It says nothing of the signs, so the bet stays fair.
    stakes = np.outer(_STAKES, np.concatenate(falls) / unit)
    log_wealth = (math.log(2) - np.logaddexp(0, -2 * stakes)).sum(axis=1)
    return bool(np.logaddexp.reduce(log_wealth) - math.log(len(_STAKES)) >= -math.log(risk))


def repeats_to_confirm(risk: float) -> int:
    """How many further pairs of runs must repeat a difference exactly.

    If two sides are alike, one gives result A and the other result B with a chance of at most a quarter.
    """
    return math.ceil(math.log(risk) / math.log(1 / 4))


def step_weights(subjects: Sequence[Runs]) -> Values:
    """For each gap between two neighbouring subjects, how well one step down at that gap explains their scores.

    The weights are marginal likelihoods, up to a factor. Scores are taken as normal around two unknown levels,
    with an unknown variance whose prior comes from how single cases differ between the runs of one subject.
    """
    scores = np.array([run.mean() for runs in subjects for run in runs])
    noise = _variance_of_a_score(subjects)
    scores = (scores - scores.mean()) / math.sqrt(noise)
    freedom = _WEIGHT_OF_CASE_NOISE + len(scores) - 2
    logs = []
    for split in np.cumsum([len(runs) for runs in subjects[:-1]]):
        before, after = scores[:split], scores[split:]
        squares = _WEIGHT_OF_CASE_NOISE + before.var() * len(before) + after.var() * len(after)
        error = math.sqrt(squares / freedom * (1 / len(before) + 1 / len(after)))
        goes_down = math.erfc((after.mean() - before.mean()) / error / math.sqrt(2)) / 2
        logs.append(
            math.log(max(goes_down, 1e-300))
            - freedom / 2 * math.log(squares)
            - math.log(len(before) * len(after)) / 2
        )
    weights: Values = np.exp(np.array(logs) - max(logs))
    return weights


def _variance_of_a_score(subjects: Sequence[Runs]) -> float:
    """The variance that a run's score has if its cases vary independently."""
    repeated = [np.array(runs) for runs in subjects if len(runs) > 1]
    squares = sum(float(((runs - runs.mean(axis=0)) ** 2).sum()) for runs in repeated)
    variance = squares / max(1, sum(len(runs) - 1 for runs in repeated)) / len(subjects[0][0]) ** 2
    # Where these subjects have shown no noise yet, any that is small beside their differences will do.
    spread = float(np.ptp([score(runs) for runs in subjects]))
    return variance or (spread / 10) ** 2 or 1.0
