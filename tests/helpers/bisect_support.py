"""Simulated histories for the search. Run this file to print the table of docs/methods.md."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from evalpin.policies.bisection.search import Settings, search

LAST = 64


class Simulated:
    """A history in which `chances[position]` gives each case's chance to pass."""

    def __init__(self, chances, seed=0, broken=(), keys=None, drift=0.0):
        self.chances, self.broken, self.keys, self.drift = chances, broken, keys, drift
        self.random = np.random.default_rng(seed)
        self.runs = Counter()

    def identify(self, position):
        return self.keys[position] if self.keys else position

    def earlier(self, position):
        return []

    def run(self, position):
        self.runs[position] += 1
        if position in self.broken:
            return None
        chances = self.chances[position] + self.random.normal(0, self.drift)
        return (self.random.random(len(chances)) < chances).astype(float)


def steps(cases, falls, start=0.85):
    """All cases have one chance, which falls by `falls[position]`."""
    levels = start - np.cumsum([falls.get(position, 0) for position in range(LAST + 1)])
    return np.outer(levels, np.ones(cases))


def flaky_from(position, chance, cases=50):
    """All cases pass, but from `position` on the first does so only by chance."""
    chances = np.ones((LAST + 1, cases))
    chances[position:, 0] = chance
    return chances


SHAPES = {
    "ten points, 400 cases": lambda at, other: (steps(400, {at: 0.1}), {}),
    "ten points, 200 cases": lambda at, other: (steps(200, {at: 0.1}), {}),
    "ten points, 100 cases": lambda at, other: (steps(100, {at: 0.1}), {}),
    "ten points, 50 cases": lambda at, other: (steps(50, {at: 0.1}), {}),
    "three points, 200 cases": lambda at, other: (steps(200, {at: 0.03}), {}),
    "twice ten points, 200 cases": lambda at, other: (steps(200, {at: 0.1, other: 0.1}), {}),
    "ten points over all commits, 200 cases": lambda at, other: (
        steps(200, dict.fromkeys(range(1, LAST + 1), 0.1 / LAST)),
        {},
    ),
    "no fall, 200 cases": lambda at, other: (steps(200, {}), {}),
    "ten points, 200 cases, whole runs vary by three points": lambda at, other: (
        steps(200, {at: 0.1}),
        {"drift": 0.03},
    ),
    "one case begins to fail half of the time": lambda at, other: (flaky_from(at, 0.5), {}),
    "one case begins to fail, without noise": lambda at, other: (flaky_from(at, 0), {}),
    "forty cases begin to fail, without noise": lambda at, other: (
        np.hstack([flaky_from(at, 0, 10)] * 40),
        {},
    ),
}


class Tally(NamedTuple):
    first: float
    """The share of trials that named the first commit that lost at least a point."""
    later: float
    wrong: float
    """The share that named any other commit."""
    range_holds: float
    """The share that gave a range with a commit that lost something."""
    range_misses: float
    no_fall: float
    runs: float


def simulate(shape, trials):
    outcomes, runs = Counter(), 0
    for seed in range(trials):
        at, other = np.random.default_rng([1, seed]).choice(np.arange(1, LAST + 1), 2, replace=False)
        chances, options = SHAPES[shape](at, other)
        history = Simulated(chances, seed, **options)
        found = search(history, LAST, Settings())
        runs += history.runs.total()
        falls = -np.diff(chances.mean(axis=1), prepend=chances[0].mean())
        culprits = list(np.flatnonzero(falls > 0.009))
        if not found:
            outcomes["no_fall"] += 1
        elif found.first_bad is None:
            outcomes["range_holds" if falls[found.good + 1 : found.bad + 1].any() else "range_misses"] += 1
        elif found.first_bad in culprits:
            outcomes["first" if found.first_bad == culprits[0] else "later"] += 1
        else:
            outcomes["wrong"] += 1
    return Tally(*(outcomes[name] / trials for name in Tally._fields[:-1]), runs / trials)


if __name__ == "__main__":
    for shape in SHAPES:
        *shares, runs = simulate(shape, 1000)
        print("|", " | ".join([shape, *(f"{share:.1%}" for share in shares), f"{runs:.0f}"]), "|", flush=True)
