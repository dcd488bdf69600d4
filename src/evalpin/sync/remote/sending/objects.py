"""Sends the objects of a push, and sees that they stay while a purge or `gc --remote` works beside it.

gc begins a new generation before it looks at the runs, and deletes only what it had retired before that. So a push
that finds the generation unchanged after writing an entry knows that gc will see the entry. Any other push looks at
its packs again, and sends anew what they no longer hold for it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from evalpin.cas import Cas
from evalpin.findings import Progress
from evalpin.records.digest import Digest
from evalpin.records.run import RunId
from evalpin.sync.egress import Outgoing
from evalpin.sync.remote.layout import Remote
from evalpin.sync.remote.objects import RemoteObjects
from evalpin.sync.remote.sending.hints import Hints
from evalpin.sync.transfer import Transfer, note_withheld


class _Shipment(NamedTuple):
    objects: Sequence[Digest]
    hints: Hints
    generation: str
    """That in which its hints were written."""


class ObjectSender:
    """Call `send`, then write the entries that need the objects, then call `confirm`."""

    def __init__(
        self, cas: Cas, remote: Remote, purged: set[Digest], transfer: Transfer, progress: Progress
    ) -> None:
        """It never sends what is `purged`, and adds to that set the purges that it learns of."""
        self.remote_objects = RemoteObjects(remote.bucket, progress=progress, transfer=transfer)
        self._cas, self._remote, self._purged, self._transfer = cas, remote, purged, transfer
        self._unconfirmed: list[_Shipment] = []

    def send(self, outgoings: Sequence[Outgoing], named: Iterable[Digest] = ()) -> None:
        if not outgoings:
            return
        objects = set().union(*(outgoing.objects for outgoing in outgoings)) - self._purged
        objects = set(filter(self._cas.has, objects))
        anchors = set(named).union(*(outgoing.reach.records for outgoing in outgoings))
        trees = set().union(*(outgoing.trees for outgoing in outgoings))
        hints = Hints(self._remote, self.remote_objects, self._cas, anchors & objects, trees & objects)
        # Run by run, so that each finds its objects in few packs.
        ordered = [digest for outgoing in outgoings for digest in _rows_first(self._cas, outgoing, objects)]
        self.remote_objects.send(self._cas, ordered, self._remote.generation)
        self._outlast_gc([*(shipment.objects for shipment in self._unconfirmed), ordered])
        self._unconfirmed.append(_Shipment(ordered, hints, self._remote.generation))
        hints.renew()  # only now, since a hint leads other pushes to rely on a pack
        note_withheld(self._transfer, outgoings, objects)
        self._erase_late_purges()

    def confirm(self, runs: Mapping[RunId, Outgoing] | None = None) -> None:
        """Mends what gc took while entries were on their way. Those of `runs` then name the wrong packs."""
        shipments, self._unconfirmed = self._unconfirmed, []
        if shipments:
            self._outlast_gc([shipment.objects for shipment in shipments])
        if outdated := [one for one in shipments if one.generation != self._remote.generation]:
            for shipment in outdated:
                shipment.hints.renew()
            self.write_run_hints(runs or {})
            self._erase_late_purges()

    def catch_up(self) -> None:
        """Learns whether gc has been at work, where nothing that was sent is waiting to be confirmed."""
        self._outlast_gc([])

    def write_run_hints(self, runs: Mapping[RunId, Outgoing]) -> None:
        packs_of = self.remote_objects.packs_of
        self._remote.write_hints({run_id: packs_of(outgoing.objects) for run_id, outgoing in runs.items()})

    def _outlast_gc(self, groups: Sequence[Sequence[Digest]]) -> None:
        """Sends again those of these objects that gc has retired, until it has been quiet for one round."""
        while self._remote.generation_changed():
            self.remote_objects.forget_retired()
            objects = (digest for group in groups for digest in group if digest not in self._purged)
            self.remote_objects.send(self._cas, filter(self._cas.has, objects), self._remote.generation)

    def _erase_late_purges(self) -> None:
        """Whoever purged meanwhile may have searched the packs before these were there."""
        if late := self._remote.purges().objects - self._purged:
            self._purged |= late
            erase_purged(self._remote, self.remote_objects, late & self.remote_objects.places.keys())


def erase_purged(remote: Remote, remote_objects: RemoteObjects, digests: set[Digest]) -> None:
    """Erases objects until none is left, since another machine may be rewriting the same pack."""
    while remote_objects.erase(digests | (remote.purges().objects & remote_objects.places.keys())):
        pass


def _rows_first(cas: Cas, outgoing: Outgoing, objects: set[Digest]) -> list[Digest]:
    """A run's share of `objects`. Its decision and rows lead, so that they arrive with the pack's index."""
    own = outgoing.objects & objects
    gate = sorted(own & outgoing.reach.gate, key=lambda digest: (cas.size(digest), digest))
    return [*gate, *sorted(own - outgoing.reach.gate)]
