"""Which of a remote's runs a pull still owes the store. What one pull has found settled, the next does not read."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress

from evalpin.engine.reach import ReachableObjects, RunObjects
from evalpin.engine.run_log import RunLog
from evalpin.errors import StoreError
from evalpin.findings import no_progress
from evalpin.ledger.audit import LedgerAudit
from evalpin.records.digest import Digest
from evalpin.records.run import RunId
from evalpin.sync.egress import BY_EGRESS
from evalpin.sync.remote.fetch import Fetcher, left_at
from evalpin.sync.remote.notes import Note, Notes

_READ_ONE_BY_ONE = 200
"""Past this many runs without a note, one pass over the ledger is quicker than a search for each."""
_EVENTS, _PARTIAL, _WHOLE = "events", "partial", "whole"
"""What a note says of a run: that its events are here, or also all that its entry of this kind can give."""


class Pulled:
    def __init__(self, fetcher: Fetcher, runs: Mapping[RunId, bool]) -> None:
        """`runs` are those of the remote, and whether each is whole there."""
        self._fetcher, self._store, self._runs = fetcher, fetcher.store, runs
        self._notes = Notes(fetcher.store, fetcher.remote.url, "pulled")
        self._reaches = {whole: ReachableObjects(self._store.cas.read) for whole in (True, False)}
        self._noted_objects: set[Digest] = set()

    def due(self) -> list[RunId]:
        """The runs that are not here, or that lack objects which the remote may have."""
        held = self._runs.keys() & self._store.ledger.run_ids()
        settled = self._noted() & held
        settled |= self._settle(self._logs(held - settled))
        return sorted(self._runs.keys() - settled)

    def note(self, logs: Iterable[RunLog]) -> None:
        """Notes the runs that were just taken, so that the next pull need not read them."""
        self._reaches = {whole: ReachableObjects(self._store.cas.read) for whole in self._reaches}
        self._settle(log for log in logs if log.run_id in self._runs)

    def _noted(self) -> set[RunId]:
        """The notes list the objects that were here. If one is gone, every run is looked at again."""
        notes = list(self._notes.read())
        if not self._fetcher.deep:
            return {note.run_id for note in notes}
        objects = {digest for note in notes for digest in note.digests}
        if not all(map(self._store.cas.has, objects)):
            self._notes.clear()
            return set()
        self._noted_objects = objects
        return {note.run_id for note in notes if note.word == self._word_for(note.run_id)}

    def _logs(self, run_ids: Collection[RunId]) -> Iterator[RunLog]:
        if len(run_ids) > _READ_ONE_BY_ONE:
            logs = map(RunLog.of, LedgerAudit(self._store.ledger).runs(no_progress))
            yield from (log for log in logs if log.run_id in run_ids)
            return
        for run_id in sorted(run_ids):
            with suppress(StoreError):  # A damaged run stays due, as it does in an audit.
                yield self._store.log(run_id)

    def _settle(self, logs: Iterable[RunLog]) -> set[RunId]:
        """Notes and returns those of these runs that a pull can add nothing to."""
        notes = []
        for log in (log for log in logs if log.completion):
            whole = self._runs[log.run_id]
            reached = self._reaches[whole].add_run(RunObjects.of(log)) if self._fetcher.deep else []
            new = [digest for digest in reached if digest not in self._noted_objects]
            present = set(filter(self._store.cas.has, new))
            if any(self._is_due(digest, whole) for digest in new if digest not in present):
                # The next run may need the same, so it must not take these as looked at.
                self._reaches[whole] = ReachableObjects(self._store.cas.read)
                continue
            self._noted_objects |= present
            notes.append(Note(log.run_id, self._word_for(log.run_id), sorted(present)))
        self._notes.add(notes)
        return {note.run_id for note in notes}

    def _word_for(self, run_id: RunId) -> str:
        if not self._fetcher.deep:
            return _EVENTS
        return _WHOLE if self._runs.get(run_id) else _PARTIAL

    def _is_due(self, digest: Digest, whole: bool) -> bool:
        stones = [event.record for event in self._fetcher.tombstones.of(digest)]
        if any(stone.how != "withheld" or stone.reason == BY_EGRESS for stone in stones):
            return False
        return whole or all(stone.reason == left_at(self._fetcher.remote.url) for stone in stones)
