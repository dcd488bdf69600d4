"""Sends a store's tags and promotions, after all that they refer to. It settles the races that it meets."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Protocol

from evalpin.engine.store import Store
from evalpin.ledger import chain
from evalpin.records.acts import Promotion, Tag
from evalpin.records.digest import Digest
from evalpin.records.event import Event, type_of
from evalpin.records.run import RunId
from evalpin.sync.remote.fetch import Fetcher
from evalpin.sync.remote.layout import Remote
from evalpin.sync.remote.name_entries import name_folder, not_among
from evalpin.sync.remote.on_demand import OnDemandRemote
from evalpin.sync.transfer import Transfer, describe_fork


class Pusher(Protocol):
    """The push that is under way."""

    transfer: Transfer
    skipped: set[RunId]
    """The runs that it could not send."""

    def send_runs(self) -> None: ...

    def send_tagged(self, target: Digest) -> None: ...


def send_names(store: Store, remote: Remote, pusher: Pusher) -> None:
    for kind in (Tag, Promotion):
        for name in dict.fromkeys(event.record.name for event in store.ledger.acts(kind)):
            sender = _NameSender(store, remote, pusher, kind, name)
            while not sender.try_to_send():
                pass


def settle_races(store: Store, url: str, name: str) -> str | None:
    """Settles a baseline's fork with what is at `url`, which need not be the store's own remote."""
    linked = copy(store)
    linked.remote = link = OnDemandRemote(linked, lambda: url)
    return link.settle_races(name)


def settle_all_races(store: Store, url: str) -> list[str]:
    """Settles the forks that a pull has brought to light, and says how."""
    forked = [ends[0].record for ends in store.ledger.forks()]
    outcomes = (settle_races(store, url, act.name) for act in forked if isinstance(act, Promotion))
    return list(filter(None, outcomes))


class _NameSender:
    def __init__(
        self, store: Store, remote: Remote, pusher: Pusher, kind: type[Tag | Promotion], name: str
    ) -> None:
        self.store, self.remote, self.pusher, self.kind, self.name = store, remote, pusher, kind, name
        self.transfer = pusher.transfer

    def try_to_send(self) -> bool:
        """False if another machine moved the name meanwhile."""
        steps = self.remote.name_entries.steps(name_folder(type_of(self.kind), self.name))
        held = self.store.ledger.acts_of(self.kind, self.name)
        there = steps.tail(held)
        unsent = not_among(held, there)
        if not self._can_follow(held, unsent):
            return True
        if _is_forked(there, unsent):
            # With the rival's event here, the next assignment cites both and so settles the fork.
            Fetcher(self.store, self.remote).take_name(there)
            if self.kind is Promotion and (outcome := settle_races(self.store, self.remote.url, self.name)):
                self.transfer.notices.append(outcome)
                with self.store.cas.hold():
                    self.pusher.send_runs()
                return False
        unsent = self._with_runs(unsent)
        self._send_tagged(unsent)
        for step in _as_steps(there, unsent) if self.kind is Promotion else ([event] for event in unsent):
            if not steps.extend(step):
                return False
            self.transfer.acts += len(step)
        if _is_forked(there, unsent):
            self.transfer.forks.append(describe_fork(chain.heads([*there, *unsent])))
        elif unsent:
            steps.mark()
        return True

    def _can_follow(self, held: Sequence[Event], unsent: Sequence[Event]) -> bool:
        """Whether the remote has all that is before these events. It may not, if they came from another remote."""
        unheld = chain.unheld(held)
        if any(not unheld.isdisjoint(chain.cited_by(event)) for event in unsent):
            self.transfer.notices.append(
                f"the name {self.name!r} was not sent: pull all of its history first"
            )
            return False
        return True

    def _with_runs(self, unsent: list[Event]) -> list[Event]:
        """The events up to the first promotion whose run was not sent."""
        for at, event in enumerate(unsent):
            act = event.record
            if isinstance(act, Promotion) and (act.late or act).run_id in self.pusher.skipped:
                self.transfer.notices.append(f"the baseline {act.name!r} was not sent, since its run was not")
                return unsent[:at]
        return unsent

    def _send_tagged(self, unsent: Sequence[Event]) -> None:
        with self.store.cas.hold():
            for event in unsent if self.kind is Tag else ():
                self.pusher.send_tagged(event.record.target)


def _as_steps(there: Sequence[Event], unsent: Sequence[Event]) -> Iterator[list[Event]]:
    """Puts a rival and what settles it into one step, so that a push that is killed leaves no fork behind."""
    ends, step = {event.event_id for event in chain.heads(there)}, list[Event]()
    for event in unsent:
        ends = ends.difference(chain.cited_by(event)) | {event.event_id}
        step.append(event)
        if len(ends) == 1:
            yield step
            step = []
    yield from ([event] for event in step)


def _is_forked(there: Sequence[Event], unsent: Sequence[Event]) -> bool:
    return len(chain.heads([*there, *unsent])) > 1
