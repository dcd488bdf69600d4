"""Chooses which of another store's events a ledger takes."""

from collections import defaultdict
from collections.abc import Iterable

from evalpin.errors import StoreError
from evalpin.ledger.chain import check_act, check_run
from evalpin.ledger.index import find_acts, find_run, find_run_ids
from evalpin.ledger.left_out import LeftOut
from evalpin.ledger.segments import Segments
from evalpin.records.event import Event
from evalpin.records.run import RunId


class IncomingEvents:
    """Events from another store. The constructor checks their runs, which needs no lock."""

    def __init__(self, events: Iterable[Event]) -> None:
        self._runs: dict[RunId, list[Event]] = defaultdict(list)
        self._acts: list[Event] = []
        for event in {event.event_id: event for event in events}.values():
            (self._runs[event.workflow_run_id] if event.workflow_run_id else self._acts).append(event)
        for run_id, run in self._runs.items():
            if not check_run(run).order.completed:
                raise StoreError(f"run {run_id} is not completed, so nobody has signed it")

    def new_to(self, segments: Segments) -> list[Event]:
        """What the ledger lacks, in the order to write it. Raises StoreError if the two contradict."""
        return [*self._new_run_events(segments), *self._new_acts(segments)]

    def _new_run_events(self, segments: Segments) -> list[Event]:
        known = set(find_run_ids(segments, "", None)) if self._runs else set()
        new = []
        for run_id, run in self._runs.items():
            held = find_run(segments, run_id) if run_id in known else []  # a killed merge may leave a part
            if [event.event_id for event in held] != [event.event_id for event in run[: len(held)]]:
                raise StoreError(f"this store already holds a different run with the id {run_id}")
            new += run[len(held) :]
        return new

    def _new_acts(self, segments: Segments) -> list[Event]:
        types = {event.type for event in self._acts}
        known = {event.event_id: event for name in types for event in find_acts(segments, name)}
        new, left_out = [], LeftOut(segments)
        for event in sorted(self._acts, key=lambda event: (event.sequence, event.timestamp)):
            check_act(event, known, left_out)
            if event.event_id not in known:
                known[event.event_id] = event
                new.append(event)
        return new
