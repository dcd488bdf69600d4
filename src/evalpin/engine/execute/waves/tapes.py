"""Keeps rounds apart. A repeat that got the answer of an earlier round would be counted twice."""

from collections import defaultdict
from collections.abc import Iterable

from evalpin.engine.execute.attempts.attempt import Task
from evalpin.engine.read.provenance import drawn_on
from evalpin.engine.read.related import producer_of
from evalpin.engine.store import StoreReader
from evalpin.records.digest import Digest
from evalpin.records.run import Source


class RecordedRounds:
    """Knows in which round and wave each tape of some runs was recorded."""

    def __init__(self, store: StoreReader, sources: Iterable[Source]) -> None:
        self._places: dict[Digest, set[tuple[int, int]]] = defaultdict(set)
        for source in sources:
            if source.role not in ("baseline", "cases"):
                for log in drawn_on(store.log, producer_of(store, store.log(source.run_id)), ["cases"]):
                    for attempt in log.attempts:
                        if tape := log.artifact("tape", attempt.attempt):
                            self._places[tape.object].add((attempt.round, attempt.wave))

    def narrowed(self, task: Task) -> Task:
        """Leaves a task only the tapes of its own round, those of its own wave first. No repeat is reused."""
        task = task._replace(
            tapes=self._of(task, task.tapes), foreign_tapes=self._of(task, task.foreign_tapes)
        )
        return task._replace(journals=(), reuse=False) if task.round else task

    def _of(self, task: Task, tapes: Iterable[Digest]) -> tuple[Digest, ...]:
        places = {tape: self._places.get(tape, {(0, 0)}) for tape in tapes}
        own = [tape for tape, found in places.items() if any(number == task.round for number, _ in found)]
        return tuple(sorted(own, key=lambda tape: (task.round, task.wave) not in places[tape]))
