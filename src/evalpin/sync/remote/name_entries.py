"""The numbered entries that hold a name's events at a remote.

A name grows by *steps*. A step is one line with the events that must appear together, which is mostly one.
Entry N holds step N and some before it, and is created once, so of two machines only one can take a step.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from evalpin.errors import RemoteError, StoreError
from evalpin.ledger import chain
from evalpin.records.digest import PREFIX, Digest, digest_of
from evalpin.records.event import Event
from evalpin.sync.remote.bucket import Bucket, in_parallel

_NAME_KEY = re.compile(r"(names/[0-9a-f]{32})/([0-9]{10})")
_MARK = re.compile(rb"([1-9][0-9]{0,9}) (blake3:[0-9a-f]{64})\n")
_BETWEEN_EVENTS = b"\t"
"""Canonical JSON escapes every tab, so none is inside an event."""
_MOST_PROBES = 8
"""After this many entries past the known one, a listing finds the last sooner."""


class NameEntries:
    """The names at a remote."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._known: dict[str, NameSteps] = {}

    def last_numbers(self) -> dict[str, int]:
        """The folder of each name, with the number of its last entry."""
        return _last_numbers(self._bucket, "names")

    def read(self, folder: str, last: int | None = None) -> list[Event]:
        """All of a name's events, in the order in which they arrived."""
        last = _last_numbers(self._bucket, folder).get(folder, 0) if last is None else last
        return NameSteps(self._bucket, folder, last).events_from(1)

    def steps(self, folder: str) -> "NameSteps":
        """A name as it is now. Entries never change, so what was read of it before is kept."""
        if folder not in self._known:
            self._known[folder] = NameSteps(self._bucket, folder)
        self._known[folder].catch_up()
        return self._known[folder]


class NameSteps:
    """One name, read from its end and only as far as is needed. All that it returns is checked."""

    def __init__(self, bucket: Bucket, folder: str, last: int = 0) -> None:
        self._bucket, self._folder = bucket, folder
        self._mark_key = "hints/" + folder.replace("/", "-")
        self.last = last
        self._marked = 0
        """A step whose last event overrules all before it, so that no earlier step holds a head."""
        self._lines: dict[int, bytes] = {}
        self._events: dict[int, list[Event]] = {}

    def catch_up(self) -> None:
        """Finds the last step: from the one that is known or marked, else by a listing."""
        if self.last or self._follow_mark():
            for _ in range(_MOST_PROBES):
                if not self._read_entry(self.last + 1):
                    return
                self.last += 1
        self.last = max(self.last, _last_numbers(self._bucket, self._folder).get(self._folder, 0))

    def tail(self, held: Sequence[Event], wanted: Collection[Digest] = ()) -> list[Event]:
        """The last events: the heads, the `wanted` ones, and enough to tell which of `held` the remote has.

        So a store that holds `held` can take them, and none of its events becomes a head by a gap.
        """
        first = self._marked or 1
        while True:
            events = self.events_from(first)
            if first == 1:
                return events
            # An event that is not read yet has a lower sequence than one that is read and cites into the unread.
            unread = chain.unheld(events)
            bound = max((e.sequence for e in events if not unread.isdisjoint(chain.cited_by(e))), default=0)
            is_open = any(event.sequence < bound for event in not_among(held, events))
            if not is_open and set(wanted) <= {event.event_id for event in events}:
                return events
            first = max(1, first - (self.last - first + 1))

    def events_from(self, first: int) -> list[Event]:
        """The events from step `first` on."""
        self._load(first, self.last)
        steps = {number: self._step(number) for number in range(first, self.last + 1)}
        left_out = chain.unheld([e for step in steps.values() for e in step]) if first > 1 else set()
        events: dict[Digest, Event] = {}
        for number, step in steps.items():
            with self._reading(number):
                for event in step:
                    if event.event_id in events:
                        raise StoreError("it holds an event twice")
                    chain.check_links(event, events, left_out)
                    events[event.event_id] = event
        return list(events.values())

    def sample(self, most: int) -> list[Event]:
        """The last event of at most this many steps, evenly from the first to the last."""
        numbers: Sequence[int] = range(1, self.last + 1)
        if self.last > 2 * most:
            numbers = numbers[::2]  # An entry with an odd number holds only its own step.
        if len(numbers) > most:
            numbers = [numbers[at * (len(numbers) - 1) // (most - 1)] for at in range(most)]
        if self.last <= 2 * most:
            self._load(1, self.last)
        self._require([number for number in numbers if number not in self._lines])
        return [self._step(number)[-1] for number in numbers]

    def extend(self, events: Sequence[Event]) -> bool:
        """Takes the next step. False if another machine took it first."""
        number, line = self.last + 1, _BETWEEN_EVENTS.join(event.line for event in events)
        first = number - _span(number) + 1
        self._load(first, self.last)
        data = b"".join(self._lines[earlier] + b"\n" for earlier in range(first, number)) + line + b"\n"
        if not self._bucket.create(self._key(number), data):
            return False
        if self._bucket.create(self._key(number), data):
            raise RemoteError(
                f"{self._bucket.url} ignores conditional writes, so two machines could overwrite a name"
            )
        self.last, self._lines[number], self._events[number] = number, line, list(events)
        return True

    def mark(self) -> None:
        """Says that the last event is the name's only head, so that readers can begin there."""
        data = f"{self.last} {self._step(self.last)[-1].event_id}\n".encode()
        self._bucket.write(self._mark_key, [data], len(data))

    def _follow_mark(self) -> bool:
        """Goes to the marked step. A mark may be old, which costs only requests; one that does not fit is ignored."""
        mark = _MARK.fullmatch(self._bucket.read(self._mark_key) or b"")
        if not mark or not self._read_entry(number := int(mark[1])):
            return False
        if self._step(number)[-1].event_id == mark[2].decode():
            self.last = self._marked = number
        return bool(self.last)

    def _load(self, first: int, last: int) -> None:
        """Reads the fewest entries that hold these steps."""
        numbers = []
        while last >= first:
            if last in self._lines:
                last -= 1
            else:
                numbers.append(last)
                last -= _span(last)
        self._require(numbers)

    def _require(self, numbers: Sequence[int]) -> None:
        for number, found in zip(numbers, in_parallel(self._read_entry, numbers), strict=True):
            if not found:
                raise StoreError(f"{self._bucket.url}/{self._key(number)} is damaged: it is gone")

    def _read_entry(self, number: int) -> bool:
        if (data := self._bucket.read(self._key(number))) is None:
            return False
        lines = data.removesuffix(b"\n").split(b"\n")
        with self._reading(number):
            if len(lines) != _span(number):
                raise StoreError("it holds too few or too many events")
        self._lines.update(enumerate(lines, number - len(lines) + 1))
        return True

    def _step(self, number: int) -> list[Event]:
        if number not in self._events:
            with self._reading(number):
                events = list(map(Event.decode, self._lines[number].split(_BETWEEN_EVENTS)))
                for event in events:
                    chain.check_act(event, {}, left_out=chain.cited_by(event))
                    is_named = event.type in chain.NAMING_TYPES
                    if not is_named or name_folder(event.type, event.record.name) != self._folder:
                        raise StoreError("it holds an event of another name")
            self._events[number] = events
        return self._events[number]

    def _key(self, number: int) -> str:
        return f"{self._folder}/{number:010}"

    @contextmanager
    def _reading(self, number: int) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            place = f"{self._bucket.url}/{self._folder}"
            raise StoreError(f"{place} is damaged at step {number}: {error}") from None


def not_among(held: Sequence[Event], tail: Sequence[Event]) -> list[Event]:
    """Those of a store's events that are neither in `tail` nor, by their own links, before it."""
    rest = {event.event_id: event for event in held}
    pending = [event_id for event in tail for event_id in (event.event_id, *chain.cited_by(event))]
    while pending:
        if event := rest.pop(pending.pop(), None):
            pending += chain.cited_by(event)
    return list(rest.values())


def name_folder(event_type: str, name: str) -> str:
    """The folder of a tag or baseline. It is a hash, since names may hold `/` and differ only in case."""
    return "names/" + digest_of(f"{event_type} {name}".encode(errors="replace")).removeprefix(PREFIX)[:32]


def _last_numbers(bucket: Bucket, folder: str) -> dict[str, int]:
    last: dict[str, int] = {}
    for match in filter(None, map(_NAME_KEY.fullmatch, bucket.keys(folder))):
        last[match[1]] = max(last.get(match[1], 0), int(match[2]))
    return last


def _span(number: int) -> int:
    """How many of a name's latest steps entry `number` holds: its lowest set bit.

    So a history of N steps is read from at most log2(N) + 1 entries, as in a Fenwick tree.
    """
    return number & -number
