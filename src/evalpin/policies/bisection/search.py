"""Finds the commit that lowered a score, or else the range that it lies in.

While all runs of one subject agree, it halves the range. Once they differ, it keeps a posterior over the place of
the fall, and runs the commit that splits it best. Either way a commit is named only after a test of it against
its parent, and those tests together take the risk that the caller allows. `docs/methods.md` gives the argument.
"""

import math
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evalpin.policies.bisection.evidence import Values, repeats_to_confirm, score, shows_fall, step_weights
from evalpin.policies.bisection.trials import History, OutOfRunsError, Trials

_SHARE_THAT_COUNTS = 1 / 3
"""A commit that has lost more than this share of the whole fall is bad, whatever the tolerance."""
_MAX_PAIRS_OF_ENDS = 12
_PAIRS_WITHOUT_A_FALL = 4
"""The search ends if the bad commit has not scored lower over this many pairs of runs."""


class Settings(NamedTuple):
    confidence: float = 0.95
    max_runs: int = 60
    tolerance: float = math.inf
    """A commit that has lost more than this is bad."""
    deterministic: bool = False
    """Whether one run of a commit is taken to be as good as any other, until two are seen to differ."""
    cases_share_state: bool = False
    """Whether one mishap may fail many cases, so that their number cannot stand in for repeated runs."""


class Finding(NamedTuple):
    """The score fell after position `good`, and no later than at position `bad`."""

    good: int
    bad: int
    is_confirmed: bool
    """Whether a test showed the fall between these two. With nothing between them, that names `bad`."""
    likeliest: int | None = None
    later: tuple[int, ...] = ()
    """Later positions that were shown to lower the score too."""

    @property
    def first_bad(self) -> int | None:
        return self.bad if self.is_confirmed and self.bad == self.good + 1 else None


def search(history: History, last: int, settings: Settings) -> Finding | None:
    """Searches the positions 1 to `last`. Returns None if `last` is not shown to score lower than position 0."""
    return _Search(Trials(history, settings.max_runs), last, settings).run()


class _Search:
    def __init__(self, trials: Trials, last: int, settings: Settings) -> None:
        self.trials, self.last, self.settings = trials, last, settings
        self.risk = 1 - settings.confidence
        # Half of the risk goes to the one attempt at exact repeats, and the rest in equal shares to the commits.
        self.risk_of_a_commit = self.risk / 2 / last

    def run(self) -> Finding | None:
        trials, last = self.trials, self.last
        with suppress(OutOfRunsError):
            if not (trials.visit(0) and trials.visit(last)) or trials[0] is trials[last]:
                return None
            # A flaky case may pass at the bad commit, so its first run does not clear it.
            while not (trials.is_noisy or self._fall(0, last) > 0 or self.settings.deterministic):
                if trials.pairs(0, last) >= _PAIRS_WITHOUT_A_FALL:
                    return None
                trials.add_pair(0, last)
            if not trials.is_noisy:
                if self._fall(0, last) <= 0:
                    return None
                if found := self._halve():
                    return found
            return self._first_among_noise() if self._ends_differ() else None
        has_fallen = {0, last} <= trials.measured.keys() and self._fall(0, last) > 0
        return Finding(0, last, False) if has_fallen else None

    def _fall(self, before: int, after: int) -> float:
        return score(self.trials[before]) - score(self.trials[after])

    def _has_gone_bad(self, position: int) -> bool:
        allowed = min(self.settings.tolerance, self._fall(0, self.last) * _SHARE_THAT_COUNTS)
        return self._fall(0, position) > allowed

    def _halve(self) -> Finding | None:
        """A plain bisection. It returns None as soon as the runs turn out to be noisy."""
        trials, good, bad = self.trials, 0, self.last
        with suppress(OutOfRunsError):
            while between := trials.unvisited(good, bad):
                middle = max(between, key=lambda each: min(each - good, bad - each) * trials.promise(each))
                if not trials.visit(middle):
                    continue
                if self._may_be_noise(middle):
                    trials.repeat(middle)
                if trials.is_noisy:
                    return None
                good, bad = (good, middle) if self._has_gone_bad(middle) else (middle, bad)
            while not self._is_settled(good, bad):
                trials.add_pair(good, bad)
                if trials.is_noisy:
                    return None
            return Finding(good, bad, True)
        if not trials.is_noisy and self._is_settled(good, bad):
            return Finding(good, bad, True)
        return Finding(0, self.last, False, bad if bad == good + 1 else None)

    def _may_be_noise(self, position: int) -> bool:
        """Whether this is the first result that is like neither end's. One repeat then tells noise from change."""
        trials = self.trials
        is_known = any(np.array_equal(trials[position][0], trials[end][0]) for end in (0, self.last))
        return not (is_known or trials.has_repeats or self.settings.deterministic)

    def _is_settled(self, good: int, bad: int) -> bool:
        """Whether a fall between two commits, whose runs have all agreed so far, needs no more of them."""
        trials, settings = self.trials, self.settings
        if settings.deterministic or trials.pairs(good, bad) > repeats_to_confirm(self.risk / 2):
            return True
        return not settings.cases_share_state and shows_fall(trials[good], trials[bad], self.risk_of_a_commit)

    def _ends_differ(self) -> bool:
        trials, last = self.trials, self.last
        while not shows_fall(trials[0], trials[last], self.risk):
            pairs = trials.pairs(0, last)
            if pairs >= _MAX_PAIRS_OF_ENDS or (pairs >= _PAIRS_WITHOUT_A_FALL and self._fall(0, last) <= 0):
                return False
            trials.add_pair(0, last)
        return True

    def _first_among_noise(self) -> Finding:
        """Finds the clearest fall, and looks before it for as long as the score had already fallen there."""
        found = self._among_noise(self.last)
        while found.is_confirmed and self._had_gone_bad_before(found.good):
            later = (*filter(None, [found.first_bad]), *found.later)
            found = self._among_noise(found.good)._replace(later=later)
        return found

    def _had_gone_bad_before(self, position: int) -> bool:
        """Runs on for as long as it looks so, until that is shown. A false alarm would cost a sound finding."""
        trials = self.trials
        with suppress(OutOfRunsError):
            while self._has_gone_bad(position):
                if shows_fall(trials[0], trials[position], self.risk / 10):
                    return True
                if trials.pairs(0, position) >= _MAX_PAIRS_OF_ENDS:
                    break
                trials.add_pair(0, position)
        return False

    def _among_noise(self, last: int) -> Finding:
        trials = self.trials
        with suppress(OutOfRunsError):
            while True:
                chances = self._posterior(last)
                below = np.cumsum(chances)
                marks = sorted(each for each in trials.measured if each <= last)
                good, bad = max(pairwise(marks), key=lambda gap: below[gap[1]] - below[gap[0]])
                chance = below[bad] - below[good]
                if chance > 0.5 and not trials.unvisited(good, bad):
                    is_shown = shows_fall(trials[good], trials[bad], self.risk_of_a_commit)
                    if is_shown and chance >= self.settings.confidence and trials.pairs(good, bad) > 1:
                        return Finding(good, bad, True)
                    trials.add_pair(good, bad)
                elif (position := self._best_split(below)) in trials.measured:
                    trials.repeat(position)
                else:
                    trials.visit(position)
        return self._range(last)

    def _best_split(self, below: Values) -> int:
        """The position that has, as nearly as can be, half of the posterior on each side."""
        trials = self.trials
        worth = {each: trials.promise(each) for each in trials.unvisited(0, len(below) - 1)}
        worth |= {
            each: 1.0 for each, subject in trials.measured.items() if subject.can_run and each < len(below)
        }
        if not worth:
            raise OutOfRunsError
        return max(worth, key=lambda each: worth[each] * min(below[each], 1 - below[each]))

    def _posterior(self, last: int) -> Values:
        """For each position up to `last`, the chance that the fall is there."""
        trials = self.trials
        marks = sorted(each for each in trials.measured if each <= last)
        # A subject that comes back, as after a revert, rules out all between its first and its last position.
        stretches: list[tuple[int, int]] = []
        for mark in marks:
            if not stretches or mark > stretches[-1][1]:
                end = max(each for each in marks if trials[each] is trials[mark])
                stretches.append((mark, end))
        weights = step_weights([trials[start] for start, _ in stretches])
        chances = np.zeros(last + 1)
        for weight, ((_, good), (bad, _)) in zip(weights, pairwise(stretches), strict=True):
            chances[good + 1 : bad + 1] = weight
        return chances / float(chances.sum())

    def _range(self, last: int) -> Finding:
        """The posterior's central range, widened until its measured ends differ by half of the whole fall.

        The posterior assumes one step, so by itself it would put a slow decay into a narrow range.
        """
        chances = self._posterior(last)
        below, tail = np.cumsum(chances), self.risk / 4
        marks = sorted(each for each in self.trials.measured if each <= last)
        lows = [each for each in marks if below[each] <= tail]
        highs = [each for each in marks if below[each] >= 1 - tail] or [last]
        half = self._fall(0, last) / 2
        spans = [(good, bad) for good in lows for bad in highs if self._fall(good, bad) >= half]
        good, bad = min(spans, key=lambda span: span[1] - span[0], default=(0, last))
        return Finding(good, bad, False, int(chances.argmax()) if chances.max() > 0.5 else None)
