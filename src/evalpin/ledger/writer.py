"""Writes one run's events."""

import os
from collections.abc import Sequence
from pathlib import Path

from evalpin.files import disk
from evalpin.ledger.chain import RunChain, check_run, sign
from evalpin.ledger.index import find_run
from evalpin.ledger.keys import SigningKey
from evalpin.ledger.log import open_log
from evalpin.records.base import Record
from evalpin.records.event import Event
from evalpin.records.run import Completion, RunId, WorkflowRun

BEGUN_FILE = "begun"
"""Lists the runs that this store began itself, in its own order, but for those that measured another commit.

A line may name a run that left no event.
"""


def link(records: Sequence[Record], run_id: RunId, last: Event | None, key: SigningKey) -> list[Event]:
    """The events that carry `records` after `last`."""
    events = []
    for record in records:
        last = Event.create(record, run_id, last)
        events.append(sign(last, key) if isinstance(record, Completion) else last)
    return events


class RunWriter:
    """Appends the events of one run. `Ledger.begin` makes it, and threads may share it."""

    def __init__(self, root: Path, key: SigningKey, run_id: RunId) -> None:
        self.run_id = run_id
        self._root, self._key = root, key
        self._run: RunChain | None = RunChain()

    def append(self, *records: Record) -> list[Event]:
        """Appends an event for each record, durably. If one record is out of order, none is written."""
        if not records:
            return []
        with open_log(self._root, self._key) as log:
            # Forget the state until this call succeeds: an error or Ctrl-C may strike after the write.
            run, self._run = self._run or check_run(find_run(log.segments, self.run_id)), None
            for record in records:
                run.order.take(record)
            events = link(records, self.run_id, run.last, self._key)
            # Note the run before its events: were that note lost, `latest` would mean an older run.
            if isinstance(records[0], WorkflowRun) and not records[0].measured:
                self._note_begun(records[0])
            log.append(events)
            if run.order.completed:
                log.checkpoint()
            run.last, self._run = events[-1], run
        return events

    @property
    def completed(self) -> bool:
        return self._run is not None and self._run.order.completed

    def _note_begun(self, run: WorkflowRun) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with disk.opened(self._root / BEGUN_FILE, flags) as descriptor:
            disk.write_all(descriptor, f"{self.run_id} {run.execution} {run.parts.subject}\n".encode())
