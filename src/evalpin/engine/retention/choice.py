"""Which runs expire, and which objects are needed all the same. A store and a remote choose alike."""

from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

from evalpin.cas import CasReader
from evalpin.engine.reach import ReachableObjects, RunObjects, with_sources
from evalpin.engine.run_log import RunLog
from evalpin.errors import EvalpinError, MissingObjectError, UsageError
from evalpin.ledger import chain
from evalpin.records.acts import Promotion, Tag
from evalpin.records.decision import JudgeValidation
from evalpin.records.digest import Digest
from evalpin.records.event import Event
from evalpin.records.run import RunId, Source

SECONDS_PER_DAY = 86400


@dataclass(frozen=True)
class Retention:
    """How long runs are kept. A run expires once it is outside every limit that is given."""

    keep_days: float | None
    keep_last: int | None

    def __post_init__(self) -> None:
        if not all(limit >= 0 for limit in (self.keep_days, self.keep_last) if limit is not None):
            raise UsageError("--keep-days and --keep-last take a number that is 0 or more")

    @property
    def options(self) -> list[str]:
        """The limits that are given, as they are typed."""
        limits = {"--keep-days": self.keep_days, "--keep-last": self.keep_last}
        return [f"{option} {limit:g}" for option, limit in limits.items() if limit is not None]


class PastRun(NamedTuple):
    """All that the choice needs to know of a run. It is small, so those of all runs fit in memory."""

    began: datetime
    finished: bool
    objects: RunObjects
    sources: tuple[Source, ...]
    cells: tuple[RunId, ...]
    measured: bool
    """Whether it measured another commit than the one that was checked out, as `bisect` does."""

    @classmethod
    def of(cls, log: RunLog) -> Self:
        began = datetime.fromisoformat(log.events[0].timestamp)
        cells = log.run.cell.runs if log.run.cell else ()
        return cls(
            began, log.completion is not None, RunObjects.of(log), log.run.sources, cells, log.run.measured
        )


class Needs(NamedTuple):
    objects: set[Digest]
    doubts: list[EvalpinError]
    """Why records could not be followed. While there is one, `objects` may be too few, and nothing may go."""


class History:
    """The runs and acts of a store or a remote, and the objects that they refer to."""

    def __init__(self, cas: CasReader) -> None:
        self.runs: dict[RunId, PastRun] = {}
        self.acts: list[Event] = []
        self.reach = ReachableObjects(cas.read)
        """The objects of all runs, expired or not."""
        self._cas = cas

    def add(self, run_id: RunId, run: PastRun) -> None:
        self.runs[run_id] = run
        self.reach.add_run(run.objects)

    def within(self, limits: Retention, now: datetime) -> list[RunId]:
        """The runs that one of the limits keeps. Runs of other commits are counted apart, so they displace none."""
        runs, seconds = self.runs, (limits.keep_days or 0) * SECONDS_PER_DAY
        newest = sorted(runs, key=lambda run_id: (runs[run_id].began, run_id), reverse=True)
        young = [run_id for run_id in runs if max((now - runs[run_id].began).total_seconds(), 0) < seconds]
        own = [run_id for run_id in newest if not runs[run_id].measured]
        measured = [run_id for run_id in newest if runs[run_id].measured]
        count = limits.keep_last or 0
        return [*own[:count], *measured[:count], *young]

    def expired_but_for(self, kept: Iterable[RunId]) -> set[RunId]:
        """All runs but these, the unfinished ones, the baselines, and what any of those draw on."""
        runs = self.runs
        kept = [*kept, *(run_id for run_id, run in runs.items() if not run.finished)]
        for event in chain.current(self.acts, Promotion):
            promoted = runs.get(event.record.run_id)
            kept += [event.record.run_id, *(promoted.cells if promoted else ())]
        return runs.keys() - with_sources(kept, lambda run_id: runs[run_id].sources if run_id in runs else ())

    def needs_without(self, expired: Collection[RunId], explained: Container[Digest]) -> Needs:
        """What must stay. The absence of an `explained` object raises no doubt."""
        kept = ReachableObjects(self._cas.read) if expired else self.reach
        for run_id in self.runs.keys() - expired:
            kept.add_run(self.runs[run_id].objects)
        for event in chain.current(self.acts, Tag):
            kept.add_object(event.record.target, self._cas)
        doubts = [
            error
            for digest, error in (self.reach.unreadable | kept.unreadable).items()
            if not (isinstance(error, MissingObjectError) and digest in explained)
        ]
        validations = (event.record for event in self.acts if isinstance(event.record, JudgeValidation))
        labelled = {digest for record in validations for digest in (record.labels, record.gate_input)}
        return Needs(kept.objects | self.reach.records | self.reach.gate | labelled, doubts)
