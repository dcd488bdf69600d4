"""The runs that a search has seen so far, and its budget for more."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Protocol

from evalpin.policies.bisection.evidence import Values, is_noisy

MAX_BREAKS = 3
"""How often a subject that has run before may break before it is given up. An outage must not end a search."""


class History(Protocol):
    """Commits by their position: 0 is the good one, and the last is the bad one."""

    def identify(self, position: int) -> Hashable | None:
        """A value that commits with the very same subject share, or None if this one cannot be measured."""

    def earlier(self, position: int) -> list[Values]:
        """The runs that exist already. It is asked once for each subject."""

    def run(self, position: int) -> Values | None:
        """A new run, or None if it broke."""


class OutOfRunsError(Exception):
    """The budget is spent, or a subject that the search needs cannot run again."""


@dataclass
class Subject:
    runs: list[Values] = field(default_factory=list)
    breaks: int = 0

    @property
    def can_run(self) -> bool:
        return self.breaks < (MAX_BREAKS if self.runs else 1)


class Trials:
    """Commits with one subject share its runs, so that each run is one piece of evidence."""

    def __init__(self, history: History, max_runs: int) -> None:
        self._history, self.runs_left = history, max_runs
        self._subjects: dict[Hashable, Subject] = {}
        self.measured: dict[int, Subject] = {}
        """The positions that have runs."""
        self.skipped: set[int] = set()

    @property
    def has_repeats(self) -> bool:
        return any(len(subject.runs) > 1 for subject in self._subjects.values())

    @property
    def is_noisy(self) -> bool:
        return any(is_noisy(subject.runs) for subject in self._subjects.values())

    def __getitem__(self, position: int) -> list[Values]:
        return self.measured[position].runs

    def visit(self, position: int) -> bool:
        """Gets a first run for a position, unless it has one. Returns False if the commit has to be skipped."""
        if position in self.measured or position in self.skipped:
            return position in self.measured
        if (key := self._history.identify(position)) is not None:
            if key not in self._subjects:
                self._subjects[key] = Subject(self._history.earlier(position))
            subject = self._subjects[key]
            if not subject.runs and subject.can_run:
                self._run(position, subject)
            if subject.runs:
                self.measured[position] = subject
                return True
        self.skipped.add(position)
        return False

    def repeat(self, position: int) -> None:
        """Adds one run to a measured position."""
        subject = self.measured[position]
        wanted = len(subject.runs) + 1
        while len(subject.runs) < wanted:
            if not subject.can_run:
                raise OutOfRunsError
            self._run(position, subject)

    def add_pair(self, before: int, after: int) -> None:
        """Runs what it takes for one more pair of runs of two measured positions."""
        pairs = self.pairs(before, after)
        for position in (before, after):
            if len(self[position]) == pairs:
                self.repeat(position)

    def pairs(self, before: int, after: int) -> int:
        return min(len(self[before]), len(self[after]))

    def unvisited(self, low: int, high: int) -> list[int]:
        return [
            each for each in range(low + 1, high) if each not in self.measured and each not in self.skipped
        ]

    def promise(self, position: int) -> float:
        """How likely a commit is to run, roughly. Those that do not build tend to come in a row."""
        distance = min((abs(position - each) for each in self.skipped), default=None)
        return 1.0 if distance is None else distance / (distance + 4)

    def _run(self, position: int, subject: Subject) -> None:
        if self.runs_left <= 0:
            raise OutOfRunsError
        self.runs_left -= 1
        if (values := self._history.run(position)) is None:
            subject.breaks += 1
        else:
            subject.runs.append(values)
