"""Checks that the objects which events refer to are there, and tells missing from removed on purpose."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from evalpin.cas import CasReader
from evalpin.engine.reach import ReachableObjects, RunObjects
from evalpin.engine.run_log import RunLog
from evalpin.errors import MissingObjectError, StoreError, UnsupportedError
from evalpin.findings import AuditFinding
from evalpin.ledger import chain
from evalpin.records.acts import Tag, Tombstone
from evalpin.records.decision import JudgeValidation
from evalpin.records.digest import Digest
from evalpin.records.event import Event


class _Absence(NamedTuple):
    stored_at: str
    """When its bytes were last known to be stored. An expiry before then does not explain it."""
    needed_by: str


class ObjectChecker:
    def __init__(self, cas: CasReader) -> None:
        self._cas = cas
        self._reach = ReachableObjects(cas.read)
        self._absent: dict[Digest, _Absence] = {}
        self._findings: list[AuditFinding] = []

    def add_run(self, log: RunLog) -> None:
        place, began = f"run {log.run_id}", log.events[0].timestamp
        artifacts = {artifact.object: artifact for artifact in log.artifacts}
        reached = (digest for digest in self._reach.add_run(RunObjects.of(log)) if digest not in artifacts)
        self._look_for(reached, _Absence(began if log.succeeded and log.attempts else "", place))
        for digest, artifact in artifacts.items():
            try:
                if self._cas.size(digest) != artifact.size and self._is_sound(digest):
                    message = f"its artifact {artifact.name!r} does not have {artifact.size:,} bytes"
                    self._findings.append(AuditFinding("bad_reference", place, message, (digest,)))
            except MissingObjectError:
                self._note_absent(digest, _Absence(began, f"{place} ({artifact.name})"))

    def finish(self, acts: Collection[Event]) -> list[AuditFinding]:
        stones = [event for event in acts if isinstance(event.record, Tombstone)]
        held = {
            event.event_id for event in acts
        }  # A tombstone also names the events that were left at a remote.
        for event in acts:
            absence = _Absence("", f"{event.type} {event.event_id}")
            if isinstance(act := event.record, JudgeValidation):
                self._look_for([act.labels, act.gate_input], absence)
        for event in chain.current(acts, Tag):
            absence = _Absence("", f"the tag {event.record.name!r}")
            self._look_for(self._reach.add_object(event.record.target, self._cas), absence)
        return [
            *self._findings,
            *self._invalid_records(),
            *self._missing(stones),
            *self._tombstones(stones, held),
        ]

    def _look_for(self, digests: Iterable[Digest], absence: _Absence) -> None:
        for digest in digests:
            if not self._cas.has(digest):
                self._note_absent(digest, absence)

    def _note_absent(self, digest: Digest, absence: _Absence) -> None:
        self._absent[digest] = max(absence, self._absent.get(digest, absence))

    def _is_sound(self, digest: Digest) -> bool:
        """Whether an object matches its digest. The audit of the CAS reports those that do not."""
        with suppress(StoreError):
            self._cas.check(digest)
            return True
        return False

    def _invalid_records(self) -> Iterator[AuditFinding]:
        for digest, error in self._reach.unreadable.items():
            # An absent record is judged by its tombstone, even if a run has stored it again since.
            if not isinstance(error, MissingObjectError) and self._is_sound(digest):
                kind = "later_format" if isinstance(error, UnsupportedError) else "bad_reference"
                yield AuditFinding(kind, digest, str(error), (digest,))

    def _missing(self, stones: Iterable[Event]) -> Iterator[AuditFinding]:
        absent = dict(self._absent)
        for event in stones:
            for digest in event.record.objects:
                if digest in absent and (
                    event.record.how != "expired" or event.timestamp > absent[digest].stored_at
                ):
                    del absent[digest]
        for digest, absence in absent.items():
            message = f"{absence.needed_by} needs it, and no tombstone says why it is gone"
            yield AuditFinding("missing_object", digest, message, (digest,))

    def _tombstones(self, stones: Iterable[Event], held: Collection[Digest]) -> Iterator[AuditFinding]:
        for event in stones:
            stone: Tombstone = event.record
            present = {digest for digest in stone.objects if digest in held or self._cas.has(digest)}
            why = f"{stone.how} by {stone.actor} at {event.timestamp}: {stone.reason}"
            if gone := tuple(digest for digest in stone.objects if digest not in present):
                place = gone[0] if len(gone) == 1 else f"{len(gone):,} objects"
                yield AuditFinding("tombstone", place, why, gone)
            for digest in sorted(present) if stone.how == "purged" else ():
                message = f"{why}; but it was stored again, or the purge did not finish"
                yield AuditFinding("purged_but_present", digest, message, (digest,))
