"""What ties events together: links, order and signatures. Pure functions, so a bundle needs no store."""

import re
from base64 import b64decode, b64encode
from collections.abc import Collection, Container, Iterable, Mapping

from evalpin.errors import StoreError
from evalpin.ledger.keys import SigningKey, is_signed
from evalpin.ledger.order import OrderError, RunOrder
from evalpin.records.base import Record
from evalpin.records.digest import Digest
from evalpin.records.event import ACT_TYPES, Event, Signature, type_of

COMPLETED = "workflow.completed"
NAMING_TYPES = ("name.assigned", "baseline.promoted")
_SIGNATURE = re.compile("[A-Za-z0-9+/]{85}[AQgw]==")
"""The only accepted base64 spelling of 64 bytes, so that nobody can vary a signed line."""


class ChainError(StoreError):
    """An event does not follow the one that it should."""


class SignatureError(StoreError):
    """A signature is absent, out of place or wrong."""


def sign(event: Event, key: SigningKey) -> Event:
    return event.signed(Signature(key.public, b64encode(key.sign(_message(event))).decode()))


def _message(event: Event) -> bytes:
    """The bytes that are signed. Their prefix keeps a signature from passing as that of anything but an event."""
    return b"evalpin event 1\n" + event.event_id.encode()


def check_signature(event: Event) -> None:
    """Raises unless a completion or an act is signed by the key that it names. No other event is signed."""
    if event.workflow_run_id and event.type != COMPLETED:
        if event.signature:
            raise SignatureError(f"{event.type} is never signed")
        return
    if event.signature is None:
        raise SignatureError(f"{event.type} is not signed")
    key, text = event.signature
    if not _SIGNATURE.fullmatch(text) or not is_signed(_message(event), b64decode(text), key):
        raise SignatureError(f"the signature of {event.type} does not hold")


class RunChain:
    """Checks a run's events one by one."""

    def __init__(self) -> None:
        self.last: Event | None = None
        self.order = RunOrder()

    def take(self, event: Event) -> None:
        last = self.last
        sequence = last.sequence + 1 if last else 0
        if event.sequence != sequence:
            raise ChainError(f"event {event.sequence} ({event.type}) stands where event {sequence} should")
        same_run = event.workflow_run_id and (not last or last.workflow_run_id == event.workflow_run_id)
        if not same_run or event.settles or event.previous != (last.event_id if last else None):
            raise ChainError(f"event {event.sequence} ({event.type}) does not cite the event before it")
        self.order.take(event.record)
        check_signature(event)
        self.last = event


def check_run(events: Iterable[Event]) -> RunChain:
    """Raises StoreError unless these are one run's events from its start. It need not be completed."""
    chain = RunChain()
    for event in events:
        try:
            chain.take(event)
        except StoreError as error:
            raise type(error)(f"run {event.workflow_run_id} is damaged: {error}") from None
    return chain


def check_act(event: Event, earlier: Mapping[Digest, Event], left_out: Container[Digest] = ()) -> None:
    """Checks an act's type, signature and links. `earlier` holds, by id, the acts that it may cite.

    Those that are `left_out` need not be among them.
    """
    if event.type not in ACT_TYPES or event.workflow_run_id:
        event.record  # noqa: B018 - an unknown type is from a later release, and says so
        raise OrderError(f"{event.type} may not come outside a run")
    event.record  # noqa: B018 - a payload that is not valid raises
    check_signature(event)
    check_links(event, earlier, left_out)


def check_links(event: Event, earlier: Mapping[Digest, Event], left_out: Container[Digest] = ()) -> None:
    if event.type not in NAMING_TYPES and cited_by(event):
        raise ChainError(f"{event.type} cites no event")
    highest, is_exact = -1, True
    for event_id in cited_by(event):
        other, name = earlier.get(event_id), event.record.name
        if other is None and event_id in left_out:
            highest, is_exact = max(highest, 0), False
        elif other is None or (other.type, other.payload.get("name")) != (event.type, name):
            raise ChainError(f"{event.type} cites an earlier event of the name {name!r} that is absent")
        else:
            highest = max(highest, other.sequence)
    if event.sequence <= highest or (is_exact and event.sequence != highest + 1):
        raise ChainError(f"{event.type} has the sequence {event.sequence}, not {highest + 1}")


def unheld(events: Collection[Event]) -> set[Digest]:
    """The ids that these events cite, and that none of them has."""
    return {event_id for event in events for event_id in cited_by(event)} - {e.event_id for e in events}


def cited_by(event: Event) -> list[Digest]:
    """The ids of the events that an assignment overrules."""
    return [event_id for event_id in (event.previous, *event.settles) if event_id]


def heads(events: Iterable[Event]) -> list[Event]:
    """The events that no other overrules, by sequence. Two of one name are a fork."""
    events = list(events)
    cited = {event_id for event in events for event_id in cited_by(event)}
    ends = [event for event in events if event.event_id not in cited]
    return sorted(ends, key=lambda event: event.sequence)


def current(acts: Iterable[Event], kind: type[Record]) -> list[Event]:
    """The tags or promotions that are in force. For a forked name, those are all its rival events."""
    return heads(event for event in acts if event.type == type_of(kind))


def forks(acts: Iterable[Event]) -> list[list[Event]]:
    """The rival events of each name that has more than one head."""
    names: dict[tuple[str, str], list[Event]] = {}
    for event in acts:
        if event.type in NAMING_TYPES:
            names.setdefault((event.type, event.record.name), []).append(event)
    return [ends for ends in map(heads, names.values()) if len(ends) > 1]
