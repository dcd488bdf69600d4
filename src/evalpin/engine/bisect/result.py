"""What a bisection found."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class TriedCommit:
    """A commit that a bisection measured or skipped."""

    commit: str
    title: str
    value: float | None
    """The metric's mean over the runs. None if the commit was skipped, or no metric has been chosen yet."""
    runs: Sequence[str]
    """The ids of its runs. Commits with the very same subject share theirs."""
    skipped: str | None = None
    """Why it could not be measured."""


@dataclass(frozen=True)
class Bisection:
    """What `bisect` found. `to_json` gives what the command prints."""

    outcome: Literal["found", "range", "no_fall"]
    first_bad: str | None
    """The commit that brought the regression, if the evidence names one."""
    last_good: str | None
    """The commit before the candidates."""
    candidates: Sequence[str]
    """The commits among which it lies, the oldest first."""
    likeliest: str | None
    """In a range, the commit that the evidence favours, if there is one. It is not confirmed."""
    later: Sequence[str]
    """Later commits that were shown to make the metric worse too."""
    metric: Mapping[str, Any] | None
    """Its `id`, `variant`, `scope`, `cell` and `lower_is_better`. None if the ends have the very same subject."""
    confidence: float
    commits: Sequence[TriedCommit]
    """The commits that were tried, the oldest first."""
    new_runs: int
    reused_runs: int
    notices: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
