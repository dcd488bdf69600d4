"""How many cases of each kind a run has, and the few of each that a short list shows."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

from evalpin.report.cases import ReportCase, cases_in, most_pressing_first
from evalpin.report.evidence import ReportEvidence
from evalpin.report.priority import Priorities

KEPT = 25
"""How many cases of each kind are kept. No short list shows more."""


class Foremost:
    """Counts each case under its most pressing kind, and lets go of all but the first few."""

    def __init__(self, priorities: Priorities, cases: Iterable[ReportCase] = ()) -> None:
        self.counts: Counter[str] = Counter()
        self._priorities = priorities
        self._kept: dict[str, list[ReportCase]] = defaultdict(list)
        self.add(cases)

    def add(self, cases: Iterable[ReportCase]) -> None:
        for case in cases:
            self.counts[case.kind] += 1
            kept = self._kept[case.kind]
            kept.append(case)
            if len(kept) > 10 * KEPT:
                kept[:] = most_pressing_first(kept, self._priorities)[:KEPT]

    def count(self, *kinds: str) -> int:
        return sum(self.counts[kind] for kind in kinds)

    def first(self, *kinds: str) -> list[ReportCase]:
        """The most pressing cases of these kinds. Those that simply passed may be left out."""
        cases = (case for kind in kinds for case in self._kept[kind])
        return most_pressing_first(cases, self._priorities)[:KEPT]


def without_baseline(candidate: ReportEvidence, priorities: Priorities) -> Foremost:
    """Takes one case at a time, so that a large run needs little more memory than its rows."""
    foremost, case_id = Foremost(priorities), attrgetter("case_id")
    for _, group in groupby(sorted(candidate.rows, key=case_id), case_id):
        rows = list(group)
        if all(row.outcome == "passed" and not row.flaky for row in rows):
            foremost.counts["passed"] += len({row.variant for row in rows})
        else:
            foremost.add(cases_in(candidate, rows))
    return foremost
