"""The list of runs. It is made from their events alone, so it reads no object and fetches none."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Self

from evalpin.engine.read.catalog import Catalog, Entry
from evalpin.errors import StoreError, UsageError, suggest
from evalpin.phrases import some
from evalpin.records.acts import SignOff
from evalpin.records.run import RunId
from evalpin.report.history import branch_of, in_history
from evalpin.report.site.paging import Query, day
from evalpin.report.text import cell_name, line
from evalpin.report.wording import Label, Tone

RUNS_PER_PAGE = 50
DECISIONS: dict[str, Tone] = {
    "block": "bad",
    "warn": "unsure",
    "pass": "good",
    "signed off": "good",
    "not gated": "unsure",
    "unfinished": "unsure",
}
"""What runs can be filtered by, each with its tone."""

_KINDS = {
    "import": "imported",
    "reuse": "reused",
    "regate": "decided again",
    "compare": "compared",
    "replay": "replayed",
}
_STATES: list[tuple[str, str, Tone]] = [
    ("FAIL", "failed", "bad"),
    ("MANUAL_REVIEW", "to review", "review"),
    ("INSUFFICIENT_EVIDENCE", "undecided", "unsure"),
]


class RunFilter(NamedTuple):
    """What the address asks of the runs. `site.js` does the same for pages that are files."""

    workflow: str = ""
    branch: str = ""
    commit: str = ""
    since: str = ""
    until: str = ""
    decision: str = ""

    @classmethod
    def of(cls, query: Query) -> Self:
        if (decision := query.get("decision", "")) and decision not in DECISIONS:
            raise UsageError(f"no decision is named {decision!r}; {suggest(decision, DECISIONS)}")
        workflow, branch, commit = (query.get(name, "") for name in ("workflow", "branch", "commit"))
        return cls(
            workflow, branch, commit.strip().lower(), day(query, "since"), day(query, "until"), decision
        )

    @property
    def given(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value}


class RunRow(NamedTuple):
    entry: Entry
    name: str
    title: str
    branch: str | None
    decision: str
    label: Label
    remark: str
    """How it came about, unless it was simply executed."""
    promoted: list[str]
    has_history: bool


class RunList:
    """Some of a catalog's runs, the newest first."""

    def __init__(self, catalog: Catalog, entries: Sequence[Entry]) -> None:
        self._catalog, self.entries = catalog, entries
        self._signed = {event.payload["gate_decision"] for event in catalog.acts(SignOff)}

    def matching(self, wanted: RunFilter) -> list[Entry]:
        return [
            entry
            for entry in self.entries
            if (not wanted.workflow or wanted.workflow == name_of(entry))
            and wanted.branch in ("", branch_of(entry))
            and (entry.run.context.commit or "").lower().startswith(wanted.commit)
            and wanted.since <= entry.started[:10] <= (wanted.until or "9999")
            and wanted.decision in ("", self._decision(entry))
        ]

    @property
    def workflows(self) -> list[str]:
        return _distinct(map(name_of, self.entries))

    @property
    def branches(self) -> list[str]:
        return _distinct(map(branch_of, self.entries))

    @cached_property
    def with_history(self) -> set[str]:
        return {entry.workflow for entry in self.entries if in_history(entry)}

    def row(self, entry: Entry) -> RunRow:
        run = entry.run
        remark = "measured for another checkout" if run.measured else _KINDS.get(run.kind, "")
        return RunRow(
            entry,
            name_of(entry),
            f"{name_of(entry)} {cell_name(run.cell_values)}".strip(),
            branch_of(entry),
            self._decision(entry),
            self._label(entry),
            remark,
            self._promoted.get(entry.run_id, []),
            entry.workflow in self.with_history,
        )

    @cached_property
    def _promoted(self) -> dict[RunId, list[str]]:
        names = defaultdict(list)
        for promotion in self._catalog.promotions():
            names[promotion.run_id].append(promotion.name)
        return names

    def _decision(self, entry: Entry) -> str:
        if entry.status is None:
            return "unfinished"
        if not (verdict := entry.verdict):
            return "not gated"
        is_open = entry.status == "succeeded" and all(rule.state != "FAIL" for rule in verdict.rules)
        is_signed = verdict.decision == "block" and is_open and verdict.gate_decision in self._signed
        return "signed off" if is_signed else verdict.decision

    def _label(self, entry: Entry) -> Label:
        try:
            self._catalog.events(entry.run_id)  # No decision is shown before its signature is checked.
        except StoreError:
            return Label("DAMAGED", "`evalpin verify` says how", "bad")
        if entry.status is None:
            is_running = self._catalog.is_running(entry.run_id)
            return (
                Label("RUNNING", "", "unsure") if is_running else Label("STOPPED", "it did not end", "unsure")
            )
        decision = self._decision(entry)
        if entry.status != "succeeded":
            return Label(decision.upper(), entry.status.replace("_", " "), "bad")
        rules = entry.verdict.rules if entry.verdict and decision != "pass" else ()
        for state, words, tone in _STATES:
            if found := [f"`{rule.id}`" for rule in rules if rule.state == state]:
                shown = tone if decision == "block" else DECISIONS[decision]
                return Label(decision.upper(), f"{some(found, 2)} {words}", shown)
        return Label(decision.upper(), "", DECISIONS[decision])


def name_of(entry: Entry) -> str:
    """The name with its control characters spelt out, since a form cannot carry them."""
    return line(entry.run.name or entry.run.runner)


def _distinct(values: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, values)))
