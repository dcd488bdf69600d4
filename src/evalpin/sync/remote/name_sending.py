"""Sends a store's tags and promotions, after all that they refer to."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from evalpin.engine.store import Store
from evalpin.ledger import chain
from evalpin.records.acts import Promotion, Tag
from evalpin.records.digest import Digest
from evalpin.records.event import Event
from evalpin.records.run import RunId
from evalpin.sync.remote.fetch import Fetcher
from evalpin.sync.remote.layout import Remote
from evalpin.sync.remote.name_entries import name_folder
from evalpin.sync.transfer import Transfer, describe_fork


class Pusher(Protocol):
    """The push that is under way."""

    transfer: Transfer
    skipped: set[RunId]
    """The runs that it could not send."""

    def send_runs(self) -> None: ...

    def send_tagged(self, target: Digest) -> None: ...


def send_names(store: Store, remote: Remote, pusher: Pusher) -> None:
    with store.cas.hold():
        forked = _Sender(store, remote, pusher).send_names()
    # With the rival's event here, the next assignment cites both and so settles the fork.
    for events in forked:
        Fetcher(store, remote).take_name(events)


class _Sender:
    def __init__(self, store: Store, remote: Remote, pusher: Pusher) -> None:
        self.store, self.remote, self.pusher, self.transfer = store, remote, pusher, pusher.transfer

    def send_names(self) -> list[list[Event]]:
        """Sends tags and promotions. Returns the remote's events of each name that is forked there."""
        names = defaultdict(list)
        for event in (*self.store.ledger.acts(Tag), *self.store.ledger.acts(Promotion)):
            names[name_folder(event.type, event.record.name)].append(event)
        forked = []
        for folder, own in names.items():
            events = self._send_name(folder, own)
            if len(ends := chain.heads(events)) > 1:
                self.transfer.forks.append(describe_fork(ends))
                forked.append(events)
        return forked

    def _send_name(self, folder: str, own: Sequence[Event]) -> list[Event]:
        events = self.remote.read_name(folder)
        there = set(events)
        for event in own:
            if event in there:
                continue
            act = event.record
            if isinstance(act, Tag):
                self.pusher.send_tagged(act.target)
            elif act.run_id in self.pusher.skipped:
                self.transfer.notices.append(f"the baseline {act.name!r} was not sent, since its run was not")
                break
            while event not in there:
                if self.remote.name_entries.extend(folder, [*events, event]):
                    events.append(event)
                    there.add(event)
                    self.transfer.acts += 1
                else:
                    events = self.remote.read_name(folder)
                    there = set(events)
        return events
