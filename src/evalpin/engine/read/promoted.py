"""The promotions of a name, and which of them stands for a commit."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evalpin.engine.read.commits import CommitOrder, CommitPlace, place_of
from evalpin.engine.store import Store
from evalpin.errors import StoreError
from evalpin.ledger import chain
from evalpin.records.acts import FIRST_BASELINE, Promotion
from evalpin.records.digest import Digest
from evalpin.records.event import Event
from evalpin.records.run import RunId

MOST_SEARCHED = 256
"""How many of a name's promotions a search goes back, so that its cost does not grow with the name's past."""


@dataclass(frozen=True)
class PromotedRun:
    """The run that a name means for some commit."""

    name: str
    run_id: RunId
    commit: str | None
    behind: int | None
    """By how many commits it is behind. None if it is not known to be of that commit or of an ancestor."""


def promoted_for(store: Store, name: str, project: Path, commit: str) -> PromotedRun | None:
    """The promoted run of `commit`, else of its newest promoted ancestor. None if the name was never promoted.

    A person's promotion with a reason overrules all before it, except for the commits that are older than
    its own. With no promoted ancestor, the name means its present run.
    """
    store.remote.fetch_promotions(name)
    history = NameHistory(store, name, project)
    return history.promoted_for(history.order.resolve(commit))


def is_deliberate(promotion: Promotion) -> bool:
    """Whether a person gave the promotion's reason. The CI job of release 0.1.0 gave one too, and no commit."""
    by_old_job = promotion.reason == FIRST_BASELINE and not promotion.commit
    return bool(promotion.reason) and not promotion.automatic and not by_old_job


class NameHistory:
    """The promotions of one name. The store may hold only the last ones; others are fetched when they are needed."""

    def __init__(self, store: Store, name: str, project: Path) -> None:
        self.store, self.name = store, name
        self.order = CommitOrder(project)
        self.events: dict[Digest, Event] = {}
        self.heads = store.ledger.heads(Promotion, name)
        self._read()

    def place(self, promotion: Promotion) -> CommitPlace:
        """The commit of a promotion's run. In release 0.1.0, only the run recorded it."""
        if promotion.commit:
            return CommitPlace(promotion.commit, promotion.ancestors)
        with suppress(StoreError):  # the run of an earlier promotion need not be anywhere
            return self.store.fetch_for(place_of, self.store.fetch_log(promotion.run_id))
        return CommitPlace(None)

    def earlier(self, event: Event, *, fetch: bool = True) -> list[Event]:
        """The events that `event` overruled, as far as they can be had."""
        cited = chain.cited_by(event)
        if fetch and (absent := [event_id for event_id in cited if event_id not in self.events]):
            self.store.remote.fetch_promotions(self.name, absent)
            self._read()
        return [self.events[event_id] for event_id in cited if event_id in self.events]

    def past(self, event: Event, *, fetch: bool = True) -> Iterator[Event]:
        """`event` and those before it, the latest first, up to `MOST_SEARCHED`."""
        pending = {event}
        for _ in range(MOST_SEARCHED):
            if pending:
                yield (latest := _pop_latest(pending))
                pending.update(self.earlier(latest, fetch=fetch))

    def compare(self, commit: str | None, other: str | None) -> int | None:
        """-1, 0 or 1 if `commit` is before, at or after `other`. None if history does not order them."""
        if not commit or not other:
            return None
        if (found := self._compare(commit, other)) is not None or self.order.sees_all_of(commit, other):
            return found
        # Each promotion records its commit's nearest ancestors, so the earlier ones may link the two.
        for head in self.heads:
            list(self.past(head))
        return self._compare(commit, other)

    def promoted_for(self, commit: str) -> PromotedRun | None:
        if not (head := self.store.ledger.head(Promotion, self.name)):
            return None
        best: PromotedRun | None = None
        fallback, pending = head.record, {head}
        for _ in range(MOST_SEARCHED):
            if not pending:
                break
            event = _pop_latest(pending)
            act = event.record
            run_id, own = (
                (act.late.run_id, act.late.commit) if act.late else (act.run_id, self.place(act).commit)
            )
            is_ancestor = own == commit or self.order.is_before(own, commit)
            if own and is_ancestor and (not best or self.order.is_before(best.commit, own)):
                best = PromotedRun(self.name, run_id, own, None)
            if act.late:
                pending.update(self.earlier(event))
            elif not is_ancestor:
                if not own or (is_deliberate(act) and not self.order.is_before(commit, own)):
                    fallback = act
                else:
                    pending.update(self.earlier(event))
        if best and best.commit:
            return PromotedRun(self.name, best.run_id, best.commit, self.order.distance(best.commit, commit))
        stands = fallback if is_deliberate(fallback) else head.record
        return PromotedRun(self.name, stands.run_id, self.place(stands).commit, None)

    def _compare(self, commit: str, other: str) -> int | None:
        if commit == other:
            return 0
        if self.order.is_before(other, commit):
            return 1
        return -1 if self.order.is_before(commit, other) else None

    def _read(self) -> None:
        for event in self.store.ledger.acts_of(Promotion, self.name):
            if event.event_id not in self.events:
                self.events[event.event_id] = event
                self.order.learn(CommitPlace(event.record.commit, event.record.ancestors))


def _pop_latest(events: set[Event]) -> Event:
    """Takes out an event that none of the others overrules, so that a walk meets each event once."""
    latest = max(events, key=lambda event: (event.sequence, event.event_id))
    events.remove(latest)
    return latest
