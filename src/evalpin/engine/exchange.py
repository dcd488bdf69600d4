"""What `sync` asks of the engine, which alone signs and appends events."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Literal

from evalpin.engine import git
from evalpin.engine.store import Store
from evalpin.ledger import chain
from evalpin.records.acts import Tombstone
from evalpin.records.digest import Digest
from evalpin.records.event import Event

_OBJECTS_PER_TOMBSTONE = 10_000


def merge_events(store: Store, events: Iterable[Event]) -> list[Event]:
    """Checks and appends completed runs and acts from elsewhere. Returns the events that were new."""
    return store.ledger.merge(events)


def sign_withheld(
    store: Store, digests: Iterable[Digest], reason: str, time: datetime | None = None
) -> list[Event]:
    """Signs tombstones for objects that stay behind. They are not appended: at the sender they would excuse a loss."""
    stones = tombstones_for("withheld", digests, reason)
    return [chain.sign(Event.create(stone, time=time), store.ledger.key) for stone in stones]


def sign_expired(store: Store, digests: Iterable[Digest], reason: str, time: datetime) -> list[Event]:
    """Signs tombstones for objects that leave a remote. They are not appended, since this store loses nothing."""
    stones = tombstones_for("expired", digests, reason)
    return [chain.sign(Event.create(stone, time=time), store.ledger.key) for stone in stones]


def tombstones_for(
    how: Literal["withheld", "expired"], digests: Iterable[Digest], reason: str
) -> Iterator[Tombstone]:
    objects = tuple(sorted(digests))
    for at in range(0, len(objects), _OBJECTS_PER_TOMBSTONE):
        part = objects[at : at + _OBJECTS_PER_TOMBSTONE]
        yield Tombstone(how=how, objects=part, actor=git.actor(), reason=reason)
