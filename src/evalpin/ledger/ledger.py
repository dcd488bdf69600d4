"""The ledger as its users see it: runs, acts and names."""

import fcntl
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from evalpin.errors import StoreError, UsageError
from evalpin.files import disk
from evalpin.ledger import chain, index, merkle
from evalpin.ledger.checkpoint import Checkpoint
from evalpin.ledger.keys import SigningKey, find_signing_key
from evalpin.ledger.left_out import LeftOut
from evalpin.ledger.log import LockedLog, open_log, read_head
from evalpin.ledger.merge import IncomingEvents
from evalpin.ledger.segments import Segments
from evalpin.ledger.writer import BEGUN_FILE, RunWriter, link
from evalpin.records.base import Record
from evalpin.records.digest import PREFIX, Digest
from evalpin.records.event import Event, type_of
from evalpin.records.run import Completion, RunId

_EVENT_ID = slice(len('{"event_id":"'), len('{"event_id":"' + PREFIX) + 64)
"""Where the id stands in an event's line, which saves decoding the line."""
_RUN_ID = re.compile("[0-9a-f]{32}")
_BEGUN_ENTRY = re.compile(r"([0-9a-f]{32}) blake3:[0-9a-f]{64} blake3:[0-9a-f]{64}\Z")
"""A line of the list of own runs. Only its end is matched, since a torn write may have left bytes before it."""


class Inclusion(NamedTuple):
    """The proof that an event's line is a leaf of a checkpoint's tree."""

    leaf: int
    path: list[bytes]


class LedgerReader:
    """Reads runs, acts and names. It creates no file and needs no key. Many threads and processes may share it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._running = root / "running"

    def events(self, run_id: RunId) -> list[Event]:
        """A run's events, with their ids, chain, order and signature checked. An unknown run has none."""
        events = index.find_run(self._read(), run_id) if _RUN_ID.fullmatch(run_id) else []
        chain.check_run(events)
        return events

    def run_ids(self, prefix: str = "", limit: int | None = None) -> list[RunId]:
        """The ids of the runs, newest first by the time of their first event."""
        return index.find_run_ids(self._read(), prefix, limit)

    def runs_of(self, part: Digest) -> list[RunId]:
        """The runs that this very store began with this execution or subject, newest first."""
        return list(self._begun(part))

    def own_runs(self) -> Iterator[RunId]:
        """The runs that this very store began, newest first by its own order and not by any clock."""
        return (run_id for run_id in self._begun() if index.find_run(self._read(), run_id))

    def runs_with(self, part: Digest) -> list[RunId]:
        """The runs that have this part: this store's own, newest first, and then those that it fetched."""
        found = set(index.find_runs_with(self._read(), part))
        ordered = dict.fromkeys([*self._begun(), *self.run_ids()]) if found else {}
        return [run_id for run_id in ordered if run_id in found]

    def blocked_among(self, run_ids: Sequence[RunId]) -> list[RunId]:
        """Those of these runs that the gate blocked, in the order given."""
        blocked = index.find_blocked(self._read(), set(run_ids))
        return [run_id for run_id in run_ids if run_id in blocked]

    def is_running(self, run_id: RunId) -> bool:
        return disk.is_locked(self._running / run_id)

    def acts(self, kind: type[Record]) -> list[Event]:
        """The acts of one kind in this store's order, with their ids and signatures checked."""
        events = list(index.find_acts(self._read(), type_of(kind)))
        for event in events:
            chain.check_signature(event)
        return events

    def acts_of(self, kind: type[Record], name: str) -> list[Event]:
        """The assignments of one tag or baseline by sequence, each after those that it cites."""
        events = _of_name(self._read(), type_of(kind), name)
        return sorted(events.values(), key=lambda event: event.sequence)

    def heads(self, kind: type[Record], name: str) -> list[Event]:
        """The events of a tag or a baseline that none overrules. Several are a fork."""
        return _heads(self._read(), type_of(kind), name)

    def head(self, kind: type[Record], name: str) -> Event | None:
        """The event that gives a tag or a baseline its meaning now."""
        ends = self.heads(kind, name)
        if len(ends) > 1:
            rivals = "; ".join(
                f"{end.payload.get('run_id') or end.record.target} by {end.record.actor} at {end.timestamp}"
                for end in ends
            )
            raise UsageError(
                f"the name {name!r} is forked between stores ({rivals}); assign it again to settle it"
            )
        return ends[0] if ends else None

    def forks(self) -> list[list[Event]]:
        """The rival events of each name that is forked."""
        segments = self._read()
        return chain.forks(event for name in chain.NAMING_TYPES for event in index.find_acts(segments, name))

    def segments(self) -> list[Path]:
        """The ledger's files in order. The last may end in an unfinished line, which is not an event."""
        segments = self._read()
        return [segments.path(number) for number in segments.numbers]

    def snapshot(self) -> tuple[Segments, bytes | None]:
        """The lines and the stored tree head, as of one moment."""
        if not self.root.is_dir():
            return Segments(self.root), None
        with disk.locked(self.root, shared=True):
            return Segments(self.root), read_head(self.root)

    def _begun(self, part: Digest = PREFIX) -> Iterator[RunId]:
        """The ids on those lines of the list of own runs that hold `part`, the last line first."""
        try:
            lines = (self.root / BEGUN_FILE).read_text(errors="replace").splitlines()
        except FileNotFoundError:
            return
        for line in reversed(lines):
            if part in line and (entry := _BEGUN_ENTRY.search(line)):
                yield entry[1]

    def _read(self) -> Segments:
        return self.snapshot()[0]


class Ledger(LedgerReader):
    """A ledger that events can be appended to."""

    def __init__(self, root: Path, unfinished: Path | None = None) -> None:
        """An abandoned run with a folder in `unfinished` stays open, until `close_abandoned` is given its id."""
        super().__init__(root)
        self._unfinished = unfinished

    @cached_property
    def key(self) -> SigningKey:
        return find_signing_key()

    @contextmanager
    def begin(self, run_id: RunId) -> Iterator[RunWriter]:
        """Holds the run's liveness lock. A run that is left without a completion is closed as `cancelled`."""
        marker = self._running / run_id
        writer = RunWriter(self.root, self.key, run_id)
        try:
            with ExitStack() as held:
                with self._write() as log:
                    log.check_tail()
                    disk.make_folder(self._running)
                    descriptor = held.enter_context(disk.opened(marker, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                disk.sync_path(self._running)
                yield writer
        finally:
            with suppress(OSError, StoreError):  # the marker stays, so a later writer closes the run
                if writer.completed:
                    marker.unlink()
                else:
                    self.close_abandoned()

    def act(self, record: Record) -> Event:
        """Signs and appends an act. A tag or promotion overrules all earlier ones of its name, even a fork."""
        name = type_of(type(record))
        with self._write() as log:
            ends = _heads(log.segments, name, record.to_json()["name"]) if name in chain.NAMING_TYPES else []
            return self._append_act(log, record, ends)

    def act_after(self, record: Record, ends: Sequence[Event]) -> Event | None:
        """Like `act` for a tag or promotion, but only while `ends` are the heads of its name."""
        with self._write() as log:
            if _heads(log.segments, type_of(type(record)), record.to_json()["name"]) != list(ends):
                return None
            return self._append_act(log, record, ends)

    def merge(self, events: Iterable[Event]) -> list[Event]:
        """Takes completed runs and acts from elsewhere, and returns the events that were new.

        All are checked before any is written. A name's event needs those that it cites, here, among
        `events` or in a tombstone. Forks are taken as they are; `forks` lists them.
        """
        incoming = IncomingEvents(events)
        with self._write() as log:
            if new := incoming.new_to(log.segments):
                log.append(new)
            log.checkpoint(synced=bool(new))
        return new

    def close_abandoned(self, run_id: RunId | None = None, last_records: Sequence[Record] = ()) -> None:
        """Closes the runs of this store whose process is gone. Every other write does so too.

        A run that left evidence behind is closed only by its id, after the records that name that evidence.
        """
        with self._write() as log:
            if run_id and not self.is_running(run_id):
                self._close(log, run_id, last_records)

    def checkpoint(self) -> str:
        """Signs the tree of all events so far, and returns the signed note."""
        if self._read().numbers:
            with open_log(self.root, self.key) as log:
                if checkpoint := log.checkpoint(synced=False):
                    return checkpoint.note
        raise UsageError("the ledger has no events yet, so there is nothing to sign")

    def prove(self, event_ids: Collection[Digest]) -> tuple[Checkpoint, dict[Digest, Inclusion]]:
        """Signs a checkpoint, and proves that each of these events is in it. It reads the whole ledger.

        The checkpoint is of the tree as it stood after the last of these events, so later runs change nothing.
        """
        latest, wanted = Checkpoint.parse(self.checkpoint()), {event_id.encode() for event_id in event_ids}
        leaves, places = list[bytes](), dict[Digest, int]()
        for line in islice(self._read().lines(), latest.size):
            if (event_id := line.data[_EVENT_ID]) in wanted:
                places[event_id.decode()] = len(leaves)
            leaves.append(merkle.leaf_hash(line.data))
        if len(places) < len(wanted) or merkle.root(leaves) != latest.root:
            raise StoreError("the ledger does not match its checkpoint; run `evalpin verify`")
        del leaves[max(places.values()) + 1 :]
        paths = merkle.inclusion_proofs(leaves, places.values())
        proofs = {event_id: Inclusion(leaf, paths[leaf]) for event_id, leaf in places.items()}
        return Checkpoint.sign(latest.origin, merkle.Frontier.of(leaves), self.key), proofs

    @contextmanager
    def _write(self) -> Iterator[LockedLog]:
        with open_log(self.root, self.key) as log:
            for run_id in filter(_RUN_ID.fullmatch, disk.names_in(self._running)):
                has_evidence = self._unfinished and (self._unfinished / run_id).exists()
                if not has_evidence and not self.is_running(run_id):
                    self._close(log, run_id)
            yield log

    def _append_act(self, log: LockedLog, record: Record, ends: Sequence[Event]) -> Event:
        settles = tuple(end.event_id for end in ends[:-1])
        event = chain.sign(Event.create(record, None, ends[-1] if ends else None, settles), self.key)
        chain.check_act(event, {end.event_id: end for end in ends})
        log.append([event])
        log.checkpoint()
        return event

    def _close(self, log: LockedLog, run_id: RunId, last_records: Sequence[Record] = ()) -> None:
        try:
            run = chain.check_run(index.find_run(log.segments, run_id))
        except StoreError:
            return  # to sign a damaged run would vouch for it
        if run.last and not run.order.completed:
            ending = Completion(status="cancelled", message="the run was stopped before it could finish")
            for record in last_records:
                run.order.take(record)
            log.append(link([*last_records, ending], run_id, run.last, self.key))
        log.checkpoint(synced=False)
        (self._running / run_id).unlink(missing_ok=True)


def _of_name(segments: Segments, event_type: str, name: str) -> dict[Digest, Event]:
    return {e.event_id: e for e in index.find_acts(segments, event_type) if e.payload.get("name") == name}


def _heads(segments: Segments, event_type: str, name: str) -> list[Event]:
    """The events of a name that none overrules. Their ids cover all that they cite, so only they are checked."""
    events = _of_name(segments, event_type, name)
    left_out = LeftOut(segments)
    if not all(event_id in left_out for event_id in chain.unheld(events.values())):
        raise StoreError(f"an earlier event of the name {name!r} is absent; run `evalpin verify`")
    ends = chain.heads(events.values())
    for end in ends:
        chain.check_act(end, events, left_out)
    return ends
