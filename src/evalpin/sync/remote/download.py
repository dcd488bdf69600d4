"""Finds objects at a remote, wherever gc has moved them, and tells a loss from an absence that is explained."""

from collections.abc import Callable, Sequence

from evalpin.findings import AuditFinding
from evalpin.records.base import kind_of
from evalpin.records.digest import PREFIX, Digest
from evalpin.records.event import Event
from evalpin.records.workflow import Tree
from evalpin.sync.incoming import StagingCas
from evalpin.sync.remote.expiries import Expiries
from evalpin.sync.remote.layout import Remote, RunEntry
from evalpin.sync.remote.objects import RemoteObjects
from evalpin.sync.tombstones import Tombstones

_HINTS_ASKED = 32


class Download:
    """One search for objects, which begins at the packs of some runs."""

    def __init__(
        self,
        remote: Remote,
        remote_objects: RemoteObjects,
        staging: StagingCas,
        entries: Sequence[RunEntry],
        purged: set[Digest],
    ) -> None:
        self.expiries: list[Event] = []
        """The tombstones of those objects that stayed absent because their runs have expired."""
        self._remote, self._objects, self._staging = remote, remote_objects, staging
        self._entries, self._purged = entries, purged
        self._withheld = Tombstones(event for entry in entries for event in entry.tombstones)
        self._expiries = Expiries(remote.bucket)
        self._hinted: set[str] = set()

    def take(self, wanted: Callable[[], set[Digest]], *, thorough: bool) -> list[AuditFinding]:
        """Fetches objects until no record names a new one. Returns a finding for each unexplained absence.

        It looks in the packs of the runs, then follows hints, and at last, if `thorough`, searches all packs.
        """
        objects, searched = self._objects, not thorough
        self._learn_packs_of_runs()
        while True:
            absent = self._staging.lacks(wanted() - self._purged)
            if objects.places.keys().isdisjoint(absent):
                lost = [d for d in absent if d not in self._withheld or d in objects.damage]
                if lost and self._follow_hints(lost):
                    continue
                lost = self._not_expired(lost)
                if not lost or searched:
                    return list(map(self._loss, lost))
                objects.search(set(lost))
                searched = objects.places.keys().isdisjoint(lost)
            objects.fetch(self._staging, absent)

    def _learn_packs_of_runs(self) -> None:
        """A run's hint, which it has only once its objects have moved, stands in for the packs that its entry names."""
        run_ids = [entry.log.run_id for entry in self._entries]
        moved = self._remote.hints(run_ids) if self._remote.generation else {}
        self._hinted.update(moved)
        self._objects.learn(
            pack for entry in self._entries for pack in moved.get(entry.log.run_id) or entry.packs
        )

    def _follow_hints(self, lost: Sequence[Digest]) -> bool:
        """Reads the hints that may lead to these objects. Returns whether any was still unread."""
        trees = (d for d, data in self._staging.waiting.items() if kind_of(data) == Tree.__name__)
        run_ids = (entry.log.run_id for entry in self._entries)
        asked = {*lost[:_HINTS_ASKED], *trees, *run_ids} - self._hinted
        self._hinted |= asked
        self._objects.learn(self._remote.hinted_packs(asked))
        return bool(asked)

    def _not_expired(self, lost: Sequence[Digest]) -> list[Digest]:
        """It asks anew each time: gc writes a tombstone before it deletes, but may do both during this search."""
        logs = [entry.log for entry in self._entries] if lost else []
        expired, events = self._expiries.explain(self._staging, logs, lost)
        self.expiries = [event for event in events if not expired.isdisjoint(event.record.objects)]
        return [digest for digest in lost if digest not in expired]

    def _loss(self, digest: Digest) -> AuditFinding:
        damage = self._objects.damage
        if digest in damage:
            return AuditFinding("corrupt_object", digest, damage[digest], (digest,))
        packs = [fault for name, fault in damage.items() if not name.startswith(PREFIX)]
        message = "; ".join([f"it is not at {self._remote.url}, and no tombstone says why", *packs[:3]])
        return AuditFinding("missing_object", digest, message, (digest,))
