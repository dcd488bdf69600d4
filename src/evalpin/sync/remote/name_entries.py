"""The numbered entries that hold a name's events at a remote."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from evalpin.errors import RemoteError, StoreError
from evalpin.ledger import chain
from evalpin.records.digest import PREFIX, Digest, digest_of
from evalpin.records.event import Event
from evalpin.sync.checks import encode_events
from evalpin.sync.remote.bucket import Bucket, in_parallel

_NAME_KEY = re.compile(r"(names/[0-9a-f]{32})/([0-9]{10})")


class NameEntries:
    """Reads and writes the events of names. All that it returns is checked."""

    def __init__(self, bucket: Bucket) -> None:
        self.bucket, self.url = bucket, bucket.url

    def last_numbers(self, folder: str = "names") -> dict[str, int]:
        """The folder of each name, with the number of its last entry."""
        last: dict[str, int] = {}
        for match in filter(None, map(_NAME_KEY.fullmatch, self.bucket.keys(folder))):
            last[match[1]] = max(last.get(match[1], 0), int(match[2]))
        return last

    def read(self, folder: str, last: int | None = None) -> list[Event]:
        """A name's events, in the order in which they arrived."""
        number = self.last_numbers(folder).get(folder, 0) if last is None else last
        numbers = list[int]()
        while number:
            numbers.insert(0, number)
            number -= _span(number)
        events: dict[Digest, Event] = {}
        keys = [f"{folder}/{number:010}" for number in numbers]
        for number, key, data in zip(numbers, keys, in_parallel(self.bucket.read, keys), strict=True):
            with self._reading(key):
                for event in map(Event.decode, (data or b"").splitlines()):
                    chain.check_act(event, events)
                    names = event.type in chain.NAMING_TYPES
                    if not names or name_folder(event.type, event.record.name) != folder:
                        raise StoreError("it holds an event of another name")
                    events[event.event_id] = event
                if len(events) != number:
                    raise StoreError("it is gone, or holds too few or too many events")
        return list(events.values())

    def extend(self, folder: str, events: Sequence[Event]) -> bool:
        """Adds the last of a name's events. False if another machine took its number first."""
        key, data = f"{folder}/{len(events):010}", encode_events(events[-_span(len(events)) :])
        if not self.bucket.create(key, data):
            return False
        if self.bucket.create(key, data):
            raise RemoteError(
                f"{self.url} ignores conditional writes, so two machines could overwrite a name"
            )
        return True

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            raise StoreError(f"{self.url}/{key} is damaged: {error}") from None


def name_folder(event_type: str, name: str) -> str:
    """The folder of a tag or baseline. It is a hash, since names may hold `/` and differ only in case."""
    return "names/" + digest_of(f"{event_type} {name}".encode(errors="replace")).removeprefix(PREFIX)[:32]


def _span(number: int) -> int:
    """How many of a name's latest events entry `number` holds: its lowest set bit.

    So a history of N events is read from at most log2(N) + 1 entries, as in a Fenwick tree.
    """
    return number & -number
