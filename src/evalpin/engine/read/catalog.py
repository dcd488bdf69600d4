"""What the events say of every run, kept in memory for readers that list, filter or follow many runs."""

import json
import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from evalpin.files import disk
from evalpin.ledger import LedgerReader, chain
from evalpin.ledger.segments import START, Line, Position, decode, name_of
from evalpin.records.acts import Promotion
from evalpin.records.base import Record
from evalpin.records.digest import Digest
from evalpin.records.event import Event, type_of
from evalpin.records.run import RunId, Verdict, WorkflowRun


class _Place(NamedTuple):
    """Where an event's line is."""

    ledger: LedgerReader
    segment: int
    offset: int
    size: int


@dataclass(slots=True)
class Entry:
    """One run in the catalog. Its signature is checked only when its events are read."""

    run_id: RunId
    started: str
    run: WorkflowRun
    workflow: str
    """What the runs of one history share, as `workflow_of` gives it."""
    verdict: Verdict | None = None
    status: str | None = None
    """None until it has ended."""
    places: list[_Place] = field(default_factory=list)


def workflow_of(run: WorkflowRun) -> str:
    """A run's name, runner and matrix cell as one text. They stay the same while its files change."""
    return json.dumps([run.name, run.runner, run.cell_values], sort_keys=True)


class Catalog(LedgerReader):
    """One or more ledgers read as one. It shows them as of its last `refresh`, and is for one thread."""

    def __init__(self, *ledgers: LedgerReader, only: Collection[RunId] | None = None) -> None:
        """With `only`, the events of other runs are passed over unread."""
        super().__init__(ledgers[0].root)
        self._ledgers = ledgers
        self._only = None if only is None else {run_id.encode() for run_id in only}
        self._forget()
        self.refresh()

    def _forget(self) -> None:
        self.entries: dict[RunId, Entry] = {}
        self.holders: dict[Digest, RunId] = {}
        """For each artifact, decision, workflow and policy, the last run whose events name it."""
        self._read_to: dict[Path, Position] = {}
        self._acts: dict[str, dict[Digest, Event]] = defaultdict(dict)
        self._newest_first: list[Entry] = []

    def refresh(self) -> None:
        """Takes in the lines that were appended since the last call."""
        snapshots = [(ledger, ledger.snapshot()[0]) for ledger in self._ledgers]
        ends = [(segments, self._read_to.get(ledger.root)) for ledger, segments in snapshots]
        if any(end and not segments.ends_a_line(end) for segments, end in ends):  # The store was replaced.
            self._forget()
        for ledger, segments in snapshots:
            for line in segments.lines(self._read_to.get(ledger.root, START)):
                if self._only is None or (run_id := _run_of(line)) is None or run_id in self._only:
                    self._take(ledger, line)
                self._read_to[ledger.root] = line.end

    def _take(self, ledger: LedgerReader, line: Line) -> None:
        event = decode(line.data, line.segment, line.offset)
        if not (run_id := event.workflow_run_id):
            chain.check_signature(event)
            self._acts[event.type][event.event_id] = event
            return
        if event.type == "workflow.validated" and run_id not in self.entries:
            run: WorkflowRun = event.record
            self.entries[run_id] = Entry(run_id, event.timestamp, run, workflow_of(run))
            self.holders[run.workflow] = self.holders[run.parts.gate_policy] = run_id
        entry = self.entries.get(run_id)
        if not entry or event.sequence < len(entry.places):  # Another ledger holds this event too.
            return
        entry.places.append(_Place(ledger, line.segment, line.offset, len(line.data)))
        if event.type == "artifact.committed":
            self.holders[event.payload["object"]] = run_id
        elif event.type == "gate.decided":
            entry.verdict = event.record
            self.holders[event.record.gate_decision] = run_id
        elif event.type == chain.COMPLETED:
            entry.status = event.payload["status"]

    @property
    def newest_first(self) -> list[Entry]:
        if len(self._newest_first) != len(self.entries):
            by_time = sorted(self.entries.values(), key=lambda entry: (entry.started, entry.run_id))
            self._newest_first = by_time[::-1]
        return self._newest_first

    def promotions(self) -> list[Promotion]:
        """The promotions that are in force, the newest first."""
        heads = sorted(chain.heads(self.acts(Promotion)), key=lambda event: event.timestamp, reverse=True)
        return [event.record for event in heads]

    def events(self, run_id: RunId) -> list[Event]:
        entry = self.entries.get(run_id)
        events = [_read(place) for place in entry.places] if entry else []
        chain.check_run(events)
        return events

    def run_ids(self, prefix: str = "", limit: int | None = None) -> list[RunId]:
        return [entry.run_id for entry in self.newest_first if entry.run_id.startswith(prefix)][:limit]

    def acts(self, kind: type[Record]) -> list[Event]:
        return list(self._acts[type_of(kind)].values())

    def acts_of(self, kind: type[Record], name: str) -> list[Event]:
        events = (event for event in self.acts(kind) if event.payload.get("name") == name)
        return sorted(events, key=lambda event: event.sequence)

    def heads(self, kind: type[Record], name: str) -> list[Event]:
        return chain.heads(self.acts_of(kind, name))


def _run_of(line: Line) -> bytes | None:
    """The run that a line names, or None for an act. Only a signature can follow that field."""
    value = line.data.rpartition(b'"workflow_run_id":')[2]
    return value[1:33] if value.startswith(b'"') else None


def _read(place: _Place) -> Event:
    with disk.opened(place.ledger.root / name_of(place.segment), os.O_RDONLY) as descriptor:
        return decode(os.pread(descriptor, place.size, place.offset), place.segment, place.offset)
