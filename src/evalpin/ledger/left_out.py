"""The earlier events of a name that a store has left at its remote."""

from collections.abc import Iterable
from functools import cached_property

from evalpin.ledger.index import find_acts
from evalpin.ledger.segments import Segments
from evalpin.records.digest import Digest
from evalpin.records.event import Event

_TOMBSTONE = "artifact.removed"


class LeftOut:
    """The ids whose absence a tombstone explains. Tombstones are read only once an id is looked for."""

    def __init__(self, segments: Segments) -> None:
        self._segments = segments

    def __contains__(self, event_id: object) -> bool:
        return event_id in self._ids

    @cached_property
    def _ids(self) -> set[Digest]:
        return {digest for event in find_acts(self._segments, _TOMBSTONE) for digest in withheld_by(event)}


def withheld_by(event: Event) -> Iterable[Digest]:
    """What an act says was withheld. Only that can be had elsewhere, so no other tombstone excuses an event."""
    return event.record.objects if event.type == _TOMBSTONE and event.record.how == "withheld" else ()
