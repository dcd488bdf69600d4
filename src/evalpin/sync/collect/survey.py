"""What a remote's runs and acts need. It reads events and records, and no other evidence."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from evalpin.engine.reach import ReachableObjects
from evalpin.engine.retention.choice import History, PastRun, Retention
from evalpin.errors import MissingObjectError, StoreError
from evalpin.ledger import chain
from evalpin.records.acts import Tag
from evalpin.records.digest import Digest
from evalpin.records.event import Event
from evalpin.records.run import RunId
from evalpin.records.workflow import Tree
from evalpin.sync.collect.holdings import Holdings, RemoteRecords
from evalpin.sync.remote.bucket import in_parallel
from evalpin.sync.remote.expiries import Expiries
from evalpin.sync.remote.layout import Remote, run_key
from evalpin.sync.remote.objects import batched
from evalpin.sync.transfer import RUNS_PER_BATCH

_CLOCK_TOLERANCE = timedelta(minutes=5)
"""A run that claims to have begun this long after it arrived was made by a clock that is ahead."""


class RemoteRun(NamedTuple):
    past: PastRun
    whole: bool
    arrived: datetime
    packs: frozenset[str]
    """Those that its entry names."""
    withheld: frozenset[Digest]


class Roots:
    """The runs, acts and tombstones of a remote, as of the last `refresh`. Each entry is read once."""

    def __init__(self, remote: Remote) -> None:
        self.runs: dict[RunId, RemoteRun] = {}
        self.acts: list[Event] = []
        self.tombstoned: dict[RunId, set[Digest]] = {}
        """For each run that an earlier collection expired, the objects that it gave up."""
        self.purged: set[Digest] = set()
        self._remote, self._expiries = remote, Expiries(remote.bucket)

    def refresh(self) -> None:
        """Reads in the reverse of the order of a push, so that all that an entry refers to is seen too."""
        remote = self._remote
        self.tombstoned = {
            run_id: {digest for event in events for digest in event.record.objects}
            for run_id, events in self._expiries.of_all_runs().items()
        }
        self.acts = [
            event for folder, last in remote.names().items() for event in remote.read_name(folder, last)
        ]
        arrivals = {entry.key: entry.modified for entry in remote.bucket.entries("runs")}
        runs = remote.runs_among(arrivals)

        def read(run_id: RunId) -> RemoteRun:
            if not (entry := remote.read_run(run_id)):
                raise StoreError(f"run {run_id} has just gone from {remote.url}")
            withheld = frozenset(digest for event in entry.tombstones for digest in event.record.objects)
            arrived = arrivals[run_key(run_id, whole=runs[run_id])]
            return RemoteRun(PastRun.of(entry.log), runs[run_id], arrived, frozenset(entry.packs), withheld)

        new = [
            run_id for run_id in runs if run_id not in self.runs or self.runs[run_id].whole != runs[run_id]
        ]
        for batch in batched(new, RUNS_PER_BATCH):
            self.runs.update(zip(batch, in_parallel(read, batch), strict=True))
        self.acts += remote.read_acts(remote.bucket.keys("validations"), ())
        self.purged = remote.purges().objects


class Survey:
    """Chooses the runs that expire, as `gc` does in a store. If it cannot tell what the others need, it raises."""

    def __init__(
        self,
        roots: Roots,
        holdings: Holdings,
        records: RemoteRecords,
        retired: Collection[str],
        limits: Retention,
        now: datetime,
    ) -> None:
        self.roots, self._holdings, self._records = roots, holdings, records
        records.purged = roots.purged
        self._prefetch()
        history = self.history = History(records)
        history.acts = roots.acts
        for run_id, run in roots.runs.items():
            ahead = run.past.began - run.arrived > _CLOCK_TOLERANCE
            history.add(run_id, run.past._replace(began=run.arrived) if ahead else run.past)
        # With no limit no further run expires, and those that have are not brought back.
        kept = history.within(limits, now) if limits.options else roots.runs.keys() - self.lacking(retired)
        self.expired = history.expired_but_for(kept)
        withheld = (run.withheld for run in roots.runs.values())
        # An act does not say what its sender held back.
        absent_tagged = self._absent_tagged() - history.reach.objects
        explained = roots.purged.union(*withheld, *roots.tombstoned.values(), absent_tagged)
        self.lost = self._lost_with_expired_runs() - explained
        """Records that are gone with no tombstone. Nothing can read what they name, and no kept run needs them."""
        needs = history.needs_without(self.expired, explained | self.lost)
        if needs.doubts:
            raise StoreError(str(needs.doubts[0]))
        self.needed = needs.objects - roots.purged
        self.referenced = history.reach.objects
        self._trees_cut: dict[Digest, bool] = {}

    def lacking(self, retired: Collection[str] = ()) -> set[RunId]:
        """The runs that gave up an object which is absent now, or lies only under `retired` keys."""

        def is_held(digest: Digest) -> bool:
            return any(place.key(digest) not in retired for place in self._holdings.copies.get(digest, ()))

        return {run_id for run_id, objects in self.roots.tombstoned.items() if not all(map(is_held, objects))}

    def objects_of(self, run_id: RunId) -> ReachableObjects:
        """A run's objects, with its trees but without their files."""
        reach = ReachableObjects(self._records.read, open_trees=False)
        reach.add_run(self.roots.runs[run_id].past.objects)
        return reach

    def files_of(self, tree: Digest) -> Collection[Digest]:
        with suppress(MissingObjectError):
            return Tree.decode(self._records.read(tree)).files.values()
        return ()

    def new_losses(self) -> Iterator[tuple[RunId, set[Digest], set[Digest]]]:
        """Each expired run with the objects that it loses and has no tombstone for, and the trees among those.

        What is absent already is not among them, since a tombstone must not excuse an earlier loss.
        """
        for run_id in sorted(self.expired):
            reach, named = self.objects_of(run_id), self.roots.tombstoned.get(run_id, set())
            trees = set(filter(self._is_cut, reach.files - named))
            if lost := trees.union(filter(self._goes, reach.raw - named)):
                yield run_id, lost, trees

    def _goes(self, digest: Digest) -> bool:
        return digest not in self.needed and self._records.has(digest)

    def _is_cut(self, tree: Digest) -> bool:
        """Whether a tree goes, or one of its files. It can stay without them, as a file of another tree."""
        if tree not in self._trees_cut:
            self._trees_cut[tree] = self._goes(tree) or any(map(self._goes, self.files_of(tree)))
        return self._trees_cut[tree]

    def _prefetch(self) -> None:
        """Fetches the records of all runs level by level, which takes fewer requests than one by one."""
        reach = ReachableObjects(self._records.read_prefetched, open_trees=False)
        for run in self.roots.runs.values():
            reach.add_run(run.past.objects)
        while self._records.prefetch(reach.unreadable):
            reach.retry_unreadable()
        self._records.prefetch(reach.files)

    def _lost_with_expired_runs(self) -> set[Digest]:
        kept = ReachableObjects(self._records.read, open_trees=False)
        for run_id in self.roots.runs.keys() - self.expired:
            kept.add_run(self.roots.runs[run_id].past.objects)
        return {
            digest for digest in self.history.reach.unreadable if not self._records.has(digest)
        } - kept.objects

    def _absent_tagged(self) -> set[Digest]:
        reach = ReachableObjects(self._records.read)
        for event in chain.current(self.roots.acts, Tag):
            reach.add_object(event.record.target, self._records)
        return set(reach.unreadable)
