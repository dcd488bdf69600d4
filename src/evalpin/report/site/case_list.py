"""A run's cases, filtered on the server, so that a page holds only those in view."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

from evalpin.errors import UsageError, suggest
from evalpin.report.cases import KINDS, ReportCase
from evalpin.report.run_report import RunReport
from evalpin.report.site.paging import Query
from evalpin.report.text import as_text

CASES_PER_PAGE = 50
MAX_SEARCH_WORDS = 20
_MAX_CHOICES = 40
"""A label with more values than this is found by search, not offered as a filter."""


class CaseFilter(NamedTuple):
    """What the address asks of the cases, under the names that a report in one file uses too."""

    kind: str = ""
    criterion: str = ""
    label: str = ""
    q: str = ""

    @classmethod
    def of(cls, query: Query) -> Self:
        wanted = cls(*(query.get(name, "") for name in cls._fields))
        if wanted.kind and wanted.kind not in KINDS:
            raise UsageError(f"no kind of case is named {wanted.kind!r}; {suggest(wanted.kind, KINDS)}")
        if len(wanted.q.split()) > MAX_SEARCH_WORDS:
            raise UsageError(f"a search may have {MAX_SEARCH_WORDS} words")
        return wanted

    @property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value}


class CaseList:
    """Each part is worked out for all cases at its first use, and kept."""

    def __init__(self, report: RunReport) -> None:
        self.cases = report.cases
        self.kinds = [(kind, count, KINDS[kind]) for kind, count in report.tally.items()]
        self.criteria = list(dict.fromkeys(row.criterion for row in report.candidate.rows))

    def matching(self, wanted: CaseFilter) -> list[ReportCase]:
        found: Sequence[int] = range(len(self.cases))
        if wanted.label:
            found = self._with_label.get(wanted.label, [])
        if wanted.kind or wanted.criterion:
            found = [at for at in found if self.cases[at].matches(wanted.kind, wanted.criterion)]
        for word in wanted.q.lower().split():
            texts = self._texts
            found = [at for at in found if word in texts[at]]
        return [self.cases[at] for at in found]

    @cached_property
    def labels(self) -> list[str]:
        values = defaultdict(list)
        for label in self._with_label:
            values[label.partition("=")[0]].append(label)
        return sorted(label for found in values.values() if len(found) <= _MAX_CHOICES for label in found)

    @cached_property
    def _with_label(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for at, case in enumerate(self.cases):
            for label in case.labels:
                positions[label].append(at)
        return positions

    @cached_property
    def _texts(self) -> list[str]:
        return ["\n".join(_words_of(case)).lower() for case in self.cases]


def _words_of(case: ReportCase) -> Iterator[str]:
    """All that a search looks through. Details hold only what the report may show."""
    yield from (case.id, case.variant, *case.labels)
    for side in (case.now, case.before):
        yield from (row.error for rows in side.criteria.values() for row in rows if row.error)
        for detail in side.details:
            values = detail.input, detail.expected, detail.output, detail.message
            yield from (as_text(value) for value in values if value is not None)
