"""The cases as data for `cases.js`, which draws only those in view: a page of thousands opens at once."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup
from msgspec import Raw, json

from evalpin.report.case.book import CaseBook
from evalpin.report.case.whole import CaseInRun, WholeCase
from evalpin.report.cases import KINDS, ReportCase
from evalpin.report.html.case.body import body, note
from evalpin.report.html.case.panes import Panes
from evalpin.report.questions import question_in
from evalpin.report.run_report import RunReport
from evalpin.report.text import visible

MAX_PAGE_CASES = 20_000
MAX_CONTENT = 16_000_000
"""The characters of all cases' content and steps, with their markup. Later cases are listed without theirs."""
MAX_FULL_CASES = 1_000
"""How many cases come in full: with their steps and further replicates. They may take half of `MAX_CONTENT`."""
MAX_PAGE_REPLICATES = 10

_MAX_GIST, _MAX_LABEL, _MAX_LABELS = 200, 100, 12
_MAX_CHOICES = 40
"""A label with more values than this is found by search, not offered as a filter."""


class Listing(NamedTuple):
    cases: list[dict[str, Any]]
    kinds: list[tuple[str, int, str]]
    """Each kind that occurs, with its count and its meaning."""
    criteria: list[str]
    labels: list[str]
    notes: list[str]
    """What holds for every case."""
    omissions: list[str]

    @property
    def as_json(self) -> Markup:
        """The cases, for a `script` element."""
        return htmlsafe_json_dumps(self.cases, dumps=lambda cases: json.encode(cases).decode())


def listing(report: RunReport) -> Listing:
    book, cases = CaseBook(report), report.cases[:MAX_PAGE_CASES]
    shared = _shared_notes(book, cases)
    listed: list[dict[str, Any]] = []
    used, cut, has_more = 0, Counter[str](), False
    for case in cases:
        entry = None
        if len(listed) < MAX_FULL_CASES and used < MAX_CONTENT // 2:
            wholes = _in_full(book, case)
            has_more = has_more or bool(wholes[0].step_pairs) or len(wholes) > 1
            entry = _entry(case, wholes, shared, Panes())
            if used + (size := _size(entry)) > MAX_CONTENT // 2:
                entry = None
        if not entry:
            whole = book.whole(case, with_steps=False)
            has_more = has_more or len(whole.replicates) > 1
            has_content = bool(case.now.details or case.before.details)
            if not (has_content and cut["content"]):
                entry = _entry(case, [whole], shared, Panes(by_word=False)) | (
                    {"cut": "steps"} if has_more else {}
                )
            size = _size(entry) if entry and has_content else 0
            if not entry or used + size > MAX_CONTENT:
                entry, size = _entry(case, [_without_content(whole)], shared, Panes()), 0
                entry |= {"gist": "", "cut": "content"}
        used += size
        cut[entry.get("cut", "")] += 1
        listed.append(entry)
    omissions = []
    if rest := len(report.cases) - len(listed):
        omissions.append(f"The last {rest:,} of {len(report.cases):,} cases are left out of this list.")
    if cut["content"]:
        omissions.append(
            f"The inputs, outputs and messages of the last {cut['content']:,} listed cases are left out."
        )
    if cut["steps"]:
        omissions.append(f"The steps and further replicates of {cut['steps']:,} cases are left out.")
    kinds = [(kind, count, KINDS[kind]) for kind, count in report.tally.items()]
    criteria = sorted({name for entry in listed for names in entry["kinds"].values() for name in names})
    gaps = [gap for evidence in (report.candidate, report.baseline) if evidence for gap in evidence.gaps]
    notes = [sentence for sentence in shared if sentence not in gaps]  # The report's own notices have those.
    return Listing(listed, kinds, criteria, _choices(listed), notes, omissions)


def _in_full(book: CaseBook, case: ReportCase) -> list[WholeCase]:
    """The replicate that is shown at first, and then as many others as a page takes."""
    first = book.whole(case)
    others = [number for number in first.replicates if number != first.replicate]
    return [first, *(book.whole(case, number) for number in others[: MAX_PAGE_REPLICATES - 1])]


def _shared_notes(book: CaseBook, cases: list[ReportCase]) -> list[str]:
    """The notes that all cases in full have, which the page gives once."""
    shared = list(book.whole(cases[0]).notes) if cases else []
    for case in cases[1:MAX_FULL_CASES]:
        if shared:
            notes = book.whole(case).notes
            shared = [sentence for sentence in shared if sentence in notes]
    return shared


def _entry(case: ReportCase, wholes: list[WholeCase], shared: list[str], panes: Panes) -> dict[str, Any]:
    """One case of the list. The first of `wholes` is the replicate that is shown at first."""
    first = wholes[0]
    shown = first.now or first.baseline
    gist = case.gist or (question_in(shown.input) if shown and not first.question else None)
    entry = {
        "id": visible(case.id),
        "variant": visible(case.variant),
        "question": visible(first.question or ""),
        "kinds": {kind: list(map(visible, case.criteria_of(kind))) for kind in case.kinds},
        "labels": [visible(label, _MAX_LABEL) for label in first.labels[:_MAX_LABELS]],
        "gist": visible((gist or "")[:_MAX_GIST], _MAX_GIST),
        # Encoded at once: to keep the nodes of all cases would make the garbage collector walk them over and over.
        "replicates": Raw(json.encode([_replicate(whole, shared, panes) for whole in wholes])),
        "repeats": len(first.replicates) if len(first.replicates) > len(wholes) else 0,
    }
    return {name: value for name, value in entry.items() if value}


def _replicate(whole: WholeCase, shared: list[str], panes: Panes) -> list[Any]:
    notes = (note(sentence) for sentence in whole.notes if sentence not in shared)
    return [whole.replicate, whole.replicates[whole.replicate], [*body(whole, panes), *notes]]


def _size(entry: dict[str, Any]) -> int:
    return len(bytes(entry["replicates"]).decode())


def _without_content(whole: WholeCase) -> WholeCase:
    def bare(side: CaseInRun | None) -> CaseInRun | None:
        verdicts = tuple(replace(verdict, reason=None) for verdict in side.verdicts) if side else ()
        nothing: dict[str, Any] = dict.fromkeys(("input", "expected", "output", "message"))
        return side and replace(side, **nothing, has_output=False, verdicts=verdicts, steps=())

    return replace(whole, now=bare(whole.now), baseline=bare(whole.baseline), changed=(), step_pairs=())


def _choices(listed: list[dict[str, Any]]) -> list[str]:
    values: dict[str, set[str]] = defaultdict(set)
    for case in listed:
        for label in case.get("labels", ()):
            values[label.partition("=")[0]].add(label)
    return sorted(label for found in values.values() if len(found) <= _MAX_CHOICES for label in found)
